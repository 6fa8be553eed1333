"""Getting a cluster's nodes ready, and leaving nothing on them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from harness.errors import FatalError, UserError, first_few, one_line
from harness.execution.artifacts import ArtifactServer, RemoteOrigin
from harness.execution.cluster import living_nodes
from harness.execution.context import WorkerContext
from harness.execution.pool import Pool
from harness.execution.reaper import reaped_folder

SECONDS_TO_LEAVE = 30


def this_node() -> str:
    return str(ray.get_runtime_context().get_node_id())


def _start_on(node: str, actor: type, *arguments: object) -> Any:
    place = NodeAffinitySchedulingStrategy(node, soft=False)
    remote: Any = ray.remote(actor)
    return remote.options(num_cpus=0, scheduling_strategy=place).remote(*arguments)


class NodeAgent:
    """Owns the scratch folder that a node's workers share."""

    def __init__(self, context: WorkerContext, server: Any, on_driver: bool) -> None:
        self._context, self._server, self._on_driver = context, server, on_driver
        self._stack, self._ready = ExitStack(), False
        self._folder: Path | None = None

    def ready(self) -> tuple[Path | None, str]:
        """The folder, which the command's own node doesn't need, and what is wrong here."""
        try:
            if not self._ready:
                self._prepare()
            with self._context.using_weights(self._folder):
                found = self._context.differences()
            return self._folder, f"has {first_few(found)}" if found else ""
        except Exception as error:
            return None, f"can't be made ready ({one_line(error)})"

    def leave(self) -> None:
        self._stack.close()

    def _prepare(self) -> None:
        if not self._on_driver:
            if parent := self._context.cache_dir:
                parent.mkdir(parents=True, exist_ok=True)
            self._folder = self._stack.enter_context(reaped_folder("fundus-harness-", parent))
            origin = RemoteOrigin(self._server, self._folder)
            for name in self._context.files:
                origin.copy(name, self._folder / name)
        self._context.load_plugins(self._folder)
        self._ready = True


class ClusterServer(ArtifactServer):
    """The artifact server. It also owns the nodes' agents, so that a node that joins gets one."""

    def __init__(self, context: WorkerContext) -> None:
        super().__init__(context)
        self._agents: dict[str, Any] = {}

    def agent(self, node: str) -> Any:
        if node not in self._agents:
            itself = ray.get_runtime_context().current_actor
            self._agents[node] = _start_on(
                node, NodeAgent, self._context, itself, node == this_node()
            )
        return self._agents[node]

    def agents(self) -> list[Any]:
        return list(self._agents.values())


def enter_node(server: Any) -> Path | None:
    """For a worker: its node's folder."""
    agent: Any = ray.get(server.agent.remote(this_node()))
    answer: tuple[Path | None, str] = ray.get(agent.ready.remote())
    folder, problem = answer
    if problem:
        raise FatalError(_advice([f"{_name(this_node())} {problem}."]))
    return folder


@contextmanager
def serving_nodes(context: WorkerContext, pool: Pool) -> Iterator[Any]:
    """Yields the server, once every node that can take a worker has passed its check."""
    server = _start_on(this_node(), ClusterServer, context)
    try:
        nodes = [node for node, has in living_nodes().items() if pool.places([has])]
        problems: list[str] = []
        with _blamed(this_node(), problems):
            agents = ray.get([server.agent.remote(node) for node in nodes])
            for node, answer in zip(nodes, [a.ready.remote() for a in agents], strict=True):
                with _blamed(node, problems):
                    if problem := ray.get(answer)[1]:
                        problems.append(f"{_name(node)} {problem}.")
        if problems:
            raise UserError(_advice(problems))
        yield server
    finally:
        with suppress(RayError):
            agents = ray.get(server.agents.remote(), timeout=SECONDS_TO_LEAVE)
            leaving = [agent.leave.remote() for agent in agents]
            ray.wait(leaving, num_returns=len(leaving), timeout=SECONDS_TO_LEAVE)
        ray.kill(server)


@contextmanager
def _blamed(node: str, problems: list[str]) -> Iterator[None]:
    try:
        yield
    except RayError as error:
        why = str(error).strip().rpartition("\n")[2]
        problems.append(f"{_name(node)} can't run this fundus-harness ({why}).")


def _name(node: str) -> str:
    host = next(one["NodeManagerHostname"] for one in ray.nodes() if one["NodeID"] == node)
    return f"The node {node[:8]} on {host}"


def _advice(problems: list[str]) -> str:
    return "\n".join([*problems, "Install the same packages on every node as on this one."])
