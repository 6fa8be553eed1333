"""What a search chooses among, and the recipes that it makes of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import optuna

from harness.config.benchmark import Table
from harness.config.recipe import FINE_TUNING_ONLY, Recipe
from harness.errors import MissingWeightsError, UserError
from harness.interfaces.backbone import Backbone
from harness.interfaces.component import Component
from harness.interfaces.ensembler import Ensembler
from harness.interfaces.head import Head
from harness.interfaces.loss import Loss
from harness.interfaces.sampler import Sampler
from harness.interfaces.space import Choice, Range, Space
from harness.search.space import Option, choose, labels, opening, suggest, without
from harness.storage.keys import key_of
from harness.terminal import say

BATCH_SIZES = (32, 16, 64)
HEAD_TRAINING: Space = {
    "batch_size": Choice(*BATCH_SIZES),
    "learning_rate": Range(2e-4, 5e-3, log=True),
    "weight_decay": Choice(0.05, 0.5, 2.0),
}


@dataclass(frozen=True)
class Candidates:
    """The components and settings that a search chooses among."""

    base: Recipe
    """A head trial, before anything is chosen."""
    fine_tuning: Table
    """The settings that turn a head trial into a fine-tuning."""
    backbones: Sequence[Backbone]
    heads: Sequence[Option[Head]]
    samplers: Sequence[Option[Sampler]]
    ensemblers: Sequence[Option[Ensembler]]
    loss: Option[Loss]
    variants: Sequence[Table]
    """Changes to `base` that each need stored features of their own. The first is no change."""
    pinned: Table
    """The settings that the user fixed. A component's parameters are left out of its space."""
    one_recipe: bool
    """Whether the backbones stay together, as those of the one recipe that is tuned."""

    def held(self, recipe: Recipe, changes: Table) -> Recipe:
        """The recipe with a stage's changes, and the pinned settings in place of any of those."""
        frozen = changes.get("unfreeze", recipe.unfreeze) == 0
        pinned = {k: v for k, v in self.pinned.items() if not (frozen and k in FINE_TUNING_ONLY)}
        return recipe.but(**changes | pinned)

    def adjustable(self, settings: Sequence[str]) -> list[str]:
        """Those that may change to fit a trial's time. Pinned epochs are whole ones."""
        fixed = {*self.pinned, *["epoch_share"] * ("epochs" in self.pinned)}
        return [setting for setting in settings if setting not in fixed]

    @property
    def pinned_epochs(self) -> float | None:
        """If the epochs are pinned: how many passes over the training part they come to."""
        return self.base.epochs * self.base.epoch_share if "epochs" in self.pinned else None

    @property
    def fine_tunes(self) -> bool:
        return not self.held(self.base, self.fine_tuning).frozen

    @property
    def allows_last_fit(self) -> bool:
        """Not if a pinned setting needs a validation part."""
        try:
            return self.held(self.base, last_fit(self.base)).with_validation
        except UserError:
            return False

    def narrowed(self, backbones: Sequence[Backbone], image_size: int) -> "Candidates":
        heads = [head for head in self.heads if head.component.backbones <= len(backbones)]
        if image_size < self.base.image_size:  # heads with patches of their own may not fit it
            heads = [head for head in heads if not head.component.reads_image] or heads
        if not heads:
            raise UserError(f"The {self.heads[0].title} head needs more backbones than there are.")
        base = self.base.but(
            backbone=[backbones[0]] * self.base.head.backbones,
            sampler=self.samplers[0].component,
            image_size=image_size,
        )
        return replace(self, base=base, backbones=backbones, heads=heads)

    def with_weights(self) -> "Candidates":
        """Download the backbones, and go on without any that can't be had."""
        available: list[Backbone] = []
        for backbone in self.backbones:
            try:
                backbone.weights_key()
                available.append(backbone)
            except MissingWeightsError as error:
                if self.one_recipe or (not available and backbone is self.backbones[-1]):
                    raise
                say(f"Searching without {backbone.title}. {error}")
        return self.narrowed(available, self.base.image_size)

    @property
    def _options(self) -> list[Option[Any]]:
        return [*self.heads, *self.samplers, *self.ensemblers, self.loss]

    def components(self) -> Iterator[Component]:
        """One of each that a trial may use."""
        yield from self.backbones
        yield from (c for variant in self.variants for c in self.base.but(**variant).components())
        yield from (option.component for option in self._options)

    def identity(self) -> object:
        """What a key must cover."""
        options = [[option.component, list(option.space)] for option in self._options]
        backbones = [[backbone, backbone.weights_key()] for backbone in self.backbones]
        bases = [self.base.but(**variant).key() for variant in self.variants]
        return bases, self.fine_tuning, backbones, options, self.pinned, self.one_recipe

    @property
    def choices_key(self) -> str:
        """For the name of a study that uses `propose`: a larger budget may add choices."""
        return key_of(labels(self.backbones), self.variants, self.base.image_size)

    def propose(self, trial: optuna.Trial) -> Table:
        """A head trial's changes to `base`."""
        head, backbones = choose(trial, "head", self.heads), list(self.backbones)
        if not self.one_recipe:
            names = labels(backbones)
            first = names.index(trial.suggest_categorical("backbone", names))
            backbones = (backbones[first:] + backbones[:first])[: head.backbones]
        return {
            "backbone": backbones,
            "head": head,
            "sampler": choose(trial, "sampler", self.samplers),
            "loss": self.loss.tuned(trial),
            **self.variants[trial.suggest_categorical("variant", range(len(self.variants)))],
            **suggest(trial, without(HEAD_TRAINING, self.pinned)),
        }

    def openings(self) -> list[Table]:
        """The first trials: the first head on each backbone, with each variant and a second form of
        the loss; the other heads; the first with each sampler and batch size; and every head in a
        second form."""
        [backbone, *backbones], [sampler, *samplers] = labels(self.backbones), labels(self.samplers)
        usual = {"backbone": backbone, "sampler": sampler, **opening(HEAD_TRAINING, self.base, 0)}
        usual |= {"variant": 0} | self.loss.opening(0)
        heads = list(zip(labels(self.heads), self.heads, strict=True))
        [first, *others], again = (
            [usual | head.opening(turn) | {"head": name} for name, head in heads] for turn in (0, 1)
        )
        anchors = [first | {"backbone": name} for name in backbones if not self.one_recipe]
        anchors += [first | {"variant": place} for place in range(1, len(self.variants))]
        anchors += [first | self.loss.opening(1)] if self.loss.space else []
        varied = [first | {"sampler": name} for name in samplers]
        if "batch_size" not in self.pinned:
            varied += [first | {"batch_size": size} for size in BATCH_SIZES[1:]]
        return [first, *anchors, *others, *varied, *again]


def last_fit(pilot: Recipe) -> Table:
    """The changes that train a model on, with the validation part too."""
    return {
        "start_from": pilot,
        "with_validation": True,
        "epochs": math.ceil(pilot.epochs / 2),
        "epoch_share": 1,
        "first_scale": 1,
        "learning_rate": pilot.learning_rate / 2,
        "backbone_learning_rate": (pilot.backbone_learning_rate or pilot.learning_rate) / 2,
        "schedule": "cosine",
        "patience": None,
        "keep": "average" if pilot.keep == "average" else "last",
    }
