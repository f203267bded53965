"""A request may send the field device.os under that name, or as {"device": {"os": ...}}."""

from collections.abc import Mapping, Sequence

import msgspec

_decode_record = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_NULL = msgspec.Raw(b"null")


def records_of(columns: Sequence[str], fields: Sequence[str]) -> dict[str, list[str]]:
    """By record, outer ones first: the columns inside it. A name that is a field itself is no record."""
    records: dict[str, list[str]] = {}
    for column in columns:
        parts = column.split(".")
        for record in (".".join(parts[:depth]) for depth in range(1, len(parts))):
            if record not in fields:
                records.setdefault(record, []).append(column)
    return dict(sorted(records.items()))


def flatten(row: dict[str, msgspec.Raw], records: Mapping[str, Sequence[str]]) -> None:
    for name, columns in records.items():
        start = memoryview(row[name])[:1] if name in row else b""
        if start == b"{":
            row |= {f"{name}.{key}": value for key, value in _decode_record(row.pop(name)).items()}
        elif start == b"n":
            del row[name]
            row |= {column: _NULL for column in columns if column not in row}
