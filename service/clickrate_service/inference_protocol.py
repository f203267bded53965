"""Open Inference Protocol v2 over REST: a tensor a field, as JSON or binary. A tensor of one row is context."""

import math
from collections.abc import Sequence
from decimal import Decimal
from itertools import repeat
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from clickrate.compiled import Array
from clickrate.errors import RequestError, quoted, suggestion
from clickrate.features.cells import MAX_LIST_LENGTH, MISSING, Cells, as_bytes
from clickrate.features.packed import ABSENT
from clickrate.features.schema import Field
from clickrate.scoring.limits import MAX_VALUES, check_tensor, too_many_impressions, too_many_values
from clickrate.scoring.refusals import DECODE_ERRORS
from clickrate_service import tensors
from clickrate_service.routing import Routing
from clickrate_service.work import Work, encode_json

HEADER_LENGTH = b"inference-header-content-length"
OUTPUT = "ctr"
Size = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class TensorParameters(msgspec.Struct, gc=False):
    binary_data_size: Size | None = None
    binary_data: bool | None = None


class Tensor(msgspec.Struct, gc=False):
    name: str
    shape: Annotated[tuple[Size, ...], msgspec.Meta(min_length=1, max_length=2)]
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
_decode_data = msgspec.json.Decoder(list[Any], float_hook=Decimal).decode
_KERNEL_TYPES = {"BYTES": (tensors.TEXT, 4)} | {
    name: ({"i": tensors.SIGNED, "u": tensors.UNSIGNED, "f": tensors.FLOAT}[dtype.kind], dtype.itemsize)
    for name, dtype in tensors.DTYPES.items()
    if name not in ("BOOL", "FP16")
}
_NUMBERS = ("numeric", "timestamp")
_TAKES = {tensors.FLOAT: _NUMBERS} | dict.fromkeys(
    [tensors.SIGNED, tensors.UNSIGNED], (*_NUMBERS, "categorical", "hashed")
)


def datatype_of(field: Field) -> str:
    return "FP64" if field.kind == "numeric" else "BYTES"


class InferenceWork(Work):
    __slots__ = ("_binary_reply", "_header_length", "_id", "_name", "_version")

    def __init__(self, name: str, version: str | None, body: bytes, headers: dict[bytes, bytes]) -> None:
        super().__init__(body, headers)
        length = headers.get(HEADER_LENGTH, b"%d" % len(body))
        if not (length.isdigit() and len(length) < 12 and int(length) <= len(body)):
            raise RequestError("Inference-Header-Content-Length: expected a number of bytes within the body", 400)
        self._name, self._version, self._header_length = name, version, int(length)

    def decode(self, routing: Routing, spent: list[Any] | None = None) -> None:
        try:
            self._decode(_decode_request(memoryview(self.body)[: self._header_length]), routing)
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
        lengths = {tensor.shape[0] for tensor in request.inputs}
        if len(lengths - {1}) > 1 or not lengths:
            raise RequestError(
                f"every input needs the same number of rows, or one row for all; got {sorted(lengths)[:9]}"
            )
        self.rows = max(lengths - {1}, default=1)
        if self.rows > self.reader.max_impressions:
            raise too_many_impressions(self.reader.max_impressions)
        if sum(math.prod(tensor.shape) for tensor in request.inputs) > MAX_VALUES:
            raise too_many_values()
        inputs = self._inputs(request.inputs)
        self.decoded = self._binary_cells(inputs) or self.reader.pack(*self._as_rows(inputs))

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
                widest = MAX_LIST_LENGTH if fields[column].kind == "multi" else 1
                if len(tensor.shape) == 2 and not 1 <= tensor.shape[1] <= widest:
                    raise RequestError(
                        f"{tensor.name}: expected at most {widest:,} values a row, got shape {list(tensor.shape)}"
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
                or (kind != tensors.TEXT and (kind < 0 or rules.fields[column].kind not in _TAKES[kind]))
                or tensor.shape[1:] > (1,)
            ):
                return None
            described += (column, kind, size, tensor.shape[0], start, stop)
        if not self.rows:
            return None
        cells = Cells(np.full((self.rows, len(rules.fields)), MISSING), rules.new_heap(len(self.body) // 2))
        read = tensors.read_tensors(
            as_bytes(self.body), np.array(described, np.int64).reshape(-1, 6), rules.table, rules.missing_words, *cells
        )
        return cells if read else None

    def _as_rows(self, inputs: Sequence[_Input]) -> tuple[tuple[Any, ...], list[Any]]:
        context: list[Any] = [ABSENT] * len(self.reader.names)
        columns: list[Any] = [repeat(ABSENT, self.rows) for _ in context]
        for column, tensor, start, stop in inputs:
            values = self._values(tensor, start, stop)
            width = math.prod(tensor.shape[1:])
            values = values if width == 1 else [values[at : at + width] for at in range(0, len(values), width)]
            if len(values) == self.rows:
                columns[column] = values
            else:
                context[column] = values[0]
        return tuple(context), list(zip(*columns, strict=True))

    def _values(self, tensor: Tensor, start: int, stop: int) -> list[Any]:
        count = math.prod(tensor.shape)
        try:
            if start >= 0:
                return tensors.as_values(tensor.datatype, memoryview(self.body)[start:stop], count)
            if len(tensor.data) > 2**16:
                check_tensor(bytes(tensor.data), tensor.name, count)
            values = _decode_data(tensor.data)
        except RequestError:
            raise
        except ValueError:
            raise RequestError(f"{tensor.name}: its data is not {count:,} values of {tensor.datatype}", 400) from None
        if len(tensor.shape) == 2 and values and isinstance(values[0], list):
            if any(not isinstance(row, list) or len(row) != tensor.shape[1] for row in values):
                raise RequestError(f"{tensor.name}: every row of its data needs {tensor.shape[1]:,} values", 400)
            values = [value for row in values for value in row]
        if len(values) != count:
            raise RequestError(
                f"{tensor.name}: shape {list(tensor.shape)} needs {count:,} values, got {len(values):,}", 400
            )
        return values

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
