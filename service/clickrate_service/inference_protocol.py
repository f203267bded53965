"""Open Inference Protocol v2 over REST: a tensor a field, as JSON or binary. A tensor of one row is context."""

from collections.abc import Sequence
from itertools import repeat
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from clickrate.errors import RequestError, quoted, suggestion
from clickrate.field_kinds import CATEGORY_CELL, MAX_LIST_LENGTH, NUMBER_CELL, TIME_CELL
from clickrate.kernels.compiling import Array
from clickrate.requests.limits import (
    ALWAYS_SAFE_BYTES,
    MAX_ROW_BYTES,
    check_counts,
    check_row_sizes,
    check_tensors_shape,
    pieces,
    too_deep,
)
from clickrate.requests.reader import Request
from clickrate.requests.refusals import DECODE_ERRORS, exponent_out_of_range
from clickrate.values.cells import MISSING, Cells, as_bytes
from clickrate.values.packed import OMITTED
from clickrate_service import tensors
from clickrate_service.routing import Routing
from clickrate_service.tensor_rows import Shape, Size, TensorRows
from clickrate_service.work import LARGE_BYTES, MANY_VALUES, Work, encode_json, slow_to_decode

HEADER_LENGTH = b"inference-header-content-length"
OUTPUT = "ctr"


class TensorParameters(msgspec.Struct, gc=False):
    binary_data_size: Size | None = None
    binary_data: bool | None = None


class Tensor(msgspec.Struct, gc=False):
    name: str
    shape: Shape
    datatype: str
    data: msgspec.Raw = msgspec.Raw()  # decoded once its shape has been checked against the limits
    parameters: TensorParameters | None = None


class Output(msgspec.Struct, gc=False):
    name: str
    parameters: TensorParameters | None = None


class Parameters(msgspec.Struct, gc=False):
    key: str | int | None = None
    timeout: Annotated[int, msgspec.Meta(ge=0, le=2**62)] = 0  # microseconds; 0 is none
    binary_data_output: bool = False


class InferenceRequest(msgspec.Struct, gc=False):
    inputs: list[Tensor]
    id: str | None = None
    outputs: list[Output] | None = None
    parameters: Parameters | None = None


class _Input(NamedTuple):
    column: int
    tensor: Tensor
    start: int  # of its binary data in the body, or -1
    stop: int


_decode_request = msgspec.json.Decoder(InferenceRequest).decode
_MANY_CELLS = 2**19  # rows times columns, sent or not
_KERNEL_TYPES = {"BYTES": (tensors.TEXT, 4)} | {
    name: ({"i": tensors.SIGNED, "u": tensors.UNSIGNED, "f": tensors.FLOAT}[dtype.kind], dtype.itemsize)
    for name, dtype in tensors.DTYPES.items()
    if name not in ("BOOL", "FP16")
}
_TAKES = {tensors.FLOAT: (NUMBER_CELL, TIME_CELL)} | dict.fromkeys(
    [tensors.SIGNED, tensors.UNSIGNED], (NUMBER_CELL, TIME_CELL, CATEGORY_CELL)
)


