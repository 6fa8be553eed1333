"""Imagined patients and models, whose true figures are known."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from harness.evaluation.scoring import Scorer
from harness.interfaces.task import Array, Task, TaskKind
from harness_plugins.metrics import Confusion, Grading, ModelScore, Ranking

SHARED = 0.5
"""The share of a model's noise that all models have on that image."""


@dataclass(frozen=True)
class Population:
    kind: TaskKind
    frequencies: tuple[float, ...]
    skill: float
    """How many standard deviations a label's positives lie above its negatives, on average."""
    eyes: int = 1
    """Images of each patient. They have the same labels, and half of their noise in common."""

    @property
    def scorer(self) -> Scorer:
        task = Task(self.kind, tuple(map(str, range(len(self.frequencies)))))
        if self.kind == "multi-label":
            return Scorer(task, (ModelScore(screening="0"), Ranking()), "model_score")
        if self.kind == "ordinal":
            return Scorer(task, (Grading(referable_from=2), Confusion(), Ranking()), "kappa")
        return Scorer(task, (Confusion(), Ranking()), "macro_auc")

    def draw(
        self, images: int, models: int, rng: np.random.Generator
    ) -> tuple[Array, list[Array], Array]:
        """Targets, the probabilities of equally good models, and each image's patient."""
        prior, patients = np.array(self.frequencies), np.arange(images) // self.eyes
        count, width = patients[-1] + 1, len(prior)
        if self.kind == "multi-label":
            targets = (rng.random((count, width)) < prior)[patients].astype(float)
        else:
            prior = prior / prior.sum()
            targets = np.eye(width)[rng.choice(width, count, p=prior)][patients]

        def noise() -> Array:
            return (
                rng.normal(size=(count, width))[patients] + rng.normal(size=targets.shape)
            ) / 2**0.5

        common = SHARED**0.5 * noise()
        noises = (common + (1 - SHARED) ** 0.5 * noise() for _ in range(models))
        return targets, [self._model(targets, prior, own) for own in noises], patients

    def _model(self, targets: Array, prior: Array, noise: Array) -> Array:
        if self.kind == "ordinal":
            grades = np.arange(len(prior))
            seen = targets @ grades + noise[:, 0] * 1.5 / self.skill
            fit = -(((seen[:, None] - grades) * self.skill / 1.5) ** 2) / 2
            return softmax(fit + np.log(prior), axis=1)
        skills = self.skill * (1 + 0.3 * np.cos(2.4 * np.arange(len(prior))))  # labels differ
        evidence = skills * (skills * targets + noise) - skills**2 / 2
        if self.kind == "multi-label":
            return expit(evidence + np.log(prior / (1 - prior)))
        return softmax(evidence + np.log(prior), axis=1)


def long_tail(labels: int, commonest: float, power: float) -> tuple[float, ...]:
    return tuple(commonest / np.arange(1, labels + 1) ** power)


FREQUENCIES: dict[str, tuple[TaskKind, tuple[float, ...]]] = {
    "6 common labels": ("multi-label", (0.3, 0.3, 0.25, 0.2, 0.2, 0.15)),
    "20 labels, down to 1.5%": ("multi-label", long_tail(20, 0.3, 1)),
    "50 labels, down to 0.1%": ("multi-label", long_tail(50, 0.35, 1.5)),
    "2 classes, 40% ill": ("multi-class", (0.6, 0.4)),
    "2 classes, 5% ill": ("multi-class", (0.95, 0.05)),
    "4 common classes": ("multi-class", (0.3, 0.3, 0.2, 0.2)),
    "30 classes, down to 0.8%": ("multi-class", long_tail(30, 1, 1)),
    "5 common grades": ("ordinal", (0.3, 0.15, 0.25, 0.15, 0.15)),
    "5 grades, down to 2%": ("ordinal", (0.73, 0.07, 0.15, 0.03, 0.02)),
}
