"""From a benchmark, the user's settings and what is installed, to a search's candidates."""

from collections.abc import Iterator, Mapping

from harness.config.benchmark import DEFAULTS, Benchmark, Table, as_table
from harness.config.options import RecipeSelection
from harness.config.recipe import FINE_TUNING_ONLY, Recipe, listed
from harness.config.resolve import override, resolve, resolve_entries
from harness.errors import UserError
from harness.interfaces.backbone import Backbone
from harness.interfaces.component import Fidelity
from harness.interfaces.ensembler import Ensembler
from harness.interfaces.head import Head
from harness.interfaces.sampler import Sampler
from harness.interfaces.task import Task
from harness.registry import build, check_task, registry
from harness.search.candidates import Candidates
from harness.search.space import C, Option, without

CHOSEN = ("backbone", "head", "sampler", "ensembler")
"""The kinds of component that a search chooses among."""
COMPONENTS = (*CHOSEN, "loss", "augmentation", "preprocess")


def with_pins(benchmark: Benchmark, options: RecipeSelection) -> RecipeSelection:
    """The options, with the benchmark's `[search] recipe` beneath their settings."""
    settings: Table = {}
    for layer in benchmark.search.recipe, options.recipe_settings:
        for key, value in layer.items():
            if isinstance(value, Mapping) and "name" not in value:  # as TOML reads `head.layers`
                settings |= {f"{key}.{parameter}": one for parameter, one in value.items()}
            else:
                settings["backbone.weights" if key == "weights" else key] = value
    if "start_from" in settings:
        raise UserError("start_from can't hold in a search: each stage starts from the one before.")
    if "validation_fold" in settings:
        raise UserError("validation_fold can't hold in a search: it gives each member its own.")
    if settings.get("with_validation") is True:
        raise UserError("with_validation can't hold in a search: trials are chosen on that part.")
    return options.model_copy(update={"settings": settings})


def find_candidates(
    benchmark: Benchmark, options: RecipeSelection, fidelity: Fidelity, task: Task, resplit: bool
) -> Candidates:
    options = with_pins(benchmark, options)
    section, settings, defaults = benchmark.search, options.settings, DEFAULTS["search"]
    plain = {k: v for k, v in settings.items() if k.split(".")[0] not in CHOSEN}
    start = defaults["heads"] | ({} if options.only else defaults["heads_for"].get(task.kind, {}))
    start |= {k: v for k, v in plain.items() if k not in FINE_TUNING_ONLY}

    def found(interface: type[C], specs: object) -> list[Option[C]]:
        return _options(interface, specs, settings, task, fidelity)

    backbones = find_backbones(benchmark, options, fidelity, task)
    if options.only:
        base = override(resolve_entries(benchmark, options, fidelity)[0].recipes[0], start)
        if base.start_from:  # that model would have trained on the folds that a trial holds out
            raise UserError(f"{options.only[0]} has a start_from, so a search can't tune it.")
        [chosen] = found(Head, base.head.name)
        backbones, heads = list(base.backbone), [Option(base.head, chosen.space)]
    else:
        table = {"backbone": backbones[0], "head": defaults["first_head"]}
        base = resolve(table, fidelity, [start], {}, "search")
        heads = sorted(found(Head, section.heads), key=lambda o: o.component.name != base.head.name)
        if options.vary and "head" not in settings:  # or the values could end with different heads
            heads = heads[:1]
    samplers = found(Sampler, section.samplers)
    samplers.sort(key=lambda option: option.component.name != base.sampler.name)
    if options.vary:
        samplers = samplers[:1]
    if resplit:  # the sampler decides what the parts are, so all trials must have the same
        usual = found(Sampler, benchmark.defaults.get("sampler", base.sampler.name))
        samplers = [Option(usual[0].component, {})]

    fine_tuning = defaults["fine_tuning"] | defaults.get(f"fine_tuning_at_{fidelity}", {})
    if base.patience or plain.keys() & {"keep", "schedule"}:  # may read each epoch's validation
        fine_tuning["validate_every"] = 1
    tuned = override(base, fine_tuning | plain)
    tuned.but(sampler=samplers[0].component).check(task)
    pinned = {key: getattr(tuned, key) for key in plain if key.split(".")[0] not in COMPONENTS}
    # Head trials see no augmented image unless they have a second view.
    compared = any(key.split(".")[0] == "augmentation" for key in options.vary)
    if "views" not in pinned and (compared or _open(base.augmentation, settings).space):
        base = base.but(views=2)
    variants = [] if resplit else list(_variants(base, settings, bool(options.only)))
    ensemblers = found(Ensembler, section.ensemblers)
    if options.vary and not any(key.split(".")[0] == "ensembler" for key in settings):
        ensemblers = []
    ensemblers.sort(key=lambda o: o.component.name != defaults["first_ensembler"][task.kind])
    return Candidates(
        base=base,
        fine_tuning=fine_tuning,
        backbones=backbones,
        heads=heads,
        samplers=samplers,
        ensemblers=ensemblers,
        loss=_open(base.loss, settings),
        variants=[{}, *variants],
        pinned=pinned,
        one_recipe=bool(options.only),
        usual_size=base.image_size,
    )


