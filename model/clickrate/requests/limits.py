"""The limits on a request, whatever its protocol, and the refusals that state them.

The command line reads them, so this module loads no NumPy. A list's own limit is in field_kinds.py.
"""

from typing import TYPE_CHECKING

from clickrate.errors import InvalidRequestError, RequestError, RequestTooLargeError
from clickrate.field_kinds import MAX_LIST_LENGTH

if TYPE_CHECKING:
    from clickrate.kernels.compiling import Array

MIB = 2**20
DEFAULT_MAX_BODY_MIB = 32.0  # a server's settings can change these two
DEFAULT_MAX_IMPRESSIONS = 50_000
DEFAULT_ITEM_CACHE_MIB = 512.0
MAX_ROW_BYTES = 2 * MIB  # of one impression, or of the context
MAX_VALUES = 4_000_000
MAX_CONTAINERS = 500_000  # lists and objects
MAX_DEPTH = 6
MAX_HEADER_BYTES = 2**16
ALWAYS_SAFE_BYTES = 2**16  # a body this small is within every limit that costs time or memory


def body_too_large(limit_bytes: int) -> RequestError:
    return RequestTooLargeError(f"the body is larger than {limit_bytes / MIB:g} MiB; split the request")


def too_deep() -> RequestError:
    return InvalidRequestError(f"the body is nested more than {MAX_DEPTH} levels deep")


def too_many_impressions(limit: int) -> RequestError:
    return RequestTooLargeError(f"a request holds at most {limit:,} impressions; split it")


def too_many_values() -> RequestError:
    return RequestTooLargeError(
        f"a request holds at most {MAX_VALUES:,} values, in {MAX_CONTAINERS:,} lists and objects; split it"
    )


def list_too_long(where: str = "") -> RequestError:
    return InvalidRequestError(f"{where}a list or object holds at most {MAX_LIST_LENGTH:,} values")


def check_counts(rows: int, max_impressions: int, values: int = 0) -> None:
    if rows > max_impressions:
        raise too_many_impressions(max_impressions)
    if values > MAX_VALUES:
        raise too_many_values()


def check_row_sizes(row_bytes: "Array", context_bytes: int, rows: str = "impressions") -> None:
    if max(row_bytes.max(initial=0), context_bytes) > MAX_ROW_BYTES:
        where = "context" if context_bytes > MAX_ROW_BYTES else f"{rows}[{row_bytes.argmax()}]"
        raise RequestTooLargeError(f"{where} is larger than {MAX_ROW_BYTES // MIB} MiB")
