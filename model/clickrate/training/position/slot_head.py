"""A second task for the network: to tell how high the system that wrote the log placed a row.

That system's opinion comes with every row, and clicks with few. Learning it shapes the embeddings and the hidden
layers, while clicks alone decide what of that reaches the score. The head is never served.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from clickrate.nn.pnn import PNN
from clickrate.schema import Schema

_NAME = "slot_head"


def with_slot_head(pnn: PNN, schema: Schema) -> PNN:
    if schema.position_column is not None:
        pnn.add_module(_NAME, nn.Linear(pnn.output.in_features, 1))
    return pnn


@contextmanager
def guessing_heights(model: nn.Module) -> Iterator[list[Tensor]]:
    """After a forward pass in this block, the list holds the head's (B,) guesses, if the model has one."""
    guesses: list[Tensor] = []
    if not hasattr(model, _NAME):
        yield guesses
        return
    head = model.get_submodule(_NAME)
    with model.get_submodule("hidden").register_forward_hook(
        lambda _module, _inputs, hidden: guesses.append(head(hidden).float().flatten())
    ):
        yield guesses
