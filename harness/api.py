"""The commands, as Python functions. Each imports only what it needs.

A user's mistake raises `harness.errors.UserError`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from harness.benchmark.clock import Clock
from harness.config.benchmark import load_benchmark
from harness.config.options import DataSelection, Options
from harness.errors import UserError, unknown_name
from harness.interfaces.component import Fidelity
from harness.registry import registry, validate
from harness.results import Protocol, Report, Scored
from harness.storage.files import needing_room, writing
from harness.storage.workspace import DEFAULT_WORKDIR, Workspace
from harness.terminal import say

if TYPE_CHECKING:
    from harness.benchmark.inputs import Downloads
    from harness.catalogue import Catalogue
    from harness.data.findings import Audit
    from harness.evaluation.evaluation_set import EvaluationSet, Source
    from harness.inference.explain import Explanation
    from harness.inference.predict import Predictions
    from harness.inference.saved import SavedModel
    from harness.inference.transfer import Transfer
    from harness.reporting.compare import Comparison
    from harness.search.forecast import DryRun
    from harness.storage.cleaning import Space
    from harness.testing import Checked

Where = str | Path


class Place(TypedDict, total=False):
    """The options that every function takes: the work directory, and plugin files to load."""

    workdir: Where
    plugins: Sequence[Where]


class DataOptions(Place, total=False):
    """The options of a function that reads a benchmark's data, named as on the command line."""

    data: Where | None
    cache_dir: Where | None
    settings: Mapping[str, Any]
    split: str | None


class RecipeOptions(DataOptions, total=False):
    """The options that choose and change a benchmark's recipes."""

    only: Sequence[str]
    fidelity: Fidelity | None
    substitutes: Mapping[str, str]


class BenchOptions(RecipeOptions, total=False):
    """The options of `bench`."""

    protocol: Protocol
    seed: int
    seeds: int
    folds: int | None
    vary: Mapping[str, Sequence[Any]]
    validation_only: bool
    skip_missing_images: bool
    patient_data: bool
    strategy: str | None
    budget: str | None
    trials: int | None
    workers: int | None
    ray_address: str | None
    stall_limit: str | None


def bench(benchmark: Where, *, search: bool = False, **options: Unpack[BenchOptions]) -> Report:
    """Run a benchmark's recipes, or search for its best model."""
    clock, chosen, loaded = Clock(), _options(options), load_benchmark(benchmark)
    if search or chosen.vary:
        from harness.search.searches import run_searches as run
    else:
        for name in ("strategy", "budget", "trials"):
            if getattr(chosen, name) is not None:
                raise UserError(f"--{name} goes with --search.")
        from harness.benchmark.table import run_table as run
    from harness.benchmark.setup import open_workspace
    from harness.tracking.stranded import closing_runs
    from harness.training.pretrained import looking_in

    workspace = open_workspace(loaded, chosen)
    with closing_runs(workspace), needing_room(workspace.root), looking_in(workspace.weights):
        rows = run(loaded, chosen, clock)
    return Report(benchmark=loaded.name, protocol=chosen.protocol, rows=rows)


def dry_run(benchmark: Where, **options: Unpack[BenchOptions]) -> "DryRun":
    """What a search would do with its budget on this machine. Nothing is trained."""
    from harness.benchmark.setup import open_workspace
    from harness.search.searches import forecast_searches
    from harness.training.pretrained import looking_in

    clock, chosen, loaded = Clock(), _options(options), load_benchmark(benchmark)
    with (workspace := open_workspace(loaded, chosen)).in_use(), looking_in(workspace.weights):
        return forecast_searches(loaded, chosen, clock)


def download(benchmark: Where, **options: Unpack[RecipeOptions]) -> "Downloads":
    """Put the data, and the weights that its recipes and search may use, in the work directory."""
    from harness.benchmark.context import choose_fidelity, search_fidelity
    from harness.benchmark.inputs import download
    from harness.config.resolve import resolve_entries
    from harness.search.gather import find_backbones

    chosen, loaded = _options(options), load_benchmark(benchmark)
    fidelities = {choose_fidelity(loaded, chosen.fidelity, on_gpu) for on_gpu in (False, True)}
    entries = [entry for at in sorted(fidelities) for entry in resolve_entries(loaded, chosen, at)]
    backbones = [backbone for entry in entries for backbone in entry.backbones]
    if not chosen.only:
        searching = chosen.model_copy(update={"substitutes": {}})
        backbones += find_backbones(
            loaded, searching, search_fidelity(loaded, chosen.fidelity), None
        )
    return download(loaded, chosen, backbones)


