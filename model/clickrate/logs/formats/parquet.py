"""Parquet."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from clickrate.logs.source import BATCH_ROWS, ArrowReadFile, FileHead


class ParquetFile(ArrowReadFile):
    format_name = "Parquet"

    @staticmethod
    def recognises(head: FileHead) -> bool:
        return head.start.startswith(b"PAR1") or head.path.suffix.lower() == ".parquet"

    def read_schema(self) -> pa.Schema:
        return pq.read_schema(self.path)

    def read_batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(self.path, pre_buffer=False, buffer_size=2**20) as file:
            yield from file.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)
