"""Parquet files, alone or as parts of a Spark or Hive folder."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from clickrate.errors import DataError
from clickrate.logs.header import checked_names
from clickrate.logs.source import BATCH_ROWS, Source, Wanted

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class ParquetFile(Source):
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)
        try:
            stored = checked_names(self.name, pq.read_schema(path).names)
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None
        # A writer that partitions by a column moves it out of the files, into folder names such as day=3.
        pairs = (unquote(folder).partition("=") for folder in path.resolve().parent.parts if "=" in folder)
        self._partitions = {
            key: None if value == _NULL_PARTITION else value for key, _, value in pairs if key not in stored
        }
        self.columns = [*stored, *self._partitions]

    def tables(self, wanted: Wanted) -> Iterator[pa.Table]:
        try:
            with pq.ParquetFile(self.path, pre_buffer=False, buffer_size=2**20) as file:
                stored = [name for name in wanted if name not in self._partitions]
                for batch in file.iter_batches(BATCH_ROWS, columns=stored, use_threads=False):
                    constants = {
                        key: pa.repeat(pa.scalar(value, pa.string()), len(batch))
                        for key, value in self._partitions.items()
                    }
                    yield pa.table({name: constants[name] if name in constants else batch[name] for name in wanted})
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> DataError:
        return DataError(f"{self.name} is not a whole Parquet file: {error}")