def audit(benchmark: Where, **options: Unpack[DataOptions]) -> "Audit":
    """Count a benchmark's data, and find missing files, duplicates and leaks."""
    from harness.benchmark.setup import load_data, open_workspace
    from harness.data.audit import audit, draw_pairs

    chosen, loaded = _options(options), load_benchmark(benchmark)
    with (workspace := open_workspace(loaded, chosen)).in_use():
        data = load_data(loaded, chosen, workspace, Clock(), lenient=True)
    found = audit(data)
    if found.pairs:
        sheet = workspace.audits / f"{loaded.name}-{data.fingerprint[:8]}.jpg"
        if not sheet.exists():
            draw_pairs(data, sheet)
        found.contact_sheet = str(sheet)
    return found


def score(benchmark: Where, predictions: Where, **options: Unpack[DataOptions]) -> Scored:
    """Score anyone's predictions for the test part."""
    cases = _evaluation_set(benchmark, chosen := _options(options))
    return cases.judge(Workspace.open(chosen.workdir), cases.read(Path(predictions)))


def transfer(
    benchmark: Where,
    run: Where,
    labels: Mapping[str, Sequence[str]] | None = None,
    **options: Unpack[DataOptions],
) -> "Transfer":
    """Score a model on another benchmark. `labels` gives the model's labels for the benchmark's."""
    from harness.inference.transfer import transfer

    model = _load_model(run, chosen := _options(options))
    workspace = Workspace.find(chosen.workdir, chosen.cache_dir)
    return transfer(model, _evaluation_set(benchmark, chosen), labels or {}, workspace)


def leaderboard(
    benchmark: Where, workdir: Where = DEFAULT_WORKDIR, *, plugins: Sequence[Where] = ()
) -> Report:
    """Every finished result, best first among those with the same protocol, data and score."""
    return _leaderboard(benchmark, _options({"workdir": workdir, "plugins": plugins}))


def compare(
    *names: Where, benchmark: Where | None = None, **options: Unpack[DataOptions]
) -> "Comparison":
    """Test the first recipe, run or predictions file against each of the others."""
    from harness.reporting.compare import compare
    from harness.tracking.store import all_results

    chosen, only_files = _options(options), all(Path(name).is_file() for name in names)
    if benchmark and only_files and not Workspace.find(chosen.workdir).exists:
        # Splitting the data needs a work directory, and a command that only reads leaves none.
        chosen = chosen.model_copy(update={"workdir": Workspace.temporary().root})
    workspace = _find_workspace(chosen.workdir)
    results = all_results(workspace)
    if benchmark:
        name = _benchmark_name(benchmark, workspace)
        results = {name: results.get(name, [])}
    if split := chosen.split:
        named = {row.split for rows in results.values() for row in rows} - {""}
        if split not in named and not only_files:
            raise unknown_name("split", split, named)
        results = {key: [r for r in rows if r.split == split] for key, rows in results.items()}
    cases = (lambda: _evaluation_set(benchmark, chosen)) if benchmark else None
    source = _source(benchmark, chosen, workspace) if benchmark else None
    return compare([str(name) for name in names], results, workspace, source, cases)


def report(
    benchmark: Where,
    out: Where | None = None,
    *,
    run: str | None = None,
    by: Sequence[str] = (),
    patient_data: bool = False,
    force: bool = False,
    **place: Unpack[Place],
) -> Path:
    """Write an HTML page on the ranking, and on the leader or `run`. Returns its path."""
    from harness.reporting.report import render
    from harness.tracking.store import Tracker

    board = _leaderboard(benchmark, chosen := _options(place), keep=run)
    tracker = Tracker(Workspace.find(chosen.workdir), board.benchmark)
    page = render(board, tracker, run, by, patient_data)
    with writing(path := Path(out or f"{board.benchmark}-report.html"), force=force) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return path


def predict(
    run: Where, *paths: Where, threshold: str = "f1", **place: Unpack[Place]
) -> "Predictions":
    """Probabilities and decisions for image files, and for the images under folders."""
    from harness.inference.predict import predict
    from harness.inference.thresholds import Rule

    rule = Rule.parse(threshold)
    return predict(_load_model(run, _options(place)), [Path(path) for path in paths], rule)


def explain(
    run: Where, image: Where, label: str | None = None, **place: Unpack[Place]
) -> "Explanation":
    """Grad-CAM and Shapley maps for a label, or for the likeliest one."""
    from harness.inference.explain import explain

    return explain(_load_model(run, _options(place)), Path(image), label)


