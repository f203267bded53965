"""Made-up impressions that exercise the vocabulary without copying anyone's row."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from clickrate.discovery.column_sample import ColumnSample
from clickrate.discovery.log_schema import Discovered
from clickrate.schema import Field

_FREQUENT = 20  # rows, and a hundredth of the sample: a rarer value might point at a person
_UNSEEN = "example"


def example_rows(discovered: Discovered, count: int, seed: int) -> list[dict[str, Any]]:
    """The first row has every field; the others have some missing and unseen values too."""
    rng = np.random.default_rng(seed)
    rows: list[dict[str, Any]] = [{} for _ in range(count)]
    for field in discovered.schema.fields:
        usual = _usual_values(field, discovered.samples[field.name])
        unusual = [None, _UNSEEN] if not (field.is_measured or field.holds_vector) else [None]
        for index, row in enumerate(rows):
            choices = unusual if index >= count // 2 and rng.random() < 0.3 else usual
            row[field.name] = choices[rng.integers(len(choices))]
    return rows


def _usual_values(field: Field, sample: ColumnSample) -> list[Any]:
    if field.holds_time:
        return [datetime(2026, 1, day, 3 * day, tzinfo=UTC).isoformat() for day in range(1, 8)]
    if field.kind == "position":
        return [int(sample.numbers.min(initial=1))]
    if field.holds_number:
        numbers = sample.as_number.view(np.float64)[sample.indices]
        numbers = numbers[np.isfinite(numbers)]
        quantiles = np.quantile(numbers, [0.2, 0.4, 0.6, 0.8], method="lower") if len(numbers) else [1]
        rounded = [float(f"{number:.2g}") for number in quantiles]
        return [int(number) if number.is_integer() and abs(number) < 1e15 else number for number in rounded]
    if field.holds_vector:
        return np.random.default_rng(0).uniform(-0.5, 0.5, (2, field.length)).round(2).tolist()  # type: ignore[no-any-return]
    common = np.argsort(-sample.counts, kind="stable")[:8]
    common = common[sample.counts[common] >= max(_FREQUENT, sample.rows // 100)]
    values = [text for text in sample.spellings.take(common).to_pylist() if text] or [_UNSEEN]
    if field.holds_list and field.traits.members == "ids":
        members = sorted({member.strip("[]{}()'\" ") for text in values for member in text.split(field.separator)})[:8]
        return [members[start : start + 2] for start in range(len(members))]
    return values
