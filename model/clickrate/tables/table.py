"""A side table as it is at one moment. Changing it gives another."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from clickrate.kernels.compiling import Array
from clickrate.tables.rows import Rows, Texts, concatenated, gathered
from clickrate.tables.segment import ANY_VARIANT, EXACT, UNSEARCHED, Segment

# A segment is merged into the one before it once it has this share of its rows, so there are few to search.
_MERGED_FROM, _ALWAYS_MERGED_ROWS = 1 / 8, 4096


@dataclass(frozen=True)
class Table:
    columns: tuple[str, ...]  # the key is the first. New ones are added at the end
    time: str | None = None  # the column of its files that says from when a row holds
    segments: tuple[Segment, ...] = ()  # the oldest first
    has_variants: bool = False  # whether two keys differ only by case or by trailing zeros

    @property
    def key(self) -> str:
        return self.columns[0]

    @cached_property
    def spans(self) -> Array:
        """(segments, 2): each one's first place, and a random number that is its own."""
        firsts = accumulate(map(len, self.segments), initial=0)
        return np.array(
            [(first, int(each.name, 16)) for first, each in zip(firsts, self.segments, strict=False)], np.int64
        ).reshape(-1, 2)

    def places(self, keys: Array, exact: bool = False, times: Array | None = None) -> Array:
        """Of each key's row, now or at these times; negative where there is none. `keys` come from `index_keys`.

        As in the encoder, a key finds another spelling of itself, unless the table has keys that differ by no more.
        """
        places, first = np.full(len(keys), UNSEARCHED), sum(map(len, self.segments))
        for segment in reversed(self.segments):
            first -= len(segment)
            segment.search(keys, EXACT if exact or self.has_variants else ANY_VARIANT, first, places, times)
        return places

    def texts(self, places: Array) -> Texts:
        return gathered([segment.texts for segment in self.segments], places)

    def rows_of(self, keys: Array, exact: bool = False, times: Array | None = None) -> Texts:
        return self.texts(self.places(keys, exact, times))

    def with_rows(self, rows: Rows) -> "Table":
        """They take the place of the rows with their keys; in a timed table, of those with their times too."""
        if rows.times is not None:
            rows = concatenated([self.history_of(np.unique(rows.keys)), rows])
        elif self.time:  # it became timed after these rows were read
            return self.with_rows(rows._replace(times=self.times_from_now(rows.keys)))
        added = Segment.of(rows)
        has_variants = self.has_variants or any(
            (segment.last_rows(rows.keys) != segment.last_rows(rows.keys, ANY_VARIANT)).any()
            for segment in (*self.segments, added)
        )
        return replace(self, segments=(*self.segments, added), has_variants=has_variants)

    def times_from_now(self, keys: Array) -> Array:
        """At which new rows are the latest of these keys, also where a file's clock ran ahead."""
        earlier = self.history_of(np.unique(keys)).times
        return np.full(len(keys), max(time.time(), -np.inf if earlier is None else earlier.max(initial=-np.inf) + 1))

    def history_of(self, keys: Array) -> Rows:
        parts = [Rows(keys[:0], np.empty(0), Texts.empty(0))]
        for segment in reversed(self.segments):
            last = segment.last_rows(keys)
            found, keys, last = keys[last >= 0], keys[last < 0], last[last >= 0]
            if segment.history is None:
                parts.append(Rows(found, None, gathered([segment.texts], last)))
                continue
            counts = last + 1 - segment.first_rows(last)
            rows = np.repeat(last + 1 - counts.cumsum(), counts) + np.arange(counts.sum())
            times = segment.history[rows, 1].view(np.float64)
            parts.append(Rows(found.repeat(counts), times, gathered([segment.texts], rows)))
        return concatenated(parts)

    def compacted(self, verify: Callable[[Segment], object]) -> "Table":
        """`verify` is shown each segment that is about to be copied."""
        segments = list(self.segments)
        while len(segments) > 1 and max(len(segments[-1]) / _MERGED_FROM, _ALWAYS_MERGED_ROWS) >= len(segments[-2]):
            newer, older = segments.pop(), segments.pop()
            verify(older)
            rows = concatenated([older.rows(without=newer), newer.rows()])
            if not segments and rows.times is None:  # nothing is left for a deletion to hide
                rows = rows.take(np.flatnonzero(rows.texts.present))
            segments.append(Segment.of(rows))
        return replace(self, segments=tuple(segments))
