"""What to try next: heads on stored features, fine-tuning of the best, ensembles, last fits."""

import math
from dataclasses import dataclass
from itertools import combinations

import optuna

from harness.config.benchmark import Table
from harness.config.recipe import Recipe
from harness.execution.jobs import Job, Stage, Update
from harness.execution.pool import Pool
from harness.interfaces.space import Choice, Range, Space
from harness.search.budget import BudgetAllocator
from harness.search.candidates import Candidates, last_fit
from harness.search.history import Trial, TrialHistory
from harness.search.selection import best_heads, members
from harness.search.space import choose, labels, opening, suggest, without
from harness.storage.keys import key_of, seed_of

MOST_HEAD_TRIALS = 150
TRIALS_PER_FINE_TUNING = 20
FINE_TUNING_EPOCHS = 8
FINE_TUNING_EPOCHS_UNTIMED = 4
ENSEMBLE_TRIALS = 10
LENGTH = ("epochs", "epoch_share")
FAILURES_IN_A_ROW = {"heads": 12, "fine-tuning": 2}
"""After so many, a stage is given up."""


@dataclass(frozen=True)
class Director:
    history: TrialHistory
    candidates: Candidates
    time: BudgetAllocator
    pool: Pool
    trials: int | None
    """How many may train in all."""

    def next_trial(self, running: list[Trial]) -> Trial | None:
        """None means wait for those that are running; if none is, the search is over."""
        stages = {trial.job.stage for trial in running}
        if stages <= {"heads"} and self._wants_head_trial():
            return self._head_trial() if len(running) < self.pool.workers else None
        if "heads" in stages:
            return None
        if stages <= {"fine-tuning"} and self._wants_fine_tuning():
            return self._fine_tuning() if len(running) < self.pool.fine_tunings else None
        if stages - {"last fit"} or len(running) >= self.pool.fine_tunings:
            return None
        return (None if running else self._ensemble()) or self._last_fit()

    def equip(self, job: Job) -> None:
        """Give a trial that starts now its threads and its time."""
        tuning = job.stage in ("fine-tuning", "last fit")
        job.threads = self.pool.fine_tuning_threads if tuning else self.pool.threads
        self.time.allow(job)

    def outcome(self, job: Job, update: Update) -> Update:
        """A trial that ran out of time competes as it is, but not if its epochs were pinned."""
        if update.state != "cut short" or self.candidates.pinned_epochs is None:
            return update
        why = "The pinned epochs don't fit in the time. Give a larger --budget, or fewer epochs."
        news: Table = {"state": "pruned"} if job.prunable else {"state": "failed", "error": why}
        return update.model_copy(update=news | {"curves": update.curves[:-1]})

    def _job(self, stage: Stage, start: Recipe, changes: Table, *adjustable: str) -> Job:
        """Every job that trains is made here, so that pinned settings hold in all of them."""
        recipe, free = self.candidates.held(start, changes), self.candidates.adjustable(adjustable)
        return Job(stage=stage, seed=self.history.seed, recipe=recipe, adjustable=free)

    def _hopeless(self, stage: Stage) -> bool:
        ended = [t.last.state for t in self.history.counted(stage) if t.last.state != "running"]
        return ended[-FAILURES_IN_A_ROW[stage] :] == ["failed"] * FAILURES_IN_A_ROW[stage]

    def _wants_head_trial(self) -> bool:
        most: float = MOST_HEAD_TRIALS
        if self.trials is not None:
            tunings = len(self.history.counted("fine-tuning"))
            most = self.trials - max(self._most_fine_tunings(), tunings)
        count = len(self.history.counted("heads"))
        return not count or (
            count < most and self.time.for_heads() > 1 and not self._hopeless("heads")
        )

    def _head_trial(self) -> Trial:
        candidates = self.candidates
        choices = labels(candidates.backbones), candidates.variants, candidates.base.image_size
        study = f"heads {key_of(*choices)}"
        count, openings = self.history.count(study), candidates.openings()

        def propose(trial: optuna.Trial) -> Job:
            # Each backbone gets one whole head, whatever ASHA thinks, for the later stages' sake.
            whole = count < (1 if candidates.one_recipe else len(candidates.backbones))
            job = self._job("heads", candidates.base, candidates.propose(trial), *LENGTH * whole)
            job.prunable = not whole
            return job

        return self.history.ask(study, propose, openings[count] if count < len(openings) else {})

    def _most_fine_tunings(self) -> float:
        if not self.candidates.fine_tunes:
            return 0
        return math.inf if self.trials is None else self.trials // TRIALS_PER_FINE_TUNING

    def _parents(self) -> list[Recipe]:
        return [trial.job.recipe for trial in best_heads(self.history) if trial.job.recipe]

    def _wants_fine_tuning(self) -> bool:
        done, parents = self.history.counted("fine-tuning"), self._parents()
        if not parents or self._hopeless("fine-tuning") or len(done) >= self._most_fine_tunings():
            return False
        # An epoch costs three passes. A fine-tuning far shorter than the first adds little.
        least = 3 * (self.candidates.pinned_epochs or 1) * self.time.passes(parents[0], "train")
        least += 2 * self.time.passes(parents[0], "test")
        return self.time.for_fine_tuning() > max([least + 5, *(t.seconds / 3 for t in done[:1])])

    def _fine_tuning(self) -> Trial:
        """The best head at its size, then on larger images; the next backbone; variations."""
        parents, count = self._parents(), len(self.history.counted("fine-tuning"))
        parents = [parents[0], *parents[:2]]
        parent = parents[count if count < len(parents) else 0]
        epochs = FINE_TUNING_EPOCHS if self.time.plan.budget else FINE_TUNING_EPOCHS_UNTIMED
        changes = {"start_from": parent, "epochs": epochs, "epoch_share": 1}
        usual = self.candidates.held(parent, changes | self.candidates.fine_tuning)
        rate = usual.backbone_learning_rate or usual.learning_rate
        space: Space = {
            "backbone_learning_rate": Range(rate / 2, rate * 2, log=True),
            "unfreeze": Choice(*dict.fromkeys([usual.unfreeze, 1.0, 0.4])),
            "drop_tokens": Choice(*dict.fromkeys([usual.drop_tokens, 0.5])),
        }

        def propose(trial: optuna.Trial) -> Job:
            tuned = suggest(trial, without(space, self.candidates.pinned))
            adjustable = *LENGTH, "unfreeze", *["image_size"] * (count > 0)
            job = self._job("fine-tuning", usual, tuned, *adjustable)
            job.seed = seed_of(job.seed, count) if count else job.seed  # so that members differ
            return job

        fixed = opening(space, usual, 0) if count < len(parents) else {}
        return self.history.ask("fine-tuning", propose, fixed)

    def _ensemble(self) -> Trial | None:
        fits = [trial.members[0] for trial in members(self.history)]
        able = [e for e in self.candidates.ensemblers if (e.component.members or 2) <= len(fits)]
        study = f"ensemble {key_of(fits)}"
        count = self.history.count(study)
        if not able or count >= ENSEMBLE_TRIALS or self.time.for_trials() < 0:
            return None

        def propose(trial: optuna.Trial) -> Job:
            ensembler = choose(trial, "ensembler", able)
            if (size := ensembler.members) is None:
                chosen = fits[: trial.suggest_int("members", 2, len(fits))]
            else:
                teams = list(combinations(fits, size))
                chosen = list(
                    teams[trial.suggest_categorical(f"team of {size}", range(len(teams)))]
                )
            seed = self.history.seed
            return Job(stage="ensemble", seed=seed, members=chosen, ensembler=ensembler.spec())

        fixed: Table = {}
        openings = [*range(len(able)), *(i for i, option in enumerate(able) if option.space)]
        if count < len(openings):
            fixed = {"ensembler": labels(able)[openings[count]], "members": len(fits)}
            fixed[f"team of {able[openings[count]].component.members}"] = 0
        return self.history.ask(study, propose, fixed)

    def _last_fit(self) -> Trial | None:
        """Train one of the winner's members on, with the validation part too."""
        waiting = self.time.without_last_fit()
        if not waiting or self.time.for_trials() < 1:
            return None
        pilot = waiting[0].job.recipe
        assert pilot
        job = self._job("last fit", pilot, last_fit(pilot), *LENGTH * (not pilot.frozen))
        job.seed, job.members = waiting[0].job.seed, waiting[0].members
        return self.history.ask("last fit", lambda _: job, {})
