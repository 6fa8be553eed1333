"""Which backbones and image sizes are worth their features, judged over all the folds."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from harness.plugin import CrossValidationJob, Proposal, Recipe, Trial, features_of, labels
from harness_plugins.strategies.cost_aware.budget import Budget
from harness_plugins.strategies.cost_aware.selection import best_heads, cross_validated, merit

STUDY = "probes"
SCALES = (1.5, 2, 3, 4, 6)
"""The larger image sizes, which are tried for as long as each is better than the last."""
FEATURES_SHARE = 0.2
"""Of all the workers' time, for features beside the first, where a fine-tuning could use it."""
HEAD_SHARE = 0.1
"""The most for training a probe, or for cross-validating a head."""
FINE_TUNING_PASSES = 3
"""With less time than so many passes over the data, no fine-tuning is worth keeping time for."""


class Probe(NamedTuple):
    """The usual settings on one set of features."""

    name: str
    recipe: Recipe
    after: tuple[str, ...] = ()
    """The names of two smaller probes, if the second of them must have beaten the first."""


def probes(budget: Budget) -> Iterator[Probe]:
    """In the order in which they are bought. A solved head goes first, since it takes no time."""
    candidates, backbones = budget.candidates, list(budget.candidates.backbones)
    trained = candidates.heads[0].component
    solved = [h.component for h in candidates.heads if h.component.closed_form][:1]
    head = next(iter(solved), trained)

    def on(place: int, chosen: object, count: int) -> Recipe:
        own = (backbones[place:] + backbones[:place])[:count]
        return candidates.held(candidates.base, {"backbone": own, "head": chosen})

    yield Probe("first", first := on(0, head, head.backbones))
    if head is not trained:
        yield Probe("trained", on(0, trained, trained.backbones))
    places = range(1, 1 if candidates.one_recipe else len(backbones))
    others = [Probe(labels(backbones)[i], on(i, head, head.backbones)) for i in places]
    yield from others[:1]
    for place, variant in list(enumerate(candidates.variants))[1:]:
        yield Probe(f"variant {place}", on(0, trained, trained.backbones).but(**variant))
    if budget.state.budget and "image_size" not in candidates.pinned and not head.reads_image:
        usual = candidates.usual_size
        sizes = [size for s in (1, *SCALES) if (size := round(s * usual)) > first.image_size]
        names = ["first", *(f"{size} px" for size in sizes)]
        for step, size in enumerate(sizes, 1):
            after = tuple(names[step - 2 : step]) if step > 1 else ()
            yield Probe(names[step], first.but(image_size=size), after)
    yield from others[1:]


def tried(budget: Budget) -> dict[str, Trial]:
    """The trials of the probes so far, by name."""
    trials = (t for t in budget.history.counted("heads") if t.study.startswith(STUDY))
    return {trial.study.removeprefix(f"{STUDY} "): trial for trial in trials}


def next_probe(budget: Budget) -> Proposal | None:
    state, done = budget.state, tried(budget)
    for probe in probes(budget) if budget.may_train_heads or not done else ():
        if probe.name not in done and _is_promising(budget, probe) and _fits(budget, probe.recipe):
            whole = probe.recipe.solved or budget.candidates.pinned_epochs
            seconds = math.inf if whole else HEAD_SHARE * budget.total
            job = state.train_job(probe.recipe, {}, seconds=seconds, paced=True)
            if not state.history.found("heads"):  # nothing runs beside it
                job.threads = state.pool.threads_for(1)
            return Proposal(f"{STUDY} {probe.name}", lambda _: job)  # noqa: B023
    return None


def _is_promising(budget: Budget, probe: Probe) -> bool:
    earlier = [tried(budget).get(name) for name in probe.after]
    found = [trial for trial in earlier if trial and trial.members]
    pending = [t.recipe for t in budget.state.running if t.job.stage == "cross-validation"]
    if len(found) < len(earlier) or any(trial.recipe in pending for trial in found):
        return False
    return not found or merit(budget.history, found[1]) > merit(budget.history, found[0])


def _fits(budget: Budget, recipe: Recipe) -> bool:
    costs, bought = budget.costs, [t.recipe for t in tried(budget).values() if not t.last.needs]
    paid = {features_of(one): costs.features(one) for one in bought}
    if not budget.history.found("heads"):
        return True
    if features_of(recipe) in paid:
        return budget.left > 1
    price, (first, *others) = costs.features(recipe), paid.values() or [0]
    tunes = (
        budget.fine_tunings_left and budget.left * budget.pool.workers > FINE_TUNING_PASSES * first
    )
    within = not tunes or sum(others) + price <= FEATURES_SHARE * budget.total
    return within and 1.1 * price < budget.left


def next_cross_validation(budget: Budget) -> Proposal | None:
    """Give each of the best heads a score on every fold, and a model that has seen them all."""
    state = budget.state
    for head in best_heads(state.history) if state.folds > 1 else ():
        whole = 1 if head.recipe.solved else head.recipe.epochs
        price = 1.2 * state.folds * whole * head.last.epoch_seconds
        worth = price < budget.left and price < HEAD_SHARE * budget.total
        if worth and not cross_validated(state.history, head):
            job = CrossValidationJob(
                seed=head.job.seed, threads=state.pool.threads, recipe=head.recipe
            )
            return Proposal("cross-validation", lambda _: job)  # noqa: B023
    return None
