"""Checks of the kinds of component that have no weights."""

import json
from collections import Counter
from dataclasses import astuple
from pathlib import Path
from typing import get_args

import numpy as np
import torch

from harness.data.images import read_image
from harness.errors import first_few
from harness.interfaces.augmentation import Augmentation
from harness.interfaces.dataset import Dataset, Part
from harness.interfaces.ensembler import Ensembler, State, Validation
from harness.interfaces.loss import Loss
from harness.interfaces.metric import Metric
from harness.interfaces.outcomes import Outcomes
from harness.interfaces.preprocessor import Preprocessor
from harness.interfaces.sampler import Draws, Sampler, TrainingSet
from harness.interfaces.task import Array, Task
from harness.testing import samples
from harness.testing.samples import require

COUNT = 60


def _with_unknowns(task: Task) -> Array:
    targets = samples.targets(task, COUNT)
    if not task.exclusive:
        targets[-1, 0] = np.nan
    return targets


def _draw(sampler: Sampler, task: Task) -> Draws:
    data = TrainingSet(task, _with_unknowns(task), lambda: samples.pixels(COUNT, 32, 32))
    draws = sampler.draw(data, np.random.default_rng(0))
    untouched = np.array_equal(data.targets, _with_unknowns(task), equal_nan=True)
    require(untouched, "It changed data.targets. Work on a copy.")
    require(isinstance(draws, Draws), "Return Draws, as from Draws.of(indices).")
    return draws


def stays_in_training_data(sampler: Sampler) -> None:
    for task in samples.tasks(sampler):
        draws = _draw(sampler, task)
        shapes = {np.shape(column) for column in astuple(draws)}
        require(len(draws) and shapes == {(len(draws),)}, "Return three flat arrays of one length.")
        rows = np.concatenate([draws.index, draws.partner])
        require(
            rows.dtype.kind in "iu" and rows.min() >= 0 and rows.max() < COUNT,
            f"It drew {rows.min()} to {rows.max()} from {COUNT} examples. "
            "Return whole numbers from 0 to len(data.targets) - 1.",
        )
        require(((draws.ratio >= 0) & (draws.ratio <= 1)).all(), "Keep each ratio from 0 to 1.")


def repeatable_draws(sampler: Sampler) -> None:
    for task in samples.tasks(sampler):
        first, second = (astuple(_draw(sampler, task)) for _ in range(2))
        require(np.array_equal(first, second), "Take all randomness from the `rng` it is given.")


def _fitted(ensembler: Ensembler, task: Task) -> tuple[Array, State]:
    def score(targets: Array, probabilities: Array) -> float:
        return -float(np.nanmean((targets - probabilities) ** 2))

    predictions = samples.probabilities(task, ensembler.members or 3, COUNT)
    return predictions, ensembler.fit(Validation(task, predictions, _with_unknowns(task), score))


def combines_probabilities(ensembler: Ensembler) -> None:
    for task in samples.tasks(ensembler):
        predictions, state = _fitted(ensembler, task)
        joined = ensembler.combine(predictions, state)
        require(joined.shape == predictions.shape[1:], "combine() must return [images, labels].")
        require(
            ((joined >= -1e-6) & (joined <= 1 + 1e-6)).all(),
            "Return probabilities from 0 to 1. Unknown targets are NaN: leave them out of fit().",
        )
        whole = not task.exclusive or np.allclose(joined.sum(axis=1), 1)
        require(whole, f"For a {task.kind} task, make each image's probabilities sum to 1.")
        require(
            np.allclose(ensembler.combine(predictions[:, :2], state), joined[:2]),
            "An image's result depends on the other images. Learn statistics in fit().",
        )


def repeatable_state(ensembler: Ensembler) -> None:
    advice = "Return JSON data from fit(): call .tolist() on arrays."
    for task in samples.tasks(ensembler):
        first, second = (_fitted(ensembler, task)[1] for _ in range(2))
        stored = json.dumps(first, default=lambda _: require(False, advice))
        require(stored == json.dumps(second), "Two fits differ. Seed its random generator.")


