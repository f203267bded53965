"""libffm."""

import re
from typing import Any

from clickrate.errors import quoted
from clickrate.logs.formats.line_records import RecordFile
from clickrate.logs.source import FileHead

_LINE = re.compile(r"([-+.\w]+\s+)?(\d+:[^\s:,]+:[^\s:,]+(\s+|$))+")
_BARE_LABEL = re.compile(r"[-+]?[\d.]+")


def first_with_features(lines: list[str]) -> str:
    return next((line for line in lines if not _BARE_LABEL.fullmatch(line)), "")


class LibffmFile(RecordFile):
    """`label field:index:value ...`. Field 3 becomes the multi-valued column f3, weighted by its values."""

    sparse = True

    def __init__(self, head: FileHead) -> None:
        super().__init__(head)
        self.columns.sort(key=lambda name: -1 if name == "label" else int(name[1:]))

    @staticmethod
    def recognises(head: FileHead) -> bool:
        return bool(_LINE.fullmatch(first_with_features(head.filled_lines)))

    def parse(self, line: str) -> dict[str, Any]:
        words = line.split()
        record: dict[str, Any] = {} if ":" in words[0] else {"label": words.pop(0)}
        for word in words:
            try:
                field, index, value = word.split(":")
                weights = record.setdefault(f"f{int(field)}", {})
                weights[index] = weights.get(index, 0.0) + float(value)
            except ValueError:
                raise ValueError(f"expected field:index:value, got {quoted(word)}") from None
        return record