def export(
    run: Where, out: Where | None = None, *, force: bool = False, **place: Unpack[Place]
) -> Path:
    """Write a model as a folder that works on its own. Returns its path."""
    from harness.evaluation.evaluation_set import EvaluationSet
    from harness.inference.export import export

    model = _load_model(run, chosen := _options(place))
    result = model.manifest.result
    record = EvaluationSet.find(Workspace.find(chosen.workdir), result.cases)
    export(model, folder := Path(out or f"model-{result.run_id[:8]}"), record, force=force)
    return folder


def clean(
    workdir: Where = DEFAULT_WORKDIR,
    cache_dir: Where | None = None,
    *,
    trained: bool = False,
    dry_run: bool = False,
    force: bool = False,
) -> "Space":
    """Delete the caches. With `trained`, also the weights that are kept to avoid retraining."""
    from harness.storage.cleaning import clean

    chosen = _options({"workdir": workdir, "cache_dir": cache_dir})
    if not (workspace := Workspace.find(chosen.workdir, chosen.cache_dir)).exists:
        raise UserError(f"{workdir} is not a work directory. Name one with --workdir.")
    return clean(workspace, trained=trained, dry_run=dry_run, force=force)


def plugins(**place: Unpack[Place]) -> "Catalogue":
    """List the installed components and benchmarks."""
    from harness.catalogue import catalogue

    _options(place)
    return catalogue()


def new(kind: str, name: str, parent: Where = ".", *, force: bool = False) -> Path:
    """Write a plugin package into `parent`. Returns its folder."""
    from harness.scaffold import new_plugin

    return new_plugin(kind, name, Path(parent), force=force)


def check(name: str | None = None, **options: Unpack[DataOptions]) -> "Checked":
    """Run the conformance checks on the components of that name, or on all."""
    from harness.testing.runner import check_installed

    return check_installed(name, _options(options).data)


def _options(options: Mapping[str, Any]) -> Options:
    """Validate the options, and load the plugin files that they name."""
    chosen = validate(Options, options, "the command")
    for path in chosen.plugins:
        registry().load_file(path)
    return chosen


def _find_workspace(workdir: Where) -> Workspace:
    """The work directory, for reading only. Tells the user if there is none."""
    from harness.tracking.address import team_uri

    if not (workspace := Workspace.find(workdir)).exists and not team_uri():
        say(f"There is no work directory at {workspace.root}. Name one with --workdir.")
    return workspace


def _benchmark_name(benchmark: Where, workspace: Workspace) -> str:
    """The benchmark's name. If it has stored results, its file is not needed."""
    from harness.tracking.store import has_experiment

    is_file = Path(benchmark).suffix.lower() == ".toml"
    if not is_file and has_experiment(workspace, str(benchmark)):
        return str(benchmark)
    return load_benchmark(benchmark).name


def _leaderboard(benchmark: Where, options: DataSelection, keep: str | None = None) -> Report:
    from harness.reporting.current import Results
    from harness.reporting.leaderboard import rank
    from harness.tracking.store import Tracker

    name = _benchmark_name(benchmark, workspace := _find_workspace(options.workdir))
    tracker, source = Tracker(workspace, name), _source(benchmark, options, workspace)
    return rank(name, Results(tracker, tracker.rows(), source).rows, keep)


def _source(benchmark: Where, options: DataSelection, workspace: Workspace) -> "Source | None":
    """Where to read today's labels, if `--data` or the benchmark's file names a folder."""
    from harness.data.prepare import locate
    from harness.evaluation.evaluation_set import Source

    if not (options.data or Path(benchmark).suffix.lower() == ".toml"):
        return None
    loaded = load_benchmark(benchmark)
    if not (options.data or (loaded.data and loaded.data.is_dir())):
        return None
    dataset, folder = locate(loaded, options, workspace)
    return Source(dataset=dataset.spec(), folder=folder)


def _evaluation_set(benchmark: Where, options: DataSelection) -> "EvaluationSet":
    from harness.benchmark.setup import load_data, load_scorer, open_workspace
    from harness.data.audit import audit
    from harness.evaluation.evaluation_set import EvaluationSet

    loaded = load_benchmark(benchmark)
    with (workspace := open_workspace(loaded, options)).in_use():
        data = load_data(loaded, options, workspace, Clock(), lenient=False)
    return EvaluationSet.of(data, audit(data), load_scorer(loaded, data.task))


def _load_model(run: Where, options: DataSelection) -> "SavedModel":
    from harness.inference.locate import model_folder
    from harness.inference.saved import SavedModel

    return SavedModel(model_folder(run, options.workdir))
