"""A tensor's data as Python values, a run of rows at a time, so that no one call holds the GIL for long."""

import re
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from clickrate.errors import InvalidRequestError, MalformedRequestError
from clickrate.kernels.compiling import Array
from clickrate.requests.binary_values import binary_values
from clickrate.requests.reader import fraction_as_text
from clickrate.values.cells import as_bytes
from clickrate_service.protocols.open_inference import tensors
from clickrate_service.protocols.open_inference.messages import Shape

_decode_list = msgspec.json.Decoder(list[Any], float_hook=fraction_as_text).decode
_LARGEST_EXACT_ID = {"FP16": 2**11, "FP32": 2**24, "FP64": 2**53}
_NESTED = re.compile(rb"\[\s*\[")


class TensorRows:
    def __init__(self, name: str, datatype: str, shape: Shape, data: memoryview, binary: bool, holds_ids: bool) -> None:
        self._largest_id = _LARGEST_EXACT_ID.get(datatype) if holds_ids else None
        self._name, self._datatype, self._shape, self._data, self._binary = name, datatype, shape, data, binary
        self.rows, self._width = shape.rows, shape.width
        self._nested = not binary and shape.columns is not None and bool(_NESTED.match(data))

    @cached_property
    def bounds(self) -> Array:
        """(rows + 1,): where each row starts in the data, and where the last ends. In JSON, on a bracket or comma."""
        data, bounds = as_bytes(self._data), np.zeros(self.rows + 1, np.int64)
        if not self._binary:
            whole = tensors.find_json_rows(data, 1 if self._nested else self._width, bounds)
        elif self._datatype == "BYTES":
            whole = tensors.find_text_rows(data, self._width, bounds)
        else:
            bounds = np.arange(self.rows + 1) * self._width * tensors.DTYPES[self._datatype].itemsize
            whole = bounds[-1] == len(data)
        if not whole:
            raise self._mismatch()
        return bounds

    def read(self, start: int, stop: int) -> list[Any]:
        """A value for each row, or a list of them where the rows are wider."""
        data, count, width = self._data, (stop - start) * self._width, self._width
        if stop - start < self.rows:
            data = data[self.bounds[start] : self.bounds[stop]]
            data = data if self._binary else memoryview(b"".join([b"[", data[1:], b"]"]))
        try:
            dtype = tensors.DTYPES.get(self._datatype)
            values = binary_values(dtype, data, count) if self._binary else _decode_list(data)
        except ValueError:
            raise self._mismatch() from None
        if self._nested:
            if any(not isinstance(row, list) or len(row) != width for row in values):
                raise MalformedRequestError(f"{self._name}: every row of its data needs {width:,} values")
            values = [value for row in values for value in row]
        if len(values) != count:
            raise self._mismatch()
        if self._largest_id:
            self._refuse_rounded_ids(values, self._largest_id)
        return values if width == 1 else [values[at : at + width] for at in range(0, count, width)]

    def _refuse_rounded_ids(self, values: list[Any], largest: int) -> None:
        """Floats arrive as their text. A JSON integer is exact, whatever its tensor's datatype says."""
        for value in {value for value in values if isinstance(value, str)}:
            with suppress(ArithmeticError):
                if abs(Decimal(value)) >= largest:
                    raise InvalidRequestError(
                        f"{self._name}: {self._datatype} cannot tell ids of {largest:,} or more from their neighbours, "
                        f"and this one is {value[:30]}; send them as INT64 or BYTES"
                    )

    def _mismatch(self) -> MalformedRequestError:
        needed = f"{self.rows * self._width:,} values of {self._datatype}"
        return MalformedRequestError(f"{self._name}: its data is not the {needed} that shape {self._shape} needs")
