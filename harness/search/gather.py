"""From a benchmark, the user's settings and what is installed, to a search's candidates."""

from harness.config.benchmark import DEFAULTS, Benchmark, Table, as_table
from harness.config.options import Options
from harness.config.recipe import listed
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
FINE_TUNING_ONLY = (
    "unfreeze",
    "backbone_learning_rate",
    "layer_decay",
    "first_scale",
    "drop_tokens",
)


def find_candidates(
    benchmark: Benchmark, options: Options, fidelity: Fidelity, task: Task, resplit: bool
) -> Candidates:
    section, settings, defaults = benchmark.search, options.recipe_settings, DEFAULTS["search"]
    plain = section.recipe | {k: v for k, v in settings.items() if k.split(".")[0] not in CHOSEN}
    start = defaults["heads"] | ({} if options.only else defaults["heads_for"].get(task.kind, {}))
    start |= {k: v for k, v in plain.items() if k not in FINE_TUNING_ONLY}

    def found(interface: type[C], specs: object) -> list[Option[C]]:
        return _options(interface, specs, settings, task, fidelity)

    backbones = find_backbones(benchmark, options, fidelity, task)
    if options.only:
        base = override(resolve_entries(benchmark, options, fidelity)[0].recipes[0], start)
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
    fine_tuning |= {key: value for key, value in plain.items() if key in {*fine_tuning, "epochs"}}
    if base.patience or plain.keys() & {"keep", "schedule"}:  # may read each epoch's validation
        fine_tuning["validate_every"] = plain.get("validate_every", 1)
    base.but(**fine_tuning).but(sampler=samplers[0].component).check(task)
    ensemblers = found(Ensembler, section.ensemblers)
    if options.vary and "ensembler" not in options.vary:
        ensemblers = []
    ensemblers.sort(key=lambda o: o.component.name != defaults["first_ensembler"][task.kind])
    return Candidates(
        base, fine_tuning, backbones, heads, samplers, ensemblers, sorted(plain), bool(options.only)
    )


def find_backbones(
    benchmark: Benchmark, options: Options, fidelity: Fidelity, task: Task | None
) -> list[Backbone]:
    """Without a task, those of every task: this is asked before there is any data."""
    settings = options.recipe_settings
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
    backbones = list({repr(b): b for option in named for b in option.variants()}.values())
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
