import json
import os
import subprocess
import sys
from pathlib import Path


def test_the_scan_and_the_parsing_in_pieces_agree_with_plain_reading_and_stay_in_bounds(models):
    """In a process of its own, whose kernels are compiled with bounds checks."""
    command = [sys.executable, Path(__file__).with_name("fuzz_large_bodies.py"), models, "1000"]

    run = subprocess.run(command, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, capture_output=True, text=True)

    assert run.returncode == 0, run.stderr
    outcomes = json.loads(run.stdout)
    assert len(outcomes) == 4 and min(outcomes.values()) > 200
