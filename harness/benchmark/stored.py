"""Finding a model's result again, so that no model is logged twice."""

from collections.abc import Sequence

from harness.benchmark.context import BenchmarkContext
from harness.evaluation.usefulness import warnings_of
from harness.interfaces.ensembler import Ensembler
from harness.reporting.current import model_files
from harness.results import Row, Scores
from harness.storage.keys import key_of
from harness.tracking.store import Run
from harness.training.manifest import Evidence


def model_key(
    session: BenchmarkContext, name: object, fits: Sequence[object], ensembler: Ensembler | None
) -> str:
    """The key of a named model and its data. How its row is worded is no part of it."""
    data, benchmark = session.data, session.benchmark
    league = benchmark.version, session.options.protocol, session.fingerprint, session.fold
    patients = data.groups.tolist(), any(example.patient for example in data.examples)
    scoring = session.cases.key, patients, benchmark.score_training_part
    return key_of(name, fits, ensembler, league, scoring)


def result_key(session: BenchmarkContext, model: str) -> str:
    """The key of the run in which this command logs the model that has this key."""
    return _unscored(model) if session.options.validation_only else model


def stored_row(session: BenchmarkContext, model: str) -> Row | None:
    """The model's result, if it has the figures that this command asks for. It shows no more."""
    if own := session.tracker.rows(result_key(session, model)):
        return own[0]
    if session.options.validation_only and (scored := session.tracker.rows(model)):
        blank = Scores(notes=(row := scored[0]).notes)
        with model_files(session.tracker, row.run_id) as folder:
            if seen := Evidence.load(folder, "validation"):
                outcomes = session.cases.scorer.outcomes(seen.targets, seen.probabilities)
                blank.warnings = warnings_of(outcomes, seen.groups)
        return row.model_copy(update=dict(blank) | {"predictions": None})
    return None


def reword(session: BenchmarkContext, model: str, latest: Row, *fields: str) -> None:
    """Give the model's stored rows these fields of `latest`, in place of logging it again."""
    tracker, news = session.tracker, {field: getattr(latest, field) for field in fields}
    for row in (*tracker.rows(model), *tracker.rows(_unscored(model))):
        if row.name == latest.name and (changed := row.model_copy(update=news)) != row:
            Run(tracker, row.run_id, is_new=False).log_row(changed)


def _unscored(model: str) -> str:
    return key_of(model, "validation")
