"""Whether a log's fields still hold what they held in the live version's log. New values are no fault."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clickrate.encoding.counting import ValueCounts
from clickrate.encoding.lookup import BUCKETS, slot_keys
from clickrate.kernels.compiling import Array
from clickrate.schema import Field
from clickrate.scoring.scorer import Scorer
from clickrate.training.data.profile import is_quantity, magnitudes, placeholders, single_values
from clickrate.training.trained_model import TrainedModel
from clickrate.values.cells import MISSING
from clickrate.versions.manifest import FieldProfile, LogProfile, Manifest

MORE_MISSING = 0.3
OTHER_SCALE, _SUSPECT_SCALE = 3, 1.8
_ENOUGH_ROWS = 30


@dataclass(frozen=True)
class _Column:
    """A field's values in the rows that are being checked."""

    field: Field
    values: Array  # cells
    profile: FieldProfile
    follows_time: bool

    @cached_property
    def shares(self) -> tuple[Array, Array]:
        """(the distinct values that are present, the share of those rows that each has)"""
        values, counts = np.unique(self.values[self.values != MISSING], return_counts=True)
        return values, counts / max(counts.sum(), 1)

    @cached_property
    def collision(self) -> float:
        """The chance that two rows have the same value."""
        rows = (self.values != MISSING).sum()
        return max(float(self.shares[1] @ self.shares[1] * rows - 1) / max(rows - 1, 1), 1 / max(rows, 1) ** 2)


class _EarlierLog:
    """What a version remembers of its log."""

    def __init__(self, live: Scorer) -> None:
        self.live, self.profile, counts = live, live.manifest.training.profile, ValueCounts.load(live.folder)
        order, shown = np.argsort(counts.keys), counts.counts[:, 0].astype(np.float64)
        self._keys, self._shown = np.append(counts.keys[order], np.uint64(0)), np.append(shown[order], 0)
        self.rows, slots = float(counts.totals[0]), len(live.encoder.slots)
        self._totals = np.maximum(np.bincount(counts.tables, shown, slots), 1e-9)
        self._collisions = np.bincount(counts.tables, shown * (shown - 1).clip(0), slots) / self._totals**2

    def profiles(self, field: Field) -> list[FieldProfile]:
        """In all its rows, and in its latest."""
        if self.profile:
            return [each[field.name] for each in (self.profile.fields, self.profile.latest_fields) if each]
        edges = self.live.encoder.edges[self._slot(field)].astype(np.float64)
        untied = np.isfinite(edges).sum() >= BUCKETS - 3  # only then are they a fair sample of the values
        missing = self.live.manifest.training.missing_rates[field.slots[0]]
        return [FieldProfile(missing=missing, magnitudes=magnitudes(edges) if untied else [])]

    def shown(self, field: Field, values: Array) -> Array:
        keys = np.empty(len(values), np.uint64)
        slot_keys(np.ascontiguousarray(values), self._slot(field), self.live.encoder.slots, keys)
        places = self._keys[:-1].searchsorted(keys)
        return np.where(self._keys[places] == keys, self._shown[places], 0)

    def collision(self, field: Field) -> float:
        """Of a number, only whole values can collide."""
        counted = min(self._totals[self._slot(field)] / self.rows, 1) if field.holds_number else 1
        return max(float(self._collisions[self._slot(field)] * counted**2), 1e-9)

    def likeness(self, field: Field, column: _Column) -> float:
        """From 0 to about 1: how much a column's values, by their shares, resemble those that `field` had."""
        if is_quantity(field) or is_quantity(column.field):
            before, now = self.profiles(field)[0].magnitudes, column.profile.magnitudes
            if not (before and now):
                return 0
            below = [np.searchsorted(each, [*before, *now], "right") for each in (before, now)]
            return 1 - 2 * float(abs(below[0] - below[1]).max()) / len(before)
        values, shares = column.shares
        meeting = shares @ self.shown(field, values) / self._totals[self._slot(field)]
        return float(meeting / np.sqrt(self.collision(field) * column.collision))

    def placeholders(self, field: Field) -> dict[int, str]:
        """By cell, the words for "no value" that were rare in this field."""
        if field.holds_time or field.holds_vector:
            return placeholders(field)
        words = placeholders(field)
        rare = self.shown(field, np.array(list(words), np.uint64)) < 0.02 * self.rows
        return {value: word for (value, word), is_rare in zip(words.items(), rare, strict=True) if is_rare}

    def _slot(self, field: Field) -> int:
        return self.live.schema.slots.index(self.live.schema.table_owner(field).slots[0])


