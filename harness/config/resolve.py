"""From a benchmark's tables, a fidelity and the user's settings to recipes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, get_args

from harness.config.benchmark import DEFAULTS, Benchmark, Table, as_table
from harness.config.options import RecipeSelection
from harness.config.recipe import Recipe, listed
from harness.errors import UserError, unknown_name
from harness.interfaces.backbone import Backbone
from harness.interfaces.component import Component, Fidelity
from harness.interfaces.ensembler import Ensembler
from harness.interfaces.head import Head
from harness.registry import build

SINGLE_COMPONENTS = ("sampler", "augmentation", "head", "loss")
NOT_SETTINGS = ("title", "published", *get_args(Fidelity))


@dataclass(frozen=True)
class Entry:
    """A row of a benchmark: one recipe, or several and their ensembler."""

    name: str
    title: str
    published: dict[str, float]
    recipes: tuple[Recipe, ...]
    ensembler: Ensembler | None = None
    substituted: tuple[str, ...] = ()
    stands_for: tuple[str, ...] = ()
    """At `smoke` fidelity, the names of the backbones that tiny test models replace."""
    settings: tuple[str, ...] = ()
    """The user's `--set` settings that change this entry, as KEY=VALUE."""

    @property
    def changes(self) -> list[str]:
        return [*dict.fromkeys(self.substituted), *self.settings]

    @property
    def training(self) -> object:
        """A value to compare: it is equal for entries that train the same weights."""
        return [recipe.canonical() for recipe in self.recipes], self.ensembler, self.stands_for

    @property
    def architecture(self) -> object:
        """A value to compare: while it is unchanged, the title and published figures apply."""
        return [(r.backbone, r.head) for r in self.recipes], self.ensembler, self.stands_for

    @property
    def backbones(self) -> list[Backbone]:
        return [backbone for recipe in self.recipes for backbone in recipe.backbone]


def resolve_entries(
    benchmark: Benchmark, options: RecipeSelection, fidelity: Fidelity
) -> list[Entry]:
    used = {
        _name(spec)
        for table in benchmark.recipes.values()
        for spec in listed((benchmark.defaults | table).get("backbone", []))
    }
    for name in options.substitutes:
        if not any(_matches(name, backbone) for backbone in used):
            raise unknown_name("backbone to substitute", name, used)
    names = list(dict.fromkeys(options.only or benchmark.recipes))
    entries = [_labelled(benchmark, name, options, fidelity) for name in names]
    if _about_ensembler(options.settings) and not any(entry.ensembler for entry in entries):
        # With no ensemble among the rows, the ensembler that was asked for joins them all.
        recipes = benchmark.recipes | {"ensemble": {"members": names}}
        joined = benchmark.model_copy(update={"recipes": recipes})
        entries.append(_labelled(joined, "ensemble", options, fidelity))
    return entries


def _labelled(
    benchmark: Benchmark, name: str, options: RecipeSelection, fidelity: Fidelity
) -> Entry:
    """Resolve an entry, and label it by what the user's options have made of it.

    If it now equals another row of the benchmark, it takes that row's name. Settings without an
    effect are not listed. A changed architecture gets a new title, and no published figures.
    """
    entry = _entry(benchmark, name, options, fidelity)

    def same(other: Entry | None) -> bool:
        return other is not None and other.training == entry.training

    def resolved(name: str, options: RecipeSelection) -> Entry | None:
        try:
            return _entry(benchmark, name, options, fidelity)
        except UserError:  # it needs a setting, or a plugin that isn't there
            return None

    if same(written := resolved(name, RecipeSelection())):
        return replace(entry, substituted=())
    for other in benchmark.recipes:
        if (row := resolved(other, RecipeSelection())) and same(row):
            return replace(row, recipes=entry.recipes)
    for key in list(options.settings):
        fewer = options.model_copy(update={"settings": _without(options.settings, key)})
        if same(resolved(name, fewer)):
            options = fewer
    entry = replace(entry, settings=tuple(options.changes))
    if written and written.architecture == entry.architecture:
        return entry
    title = "; ".join(recipe.title for recipe in entry.recipes)
    title = f"{entry.ensembler.title} of {title}" if entry.ensembler else title
    return replace(entry, title=title, published={})


def _about_ensembler(settings: Table) -> Table:
    return {key: value for key, value in settings.items() if key.partition(".")[0] == "ensembler"}


