"""Choosing among trials without choosing noise.

A validation part is small, so the best score among many trials is mostly luck. Each choice
therefore has a favourite, known beforehand to be good, which only a clear lead displaces.
"""

import math
from collections.abc import Sequence

import numpy as np

from harness.plugin import TrainJob, Trial, TrialHistory

MOST_MEMBERS = 6


def champion(trials: Sequence[Trial]) -> Trial:
    """The first trial, unless another leads it by more than the luckiest of so many would."""
    favourite, *others = trials
    errors = math.sqrt(2 * math.log(len(others) + 1))

    def lead(trial: Trial) -> float:
        differences = np.subtract(trial.last.resampled, favourite.last.resampled)
        return trial.score - favourite.score - errors * float(np.std(differences))

    return max(trials, key=lead)


def best_heads(history: TrialHistory) -> list[Trial]:
    """The champion among the whole heads on each backbone, and their own champion first."""
    by_backbone: dict[str, list[Trial]] = {}
    whole = [(t, t.recipe) for t in history.found("heads") if t.last.state == "finished"]
    size = max((recipe.image_size for _, recipe in whole), default=0)
    fewest = min((len(recipe.backbone) for _, recipe in whole), default=0)
    for trial, recipe in whole:
        # Smaller images are from a shorter budget. Pairs of backbones cost twice as much.
        if (recipe.image_size, len(recipe.backbone)) == (size, fewest):
            by_backbone.setdefault(repr(recipe.backbone), []).append(trial)
    if not (champions := [champion(trials) for trials in by_backbone.values()]):
        return []
    first = champion(champions)
    return [first, *sorted((t for t in champions if t is not first), key=lambda t: -t.score)]


def members(history: TrialHistory) -> list[Trial]:
    """What ensembles are made of: the fine-tunings, each backbone's head, and the top head."""
    tunings, heads = (
        sorted(history.found(stage), key=lambda trial: -trial.score)
        for stage in ("fine-tuning", "heads")
    )
    chosen = [*tunings[: MOST_MEMBERS - 1], *best_heads(history), *heads[:1]]
    distinct = {trial.last.fit: trial for trial in chosen}
    if len(distinct) < 2:
        distinct |= {trial.last.fit: trial for trial in heads[:2]}
    return list(distinct.values())[:MOST_MEMBERS]


def winner(history: TrialHistory) -> Trial | None:
    """The favourite is the first ensemble of today's members, or else the first member."""
    current = members(history)
    fits = {trial.last.fit for trial in current}
    ensembles = [t for t in history.found("ensemble") if fits >= set(t.members)]
    latest = [trial for trial in ensembles if trial.study == ensembles[-1].study]
    if current and not any(current[0].last.fit in trial.members for trial in latest):
        latest = []  # they are from before a larger budget found a better member
    return champion([*latest, *current]) if current else None


def shortlist(history: TrialHistory) -> list[Trial]:
    """The winner, the members, and each backbone's first head, which often becomes one again."""
    heads = history.found("heads")
    favourites = [t for t in heads if isinstance(t.job, TrainJob) and not t.job.prunable]
    chosen = winner(history)
    return [chosen, *members(history), *favourites] if chosen else []
