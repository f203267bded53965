import gc
import os
import shutil
import sys
from dataclasses import dataclass, replace
from functools import cache

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Idle threads of torch and of NumPy's BLAS would spin, on cores that the other workers need.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"

import pytest
from hypothesis import settings

from clickrate_service.cli import main
from shop import Shop
from support import Server, mixed_log, train, write

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# One for each worker to start on. They compile different kernels, which every later test finds in the cache.
FIRST_FILES = ["test_checked_mode.py", "test_open_inference.py", "test_cache.py"]
# Then the longest, so that the workers finish together.
LONG_FILES = [
    "test_turns.py",
    "test_process.py",
    "test_ranking.py",
    "test_export.py",
    "test_verdict.py",
    "test_retraining.py",
    "test_memory.py",
    "test_processes.py",
]


def pytest_collection_modifyitems(items):
    ranks = {name: rank for rank, name in enumerate(FIRST_FILES + LONG_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.name, len(ranks)))


@pytest.fixture(scope="session", autouse=True)
def quicker_exports():
    """The suite publishes a hundred times. torch builds the same tables of operators anew for each graph."""
    from torch._export import utils
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    ONNXRegistry.from_torchlib = staticmethod(cache(ONNXRegistry.from_torchlib))
    utils._materialize_cpp_cia_ops = cache(utils._materialize_cpp_cia_ops)
    gc.freeze()  # or each full collection walks every imported module


@pytest.fixture(scope="session")
def log_file(tmp_path_factory):
    """A synthetic log with a field of every kind, and a row id."""
    return write(tmp_path_factory.mktemp("log") / "ads.csv", mixed_log(6000))


@pytest.fixture(scope="session")
def new_rows(tmp_path_factory):
    return write(tmp_path_factory.mktemp("log") / "new.csv", mixed_log(2000, seed=1))


@pytest.fixture(scope="session")
def models(tmp_path_factory, log_file):
    """One live version, with a context. Tests that change a MODELS folder take `own_models`."""
    folder = tmp_path_factory.mktemp("trained") / "models"
    train(folder, log_file, context="user_id,interests,device,when", hashed="session", hash_buckets=512, epochs=4)
    return folder


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A model with three side tables and a position. Tests that change it take `own_shop`."""
    return Shop.trained(tmp_path_factory.mktemp("shop"))


@pytest.fixture
def own_shop(tmp_path, shop):
    return replace(shop, models=shutil.copytree(shop.models, tmp_path / "models"))


@pytest.fixture
def own_models(tmp_path, models):
    return shutil.copytree(models, tmp_path / "models")


@pytest.fixture(scope="session")
def server(models):
    with Server(models, "--poll-seconds", 0.5) as running:  # its folder never changes
        yield running


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the real entry point in this process. An error that would print a traceback fails the test."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["clickrate", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        code = stop.value.code
        return Outcome(1, out, err + code) if isinstance(code, str) else Outcome(code or 0, out, err)

    return run
