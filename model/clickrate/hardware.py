"""How much of the machine this process may use."""

import ctypes
import math
import os
from contextlib import suppress
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def allowed_cpus(cgroup_root: Path = _CGROUP, membership: Path = Path("/proc/self/cgroup")) -> int:
    """The fewer of the CPUs that it may run on and its cgroup's quota, which os.cpu_count knows nothing of."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    own = Path()
    with suppress(OSError):
        own = Path(membership.read_text().rpartition("0::/")[2].strip())
    quota_files = [[cgroup_root / folder / "cpu.max"] for folder in (own, *own.parents)]
    quota_files.append([cgroup_root / "cpu/cpu.cfs_quota_us", cgroup_root / "cpu/cpu.cfs_period_us"])  # cgroup v1
    for files in quota_files:
        with suppress(OSError, ValueError):  # no such file, or a quota of "max"
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            limits += [math.ceil(quota / period)] if quota > 0 else []
    return min(limits)


def count_gpus() -> int:
    count = ctypes.c_int(0)
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    return count.value if driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 else 0
