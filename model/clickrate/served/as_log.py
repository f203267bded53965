"""Joined rows as a Log, for training and evaluation."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from clickrate.errors import CellError, DataError
from clickrate.logs.batches import LogPart
from clickrate.logs.log import Log, find_column
from clickrate.logs.objects import WantedAs, from_objects
from clickrate.logs.source import Source, Wanted
from clickrate.options import Dialect, SchemaOptions
from clickrate.schema import Schema
from clickrate.served.joined import Joined


class ServedLog(Log):
    """Its columns are the fields that were scored or that `schema` has, the `label`, and the position and its mark.

    It has no times or ids, which training would take for fields that no request brings. For the same reason it gives a
    model that has no position none, unless --position asks for it.
    """

    def __init__(
        self, joined: Joined, dialect: Dialect, schema: Schema | None = None, label: str | None = None
    ) -> None:
        """`label` names that column where neither the options nor the schema do."""
        options = dialect if isinstance(dialect, SchemaOptions) else SchemaOptions()
        layouts = [joined.layouts[place] for place in np.unique(joined.rows["layout"])]
        scored = (name for layout in layouts for name in layout.columns[: layout.fields])
        fields = list(dict.fromkeys([*(schema.names if schema else ()), *scored]))
        if schema:
            position = None if schema.position_column is None else schema.names[schema.position_column]
        else:
            position = next((each.columns[each.position] for each in layouts if each.position is not None), None)
            slots = joined.rows["position"]
            if not position and len(np.unique(slots[~np.isnan(slots)])) > 1 and not find_column("position", fields):
                position = "position"
        self.label = options.label or (schema.label if schema else label or _unused("click", fields))
        self.position: str | None = options.position or position
        made = {self.label: "clicked"} | ({self.position: "position"} if self.position else {})
        self.shuffled = options.shuffled or (schema and schema.shuffled) or None
        if self.position and not self.shuffled and joined.rows["shuffled"].any():
            self.shuffled = _unused("shuffled", fields)
        made |= {self.shuffled: "shuffled"} if self.shuffled else {}
        # Each row is one impression, whatever the model first learned from.
        ones = [name for name in (schema.weight, schema.impressions) if name] if schema else []
        source = _ServedRows(joined, [name for name in fields if not find_column(name, list(made))], made, ones)
        super().__init__([LogPart(source)], dialect, joined.paths)
        filled = (each.columns[column] for each in layouts for table in each.tables for column in table if column >= 0)
        self.from_tables = list(dict.fromkeys(filled))


def _unused(name: str, taken: Sequence[str]) -> str:
    return next(
        free for number in count(1) if not find_column(free := f"{name}{number}" if number > 1 else name, taken)
    )


class _ServedRows(Source):
    as_scored = True

    def __init__(self, joined: Joined, fields: list[str], made: Mapping[str, str], ones: list[str]) -> None:
        """`made` gives the part of a joined row that each further column holds."""
        self._joined, self._fields, self._made = joined, set(fields), made
        self.served_until = joined.stop
        self.name, self.columns = str(joined.folder), [*fields, *made, *ones]

    def tables(self, wanted: Wanted) -> Iterator[pa.Table]:
        assert self._joined.values
        all_rows, first, done = self._joined.rows, 0, 0
        stored = np.ascontiguousarray(all_rows["stored"])
        for size, values in self._joined.values.chunks([name for name in wanted if name in self._fields]):
            rows = all_rows[done : stored.searchsorted(first + size)]
            if len(rows) < size:
                kept = (rows["stored"] - first).tolist()
                values = {name: [column[at] for at in kept] for name, column in values.items()}
            columns = {}
            for name, kind in wanted.items():
                if name in values:
                    columns[name] = self._as_arrow(name, values[name], kind, done)
                else:
                    numbers = rows[self._made[name]] if name in self._made else np.ones(len(rows))
                    columns[name] = pa.array(numbers.astype(np.float64), from_pandas=True)
            yield pa.table(columns)
            first, done = first + size, done + len(rows)

    def _as_arrow(self, name: str, values: list[Any], kind: WantedAs, first_row: int) -> pa.Array:
        with suppress(pa.ArrowException):
            return pa.array(values, pa.string())
        if any(isinstance(value, list | dict) for value in values):
            values = list(map(_opened, values))
        try:
            return from_objects(name, values, kind)
        except CellError as error:
            raise DataError(f"{self.place(first_row + error.row)}: {error.column}: {error.problem}") from None

    def place(self, row: int) -> str:
        served = self._joined.rows[row]
        when = datetime.fromtimestamp(served["time"], UTC).isoformat(timespec="milliseconds")
        return f"{self.name}, a row that {self._joined.layouts[served['layout']].version} scored at {when}"


def _opened(value: Any) -> Any:
    """A list that came as text, from a table or a caller, beside others that came as lists."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(msgspec.DecodeError):
            return _decode_json(value)
    return value


_decode_json = msgspec.json.Decoder(float_hook=str).decode
