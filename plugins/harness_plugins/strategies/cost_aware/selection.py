"""Choosing among trials without choosing noise.

The best score among many trials is partly luck. Each choice therefore has a favourite, known
beforehand to be good, which only a clear lead displaces.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from harness.plugin import Trial, TrialHistory, features_of, key_of

MOST_FROZEN_MEMBERS = 5
MARGIN = 0.04
"""A frozen model whose score is further below the best is not worth predicting with."""


def champion(trials: Sequence[Trial]) -> Trial:
    """The first trial, unless another leads it by more than the luckiest of so many would.

    They must have held out the same images.
    """
    if len(trials) == 1:
        return trials[0]
    favourite, errors = np.array(trials[0].last.out_of_fold), math.sqrt(2 * math.log(len(trials)))

    def lead(trial: Trial) -> float:
        difference, *resampled = trial.last.out_of_fold - favourite
        return float(difference - errors * np.std(resampled))

    return max(trials, key=lead)


def champions(trials: Iterable[Trial], rivals: Callable[[Trial], Hashable]) -> list[Trial]:
    """The champion of each set of trials for which `rivals` gives one value."""
    sets: dict[Hashable, list[Trial]] = {}
    for trial in trials:
        sets.setdefault(rivals(trial), []).append(trial)
    return [champion(own) for own in sets.values()]


def best_heads(history: TrialHistory) -> list[Trial]:
    """On each set of features, the best solved head and the best trained one."""
    found = history.found("heads")
    whole = [trial for trial in found if trial.last.state == "finished"] or found
    return champions(whole, _rivals)


def _rivals(head: Trial) -> Hashable:
    """A head on two backbones is a rival of those on the first of them."""
    return head.recipe.solved, features_of(head.recipe, first_only=True)


def cross_validated(history: TrialHistory, trial: Trial) -> Trial | None:
    """The trial that cross-validates this one's recipe, whether it has ended or not."""
    started = history.counted("cross-validation")
    return next((one for one in started if one.recipe == trial.recipe), None)


def merit(history: TrialHistory, trial: Trial) -> float:
    """A head's score on all the folds if it has one, and otherwise on the validation part."""
    wider = cross_validated(history, trial)
    return (wider if wider and wider.members else trial).last.out_of_fold[0]


def frozen_members(history: TrialHistory) -> list[Trial]:
    """The best heads, the best first. Once any is cross-validated, only such ones count."""
    heads = champions(history.found("cross-validation"), _rivals) or best_heads(history)
    ranked = sorted(heads, key=lambda trial: -trial.last.out_of_fold[0])
    close = [t for t in ranked if t.last.out_of_fold[0] >= ranked[0].last.out_of_fold[0] - MARGIN]
    if len(ranked) == 1 and not fine_tuned_members(history):  # an ensemble needs a second
        others = [trial for trial in history.found("heads") if trial.recipe != ranked[0].recipe]
        return ranked + sorted(others, key=lambda trial: -trial.score)[:1]
    return (close if len(close) > 1 else ranked[:2])[:MOST_FROZEN_MEMBERS]


def _place(tuning: Trial) -> Hashable:
    return tuning.recipe.validation_fold, features_of(tuning.recipe)


def fine_tuned_members(history: TrialHistory) -> list[Trial]:
    """For each backbone and size, the best that holds out each fold. One must hold out fold 0."""
    best = champions(history.found("fine-tuning"), _place)
    return best if any(trial.recipe.validation_fold == 0 for trial in best) else []


def groups(history: TrialHistory) -> list[list[str]]:
    """What an ensemble joins: the fine-tunings as one group, and each frozen member."""
    tuned = [trial.members[0] for trial in fine_tuned_members(history)]
    return [tuned] * bool(tuned) + [trial.members for trial in frozen_members(history)]


def ensemble_study(history: TrialHistory) -> str:
    return f"ensemble {key_of(groups(history))}"


def shortlist(history: TrialHistory) -> list[Trial]:
    """The winner, all that may become members, and the heads that fine-tunings start from."""
    tuned, frozen = fine_tuned_members(history), frozen_members(history)
    alone = [trial for trial in tuned if trial.recipe.validation_fold == 0]
    # Only ensembles of today's members count: a larger limit may have found others since.
    if latest := [t for t in history.found("ensemble") if t.study == ensemble_study(history)]:
        winner = [champion([t for t in latest if t.last.images == latest[0].last.images])]
    else:
        winner = sorted([*alone, *frozen[:1]], key=lambda trial: -trial.score)[:1]
    tunings = history.found("fine-tuning")
    favourites = {_place(trial): trial for trial in reversed(tunings)}.values()
    return [*winner, *champions(tunings, _place), *favourites, *frozen, *best_heads(history)]
