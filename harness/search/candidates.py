"""What a search chooses among, and the recipes that it makes of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import optuna

from harness.config.benchmark import DEFAULTS, Benchmark, Table, as_table
from harness.config.options import Options
from harness.config.recipe import Recipe, listed
from harness.config.resolve import override, resolve, resolve_entries
from harness.errors import MissingWeightsError, UserError
from harness.interfaces.backbone import Backbone
from harness.interfaces.component import Fidelity
from harness.interfaces.ensembler import Ensembler
from harness.interfaces.head import Head
from harness.interfaces.sampler import Sampler
from harness.interfaces.space import Choice, Range, Space
from harness.interfaces.task import Task
from harness.registry import build, check_task, registry
from harness.search.space import C, Option, choose, labels, opening, suggest, without
from harness.terminal import say

BATCH_SIZES = (32, 16, 64)
HEAD_TRAINING: Space = {
    "batch_size": Choice(*BATCH_SIZES),
    "learning_rate": Range(2e-4, 5e-3, log=True),
    "weight_decay": Choice(0.05, 0.5, 2.0),
}
CHOSEN = ("backbone", "head", "sampler", "ensembler")
FINE_TUNING_ONLY = (
    "unfreeze",
    "backbone_learning_rate",
    "layer_decay",
    "first_scale",
    "drop_tokens",
)


@dataclass(frozen=True)
class Candidates:
    base: Recipe
    """A head trial, before anything is chosen."""
    fine_tuning: Table
    """The settings that turn a head trial into a fine-tuning."""
    backbones: Sequence[Backbone]
    heads: Sequence[Option[Head]]
    samplers: Sequence[Option[Sampler]]
    ensemblers: Sequence[Option[Ensembler]]
    pinned: Sequence[str]
    """The settings that the user fixed."""
    one_recipe: bool
    """Whether the backbones stay together, as those of the one recipe that is tuned."""

    def narrowed(self, backbones: Sequence[Backbone], image_size: int) -> "Candidates":
        heads = [head for head in self.heads if head.component.backbones <= len(backbones)]
        if not heads:
            raise UserError(f"The {self.heads[0].title} head needs more backbones than there are.")
        base = self.base.but(
            backbone=[backbones[0]] * self.base.head.backbones,
            sampler=self.samplers[0].component,
            image_size=image_size,
        )
        return replace(self, base=base, backbones=backbones, heads=heads)

    def with_weights(self) -> "Candidates":
        """Download the backbones, and go on without any that can't be had."""
        available: list[Backbone] = []
        for backbone in self.backbones:
            try:
                backbone.weights_key()
                available.append(backbone)
            except MissingWeightsError as error:
                if self.one_recipe or (not available and backbone is self.backbones[-1]):
                    raise
                say(f"Searching without {backbone.title}. {error}")
        return self.narrowed(available, self.base.image_size)

    def identity(self) -> object:
        """What a key must cover."""
        every: list[Option[Any]] = [*self.heads, *self.samplers, *self.ensemblers]
        options = [[option.component, list(option.space)] for option in every]
        backbones = [[backbone, backbone.weights_key()] for backbone in self.backbones]
        return self.base.key(), self.fine_tuning, backbones, options, self.pinned, self.one_recipe

    def propose(self, trial: optuna.Trial) -> Recipe:
        head, backbones = choose(trial, "head", self.heads), list(self.backbones)
        if not self.one_recipe:
            names = labels(backbones)
            first = names.index(trial.suggest_categorical("backbone", names))
            backbones = (backbones[first:] + backbones[:first])[: head.backbones]
        return self.base.but(
            backbone=backbones,
            head=head,
            sampler=choose(trial, "sampler", self.samplers),
            **suggest(trial, without(HEAD_TRAINING, self.pinned)),
        )

    def openings(self) -> list[Table]:
        """The first trials: the first head on each backbone, the other heads, the first with each
        sampler and batch size, and every head in a second form."""
        [backbone, *backbones], [sampler, *samplers] = labels(self.backbones), labels(self.samplers)
        usual = {"backbone": backbone, "sampler": sampler, **opening(HEAD_TRAINING, self.base, 0)}
        heads = list(zip(labels(self.heads), self.heads, strict=True))
        [first, *others], again = (
            [usual | head.opening(turn) | {"head": name} for name, head in heads] for turn in (0, 1)
        )
        anchors = [first | {"backbone": name} for name in backbones if not self.one_recipe]
        varied = [first | {"sampler": name} for name in samplers]
        if "batch_size" not in self.pinned:
            varied += [first | {"batch_size": size} for size in BATCH_SIZES[1:]]
        return [first, *anchors, *others, *varied, *again]


