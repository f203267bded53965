"""ORC."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.orc as orc

from clickrate.logs.source import ArrowReadFile, FileHead


class OrcFile(ArrowReadFile):
    format_name = "ORC"

    @staticmethod
    def recognises(head: FileHead) -> bool:
        return head.start.startswith(b"ORC") and b"\0" in head.start  # a CSV may start with ORCID

    def read_schema(self) -> pa.Schema:
        return orc.ORCFile(self.path).schema

    def read_batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        file = orc.ORCFile(self.path)
        indices = [self.columns.index(name) for name in columns]  # in a name, a dot would select a nested column
        return (file.read_stripe(stripe, indices) for stripe in range(file.nstripes))
