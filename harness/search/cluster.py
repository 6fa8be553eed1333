"""Starting or joining Ray, and sharing out its CPUs and GPUs."""

import logging
import math
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import joblib

from harness.errors import UserError
from harness.training import hardware

MOST_CPU_WORKERS = 16
THREADS_PER_FINE_TUNING = 8
LONGEST_TEMP_PATH = 24
"""Ray's sockets go in a folder below it, and a socket's path has at most 107 bytes."""

TUNE_SETTINGS = {
    "RAY_DEDUP_LOGS": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # trials are logged to MLflow
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # a search resumes from Optuna's journal
}


@dataclass(frozen=True)
class Pool:
    workers: int
    resources: dict[str, float]
    """What each trial reserves."""
    threads: int
    fine_tunings: int
    """How many run at once."""
    fine_tuning_threads: int

    def __str__(self) -> str:
        share = (
            f"{gpu:g} GPU" if (gpu := self.resources.get("GPU")) else f"{self.threads} thread(s)"
        )
        return f"{self.workers} worker(s) with {share} each"


def share_out(cpus: int, gpus: int, workers: int | None, local: bool) -> Pool:
    workers = workers or gpus or min(cpus, MOST_CPU_WORKERS)
    threads = max(1, cpus // workers)
    if not local:  # nodes differ, so ask only for what any of them can spare
        threads = min(threads, 4 if gpus else THREADS_PER_FINE_TUNING)
    resources = {"CPU": min(threads, _fraction(cpus, workers) * threads)}
    if gpus:
        resources["GPU"] = _fraction(gpus, workers)
    if gpus or not local:
        return Pool(workers, resources, threads, workers, threads)
    # On our own CPUs, one fine-tuning that gets far beats several that don't.
    lanes = min(workers, max(1, cpus // THREADS_PER_FINE_TUNING))
    return Pool(workers, resources, threads, lanes, cpus // lanes)


def _fraction(units: int, workers: int) -> float:
    """A worker's share of one unit, such that all the workers fit. Ray keeps four decimals."""
    return math.floor(10_000 / math.ceil(workers / units)) / 10_000


def guard() -> None:
    """Keep Ray's dashboard process from starting.

    At start it queries cloud metadata addresses, whatever the settings say. Tune doesn't need it.
    """
    from ray._private.node import Node

    if not hasattr(Node, "start_api_server"):
        raise RuntimeError(
            "This version of Ray starts its dashboard in a way that the harness can't stop, and "
            "the dashboard queries cloud metadata addresses. Reinstall fundus-harness."
        )
    Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]


@contextmanager
def connect(address: str | None, workers: int | None) -> Iterator[Pool]:
    """Join the cluster at `address`, or start a private one that listens on loopback only."""
    local = address in (None, "local")
    os.environ.update(TUNE_SETTINGS)
    if local:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # it applies on Linux too
        os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (or any busy program starves trials)
    import ray

    guard()
    if ray.is_initialized():
        raise UserError("Ray is already running in this process. Call ray.shutdown() first.")
    with ExitStack() as stack:
        quiet = {"logging_level": logging.CRITICAL, "log_to_driver": False}
        if local:
            _require_loopback()
            short = len(tempfile.gettempdir()) <= LONGEST_TEMP_PATH or sys.platform == "win32"
            private = stack.enter_context(
                tempfile.TemporaryDirectory("", "ray", None if short else "/tmp", True)
            )
            stack.callback(ray.shutdown)
            ray.init(
                address="local",
                num_cpus=min(hardware.threads(), joblib.cpu_count()),
                resources={"TPU": 0},  # describing a TPU would query a metadata address too
                include_dashboard=False,
                object_store_memory=200 * 2**20,
                _temp_dir=private,
                **quiet,  # type: ignore[arg-type]
            )
        else:
            stack.callback(ray.shutdown)
            try:
                ray.init(address=address, **quiet)  # type: ignore[arg-type]
            except (OSError, ValueError, ray.exceptions.RayError) as error:
                raise UserError(f"Can't join the Ray cluster at {address}: {error}") from None
        found = ray.cluster_resources()
        yield share_out(int(found.get("CPU", 1)), int(found.get("GPU", 0)), workers, local)


def _require_loopback() -> None:
    from ray._private import ray_constants

    if ray_constants.ENABLE_RAY_CLUSTER:
        raise UserError(
            "Ray was imported before the search began, so it would listen on the network. "
            "Set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before importing it."
        )