def _entry(benchmark: Benchmark, name: str, options: RecipeSelection, fidelity: Fidelity) -> Entry:
    table = _table(benchmark, name)
    ensembler, members = None, [name]
    asked = _about_ensembler(options.settings)
    changes = _without(options.recipe_settings, *asked)
    if "members" in table:
        for key in table.keys() - {"members", "ensembler", "title", "published"}:
            raise UserError(f"The ensemble {name} can't set {key}: its members do that.")
        spec = as_table(asked.pop("ensembler", table.get("ensembler", "average")))
        ensembler = build(Ensembler, spec | {k.partition(".")[2]: v for k, v in asked.items()})
        members = listed(table["members"])
        if ensembler.members not in (None, len(members)) or not members:
            wanted = ensembler.members or "some"
            raise UserError(f"The ensemble {name} needs {wanted} members, not {len(members)}.")
    recipes, substituted, stands_for = [], [], set[str]()
    for member in members:
        own = _table(benchmark, member)
        settings = _without(benchmark.defaults | own, *NOT_SETTINGS)
        backbones = listed(settings.get("backbone", []))
        for old, new in options.substitutes.items():
            if any(_matches(old, spec) for spec in backbones):
                backbones = [new if _matches(old, spec) else spec for spec in backbones]
                settings["backbone"] = backbones
                substituted.append(f"{new} in place of {old}")
        if fidelity == "smoke" and "backbone" not in changes:
            stands_for |= {_name(spec).partition(".")[0] for spec in backbones}
        lower = [layer.get(fidelity, {}) for layer in (benchmark.defaults, own)]
        recipes.append(resolve(settings, fidelity, lower, changes, member))
    title, published = table.get("title", name), table.get("published", {})
    replaced = tuple(substituted), tuple(sorted(stands_for))
    return Entry(name, title, published, tuple(recipes), ensembler, *replaced)


def resolve(
    table: Table, fidelity: Fidelity, lower: list[Table], settings: Table, name: str
) -> Recipe:
    """Build a recipe from layers of settings, each of which overrides those before it.

    The layers are the defaults, `table`, the fidelity's own settings, the benchmark's tables for
    that fidelity in `lower`, and the user's `settings`.
    """
    what = f"recipe {name}"
    table = DEFAULTS["recipe"] | table
    weights = table.pop("weights", None)
    if "head" in settings:  # chosen first, so that the fidelity narrows it too
        table["head"] = settings["head"]
        settings = {**settings, "head": _without(as_table(settings["head"]), "name")}
    if "backbone" in settings:
        given = listed(settings["backbone"])
        needed = build(Head, table["head"]).backbones
        table["backbone"] = given * needed if len(given) == 1 else given
        settings = {**settings, "backbone": table["backbone"]}
    recipe = Recipe.parse(table, what)
    if weights and "backbone" not in settings:
        recipe = override(recipe, {"backbone.weights": weights}, what)
    reduced = {key: _at(value, fidelity) for key, value in recipe}
    recipe = Recipe.parse(reduced | DEFAULTS["fidelity"][fidelity], what)
    for layer in lower:
        if "head" in settings:  # the benchmark's tuning of its own head doesn't apply
            layer = _without(layer, "head")
        recipe = override(recipe, layer, what)
    return override(recipe, settings, what)


def override(recipe: Recipe, settings: Mapping[str, Any], what: str = "the recipe") -> Recipe:
    """The recipe with these settings applied.

    A name, or a table with a name, replaces a component. A table without a name, or a dotted key,
    changes the component's parameters.
    """
    table = dict(recipe)
    for key, value in sorted(settings.items()):
        field, dot, parameter = key.partition(".")
        value = {parameter: value} if dot else value
        if not isinstance(value, Mapping) or "name" in value or field not in table:
            table[field] = value
        elif field in SINGLE_COMPONENTS:
            table[field] = _changed(table[field], value)
        elif field == "backbone":
            table[field] = [_changed(backbone, value) for backbone in listed(table[field])]
        else:
            raise UserError(f"{field} has no parameters, so {key} can't be set.")
    recipe = Recipe.parse(table, what)
    if recipe.validation_fold:
        raise UserError(f"Bad setting for {what}: only a search's strategy sets validation_fold.")
    for key, most in DEFAULTS["most"].items():
        if (value := getattr(recipe, key) or 0) > most:
            raise UserError(f"Bad setting for {what}: {key} can be {most} at most (got {value!r}).")
    return recipe


def _changed(component: object, parameters: Mapping[str, Any]) -> Table:
    spec = component.spec() if isinstance(component, Component) else as_table(component)
    return spec | dict(parameters)


def _without(table: Table, *keys: str) -> Table:
    return {key: value for key, value in table.items() if key not in keys}


def _at(value: Any, fidelity: Fidelity) -> Any:
    if isinstance(value, tuple):
        return [_at(item, fidelity) for item in value]
    return value.at(fidelity) if isinstance(value, Component) else value


def _table(benchmark: Benchmark, name: str) -> Table:
    if name not in benchmark.recipes:
        raise unknown_name(f"recipe of {benchmark.name}", name, benchmark.recipes)
    return benchmark.recipes[name]


def _name(spec: object) -> str:
    return spec if isinstance(spec, str) else build(Backbone, spec).title


def _matches(name: str, spec: object) -> bool:
    """Whether `name` is this backbone's name, with or without the tag of its weights."""
    return name in (_name(spec), _name(spec).partition(".")[0])
