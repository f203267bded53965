"""How much of the machine this process may use."""

import ctypes
import math
import os
import resource
from contextlib import suppress
from pathlib import Path
from typing import Any

_CGROUP, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _own_cgroups(cgroup_root: Path, membership: Path) -> list[Path]:
    own = Path()
    with suppress(OSError):
        own = Path(membership.read_text().rpartition("0::/")[2].strip())
    return [cgroup_root / folder for folder in (own, *own.parents)]


def allowed_cpus(cgroup_root: Path = _CGROUP, membership: Path = _MEMBERSHIP) -> int:
    """The fewer of the CPUs that it may run on and its cgroup's quota, which os.cpu_count knows nothing of."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    quota_files = [[folder / "cpu.max"] for folder in _own_cgroups(cgroup_root, membership)]
    quota_files.append([cgroup_root / "cpu/cpu.cfs_quota_us", cgroup_root / "cpu/cpu.cfs_period_us"])  # cgroup v1
    for files in quota_files:
        with suppress(OSError, ValueError):  # no such file, or a quota of "max"
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            limits += [math.ceil(quota / period)] if quota > 0 else []
    return min(limits)


def allowed_memory(cgroup_root: Path = _CGROUP, membership: Path = _MEMBERSHIP) -> int:
    """In bytes: the least of the machine's, its cgroup's and its own limits."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    files = [folder / "memory.max" for folder in _own_cgroups(cgroup_root, membership)]
    for file in (*files, cgroup_root / "memory/memory.limit_in_bytes"):  # the last is cgroup v1's
        with suppress(OSError, ValueError):  # no such file, or a limit of "max"
            limits.append(int(file.read_text()))
    return min(limit for limit in limits if limit != resource.RLIM_INFINITY)


def count_gpus() -> int:
    count = ctypes.c_int(0)
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    return count.value if driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 else 0


def why_torch_has_no_gpu(torch: Any, index: int) -> str | None:
    if not torch.cuda.is_available():
        return f"torch {torch.__version__} finds no GPU that it can use"
    try:  # a card that is too old for this build is available all the same
        torch.ones(1, device=f"cuda:{index}").add(1).item()
    except RuntimeError as error:
        return f"torch {torch.__version__} cannot use GPU {index}: {str(error).splitlines()[0]}"
    return None
