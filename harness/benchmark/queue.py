"""A table as a queue of jobs: workers train and predict, and this process publishes."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from harness.benchmark.clock import Clock
from harness.benchmark.entries import RecipeRun
from harness.execution.jobs import TableJob, Update
from harness.storage.locks import is_held, locked
from harness.terminal import say
from harness.tracking.store import Run


@dataclass
class _Claim:
    work: RecipeRun
    run: Run
    lock: ExitStack
    jobs: list[int]
    """One for each member."""
    since_said: Clock


class RecipeQueue(ExitStack):
    """A table's rows as jobs. Those that another command is working on are left undone."""

    def __init__(self, waiting: Sequence[RecipeRun], threads: int) -> None:
        super().__init__()
        self._rows, self._threads = deque(waiting), threads
        self._claims: list[_Claim] = []
        self._jobs: list[TableJob] = []
        self._ready: deque[int] = deque()
        self._ended: dict[int, Update] = {}
        self._count = len(waiting)

    def take(self) -> tuple[int, TableJob] | None:
        while self._rows and not self._ready:
            self._claim(self._rows.popleft())
        if not self._ready:
            return None
        number = self._ready.popleft()
        return number, self._jobs[number]

    def put_back(self, number: int) -> None:
        say("  A worker was lost, so its recipe goes to another.")
        self._ready.appendleft(number)

    def prunes(self, number: int, update: Update) -> bool:
        return False

    def record(self, number: int, update: Update) -> None:
        if update.state != "running":
            self._ended[number] = update
        for claim in [claim for claim in self._claims if number in claim.jobs]:
            if update.curves:
                member = claim.jobs.index(number)
                claim.work.on_epoch(claim.run, member, claim.since_said, update.curves)
            if update.state == "finished" and update.worker:
                claim.run.tag({"harness.worker": update.worker})
            self._settle(claim)

    def _claim(self, work: RecipeRun) -> None:
        if is_held(work.lock):
            return
        lock = self.enter_context(ExitStack())
        lock.enter_context(locked(work.lock))
        if work.look_up():
            lock.close()
            return
        say(f"[{self._count - len(self._rows)}/{self._count}] {work.row.label}")
        jobs = [self._number(job) for job in self._members(work)]
        self._claims.append(claim := _Claim(work, work.open(), lock, jobs, Clock()))
        self._settle(claim)

    def _members(self, work: RecipeRun) -> list[TableJob]:
        parts = work.parts + ["test"] * (not work.session.options.validation_only)
        fold = work.session.fold[0] - 1 if work.session.fold else 0
        job = partial(TableJob, seed=work.row.seed, fold=fold, parts=parts, threads=self._threads)
        return [job(recipe=recipe) for recipe in work.entry.recipes]

    def _number(self, job: TableJob) -> int:
        """Rows that have a member in common share its job."""
        if job not in self._jobs:
            self._ready.append(len(self._jobs))
            self._jobs.append(job)
        return self._jobs.index(job)

    def _settle(self, claim: _Claim) -> None:
        if not self._ended.keys() >= set(claim.jobs):
            return
        ends = [self._ended[number] for number in claim.jobs]
        if error := next((end.error for end in ends if end.error), None):
            claim.run.close("FAILED", error=error)
            claim.work.fail(error)
        else:
            claim.work.finish(claim.run, sum(end.training_seconds for end in ends))
        self._claims = [other for other in self._claims if other is not claim]
        claim.lock.close()
