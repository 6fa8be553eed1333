"""Sharing out CPUs and GPUs among workers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Resources = Mapping[str, float]
"""In Ray's terms: so many of CPU and of GPU."""

MOST_CPU_WORKERS = 16
"""On each node."""
DRIVER_GIGABYTES, WORKER_GIGABYTES, FINE_TUNING_GIGABYTES = 2, 1.5, 2.5


@dataclass(frozen=True)
class Pool:
    """How many workers there are, and what each may use."""

    workers: int
    resources: dict[str, float]
    """What each worker reserves."""
    threads: int
    fine_tunings: int
    """How many the memory allows at once."""
    shares_cores: bool = False
    """Whether the workers are on this machine's CPU, where one may use the cores of idle others."""

    def threads_for(self, jobs: int) -> int:
        """The threads that each of so many jobs can have, if no other runs."""
        return self.threads * (self.workers // jobs if self.shares_cores and jobs else 1) or 1

    @property
    def gpu(self) -> float:
        return self.resources.get("GPU", 0)

    def __str__(self) -> str:
        share = f"{self.gpu:g} GPU" if self.gpu else f"{self.threads} thread(s)"
        return f"{self.workers} worker(s) with {share} each"

    def places(self, nodes: Sequence[Resources]) -> int:
        """How many workers these nodes have room for."""
        return sum(
            min(int(node.get(name, 0) / need + 1e-9) for name, need in self.resources.items())
            for node in nodes
        )


def share_out(nodes: Sequence[Resources], workers: int | None, gigabytes: float | None) -> Pool:
    """`gigabytes` is our memory, if the one node is this machine and we may use it as we like."""
    unit = "GPU" if any(node.get("GPU") for node in nodes) else "CPU"
    nodes = [node for node in nodes if node.get(unit) and node.get("CPU")]
    units = int(sum(node[unit] for node in nodes))
    spare = math.inf if gigabytes is None else gigabytes - DRIVER_GIGABYTES
    if workers is None:
        most = units if unit == "GPU" else MOST_CPU_WORKERS * len(nodes)
        workers = max(1, int(min(units, most, spare / WORKER_GIGABYTES)))
    # Nodes differ, so a worker takes what the poorest can give to each of its own.
    cpus = min(node["CPU"] / math.ceil(workers * node[unit] / units) for node in nodes)
    threads = max(1, int(cpus))
    resources = {"CPU": min(threads, _four_decimals(cpus))}
    if unit == "GPU":
        resources["GPU"] = _four_decimals(1 / math.ceil(workers / units))
    if unit == "GPU" or gigabytes is None:
        return Pool(workers, resources, threads, workers)
    lanes = max(1, min(workers, int(spare / FINE_TUNING_GIGABYTES)))
    return Pool(workers, resources, threads, lanes, shares_cores=workers <= units)


def _four_decimals(share: float) -> float:
    """Ray keeps no more, and rounding up would leave a worker without a place."""
    return math.floor(10_000 * share) / 10_000
