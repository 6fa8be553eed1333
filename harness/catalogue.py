"""A description of everything that is installed."""

from pydantic import BaseModel

from harness.interfaces.component import Component, summary
from harness.registry import KINDS, registry


class Listed(BaseModel):
    """One installed component, as `harness plugins` shows it."""

    kind: str
    name: str
    summary: str
    citation: str
    module: str
    tasks: list[str]
    parameters: dict[str, str]
    """Each parameter's default value, or `required`."""
    space: dict[str, str]


class Catalogue(BaseModel):
    """The installed components and benchmarks."""

    components: list[Listed]
    benchmarks: list[str]
    broken: dict[str, str]
    """The plugins that failed to load, each with its cause."""


def catalogue() -> Catalogue:
    found = registry()
    components = [_listed(cls) for kind in KINDS for cls in found.components(kind).values()]
    return Catalogue(
        components=components, benchmarks=list(found.benchmarks()), broken=found.broken
    )


def _listed(cls: type[Component]) -> Listed:
    return Listed(
        kind=cls.kind,
        name=cls.name,
        summary=summary(cls),
        citation=cls.citation,
        module=cls.__module__,
        tasks=list(cls.tasks),
        parameters={
            name: "required" if field.is_required() else repr(field.default)
            for name, field in cls.model_fields.items()
        },
        space={name: repr(domain) for name, domain in cls.space.items()},
    )