def left_out_of_requests(trained: TrainedModel, live: Manifest) -> set[str]:
    """A log has the time and the slot where requests need not. Served rows should teach what servers get."""
    is_served = trained.is_turn or trained.record.cursor not in (None, live.training.cursor)
    return {
        field.name for field in trained.schema.fields if is_served and (field.holds_time or field.kind == "position")
    }


def field_faults(trained: TrainedModel, live: Scorer, scores_are_off: bool) -> Iterator[str]:
    """The schemas have the same fields. Where the live version's `scores_are_off`, a smaller change is suspect."""
    earlier, sample, profile = _EarlierLog(live), trained.sample, trained.record.profile
    assert profile
    follow_time = earlier.profile.follow_time if earlier.profile else profile.follow_time
    unchecked = left_out_of_requests(trained, live.manifest)
    for latest, profiles in enumerate([profile.fields, profile.latest_fields]):
        cells = sample.cells.take(sample.field_rows(bool(latest)))
        if not profiles or len(cells.words) < _ENOUGH_ROWS:
            continue
        columns = [
            _Column(
                field,
                single_values(field, cells.words[:, at], cells.heap),
                profiles[field.name],
                field.name in follow_time,
            )
            for at, field in enumerate(trained.schema.fields)
            if field.name in profiles and field.name not in unchecked
        ]
        # Part of a day, or of a week, may have just one value of a field that follows the calendar.
        fewest_values = 100 if latest or trained.record.continues else 5
        counted = [column for column in columns if column.field.slots]  # a version knows the values of no others
        faults = [
            fault
            for column in columns
            if (
                fault := (column.field.slots and _moved(column, counted, earlier))
                or _gone_missing(column, earlier)
                or _rescaled(column, earlier, _SUSPECT_SCALE if scores_are_off else OTHER_SCALE)
                or (column.field.slots and _collapsed(column, earlier, fewest_values))
            )
        ] or list(filter(None, [_respelled(counted, earlier)]))
        yield from (f"in the last tenth of the rows, {fault}" if latest else fault for fault in faults)
        if faults:
            return


def new_leaks(profile: LogProfile, live: Scorer) -> Iterator[str]:
    training = live.manifest.training
    earlier_clicks = training.profile.clicks if training.profile else training.validation.clicks
    for name, now in profile.entropy_left.items():
        # Without a profile: no one field can have told more than the whole model did.
        before = (
            training.profile.entropy_left.get(name, now) if training.profile else 2 - 2 * (training.validation.auc or 1)
        )
        if is_new_leak(now, before, profile.clicks, earlier_clicks):
            yield (
                f"{name} has become a leak: it alone now explains {1 - now:.0%} of which rows are clicked, "
                f"and {'' if training.profile else 'at most '}{1 - before:.0%} before"
            )


def is_new_leak(now: float, before: float, clicks: int, earlier_clicks: int) -> bool:
    """Of the entropy that a field leaves."""
    return bool(now < before - 0.15 - 1.5 * np.sqrt(1 / max(clicks, 1) + 1 / max(earlier_clicks, 1)))


