"""A schema for people: as a table to review, and as a config to edit."""

import json
from collections.abc import Mapping

from clickrate.errors import quoted
from clickrate.schema import Field, Schema


def schema_rows(schema: Schema, notes: Mapping[str, str]) -> list[tuple[str, str, str]]:
    sources = {name: use.key for use in schema.tables for name in use.columns}
    roles: dict[str, tuple[str, str]] = {
        field.name: (field.kind, _details(field, sources.get(field.name), notes.get(field.name)))
        for field in schema.fields
    }
    roles |= {name: ("skipped", why) for name, why in schema.skipped.items()}
    roles |= {name: (role, "") for role, name in _special_columns(schema).items()}
    return [("column", "kind", "notes"), *((name, *roles[name]) for name in schema.columns)]


def _special_columns(schema: Schema) -> dict[str, str]:
    return {role: name for role, name in schema.roles.items() if name}


def _details(field: Field, table_key: str | None, note: str | None) -> str:
    details = [
        "context" if field.context else "",
        field.time_format.upper() if field.holds_time and field.time_format != "epoch" else "",
        field.filled_in(field.traits.note),
        "id:weight" if field.weighted else "",
        f"with the embeddings of {field.table}" if field.table else "",
        f"from the table of {table_key}" if table_key else "",
        f"read as missing: {', '.join(map(quoted, field.missing))}" if field.missing else "",
        note or "",
    ]
    return "; ".join(filter(None, details))


def schema_config(schema: Schema) -> str:
    def toml(value: object) -> str:
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")

    lines = [f"{role} = {toml(name)}" for role, name in _special_columns(schema).items()]
    lines += [f"context = {toml([field.name for field in schema.fields if field.context])}", "ignore = ["]
    skipped = schema.skipped | {field.name: field.traits.note for field in schema.fields if field.kind == "key"}
    lines += [*(f"    {toml(name)},  # {why}" for name, why in skipped.items()), "]"]
    for field in (each for each in schema.fields if each.name not in skipped):
        usual = vars(Field(field.name, field.kind, field.context))
        lines += ["", f"[fields.{toml(field.name)}]", f"kind = {toml(field.kind)}"]
        lines += [
            f"{key} = {toml(value)}" for key, value in vars(field).items() if value != usual[key] and key != "readings"
        ]
    return "\n".join(lines) + "\n"
