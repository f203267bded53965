"""Real training processes: killed, resumed, racing, and under torchrun."""

import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

from clickrate import Scorer
from clickrate.training.checkpoint import Checkpoint
from clickrate.training.machine import Machine
from clickrate.training.run import Run
from clickrate.versions.store import Store
from support import CLICKRATE, agree, eventually, free_port, mixed_log, train, write

FLAGS = ["--hidden-units", "32,16", "--embedding-dim", "4", "--threads", "1"]
# A gloo thread that outlives the run aborts its process now and then, and torchrun then kills the one that publishes.
WITH_NO_THREAD_LEFT = """
import pathlib, runpy
try:
    runpy.run_module("clickrate_service", run_name="__main__")
finally:
    assert not any("gloo" in path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm"))
"""


def start(log, models, *flags, launcher=CLICKRATE):
    arguments = [*launcher, "train", log, "--out", models, *FLAGS, *flags]
    return subprocess.Popen(list(map(str, arguments)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def test_a_killed_run_resumes_to_the_same_model(cli, log_file, tmp_path):
    flags = ["--epochs", 4, "--dropout", 0.1, "--no-early-stopping", "--scratch", tmp_path]
    with start(log_file, tmp_path / "killed", *flags, "--checkpoint-seconds", 0.2) as run:
        eventually(lambda: list(tmp_path.glob("killed/.checkpoint-*")), 120)
        run.kill()

    resumed = cli("train", log_file, "--out", tmp_path / "killed", *FLAGS, *flags)
    cli("train", log_file, "--out", tmp_path / "whole", *FLAGS, *flags)

    assert "Resuming from the checkpoint" in resumed.out
    assert Scorer(tmp_path / "killed").manifest.sample_logits == Scorer(tmp_path / "whole").manifest.sample_logits
    assert sorted(path.name for path in tmp_path.iterdir()) == ["killed", "whole"]  # no scratch file is left
    assert not list(tmp_path.glob("killed/.checkpoint-*"))


def test_a_checkpoint_whose_values_had_other_rows_is_not_resumed(cli, log_file, tmp_path, monkeypatch):
    command = "train", log_file, "--out", tmp_path, *FLAGS, "--epochs", 1, "--checkpoint-seconds", 1e-6
    monkeypatch.setattr(Run, "forget_checkpoint", lambda _: None)
    cli(*command)

    same = cli(*command)
    monkeypatch.setattr("clickrate.encoding.fitting._by_table", lambda slots: np.argsort(-slots, kind="stable"))
    reordered = cli(*command)

    assert "Resuming" in same.out and "Validation at" in reordered.out and "Resuming" not in reordered.out


def test_a_checkpoint_outlives_a_failed_rerun_and_a_damaged_one_is_passed_over(
    cli, log_file, tmp_path, monkeypatch, caplog
):
    command = "train", log_file, "--out", tmp_path, *FLAGS, "--epochs", 1, "--checkpoint-seconds", 1e-6
    with monkeypatch.context() as patch:
        patch.setattr(Run, "forget_checkpoint", lambda _: None)
        cli(*command)
    (checkpoint,) = tmp_path.glob(".checkpoint-*")

    assert "a folder that exists" in cli(*command, "--scratch", tmp_path / "absent").err and checkpoint.exists()

    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    (tmp_path / f".{checkpoint.name}.0123abcd.partial").touch()
    afresh = cli(*command)

    assert f"{checkpoint} cannot be read" in caplog.text and "Published" in afresh.out
    assert not list(tmp_path.glob(".*checkpoint-*"))


def test_a_checkpoint_that_does_not_fit_leaves_the_last_one_and_says_why(tmp_path, caplog):
    checkpoint = Checkpoint(tmp_path / "checkpoint", "digest", 0, Machine(torch.device("cpu")))
    checkpoint.save({"step": 1})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
    try:
        checkpoint.save({"step": 2, "table": torch.zeros(2**21)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert f"cannot write a checkpoint in {tmp_path}" in caplog.text and "File too large" in caplog.text
    assert checkpoint.load()["step"] == 1 and len(list(tmp_path.iterdir())) == 1


def test_a_run_killed_while_publishing_leaves_models_servable_and_prune_tidies_up(own_models, new_rows):
    store, live = Store(own_models), Scorer(own_models).version
    with start(new_rows, own_models, "--epochs", 1) as run:
        eventually(lambda: list(own_models.glob(".staging-*/embeddings.npy")), 120)
        run.send_signal(signal.SIGSTOP)
        spared = store.prune(keep=5)
        run.kill()

    assert spared == [] and Scorer(own_models).version == live and store.names() == [live]
    assert [name[:9] for name in store.prune(keep=5)] == [".staging-"]


def test_two_runs_into_one_folder_both_publish(new_rows, tmp_path):
    runs = [start(new_rows, tmp_path / "models", "--epochs", 1, "--seed", seed) for seed in (1, 2)]

    assert {run.wait(180) for run in runs} <= {0, 3}
    assert len({Scorer(tmp_path / "models" / name).version for name in Store(tmp_path / "models").names()}) == 2


def test_two_processes_under_torchrun_publish_one_model_as_good_as_one_process(tmp_path):
    log = write(tmp_path / "log.csv", mixed_log(20_001))  # an odd number, so no even split
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    (tmp_path / "checked.py").write_text(WITH_NO_THREAD_LEFT)
    launcher = [*torchrun, "--master-port", free_port(), tmp_path / "checked.py"]

    assert start(log, tmp_path / "two", "--epochs", 2, "--batch-size", 255, launcher=launcher).wait(180) == 0
    train(tmp_path / "one", log, batch_size=256)

    two, one, test = Scorer(tmp_path / "two"), Scorer(tmp_path / "one"), mixed_log(2000, seed=1)
    assert len(Store(tmp_path / "two").names()) == 1
    assert np.corrcoef(two.predict(test), one.predict(test))[0, 1] > 0.98


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("backend", ["onnx", "torchscript"])
def test_a_version_trained_on_a_gpu_scores_alike_on_gpu_and_cpu(log_file, tmp_path, backend):
    train(tmp_path / "models", log_file, device="cuda", context="user_id,device")
    on_cpu, on_gpu = (Scorer(tmp_path / "models", backend, device) for device in ("cpu", "cuda"))

    assert agree(on_cpu.predict(mixed_log(500, 1)), on_gpu.predict(mixed_log(500, 1)))
