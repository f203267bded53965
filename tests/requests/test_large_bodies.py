from pathlib import Path

from fuzzing import run_with_bounds_checks


def test_the_scan_and_the_parsing_in_pieces_agree_with_plain_reading_and_stay_in_bounds(models):
    outcomes = run_with_bounds_checks(Path(__file__).with_name("fuzz_large_bodies.py"), models, "1000")

    assert len(outcomes) == 4 and min(outcomes.values()) > 200
