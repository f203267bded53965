"""A served log written from Python, with any times: for simulations and tests."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from clickrate.served.appender import Appender, Entry
from clickrate.served.records import Feedback, Id, Layout, PackedLayout, Scored, Slate, encode
from clickrate.values.packed import OMITTED

_WAITING = 4096


class ServedWriter:
    """Records wait until `flush`, or the end of its `with` block. Times are seconds since 1970, in any order."""

    def __init__(self, folder: Path) -> None:
        self._streams = [(Appender(folder, stream), list[Entry]()) for stream in ("requests", "feedback")]
        self._layouts: dict[object, PackedLayout] = {}

    def slate(
        self,
        time: float,
        request_id: str,
        version: str,
        candidates: Mapping[str, Sequence[Any]],
        ctr: Sequence[float],
        context: Mapping[str, Any] | None = None,
        *,
        index: Sequence[int] | None = None,
        key: Id | None = None,
        shuffled: bool = False,
        trial: tuple[str, str, float] | None = None,
    ) -> None:
        """The returned candidates, as columns of plain values. `index` is 0, 1, 2 and so on if left out."""
        context = context or {}
        names = tuple({**context, **candidates})
        if (layout := self._layouts.get((version, names, trial))) is None:
            layout = PackedLayout.of(Layout(version, names, len(names), trial=trial))
            self._layouts[version, names, trial] = layout
        columns = {names.index(name): list(values) for name, values in candidates.items()}
        slate = Slate(list(range(len(ctr)) if index is None else map(int, index)), columns, shuffled)
        packed, scores = encode([[context.get(name, OMITTED) for name in names]]), np.asarray(ctr, "<f8").tobytes()
        scored = Scored(layout.number, [request_id], [len(ctr)], [key], scores, [packed], [], slate)
        self._add(0, Entry(time, encode(scored), layout))

    def feedback(self, time: float, request_id: str, shown: Sequence[int] = (), clicked: Sequence[int] = ()) -> None:
        self._add(1, Entry(time, encode(Feedback(request_id, list(map(int, shown)), list(map(int, clicked))))))

    def _add(self, stream: int, entry: Entry) -> None:
        (waiting := self._streams[stream][1]).append(entry)
        if len(waiting) >= _WAITING:
            self.flush()

    def flush(self) -> None:
        for appender, waiting in self._streams:
            appender.append(sorted(waiting, key=lambda entry: entry.time))
            waiting.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()
        for appender, _waiting in self._streams:
            appender.close()
