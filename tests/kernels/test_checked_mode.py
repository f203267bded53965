"""With NUMBA_BOUNDSCHECK=1 the raw loads and stores refuse to leave their array. Run as a program, this tries each."""

import json
import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from clickrate.kernels.compiling import load_word, prefetch
from clickrate.kernels.simd import load, load_first, store, store_first, transpose, zeros
from fuzzing import BOUNDS_CHECKS, run_with_bounds_checks

SIZE = 256
# For each: the operation, the array's type, and the last index at which it stays inside.
OPERATIONS = {
    "load": (lambda array, at: store(array, 0, load(array, at)), np.float32, SIZE - 16),
    "store": (lambda array, at: store(array, at, zeros()), np.uint8, SIZE - 16),
    "load_first": (lambda array, at: store(array, 0, load_first(array, at, 3)), np.int16, SIZE - 3),
    "store_first": (lambda array, at: store_first(array, at, 3, zeros()), np.float32, SIZE - 3),
    "store_first of over 16": (lambda array, at: store_first(array, at, 40, zeros()), np.float32, SIZE - 16),
    "transpose from": (lambda array, at: transpose(array, at, 8, 0, 16), np.float32, SIZE - 15 * 8 - 16),
    "transpose to": (lambda array, at: transpose(array, 0, 16, at, 8), np.float32, SIZE - 15 * 8 - 16),
    "load_word": (lambda array, at: load_word(array, at), np.uint8, SIZE - 8),
}
TOUCH_NOTHING = {
    "prefetch": (lambda array, at: prefetch(array, at), np.float32, SIZE),
    "store_first of none": (lambda array, at: store_first(array, at, 0, zeros()), np.float32, SIZE),
}


def refused(operation, dtype, last):
    """Whether it raised before the start, at the start, at the last index and past it."""
    compiled, array, outcomes = numba.njit(operation), np.zeros(3 * SIZE, dtype)[SIZE:-SIZE], []  # a stray one is safe
    for at in (-1, 0, last, last + 1):
        try:
            compiled(array, at)
            outcomes.append(False)
        except IndexError:
            outcomes.append(True)
    return outcomes


@pytest.fixture(scope="module")
def checked():
    return run_with_bounds_checks(__file__)


@pytest.mark.parametrize("name", OPERATIONS)
def test_one_element_past_either_end_is_caught(checked, name):
    assert checked[name] == [True, False, False, True]


@pytest.mark.parametrize("name", TOUCH_NOTHING)
def test_what_touches_nothing_may_point_anywhere(checked, name):
    assert not any(checked[name])


@pytest.mark.skipif(numba.config.BOUNDSCHECK, reason="the checks are on")
def test_otherwise_nothing_is_checked():
    assert not any(refused(*OPERATIONS["load"]))


def test_the_training_and_input_kernels_stay_inside_their_arrays(request):
    """Their own tests, which try awkward widths and counts, once more."""
    files = [
        next(request.config.rootpath.glob(f"tests/**/test_{name}.py"))
        for name in ("forward", "tables", "fast_forms", "lists")
    ]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files]

    run = subprocess.run(command, env=os.environ | BOUNDS_CHECKS, capture_output=True, text=True)

    assert run.returncode == 0, run.stdout


if __name__ == "__main__":
    print(json.dumps({name: refused(*case) for name, case in (OPERATIONS | TOUCH_NOTHING).items()}))
