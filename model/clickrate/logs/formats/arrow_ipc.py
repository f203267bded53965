"""Arrow's own files (also called Feather) and streams."""

from collections.abc import Iterator

import pyarrow as pa

from clickrate.logs.source import ArrowReadFile, FileHead

_FILE, _STREAM = b"ARROW1\0\0", b"\xff\xff\xff\xff"


class ArrowIpcFile(ArrowReadFile):
    format_name = "Arrow"

    def __init__(self, head: FileHead) -> None:
        self._is_stream = head.start.startswith(_STREAM)
        super().__init__(head)

    @staticmethod
    def recognises(head: FileHead) -> bool:
        return head.start.startswith((_FILE, _STREAM))

    def read_schema(self) -> pa.Schema:
        with pa.OSFile(self.name) as file:
            return (pa.ipc.open_stream if self._is_stream else pa.ipc.open_file)(file).schema

    def read_batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(self.name) as file:
            if self._is_stream:
                yield from pa.ipc.open_stream(file)
            else:
                reader = pa.ipc.open_file(file)
                yield from map(reader.get_batch, range(reader.num_record_batches))
