"""A log's schema: what the user declared, then what the live version had, then what a sample shows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from pydantic import TypeAdapter, ValidationError

from clickrate.discovery.column_kinds import (
    detailed,
    discover_field,
    id_field,
    looks_like_position,
    looks_like_shuffled,
    reason_to_skip,
)
from clickrate.discovery.column_sample import ColumnSample
from clickrate.discovery.label_column import discover_label
from clickrate.discovery.passing_ids import is_of_one_moment, recurs_later
from clickrate.discovery.sampled_rows import SampledRows, joined
from clickrate.errors import CellError, DataError, OptionError, quoted, suggestion
from clickrate.field_kinds import FIELD_KINDS, MAX_LIST_LENGTH, Kind
from clickrate.logs.log import Log, find_column
from clickrate.logs.records import record_holding
from clickrate.options import SchemaOptions, flag
from clickrate.schema import LATEST_READINGS, Field, Readings, Schema, TableUse
from clickrate.values.cells import UNREADABLE
from clickrate.values.labels import find_clicks

SAMPLE_ROWS = 50_000
_IGNORED = "ignored"


@dataclass(frozen=True)
class Discovered:
    schema: Schema
    samples: dict[str, ColumnSample]  # by field
    notes: dict[str, str]  # by field: what a reviewer should know
    declared: set[str]  # the fields whose kind the user or the live version gave


def discover_schema(
    log: Log, options: SchemaOptions, inherited: Schema | None = None, readings: Readings = LATEST_READINGS
) -> Discovered:
    known = inherited or Schema("", ())
    columns = [find_column(column, known.columns) or column for column in log.columns]
    named = _Named(log, columns)
    settings = _declared_settings(named, options)
    named_context = named.all(named.with_records_opened(options.context), "--context")
    context = named_context or {field.name for field in known.fields if field.context}
    label = named.one(options.label, "--label") or (known.label if known.label in columns else None)
    weight = named.one(options.weight, "--weight") or (known.weight if known.weight in columns else None)
    impressions = named.one(options.impressions, "--impressions") or (
        known.impressions if known.impressions in columns else None
    )
    shuffled = named.one(options.shuffled, "--shuffled") or (known.shuffled if known.shuffled in columns else None)
    ignored = named.all(options.ignore, "--ignore")
    _refuse_two_roles(
        {
            "--ignore": ignored,
            "a field": {*settings, *named_context},
            "the label": {label},
            "the weight": {weight},
            "the impressions": {impressions},
            "--shuffled": {shuffled},
        }
    )
    skipped = {
        name: why
        for name, why in known.skipped.items()
        if name in columns and name not in {*settings, *context, label, weight, impressions, shuffled}
    }
    skipped |= dict.fromkeys(ignored, _IGNORED)
    handed_down = {field.name: field for field in known.fields}
    keys = named.all(log.table_columns, "--table")

    def kind_of(name: str) -> Kind | None:
        kind: Kind | None = settings.get(name, {}).get("kind") or getattr(handed_down.get(name), "kind", None)
        return kind

    wanted = {name: "hashed" if name == label else kind_of(name) for name in columns if name not in skipped}
    wanted |= dict.fromkeys(keys, "hashed")
    first = sample = SampledRows.first(log, wanted, SAMPLE_ROWS)
    joined_in = named.all(chain(*log.table_columns.values()), "--table")
    free = [name for name in wanted if name not in {*settings, weight, impressions, shuffled, *keys, *joined_in}]
    label = label or (find_clicks(free, log.name) if impressions else discover_label(free, first))
    if not impressions:
        sample = first.of_both_classes(wanted, label)
    samples = {
        name: ColumnSample(name, values)
        for name, values in sample.columns.items()
        if name not in (label, weight, impressions, shuffled)
    }
    undecided = {name for name in samples if kind_of(name) is None}
    late = _late_values(sample, [name for name in undecided if samples[name].constant])

    declares_lists = bool(options.multi or options.history)  # then --separator is theirs alone
    fields, notes = [], {}
    for name, profile in samples.items():
        profile = samples[name] = late.get(name, profile)
        own = settings.get(name, {})
        if name in skipped:
            continue
        if name in handed_down and own.get("kind") in (None, handed_down[name].kind):
            field = handed_down[name]
            if own.get("kind") == "vector":  # naming it again is how its length changes
                field = replace(field, length=detailed(field, profile, None).length or field.length)
        elif name not in undecided:
            field = detailed(Field(name, own["kind"]), profile, options.separator)
        elif (
            not inherited and not options.position and name not in context | joined_in and looks_like_position(profile)
        ):
            field = Field(name, "position")
        else:
            try:
                separator = own.get("separator", None if declares_lists else options.separator)
                field = id_field(profile) if name in keys else discover_field(profile, separator)
            except CellError as error:
                raise DataError(
                    f"{log.name if name in late else sample.place(error.row)}: {name}: {error.problem}"
                ) from None
            reason = None if name in context or own else reason_to_skip(profile, field)
            if sample is not first and field.holds_number and not (reason or name in context or own):
                in_file_order = ColumnSample(name, first.columns[name])  # an index counts up only within a class
                reason = "row index" if reason_to_skip(in_file_order, field) == "row index" else None
            if reason and not (reason == "row id" and recurs_later(profile, sample)):
                skipped[name] = reason
                continue
            if field.missing and name not in late:
                row = profile.first_row(profile.read(replace(field, missing=())) == UNREADABLE)
                notes[name] = f"first at {sample.place(row)}"
        fields.append(_checked(replace(field, **own, context=name in context, readings=readings)))
    open_to_doubt = undecided - context - settings.keys() - late.keys() - {field.table for field in fields}
    for field in [each for each in fields if each.name in open_to_doubt]:
        if is_of_one_moment(field, [each for each in fields if each.name not in late], samples, sample):
            skipped[field.name] = "id of one moment"
            fields.remove(field)
    if not any(field.slots for field in fields):
        raise DataError(f"{log.name} has no column to learn from; skipped: {quoted(skipped, 300)}")

    for name in keys & skipped.keys():
        del skipped[name]
        fields.append(Field(name, "key", context=name in context, readings=readings))
    if not (inherited or shuffled) and any(field.kind == "position" for field in fields):
        shuffled = next((name for name in sorted(undecided - context) if looks_like_shuffled(samples[name])), None)
        fields = [field for field in fields if field.name != shuffled]
        skipped.pop(shuffled or "", None)
    order = {name: index for index, name in enumerate(handed_down)}  # a reordered file makes the same model
    fields.sort(key=lambda field: (not field.context, order.get(field.name, len(order))))
    skipped = {name: skipped[name] for name in columns if name in skipped}
    _refuse_unfit_tables(fields)
    _refuse_unfit_position(fields, shuffled if options.shuffled else None)
    tables = _table_uses(named, fields)
    return Discovered(
        Schema(label, tuple(fields), tuple(columns), skipped, weight, impressions, shuffled, tables),
        samples,
        notes,
        samples.keys() - undecided,
    )


@dataclass(frozen=True)
class _Named:
    """Turns the user's names for columns into the schema's."""

    log: Log
    columns: list[str]

    def one(self, name: str | None, asked_by: str) -> str | None:
        return None if name is None else self.columns[self.log.columns.index(self.log.column(name, asked_by))]

    def all(self, names: Iterable[str], asked_by: str) -> set[str]:
        return {found for name in names if (found := self.one(name, asked_by))}

    def with_records_opened(self, names: Iterable[str]) -> Iterator[str]:
        for name in names:
            inner = [column for column in self.columns if record_holding(column, [name])]
            yield from inner if inner and not find_column(name, self.columns) else [name]


def _declared_settings(named: _Named, options: SchemaOptions) -> dict[str, dict[str, Any]]:
    """By column: the attributes of its Field that the config and the flags set."""
    allowed = [name for name in Field.__dataclass_fields__ if name not in ("name", "context", "readings")]
    settings: dict[str, dict[str, Any]] = {}
    for name, table in (options.fields or {}).items():
        for key in table.keys() - set(allowed):
            raise OptionError(f"[fields.{name}]: unknown setting {quoted(key)}{suggestion(key, allowed)}")
        _checked(Field(name, **{"kind": "numeric", "length": int(table.get("kind") == "vector"), **table}))
        settings[str(named.one(name, "[fields]"))] = dict(table)
    by_kind = {kind: named.all(options.columns_of_kind(kind), flag(kind)) for kind in FIELD_KINDS}
    _refuse_two_roles({flag(kind): names for kind, names in by_kind.items()})
    for name in named.all(options.ignore, "--ignore"):
        settings.pop(name, None)
    for kind, names in by_kind.items():
        for name in names:
            settings.setdefault(name, {})["kind"] = kind
    for name, owner in options.histories().items():
        settings[str(named.one(name, "--history"))]["table"] = named.one(owner, "--history")
    if options.separator is not None:
        _checked(Field("--separator", "multi", separator=options.separator))
    return settings


def _refuse_two_roles(roles: dict[str, set[Any]]) -> None:
    taken: dict[str, str] = {}
    for role, names in roles.items():
        for name in names - {None}:
            if taken.setdefault(name, role) != role:
                raise OptionError(f"{quoted(name)} is named both as {taken[name]} and as {role}")


def _refuse_unfit_position(fields: list[Field], shuffled: str | None) -> None:
    positions = [field.name for field in fields if field.kind == "position"]
    if len(positions) > 1:
        raise OptionError(f"a model has one position, and {quoted(positions)} are both named so; --ignore one")
    if shuffled and not positions:
        raise OptionError(f"--shuffled {shuffled} tells how slots were drawn; name the slot's column with --position")


def _table_uses(named: _Named, fields: list[Field]) -> tuple[TableUse, ...]:
    by_name, uses = {field.name: field for field in fields}, []
    for name, columns in named.log.table_columns.items():
        key = by_name[str(named.one(name, "--table"))]
        if not key.holds_id:
            raise OptionError(f"--table: the key {key.name} must hold one id, so it cannot be {key.kind}")
        held = named.all(columns, "--table")
        uses.append(TableUse(key.name, tuple(name for name in named.columns if name in held)))
    return tuple(uses)


def _refuse_unfit_tables(fields: list[Field]) -> None:
    owners = [
        field.name for field in fields if field.slots and not (field.table or field.is_measured or field.holds_vector)
    ]
    for field in fields:
        if field.kind == "history" and not field.table:
            raise OptionError(f"[fields.{field.name}]: a history needs table, the field whose ids it lists")
        if field.table and (field.is_measured or field.holds_vector or field.table not in owners):
            raise OptionError(
                f"{field.name} cannot share the embeddings of {quoted(field.table)}: both must be fields of ids, and "
                f"that one must have its own{suggestion(field.table, owners)}"
            )


_FIELD = TypeAdapter(Field)


def _checked(field: Field) -> Field:
    try:
        field = _FIELD.validate_python(vars(field))
    except ValidationError as error:
        first = error.errors()[0]
        raise OptionError(f"[fields.{field.name}] {first['loc'][0]}: {first['msg']}") from None
    if len(field.separator) != 1 or not field.separator.isascii():
        raise OptionError(f"{field.name}: a separator is one ASCII character, got {quoted(field.separator)}")
    if field.holds_vector != (1 <= field.length <= MAX_LIST_LENGTH):
        raise OptionError(f"{field.name}: a vector, and no other field, has a length from 1 to {MAX_LIST_LENGTH:,}")
    if any(size is not None and size < 1 for size in (field.min_count, field.max_values, field.hash_buckets)):
        raise OptionError(f"[fields.{field.name}]: min_count, max_values and hash_buckets are 1 or more")
    return field


def _late_values(sample: SampledRows, constants: list[str]) -> dict[str, ColumnSample]:
    """A sorted log may vary a column only after the sample. Look on until each of these does."""
    found: dict[str, ColumnSample] = {}
    if constants and not sample.is_whole_log:
        for batch in sample.log.batches(dict.fromkeys(constants)):
            for name in set(constants) - found.keys():
                profile = ColumnSample(name, joined(name, [sample.columns[name][:1], batch.table[name]]))
                if not profile.constant:
                    found[name] = profile
            if len(found) == len(constants):
                break
    return found
