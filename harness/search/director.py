"""What to try next: heads on stored features, then fine-tuning of the best, then ensembles."""

import math
from dataclasses import dataclass
from itertools import combinations

import optuna

from harness.config.benchmark import Table
from harness.config.recipe import Recipe
from harness.config.resolve import override
from harness.interfaces.space import Choice, Range, Space
from harness.running.clock import Clock
from harness.search.cluster import Pool
from harness.search.jobs import Job, Stage
from harness.search.journal import Journal, Trial
from harness.search.plan import Plan
from harness.search.space import Candidates, choose, labels, opening, suggest, tune
from harness.stores.keys import key_of

HEADS_SHARE = 0.25
"""Of the budget."""
MOST_HEAD_TRIALS = 150
LONGEST_HEAD_TRIAL = 1 / 20
"""Of all the workers' time for heads."""
TRIALS_PER_FINE_TUNING = 20
FINE_TUNING_EPOCHS = 12
FINE_TUNING_EPOCHS_UNTIMED = 4
ENSEMBLE_TRIALS = 12
ENSEMBLE_POOL = 6
CLOSING_SECONDS = 8
"""Stopping Ray, and scoring and logging the winner, apart from its passes over the test images."""
ENSEMBLE_SECONDS = 6


@dataclass
class Director:
    journal: Journal
    candidates: Candidates
    fine_tuning: Table
    """The settings that turn a head trial's recipe into a fine-tuning."""
    fine_tuning_pinned: Table
    plan: Plan
    pool: Pool
    clock: Clock
    trials: int | None
    """How many may train in all."""
    seed: int
    images: dict[str, int]
    """In each part."""

    def next_trial(self, running: list[Trial]) -> Trial | None:
        """None means wait for those that are running; if none is, the search is over."""
        stages = {trial.job.stage for trial in running}
        if stages <= {"heads"} and self._wants_head_trial():
            return self._head_trial() if len(running) < self.pool.workers else None
        if "heads" in stages:
            return None
        if stages <= {"fine-tuning"} and self._wants_fine_tuning():
            return self._fine_tuning() if len(running) < self.pool.fine_tunings else None
        return None if running else self._ensemble()

    def allowance(self, job: Job) -> float | None:
        """The seconds that a trial may take if it starts now."""
        if self.plan.budget is None or job.recipe is None:
            return None
        if job.stage == "fine-tuning":
            return self._left() - self._passes(job.recipe, "test")
        longest = LONGEST_HEAD_TRIAL * HEADS_SHARE * self.plan.budget * self.pool.workers
        if self.candidates.one_recipe or not job.prunable:
            longest *= 3
        return min(longest, self._left())

    def _left(self) -> float:
        """Seconds for training, once the ensemble and the test predictions have theirs."""
        if self.plan.budget is None:
            return math.inf
        return self.closing_time() - ENSEMBLE_SECONDS - self.clock.elapsed

    def closing_time(self) -> float:
        """When the last trial must end."""
        tuned = [trial.job.recipe for trial in self._members() if trial.job.stage == "fine-tuning"]
        passes = sum(self._passes(recipe, "test") for recipe in tuned if recipe)
        passes += self.images["test"] * sum(self.plan.cost.values())
        return (self.plan.budget or math.inf) - CLOSING_SECONDS - passes

    def _passes(self, recipe: Recipe, part: str) -> float:
        cost = sum(self.plan.cost.get(backbone.title, 0) for backbone in recipe.backbone)
        return self.images[part] * cost * (1 + recipe.flip_at_test)

    def _job(self, stage: Stage, **fields: object) -> Job:
        threads = self.pool.fine_tuning_threads if stage == "fine-tuning" else self.pool.threads
        return Job.model_validate({"stage": stage, "seed": self.seed, "threads": threads, **fields})

    # Heads

    def _wants_head_trial(self) -> bool:
        heads = self.journal.of("heads")
        if not heads:
            return True
        if self.trials is not None:
            tunings = max(self._most_fine_tunings(), len(self.journal.of("fine-tuning")))
            if len(heads) >= self.trials - tunings:
                return False
        elif len(heads) >= MOST_HEAD_TRIALS:
            return False
        if self.plan.budget is None:
            return True
        spent = sum(trial.seconds for trial in heads) / self.pool.workers
        return self._left() > 1 and spent < HEADS_SHARE * self.plan.budget

    def _head_trial(self) -> Trial:
        study = f"heads {key_of(self.plan.backbones, self.plan.image_size, self.plan.views)}"
        count, openings = self.journal.count(study), self.candidates.openings()
        # Each backbone keeps one finished head, whatever ASHA thinks, for the ensemble's sake.
        anchor = count < (1 if self.candidates.one_recipe else len(self.candidates.backbones))

        def propose(trial: optuna.Trial) -> Job:
            return self._job("heads", recipe=self.candidates.propose(trial), prunable=not anchor)

        return self.journal.ask(study, propose, openings[count] if count < len(openings) else {})

    # Fine-tuning

    def _most_fine_tunings(self) -> float:
        if self.fine_tuning_pinned.get("unfreeze") == 0:
            return 0
        return math.inf if self.trials is None else self.trials // TRIALS_PER_FINE_TUNING

    def _parents(self) -> list[Recipe]:
        """The best whole head trial on each backbone, best first."""
        best: dict[object, Recipe] = {}
        for trial in self.journal.ranked("heads"):
            recipe = trial.job.recipe
            if recipe and trial.last.state == "finished":
                best.setdefault(recipe.backbone, recipe)
        fewest = min((len(recipe.backbone) for recipe in best.values()), default=0)
        return [recipe for recipe in best.values() if len(recipe.backbone) == fewest]

    def _wants_fine_tuning(self) -> bool:
        done, parents = self.journal.of("fine-tuning"), self._parents()
        failed_twice = [trial.last.state for trial in done[-2:]] == ["failed"] * 2
        if not parents or failed_twice or len(done) >= self._most_fine_tunings():
            return False
        # Two epochs cost five passes or more. A fine-tuning far shorter than the first adds little.
        least = 5 * self._passes(parents[0], "train") + 2 * self._passes(parents[0], "test")
        return self._left() > max([least + 5, *(trial.seconds / 2 for trial in done[:1])])

    def _fine_tuning(self) -> Trial:
        parents, count = self._parents(), len(self.journal.of("fine-tuning"))
        parent = parents[count if count < len(parents) else 0]
        epochs = FINE_TUNING_EPOCHS_UNTIMED if self.plan.budget is None else FINE_TUNING_EPOCHS
        usual = parent.but(start_from=parent, epochs=epochs, **self.fine_tuning)
        rate = usual.backbone_learning_rate or usual.learning_rate
        space: Space = {
            "backbone_learning_rate": Range(rate / 4, rate * 4, log=True),
            "unfreeze": Choice(*dict.fromkeys([usual.unfreeze, 1.0, 0.4])),
        }

        def propose(trial: optuna.Trial) -> Job:
            recipe = usual.but(**suggest(trial, space, self.fine_tuning_pinned))
            return self._job(
                "fine-tuning",
                recipe=override(recipe, self.fine_tuning_pinned),
                fit_epochs_to_time="epochs" not in self.fine_tuning_pinned,
            )

        fixed = opening(space, usual, 0) if count < len(parents) else {}
        return self.journal.ask("fine-tuning", propose, fixed)

    # Ensembles

    def _members(self) -> list[Trial]:
        """The best trial of each kind, so that they differ, and then the next best; best first."""
        ranked = self.journal.ranked("heads", "fine-tuning")
        kinds: dict[object, Trial] = {}
        for trial in ranked:
            assert trial.job.recipe
            kinds.setdefault((trial.job.stage, trial.job.recipe.backbone[0]), trial)
        distinct = {trial.members[0]: trial for trial in [*kinds.values(), *ranked]}
        return sorted(list(distinct.values())[:ENSEMBLE_POOL], key=lambda trial: -trial.score)

    def _ensemble(self) -> Trial | None:
        members = [trial.members[0] for trial in self._members()]
        ensemblers = [e for e in self.candidates.ensemblers if (e.members or 2) <= len(members)]
        study = f"ensemble {key_of(members)}"
        count = self.journal.count(study)
        if not ensemblers or count >= ENSEMBLE_TRIALS or self.clock.elapsed > self.closing_time():
            return None

        def propose(trial: optuna.Trial) -> Job:
            ensembler = tune(trial, choose(trial, "ensembler", ensemblers), {})
            if ensembler.members is None:
                chosen = members[: trial.suggest_int("members", 2, len(members))]
            else:
                teams = list(combinations(members, ensembler.members))
                places = range(len(teams))
                chosen = list(
                    teams[trial.suggest_categorical(f"team of {ensembler.members}", places)]
                )
            return self._job("ensemble", members=chosen, ensembler=ensembler.spec())

        fixed: Table = {}
        if count < len(ensemblers):
            fixed = {"ensembler": labels(ensemblers)[count], "members": len(members)}
            fixed[f"team of {ensemblers[count].members}"] = 0
        return self.journal.ask(study, propose, fixed)
