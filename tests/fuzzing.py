"""What the fuzzers share."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

rng = random.Random(0)
# The checks are the same at any level of optimisation, and a low one compiles sooner. One setting, so one cache.
BOUNDS_CHECKS = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "1"}


def run_with_bounds_checks(script, *arguments):
    """In a process of its own, whose kernels are compiled with the checks. Gives the JSON that it prints."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    environment = os.environ | BOUNDS_CHECKS | {"PYTHONPATH": path}
    run = subprocess.run([sys.executable, script, *arguments], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def mutated(data, alphabet=range(256)):
    data = bytearray(data)
    for _ in range(rng.choice([0, 0, 1, 2])):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 1, 5])] = rng.choices(alphabet, k=rng.choice([0, 1, 1, 4]))
    return bytes(data)


def json_value(depth):
    if depth and rng.random() < 0.5:
        values = [json_value(depth - 1) for _ in range(rng.choice([0, 1, 2, 20]) if depth == 1 else rng.randrange(3))]
        return values if rng.random() < 0.5 else {rng.choice(["", " ", "|", "a"]): value for value in values}
    return rng.choice([None, True, 0, -200, 2**64, 0.5, "", "a|b", "x" * 300, "2026-03-02"])
