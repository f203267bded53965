"""The JSON part of an inference request."""

from typing import Annotated, NamedTuple

import msgspec

OUTPUT = "ctr"
Size = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class Shape(NamedTuple):
    rows: Size
    columns: Size | None = None

    @property
    def width(self) -> int:
        return 1 if self.columns is None else self.columns

    def __str__(self) -> str:
        return str([size for size in self if size is not None])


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


class InferMessage(msgspec.Struct, gc=False):
    inputs: list[Tensor]
    id: str | None = None
    outputs: list[Output] | None = None
    parameters: Parameters | None = None