def loss_terms(loss: Loss) -> None:
    for task in samples.tasks(loss):
        targets = torch.from_numpy(samples.targets(task, COUNT))
        right, wrong = ((sign * 80 * (targets - 0.5)).requires_grad_() for sign in (1, -1))
        terms = [loss.terms(logits, targets, task) for logits in (right, wrong)]
        require(terms[0].shape == targets.shape, "terms() must return [batch, labels].")
        require(terms[0].mean() < terms[1].mean(), "Right answers must cost less than wrong ones.")
        gradients = torch.autograd.grad(terms[0].sum() + terms[1].sum(), (right, wrong))
        finite = all(values.isfinite().all() for values in (*terms, *gradients))
        require(finite, "Large logits overflow. Use logsigmoid or log_softmax.")
        close = torch.allclose(loss.probabilities(right, task), targets, atol=0.01)
        require(close, "probabilities() must be near the targets for confident right logits.")


def metric_figures(metric: Metric) -> None:
    for task in samples.tasks(metric):
        targets, probabilities = samples.targets(task, COUNT), samples.probabilities(task, COUNT)
        weights = np.array([np.ones(COUNT), np.arange(COUNT) % 3])
        figures = metric.compute(Outcomes(task, targets, probabilities, weights))
        rows = np.repeat(np.arange(COUNT), np.arange(COUNT) % 3)
        plain = Outcomes(task, targets[rows], probabilities[rows], np.ones((1, len(rows))))
        for name, repeated in metric.compute(plain).items():
            require(
                np.shape(figures[name]) == (2,)
                and np.allclose(figures[name][1], repeated, equal_nan=True),
                f"Give {name} a value for each row of outcomes.weights, counting images by it.",
            )


def preprocessed_image(step: Preprocessor) -> None:
    first, second = (step.apply(samples.pixels(90, 120), 64) for _ in range(2))
    require(first.dtype == np.uint8 and first.shape[2:] == (3,), "Return uint8 [height, width, 3].")
    require(np.array_equal(first, second), "Its result is stored, so it must not be random.")


def augmented_image(policy: Augmentation) -> None:
    from albumentations import Compose

    image = Compose(policy.transforms(), strict=True)(image=samples.pixels(64, 64))["image"]
    require(image.dtype == np.uint8 and image.shape == (64, 64, 3), "Keep the size, and uint8.")


def listed_examples(dataset: Dataset, folder: Path) -> None:
    listing = dataset.read(folder)
    task, examples = listing.task, listing.examples
    require(examples, f"It lists no example in {folder}.")
    require(len(set(task.labels)) == len(task.labels), "Give each label its own name.")
    twice = [str(id) for id, count in Counter(e.id for e in examples).items() if count > 1]
    require(not twice, f"Give each example its own id: {first_few(twice)} repeat.")
    for example in examples:
        known = [value for value in example.targets if not np.isnan(value)]
        require(isinstance(example.id, str), f"Make ids text, unlike {example.id!r}.")
        require(example.part in (None, *get_args(Part)), "A part is train, validation or test.")
        require(
            len(example.targets) == len(task.labels) and set(known) <= {0, 1},
            f"Give {example.id} a target of 1, 0 or NaN for each of the {len(task.labels)} labels.",
        )
        one = not (task.exclusive and known) or sum(known) == 1
        require(one, f"Give {example.id} exactly one class, with task.one_hot().")
        there = example.path is None or example.path.is_file()
        require(there, f"{example.path} doesn't exist. Give such an example the path None.")
    for example in examples[:3]:
        if example.path:
            read_image(example.path)
    again = dataset.read(folder).examples
    require(repr(again) == repr(examples), "Two reads differ. Leave splitting to the harness.")


CHECKS = {
    "sampler": (stays_in_training_data, repeatable_draws),
    "ensembler": (combines_probabilities, repeatable_state),
    "loss": (loss_terms,),
    "metric": (metric_figures,),
    "preprocessor": (preprocessed_image,),
    "augmentation": (augmented_image,),
}
