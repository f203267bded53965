"""Which format a file has: one that is read, or one that is refused by name."""

import re

from clickrate.errors import DataError
from clickrate.logs.formats.arrow_ipc import ArrowIpcFile
from clickrate.logs.formats.delimited import DelimitedFile
from clickrate.logs.formats.json_lines import JsonLinesFile
from clickrate.logs.formats.libffm import LibffmFile, first_with_features
from clickrate.logs.formats.orc import OrcFile
from clickrate.logs.formats.parquet import ParquetFile
from clickrate.logs.source import File, FileHead
from clickrate.logs.streams import not_text

# The first that recognises a file reads it. Any other text is taken as delimited.
FORMATS: tuple[type[File], ...] = (ParquetFile, OrcFile, ArrowIpcFile, JsonLinesFile, LibffmFile)

_EXPORT = "export it as Parquet or CSV"
_REFUSED_STARTS = {
    rb"clickrate served log, ": "part of a served log; give its whole folder, to train, evaluate, inspect or results",
    rb"PK\x03\x04": "a zip archive or a workbook; unpack it, or save it as CSV",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    rb".{257}ustar[\0 ][0 ][0\0]": "a tar archive; unpack it",
    rb"7z\xbc\xaf": "a 7-Zip archive; unpack it",
    rb"Rar!\x1a": "a RAR archive; unpack it",
    rb"\xff\x06\0\0sNaPpY": "compressed with Snappy; unpack it",
    rb"Obj\x01[^\n]*avro\.": f"Avro; {_EXPORT}",
    rb"SEQ\x06": f"a Hadoop sequence file; {_EXPORT}",
    rb"SQLite format 3\0": f"an SQLite database; {_EXPORT}",
    rb".{8}DUCK.\0": f"a DuckDB database; {_EXPORT}",
    rb"FEA1\0": f"Feather of version 1; {_EXPORT}",
    rb"\x89HDF": f"HDF5; {_EXPORT}",
    rb"\x93NUMPY": f"a NumPy array; {_EXPORT}",
    rb"\x80[\x02-\x05]": f"a Python pickle; {_EXPORT}",
}
_LIBSVM_LINE = re.compile(r"[-+.\w]+\s+(qid:\d+\s+)?(\d+:[^\s:,]+(\s+|$))+")
# A label, if any, then a namespace with its features; or a label, then features without a namespace.
_VOWPAL_WABBIT_LINE = re.compile(r"(([-+\d.:,]+|shared) +)*('[^\s|]*)?\|\w[^\s|]* +[^\s|].*|([-+\d.:]+ +)+\| [^|]+")


def open_file(head: FileHead) -> File:
    for known in FORMATS:
        if known.recognises(head):
            return known(head)
    if refusal := _refusal(head):
        raise DataError(f"{head.path} is {refusal}")
    if not DelimitedFile.recognises(head):
        raise not_text(head.path, head.dialect.encoding)
    return DelimitedFile(head)


def _refusal(head: FileHead) -> str | None:
    for pattern, refusal in _REFUSED_STARTS.items():
        if re.match(pattern, head.start, re.DOTALL):
            return refusal
    lines = head.filled_lines
    if not lines or head.dialect.delimiter:
        return None
    if lines[0] == "[" or lines[0].startswith("[{"):
        return "one JSON array; write it as JSON Lines, one object a line"
    if _LIBSVM_LINE.fullmatch(first_with_features(lines)):
        return (
            "libsvm (label index:value), which does not say which field an index belongs to, and a PNN "
            "multiplies fields; use the raw log, or libffm (label field:index:value)"
        )
    like_vowpal_wabbit = sum(bool(_VOWPAL_WABBIT_LINE.fullmatch(line)) for line in lines)
    if like_vowpal_wabbit > 0.9 * len(lines) or head.path.suffix.lower() == ".vw":
        return "in Vowpal Wabbit's format; write it as CSV or JSON Lines, with a column for each namespace"
    return None
