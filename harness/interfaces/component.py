"""What all components share."""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal, Self, get_args

from harness.interfaces.parameters import Parameters
from harness.interfaces.space import Space
from harness.interfaces.task import TaskKind

Fidelity = Literal["paper", "quick", "smoke"]


class Component(Parameters):
    """A named, immutable set of typed parameters with behaviour. Its fields are the parameters."""

    kind: ClassVar[str]
    name: ClassVar[str]
    citation: ClassVar[str] = ""
    tasks: ClassVar[tuple[TaskKind, ...]] = get_args(TaskKind)
    space: ClassVar[Space] = {}
    """The parameters that a search tunes."""
    searched: ClassVar[bool] = True
    """Whether a search tries this component when the benchmark names no candidates."""
    reduced: ClassVar[dict[Fidelity, dict[str, Any]]] = {}
    """The parameters that a lower fidelity replaces."""
    example: ClassVar[dict[str, Any]] = {}
    """The parameters with which `harness check` builds it, if the defaults won't do."""

    @classmethod
    def aliases(cls) -> Iterable[str]:
        """Further names, for a component that stands for a whole family."""
        return ()

    @classmethod
    def from_alias(cls, alias: str) -> dict[str, Any] | None:
        """The parameters that such a name stands for, or None if it isn't one of ours."""
        return None

    def at(self, fidelity: Fidelity) -> Self:
        """This component at that fidelity."""
        return self.model_validate(dict(self) | self.reduced.get(fidelity, {}))

    def spec(self) -> dict[str, Any]:
        """The data from which the registry builds this component again."""
        return {"name": self.name, **self.model_dump(mode="json")}

    @property
    def title(self) -> str:
        return self.name


def summary(cls: type[Component]) -> str:
    """The first line of a component's docstring."""
    return (cls.__doc__ or "").strip().partition("\n")[0]
