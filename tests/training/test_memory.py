"""At the limit of 300 fields. Narrow layers keep these quick, and leave a row as wide as it is by default."""

import json
import os
import resource
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import torch

from clickrate import PNNClassifier
from clickrate.errors import OptionError, TrainingError
from clickrate.export.activations import CLIP_QUANTILE, Seen
from clickrate.hardware import allowed_memory
from clickrate.options import Options
from clickrate.training.hyperparameters import Hyperparameters
from clickrate.training.machine import training_machine
from support import CLICKRATE, write

FIELDS = 300
PROGRAM = """
import json, sys
import pyarrow.parquet
from clickrate import PNNClassifier, Scorer
from clickrate.publishing import writing as version

version._INT8_LIMITS = {}  # a model this narrow is no test of rounding
log, models, options = pyarrow.parquet.read_table(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
log, valid = log[: len(log) // 2], log[len(log) // 2 :]
model = PNNClassifier(hidden_units=4, epochs=1, threads=1, batch_size=len(log), **options).fit(log, valid=valid)
model.save(models)
scores = model.predict_proba(log)[:, 1], Scorer(models).predict(log)
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps({"peak_mib": peak >> 10, "difference": abs(scores[0] - scores[1]).max()}))
"""


def wide_log(rows):
    """Categories, and some numbers and lists."""
    rng = np.random.default_rng(0)
    values = [np.arange(20) / 7, [f"a{n}|b{n % 3}" for n in range(20)], *[[f"v{n}" for n in range(20)]] * 8]
    columns = {f"c{n}": pa.array(values[n % 10]).take(rng.integers(20, size=rows)) for n in range(FIELDS)}
    return pa.table(columns | {"click": rng.random(rows) < 0.3})


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("rows", "options"),
    [(8192, {"context": "c0,c1,c2", "int8": True}), (300, {"product": "kernel", "kernel": "scalar"})],
    ids=["inner", "kernel"],
)
def test_no_stage_holds_the_products_of_all_its_rows(tmp_path, rows, options):
    """Those of this many rows take over 1.5 GiB, in a step, a validation, a check, a calibration or a scoring."""
    arguments = write(tmp_path / "wide.parquet", wide_log(2 * rows)), tmp_path / "models", json.dumps(options)
    env = os.environ | {"THP_MEM_ALLOC_ENABLE": "1"}  # torch then takes huge pages, and spares a million faults

    run = subprocess.run([sys.executable, "-c", PROGRAM, *arguments], env=env, capture_output=True, text=True)

    assert run.returncode == 0, run.stderr
    outcome = json.loads(run.stdout)
    assert outcome["peak_mib"] < 2000 and outcome["difference"] < 1e-5


def test_the_default_batch_shrinks_only_for_very_wide_embeddings():
    sizes = [Hyperparameters.of(Options(embedding_dim=width), 10**7, FIELDS, 1).batch_size for width in (10, 16, 256)]

    assert sizes == [4096, 4096, 256]


def test_weights_that_no_graph_can_hold_are_refused():
    with pytest.raises(OptionError, match=r"pin on 300 fields has 5\.\d+ GiB.*ONNX.*--hidden-units"):
        PNNClassifier(product="pin", hidden_units=16384).fit(wide_log(100))


def test_weights_that_memory_cannot_hold_are_refused(tmp_path):
    command = [*CLICKRATE, "train", write(tmp_path / "wide.csv", wide_log(100)), "--out", tmp_path / "models"]

    run = subprocess.run(
        [*command, "--hidden-units", "4096"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30)),
        capture_output=True,
        text=True,
    )

    assert run.returncode == 1 and "Traceback" not in run.stderr
    assert "needs over 6.3 GiB of memory, and this process may use" in run.stderr


def test_an_allocation_that_fails_all_the_same_is_named():
    with pytest.raises(TrainingError, match=r"out of memory.*--batch-size"), training_machine(Options(device="cpu")):
        torch.empty(2**60, dtype=torch.uint8)


def test_the_tightest_cgroup_limits_the_memory(tmp_path):
    (tmp_path / "pod/container").mkdir(parents=True)
    (tmp_path / "pod/memory.max").write_text("1000000\n")
    (tmp_path / "pod/container/memory.max").write_text("max\n")
    (tmp_path / "membership").write_text("0::/pod/container\n")

    assert allowed_memory(tmp_path, tmp_path / "membership") == 1_000_000


@pytest.mark.parametrize("rows", [1, 2, 500, 30_000])
def test_int8_ranges_taken_in_parts_are_those_of_all_the_rows(rows):
    values, seen = np.random.default_rng(0).standard_normal((rows, 3), np.float32), Seen(rows)

    for start in range(0, rows, 128):
        seen.add(values[start : start + 128])

    assert seen.reach() == pytest.approx(np.quantile(abs(values), CLIP_QUANTILE, axis=0), rel=1e-4)
    assert seen.mean == pytest.approx(values.mean(0), abs=1e-6) and seen.signed
