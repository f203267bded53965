import json
import re
import shlex
import subprocess
import sys

import pytest
import torch

from clickrate import Scorer
from clickrate.hardware import allowed_cpus
from support import CLICKRATE, free_port, listing


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--epochs", "0"], "--epochs: should be greater than or equal to 1"),
        (["--hidden-units", "32,wide"], "--hidden-units: should be a valid integer"),
        (["--product", "cross"], "--product: should be 'inner'"),
        (["--learning-rate", "nan"], "--learning-rate"),
        (["--dropout", "0.1,0.1,0.1"], "one for each of the 2 hidden layers"),
        (["--context", "user"], 'did you mean "user_id"'),
        (["--valid", "absent.csv"], "absent.csv: no such file"),
        (["--config", "absent.toml"], "absent.toml: No such file"),
        (["--encoding", "klingon"], "is not an encoding"),
        (["--scratch", "/absent"], "cannot write scratch files in /absent"),
        (["--learning-rate", "1e4", "--optimizer", "sgd"], "diverged"),
        (["--epoch", "1"], "No such option"),
        pytest.param(
            ["--device", "cuda"],
            "finds no GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="has a GPU"),
        ),
    ],
)
def test_a_bad_flag_names_the_cause_and_leaves_models_as_it_was(cli, own_models, new_rows, flags, message):
    before = listing(own_models)

    outcome = cli("train", new_rows, "--out", own_models, "--threads", 1, *flags)

    assert outcome.code in (1, 2) and message in outcome.err
    assert listing(own_models) == before


def test_flags_override_the_config_and_a_typo_in_it_is_an_error(cli, new_rows, tmp_path):
    config = tmp_path / "train.toml"
    config.write_text(
        'epochs = 1\nhidden-units = [8]\nembedding_dim = 2\nthreads = 1\n[fields.price]\nkind = "categorical"\n'
    )

    outcome = cli("train", new_rows, "--out", tmp_path / "models", "--config", config, "--embedding-dim", 3)

    manifest = Scorer(tmp_path / "models").manifest
    assert (manifest.training.options["hidden_units"], manifest.training.options["embedding_dim"]) == ([8], 3)
    assert ["price", "categorical"] in [line.split() for line in outcome.out.splitlines()]
    config.write_text("epoch = 1")
    assert 'did you mean "epochs"' in cli("train", new_rows, "--out", tmp_path / "models", "--config", config).err


def test_a_command_without_its_extra_says_what_to_install(new_rows, tmp_path):
    script = "import sys; sys.modules['torch'] = None; from clickrate_service.cli import main; main()"

    run = subprocess.run(
        [sys.executable, "-c", script, "train", new_rows, "--out", tmp_path], capture_output=True, text=True
    )

    assert run.returncode == 1 and "[train]" in run.stderr and "Traceback" not in run.stderr


def test_help_loads_no_heavy_library():
    script = "import sys, clickrate_service.cli; print({'numpy', 'pydantic', 'fastapi'} & set(sys.modules))"

    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


def test_the_demo_trains_serves_prints_a_request_that_works_and_runs_the_loop(tmp_path, cli):
    import httpx

    from support import eventually

    arguments = [*CLICKRATE, "demo", "--port", str(free_port())]
    with subprocess.Popen(
        arguments, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as demo:
        try:
            lines = []
            while (line := demo.stdout.readline()) and not line.startswith("curl"):
                lines.append(line)
            words = shlex.split(line)
            reply = eventually(lambda: httpx.post(words[2], content=words[-1], trust_env=False))
        finally:
            demo.terminate()

    assert "synthetic" in lines[0] and len(json.loads(reply.text)["ctr"]) == 2
    loop = cli("demo", "--folder", tmp_path / "demo", "--loop", "--port", free_port(), "--for", "1s")
    assert loop.code == 0 and re.search(r"\d% #+\n$", loop.out) and "warning" not in loop.err
    assert not list(tmp_path.glob("demo/loop-*"))


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({"pod/cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "250000", "cpu/cpu.cfs_period_us": "100000"}, 3),
    ],
)
def test_the_cgroups_quota_limits_the_cpus(tmp_path, monkeypatch, files, cpus):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    for name, content in (files | {"membership": "0::/pod/container\n"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)

    assert allowed_cpus(tmp_path, tmp_path / "membership") == cpus
