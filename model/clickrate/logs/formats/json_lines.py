"""JSON Lines."""

import json
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from clickrate.logs.formats.line_records import RecordFile
from clickrate.logs.source import FileHead

_strict = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal)
# Slower, but takes the NaN and Infinity that Python writes.
_lenient = json.JSONDecoder(parse_float=Decimal)


class JsonLinesFile(RecordFile):
    @staticmethod
    def recognises(head: FileHead) -> bool:
        starts_with_object = any(line.startswith("{") for line in head.filled_lines[:1])
        return starts_with_object or all(line.startswith('{"') for line in head.lines[1:3] or [""])

    def parse(self, line: str) -> dict[str, Any]:
        try:
            return _strict.decode(line)
        except msgspec.DecodeError as error:
            with suppress(ValueError):
                if isinstance(record := _lenient.decode(line), dict):
                    msgspec.json.encode(record)  # fails on half a surrogate pair, as Arrow would later
                    return record
            raise ValueError(f"expected one JSON object a line: {error}") from None