def find_candidates(
    benchmark: Benchmark, options: Options, fidelity: Fidelity, task: Task, resplit: bool
) -> Candidates:
    """`fidelity` is smoke or quick: heads always start small, on stored features."""
    section, settings, defaults = benchmark.search, options.recipe_settings, DEFAULTS["search"]
    plain = section.recipe | {k: v for k, v in settings.items() if k.split(".")[0] not in CHOSEN}
    start = defaults["heads"] | {k: v for k, v in plain.items() if k not in FINE_TUNING_ONLY}

    def found(interface: type[C], specs: object, reduce: bool = True) -> list[Option[C]]:
        return _options(interface, specs, settings, task, fidelity if reduce else "paper")

    if "backbone.weights" in settings and not (options.only or "backbone" in settings):
        raise UserError("Name the architecture of those weights with --set backbone=MODEL.")
    if options.only:
        entries = resolve_entries(benchmark, options, fidelity)
        if len(options.only) > 1 or entries[0].ensembler:
            raise UserError("With --search, --only takes one recipe, and not an ensemble.")
        base = override(entries[0].recipes[0], start)
        [chosen] = found(Head, base.head.name)
        backbones, heads = list(base.backbone), [Option(base.head, chosen.space)]
    else:
        if options.substitutes:
            raise UserError("With --search, name the backbones with --set backbone=A,B.")
        named = found(
            Backbone, section.backbones or _usual_backbones(task), "backbone" not in settings
        )
        backbones = list({repr(b): b for option in named for b in option.variants()}.values())
        if options.vary:  # all values get the same one, or the same pair
            backbones = backbones[
                : max(
                    o.component.backbones
                    for o in found(Head, settings.get("head", defaults["first_head"]))
                )
            ]
        table = {"backbone": backbones[0], "head": defaults["first_head"]}
        base = resolve(table, fidelity, [start], {}, "search")
        heads = sorted(found(Head, section.heads), key=lambda o: o.component.name != base.head.name)
    samplers = found(Sampler, section.samplers)
    samplers.sort(key=lambda option: option.component.name != base.sampler.name)
    if resplit:  # the sampler decides what the parts are, so all trials must have the same
        usual = found(Sampler, benchmark.defaults.get("sampler", base.sampler.name))
        samplers = [Option(usual[0].component, {})]

    fine_tuning = defaults["fine_tuning"] | defaults.get(f"fine_tuning_at_{fidelity}", {})
    fine_tuning |= {key: value for key, value in plain.items() if key in {*fine_tuning, "epochs"}}
    if base.patience or plain.keys() & {"keep", "schedule"}:  # may read each epoch's validation
        fine_tuning["validate_every"] = plain.get("validate_every", 1)
    base.but(**fine_tuning).but(sampler=samplers[0].component).check(task)
    ensemblers = found(Ensembler, section.ensemblers)
    if options.vary and "ensembler" not in options.vary:
        ensemblers = []
    ensemblers.sort(key=lambda option: option.component.name != defaults["first_ensembler"])
    return Candidates(
        base, fine_tuning, backbones, heads, samplers, ensemblers, sorted(plain), bool(options.only)
    )


def _usual_backbones(task: Task) -> list[object]:
    """Plugins' backbones come second, so that a short budget still reaches them."""
    first, *others = DEFAULTS["search"]["backbones"]
    return [first, *_searched("backbone", task), *others]


def _searched(kind: str, task: Task) -> list[str]:
    installed = registry().components(kind).values()
    return [
        cls.name
        for cls in installed
        if cls.searched
        and task.kind in cls.tasks
        and not any(field.is_required() for field in cls.model_fields.values())
    ]


def _options(
    interface: type[C], specs: object, settings: Table, task: Task, fidelity: Fidelity
) -> list[Option[C]]:
    """The components named, or else all installed, less those that refuse the user's parameters."""
    kind = interface.kind
    specs = settings.get(kind, specs) or _searched(kind, task)
    dotted = {k.partition(".")[2]: v for k, v in settings.items() if k.startswith(f"{kind}.")}
    options, refusals = [], []
    for spec in listed(specs):
        component = build(interface, spec)
        check_task(component, task)
        pinned = {k: v for k, v in as_table(spec).items() if k != "name"} | dotted
        try:
            component = build(interface, component.at(fidelity).spec() | pinned)
            options.append(Option(component, without(component.space, pinned)))
        except UserError as error:
            refusals.append(error)
    if not options:
        raise refusals[-1]
    return options
