"""The limits of containers, read from made-up /proc and cgroup folders."""

import os
from types import SimpleNamespace

import joblib
import psutil
import pytest

from harness import allocation
from harness.training import hardware

NO_LIMIT_IN_V1 = 9223372036854771712


@pytest.fixture
def confine(tmp_path, monkeypatch):
    """Puts this process in a cgroup on a machine with 64 cores and 512 GB."""
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(allocation, "OWN_PROCESS", tmp_path)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 64)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=512 * 10**9))

    def confine(version, own, files, root="/"):
        mounts, groups = {
            1: (
                {"memory": "cgroup cgroup rw,memory", "cpu": "cgroup cgroup rw,cpu,cpuacct"},
                f"5:pids:/other\n4:memory:{own}\n3:cpu,cpuacct:{own}\n0::/\n",
            ),
            2: ({"": "cgroup2 cgroup2 rw,nsdelegate"}, f"0::{own}\n"),
        }[version]
        lines = [
            f"36 27 0:32 {root} {tmp_path / 'sys' / folder} rw shared:9 - {kind}"
            for folder, kind in mounts.items()
        ]
        (tmp_path / "mountinfo").write_text("\n".join(["1 0 8:1 / / rw - ext4 sda rw", *lines]))
        (tmp_path / "cgroup").write_text(groups)
        for name, value in files.items():
            (path := tmp_path / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")

    return confine


FOUR, EIGHT, V1 = 4 * 10**9, 8 * 10**9, "memory.limit_in_bytes"


@pytest.mark.parametrize(
    "version, own, root, files, expected",
    [
        (2, "/", "/", {"memory.max": FOUR}, 4),
        (2, "/", "/", {"memory.max": "max"}, 512),
        (2, "/", "/", {"memory.max": EIGHT, "memory.high": FOUR}, 4),
        (2, "/pod/box", "/", {"pod/memory.max": FOUR, "pod/box/memory.max": "max"}, 4),
        (2, "/pod/box", "/", {"pod/box/memory.max": EIGHT, "pod/other/memory.max": FOUR}, 8),
        (1, "/docker/a", "/docker/a", {f"memory/{V1}": FOUR}, 4),
        (1, "/docker/a/job", "/docker/a", {f"memory/{V1}": EIGHT, f"memory/job/{V1}": FOUR}, 4),
        (1, "/a/b", "/", {f"memory/a/{V1}": FOUR, f"memory/a/b/{V1}": NO_LIMIT_IN_V1}, 4),
        (1, "/", "/", {f"memory/{V1}": NO_LIMIT_IN_V1}, 512),
        (1, "/elsewhere", "/docker/a", {f"memory/{V1}": FOUR}, 512),
    ],
)
def test_the_lowest_memory_limit_above_us_counts(confine, version, own, root, files, expected):
    confine(version, own, files, root)
    assert allocation.gigabytes() == expected


@pytest.mark.parametrize(
    "version, files, expected",
    [
        (2, {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        (2, {"a/b/cpu.max": "max 100000"}, 64),
        (1, {"cpu/a/cpu.cfs_quota_us": 50000, "cpu/a/cpu.cfs_period_us": 100000}, 1),
        (1, {"cpu/a/cpu.cfs_quota_us": -1, "cpu/a/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_a_cpu_quota_above_us_counts(confine, version, files, expected):
    confine(version, "/a/b", files)
    assert allocation.cpus() == expected


def test_without_cgroups_the_machine_is_ours(confine):
    assert (allocation.cpus(), allocation.gigabytes()) == (64, 512)


def test_a_small_container_trains_in_smaller_passes(confine, monkeypatch):
    monkeypatch.setattr(hardware, "on_cuda", lambda: False)
    assert hardware.micro_batch(32, 224, 1) == 32
    confine(2, "/", {"memory.max": FOUR})
    assert hardware.micro_batch(32, 224, 1) == 8
