"""Fine-tunings, which hold out one fold after another, and together use the rest of the time."""

import math
from collections import Counter

import optuna

from harness.plugin import (
    Choice,
    Proposal,
    Range,
    Recipe,
    Space,
    TrainJob,
    features_of,
    seed_of,
    speed_up,
    suggest,
    without,
)
from harness_plugins.strategies.cost_aware.budget import Budget
from harness_plugins.strategies.cost_aware.probes import tried
from harness_plugins.strategies.cost_aware.selection import best_heads, merit

STUDY = "fine-tuning"
FEWEST_EPOCHS, FAIR_EPOCHS, FULL_EPOCHS, UNTIMED_EPOCHS = 1.5, 4, 7, 4
"""Below the fewest, none starts. Below a fair number, it takes more cores, or smaller images."""
MEMBERS = 3
MARGIN = 0.02
"""Features whose probe is within this of the best take turns, so that the members differ."""
FAILURES_IN_A_ROW = 2
PIXELS_AT_ONCE = 8 * 224**2
"""For one forward pass on a CPU, which keeps a fine-tuning within about 2 GB."""


def starts(budget: Budget) -> list[tuple[float, Recipe]]:
    """A fine-tuning for each set of features that has been probed, and that probe's score."""
    history, candidates = budget.history, budget.candidates
    # A head is trained again for each fold, so one that was too slow for its trial is no start.
    quick = [t.recipe for t in best_heads(history) if t.last.epochs >= t.recipe.epochs]
    trained = {features_of(recipe): recipe for recipe in quick if not recipe.solved}
    first = candidates.heads[0].component
    found: dict[str, tuple[float, Recipe]] = {}
    for probe in (trial for trial in tried(budget).values() if trial.members):
        usual = probe.recipe
        if len(usual.backbone) == first.backbones:
            usual = usual.but(head=first)
        head = trained.get(features := features_of(probe.recipe), usual)
        recipe = candidates.held(
            head, {"start_from": head, "epoch_share": 1} | candidates.fine_tuning
        )
        found.setdefault(features, (merit(history, probe), recipe))
    return sorted(found.values(), key=lambda one: -one[0])


def _epochs(budget: Budget, recipe: Recipe, threads: int) -> float:
    """How many fit in the time left."""
    if not budget.state.budget:
        return math.inf
    seconds = budget.for_fine_tuning(recipe.but(flip_at_test=False), threads)
    return seconds * speed_up(threads, budget.pool.threads) / max(budget.costs.epoch(recipe), 1e-3)


def lanes(budget: Budget) -> int:
    """How many should run at once, or 0 if none is to start now.

    Side by side they use the cores better, so they do wherever each still gets far enough.
    """
    state, pool = budget.state, budget.pool
    failing = state.history.failing(FAILURES_IN_A_ROW, "fine-tuning")
    if failing or not (
        budget.fine_tunings_left and state.trials_left and (options := starts(budget))
    ):
        return 0
    cheapest = min((recipe for _, recipe in options), key=budget.costs.epoch)
    pinned = budget.candidates.base.epochs if budget.candidates.pinned_epochs else 0
    running = sum(trial.job.stage == "fine-tuning" for trial in state.running)
    most = int(min(pool.fine_tunings, budget.fine_tunings_left + running))
    for count in range(most, running, -1):
        enough = 1.2 * pinned or (FEWEST_EPOCHS if count == running + 1 else FAIR_EPOCHS)
        if _epochs(budget, cheapest, pool.threads_for(count)) >= enough:
            return count
    return 0


