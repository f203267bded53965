"""With real processes."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from clickrate.served.learner_status import LearnerStatus
from clickrate.versions.store import Store
from shop import ADS, USERS
from shoppers import Shoppers, chance
from support import CLICKRATE, Server, eventually

# Imports once, then forks a learner for each moment: just after the nth rename whose target matches a pattern.
KILLED_LEARNERS = """
import os, re, signal, sys
import clickrate.commands.learn.turns, onnxscript, torch._dynamo
from clickrate_service.cli import main

def dying_after(rename, pattern, nth, seen=[]):
    def renamed(source, target):
        rename(source, target)
        seen.extend(re.findall(pattern, os.path.basename(target)))
        if len(seen) == int(nth):
            os.kill(os.getpid(), signal.SIGKILL)
    return renamed

for moment in sys.stdin:
    if not os.fork():
        os.dup2(2, 1)
        os.rename, os.replace = (dying_after(each, *moment.split()) for each in (os.rename, os.replace))
        main()
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def test_killed_at_any_step_of_a_turn_it_learns_each_row_once(own_shop, tmp_path, cli):
    shoppers = Shoppers(tmp_path / "served", own_shop.models)
    store, rows = Store(own_shop.models), shoppers.come()
    first = store.state().live
    arguments = ["learn", shoppers.served, "--out", own_shop.models, "--once", "--window", "1m", "--threads", "1"]
    script = [sys.executable, "-c", KILLED_LEARNERS, *arguments]

    # Written but not in place; in place but not live; and live, with the status not yet saying so.
    for_moments = subprocess.run(
        script, input="^state 1\n^[0-9] 1\n^state 2\n", capture_output=True, text=True, timeout=300
    )

    assert for_moments.stdout.split() == ["-9"] * 3, for_moments.stderr
    assert store.state().live != first and not LearnerStatus.read(own_shop.models)
    assert cli(*arguments).code == 0
    (learned,) = (each.training for name, each in store.manifests().items() if name != first)
    assert (learned.continues, learned.cursor["rows"]) == (first, rows) and store.state().live != first
    assert not [*own_shop.models.glob(".staging*"), *own_shop.models.glob("*.partial")]


def test_what_is_served_and_clicked_comes_back_as_a_served_version(own_shop, tmp_path, cli):
    served, models, rng = tmp_path / "served", own_shop.models, np.random.default_rng(0)
    served.mkdir()
    arguments = ["learn", served, "--out", models, "--every", "300ms", "--window", "2s", "--threads", "1"]
    with (
        subprocess.Popen([*CLICKRATE, *arguments], stdout=subprocess.PIPE, text=True) as learner,
        Server(models, "--log-dir", served) as server,
    ):
        try:
            first = server.version()
            eventually(lambda: LearnerStatus.read(models), 120)
            second = cli(*arguments, "--once")
            assert second.code == 1 and "already running" in second.err
            learner.send_signal(signal.SIGSTOP)  # so that one turn finds all the rows
            for _ in range(400):
                user, ads = rng.integers(USERS), rng.choice(ADS - 10, 3, replace=False)
                context = {"user_id": f"u{user}", "device": rng.choice(["phone", "desk"])}
                candidates = {"ad_id": [f"a{ad}" for ad in ads], "discount": rng.random(3).round(2).tolist()}
                reply = server.client.post("/rank", json={"context": context, "candidates": candidates}).json()
                clicked = np.flatnonzero(rng.random(3) < chance(user, ads)).tolist()
                event = {"request_id": reply["request_id"], "shown": [0, 1, 2], "clicked": clicked}
                assert server.client.post("/feedback", json=[event, event]).is_success
            time.sleep(2.1)
            learner.send_signal(signal.SIGCONT)

            eventually(lambda: server.client.get("/model").json()["version"] != first, 120)
            eventually(lambda: server.metric("learner_rows_total", fate="learned") == 1200)
            reply = server.client.post("/rank", json={"context": context, "candidates": {"ad_id": ["a1", "b"]}})
            assert reply.json()["unknown"] == [1]
        finally:
            learner.send_signal(signal.SIGCONT)
            learner.terminate()
        assert learner.communicate(timeout=60)[0].endswith("Stopped.\n") and learner.returncode == 0


@pytest.mark.parametrize(
    ("served", "out", "flags", "message"),
    [
        ("absent", "models", [], "give the one that `clickrate serve --log-dir` writes"),
        (".", "absent", [], "clickrate train DATA --out"),
        (".", ".", [], "has no live version"),
        (".", "models", ["--every", "5"], "--every: expected a length of time"),
        (".", "models", ["--window", "soon"], "--window: expected a length of time"),
        (".", "models", ["--threads", "0"], "--threads"),
    ],
)
def test_a_mistake_names_its_cause(cli, tmp_path, served, out, flags, message):
    (tmp_path / "models").mkdir()

    outcome = cli("learn", tmp_path / served, "--out", tmp_path / out, "--once", *flags)

    assert outcome.code == 1 and message in outcome.err
