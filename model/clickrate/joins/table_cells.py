"""Between Arrow columns and the rows of text that a side table stores."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrate.errors import CellError
from clickrate.kernels.compiling import read_only
from clickrate.logs.objects import from_objects
from clickrate.tables.rows import BETWEEN_CELLS, Texts
from clickrate.values.arrow import as_text, matches, plain, python_values, spans

_UNWRITABLE = r"(?s)\\|\x22.*'|'.*\x22"
_TEXT, _BYTES = pa.large_string(), pa.large_binary()


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(
        *(pa.scalar(each, _TEXT) if isinstance(each, str) else each for each in (*parts, ""))
    )


def cell_texts(name: str, values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Text that the encoder reads as it would read these values."""
    values = plain(values)
    if not pa.types.is_nested(values.type):
        return as_text(values)
    if pa.types.is_map(values.type) or pa.types.is_struct(values.type):
        return cell_texts(name, from_objects(name, [dict(row or ()) for row in python_values(values)], "multi"))
    bounds = np.append(0, pc.list_value_length(values).fill_null(0).to_numpy().cumsum())
    members, weights, brackets = plain(pc.list_flatten(values)), None, "[]"
    if pa.types.is_struct(members.type):
        members, weights = members.flatten()[:2]
    texts = as_text(members)
    if not pa.types.is_floating(members.type):
        if len(unwritable := np.flatnonzero(matches(texts, _UNWRITABLE))):
            problem = (
                "in a table, a list's member cannot hold a backslash or both kinds of quotes; join the members by |"
            )
            raise CellError(int(np.searchsorted(bounds, unwritable[0], "right")) - 1, name, problem)
        quote = pc.if_else(pc.match_substring(texts, '"'), "'", '"').cast(_TEXT)
        texts = _joined(quote, texts, quote)
    if weights is not None and not pc.all(pc.equal(weights, 1)).as_py():
        texts, brackets = _joined(texts, ":", as_text(weights)), "{}"
    inside = pc.binary_join(pa.LargeListArray.from_arrays(bounds, texts.fill_null("null")), pa.scalar(",", _TEXT))
    return pc.if_else(np.diff(bounds) > 0, _joined(brackets[0], inside, brackets[1]), None)


def as_rows(columns: Sequence[pa.Array]) -> Texts:
    """Of `cell_texts`."""
    cells = [column.cast(_BYTES).fill_null(b"") for column in columns]
    text, starts = spans(pc.binary_join_element_wise(*cells, pa.scalar(BETWEEN_CELLS, _BYTES)).view(_TEXT))
    return Texts(text[: starts[-1]], read_only(starts.view()))


def as_columns(rows: Texts, wanted: Sequence[int]) -> list[pa.Array]:
    """An empty cell is null."""
    buffers = [None, pa.py_buffer(rows.starts), pa.py_buffer(rows.text)]
    cells = pc.split_pattern(pa.Array.from_buffers(_BYTES, len(rows.starts) - 1, buffers), BETWEEN_CELLS)
    bounds, values = cells.offsets.to_numpy(), cells.values.view(_TEXT)
    filled = np.append(pc.binary_length(values).to_numpy() > 0, False)
    places = (np.where(bounds[:-1] + column < bounds[1:], bounds[:-1] + column, -1) for column in wanted)
    return [values.take(pa.array(each, mask=~filled[each])) for each in places]
