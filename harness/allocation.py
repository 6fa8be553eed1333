"""The share of this machine that is ours: all of it, or what SLURM or a container grants."""

import os

import joblib
import psutil


def under_slurm() -> bool:
    return "SLURM_JOB_ID" in os.environ


def cpus() -> int:
    """Not every site enforces an allocation, so its variables count as well as the affinity."""
    usable: int = joblib.cpu_count()
    return min(usable, _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE") or usable)


def gigabytes() -> float:
    whole: int = psutil.virtual_memory().total
    mebibytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * cpus()
    return min(whole, mebibytes * 2**20 or whole) / 1e9


def _slurm(name: str) -> int:
    return int(os.environ.get(f"SLURM_{name}") or 0)
