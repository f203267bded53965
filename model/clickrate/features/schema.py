"""What a model reads from a log: its label, its fields and their kinds."""

from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["categorical", "hashed", "numeric", "multi", "timestamp"]
TimeFormat = Literal["epoch", "yymmddhh", "yyyymmdd", "elapsed"]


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

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of the embeddings that this field gives the network."""
        return (f"{self.name}:hour", f"{self.name}:weekday") if self.kind == "timestamp" else (self.name,)


@dataclass(frozen=True)
class Schema:
    label: str
    fields: tuple[Field, ...]  # context fields first: the fold splits the network there
    columns: tuple[str, ...] = ()  # of the training log in its order, to name those of a headerless file
    skipped: dict[str, str] = field(default_factory=dict)  # column -> why
    weight: str | None = None

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    @property
    def unused(self) -> list[str]:
        """Columns that a request may carry, though no score depends on them."""
        return [self.label, *([self.weight] if self.weight else []), *self.skipped]

    @property
    def slots(self) -> list[str]:
        return [slot for field in self.fields for slot in field.slots]

    @property
    def context_fields(self) -> int:
        return sum(field.context for field in self.fields)

    @property
    def context_slots(self) -> int:
        return sum(len(field.slots) for field in self.fields if field.context)

    def changes_from(self, earlier: "Schema") -> str:
        """How the same request would be read differently, in words; empty if it would not."""
        now, before = ({each.name: each for each in schema.fields} for schema in (self, earlier))
        changes = [f"{name} is new" for name in now if name not in before]
        changes += [f"{name} is gone" for name in before if name not in now]
        for name in (name for name in now if name in before):
            changes += [
                f"the {key} of {name} was {getattr(before[name], key)} and is {getattr(now[name], key)}"
                for key in ("kind", "separator", "time_format", "hash_buckets")
                if getattr(before[name], key) != getattr(now[name], key)
            ]
        return ", ".join(changes)

    def slots_of(self, kind: Kind) -> list[int]:
        kinds = [field.kind for field in self.fields for _ in field.slots]
        return [slot for slot, found in enumerate(kinds) if found == kind]
