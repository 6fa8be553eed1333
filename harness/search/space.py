"""From declared spaces to Optuna's suggestions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import optuna

from harness.config.benchmark import Table
from harness.interfaces.component import Component
from harness.interfaces.space import Choice, Range, Space
from harness.registry import build

C = TypeVar("C", bound=Component)
MOST_VARIANTS = 3


@dataclass(frozen=True)
class Option(Generic[C]):
    """A component that a search may choose, and the part of its space that the user left open."""

    component: C
    space: Space

    @property
    def title(self) -> str:
        return self.component.title

    @property
    def _prefix(self) -> str:
        return f"{self.component.kind}.{self.component.name}."

    def tuned(self, trial: optuna.Trial) -> C:
        values = suggest(trial, self.space, self._prefix)
        return build(type(self.component), self.component.spec() | values)

    def variants(self) -> list[C]:
        """Itself, and a few points of its space, for a kind whose every variant is dear."""
        points = (opening(self.space, self.component, turn) for turn in range(MOST_VARIANTS))
        spec = self.component.spec()
        found = [self.component, *(build(type(self.component), spec | point) for point in points)]
        return list({repr(variant.spec()): variant for variant in found}.values())

    def opening(self, turn: int) -> Table:
        values = opening(self.space, self.component, turn)
        return {self._prefix + key: value for key, value in values.items()}


def without(space: Space, pinned: Collection[str]) -> Space:
    """The space, less these parameters."""
    return {key: domain for key, domain in space.items() if key not in pinned}


def labels(choices: Sequence[Component] | Sequence[Option[C]]) -> list[str]:
    """A distinct name for each of these components or options."""
    titles = [choice.title for choice in choices]
    return [t if titles.count(t) == 1 else f"{t} {i}" for i, t in enumerate(titles)]


def choose(trial: optuna.Trial, kind: str, options: Sequence[Option[C]]) -> C:
    """One of the options, with values from its space, as the Optuna trial chooses them."""
    names = labels(options)
    return options[names.index(trial.suggest_categorical(kind, names))].tuned(trial)


def suggest(trial: optuna.Trial, space: Space, prefix: str = "") -> Table:
    """A value for each parameter of the space, as the Optuna trial chooses it."""
    values: Table = {}
    for key, domain in space.items():
        name = prefix + key
        if isinstance(domain, Choice):
            values[key] = trial.suggest_categorical(name, domain.values)
        elif isinstance(domain.low, int) and isinstance(domain.high, int):
            values[key] = trial.suggest_int(name, domain.low, domain.high, log=domain.log)
        else:
            values[key] = trial.suggest_float(name, domain.low, domain.high, log=domain.log)
    return values


def opening(space: Space, owner: object, turn: int) -> Table:
    """A choice's values in the order declared; for a range, the owner's own, then its ends."""
    points = {
        key: domain.values if isinstance(domain, Choice) else _points(domain, getattr(owner, key))
        for key, domain in space.items()
    }
    return {key: values[turn % len(values)] for key, values in points.items()}


def _points(domain: Range, own: float | None) -> list[float]:
    within = min(max(domain.low if own is None else own, domain.low), domain.high)
    return list(dict.fromkeys([within, domain.high, domain.low]))
