"""Real processes run a copy of the package, with kernels of their own beside it, while its files are edited."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import clickrate
from clickrate.kernels import compiling, simd

FILES = {
    "__init__": "",
    "numbers": "import numpy as np\nGAIN, OFFSETS = 2, np.array([100, 200])\n",
    "derived": "from clickrate_toy.numbers import GAIN\nTWICE = 2 * GAIN\n",
    "steps": f"""
from {compiling.__name__} import inlined
from clickrate_toy import numbers
@inlined
def shifted(value):
    return value + numbers.OFFSETS[0] + 0
""",
    "kernels": f"""
from {compiling.__name__} import kernel
from {simd.__name__} import load, store
from clickrate_toy.derived import TWICE
from clickrate_toy.steps import shifted
@kernel
def total(value):
    return shifted(value * TWICE)
@kernel
def rounded(values, out):
    store(out, 0, load(values, 0))
    return out[0]
""",
    "users": "import numba\n@numba.njit(cache=True)\ndef own():\n    return 1\n",
}
PROGRAM = """
import json, numpy as np
from clickrate_toy import kernels, users
{before}
results = [kernels.total(1), kernels.rounded(np.ones(16, "f"), np.zeros(16, "B")), users.own()]
compiled = [each.__name__ for each in (kernels.total, kernels.rounded, users.own) if each.stats.cache_misses]
print(json.dumps([results, compiled]))
"""


class Install:
    def __init__(self, root):
        self.root = root

    def run(self, before="", **env):
        """(what the three functions gave, those that had to be compiled)"""
        ours = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        command = [sys.executable, "-B", "-c", PROGRAM.format(before=before)]
        done = subprocess.run(command, env=ours | {"PYTHONPATH": str(self.root)} | env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return tuple(json.loads(done.stdout))

    def file(self, module):
        return self.root / f"{module.replace('.', '/')}.py"

    def edit(self, module, old, new):
        """Keeps the file's time, as some installers do."""
        file = self.file(module)
        text, times = file.read_text(), file.stat()
        assert old in text
        file.write_text(text.replace(old, new))
        os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))

    def cached(self):
        return sorted(file.name.partition("-")[0] for file in (self.root / "clickrate").rglob("*.nb[ic]*"))


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    install = Install(tmp_path_factory.mktemp("install"))
    shutil.copytree(Path(clickrate.__file__).parent, install.root / "clickrate", ignore=lambda *_: ["__pycache__"])
    (install.root / "clickrate_toy").mkdir()
    for name, text in FILES.items():
        install.file(f"clickrate_toy.{name}").write_text(text)
    assert install.run() == ([104, 129, 1], ["total", "rounded", "own"])
    return install


@pytest.fixture
def install(warm, tmp_path):
    return Install(shutil.copytree(warm.root, tmp_path / "moved"))


def test_an_edit_that_no_kernel_depends_on_compiles_nothing(install):
    install.edit("clickrate_toy.numbers", "import numpy", "UNUSED = 1\nimport numpy")
    install.edit("clickrate.__init__", "import os", "import os, sys")

    assert install.run() == ([104, 129, 1], [])


@pytest.mark.parametrize(
    ("edit", "results", "compiled_again"),
    [
        (("clickrate_toy.steps", "+ 0", "+ 5"), [109, 129, 1], "total"),
        (("clickrate_toy.numbers", "= 2,", "= 3,"), [106, 129, 1], "total"),
        (("clickrate_toy.numbers", "100", "300"), [304, 129, 1], "total"),
        ((simd.__name__, "BYTE_ZERO = 128", "BYTE_ZERO = 130"), [104, 131, 1], "rounded"),
    ],
    ids=["an inlined step", "a constant two imports away", "an array read through its module", "a machine operation"],
)
def test_an_edit_in_another_file_replaces_the_code_of_just_the_kernels_that_it_reaches(
    install, edit, results, compiled_again
):
    before = install.cached()

    install.edit(*edit)

    assert install.run() == (results, [compiled_again])
    assert install.cached() == before == ["clickrate_toy.kernels.rounded", "clickrate_toy.kernels.total"]


def test_a_process_that_outlives_an_upgrade_does_not_file_its_old_code_as_the_new(install):
    steps = str(install.file("clickrate_toy.steps"))

    old = install.run(f"text = open({steps!r}).read(); open({steps!r}, 'w').write(text.replace('+ 0', '+ 5'))")

    assert (old[0][0], install.run()[0][0]) == (104, 109)


def test_the_code_of_kernels_that_moved_is_removed(install):
    install.file("clickrate_toy.kernels").rename(install.file("clickrate_toy.moved"))
    install.file("clickrate_toy.kernels").write_text("from clickrate_toy.moved import rounded, total")

    install.run()

    assert install.cached() == ["clickrate_toy.moved.rounded", "clickrate_toy.moved.total"]


def test_code_with_bounds_checks_is_kept_apart_and_a_damaged_file_is_made_again(install):
    assert install.run(NUMBA_BOUNDSCHECK="1")[1] == ["total", "rounded"]
    for file in install.root.rglob("*.total-*"):
        file.write_bytes(file.read_bytes()[:100])

    assert install.run() == ([104, 129, 1], ["total"])


def test_kernels_run_where_no_folder_is_writable(install):
    """Files stand where the folders would be, which stops root too."""
    for folder in (install.root / "clickrate").rglob("__pycache__"):
        shutil.rmtree(folder)
        folder.touch()

    assert install.run(HOME=os.devnull, XDG_CACHE_HOME=os.devnull) == ([104, 129, 1], ["total", "rounded"])


def test_a_prebuilt_cache_serves_through_links_as_in_the_image(install, tmp_path):
    install.run(NUMBA_CACHE_DIR=str(tmp_path / "built"))
    shutil.copytree(tmp_path / "built", tmp_path / "links", copy_function=os.symlink)

    assert install.run(NUMBA_CACHE_DIR=str(tmp_path / "links")) == ([104, 129, 1], [])
    assert all(file.stat().st_mode & 0o004 for file in (tmp_path / "built").rglob("*.nbc"))  # for another user
