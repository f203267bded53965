"""Compressed request bodies."""

import zlib
from collections.abc import Iterator

from clickrate.errors import MalformedRequestError
from clickrate_service.errors import UnsupportedCompressionError

_CODINGS = (b"gzip", b"x-gzip", b"deflate")
_INPUT_BYTES, _OUTPUT_BYTES = 2**14, 2**18  # of one step


def inflated(body: bytes, coding: bytes) -> Iterator[bytes]:
    """In pieces that each take little time and memory. A gzip body may be several members, end to end (RFC 1952)."""
    if coding.lower() not in _CODINGS:
        raise UnsupportedCompressionError("Content-Encoding: expected gzip or deflate")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    for start in range(0, len(body), _INPUT_BYTES):
        data, piece, full = body[start : start + _INPUT_BYTES], b"", False
        while data or (full and not inflater.eof):
            if inflater.eof:
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            try:
                piece += inflater.decompress(data, _OUTPUT_BYTES - len(piece))
            except zlib.error:
                raise MalformedRequestError("the body is not compressed as its Content-Encoding says") from None
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if full := len(piece) == _OUTPUT_BYTES:
                yield piece
                piece = b""
        yield piece
    if not inflater.eof:
        raise MalformedRequestError("the compressed body is cut short, or has bytes after its end")
