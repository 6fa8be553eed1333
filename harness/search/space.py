"""The candidates of a search, and the recipes that Optuna makes of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import optuna

from harness.config.benchmark import DEFAULTS, Benchmark, Spec, Table
from harness.config.options import Options
from harness.config.recipe import Recipe
from harness.config.resolve import override, resolve, resolve_entries
from harness.errors import UserError
from harness.interfaces.backbone import Backbone
from harness.interfaces.component import Component, Fidelity
from harness.interfaces.ensembler import Ensembler
from harness.interfaces.head import Head
from harness.interfaces.sampler import Sampler
from harness.interfaces.space import Choice, Range, Space
from harness.interfaces.task import Task
from harness.registry import build, check_task, registry

C = TypeVar("C", bound=Component)

BATCH_SIZES = (32, 16, 64)
HEAD_TRAINING: Space = {
    "batch_size": Choice(*BATCH_SIZES),
    "learning_rate": Range(2e-4, 5e-3, log=True),
    "weight_decay": Choice(0.05, 0.5, 2.0),
}
OPENING_ROUNDS = 2
FINE_TUNING_ONLY = ("unfreeze", "backbone_learning_rate", "layer_decay")


@dataclass(frozen=True)
class Candidates:
    base: Recipe
    """What a head trial is, before anything is chosen."""
    backbones: Sequence[Backbone]
    heads: Sequence[Head]
    samplers: Sequence[Sampler]
    ensemblers: Sequence[Ensembler]
    pinned: Table
    """The user's settings, which no trial varies."""
    one_recipe: bool
    """Whether the backbones are fixed, as those of the one recipe that is tuned."""
    vary_sampler: bool = True

    def narrowed(self, backbones: Sequence[Backbone], image_size: int, views: int) -> "Candidates":
        heads = [head for head in self.heads if head.backbones <= len(backbones)]
        if not heads:
            raise UserError(f"The {self.heads[0].name} head needs more backbones than there are.")
        base = self.base.but(image_size=image_size, views=views)
        return replace(self, base=base, backbones=backbones, heads=heads)

    def propose(self, trial: optuna.Trial) -> Recipe:
        head = choose(trial, "head", self.heads)
        backbones = list(self.backbones)
        if not self.one_recipe:
            first = backbones.index(choose(trial, "backbone", backbones))
            backbones = (backbones[first:] + backbones[:first])[: head.backbones]
        sampler = choose(trial, "sampler", self.samplers)
        recipe = self.base.but(
            backbone=backbones,
            head=tune(trial, head, self.pinned),
            sampler=tune(trial, sampler, self.pinned) if self.vary_sampler else sampler,
            **suggest(trial, HEAD_TRAINING, self.pinned),
        )
        return override(recipe, self.pinned)

    def openings(self) -> list[dict[str, Any]]:
        """The first trials: the first head on every backbone, every head in two forms, and the
        first head with every sampler and batch size."""
        usual = {"sampler": labels(self.samplers)[0], **opening(HEAD_TRAINING, self.base, 0)}
        [first_backbone, *other_backbones] = labels(self.backbones)
        points = []
        for turn in range(OPENING_ROUNDS):
            for label, head in zip(labels(self.heads), self.heads, strict=True):
                own = {f"{head.name}.{k}": v for k, v in opening(head.space, head, turn).items()}
                points.append(usual | own | {"head": label, "backbone": first_backbone})
        first, *others = points
        anchors = [first | {"backbone": name} for name in other_backbones if not self.one_recipe]
        variations = [first | {"sampler": name} for name in labels(self.samplers)[1:]]
        if "batch_size" not in self.pinned:
            variations += [first | {"batch_size": size} for size in BATCH_SIZES[1:]]
        once = len(self.heads) - 1
        return [first, *anchors, *others[:once], *variations, *others[once:]]


