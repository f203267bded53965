#!/opt/venv/bin/python
"""The serving image's `clickrate`: the same command, with the kernels that the build compiled.

Numba keys its cache by CPU model, and reads only a cache that it can write to. So kernels are compiled for a level
of the instruction set, not for a model, and reached through links in a writable folder.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

KERNELS = Path(sys.prefix, "kernels")
SHARED_MEMORY = Path("/dev/shm")  # writable even where the root file system is not
X86_64_V3 = {
    *("cx16", "lahf_lm", "pni", "popcnt", "sse4_1", "sse4_2", "ssse3"),
    *("abm", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe", "xsave"),
}


def targets(cpuinfo: str) -> list[str]:
    """Those whose code this CPU can run, the fastest first."""
    return ["x86-64-v3", "generic"] if set(cpuinfo.split()) >= X86_64_V3 else ["generic"]


def own_targets() -> list[str]:
    return targets(Path("/proc/cpuinfo").read_text())


def numba_settings(target: str, cache: Path) -> dict[str, str]:
    return {"NUMBA_CPU_NAME": target, "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(cache)}


def main() -> None:
    # An emulated build may have been able to compile only the generic ones.
    target = os.environ.get("NUMBA_CPU_NAME") or next(each for each in own_targets() if (KERNELS / each).is_dir())
    with tempfile.TemporaryDirectory(prefix="kernels-", dir=SHARED_MEMORY) as cache:
        if (KERNELS / target).is_dir():
            shutil.copytree(KERNELS / target, cache, copy_function=os.symlink, dirs_exist_ok=True)
            Path(cache).chmod(0o700)  # copytree gave it the mode of its source
        os.environ.update(numba_settings(target, Path(cache)))
        from clickrate_service import cli

        cli.main()


if __name__ == "__main__":
    main()
