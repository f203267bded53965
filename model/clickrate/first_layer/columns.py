"""The order of the first layer's inputs. The kernels beside this write them in it, and weights are arranged by it.

A run of n slots gives its embeddings, transposed to (D, n). Then come the inner products of each of its slots with
every slot before it: (1, 0), (2, 0), (2, 1), (3, 0) and so on, as in nn/products.py. With a context, the context's
slots are one run and the items' another. The inputs from combinations come last, after the items'.

The functions take NumPy arrays or torch tensors.
"""

from typing import Any, NamedTuple


def input_width(slots: int, width: int, earlier_slots: int, pairs: bool) -> int:
    """Of a run of slots, which also has products with so many slots before it."""
    return slots * width + pairs * (slots * earlier_slots + slots * (slots - 1) // 2)


def run_weights(linear: Any, pairs: Any, width: int, slots: range) -> tuple[Any, Any]:
    """A run's share of the PNN's weights (H, F * D) and (H, P). Side by side they multiply its inputs."""
    by_slot = linear.reshape(len(linear), -1, width)[:, slots.start : slots.stop]
    first, last = (count * (count - 1) // 2 for count in (slots.start, slots.stop))
    return by_slot.swapaxes(1, 2).reshape(len(linear), len(slots) * width), pairs[:, first:last]


def embeddings_of(inputs: Any, slots: int, width: int) -> Any:
    """(B, inputs) -> (B, D, slots)"""
    return inputs[:, : slots * width].reshape(-1, width, slots)


class ItemPairs(NamedTuple):
    """Where one item slot's products lie among those of the items."""

    with_context: slice
    with_items: slice


def item_pairs(context_slots: int, item_slots: int) -> list[ItemPairs]:
    starts = [input_width(item, 0, context_slots, True) for item in range(item_slots)]
    return [
        ItemPairs(slice(start, start + context_slots), slice(start + context_slots, start + context_slots + item))
        for item, start in enumerate(starts)
    ]
