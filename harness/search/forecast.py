"""`--dry-run`: what a search would do with its budget, from a simulation of its strategy."""

from collections.abc import Sequence

from pydantic import BaseModel

from harness.execution.jobs import EnsembleJob
from harness.search.history import Trial
from harness.search.simulation import Machine, MadeUpOutcomes, simulate
from harness.search.strategy import SearchState, Strategy


class Step(BaseModel):
    """Trials of one kind."""

    stage: str
    what: str
    trials: int
    seconds: float
    """Of all the workers together."""


class Forecast(BaseModel):
    """One simulated search. Its scores are made up, so the real one may choose other backbones."""

    name: str
    workers: str
    seconds: float
    """Until the command would end."""
    busy: float
    """The share of the workers' time, from the first trial to the last, that trials would use."""
    members: int
    """How many networks the winner would have."""
    steps: list[Step]


class DryRun(BaseModel):
    """What `bench --search --dry-run` prints."""

    benchmark: str
    searches: list[Forecast]


def forecast(name: str, strategy: Strategy, state: SearchState, machine: Machine) -> Forecast:
    """Play the search through. `state` needs an empty history of its own."""
    end = simulate(strategy, state, MadeUpOutcomes(state, machine))
    history, pool = state.history, state.pool
    members = [history.maker(m).recipe for t in strategy.shortlist(history)[:1] for m in t.members]
    used = sum(trial.seconds * trial.job.threads / pool.threads for trial in history.trials)
    return Forecast(
        name=name,
        workers=str(pool),
        seconds=end + state.costs.closing(members, pool.workers),
        busy=used / pool.workers / (end - state.elapsed),
        members=len(members),
        steps=_steps([trial for trial in history.trials if not trial.last.needs]),
    )


def _steps(trials: Sequence[Trial]) -> list[Step]:
    steps: dict[tuple[str, str], Step] = {}
    for trial in trials:
        stage, what = trial.job.stage, ""
        if not isinstance(trial.job, EnsembleJob):
            backbones = " + ".join(backbone.title for backbone in trial.recipe.backbone)
            what = f"{backbones} at {trial.recipe.image_size} px"
        step = steps.setdefault((stage, what), Step(stage=stage, what=what, trials=0, seconds=0))
        step.trials, step.seconds = step.trials + 1, step.seconds + trial.seconds
    return list(steps.values())
