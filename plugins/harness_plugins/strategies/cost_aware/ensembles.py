"""The ways to join a search's members, each of which is scored once."""

from collections.abc import Iterator

from harness.plugin import EnsembleJob, Ensembler, Proposal
from harness_plugins.strategies.cost_aware.budget import ENSEMBLE_SECONDS, Budget
from harness_plugins.strategies.cost_aware.selection import ensemble_study, groups


def jobs(budget: Budget) -> Iterator[EnsembleJob]:
    """The favourite, then those with weights such as a and b at a few values, then the others."""
    members, (first, *others) = groups(budget.history), budget.candidates.ensemblers

    def job(ensembler: Ensembler) -> EnsembleJob:
        joined = members[: ensembler.members]
        return EnsembleJob(
            seed=budget.history.seed,
            threads=budget.pool.threads,
            groups=joined,
            ensembler=ensembler.spec(),
        )

    for option in [first, *sorted(others, key=lambda option: not option.space)]:
        if (option.component.members or 1) <= len(members):
            yield from map(job, option.variants())


def next_trial(budget: Budget) -> Proposal | None:
    history, members = budget.history, groups(budget.history)
    training = any(trial.job.stage != "ensemble" for trial in budget.state.running)
    if training or not budget.candidates.ensemblers or sum(map(len, members)) < 2:
        return None
    study = ensemble_study(history)
    done, waiting = history.count(study), list(jobs(budget))
    in_time = budget.left + ENSEMBLE_SECONDS > 0 or (
        not history.found("ensemble") and not budget.state.running
    )
    if done >= len(waiting) or (done and not in_time):
        return None
    return Proposal(study, lambda _: waiting[done])