def _open(component: C, settings: Table) -> Option[C]:
    """A component of the recipe, and the part of its space that the settings leave open."""
    field = "preprocess" if component.kind == "preprocessor" else component.kind
    specs = map(as_table, listed(settings.get(field, [])))
    pinned = {key for spec in specs if spec["name"] == component.name for key in spec}
    pinned |= {key.partition(".")[2] for key in settings if key.startswith(f"{field}.")}
    return Option(component, without(component.space, pinned))


def _variants(base: Recipe, settings: Table, one_recipe: bool) -> Iterator[Table]:
    """The other forms of each component that stored features depend on, one change at a time."""
    if base.views > 1:
        others = _open(base.augmentation, settings).variants()[1:]
        yield from ({"augmentation": other} for other in others)
    # Without --only, a backbone's forms are candidates of their own.
    for field in ["preprocess", "backbone"] if one_recipe else ["preprocess"]:
        steps = list(getattr(base, field))
        for place, step in enumerate(steps):
            for other in _open(step, settings).variants()[1:]:
                yield {field: [*steps[:place], other, *steps[place + 1 :]]}


def find_backbones(
    benchmark: Benchmark, options: RecipeSelection, fidelity: Fidelity, task: Task | None
) -> list[Backbone]:
    """Without a task, those of every task: this is asked before there is any data."""
    options = with_pins(benchmark, options)
    settings = options.settings
    if options.only:
        entries = resolve_entries(benchmark, options, fidelity)
        if len(options.only) > 1 or entries[0].ensembler:
            raise UserError("With --search, --only takes one recipe, and not an ensemble.")
        return entries[0].backbones
    if "backbone.weights" in settings and "backbone" not in settings:
        raise UserError("Name the architecture of those weights with --set backbone=MODEL.")
    if options.substitutes:
        raise UserError("With --search, name the backbones with --set backbone=A,B.")
    specs = benchmark.search.backbones or _usual_backbones(task)
    named = _options(
        Backbone, specs, settings, task, "paper" if "backbone" in settings else fidelity
    )
    backbones = list({repr(b.spec()): b for one in named for b in one.variants()}.values())
    if not options.vary:
        return backbones
    # Every value gets the first, or the first two for a head that reads two.
    [head, *_] = _options(Head, DEFAULTS["search"]["first_head"], settings, task, fidelity)
    return backbones[: head.component.backbones]


def _usual_backbones(task: Task | None) -> list[object]:
    """Plugins' backbones come second, so that a short budget still reaches them."""
    first, *others = DEFAULTS["search"]["backbones"]
    return [first, *_searched("backbone", task), *others]


def _searched(kind: str, task: Task | None) -> list[str]:
    installed = registry().components(kind).values()
    return [
        cls.name
        for cls in installed
        if cls.searched
        and (task is None or task.kind in cls.tasks)
        and not any(field.is_required() for field in cls.model_fields.values())
    ]


def _options(
    interface: type[C], specs: object, settings: Table, task: Task | None, fidelity: Fidelity
) -> list[Option[C]]:
    """The components named, or else all installed, less those that refuse the user's parameters."""
    kind = interface.kind
    specs = settings.get(kind, specs) or _searched(kind, task)
    dotted = {k.partition(".")[2]: v for k, v in settings.items() if k.startswith(f"{kind}.")}
    options, refusals = [], []
    for spec in listed(specs):
        component = build(interface, spec)
        if task:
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
