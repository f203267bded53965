"""The tables of a MODELS folder. One small file names their segments, so replacing it is the whole of a change."""

import fcntl
import shutil
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from clickrate.atomic import flush, replacing
from clickrate.errors import VersionError
from clickrate.kernels.compiling import Array
from clickrate.tables.rows import Texts
from clickrate.tables.segment import Segment
from clickrate.tables.table import Table
from clickrate.version_files import checksum, map_array

FORMAT = 1
FOLDER, _CATALOGUE, _LOCK, _SEGMENT = "tables", "catalogue.json", ".lock", "segment-"
_HISTORY = "history"
LoadArray = Callable[[Path, str], Array]  # of a file and its checksum
_loaded = weakref.WeakValueDictionary[tuple[LoadArray, Path], Segment]()  # versions share them


class _StoredSegment(BaseModel, frozen=True):
    name: str = Field(pattern="^[0-9a-f]{14}$")
    checksums: dict[str, str]  # by array


class _StoredTable(BaseModel):
    columns: tuple[str, ...]
    time: str | None
    has_variants: bool
    segments: list[_StoredSegment]


class _Format(BaseModel):
    format: int = FORMAT


class _Catalogue(_Format):
    tables: list[_StoredTable]


def verified_array(path: Path, sha256: str) -> Array:
    if checksum(path) != sha256:
        raise VersionError(f"{path} is damaged: it does not match its checksum. Copy it again")
    return map_array(path)


def untouched_array(path: Path, _: str) -> Array:
    """For a change, which reads few of the rows."""
    return np.asarray(np.load(path, mmap_mode="r"))


class TableFolder:
    """Reading takes no lock and writes nothing."""

    def __init__(self, models: Path, load_array: LoadArray = verified_array) -> None:
        self.path, self._load_array = models.resolve() / FOLDER, load_array

    def _catalogue(self) -> dict[str, _StoredTable]:
        path = self.path / _CATALOGUE
        try:
            content = path.read_bytes()
            if (found := _Format.model_validate_json(content).format) > FORMAT:
                raise VersionError(f"{path} has format {found}, and this release reads up to {FORMAT}; upgrade it")
            return {table.columns[0].casefold(): table for table in _Catalogue.model_validate_json(content).tables}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (OSError, ValidationError) as error:
            raise VersionError(f"{path} is damaged: {getattr(error, 'strerror', 'it is no catalogue')}") from None

    def keys(self) -> list[str]:
        return [table.columns[0] for table in self._catalogue().values()]

    def read(self, keys: Sequence[str]) -> dict[str, Table]:
        """All as they were at one moment. Segments that this process holds already cost nothing."""
        stored = self._catalogue()
        while True:
            for key in (key for key in keys if key.casefold() not in stored):
                raise VersionError(
                    f"{self.path} has no table of {key}, which the model needs; copy that folder along with the version"
                )
            try:
                return {key: self._table(stored[key.casefold()]) for key in keys}
            except (OSError, ValueError) as error:
                if stored == (stored := self._catalogue()):  # else a change has just deleted the segment
                    raise VersionError(f"the tables in {self.path} are damaged: {error}") from None

    def _table(self, stored: _StoredTable) -> Table:
        return Table(stored.columns, stored.time, tuple(map(self._segment, stored.segments)), stored.has_variants)

    def _segment(self, stored: _StoredSegment, load_array: LoadArray | None = None) -> Segment:
        load_array, folder = load_array or self._load_array, self.path / f"{_SEGMENT}{stored.name}"
        if (segment := _loaded.get((load_array, folder))) is None:
            arrays = {
                name: load_array(folder / f"{name}.npy", stored.checksums[name])
                for name in ("index", *Texts._fields, _HISTORY)
                if name != _HISTORY or name in stored.checksums
            }
            segment = Segment(
                arrays["index"], Texts(arrays["text"], arrays["starts"]), arrays.get(_HISTORY), stored.name
            )
            _loaded[load_array, folder] = segment
        return segment

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / _LOCK).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def write(self, tables: Iterable[Table]) -> None:
        """Under the lock. These take the place of the tables with their keys, all or none."""
        catalogue = self._catalogue()
        present = {segment.name: segment for table in catalogue.values() for segment in table.segments}

        def verify(segment: Segment) -> None:  # damage must not gain a new checksum
            if segment.name in present:
                self._segment(present[segment.name], verified_array)

        try:
            for table in tables:
                segments = [present.get(each.name) or self._store(each) for each in table.compacted(verify).segments]
                catalogue[table.key.casefold()] = _StoredTable(
                    columns=table.columns, time=table.time, has_variants=table.has_variants, segments=segments
                )
            with replacing(self.path / _CATALOGUE) as staged:
                staged.write_text(_Catalogue(tables=list(catalogue.values())).model_dump_json(indent=1), "utf-8")
        finally:
            self._delete_unused()

    def _store(self, segment: Segment) -> _StoredSegment:
        folder, checksums = self.path / f"{_SEGMENT}{segment.name}", {}
        folder.mkdir(exist_ok=True)
        for name, array in {"index": segment.index, **segment.texts._asdict(), _HISTORY: segment.history}.items():
            if array is not None:
                np.save(path := folder / f"{name}.npy", array)
                flush(path)
                checksums[name] = checksum(path)
        flush(folder)
        return _StoredSegment(name=segment.name, checksums=checksums)

    def _delete_unused(self) -> None:
        used = {_SEGMENT + segment.name for table in self._catalogue().values() for segment in table.segments}
        for folder in self.path.glob(f"{_SEGMENT}*"):
            if folder.name not in used:
                shutil.rmtree(folder, ignore_errors=True)
        for partial in self.path.glob("*.partial"):
            partial.unlink()
