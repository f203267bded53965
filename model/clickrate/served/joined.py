"""A served log's rows with their outcomes, and the counts that tell whether its feedback can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from clickrate.durations import in_words
from clickrate.errors import DataError
from clickrate.kernels.compiling import Array
from clickrate.served.records import Layout
from clickrate.served.stored_values import StoredValues

ROW = np.dtype(
    [
        ("time", "f8"),  # of serving
        ("layout", "i4"),  # a place in `layouts`
        ("group", "u8"),  # a hash of the request's key, or else of its id
        ("ctr", "f8"),  # as served, times what the version knew of the slot that it was then shown in
        ("position", "f8"),  # NaN for a click that no `shown` came with
        ("shuffled", "?"),
        ("clicked", "?"),
        ("delay", "f8"),  # of its first click, or NaN
        ("stored", "i8"),  # its place among the stored values
    ]
)
_FEW_CLICKS = 20


@dataclass
class Counts:
    """Of the requests in a span whose window has closed. Repeated feedback counts once, except where it says events."""

    requests: int = 0
    scored_rows: int = 0  # of a ranking request, those that were returned
    shown_requests: int = 0
    shown: int = 0  # rows
    clicks: int = 0
    clicks_not_shown: int = 0  # of those clicks
    late_clicks: int = 0
    late_shown_events: int = 0
    unknown_request_events: int = 0  # that arrived in the span. With them, those that came too long before a request
    unknown_indices: int = 0
    open_requests: int = 0  # in the span, and not yet counted above
    damaged_records: int = 0  # in the files that were read. A record that is being written looks so too

    @property
    def lacks_shown(self) -> bool:
        """Whether callers send clicks but no `shown`, so that nearly every row would be a click."""
        return self.clicks_not_shown > (max(self.clicks / 2, _FEW_CLICKS) if self.shown else 0)

    def in_words(self, window_seconds: float) -> str:
        unused = {
            f"requests whose window of {in_words(window_seconds)} is still open": self.open_requests,
            "late clicks": self.late_clicks,
            'late "shown" events': self.late_shown_events,
            "events for unknown requests": self.unknown_request_events,
            "unknown indices": self.unknown_indices,
            "damaged records": self.damaged_records,
        }
        not_used = ", ".join(f"{count:,} {what}" for what, count in unused.items() if count)
        return (
            f"Of {self.requests:,} requests, {self.shown_requests:,} were shown, with {self.shown:,} rows and "
            f"{self.clicks - self.clicks_not_shown:,} clicks."
            + f' {self.clicks_not_shown:,} more clicks came without "shown".' * bool(self.clicks_not_shown)
            + f" Not used: {not_used}." * bool(not_used)
        )


@dataclass(frozen=True)
class Joined:
    folder: Path
    stop: float  # the rows were served before this. The next span starts here
    rows: Array  # of ROW, in the order of serving, and within a request by slot
    layouts: Sequence[Layout]
    counts: Counts
    paths: Sequence[Path]  # the files that were read
    values: StoredValues | None

    def only(self, kept: Array) -> "Joined":
        """`kept` has a boolean for each row. The counts stay those of the whole span."""
        return replace(self, rows=self.rows[kept])

    def refuse_clicks_without_shown(self) -> None:
        if (counts := self.counts).lacks_shown:
            raise DataError(
                f"{self.folder}: {counts.clicks_not_shown:,} of the {counts.clicks:,} clicks are on rows that no "
                'feedback lists as shown, so what was not clicked is unknown. Send "shown" to /feedback for every '
                "request whose results were displayed, within the window"
            )