def _closest(budget: Budget, options: list[tuple[float, Recipe]], lanes: int) -> list[Recipe]:
    """Those that probed best, among the ones that would get far enough."""
    threads, pinned = budget.pool.threads_for(lanes), budget.candidates.pinned_epochs
    begun = {features_of(trial.recipe) for trial in budget.history.counted("fine-tuning")}

    def enough(recipe: Recipe) -> float:
        # Larger images are worth their time only if it is not taken from having several members.
        larger = (
            recipe.image_size > budget.candidates.usual_size and features_of(recipe) not in begun
        )
        return max(FAIR_EPOCHS, larger * MEMBERS * FAIR_EPOCHS / lanes)

    fitting = [(score, recipe, _epochs(budget, recipe, threads)) for score, recipe in options]
    fair = [one for one in fitting if one[2] >= (1.2 * pinned if pinned else enough(one[1]))]
    furthest = max(epochs for _, _, epochs in fitting)
    fair = fair or [one for one in fitting if one[2] >= 0.7 * furthest]
    return [recipe for score, recipe, _ in fair if score >= fair[0][0] - MARGIN]


def next_trial(budget: Budget, lanes: int) -> Proposal:
    state, threads = budget.state, budget.pool.threads_for(lanes)
    # A fold on which one failed, as it does where the score is undefined, is passed over.
    counted = state.history.counted("fine-tuning")
    earlier = [t for t in counted if t.last.state != "failed" or t.recipe.validation_fold]
    options = starts(budget)
    close = _closest(budget, options, lanes)
    held_out = Counter(trial.recipe.validation_fold for trial in earlier)
    fold = min(range(state.folds), key=held_out.__getitem__)
    rounds = held_out[fold]
    usual = close[(fold + rounds) % len(close)]  # so that each comes to every fold
    rate = usual.backbone_learning_rate or usual.learning_rate
    space: Space = {
        "epochs": Choice(FULL_EPOCHS, 2 * FULL_EPOCHS, 4 * FULL_EPOCHS),
        "backbone_learning_rate": Range(rate / 3, rate * 2, log=True),
        "unfreeze": Choice(*dict.fromkeys([usual.unfreeze, 1.0, 0.4])),
        "drop_tokens": Choice(*dict.fromkeys([usual.drop_tokens, 0.5])),
    }
    if not state.budget:
        space = without(space, ["epochs"])

    def define(trial: optuna.Trial) -> TrainJob:
        # Every fold gets the usual settings before TPE varies them.
        varies = rounds >= len(close) and usual.unfreeze
        tuned = suggest(trial, without(space, budget.candidates.pinned)) if varies else {}
        start = usual.start_from and usual.start_from.but(validation_fold=fold)
        changes = {"epochs": FULL_EPOCHS if state.budget else UNTIMED_EPOCHS, **tuned}
        changes |= {"validation_fold": fold, "start_from": start}
        if not budget.pool.gpu:
            changes["micro_batch"] = max(1, PIXELS_AT_ONCE // usual.image_size**2)
        job = _fitted(budget, budget.candidates.held(usual, changes), threads)
        job.seed, job.threads = seed_of(job.seed, rounds) if rounds else job.seed, threads
        return job

    return Proposal(f"{STUDY} {rate} {usual.unfreeze} {usual.drop_tokens}", define)


def _fitted(budget: Budget, recipe: Recipe, threads: int) -> TrainJob:
    """The recipe's job. The time left is cut into equal turns, and its epochs fill one of them."""
    state = budget.state
    if not state.budget or budget.candidates.pinned_epochs:
        return state.train_job(recipe, {})
    fitting = _epochs(budget, recipe, threads)
    if fitting < FAIR_EPOCHS:  # then mirroring at test is worth less than its time
        recipe = budget.candidates.held(recipe, {"flip_at_test": False})
    turns = max(1, min(budget.fine_tunings_left, round(fitting / recipe.epochs)))
    seconds = budget.for_fine_tuning(recipe, threads) / turns
    if "epoch_share" in budget.candidates.pinned:  # it can't be paced, so its epochs must fit
        return state.train_job(recipe, {"epochs": max(1, min(recipe.epochs, int(fitting / 1.3)))})
    # Rather too many than too few, since pacing shortens them. Three let the image size rise.
    epochs = max(3, math.ceil(min(1.15 * fitting / turns, 3 * recipe.epochs)))
    return state.train_job(recipe, {"epochs": epochs}, seconds=seconds, paced=True)
