"""What a model reads from a log: its label, its fields and their kinds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from clickrate.field_kinds import (
    CATEGORY_CELL,
    FIELD_KINDS,
    LIST_CELL,
    NUMBER_CELL,
    TIME_CELL,
    VECTOR_SLOT,
    FieldKind,
    Kind,
)

TimeFormat = Literal["epoch", "yymmddhh", "yyyymmdd", "elapsed"]
Readings = Literal[1, 2]
LATEST_READINGS: Readings = 2
_COMPONENTS_A_SLOT, _SLOTS_A_VECTOR = 8, 16
_NUMBERS_AS_TIME = {"yymmddhh": "YYMMDDHH", "yyyymmdd": "YYYYMMDD[HH[MM[SS]]]"}


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    context: bool = False
    separator: str = "|"  # multi: between the members of a text value
    time_format: TimeFormat = "epoch"  # timestamp: what a bare number means
    missing: tuple[str, ...] = ()  # numeric, timestamp: words that mean missing, beyond the usual ones
    min_count: int | None = None  # these three override the option of the same name
    max_values: int | None = None
    hash_buckets: int | None = None
    table: str | None = None  # the field whose embedding table it borrows; else it owns one
    exact: bool = False  # ids: never match PHONE to phone, or 1.50 to 1.5
    weighted: bool = False  # lists: a member may end in :weight
    local_time: bool = False  # timestamp: the hour is the one that is written, whatever its offset
    length: int = 0  # vector
    readings: Readings = LATEST_READINGS  # the rules that turn its values into cells. A version keeps its own

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of the embeddings that this field gives the network."""
        return tuple(self.name + suffix for suffix in self.slot_kinds)

    @property
    def slot_kinds(self) -> Mapping[str, int]:
        parts = self.vector_parts
        return {f":{part[0]}-{part[-1]}": VECTOR_SLOT for part in parts} if len(parts) > 1 else self.traits.slots

    @property
    def vector_parts(self) -> list[range]:
        """The components that each of a vector's slots takes. One embedding is too narrow for a long vector."""
        count = min(-(-self.length // _COMPONENTS_A_SLOT), _SLOTS_A_VECTOR)
        return [range(part * self.length // count, (part + 1) * self.length // count) for part in range(count)]

    @property
    def traits(self) -> FieldKind:
        return FIELD_KINDS[self.kind]

    @property
    def holds_id(self) -> bool:
        return self.traits.cell == CATEGORY_CELL

    @property
    def holds_number(self) -> bool:
        return self.traits.cell == NUMBER_CELL

    @property
    def holds_list(self) -> bool:
        return self.traits.cell == LIST_CELL

    @property
    def holds_vector(self) -> bool:
        """A vector is held as a list is."""
        return self.traits.members == "numbers"

    @property
    def holds_time(self) -> bool:
        return self.traits.cell == TIME_CELL

    @property
    def is_measured(self) -> bool:
        """Whether its cells are floats."""
        return self.holds_number or self.holds_time

    @property
    def expectation(self) -> str:
        return self.filled_in(self.traits.expects)

    def filled_in(self, template: str) -> str:
        as_time = _NUMBERS_AS_TIME.get(self.time_format, "epoch seconds or milliseconds")
        return template.format(
            separator=self.separator,
            length=self.length,
            other_times=" text, as this field takes the local hour" if self.local_time else f", or {as_time}",
            zone="the local " if self.local_time else "",
        )


@dataclass(frozen=True)
class TableUse:
    """A side table fills in these columns, where a row has its key and lacks them."""

    key: str
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Schema:
    label: str
    fields: tuple[Field, ...]  # context fields first: the fold splits the network there
    columns: tuple[str, ...] = ()  # of the training log in its order, to name those of a headerless file
    skipped: dict[str, str] = field(default_factory=dict)  # column -> why
    weight: str | None = None
    impressions: str | None = None  # in a report: the column that the label counts clicks out of
    shuffled: str | None = None  # the column that marks rows whose position was drawn at random
    tables: tuple[TableUse, ...] = ()  # a table comes after the one that holds its key

    @property
    def readings(self) -> Readings:
        return min((field.readings for field in self.fields), default=LATEST_READINGS)

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    @property
    def unused(self) -> list[str]:
        """Columns that a request may carry, though no score depends on them."""
        return [self.label, *filter(None, [self.weight, self.impressions, self.shuffled]), *self.skipped]

    @property
    def slots(self) -> list[str]:
        return [slot for field in self.fields for slot in field.slots]

    @property
    def context_fields(self) -> int:
        return sum(field.context for field in self.fields)

    @property
    def context_slots(self) -> int:
        return sum(len(field.slots) for field in self.fields if field.context)

    def with_readings(self, readings: Readings) -> "Schema":
        return replace(self, fields=tuple(replace(field, readings=readings) for field in self.fields))

    @property
    def roles(self) -> dict[str, str | None]:
        """The columns that are no fields, by the option that names each."""
        return {"label": self.label, "weight": self.weight, "impressions": self.impressions, "shuffled": self.shuffled}

    @property
    def optional(self) -> set[str]:
        """Fields whose columns a file may lack, when it is scored."""
        return {field.name for field in self.fields if not field.slots}.union(*(use.columns for use in self.tables))

    @property
    def filled_columns(self) -> set[int]:
        """Those that any table fills in."""
        return self.filled_from(range(len(self.fields)))

    def filled_from(self, columns: Iterable[int]) -> set[int]:
        """The columns that tables fill in by these, and by those in turn."""
        names, known, filled = self.names, set(columns), set[int]()
        for use in self.tables:
            if names.index(use.key) in known | filled:
                filled |= {column for column, name in enumerate(names) if name in use.columns}
        return filled

    @property
    def position_column(self) -> int | None:
        return next((column for column, field in enumerate(self.fields) if field.kind == "position"), None)

    def table_owner(self, field: Field) -> Field:
        return self.fields[self.names.index(field.table)] if field.table else field

    def changes_from(self, earlier: "Schema") -> str:
        """How the same request would be read differently, in words; empty if it would not."""
        now, before = ({each.name: each for each in schema.fields} for schema in (self, earlier))
        changes = [f"{name} is new" for name in now if name not in before]
        changes += [f"{name} is gone" for name in before if name not in now]
        for name in (name for name in now if name in before):
            changes += [
                f"the {key} of {name} was {getattr(before[name], key)} and is {getattr(now[name], key)}"
                for key in (
                    "kind",
                    "separator",
                    "time_format",
                    "hash_buckets",
                    "table",
                    "weighted",
                    "local_time",
                    "length",
                )
                if getattr(before[name], key) != getattr(now[name], key)
            ]
        return ", ".join(changes)

    def slots_of(self, *slot_kinds: int) -> list[int]:
        kinds = [kind for field in self.fields for kind in field.slot_kinds.values()]
        return [slot for slot, kind in enumerate(kinds) if kind in slot_kinds]
