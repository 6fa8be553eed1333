"""The jobs of the command line, for Python. Each imports only what it needs."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from harness.config.benchmark import load_benchmark
from harness.config.options import Options
from harness.errors import UserError
from harness.registry import invalid
from harness.results import Report, Row, Scores
from harness.running.clock import Clock
from harness.workspace import DEFAULT_WORKDIR, Workspace

if TYPE_CHECKING:
    from harness.data.audit import Audit


def bench(benchmark: str | Path, *, search: bool = False, **options: Any) -> Report:
    """Run a benchmark's recipes, or search for its best model. `options` are those of `Options`."""
    clock, chosen, loaded = Clock(), _options(options), load_benchmark(benchmark)
    if not search:
        for name in ("budget", "trials", "workers", "ray_address"):
            if getattr(chosen, name) is not None:
                raise UserError(f"--{name.replace('_', '-')} goes with --search.")
        from harness.running.table import run_table

        rows = run_table(loaded, chosen, clock)
    else:
        from harness.search.run import run_search

        rows = []
        for seed in range(chosen.seed, chosen.seed + chosen.seeds):
            rows.append(run_search(loaded, chosen.model_copy(update={"seed": seed}), clock))
            clock = Clock()
    return Report(benchmark=loaded.name, protocol=chosen.protocol, rows=rows)


def score(benchmark: str | Path, predictions: str | Path, **options: Any) -> Scores:
    """Score anyone's predictions for the test part."""
    from harness.evaluation.predictions import read_predictions
    from harness.running.setup import load_data, load_scorer

    chosen, loaded = _options(options), load_benchmark(benchmark)
    data = load_data(loaded, chosen, Workspace.open(chosen.workdir), Clock(), lenient=False)
    rows = data.rows("test")
    probabilities = read_predictions(Path(predictions), data.ids[rows].tolist(), data.task)
    scorer = load_scorer(loaded, data.task)
    return scorer.report(data.targets[rows], probabilities, data.groups[rows], data.sources[rows])


def audit(benchmark: str | Path, **options: Any) -> "Audit":
    """Count a benchmark's data, and find missing files, duplicates and leaks."""
    from harness.data.audit import audit, draw_pairs
    from harness.running.setup import load_data

    chosen, loaded = _options(options), load_benchmark(benchmark)
    workspace = Workspace.open(chosen.workdir)
    data = load_data(loaded, chosen, workspace, Clock(), lenient=True)
    found = audit(data)
    if found.pairs:
        sheet = workspace.audits / f"{loaded.name}-{data.fingerprint[:8]}.jpg"
        if not sheet.exists():
            draw_pairs(data, sheet)
        found.contact_sheet = str(sheet)
    return found


def leaderboard(benchmark: str | Path, workdir: str | Path = DEFAULT_WORKDIR) -> Report:
    """Every finished result, best first within each league. The latest held-out league leads."""
    from harness.tracking.store import Tracker

    name = load_benchmark(benchmark).name
    rows = Tracker(Workspace.open(workdir), name).rows()  # newest first
    leagues = sorted(dict.fromkeys(row.league for row in rows), key=lambda league: league[0])

    def place(row: Row) -> tuple[int, bool, bool, float]:
        value = (row.test or row.validation).get(row.score)
        return leagues.index(row.league), not row.test, value is None, -(value or 0)

    protocol = min((row.protocol for row in rows), default="held-out")
    return Report.model_validate(
        {"benchmark": name, "protocol": protocol, "rows": sorted(rows, key=place)}
    )


def _options(options: dict[str, Any]) -> Options:
    try:
        return Options.model_validate(options)
    except ValidationError as error:
        raise invalid("the command", error) from None
