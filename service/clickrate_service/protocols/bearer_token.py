"""The check of --token."""

import hmac

from clickrate_service.errors import UnauthorizedError


def check_token(authorization: bytes, token: str) -> None:
    scheme, _, sent = authorization.partition(b" ")
    if scheme.lower() != b"bearer" or not hmac.compare_digest(sent.strip(), token.strip().encode()):
        raise UnauthorizedError("send the header Authorization: Bearer TOKEN")
