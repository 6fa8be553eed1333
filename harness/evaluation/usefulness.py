"""Warnings for a model that is no better than chance, or predicts the same for every image."""

import numpy as np
import pandas as pd

from harness.errors import first_few
from harness.interfaces.outcomes import Outcomes, safe_ratio
from harness.interfaces.task import Array

CRITICAL_Z = 1.96
"""A model beats chance if its AUCs are more than this many standard errors above it."""


def warnings_of(outcomes: Outcomes, groups: Array) -> list[str]:
    warnings = []
    if np.isfinite(outcomes.auc[0]).any() and not _beats_chance(outcomes, groups):
        warnings.append("no better than chance, as far as these images can show")
    decisions = outcomes.decisions
    if len(decisions) > 1 and (decisions == decisions[0]).all():
        said = [label for label, yes in zip(outcomes.task.labels, decisions[0], strict=True) if yes]
        warnings.append(f"predicts {first_few(said) or 'no label'} for every image")
    return warnings


def _beats_chance(outcomes: Outcomes, groups: Array) -> bool:
    """Whether the labels' AUCs are above what shuffling the predictions among the images gives.

    Their sum is linear in the ranks, so its variance over all shuffles has a closed form.
    """
    targets = pd.DataFrame(outcomes.targets, dtype=float)
    ranks = pd.DataFrame(outcomes.scores).where(targets.notna()).rank()
    pairs = ((targets == 1).sum() * (targets == 0).sum()).to_numpy()
    # Both are [images, labels]. Their product sums to each label's AUC less a half.
    truth = np.nan_to_num(safe_ratio((targets - targets.mean()).to_numpy(), pairs))
    said = (ranks - ranks.mean()).fillna(0).to_numpy()
    variance = np.sum((truth.T @ truth) * (said.T @ said)) / (len(truth) - 1)
    sizes = np.unique(groups, return_counts=True)[1]  # a patient's images may all say the same
    variance *= (sizes @ sizes) / sizes.sum()
    return bool(np.sum(truth * said) > CRITICAL_Z * np.sqrt(variance))
