"""The CPUs and memory that this process may use, within any limits of SLURM or a container."""

import math
import os
import shutil
from contextlib import suppress
from pathlib import Path, PurePosixPath

import joblib
import psutil

OWN_PROCESS = Path("/proc/self")
MEMORY_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")
"""The files of cgroup v2, and then of v1."""


def under_slurm() -> bool:
    return "SLURM_JOB_ID" in os.environ


def cpus() -> int:
    """The number of usable CPUs. SLURM's variables count even where no limit enforces them."""
    usable: int = joblib.cpu_count()
    for group in _control_groups("cpu"):
        version_2 = _numbers(group, "cpu.max")
        match version_2 or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                usable = min(usable, math.ceil(quota / period))
    return min(usable, _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE") or usable)


def gigabytes() -> float:
    whole: int = psutil.virtual_memory().total
    mebibytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * cpus()
    limits = [n for group in _control_groups("memory") for n in _numbers(group, *MEMORY_LIMITS)]
    return min(whole, mebibytes * 2**20 or whole, *limits) / 1e9


def free_shared_memory() -> float:
    """In bytes. A Docker container has 64 MB unless it asks for more."""
    try:
        return shutil.disk_usage("/dev/shm").free
    except OSError:
        return math.inf


def _slurm(name: str) -> int:
    return int(os.environ.get(f"SLURM_{name}") or 0)


def _control_groups(controller: str) -> list[Path]:
    """The folders of this process's cgroup and of those above it, whose limits all apply."""
    try:
        memberships, mounts = (
            os.fsdecode((OWN_PROCESS / name).read_bytes()).splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return []
    entries = (line.split(":", 2) for line in memberships)
    # Version 2 lists no controllers, so its group is under the empty name.
    groups = {name: PurePosixPath(path) for _, names, path in entries for name in names.split(",")}
    folders = []
    for mount in mounts:
        fields = mount.split(" ")
        root, place, kind, options = fields[3], fields[4], fields[-3], fields[-1].split(",")
        if kind == "cgroup2" or (kind == "cgroup" and controller in options):
            own = groups.get("" if kind == "cgroup2" else controller)
            if own and own.is_relative_to(root):  # a container may see only a part of the tree
                below = own.relative_to(root)
                folders += [Path(place, level) for level in (below, *below.parents)]
    return folders


def _numbers(group: Path, *names: str) -> list[int]:
    """The numbers in whichever of these files exist, without `max` and -1, which mean no limit."""
    words = []
    for name in names:
        with suppress(OSError):
            words += (group / name).read_text(encoding="ascii").split()
    return [int(word) for word in words if word.isdigit()]
