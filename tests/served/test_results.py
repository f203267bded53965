import json
import runpy
from pathlib import Path

import numpy as np
import pytest

from clickrate.commands.results import print_results
from clickrate.errors import DataError
from clickrate.served.trials import judged
from clickrate.served.writer import ServedWriter

T = 1_700_000_000.0
winners = runpy.run_path(Path(__file__).parents[2] / "benchmarks/canary.py")["winners"]


def test_each_version_is_judged_on_what_it_served_and_a_canary_only_while_both_did(tmp_path, capsys):
    with ServedWriter(tmp_path) as writer:
        for number in range(600):
            trial = ("old", "new", 0.5) if number >= 200 else None
            version = "new" if trial and number % 2 else "old"
            writer.slate(T + number, str(number), version, {"ad": "ab"}, [0.4, 0.1], key=number, trial=trial)
            clicked = [0] if version == "new" or number % 4 == 0 else []
            writer.feedback(T + number + 3, str(number), [0, 1], clicked)

    print_results(tmp_path, "1m", as_json=True)
    results = json.loads(capsys.readouterr().out)
    print_results(tmp_path, "1m", as_json=False)

    new, (trial,) = results["versions"]["new"], results["canaries"]
    assert (results["rows"], results["clicks"], list(results["versions"])) == (1200, 350, ["old", "new"])
    assert (new["rows"], new["click_rate"], new["auc"], new["click_delay_seconds"]["median"]) == (400, 0.5, 1, 3)
    assert (new["calibration"], new["log_loss"]) == pytest.approx((0.5, -np.log(0.4 * 0.9) / 2))
    assert (trial["live"]["rows"], trial["click_rate"]["difference"], trial["winner"]) == (400, 0.25, "canary")
    assert "The canary is better: its click rate differs from the live version's by +100.0%" in capsys.readouterr().out


def test_an_empty_log_has_no_rows_and_another_folder_is_refused(tmp_path, capsys):
    print_results(tmp_path, None, as_json=True)
    assert json.loads(capsys.readouterr().out)["versions"] == {}

    (tmp_path / "log.csv").touch()
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(DataError, match="--log-dir"):
            print_results(path, None, as_json=False)


def test_equal_versions_seldom_have_a_winner():
    assert winners(200, clicks_an_arm=300, lift=0)[None] >= 184


def test_a_planted_lift_is_found():
    assert winners(10, clicks_an_arm=5000, lift=0.1)["canary"] >= 9


def test_raising_the_share_at_a_busy_hour_makes_no_winner():
    rng = np.random.default_rng(0)
    shares, rates = np.repeat([0.1, 0.9], 20_000), np.repeat([0.02, 0.1], 20_000)
    in_canary, clicked = rng.random(40_000) < shares, rng.random(40_000) < rates

    assert judged("a", "b", in_canary, shares, np.arange(40_000), clicked, rates).winner is None


def test_a_few_keys_decide_nothing_however_many_rows_they_have():
    groups = np.arange(10_000) % 10
    trial = judged("a", "b", groups < 5, np.zeros(10_000), groups, groups < 4, np.zeros(10_000))

    assert (trial.winner, trial.click_rate) == (None, None)
    assert trial.verdict.startswith("Too early")
