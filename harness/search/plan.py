"""Fitting a search to its budget, from costs measured on this machine."""

from collections.abc import Sequence

from pydantic import BaseModel

from harness.config.recipe import Recipe
from harness.errors import UserError
from harness.interfaces.backbone import Backbone
from harness.search.space import Candidates
from harness.terminal import duration, say
from harness.training.costs import inference_cost
from harness.training.draws import Views
from harness.training.trainer import Trainer

FEATURES_SHARE = 0.3
"""Of the budget. The first backbone may take twice that, since no search runs without it."""
SMALLER_SIZES = (160, 96)
FIXED_SECONDS = 25
"""Starting Ray and its workers, a few trials, and logging the winner."""


class Plan(BaseModel):
    budget: float | None
    backbones: list[int]
    """Places in the list of candidates."""
    image_size: int
    views: int
    cost: dict[str, float] = {}
    """Seconds that each backbone takes to see one image."""

    def apply(self, candidates: Candidates) -> Candidates:
        backbones = [candidates.backbones[place] for place in self.backbones]
        return candidates.narrowed(backbones, self.image_size, self.views)


def make_plan(trainer: Trainer, candidates: Candidates, budget: float | None, left: float) -> Plan:
    base, everything = candidates.base, range(len(candidates.backbones))
    plan = Plan(
        budget=budget, backbones=list(everything), image_size=base.image_size, views=base.views
    )
    if budget is None:
        return plan
    needed = min(head.backbones for head in candidates.heads)
    forms = [(base.image_size, base.views), (base.image_size, 1)]
    if "image_size" not in candidates.pinned:
        forms += [(size, 1) for size in SMALLER_SIZES if size < base.image_size]
    for plan.image_size, plan.views in forms:
        narrowed = plan.apply(candidates)
        costs = [_features_cost(trainer, narrowed, b) for b in candidates.backbones[:needed]]
        if sum(costs) <= min(2 * FEATURES_SHARE * budget, left - FIXED_SECONDS):
            break
    else:
        enough = max(sum(costs) / (2 * FEATURES_SHARE), budget - left + sum(costs) + FIXED_SECONDS)
        raise UserError(
            f"A budget of {duration(budget)} is too short for this data on this machine. "
            f"Give it at least --budget {1.2 * enough:.0f}s."
        )
    plan.backbones = list(range(needed))
    for place in everything[needed:]:
        backbone = candidates.backbones[place]
        cost = _features_cost(trainer, narrowed, backbone)
        if sum(costs) + cost <= min(FEATURES_SHARE * budget, left - FIXED_SECONDS):
            plan.backbones.append(place)
            costs.append(cost)
        else:
            say(f"No time for {backbone.title}, whose features would take {duration(cost)}.")
    chosen = plan.apply(candidates).backbones
    plan.cost = {backbone.title: inference_cost(backbone, plan.image_size) for backbone in chosen}
    return plan


def store_features(trainer: Trainer, candidates: Candidates) -> None:
    """Compute what head trials read, so that none of them waits for it."""
    for backbone in candidates.backbones:
        recipe = _on(candidates, backbone)
        feed = trainer.feed(recipe)
        for views in _needed(trainer, recipe):
            feed.prepare(views)


def _on(candidates: Candidates, backbone: Backbone) -> Recipe:
    backbones = [backbone] * candidates.base.head.backbones
    return candidates.base.but(backbone=backbones, sampler=candidates.samplers[0])


def _needed(trainer: Trainer, recipe: Recipe) -> Sequence[Views]:
    schedule = trainer.feed(recipe).schedule(0)
    train = schedule.part("train")
    if trainer.corpus.resplit:
        return [train, schedule.part("validation")]
    views = [Views.of(train.draws.index, view) for view in range(recipe.views)]
    return [*views, schedule.part("validation")]


def _features_cost(trainer: Trainer, candidates: Candidates, backbone: Backbone) -> float:
    recipe = _on(candidates, backbone)
    feed = trainer.feed(recipe)
    wanted = [*_needed(trainer, recipe), Views.of(trainer.corpus.test)]
    missing = feed.stores[0].missing([key for v in wanted for key in feed.renderer.keys(v)])
    return missing * inference_cost(backbone, recipe.image_size)
