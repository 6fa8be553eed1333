"""Handing a queue's jobs to workers, through Ray Tune."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any, Self

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from harness.errors import FatalError
from harness.execution.cluster import living_nodes
from harness.execution.context import WorkerContext
from harness.execution.jobs import Queue, Update, record_end
from harness.execution.pool import Pool
from harness.execution.worker import Worker

LIVES = 2
DEATH = "Its worker died twice: it ran out of memory, crashed or hung in native code."


def _update_in(result: dict[str, Any]) -> Update:
    return Update.model_validate_json(result["update"])


class _Scheduler(FIFOScheduler):
    """Stops the jobs that the queue prunes."""

    def __init__(self, dispatcher: "_Dispatcher") -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.dispatcher = dispatcher

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        number, update = self.dispatcher.running[trial.trial_id], _update_in(result)
        return self.STOP if self.dispatcher.queue.prunes(number, update) else self.CONTINUE

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """A free worker gets the newest job.

        Given the oldest, it would displace a worker that is starting for that job. Where jobs end
        more often than a worker takes to start, some would then never get to work.
        """
        trials = reversed(tune_controller.get_trials())
        return next((trial for trial in trials if trial.status == trial.PENDING), None)


class _Dispatcher(Searcher):
    def __init__(self, queue: Queue, pool: Pool, joined: bool) -> None:
        super().__init__()
        self.queue, self.pool, self.joined = queue, pool, joined
        self.running: dict[str, int] = {}
        self.deaths: Counter[int] = Counter()
        self.error: Exception | None = None

    def places(self) -> int:
        """A cluster may lose nodes, and a job's time runs from when it is handed out."""
        if not self.joined:
            return self.pool.workers
        if places := self.pool.places(list(living_nodes().values())):
            return places
        raise FatalError(
            "The cluster has lost every node that could run a trial. The same command resumes."
        )

    def suggest(self, trial_id: str) -> Any:
        if len(self.running) >= self.places():
            return None
        if (taken := self.queue.take()) is None:
            return None if self.running else Searcher.FINISHED
        self.running[trial_id], job = taken
        return {"job": job.model_dump_json()}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        with self._keeping_errors():
            self.queue.record(self.running[trial_id], _update_in(result))

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if (number := self.running.pop(trial_id, None)) is None:
            return  # Tune may report a dead worker twice
        with self._keeping_errors():
            if error or not result:
                self._died(number)
            else:
                record_end(self.queue, number, _update_in(result))

    def save(self, checkpoint_path: str) -> None:
        """The queue keeps its own state."""

    def save_to_dir(self, checkpoint_dir: str, session_str: str = "default") -> None:
        """The queue keeps its own state."""

    def _died(self, number: int) -> None:
        self.deaths[number] += 1
        if self.deaths[number] < LIVES:
            self.queue.put_back(number)
        else:
            self.queue.record(number, Update(state="failed", error=DEATH))

    @contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        """Tune would wrap them, or when it stops a trial swallow them."""
        try:
            yield
        except Exception as error:
            self.error = self.error or error


class _StopOnError(tune.Callback):
    """Stops Tune after an error, or where a job would wait for ever for a lost node."""

    def __init__(self, dispatcher: _Dispatcher) -> None:
        self.dispatcher = dispatcher

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        if self.dispatcher.error:
            raise self.dispatcher.error
        if iteration % 20 == 0:
            self.dispatcher.places()


class _PrivateStaging(tune.Callback):
    """Tune stages results and errors in Ray's folder, which on a cluster is public and lasts."""

    folder: Path | None = None

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.folder = Path(trial.storage.experiment_driver_staging_path)
        self.folder.chmod(0o700)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)


def dispatch(
    queue: Queue, pool: Pool, context: WorkerContext, server: Any, seconds: float | None
) -> None:
    """Run the queue's jobs. Those still running after `seconds` fail."""
    dispatcher = _Dispatcher(queue, pool, joined=server is not None)
    (scratch := context.workspace.cache("ray")).mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=scratch) as storage,
        _PrivateStaging() as staging,
        redirect_stdout(StringIO()),
    ):
        tune.run(
            tune.with_parameters(Worker, context=context, server=server, gpu=pool.gpu),
            name=Path(storage).name,
            search_alg=dispatcher,
            scheduler=_Scheduler(dispatcher),
            callbacks=[_StopOnError(dispatcher), staging],
            num_samples=-1,
            time_budget_s=seconds,
            max_concurrent_trials=pool.workers,
            resources_per_trial=tune.PlacementGroupFactory([pool.resources]),
            reuse_actors=True,
            storage_path=storage,
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )
    for number in dispatcher.running.values():
        queue.record(number, Update(state="failed", error="It overran the budget."))
