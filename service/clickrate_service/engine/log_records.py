"""Scored batches to the served log's records. Several are done together, to look their table rows up at once."""

import logging
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from clickrate.kernels.compiling import Array
from clickrate.requests.candidates import Candidates
from clickrate.requests.reader import RequestReader, packed_values
from clickrate.served.appender import Entry
from clickrate.served.records import Layout, PackedLayout, Scored, Slate, encode
from clickrate.tables.filling import Filler
from clickrate.values.cells import Cells
from clickrate.values.missing import MISSING_WORDS
from clickrate_service.engine.log_thread import Job
from clickrate_service.engine.request import ScoringRequest
from clickrate_service.models.loaded import LoadedVersion

logger = logging.getLogger(__name__)
Trial = tuple[str, str, float] | None
_EMPTY_LISTS = ("[]", "{}")
_layouts = WeakKeyDictionary[RequestReader, dict[object, PackedLayout]]()


class Served(msgspec.Struct, gc=False):
    """A batch that has been answered."""

    time: float
    batch: Sequence[ScoringRequest]
    ctr: Array
    filler: Filler | None
    cells: Cells | Candidates
    trial: Trial


def job_of(served: Sequence[Served]) -> Job:
    """They share a reader, its tables and a trial; and slates, the columns that they sent. A fault gives no entries."""
    try:
        entries = _entries(served)
    except Exception:  # the scores are good all the same
        logger.exception("requests could not be logged")
        entries = []
    return Job(entries, [len(each.batch) for each in served])


def _entries(served: Sequence[Served]) -> list[Entry]:
    first = served[0]
    layout = _layout(first.batch[0].version, first.batch[0].reader, first.filler, first.trial)
    records = [(_of_slate if isinstance(each.cells, Candidates) else _of_rows)(each, layout.number) for each in served]
    if first.filler:
        _add_table_rows(records, first.filler, _filled_words(served, first.filler))
    return [Entry(each.time, _encoded(record), layout) for each, record in zip(served, records, strict=True)]


def _of_rows(served: Served, layout: int) -> Scored:
    batch: Any = served.batch
    rows, keys = [request.rows for request in batch], [request.key for request in batch]
    ids = [str(request.request_id) for request in batch]
    if isinstance(batch[0].decoded, Cells):
        return Scored(layout, ids, rows, keys, served.ctr.tobytes(), [], tensors=batch[0].logged_tensors())
    return Scored(layout, ids, rows, keys, served.ctr.tobytes(), [request.decoded.packed for request in batch])


def _of_slate(served: Served, layout: int) -> Scored:
    request: Any = served.batch[0]
    candidates, index = request.decoded, request.index.tolist()
    columns = {column: [values[at] for at in index] for column, values in candidates.sent_values.items()}
    ctr, packed = request.returned_ctr.tobytes(), [candidates.sent_context.packed]
    slate = Slate(index, columns, request.shuffled)
    return Scored(layout, [str(request.request_id)], [len(index)], [request.key], ctr, packed, [], slate)


def _encoded(record: Scored) -> bytes:
    try:
        return encode(record)
    except OverflowError:  # MessagePack stops at 64 bits
        record.keys = [None if key is None else str(key) for key in record.keys]
        if slate := record.slate:
            slate.columns = {
                column: msgspec.msgpack.decode(packed_values(own)) for column, own in slate.columns.items()
            }
        return encode(record)


def _filled_words(served: Sequence[Any], filler: Filler) -> Array:
    """(rows, fields), with every table's key."""
    if not isinstance(served[0].cells, Candidates):
        return np.concatenate([each.cells.words for each in served])
    chosen = [(each.cells, each.batch[0].index) for each in served]
    words = np.concatenate([own.context.words for own, _ in chosen]).repeat([len(index) for _, index in chosen], 0)
    words[:, chosen[0][0].columns] = np.concatenate([own.words.take(index, 1) for own, index in chosen], 1).T
    keys = {bound.key_column for bound in filler.bound}
    giving_keys = [at for at, bound in enumerate(filler.bound) if keys.intersection(bound.columns[1:].tolist())]
    return filler.fill(Cells(words, np.ones(1, np.uint64)), tables=giving_keys).words if giving_keys else words


def _add_table_rows(records: Sequence[Scored], filler: Filler, words: Array) -> None:
    bounds = [0, *accumulate([sum(record.rows) for record in records])]
    for bound in filler.bound:
        places, repeats = bound.places(words), np.zeros(len(words) + 1, bool)
        repeats[1:-1] = places[1:] == places[:-1]  # as with a context's key
        repeats[bounds] = False
        places[repeats[:-1]] = -1
        texts = bound.table.texts(places)
        text, starts, repeated = texts.text.tobytes(), texts.starts.tobytes(), repeats.tobytes()
        for record, (first, end), (start, stop) in zip(
            records, pairwise(bounds), pairwise(texts.starts[bounds].tolist()), strict=True
        ):
            record.tables.append((text[start:stop], starts[8 * first : 8 * end + 8], repeated[first:end]))


def _layout(version: LoadedVersion, reader: RequestReader, filler: Filler | None, trial: Trial) -> PackedLayout:
    known, key = (
        _layouts.setdefault(reader, {}),
        (trial, filler and tuple([each.table.columns for each in filler.bound])),
    )
    if key not in known:
        known[key] = _new_layout(version, reader, filler, trial)
    return known[key]


def _new_layout(version: LoadedVersion, reader: RequestReader, filler: Filler | None, trial: Trial) -> PackedLayout:
    schema, positions = reader.schema, version.scorer.encoder.positions
    tables = tuple(tuple(bound.columns.tolist()) for bound in filler.bound) if filler else ()
    blanks = {}
    for column in (column for table in tables for column in table if column >= 0):
        if (field := schema.fields[column]).is_measured:
            blanks[column] = (*MISSING_WORDS, *map(str.lower, field.missing))
        elif field.holds_list:
            blanks[column] = _EMPTY_LISTS
    layout = Layout(version.name, tuple(reader.names), len(schema.fields), tables, blanks, trial=trial)
    if (position := schema.position_column) is not None:
        slots, factors = tuple(positions.numbers.tolist()), tuple(positions.factors.tolist())
        layout = msgspec.structs.replace(layout, position=position, slots=slots, factors=factors)
    return PackedLayout.of(layout)
