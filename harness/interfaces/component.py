"""The base class of all components."""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal, Self, get_args

from harness.interfaces.parameters import Parameters
from harness.interfaces.space import Space
from harness.interfaces.task import TaskKind

Fidelity = Literal["paper", "quick", "smoke"]
"""The scale of a run: `paper` is full size, `quick` suits a CPU, and `smoke` is a tiny test."""


class Component(Parameters):
    """The base class of every pluggable part, such as a dataset, a head or a loss.

    A component is an immutable pydantic model, and its fields are its parameters.
    """

    kind: ClassVar[str]
    """Which interface it implements, such as `head`. The interface sets it."""
    name: ClassVar[str]
    """The name that selects it in a benchmark file or on the command line."""
    citation: ClassVar[str] = ""
    tasks: ClassVar[tuple[TaskKind, ...]] = get_args(TaskKind)
    """The kinds of task that it supports."""
    space: ClassVar[Space] = {}
    """The search space: the parameters that a search tunes, and the values that it may try."""
    searched: ClassVar[bool] = True
    """Whether a search tries this component when the benchmark names no candidates."""
    reduced: ClassVar[dict[Fidelity, dict[str, Any]]] = {}
    """For each lower fidelity, the parameter values that replace the configured ones."""
    example: ClassVar[dict[str, Any]] = {}
    """The parameters with which `harness check` builds it, if the defaults won't do."""

    @classmethod
    def aliases(cls) -> Iterable[str]:
        """Other names that select this component, such as timm's model names."""
        return ()

    @classmethod
    def from_alias(cls, alias: str) -> dict[str, Any] | None:
        """The parameters that an alias stands for, or None if it isn't this component's alias."""
        return None

    def at(self, fidelity: Fidelity) -> Self:
        """A copy with the `reduced` parameters of that fidelity."""
        return self.model_validate(dict(self) | self.reduced.get(fidelity, {}))

    def spec(self) -> dict[str, Any]:
        """Its name and parameters as JSON data, from which `build` recreates it."""
        return {"name": self.name, **self.model_dump(mode="json")}

    @property
    def title(self) -> str:
        """The name that tables and messages show."""
        return self.name


def summary(cls: type[Component]) -> str:
    """The first line of a component's docstring."""
    return (cls.__doc__ or "").strip().partition("\n")[0]
