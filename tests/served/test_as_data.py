import json

import numpy as np
import pytest

from clickrate.logs.log import as_written
from clickrate.options import EvaluationOptions, Options
from clickrate.served.data import open_data
from clickrate.served.writer import ServedWriter

T = 1_700_000_000.0


@pytest.fixture
def served(tmp_path):
    """400 slates of two ads, of which the first is clicked in every other."""
    with ServedWriter(tmp_path / "served") as writer:
        for number in range(400):
            writer.slate(T + number, str(number), "v", {"ad_id": ["a1", "a2"]}, [0.5, 0.1], {"user_id": "u1"})
            writer.feedback(T + number + 30, str(number), [0, 1], [0] * (number % 2))
    return tmp_path / "served"


def labels(log, name):
    return np.concatenate([np.array(batch.table[name].to_pylist(), float) for batch in log.batches(as_written(name))])


def test_a_served_log_follows_other_files_under_their_label(served, tmp_path):
    (tmp_path / "old.csv").write_text("is_click,ad_id\n1,a1\n1,a2\n")

    log = open_data([served, tmp_path / "old.csv"], Options(), None, None, None, None, print)

    assert log.columns == ["is_click", "ad_id", "user_id", "position"]
    assert labels(log, "is_click")[:6].tolist() == [1, 1, 0, 0, 1, 0]


def test_it_is_thinned_to_the_share_that_scores_are_corrected_for(served):
    found = labels(open_data([served], Options(logged_negatives=0.25), None, None, None, None, print), "click")

    assert found.sum() == 200 and (found == 0).sum() == pytest.approx(150, abs=30)


def test_the_commands_read_it_within_their_window(served, cli):
    assert json.loads(cli("results", served, "--json").out)["clicks"] == 200
    assert "position" in cli("inspect", served).out
    assert "has no rows yet" in cli("inspect", served, "--window", "10s").err
    assert "--window: expected" in cli("results", served, "--window", "ten").err


def test_training_leaves_out_a_stretch_in_which_no_click_arrived(tmp_path, caplog):
    rng, stalled = np.random.default_rng(0), range(600, 1000)
    with ServedWriter(tmp_path / "served") as writer:
        for number in range(1500):
            writer.slate(1e9 + number, str(number), "v", {"ad_id": [number]}, [0.3])
            writer.feedback(1e9 + number + 1, str(number), [0], [0] * (number not in stalled and rng.random() < 0.3))

    def ads(options):
        log = open_data([tmp_path / "served"], options, None, None, None, None, print)
        return {int(ad) for batch in log.batches(as_written("ad_id")) for ad in batch.table["ad_id"].to_pylist()}

    kept = ads(Options())
    assert (kept.isdisjoint(stalled), len(kept) > 1000, len(ads(EvaluationOptions()))) == (True, True, 1500)
    assert "as if clicks were missing" in caplog.text
