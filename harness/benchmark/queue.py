"""A table as a queue of jobs: workers train and predict, and this process publishes."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from harness.benchmark.clock import Clock
from harness.benchmark.entries import RecipeRun
from harness.execution.jobs import Job, Update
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
    """Rows that another command is working on are left undone."""

    def __init__(self, waiting: Sequence[RecipeRun], threads: int) -> None:
        super().__init__()
        self._rows, self._threads = deque(waiting), threads
        self._claims: list[_Claim] = []
        self._jobs: list[Job] = []
        self._ready: deque[int] = deque()
        self._errors: dict[int, str] = {}
        """For each job that has ended: why it failed, or nothing."""

    def take(self) -> tuple[int, Job] | None:
        while self._rows and not self._ready:
            self._claim(self._rows.popleft())
        if not self._ready:
            return None
        number = self._ready.popleft()
        return number, self._jobs[number]

    def put_back(self, number: int) -> None:
        say("  A worker was lost, so its recipe goes to another.")
        self._ready.appendleft(number)

    def record(self, number: int, update: Update) -> None:
        if update.state != "running":
            self._errors[number] = update.error
        for claim in [claim for claim in self._claims if number in claim.jobs]:
            if update.curves:
                member = claim.jobs.index(number)
                claim.work.on_epoch(claim.run, member, claim.since_said, update.curves)
            if update.state == "finished":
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
        say(f"Starting {work.row.label}")
        jobs = [self._number(job) for job in self._members(work)]
        self._claims.append(claim := _Claim(work, work.open(), lock, jobs, Clock()))
        self._settle(claim)

    def _members(self, work: RecipeRun) -> list[Job]:
        parts = work.parts + ["test"] * (not work.session.options.validation_only)
        fold = work.session.fold[0] - 1 if work.session.fold else 0
        job = Job(stage="recipe", seed=work.row.seed, fold=fold, parts=parts, threads=self._threads)
        return [job.model_copy(update={"recipe": recipe}) for recipe in work.entry.recipes]

    def _number(self, job: Job) -> int:
        """Rows that have a member in common share its job."""
        if job not in self._jobs:
            self._ready.append(len(self._jobs))
            self._jobs.append(job)
        return self._jobs.index(job)

    def _settle(self, claim: _Claim) -> None:
        if not self._errors.keys() >= set(claim.jobs):
            return
        if error := next(filter(None, map(self._errors.get, claim.jobs)), None):
            claim.run.close("FAILED", error=error)
            claim.work.fail(error)
        else:
            claim.work.finish(claim.run)
        self._claims = [other for other in self._claims if other is not claim]
        claim.lock.close()
