"""Choosing among trials without choosing noise.

A validation part is small, so the best score among many trials is mostly luck. Each choice
therefore has a favourite, known beforehand to be good, which only a clear lead displaces.
"""

import math
from collections.abc import Sequence

import numpy as np

from harness.search.history import Trial, TrialHistory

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
    whole = [(t, t.job.recipe) for t in history.found("heads") if t.last.state == "finished"]
    size = max((recipe.image_size for _, recipe in whole if recipe), default=0)
    fewest = min((len(recipe.backbone) for _, recipe in whole if recipe), default=0)
    for trial, recipe in whole:
        # Smaller images are from a shorter budget. Pairs of backbones cost twice as much.
        if recipe and (recipe.image_size, len(recipe.backbone)) == (size, fewest):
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


def top(history: TrialHistory, only_fine_tunings: bool) -> Trial | None:
    """The best score of the last stage. With no favourite, every value of --vary fares alike."""
    heads = [] if only_fine_tunings else history.found("heads")
    found = history.found("ensemble") or heads + history.found("fine-tuning")
    return max(found, key=lambda trial: trial.score, default=None)


def winner(history: TrialHistory) -> Trial | None:
    """The favourite is the first ensemble of today's members, or else the first member."""
    current = members(history)
    fits = {trial.last.fit for trial in current}
    ensembles = [t for t in history.found("ensemble") if fits >= set(t.members)]
    latest = [trial for trial in ensembles if trial.study == ensembles[-1].study]
    if current and not any(current[0].last.fit in trial.members for trial in latest):
        latest = []  # they are from before a larger budget found a better member
    return champion([*latest, *current]) if current else None


def final_members(history: TrialHistory, trial: Trial) -> list[str]:
    """A trial's members, with each one's last fit in its place if that finished."""
    finished = [t for t in history.found("last fit") if t.last.state == "finished"]
    last_fits = {t.job.members[0]: t.members[0] for t in finished}
    return [last_fits.get(member, member) for member in trial.members]


def useful_fits(history: TrialHistory) -> set[str]:
    """Those whose weights are kept. One that becomes a member after all is trained again."""
    favourites = [trial for trial in history.found("heads") if not trial.job.prunable]
    useful = [*members(history), *favourites]  # a favourite often comes back
    return {fit for trial in useful for fit in (*trial.members, *final_members(history, trial))}
