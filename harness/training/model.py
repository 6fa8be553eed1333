"""A trained model: members, and the ensembler that joins them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.torch import save_file

from harness.interfaces.ensembler import Ensembler, State, Validation
from harness.interfaces.task import Array
from harness.results import Row
from harness.training.backbones import frozen_backbone
from harness.training.draws import AugmentedSamples
from harness.training.fits import Fit
from harness.training.manifest import Manifest, Member, save_reference, weights_path
from harness.training.reference import Recorder, trace_ensembler, trace_member
from harness.training.trainer import Trainer

FOLDS = 5


def combine(predictions: Array, ensembler: Ensembler | None, state: State) -> Array:
    """From [members, images, labels] to [images, labels]."""
    return ensembler.combine(predictions, state).clip(0, 1) if ensembler else predictions[0]


def _validation(trainer: Trainer, members: Sequence[Fit]) -> Validation:
    predictions = np.stack([trainer.predict(member, "validation") for member in members])
    targets = trainer.targets(members[0], "validation")
    return Validation(trainer.corpus.task, predictions, targets, trainer.scorer.score)


@dataclass(frozen=True)
class Model:
    """One trained network, or several and their fitted ensembler."""

    trainer: Trainer
    members: Sequence[Fit]
    ensembler: Ensembler | None
    state: State

    @classmethod
    def of(cls, trainer: Trainer, members: Sequence[Fit], ensembler: Ensembler | None) -> "Model":
        """Fit the ensembler to the members' validation predictions."""
        state = ensembler.fit(_validation(trainer, members)) if ensembler else {}
        return cls(trainer, members, ensembler, state)

    def predict(self, part: str) -> Array:
        if part == "validation" and self.state and self.trainer.corpus.held_out:
            return self._cross_fitted
        predictions = np.stack([self.trainer.predict(member, part) for member in self.members])
        return combine(predictions, self.ensembler, self.state)

    @cached_property
    def _cross_fitted(self) -> Array:
        """Out-of-fold validation predictions: the ensembler is refitted without each fold."""
        assert self.ensembler
        whole = _validation(self.trainer, self.members)
        folds = np.unique(self.groups("validation"), return_inverse=True)[1] % FOLDS
        result = np.empty_like(whole.predictions[0])
        for fold in np.unique(folds):
            out = folds == fold
            rest = replace(
                whole, predictions=whole.predictions[:, ~out], targets=whole.targets[~out]
            )
            state = self.state if out.all() else self.ensembler.fit(rest)
            result[out] = combine(whole.predictions[:, out], self.ensembler, state)
        return np.asarray(result)

    def groups(self, part: str) -> Array:
        rows = self.trainer.views(self.members[0], part).draws.index
        return np.asarray(self.trainer.corpus.groups[rows])

    def targets(self, part: str) -> Array:
        return self.trainer.targets(self.members[0], part)

    def save(self, folder: Path, benchmark: str, row: Row) -> Row:
        """Write each member with its frozen backbones. Returns the row with their size."""
        members, parameters, reference = [], 0, Recorder()
        for number, fit in enumerate(self.members):
            recipe = fit.recipe
            network = self.trainer.network(fit, self.trainer.source(recipe))
            if recipe.frozen:
                network.backbones.extend(
                    frozen_backbone(b, b.weights_key(), recipe.image_size) for b in recipe.backbone
                )
            state = {k: v.cpu().contiguous().clone() for k, v in network.state_dict().items()}
            save_file(state, weights_path(folder, number))
            trace_member(reference, number, network)
            parameters += sum(parameter.numel() for parameter in network.parameters())
            table, epochs = recipe.model_dump(mode="json"), len(fit.curves)
            members.append(Member(recipe=table, micro_batch=fit.micro_batch, epochs_run=epochs))
        task = self.trainer.corpus.task
        trace_ensembler(reference, self.ensembler, self.state, task, len(members))
        save_reference(folder, reference.arrays)
        row = row.model_copy(update={"parameters": parameters})
        Manifest(
            benchmark=benchmark,
            result=row,
            task=task,
            members=members,
            ensembler=self.ensembler.spec() if self.ensembler else None,
            state=self.state,
        ).save(folder)
        return row

    def save_pictures(self, folder: Path) -> None:
        """Write what the heads draw over a training image."""
        for number, fit in enumerate(self.members):
            if fit.recipe.head.reads_image:
                source = self.trainer.source(fit.recipe)
                head = self.trainer.network(fit, source).head
                [image] = source.renderer.render(AugmentedSamples.of(self.trainer.corpus.train[:1]))
                for name, picture in head.pictures(image).items():
                    Image.fromarray(picture).save(folder / f"member-{number}-{name}.png")
