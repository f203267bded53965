import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from clickrate.encoding.encoder import Encoded
from clickrate.first_layer.forward import Embedder, Form
from clickrate.kernels.simd import LANES


def plain_inputs(fields, first, stop, earliest, pairs):
    """The layout that the module's docstring describes, by loops."""
    columns = [fields[:, slot, at] for at in range(fields.shape[2]) for slot in range(first, stop)]
    for slot in range(first, stop) if pairs else ():
        columns += [(fields[:, slot] * fields[:, earlier]).sum(1) for earlier in range(earliest, slot)]
    return np.stack(columns, 1)


@given(
    st.integers(1, 50), st.integers(0, 20), st.integers(1, 20), st.integers(1, 35), st.tuples(*[st.booleans()] * 3)
)  # fmt: skip
def test_the_kernel_gives_embeddings_and_pair_products_at_any_shape(count, split, items, width, switches):
    (shared, crossed, pairs), slots, rng = switches, split + items, np.random.default_rng(count)
    table, vectors = rng.standard_normal((9 + LANES, width), "f"), rng.standard_normal((2, slots, width), "f")
    ids, values = rng.integers(9, size=(count + 3, slots), dtype=np.int32), rng.random((count + 3, 2, slots), "f")
    if shared:
        ids[:, :split], values[..., :split] = ids[0, :split], values[0, :, :split]
    fields = (table[ids] + (values[..., None] * vectors).sum(1))[3:]
    embedder, none = Embedder(table, vectors, np.empty(0, int), pairs), np.empty((count + 3, 0), np.int32)
    encoded = Encoded(ids, values, none, none, none, none)

    found = embedder.inputs(encoded, embedder.pool(encoded), range(3, count + 3), split, shared, crossed)

    assert len(found) == (2 if split else 1)
    np.testing.assert_allclose(found[0], plain_inputs(fields, split, slots, 0 if crossed else split, pairs), atol=1e-4)
    if split:
        np.testing.assert_allclose(
            found[1], plain_inputs(fields[: 1 if shared else None], 0, split, 0, pairs), atol=1e-4
        )


def test_bytes_are_the_inputs_times_their_gains_rounded_and_saturated():
    rng, none = np.random.default_rng(0), np.empty((20, 0), np.int32)
    parts = rng.standard_normal((9 + LANES, 5), "f"), rng.standard_normal((2, 8, 5), "f"), np.empty(0, int), True
    encoded = Encoded(rng.integers(9, size=(20, 8), dtype=np.int32), rng.random((20, 2, 8), "f"), *[none] * 4)

    def inputs(embedder):
        return np.hstack(embedder.inputs(encoded, embedder.pool(encoded), range(20), 3)[::-1])

    floats = inputs(Embedder(*parts))
    gains = rng.uniform(1, 100, floats.shape[1]).astype("f")
    expected = np.rint(floats * gains).clip(-128, 127) + 128

    assert {0, 255} <= set(expected.flat)
    assert np.array_equal(inputs(Embedder(*parts, Form(np.uint8, gains))), expected)
