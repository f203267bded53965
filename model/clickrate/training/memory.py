"""A model that cannot fit is refused before its log is read, and memory that runs out later is named."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from clickrate.errors import ClickrateError, OptionError, TrainingError
from clickrate.hardware import allowed_memory
from clickrate.nn.pnn import PNN
from clickrate.options import Options
from clickrate.schema import Schema

_GRAPH_BYTES = 2**31 - 2**24  # an ONNX file holds 2 GiB, and some of that is not weights
_COPIES = 8  # of the dense weights, at least: gradients, moments, the average, the best so far, the exported graphs
_LIBRARY_BYTES = 2**29
_SMALLER = "choose another --product, lower --hidden-units or --embedding-dim, or --ignore some fields"
# torch and ONNX Runtime have no class for it.
_NO_MEMORY = ("can't allocate memory", "out of memory", "Failed to allocate memory", "bad_alloc")


def refuse_oversized(schema: Schema, options: Options) -> None:
    with torch.device("meta"):
        size = sum(weights.nbytes for weights in PNN(schema, options).parameters())
    model = f"--product {options.product} on {len(schema.slots)} fields has {size / 2**30:.2f} GiB of dense weights"
    if size > _GRAPH_BYTES:
        raise OptionError(f"{model}, and an ONNX file holds less than 2 GiB; {_SMALLER}")
    if (needed := _COPIES * size + _LIBRARY_BYTES) > (allowed := allowed_memory()):
        raise OptionError(
            f"{model}, so training needs over {needed / 2**30:.1f} GiB of memory, and this process may use "
            f"{allowed / 2**30:.1f} GiB; {_SMALLER}"
        )


@contextmanager
def naming_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, ClickrateError) or not any(words in str(error) for words in _NO_MEMORY):
            raise
        raise TrainingError(f"out of memory. Nothing was published; lower --batch-size, {_SMALLER}") from None
