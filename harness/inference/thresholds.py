"""From probabilities to decisions, at thresholds fitted on the validation part."""

import re
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy.special import betaincinv

from harness.errors import UserError
from harness.interfaces.task import Array, Task
from harness.training.manifest import Evidence

DEFAULT_THRESHOLD = 0.5
"""The threshold where the validation part lacks positives or negatives."""


class Rate(BaseModel):
    """A rate such as the sensitivity, with its 95% interval."""

    value: float
    interval: tuple[float, float]


class Threshold(BaseModel):
    """The probability at or above which a decision is yes, and the rates on the test part."""

    question: str
    threshold: float
    validation_positives: int
    fitted: bool
    sensitivity: Rate | None = None
    specificity: Rate | None = None
    ppv: Rate | None = None
    npv: Rate | None = None


class Rule(NamedTuple):
    """A rule for choosing thresholds, as `--threshold` gives it: best F1, or a target rate."""

    figure: str
    target: float

    @classmethod
    def parse(cls, text: str) -> "Rule":
        if text.strip().lower() == "f1":
            return cls("f1", 1)
        found = re.fullmatch(r"\s*(sensitivity|specificity)\s*=\s*(0?\.\d+|1(\.0*)?)\s*", text)
        if not found or not float(found[2]):
            raise UserError(
                f"A threshold is f1, or a target such as sensitivity=0.95 or specificity=0.9; "
                f"got {text!r}."
            )
        return cls(found[1], float(found[2]))

    def fit(self, positives: Array, negatives: Array) -> float:
        """The threshold, given the probabilities of the positive and of the negative images.

        It lies midway between two neighbouring probabilities.
        """
        seen = np.unique(np.concatenate([positives, negatives]).astype(np.float64))
        cuts = np.concatenate([[0], (seen[1:] + seen[:-1]) / 2, [(seen[-1] + 1) / 2 + 1e-9]])
        missed, cleared = (np.searchsorted(np.sort(p), cuts) for p in (positives, negatives))
        tp, fp = len(positives) - missed, len(negatives) - cleared
        if self.figure == "sensitivity":
            return float(cuts[tp / len(positives) >= self.target][-1])
        if self.figure == "specificity":
            return float(cuts[cleared / len(negatives) >= self.target][0])
        return float(cuts[np.argmax(2 * tp / (2 * tp + fp + missed))])


def questions(task: Task, values: Array) -> dict[str, Array]:
    """The yes-or-no questions of a task, each with its column of targets or probabilities."""
    if task.kind == "ordinal":
        at_least = np.cumsum(values[:, ::-1], axis=1)[:, ::-1]
        return {f"{name} or worse": at_least[:, i] for i, name in enumerate(task.labels) if i}
    return {name: values[:, i] for i, name in enumerate(task.labels) if i or not task.binary}


def fit_thresholds(
    task: Task, rule: Rule, validation: Evidence, test: Evidence | None
) -> list[Threshold]:
    thresholds = []
    for question, probabilities in questions(task, validation.probabilities).items():
        targets = questions(task, validation.targets)[question]
        positives, negatives = probabilities[targets == 1], probabilities[targets == 0]
        fitted = bool(len(positives) and len(negatives))
        cut = rule.fit(positives, negatives) if fitted else DEFAULT_THRESHOLD
        thresholds.append(
            Threshold(
                question=question,
                threshold=cut,
                validation_positives=len(positives),
                fitted=fitted,
                **(_rates(task, question, cut, test) if test else {}),
            )
        )
    return thresholds


def _rates(task: Task, question: str, cut: float, test: Evidence) -> dict[str, Rate | None]:
    targets = questions(task, test.targets)[question]
    decisions = questions(task, test.probabilities.astype(np.float64))[question] >= cut
    known = ~np.isnan(targets)
    among = {
        "sensitivity": targets == 1,
        "specificity": targets == 0,
        "ppv": decisions & known,
        "npv": ~decisions & known,
    }
    correct = decisions == targets
    return {name: _rate(correct[rows], test.groups[rows]) for name, rows in among.items()}


def _rate(correct: Array, groups: Array) -> Rate | None:
    """The share that is correct, with a Clopper-Pearson interval that counts each patient once.

    A bootstrap would call 3 out of 3 certain.
    """
    if not len(correct):
        return None
    count, share = len(np.unique(groups)), float(correct.mean())
    hits, misses = share * count, (1 - share) * count
    low = betaincinv(hits, misses + 1, 0.025) if hits else 0
    high = betaincinv(hits + 1, misses, 0.975) if misses else 1
    return Rate(value=share, interval=(low, high))
