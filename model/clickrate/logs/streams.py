"""A file's bytes or text, decompressed."""

import io
import lzma
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import pyarrow as pa

from clickrate.errors import DataError

_COMPRESSIONS = {  # by the first bytes of a file
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # as pzstd writes it
    b"\x04\x22\x4d\x18": "lz4",
    **{b"BZh%d" % level: "bz2" for level in range(1, 10)},
    b"\xfd7zXZ\0": "xz",
}


def compression_of(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(6)
    return next((codec for magic, codec in _COMPRESSIONS.items() if start.startswith(magic)), None)


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    try:
        codec = compression_of(path)
        opened: Any = {None: open, "xz": lzma.open}.get(codec)
        with opened(path, "rb") if opened else pa.input_stream(path, compression=codec) as stream:
            yield stream
    except (OSError, EOFError, lzma.LZMAError) as error:
        raise DataError(f"{path} cannot be read: {error}") from None


@contextmanager
def open_text(path: Path, encoding: str, errors: str = "strict") -> Iterator[TextIO]:
    """Without a byte-order mark. Lines may end in any way, and keep their ends."""
    codec = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
    try:
        with open_bytes(path) as stream, io.TextIOWrapper(stream, codec, errors, newline="") as text:
            yield text
    except UnicodeError:
        raise not_text(path, encoding) from None


def not_text(path: Path, encoding: str) -> DataError:
    return DataError(
        f"{path} is not {encoding} text, nor in a binary format that is read; "
        "if it is text, name its encoding with --encoding, such as cp1252 or utf-16"
    )
