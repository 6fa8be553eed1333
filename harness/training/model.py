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


def combine(
    predictions: Array, groups: Sequence[int], ensembler: Ensembler | None, state: State
) -> Array:
    """From [members, images, labels] to [images, labels]. `groups` has each member's group."""
    means = np.stack([predictions[np.equal(groups, one)].mean(axis=0) for one in np.unique(groups)])
    return ensembler.combine(means, state).clip(0, 1) if ensembler else np.asarray(means[0])


@dataclass(frozen=True)
class Model:
    """Trained networks in groups, and the ensembler that joins the groups' mean predictions.

    A group has one network, or several that hold out different folds.
    """

    trainer: Trainer
    groups: Sequence[Sequence[Fit]]
    ensembler: Ensembler | None

    @classmethod
    def of(cls, trainer: Trainer, members: Sequence[Fit], ensembler: Ensembler | None) -> "Model":
        """With each member as a group of its own."""
        return cls(trainer, [[member] for member in members], ensembler)

    @property
    def members(self) -> list[Fit]:
        return [member for group in self.groups for member in group]

    @property
    def _group_of(self) -> list[int]:
        return [number for number, group in enumerate(self.groups) for _ in group]

    @cached_property
    def state(self) -> State:
        """What the ensembler learns from the held-out predictions."""
        return self.ensembler.fit(self._held_out[1]) if self.ensembler else {}

    def predict(self, part: str) -> Array:
        if part == "validation" and self.trainer.corpus.held_out and len(self.members) > 1:
            rows, _, predictions = self.out_of_fold
            return np.asarray(predictions[np.isin(rows, self.trainer.corpus.validation)])
        predictions = np.stack([self.trainer.predict(member, part) for member in self.members])
        return combine(predictions, self._group_of, self.ensembler, self.state)

    @cached_property
    def _held_out(self) -> tuple[Array, Validation]:
        """The rows for which every group has a network that didn't train on them."""
        trainer, first = self.trainer, self.members[0]
        if not trainer.corpus.held_out:  # a published protocol, in which an image has several draws
            rows = trainer.views(first, "validation").draws.index
            predictions = np.stack([trainer.predict(one, "validation") for one in self.members])
            targets = trainer.targets(first, "validation")
        else:
            each = [np.ma.masked_invalid([trainer.out_of_fold(m) for m in g]) for g in self.groups]
            means = np.ma.stack([one.mean(axis=0) for one in each]).filled(np.nan)
            rows = np.flatnonzero(np.isfinite(means).all(axis=(0, 2)))
            predictions, targets = means[:, rows], trainer.corpus.targets[rows]
        return rows, Validation(trainer.corpus.task, predictions, targets, trainer.scorer.score)

    @cached_property
    def out_of_fold(self) -> tuple[Array, Array, Array]:
        """Rows, their targets, and predictions by networks and an ensembler that never saw them.

        For that, the ensembler is fitted again without each fifth of the patients.
        """
        rows, whole = self._held_out
        each = range(len(self.groups))
        result = combine(whole.predictions, each, self.ensembler, self.state)
        folds = np.unique(self.trainer.corpus.groups[rows], return_inverse=True)[1] % FOLDS
        if self.ensembler and self.state and folds.any() and self.trainer.corpus.held_out:
            for out in folds == np.unique(folds)[:, None]:
                rest = {"predictions": whole.predictions[:, ~out], "targets": whole.targets[~out]}
                state = self.ensembler.fit(replace(whole, **rest))
                result[out] = combine(whole.predictions[:, out], each, self.ensembler, state)
        return rows, whole.targets, result

    def views(self, part: str) -> AugmentedSamples:
        """The samples of the benchmark's part, whichever folds the members hold out."""
        first = self.members[0]
        return (
            self.trainer.source(first.recipe.but(validation_fold=0)).schedule(first.seed).part(part)
        )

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
        trace_ensembler(reference, self.ensembler, self.state, task, len(self.groups))
        save_reference(folder, reference.arrays)
        row = row.model_copy(update={"parameters": parameters})
        Manifest(
            benchmark=benchmark,
            result=row,
            task=task,
            members=members,
            ensembler=self.ensembler.spec() if self.ensembler else None,
            state=self.state,
            groups=self._group_of,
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
