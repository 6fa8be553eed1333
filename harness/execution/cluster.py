"""Starting or joining Ray."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from harness import allocation
from harness.errors import UserError
from harness.execution.authentication import private_token
from harness.execution.pool import Pool, Resources, share_out
from harness.execution.reaper import RAY_FOLDER, reaped_folder
from harness.training import hardware

LONGEST_TEMP_PATH = 24
"""Ray's sockets go in a folder below it, and a socket's path has at most 107 bytes."""
QUIET: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
TUNE_SETTINGS = {
    "RAY_DEDUP_LOGS": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # trials are logged to MLflow
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # a search resumes from Optuna's journal
}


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
    os.environ.update(TUNE_SETTINGS)
    if not address:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # it applies on Linux too
        os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (or any busy program starves trials)
        if allocation.under_slurm():  # Ray watches the whole node, which other jobs may fill
            os.environ["RAY_memory_monitor_refresh_ms"] = "0"  # noqa: SIM112
    import ray

    guard()
    if ray.is_initialized():
        raise UserError("Ray is already running in this process. Call ray.shutdown() first.")
    with ExitStack() as stack:
        if address:
            stack.callback(ray.shutdown)
            _join(address)
        else:
            short = len(tempfile.gettempdir()) <= LONGEST_TEMP_PATH or sys.platform == "win32"
            private = stack.enter_context(reaped_folder("ray", None if short else Path("/tmp")))
            stack.enter_context(private_token(private))
            stack.callback(ray.shutdown)
            _start(private)
        nodes = list(living_nodes().values())
        if not any(node.get("CPU") for node in nodes):
            raise UserError(f"No node of the Ray cluster at {address} offers a CPU.")
        yield share_out(nodes, workers, None if address else allocation.gigabytes())


def local_pool(workers: int | None) -> Pool:
    """The workers that a private Ray would have. This doesn't start it."""
    return share_out([{"CPU": _cpus(), "GPU": hardware.gpus()}], workers, allocation.gigabytes())


def _cpus() -> int:
    return min(hardware.threads(), allocation.cpus())


def living_nodes() -> dict[str, Resources]:
    import ray

    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def _start(private: Path) -> None:
    import ray
    from ray._private import ray_constants

    if ray_constants.ENABLE_RAY_CLUSTER:
        raise UserError(
            "Ray was imported before the search began, so it would listen on the network. "
            "Set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before importing it."
        )
    ray.init(
        address="local",
        num_cpus=_cpus(),
        num_gpus=hardware.gpus(),
        resources={"TPU": 0},  # describing a TPU would query a metadata address too
        include_dashboard=False,
        object_store_memory=200 * 2**20,
        _temp_dir=str(private / RAY_FOLDER),
        **QUIET,
    )


def _join(address: str) -> None:
    import ray

    if "://" in address or address == "local":
        raise UserError(
            f"--ray-address takes the head's HOST:PORT, or auto; got {address}. "
            "Run the command on one of the cluster's nodes."
        )
    try:
        ray.init(address=address, **QUIET)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        raise UserError(f"Can't join the Ray cluster at {address}: {error}") from None
    except RuntimeError as error:  # Ray has no class for this one
        if not str(error).startswith("Version mismatch"):
            raise
        versions = str(error).removeprefix("Version mismatch:").strip()
        raise UserError(
            f"Can't join the Ray cluster at {address}: its versions differ.\n{versions}\n"
            "Both must match exactly. Start the cluster from the environment that the harness is "
            "installed in, or leave out --ray-address to use this machine alone."
        ) from None
