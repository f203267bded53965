"""Which files DATA names, and the columns that their folders add."""

import glob
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset as ds

from clickrate.errors import DataError

# Such a table keeps the files of its deleted and replaced rows, and only its metadata says which they are.
_TABLE_MARKERS = {"Delta Lake": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*.metadata.json*"}


def find_files(patterns: Sequence[str | Path]) -> list[Path]:
    """Each file once, in the order given, and by name within a folder or a glob."""
    paths = {path.resolve(): path for pattern in patterns for path in _expand(str(pattern))}
    parents = {path.parent for path in paths}
    for folder in parents.union(*(parent.parents for parent in parents)):
        for kind, marker in _TABLE_MARKERS.items():
            if any(folder.glob(marker)):
                raise DataError(
                    f"{folder} is a table of {kind}, whose files also hold deleted and replaced rows; "
                    "export its current rows to Parquet files in another folder"
                )
    return list(paths.values())


def partition_values(path: Path) -> dict[str, str | None]:
    """A writer that partitions by a column moves it out of the files, into folder names such as day=3."""
    resolved = path.resolve()
    keys = dict.fromkeys(unquote(name.partition("=")[0]) for name in resolved.parent.parts if "=" in name[1:])
    if not keys:
        return {}
    as_text = ds.HivePartitioning(pa.schema(dict.fromkeys(keys, pa.string())))  # inference would make 007 a 7
    try:
        values = ds.get_partition_keys(as_text.parse(str(resolved)))
    except pa.ArrowException as error:
        raise DataError(f"{path.parent} cannot be read as a partition: {error}") from None
    return {key: values.get(key) for key in keys}


def _expand(pattern: str) -> list[Path]:
    matches = [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
    paths = []
    for match in map(Path, matches):
        if match.is_dir():  # Arrow leaves out markers and work in progress: _SUCCESS, _temporary/, .crc files
            found = ds.dataset(match.resolve(), pa.schema([])).files
            paths += sorted(match / Path(name).relative_to(match.resolve()) for name in found)
        elif not match.is_file():
            raise DataError(f"{match} is not a regular file; a log is read more than once, so save it first")
        elif match.name != "_SUCCESS":
            paths.append(match)
    if not paths:
        raise DataError(f"{pattern}: " + ("the folder holds no files" if matches else "no such file"))
    return paths
