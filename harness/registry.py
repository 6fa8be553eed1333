"""Finds installed components and benchmarks, and builds components from data."""

from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import pluggy
from pydantic import BaseModel, ValidationError

from harness import hooks
from harness.errors import UserError, one_line, unknown_name
from harness.interfaces.component import Component
from harness.interfaces.task import Task
from harness.plugin_files import ensure_hook, run_file

C = TypeVar("C", bound=Component)
M = TypeVar("M", bound=BaseModel)

KINDS = (
    "dataset",
    "preprocessor",
    "sampler",
    "augmentation",
    "backbone",
    "head",
    "loss",
    "ensembler",
    "metric",
    "strategy",
)


class Registry:
    """The components and benchmarks that the installed plugins offer."""

    def __init__(self) -> None:
        self.broken: dict[str, str] = {}
        """The plugins that failed to load, each with its cause."""
        self.files: list[Path] = []
        """The plugins that were loaded by path."""
        self._manager = pluggy.PluginManager("harness")
        self._manager.add_hookspecs(hooks)
        self._components: dict[str, dict[str, type[Component]]] = {}
        # pluggy's own loader stops at the first plugin that fails.
        for entry in entry_points(group="harness"):
            try:
                self.register(entry.load(), entry.value)
            except Exception as error:
                self.broken[entry.value] = one_line(error)

    def register(self, plugin: object, name: str) -> None:
        if isinstance(plugin, ModuleType):
            ensure_hook(plugin)
        self._manager.register(plugin, name)
        self._components.clear()

    def load_file(self, path: Path) -> None:
        """Run a Python file as a plugin, in place of any earlier load of it."""
        path = path.expanduser().resolve()
        module = run_file(path)
        if self._manager.has_plugin(module.__name__):
            self._manager.unregister(name=module.__name__)
        self.register(module, module.__name__)
        self.files = [*dict.fromkeys([*self.files, path])]

    def components(self, kind: str) -> dict[str, type[Component]]:
        if kind not in self._components:
            found: dict[str, type[Component]] = {}
            for cls in self._collect("harness_components", _require_component, kind=kind):
                if cls.kind == kind and found.setdefault(cls.name, cls) is not cls:
                    raise _clash(kind, cls.name, found[cls.name].__module__, cls.__module__)
            self._components[kind] = dict(sorted(found.items()))
        return self._components[kind]

    def benchmarks(self) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for path in self._collect("harness_benchmarks", Path):
            if found.setdefault(path.stem, path) != path:
                raise _clash("benchmark", path.stem, found[path.stem], path)
        return dict(sorted(found.items()))

    def find(self, kind: str, name: str) -> tuple[type[Component], dict[str, Any]]:
        """The class with this name or alias, and the parameters that an alias implies."""
        classes = self.components(kind)
        if name in classes:
            return classes[name], {}
        for cls in classes.values():
            if (implied := cls.from_alias(name)) is not None:
                return cls, implied
        aliases = (alias for cls in classes.values() for alias in cls.aliases())
        raise self.not_found(kind, name, [*classes, *aliases])

    def not_found(self, what: str, name: str, known: list[str]) -> UserError:
        causes = [f"Plugin {plugin} failed to load: {why}" for plugin, why in self.broken.items()]
        return UserError("\n".join([str(unknown_name(what, name, known)), *causes]))

    def _collect(self, hook: str, accept: Callable[[Any], Any], **arguments: str) -> list[Any]:
        """Call the hook of each plugin in turn. One that fails is recorded in `broken`."""
        offers: list[Any] = []
        for plugin in getattr(self._manager.hook, hook).get_hookimpls():
            try:
                offered = plugin.function(*(arguments[name] for name in plugin.argnames))
                offers += [accept(item) for item in offered]
            except Exception as error:
                self.broken[plugin.plugin_name] = one_line(error)
        return offers


def _require_component(offer: Any) -> Any:
    if not (isinstance(offer, type) and issubclass(offer, Component)):
        raise UserError(f"harness_components must return component classes; got {offer!r}.")
    if not hasattr(offer, "name"):
        raise UserError(f'Give {offer.__name__} a name, as in name = "mine".')
    return offer


def _clash(kind: str, name: str, first: object, second: object) -> UserError:
    return UserError(
        f"Two plugins register the {kind} {name!r}: {first} and {second}. Rename or remove one."
    )


@cache
def registry() -> Registry:
    return Registry()


def build(interface: type[C], spec: object) -> C:
    """Build a component from its name, or from a table of `name` and parameters."""
    if isinstance(spec, interface):
        return spec
    kind = interface.kind
    table = {"name": spec} if isinstance(spec, str) else spec
    if not isinstance(table, Mapping) or not isinstance(table.get("name"), str):
        raise UserError(f"A {kind} is a name, or a table with `name` and parameters; got {spec!r}.")
    cls, implied = registry().find(kind, table["name"])
    parameters = implied | {key: value for key, value in table.items() if key != "name"}
    for key in parameters.keys() - cls.model_fields.keys():
        raise unknown_name(f"parameter of the {cls.name} {kind}", key, cls.model_fields)
    return cast(C, validate(cls, parameters, f"the {cls.name} {kind}"))


def validate(model: type[M], table: Mapping[str, Any], what: str) -> M:
    """`model.model_validate`, with a failure raised as a UserError that names `what`."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        raise invalid(what, error) from None


def invalid(what: str, error: ValidationError) -> UserError:
    """A pydantic error as a UserError that gives the setting, the rule it broke and its value."""
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))
    rule = first["msg"].removeprefix("Value error, ")
    got = f" (got {first['input']!r})" if place and first["type"] != "missing" else ""
    return UserError(f"Bad setting for {what}: {place + ': ' if place else ''}{rule}{got}.")


def check_task(component: Component, task: Task) -> None:
    if task.kind not in component.tasks:
        raise UserError(
            f"The {component.name} {component.kind} suits {' and '.join(component.tasks)} tasks, "
            f"and this one is {task.kind}."
        )