def find_candidates(
    benchmark: Benchmark, options: Options, fidelity: Fidelity, task: Task, resplit: bool
) -> Candidates:
    """`fidelity` is smoke or quick: heads always start small, on stored features."""
    section, settings = benchmark.search, options.recipe_settings
    start = DEFAULTS["search"]["heads"] | {"unfreeze": 0} | section.recipe
    if one_recipe := bool(options.only):
        entries = resolve_entries(benchmark, options, fidelity)
        if len(entries) > 1 or entries[0].ensembler:
            raise UserError("With --search, --only takes one recipe, and not an ensemble.")
        base = override(override(entries[0].recipes[0], start), _plain(settings))
        backbones, heads = list(base.backbone), [base.head]
    else:
        if options.substitutes:
            raise UserError("With --search, name the backbones with --set backbone=A,B.")
        table = {"backbone": section.backbones[0], "head": DEFAULTS["search"]["first_head"]}
        base = override(resolve(table, fidelity, [start], {}, "search"), _plain(settings))
        backbones = [b.at(fidelity) for b in _built(Backbone, section.backbones, task)]
        if "backbone" in settings:
            backbones = _built(Backbone, settings["backbone"], task)
        heads = [h.at(fidelity) for h in _built(Head, settings.get("head", section.heads), task)]
        heads.sort(key=lambda head: head.name != base.head.name)
        backbones = list(dict.fromkeys(backbones))
    samplers = _built(Sampler, settings.get("sampler", section.samplers), task)
    samplers.sort(key=lambda sampler: sampler.name != base.sampler.name)
    if resplit:  # the sampler decides what the parts are, so trials must share it
        layers = {"sampler": base.sampler.spec()} | benchmark.defaults | settings
        samplers = _built(Sampler, layers["sampler"], task)[:1]
    pinned = {k: v for k, v in settings.items() if k not in ("backbone", "head", "sampler")}
    pinned = {k: v for k, v in pinned.items() if k.partition(".")[0] not in FINE_TUNING_ONLY}
    base.check(task)
    return Candidates(
        base,
        [_pin(backbone, pinned) for backbone in backbones],
        _having(heads, pinned),
        _having(samplers, pinned),
        _built(Ensembler, section.ensemblers, task),
        pinned,
        one_recipe,
        vary_sampler=not resplit,
    )


def _plain(settings: Table) -> Table:
    """The settings that aren't about a component which the search chooses."""
    chosen = ("backbone", "head", "sampler", *FINE_TUNING_ONLY)
    return {key: value for key, value in settings.items() if key.partition(".")[0] not in chosen}


def _built(interface: type[C], specs: Spec | Sequence[Spec], task: Task) -> list[C]:
    if not specs:
        installed = registry().components(interface.kind).values()
        specs = [cls.name for cls in installed if cls.searched and task.kind in cls.tasks]
    components = [build(interface, s) for s in (specs if isinstance(specs, list) else [specs])]
    for component in components:
        check_task(component, task)
    return components


def _parameters(kind: str, pinned: Table) -> Table:
    return {k.partition(".")[2]: v for k, v in pinned.items() if k.startswith(f"{kind}.")}


def _pin(component: C, pinned: Table) -> C:
    return build(type(component), component.spec() | _parameters(component.kind, pinned))


def _having(components: list[C], pinned: Table) -> list[C]:
    """Those that have every parameter that the user set. If none does, that is the error."""
    wanted = _parameters(components[0].kind, pinned).keys()
    suitable = [c for c in components if wanted <= type(c).model_fields.keys()]
    return [_pin(component, pinned) for component in suitable or components]


def labels(components: Sequence[Component]) -> list[str]:
    titles = [component.title for component in components]
    return [t if titles.count(t) == 1 else f"{t} {i}" for i, t in enumerate(titles)]


def choose(trial: optuna.Trial, kind: str, components: Sequence[C]) -> C:
    names = labels(components)
    return components[names.index(trial.suggest_categorical(kind, names))]


def tune(trial: optuna.Trial, component: C, pinned: Table) -> C:
    """The component with a value from its space for each parameter that isn't pinned."""
    values = suggest(trial, component.space, _parameters(component.kind, pinned), component.name)
    return build(type(component), component.spec() | values)


def suggest(trial: optuna.Trial, space: Space, pinned: Table, owner: str = "") -> Table:
    values: Table = {}
    for key, domain in space.items():
        name = f"{owner}.{key}" if owner else key
        if key in pinned:
            continue
        if isinstance(domain, Choice):
            values[key] = trial.suggest_categorical(name, domain.values)
        elif isinstance(domain.low, int) and isinstance(domain.high, int):
            values[key] = trial.suggest_int(name, domain.low, domain.high, log=domain.log)
        else:
            values[key] = trial.suggest_float(name, domain.low, domain.high, log=domain.log)
    return values


def opening(space: Space, owner: object, turn: int) -> Table:
    """A choice's values in the order declared; for a range, the owner's own value."""
    return {
        key: domain.values[turn % len(domain.values)]
        if isinstance(domain, Choice)
        else min(max(getattr(owner, key) or domain.low, domain.low), domain.high)
        for key, domain in space.items()
    }
