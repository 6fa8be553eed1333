"""Fitting a search to its budget, from costs measured on this machine."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel

from harness.benchmark.clock import Clock
from harness.config.benchmark import Table
from harness.config.recipe import Recipe
from harness.data.split import PARTS
from harness.errors import UserError
from harness.interfaces.backbone import Backbone
from harness.search.candidates import Candidates
from harness.terminal import duration, say
from harness.training.backbones import frozen_backbone
from harness.training.batches import BatchSource
from harness.training.costs import inference_cost
from harness.training.draws import AugmentedSamples
from harness.training.sizing import scaled
from harness.training.trainer import Trainer

FEATURES_SHARE = 0.3
"""Of the budget. The first backbone may take twice that, since no search runs without it, and so
may the first two where no fine-tuning would fit in the time saved."""
FINE_TUNING_PASSES = 5
"""The shortest fine-tuning and its last fit, in passes of its backbone over the training part."""
THIRD_BACKBONE_SHARE = 0.1
"""Two give an ensemble and a/b. A further one must leave all the features within this share."""
HEADS_SHARE = (0.05, 0.2)
"""The least and the most of the budget."""
SMALLER_SIZES = (160, 96)
FIXED_SECONDS = 25
"""Starting Ray and its workers, a few trials, and logging the winner."""


@dataclass(eq=False)
class ShortBudgetError(Exception):
    """No search fits in `budget` seconds. One would fit in `enough`."""

    budget: float
    enough: float

    def advice(self, searches: int) -> str:
        return (
            f"A budget of {duration(self.budget * searches)} is too short for this data on this "
            f"machine. Give it at least --budget {self.enough * searches:.0f}s."
        )


class Plan(BaseModel):
    """The candidates whose features fit in a budget, and their costs on this machine."""

    budget: float | None
    backbones: list[int]
    """Places in the list of candidates."""
    variants: list[int] = [0]
    """Likewise."""
    image_size: int
    images: dict[str, int]
    """In each part."""
    cost: dict[str, float] = {}
    """Seconds that each backbone takes to see one image."""

    def predicting(self, recipe: Recipe, part: str) -> float:
        """Seconds for a recipe's backbones to predict a part."""
        cost = sum(self.cost.get(backbone.title, 0) for backbone in recipe.backbone)
        cost = scaled(cost, recipe.image_size, self.image_size)
        return self.images[part] * cost * (1 + recipe.flip_at_test)

    def apply(self, candidates: Candidates) -> Candidates:
        backbones = [candidates.backbones[place] for place in self.backbones]
        variants = [candidates.variants[place] for place in self.variants]
        return replace(candidates, variants=variants).narrowed(backbones, self.image_size)


