"""What to try next: heads on stored features, fine-tuning of the best, ensembles, last fits."""

import math
from itertools import combinations

import optuna

from harness.plugin import (
    Choice,
    EnsembleJob,
    Proposal,
    Range,
    Recipe,
    RefitJob,
    SearchState,
    Space,
    Table,
    TrainJob,
    choose,
    key_of,
    labels,
    last_fit,
    opening,
    seed_of,
    suggest,
    without,
)
from harness_plugins.strategies.staged.budget import BudgetAllocator
from harness_plugins.strategies.staged.selection import best_heads, members

MOST_HEAD_TRIALS = 150
FINE_TUNING_EPOCHS = 8
FINE_TUNING_EPOCHS_UNTIMED = 4
ENSEMBLE_TRIALS = 10
LENGTH = ("epochs", "epoch_share")
HEAD_FAILURES, FINE_TUNING_FAILURES = 12, 2
"""After so many in a row, the stage is given up."""


class Stages:
    """The stage that a search is in, and that stage's next trial."""

    def __init__(self, state: SearchState, trials_per_fine_tuning: int) -> None:
        self.state, self.history, self.candidates = state, state.history, state.candidates
        self.trials, self.trials_per_fine_tuning = state.most_trials, trials_per_fine_tuning
        self.time = BudgetAllocator(state)

    def next_trial(self) -> Proposal | None:
        running, pool = self.state.running, self.state.pool
        stages = {trial.job.stage for trial in running}
        if stages <= {"heads"} and self._wants_head_trial():
            return self._head_trial() if len(running) < pool.workers else None
        if "heads" in stages:
            return None
        if stages <= {"fine-tuning"} and self._wants_fine_tuning():
            return self._fine_tuning() if len(running) < pool.fine_tunings else None
        if stages - {"last fit"} or len(running) >= pool.fine_tunings:
            return None
        return (None if running else self._ensemble()) or self._last_fit()

    def _wants_head_trial(self) -> bool:
        most: float = MOST_HEAD_TRIALS
        if self.trials is not None:
            tunings = len(self.history.counted("fine-tuning"))
            most = self.trials - max(self._most_fine_tunings(), tunings)
        count = len(self.history.counted("heads"))
        return not count or (
            count < most
            and self.time.for_heads() > 1
            and not self.history.failing(HEAD_FAILURES, "heads")
        )

    def _head_trial(self) -> Proposal:
        candidates = self.candidates
        study = f"heads {candidates.choices_key}"
        count, openings = self.history.count(study), candidates.openings()

        def propose(trial: optuna.Trial) -> TrainJob:
            # Each backbone gets one whole head, which is never pruned, for the later stages' sake.
            whole = count < (1 if candidates.one_recipe else len(candidates.backbones))
            changes, adjustable = candidates.propose(trial), LENGTH * whole
            return self.state.train_job(candidates.base, changes, *adjustable, prunable=not whole)

        return Proposal(study, propose, openings[count] if count < len(openings) else {})

    def _most_fine_tunings(self) -> float:
        if not self.candidates.fine_tunes:
            return 0
        return math.inf if self.trials is None else self.trials // self.trials_per_fine_tuning

    def _parents(self) -> list[Recipe]:
        return [trial.recipe for trial in best_heads(self.history)]

    def _wants_fine_tuning(self) -> bool:
        done, parents = self.history.counted("fine-tuning"), self._parents()
        if (
            not parents
            or self.history.failing(FINE_TUNING_FAILURES, "fine-tuning")
            or len(done) >= self._most_fine_tunings()
        ):
            return False
        # An epoch costs three passes. A fine-tuning far shorter than the first adds little.
        least = (
            3
            * (self.candidates.pinned_epochs or 1)
            * self.state.plan.predicting(parents[0], "train")
        )
        least += 2 * self.state.plan.predicting(parents[0], "test")
        return self.time.for_fine_tuning() > max([least + 5, *(t.seconds / 3 for t in done[:1])])

    def _fine_tuning(self) -> Proposal:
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

        def propose(trial: optuna.Trial) -> TrainJob:
            tuned = suggest(trial, without(space, self.candidates.pinned))
            adjustable = *LENGTH, "unfreeze", *["image_size"] * (count > 0)
            job = self.state.train_job(usual, tuned, *adjustable)
            job.seed = seed_of(job.seed, count) if count else job.seed  # so that members differ
            return job

        fixed = opening(space, usual, 0) if count < len(parents) else {}
        return Proposal("fine-tuning", propose, fixed)

    def _ensemble(self) -> Proposal | None:
        fits = [trial.members[0] for trial in members(self.history)]
        able = [e for e in self.candidates.ensemblers if (e.component.members or 2) <= len(fits)]
        study = f"ensemble {key_of(fits)}"
        count = self.history.count(study)
        if not able or count >= ENSEMBLE_TRIALS or self.time.for_trials() < 0:
            return None

        def propose(trial: optuna.Trial) -> EnsembleJob:
            ensembler = choose(trial, "ensembler", able)
            if (size := ensembler.members) is None:
                chosen = fits[: trial.suggest_int("members", 2, len(fits))]
            else:
                teams = list(combinations(fits, size))
                chosen = list(
                    teams[trial.suggest_categorical(f"team of {size}", range(len(teams)))]
                )
            seed = self.history.seed
            return EnsembleJob(seed=seed, members=chosen, ensembler=ensembler.spec())

        fixed: Table = {}
        openings = [*range(len(able)), *(i for i, option in enumerate(able) if option.space)]
        if count < len(openings):
            fixed = {"ensembler": labels(able)[openings[count]], "members": len(fits)}
            fixed[f"team of {able[openings[count]].component.members}"] = 0
        return Proposal(study, propose, fixed)

    def _last_fit(self) -> Proposal | None:
        """Train one of the winner's members on, with the validation part too."""
        waiting = self.time.without_last_fit()
        if not waiting or self.time.for_trials() < 1:
            return None
        original = waiting[0]
        recipe = original.recipe
        job = RefitJob(
            seed=original.job.seed,
            original=original.members[0],
            recipe=self.candidates.held(recipe, last_fit(recipe)),
            adjustable=self.candidates.adjustable(LENGTH * (not recipe.frozen)),
        )
        return Proposal("last fit", lambda _: job)
