import numpy as np
import pytest

from clickrate.served import pieces
from clickrate.served.stretches import broken_stretches, is_suspect
from clickrate.served.writer import ServedWriter

ROWS = 20_000


def stream(seed, rows=ROWS, **levels):
    """(clicked, expected). `levels` gives (first share, last share, factor on the clicks) under any name."""
    rng = np.random.default_rng(seed)
    ctr, level = rng.beta(2, 28, rows), np.ones(rows)
    for first, stop, factor in levels.values():
        level[int(first * rows) : int(stop * rows)] = factor
    return (rng.random(rows) < ctr * level).astype(float), ctr[None]


def marked(clicked, expected, was_broken=False):
    broken = np.zeros(len(clicked), bool)
    for stretch in broken_stretches(clicked, expected, was_broken):
        broken[stretch.first : stretch.stop] = True
    return broken


@pytest.mark.parametrize("rows", [1, 7, 400, ROWS])
@pytest.mark.parametrize("level", [0.8, 1, 1.4])
def test_an_ordinary_stream_has_no_broken_stretch(rows, level):
    assert not any(marked(*stream(seed, rows, all=(0, 1, level))).any() for seed in range(10))


@pytest.mark.parametrize(
    ("first", "stop", "factor", "margin"),
    [(0, 1, 0, 0), (0, 1, 0.5, 0), (0, 1, 3, 0), (0.4, 0.45, 0, 0.02), (0.97, 1, 0, 0.02), (0, 0.3, 0.1, 0.02),
     (0.5, 1, 0.5, 0.1), (0.2, 0.22, 100, 0.02)],
)  # fmt: skip
def test_a_fault_is_found_whole_and_takes_few_sound_rows_with_it(first, stop, factor, margin):
    for seed in range(8):
        broken = marked(*stream(seed, fault=(first, stop, factor)))

        assert broken[int(first * ROWS) : int(stop * ROWS)].mean() > 0.99
        assert broken.mean() <= stop - first + margin


def test_faults_of_both_kinds_in_one_span_leave_the_rows_between_them():
    broken = marked(*stream(0, stall=(0.1, 0.2, 0), flood=(0.7, 0.8, 5)))

    assert broken[2000:4000].all() and broken[14_000:16_000].all() and not broken[4500:13_500].any()


def test_clicks_that_fit_any_one_expectation_are_sound():
    clicked, expected = stream(0, all=(0, 1, 0.4))

    assert marked(clicked, expected).all() and not marked(clicked, np.vstack([expected, 0.45 * expected])).any()


def test_the_end_of_a_known_fault_needs_less_evidence():
    clicked, expected = stream(0, 2000, tail=(0, 0.05, 0))

    assert not marked(clicked, expected).any() and marked(clicked, expected, was_broken=True)[:100].all()


def test_rows_too_few_to_condemn_are_suspect():
    expected, clicked = np.full((1, 400), 0.1), (np.arange(400) % 18 == 0).astype(float)

    assert is_suspect(clicked, expected) and not marked(clicked, expected).any()
    assert not is_suspect((np.arange(400) % 11 == 0).astype(float), expected)


def test_a_piece_ends_at_the_first_file_past_its_bytes(tmp_path, monkeypatch):
    with ServedWriter(tmp_path) as writer:
        for minute in range(100):
            writer.feedback(1e9 + 60 * minute, "r" * 1000, shown=[0])

    assert pieces.piece_end(tmp_path, 1e9 - 1) == np.inf
    monkeypatch.setitem(pieces.PIECE_BYTES, "feedback", 25_000)
    assert pieces.piece_end(tmp_path, 1e9 - 1) == pytest.approx(1e9 + 1800, abs=1)