def make_plan(
    trainer: Trainer, candidates: Candidates, seed: int, budget: float | None, clock: Clock
) -> Plan:
    size, places = candidates.base.image_size, list(range(len(candidates.backbones)))
    schedule = trainer.source(candidates.base).schedule(seed)
    images = {part: len(schedule.part(part)) for part in PARTS}
    plan = Plan(budget=budget, backbones=places, image_size=size, images=images)
    if budget is None:
        plan.variants = list(range(len(candidates.variants)))
        return plan

    def features_cost(backbone: Backbone, variant: Table) -> float:
        source = _source(trainer, plan.apply(candidates), backbone, variant)
        wanted = [*_needed(source, candidates, seed), schedule.part("test")]
        missing = source.stores[0].missing([k for v in wanted for k in source.renderer.keys(v)])
        try:
            return missing * inference_cost(backbone, plan.image_size)
        except UserError:
            if plan.image_size == size:
                raise
            return math.inf  # it can't take the smaller images

    def fits(seconds: float, share: float) -> bool:
        return seconds <= min(share * budget, budget - clock.elapsed - FIXED_SECONDS)

    def decode(variant: Table) -> None:
        renderer = trainer.source(plan.apply(candidates).base.but(**variant)).renderer
        for part in PARTS:
            renderer.prepare(schedule.part(part))

    needed = places[: min(head.component.backbones for head in candidates.heads)]
    least = math.inf
    for plan.image_size in _sizes(candidates):
        seconds = sum(features_cost(candidates.backbones[place], {}) for place in needed)
        least = min(least, seconds)
        if fits(seconds, 2 * FEATURES_SHARE):
            # Decoding may cost more than all the backbones, so it is done before more is promised.
            decode({})
            if fits(seconds, 2 * FEATURES_SHARE):
                break
    else:
        enough = max(least / (2 * FEATURES_SHARE), clock.elapsed + least + FIXED_SECONDS)
        raise ShortBudgetError(budget, 1.2 * enough)
    chosen = list(needed)
    one_pass = images["train"] * inference_cost(candidates.backbones[0], plan.image_size)
    tuning = FINE_TUNING_PASSES * (candidates.pinned_epochs or 1) * one_pass
    can_tune = candidates.fine_tunes and fits(seconds + tuning + HEADS_SHARE[1] * budget, 1)
    for place in places[len(needed) :]:
        share = FEATURES_SHARE * (1 if can_tune else 2) if len(chosen) < 2 else THIRD_BACKBONE_SHARE
        if fits(seconds + (more := features_cost(candidates.backbones[place], {})), share):
            chosen.append(place)
            seconds += more
        elif math.isfinite(more):
            say(f"No time for {candidates.backbones[place].title}, which takes {duration(more)}.")
    plan.backbones = chosen
    backbones = list(plan.apply(candidates).backbones)
    for place, variant in list(enumerate(candidates.variants))[1:]:
        own = _backbones(plan.apply(candidates), variant)
        more = sum(features_cost(backbone, variant) for backbone in own)
        if fits(seconds + more, FEATURES_SHARE):
            decode(variant)
        if fits(seconds + more, FEATURES_SHARE):
            plan.variants.append(place)
            backbones += own
            seconds += more
        else:
            say(f"No time for the features of another form of the {' and '.join(variant)}.")
    plan.cost = {b.title: inference_cost(b, plan.image_size) for b in backbones}
    return plan


def _sizes(candidates: Candidates) -> Iterator[int]:
    """The usual size, then smaller ones that suit the patches of the first backbone."""
    yield (usual := candidates.base.image_size)
    if "image_size" not in candidates.pinned:
        first = candidates.backbones[0]
        step = frozen_backbone(first, first.weights_key(), usual).size_step or 1
        yield from (
            size for near in SMALLER_SIZES if 32 <= (size := round(near / step) * step) < usual
        )


def store_features(trainer: Trainer, candidates: Candidates, seed: int) -> None:
    """Compute what head trials read, so that none of them waits for it."""
    for variant in candidates.variants:
        for backbone in _backbones(candidates, variant):
            source = _source(trainer, candidates, backbone, variant)
            for views in _needed(source, candidates, seed):
                source.prepare(views)


def _backbones(candidates: Candidates, variant: Table) -> list[Backbone]:
    return list(variant.get("backbone", candidates.backbones))


def _source(
    trainer: Trainer, candidates: Candidates, backbone: Backbone, variant: Table
) -> BatchSource:
    base = candidates.base
    return trainer.source(base.but(**variant | {"backbone": [backbone] * base.head.backbones}))


def _needed(source: BatchSource, candidates: Candidates, seed: int) -> Iterator[AugmentedSamples]:
    """Each view of the training images and of the samplers' blends, and the validation part."""
    schedule = source.schedule(seed)
    yield from map(schedule.part, ("train", "validation"))
    if source.corpus.resplit:
        return
    draws = [schedule.part("train").draws]
    for option in candidates.samplers:
        if not option.component.redraws:
            draws.append(source.schedule(seed, option.component).epoch(0).draws)
    for view in range(source.recipe.views):
        yield from (AugmentedSamples(some, np.full(len(some), view)) for some in draws)
