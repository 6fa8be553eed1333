"""Small inputs for the checks, and how a check fails."""

from collections.abc import Iterator

import numpy as np

from harness.interfaces.component import Component
from harness.interfaces.task import Array, Task

LABELS = {"multi-label": 5, "multi-class": 2, "ordinal": 4}


class NonconformingError(AssertionError):
    """A failed conformance check. The message says what to change."""


def require(holds: object, advice: str) -> None:
    if not holds:
        raise NonconformingError(advice)


def tasks(component: Component) -> Iterator[Task]:
    names = (*getattr(component, "example_labels", ()), "A", "B", "C", "D", "E")
    for kind in component.tasks:
        yield Task(kind, names[: LABELS[kind]])


def targets(task: Task, count: int) -> Array:
    """Imbalanced random targets, with every label present if `count` allows."""
    rng, width = np.random.default_rng(0), len(task.labels)
    first = np.minimum(rng.geometric(0.5, count) - 1, width - 1)
    first[:width] = np.arange(width)[:count]
    extra = (rng.random((count, width)) < 0.1) & (not task.exclusive)
    return np.maximum(np.eye(width)[first], extra).astype(np.float32)


def probabilities(task: Task, *shape: int) -> Array:
    values = np.random.default_rng(1).uniform(0.01, 0.99, (*shape, len(task.labels)))
    return values / values.sum(axis=-1, keepdims=True) if task.exclusive else values


def pixels(*shape: int) -> Array:
    return np.random.default_rng(2).integers(0, 256, (*shape, 3), dtype=np.uint8)
