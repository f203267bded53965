"""The ids and events of a served log, read into the join's database."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from clickrate.joins.database import Database, append
from clickrate.served.files import files_of_log
from clickrate.served.records import FEEDBACK, LAYOUT, SCORED, Feedback, Frame, Layout, ScoredIds, frames, layout_number

_CHUNK = 2**16
_decode_layout, _decode_ids = msgspec.msgpack.Decoder(Layout).decode, msgspec.msgpack.Decoder(ScoredIds).decode
_decode_feedback = msgspec.msgpack.Decoder(Feedback).decode


@dataclass
class Loader:
    db: Database
    folder: Path
    paths: list[Path] = field(default_factory=list)  # the files that were read; `file` is a place in this
    layouts: dict[int, Layout] = field(default_factory=dict)
    damaged: int = 0  # records

    def _frames(self, stream: str, start: float, stop: float) -> Iterator[Frame]:
        for file in files_of_log(self.folder, start, stop):
            try:
                content = file.path.read_bytes() if file.stream == stream else b""
            except FileNotFoundError:  # it has just been deleted for its age
                continue
            self.paths += [file.path] * bool(content)
            for frame in frames(content, str(file.path)):
                if frame.kind is None:
                    self.damaged += 1
                elif frame.kind == LAYOUT:
                    if (number := layout_number(frame.record)) not in self.layouts:
                        self.layouts[number] = _decode_layout(frame.record)
                elif start <= frame.time < stop:
                    yield frame

    def load_requests(self, start: float, stop: float) -> None:
        """As `impressions`, with where each one's record lies, and its `place` in that record."""
        ids, rows, records, done = list[str](), list[int](), list[tuple[float, ...]](), 0
        for frame in self._frames("requests", start, stop):
            if frame.kind != SCORED:
                continue
            if (scored := _decode_ids(frame.record)).layout not in self.layouts:
                self.damaged += 1
                continue
            ids += scored.ids
            rows += scored.rows
            records.append((len(scored.ids), frame.time, len(self.paths) - 1, frame.offset, len(frame.record)))
            if len(ids) >= _CHUNK:
                self._add_requests(done, ids, rows, records)
                ids, rows, records, done = [], [], [], done + len(ids)
        self._add_requests(done, ids, rows, records)

    def _add_requests(self, done: int, ids: list[str], rows: list[int], records: Sequence[tuple[float, ...]]) -> None:
        by_record = np.array(records, np.float64).reshape(-1, 5)
        counts, numbers = by_record[:, 0].astype(np.int64), np.arange(len(ids))
        _, time, *where = by_record.repeat(counts, 0).T.copy()
        columns = {
            "row": done + numbers,
            "id": pa.array(ids, pa.string()),
            "time": time,
            "scored_rows": np.array(rows, np.int64),
            "place": numbers - (counts.cumsum() - counts).repeat(counts),
        }
        places = {
            name: each.astype(np.int64) for name, each in zip(("file", "first_byte", "bytes"), where, strict=True)
        }
        append(self.db, "impressions", columns | places)

    def load_events(self, start: float, stop: float) -> None:
        """As `events`, with `shown`, `clicked`, and a `number` that keeps the order within a file."""
        events, times, done, size = list[Feedback](), list[float](), 0, 0
        for frame in self._frames("feedback", start, stop):
            if frame.kind == FEEDBACK:
                events.append(_decode_feedback(frame.record))
                times.append(frame.time)
                if (size := size + len(frame.record)) >= 32 * _CHUNK:
                    self._add_events(done, events, times)
                    events, times, done, size = [], [], done + len(events), 0
        self._add_events(done, events, times)

    def _add_events(self, done: int, events: list[Feedback], times: list[float]) -> None:
        columns = {
            "number": done + np.arange(len(events)),
            "id": pa.array([each.request_id for each in events], pa.string()),
            "time": np.array(times, np.float64),
            "shown": pa.array([each.shown for each in events], pa.list_(pa.int32())),
            "clicked": pa.array([each.clicked for each in events], pa.list_(pa.int32())),
        }
        append(self.db, "events", columns)
