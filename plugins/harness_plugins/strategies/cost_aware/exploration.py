"""Other heads and their settings, on the features that the probes have stored."""

import math
from collections.abc import Iterator
from dataclasses import replace

import optuna

from harness.plugin import BATCH_SIZES, Candidates, Proposal, Table, TrainJob, Trial, labels
from harness_plugins.strategies.cost_aware.budget import Budget
from harness_plugins.strategies.cost_aware.probes import tried

STUDY = "heads"
KNOBS = ("k", "layers", "a")
"""The parameters of the C-Tran and IEViT paper. Two values of each are tried before all else."""
KNOBS_FROM = 600
"""From this budget up they are tried whatever they cost, and so are two batch sizes."""
TRIAL_SHARE, SHORTEST_TRIAL = 0.01, 3
"""Every trial gets the same share of all the workers' time, so that they compare at equal cost."""
SHARE = 0.04
"""Of all the workers' time, for these trials together, where a fine-tuning could use it."""
ONE_HEAD = 6
"""If only one head is searched, that is the point of the search, and it gets so many times more."""


def stocked(budget: Budget) -> Candidates:
    """The candidates whose features are stored."""
    found, done = budget.candidates, {n for n, t in tried(budget).items() if t.members}
    names = labels(found.backbones)
    backbones = [b for i, b in enumerate(found.backbones) if i == 0 or names[i] in done]
    variants = [one for i, one in enumerate(found.variants) if i == 0 or f"variant {i}" in done]
    if found.one_recipe or found.heads[0].component.backbones > 1:
        backbones = list(found.backbones)
    return replace(found, variants=variants).narrowed(backbones)


def essentials(candidates: Candidates) -> Iterator[Table]:
    """The heads and loss of other people's plugins, and two values of each of the paper's knobs."""
    heads, usual = candidates.heads, candidates.usual()
    for head in heads[1:]:
        if not type(head.component).__module__.startswith("harness_plugins."):
            yield candidates.usual(head)
    if candidates.loss.space:
        yield usual | candidates.loss.opening(1)
    for knob in KNOBS:
        if owner := next((head for head in heads if knob in head.space), None):
            first, second = candidates.usual(owner), candidates.usual(owner, turn=1)
            [name] = [name for name in first if name.endswith(f"{owner.component.name}.{knob}")]
            yield from (first, first | {name: second[name]})
    if "batch_size" not in candidates.pinned:
        yield from (
            usual | {"batch_size": size} for size in BATCH_SIZES[:2] if size != usual["batch_size"]
        )


def openings(candidates: Candidates) -> Iterator[Table]:
    """What is tried before TPE chooses: every head, sampler and batch size, and second forms."""
    usual, trained = (
        candidates.usual(),
        [h for h in candidates.heads if not h.component.closed_form],
    )
    yield from essentials(candidates)
    yield from (candidates.usual(head) for head in trained[1:])
    yield from (usual | {"sampler": name} for name in labels(candidates.samplers)[1:])
    if "batch_size" not in candidates.pinned:
        yield from (usual | {"batch_size": size} for size in BATCH_SIZES[1:])
    yield from (candidates.usual(head, turn=1) for head in candidates.heads if head.space)


def _trials(budget: Budget) -> list[Trial]:
    return [trial for trial in budget.history.counted("heads") if trial.study.startswith(STUDY)]


def _untried(budget: Budget, choices: Iterator[Table]) -> Table:
    done = [stocked(budget).usual(), *(trial.fixed for trial in _trials(budget))]
    return next((one for one in choices if one not in done), {})


def _seconds(budget: Budget) -> float:
    scale = ONE_HEAD if len(budget.candidates.heads) == 1 else 1
    return max(scale * TRIAL_SHARE * budget.total, SHORTEST_TRIAL)


def is_due(budget: Budget) -> bool:
    """Whether a head goes before any fine-tuning."""
    if not (seconds := budget.state.budget):
        return True
    if seconds >= KNOBS_FROM and _untried(budget, essentials(stocked(budget))):
        return True
    scale = ONE_HEAD if len(budget.candidates.heads) == 1 else 1
    running = [trial.number for trial in budget.state.running]
    spent = sum(_seconds(budget) if t.number in running else t.seconds for t in _trials(budget))
    wanted = scale > 1 or _untried(budget, openings(stocked(budget)))
    return bool(wanted) and spent < scale * SHARE * budget.total


def next_trial(budget: Budget) -> Proposal | None:
    state, candidates = budget.state, stocked(budget)
    seconds = min(_seconds(budget), budget.left - 1)
    if not budget.may_train_heads or (seconds < SHORTEST_TRIAL and state.history.found("heads")):
        return None

    def define(trial: optuna.Trial) -> TrainJob:
        changes = candidates.propose(trial)
        if math.isinf(seconds) or candidates.pinned_epochs:  # then their curves stop the weak ones
            return state.train_job(candidates.base, changes, prunable=True)
        once = {"validate_every": candidates.fine_tuning["validate_every"]}
        return state.train_job(candidates.base, changes | once, seconds=seconds, paced=True)

    fixed = _untried(budget, openings(candidates))
    return Proposal(f"{STUDY} {candidates.choices_key}", define, fixed)
