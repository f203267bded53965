"""The id that a caller may give a request, to name it in feedback."""

from typing import Annotated

import msgspec

MAX_ID_LENGTH = 256
RequestId = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH)] | int
ID_EXPECTED = f"text of 1 to {MAX_ID_LENGTH} characters, or an integer"