def _gone_missing(column: _Column, earlier: _EarlierLog) -> str | None:
    rows, before = len(column.values), max(each.missing for each in earlier.profiles(column.field))
    missing, how = column.profile.missing, "missing"
    values, shares = column.shares
    top = 0 if column.follows_time or not column.field.slots else shares.max(initial=0) * (1 - missing)
    if top > MORE_MISSING / 2 and (word := earlier.placeholders(column.field).get(int(values[shares.argmax()]))):
        missing, how = missing + top, f'missing or "{word}"'
    chance = 3 * np.sqrt(max(missing * (1 - missing), 0) / rows)
    vanished = 1 - missing < (1 - before) / 20 and (1 - before) * rows >= _ENOUGH_ROWS
    if missing - chance > before + MORE_MISSING or vanished:
        return f"{column.field.name} is {how} in {missing:.0%} of the rows, and was in {before:.0%}"
    return None


def _rescaled(column: _Column, earlier: _EarlierLog, factor: float) -> str | None:
    now, befores = column.profile.magnitudes, [each.magnitudes for each in earlier.profiles(column.field)]
    befores, factor = list(filter(None, befores)), 50 if column.follows_time else factor
    if now and befores and all(has_other_scale(np.array(now), np.array(before), factor) for before in befores):
        return (
            f"{column.field.name} has changed scale: most values lie between {now[0]:g} and {now[-1]:g}, "
            f"and lay between {befores[0][0]:g} and {befores[0][-1]:g}"
        )
    return None


def has_other_scale(now: Array, before: Array, factor: float) -> bool:
    """Of deciles. Size and spread must both change: ids and counters grow, but their spread stays."""
    if not np.ptp(now) and before[0] <= now[0] <= before[-1]:
        return False
    if (now[-1] < 0 < before[0]) or (before[-1] < 0 < now[0]):
        return True
    if before[0] > 0 and np.ptp(now) > 10 * np.ptp(before) and now[6] > 3 * factor * before[-1]:
        return True  # in part of the rows
    sizes = [np.median(abs(each)) for each in (now, before)]
    spreads = [np.ptp(each) for each in (now, before)] if np.ptp(now) and np.ptp(before) else sizes
    grown = [ours / max(theirs, 1e-38) for ours, theirs in (sizes, spreads)]
    return bool(min(grown) > factor or max(grown) < 1 / factor)


def _collapsed(column: _Column, earlier: _EarlierLog, fewest_values: int) -> str | None:
    field, shares = column.field, column.shares[1]
    if field.holds_time or field.holds_vector or column.follows_time or (column.values != MISSING).sum() < _ENOUGH_ROWS:
        return None
    if shares.max() > 0.9 and earlier.collision(field) * fewest_values < 1:
        return f"{field.name} holds one value in {shares.max():.0%} of the rows, and held many before"
    return None


def _respelled(columns: list[_Column], earlier: _EarlierLog) -> str | None:
    """All ads may be new, but not all ads, users and sites at once."""
    unseen = earlier.live.manifest.training.unseen_rates
    ids = [each for each in columns if each.field.holds_id and not each.follows_time and unseen[each.field.name] < 0.5]
    if len(ids) >= 3 and all(each.shares[1] @ (earlier.shown(each.field, each.shares[0]) > 0) < 0.02 for each in ids):
        return f"no value of {', '.join(each.field.name for each in ids[:5])} is known, as if ids were spelled anew"
    return None


def _moved(column: _Column, columns: list[_Column], earlier: _EarlierLog) -> str | None:
    """It resembles what another field held, and not itself. Flags resemble each other, so there both must change."""
    if (
        column.field.holds_time
        or column.follows_time
        or column.collision > 0.6
        or earlier.likeness(column.field, column) > 0.5
    ):
        return None
    for other in columns:
        if other is column or other.field.holds_time or earlier.likeness(other.field, column) < 0.75:
            continue
        many_ids = not is_quantity(other.field) and earlier.collision(other.field) < 0.1
        if many_ids or earlier.likeness(other.field, other) <= 0.5:
            return f"{column.field.name} holds the values that {other.field.name} held, as if columns had moved"
    return None