class InferenceWork(Work):
    __slots__ = ("_binary_reply", "_header_length", "_id", "_name", "_version")

    def __init__(self, name: str, version: str | None, body: bytes, headers: dict[bytes, bytes]) -> None:
        super().__init__(body, headers)
        length = headers.get(HEADER_LENGTH, b"%d" % len(body))
        if not (length.isdigit() and len(length) < 12 and int(length) <= len(body)):
            raise RequestError("Inference-Header-Content-Length: expected a number of bytes within the body", 400)
        self._name, self._version, self._header_length = name, version, int(length)

    def decode(self, routing: Routing, spent: list[Any] | None = None) -> None:
        head = memoryview(self.body)[: self._header_length]
        if len(head) > ALWAYS_SAFE_BYTES:
            if slow_to_decode(head):
                self.require_thread()
            check_tensors_shape(head)
        try:
            self._decode(_decode_request(head), routing)
        except RecursionError:
            raise too_deep() from None
        except ArithmeticError:
            raise exponent_out_of_range() from None
        except DECODE_ERRORS as error:
            raise RequestError(f"not an inference request: {str(error)[:300]}", 400) from None

    def _decode(self, request: InferenceRequest, routing: Routing) -> None:
        parameters = request.parameters or Parameters()
        if parameters.timeout:
            self.expires = min(self.expires, self.arrived + parameters.timeout / 1e6)
        self.loaded, self._id, self._binary_reply = (
            routing.named(self._version, parameters.key),
            request.id,
            parameters.binary_data_output,
        )
        for output in request.outputs or ():
            if output.name != OUTPUT:
                raise RequestError(f"unknown output {quoted(output.name)}; the model has one, {OUTPUT}")
            if output.parameters and output.parameters.binary_data is not None:
                self._binary_reply = output.parameters.binary_data
        self.reader = self.loaded.scorer.reader
        lengths = {tensor.shape.rows for tensor in request.inputs}
        if len(lengths - {1}) > 1 or not lengths:
            raise RequestError(
                f"every input needs the same number of rows, or one row for all; got {sorted(lengths)[:9]}"
            )
        self.rows = max(lengths - {1}, default=1)
        values = sum(tensor.shape.rows * tensor.shape.width for tensor in request.inputs)
        check_counts(self.rows, self.reader.max_impressions, values)
        inputs = self._inputs(request.inputs)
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
        columns, fields, inputs, at = self.reader.columns, self.reader.schema.fields, {}, self._header_length
        for tensor in sent:
            column, size = columns.get(tensor.name), tensor.parameters.binary_data_size if tensor.parameters else None
            start, at = (-1, at) if size is None else (at, at + size)
            if column is None:
                if not self.reader.allow_unknown:
                    raise RequestError(f"unknown input {quoted(tensor.name)}{suggestion(tensor.name, columns)}")
                self.had_unknown_fields = True
            elif column < len(fields):
                if tensor.datatype != "BYTES" and tensor.datatype not in tensors.DTYPES:
                    raise RequestError(f"{tensor.name}: unknown datatype {quoted(tensor.datatype)}")
                widest = MAX_LIST_LENGTH if fields[column].holds_list else 1
                if not 1 <= tensor.shape.width <= widest:
                    raise RequestError(
                        f"{tensor.name}: expected at most {widest:,} values a row, got shape {tensor.shape}"
                    )
                if column in inputs:
                    raise RequestError(f"{tensor.name} is sent twice")
                inputs[column] = _Input(column, tensor, start, at)
        declared, received = at - self._header_length, len(self.body) - self._header_length
        if declared != received:
            raise RequestError(
                f"the inputs declare {declared:,} binary bytes, and {received:,} were sent",
                400,
            )
        return list(inputs.values())

    def _binary_cells(self, inputs: Sequence[_Input]) -> Cells | None:
        """The usual binary request, in one kernel call. None for any other, and for one with a fault to be named."""
        rules, described = self.reader.rules, list[int]()
        for column, tensor, start, stop in inputs:
            kind, size = _KERNEL_TYPES.get(tensor.datatype, (-1, 0))
            if (
                start < 0
                or (kind != tensors.TEXT and (kind < 0 or rules.fields[column].traits.cell not in _TAKES[kind]))
                or tensor.shape.width > 1
            ):
                return None
            described += (column, kind, size, tensor.shape.rows, start, stop)
        if not self.rows:
            return None
        cells = Cells(np.full((self.rows, len(rules.fields)), MISSING), rules.new_heap(len(self.body) // 2))
        read = tensors.read_tensors(
            as_bytes(self.body),
            np.array(described, np.int64).reshape(-1, 6),
            rules.by_column,
            rules.missing_words,
            *cells,
        )
        return cells if read else None

    def _by_column(self, inputs: Sequence[_Input]) -> dict[int, TensorRows]:
        found = {}
        for column, tensor, start, stop in inputs:
            data = memoryview(self.body)[start:stop] if start >= 0 else memoryview(tensor.data)
            found[column] = TensorRows(tensor.name, tensor.datatype, tensor.shape, data, binary=start >= 0)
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

    def _packed_in_pieces(self, sent: dict[int, TensorRows]) -> Request:
        pack, runs = self.reader.pack, pieces(self._row_bytes(sent), len(self.reader.names))
        parts = [pack(None, self._impressions(sent, start, stop)) for start, stop in runs]
        return Request.of_pieces(pack(self._context(sent), []), parts)

    def reply(self, ctr: Array) -> bytes:
        output: dict[str, Any] = {"name": OUTPUT, "datatype": "FP32", "shape": [len(ctr)]}
        output |= {"parameters": {"binary_data_size": 4 * len(ctr)}} if self._binary_reply else {"data": ctr.tolist()}
        echoed = {} if self._id is None else {"id": self._id}
        head = encode_json(
            {"model_name": self._name, "model_version": self.loaded.version, **echoed, "outputs": [output]}
        )
        if not self._binary_reply:
            return head
        self.headers = [(b"content-type", b"application/octet-stream"), (HEADER_LENGTH, b"%d" % len(head))]
        return head + ctr.astype("<f4").tobytes()
