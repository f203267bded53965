"""An inference request: JSON, then the data of any binary tensors. A tensor of one row is context."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np

from clickrate.errors import InvalidRequestError, MalformedRequestError, quoted, suggestion
from clickrate.field_kinds import CATEGORY_CELL, MAX_LIST_LENGTH, NUMBER_CELL, TIME_CELL
from clickrate.kernels.compiling import Array
from clickrate.requests.binary_values import FLOAT, SIGNED, TEXT, UNSIGNED
from clickrate.requests.limits import ALWAYS_SAFE_BYTES, MAX_ROW_BYTES, check_counts, check_row_sizes, too_deep
from clickrate.requests.packed_rows import PackedRows, pieces
from clickrate.requests.refusals import DECODE_ERRORS, exponent_out_of_range
from clickrate.requests.scan import check_tensors_shape
from clickrate.served.records import Tensors
from clickrate.values.cells import MISSING, Cells, as_bytes
from clickrate.values.packed import OMITTED
from clickrate_service.engine.request import ScoringRequest
from clickrate_service.engine.routing import named_version, version_for_key
from clickrate_service.models.loaded import Serving
from clickrate_service.protocols.json_bodies import LARGE_BYTES, MANY_VALUES, encode_json, slow_to_decode
from clickrate_service.protocols.open_inference import tensors
from clickrate_service.protocols.open_inference.messages import OUTPUT, InferMessage, Parameters, Tensor
from clickrate_service.protocols.open_inference.tensor_rows import TensorRows


class _Input(NamedTuple):
    column: int
    tensor: Tensor
    start: int  # of its binary data in the body, or -1
    stop: int


_decode_message = msgspec.json.Decoder(InferMessage).decode
_MANY_CELLS = 2**19  # rows times columns, sent or not
_KERNEL_TYPES = {"BYTES": (TEXT, 4)} | {
    name: ({"i": SIGNED, "u": UNSIGNED, "f": FLOAT}[dtype.kind], dtype.itemsize)
    for name, dtype in tensors.DTYPES.items()
    if name not in ("BOOL", "FP16")
}
_TAKES = {FLOAT: (NUMBER_CELL, TIME_CELL)} | dict.fromkeys([SIGNED, UNSIGNED], (NUMBER_CELL, TIME_CELL, CATEGORY_CELL))


class InferRequest(ScoringRequest):
    __slots__ = (
        "_binary_reply",
        "_described",
        "_id",
        "_json_bytes",
        "_model_name",
        "_version_name",
        "reply_json_bytes",
    )

    def __init__(self, body: bytes, json_bytes: int, model_name: str, version_name: str | None = None) -> None:
        """The first `json_bytes` of the body are JSON."""
        super().__init__(body)
        self._json_bytes, self._model_name, self._version_name = json_bytes, model_name, version_name
        self.reply_json_bytes: int | None = None  # the same for a reply that has binary data

    def decode(self, serving: Serving, free_later: list[Any] | None = None) -> None:
        head = memoryview(self.body)[: self._json_bytes]
        if len(head) > ALWAYS_SAFE_BYTES:
            if slow_to_decode(head):
                self.require_thread()
            check_tensors_shape(head)
        try:
            self._decode(_decode_message(head), serving)
        except RecursionError:
            raise too_deep() from None
        except ArithmeticError:
            raise exponent_out_of_range() from None
        except DECODE_ERRORS as error:
            raise MalformedRequestError(f"not an inference request: {str(error)[:300]}") from None

    def _decode(self, message: InferMessage, serving: Serving) -> None:
        parameters = message.parameters or Parameters()
        if parameters.timeout:
            self.shorten_deadline(parameters.timeout / 1e6)
        name = self._version_name
        self.version = version_for_key(serving, parameters.key) if name is None else named_version(serving, name)
        self.key, self.sent_id = parameters.key, message.id or None
        self._id, self._binary_reply = message.id, parameters.binary_data_output
        for output in message.outputs or ():
            if output.name != OUTPUT:
                raise InvalidRequestError(f"unknown output {quoted(output.name)}; the model has one, {OUTPUT}")
            if output.parameters and output.parameters.binary_data is not None:
                self._binary_reply = output.parameters.binary_data
        self.reader = self.version.scorer.reader
        lengths = {tensor.shape.rows for tensor in message.inputs}
        if len(lengths - {1}) > 1 or not lengths:
            raise InvalidRequestError(
                f"every input needs the same number of rows, or one row for all; got {sorted(lengths)[:9]}"
            )
        self.rows = max(lengths - {1}, default=1)
        values = sum(tensor.shape.rows * tensor.shape.width for tensor in message.inputs)
        check_counts(self.rows, self.reader.max_impressions, values)
        inputs = self._inputs(message.inputs)
        if len(self.body) > LARGE_BYTES:
            self.require_thread()
        if len(self.body) > MAX_ROW_BYTES:
            self._row_bytes(self._by_column(inputs))
        if cells := self._binary_cells(inputs):
            self.decoded = cells
            return
        sent = self._by_column(inputs)
        few = values <= MANY_VALUES and self.rows * len(self.reader.names) <= _MANY_CELLS
        if few and len(self.body) <= LARGE_BYTES:
            self.decoded = self.reader.pack(self._context(sent), self._impressions(sent, 0, self.rows))
        else:
            self.require_thread()
            self.decoded = self._packed_in_pieces(sent)

    def _inputs(self, sent: Sequence[Tensor]) -> list[_Input]:
        """Those that the model reads."""
        columns, fields, inputs, at = self.reader.columns, self.reader.schema.fields, {}, self._json_bytes
        for tensor in sent:
            column, size = columns.get(tensor.name), tensor.parameters.binary_data_size if tensor.parameters else None
            start, at = (-1, at) if size is None else (at, at + size)
            if column is None:
                if not self.reader.allow_unknown:
                    raise InvalidRequestError(f"unknown input {quoted(tensor.name)}{suggestion(tensor.name, columns)}")
                self.had_unknown_fields = True
            elif column < len(fields):
                if tensor.datatype != "BYTES" and tensor.datatype not in tensors.DTYPES:
                    raise InvalidRequestError(f"{tensor.name}: unknown datatype {quoted(tensor.datatype)}")
                widest = MAX_LIST_LENGTH if fields[column].holds_list else 1
                if not 1 <= tensor.shape.width <= widest:
                    raise InvalidRequestError(
                        f"{tensor.name}: expected at most {widest:,} values a row, got shape {tensor.shape}"
                    )
                if column in inputs:
                    raise InvalidRequestError(f"{tensor.name} is sent twice")
                inputs[column] = _Input(column, tensor, start, at)
        declared, received = at - self._json_bytes, len(self.body) - self._json_bytes
        if declared != received:
            raise MalformedRequestError(f"the inputs declare {declared:,} binary bytes, and {received:,} were sent")
        return list(inputs.values())

    def _binary_cells(self, inputs: Sequence[_Input]) -> Cells | None:
        """The usual binary request, in one kernel call. None for any other, and for one with a fault to be named."""
        rules, described = self.reader.rules, list[int]()
        for column, tensor, start, stop in inputs:
            kind, size = _KERNEL_TYPES.get(tensor.datatype, (-1, 0))
            field = rules.fields[column]
            takes_one = kind == TEXT or (kind >= 0 and field.traits.cell in _TAKES[kind])
            is_vector = kind == FLOAT and field.holds_vector
            if start < 0 or not (is_vector or (takes_one and tensor.shape.width == 1)):
                return None
            described += (column, kind, size, tensor.shape.rows, tensor.shape.width, start, stop)
        if not self.rows:
            return None
        cells = Cells(np.full((self.rows, len(rules.fields)), MISSING), rules.new_heap(len(self.body) // 2))
        self._described = np.array(described, np.int64).reshape(-1, 7)
        read = tensors.read_tensors(as_bytes(self.body), self._described, rules.by_column, rules.missing_words, *cells)
        return cells if read else None

    def logged_tensors(self) -> Tensors:
        return Tensors(self._described.tobytes(), self._json_bytes, memoryview(self.body)[self._json_bytes :])

    @property
    def names_version(self) -> bool:
        return self._version_name is not None

    def _by_column(self, inputs: Sequence[_Input]) -> dict[int, TensorRows]:
        found = {}
        for column, tensor, start, stop in inputs:
            data = memoryview(self.body)[start:stop] if start >= 0 else memoryview(tensor.data)
            field = self.reader.schema.fields[column]
            holds_ids = not (field.is_measured or field.holds_vector)
            found[column] = TensorRows(tensor.name, tensor.datatype, tensor.shape, data, start >= 0, holds_ids)
        return found

    def _row_bytes(self, sent: dict[int, TensorRows]) -> Array:
        """Checked against the limit."""
        rows, context = np.zeros(self.rows, np.int64), np.zeros(1, np.int64)
        for tensor in sent.values():
            sizes = rows if tensor.rows == self.rows else context
            sizes += np.diff(tensor.bounds)
        check_row_sizes(rows, context[0])
        return rows

    def _context(self, sent: dict[int, TensorRows]) -> tuple[Any, ...]:
        context: list[Any] = [OMITTED] * len(self.reader.names)
        for column, tensor in sent.items():
            if tensor.rows != self.rows:
                (context[column],) = tensor.read(0, 1)
        return tuple(context)

    def _impressions(self, sent: dict[int, TensorRows], start: int, stop: int) -> list[Any]:
        columns: list[Any] = [repeat(OMITTED, stop - start) for _ in self.reader.names]
        for column, tensor in sent.items():
            if tensor.rows == self.rows:
                columns[column] = tensor.read(start, stop)
        return list(zip(*columns, strict=True))

    def _packed_in_pieces(self, sent: dict[int, TensorRows]) -> PackedRows:
        pack, runs = self.reader.pack, pieces(self._row_bytes(sent), len(self.reader.names))
        parts = [pack(None, self._impressions(sent, start, stop)) for start, stop in runs]
        return PackedRows.of_pieces(pack(self._context(sent), []), parts)

    def reply(self, ctr: Array) -> bytes:
        output: dict[str, Any] = {"name": OUTPUT, "datatype": "FP32", "shape": [len(ctr)]}
        output |= {"parameters": {"binary_data_size": 4 * len(ctr)}} if self._binary_reply else {"data": ctr.tolist()}
        echoed = {} if (own := self.request_id or self._id) is None else {"id": own}
        head = encode_json(
            {"model_name": self._model_name, "model_version": self.version.name, **echoed, "outputs": [output]}
        )
        if not self._binary_reply:
            return head
        self.reply_json_bytes = len(head)
        return head + ctr.astype("<f4").tobytes()
