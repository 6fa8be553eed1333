"""A trained model: members, and the ensembler that joins them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.torch import save_file

from harness.interfaces.ensembler import Ensembler, State, Validation
from harness.interfaces.task import Array
from harness.stores.fits import Fit
from harness.training.backbones import frozen_backbone
from harness.training.draws import Views
from harness.training.trainer import Trainer

FORMAT = 1


@dataclass(frozen=True)
class Model:
    trainer: Trainer
    members: Sequence[Fit]
    ensembler: Ensembler | None
    state: State

    @classmethod
    def of(cls, trainer: Trainer, members: Sequence[Fit], ensembler: Ensembler | None) -> "Model":
        """Fit the ensembler to the members' validation predictions."""
        if ensembler is None:
            return cls(trainer, members, None, {})
        validation = Validation(
            trainer.corpus.task,
            np.stack([trainer.predict(member, "validation") for member in members]),
            trainer.targets(members[0], "validation"),
            trainer.scorer.score,
        )
        return cls(trainer, members, ensembler, ensembler.fit(validation))

    def predict(self, part: str) -> Array:
        predictions = np.stack([self.trainer.predict(member, part) for member in self.members])
        if self.ensembler is None:
            return np.asarray(predictions[0])
        return self.ensembler.combine(predictions, self.state).clip(0, 1)

    def targets(self, part: str) -> Array:
        return self.trainer.targets(self.members[0], part)

    def save(self, folder: Path) -> None:
        """Write a manifest, and each member's weights with those of its frozen backbones."""
        task, members = self.trainer.corpus.task, []
        folder.mkdir()
        for number, fit in enumerate(self.members):
            recipe = fit.recipe
            network = self.trainer.network(fit, self.trainer.feed(recipe))
            if recipe.frozen:
                network.backbones.extend(
                    frozen_backbone(b, b.weights_key(), recipe.image_size) for b in recipe.backbone
                )
            state = network.state_dict()
            name = f"member-{number}.safetensors"
            save_file({k: v.cpu().contiguous().clone() for k, v in state.items()}, folder / name)
            members.append(
                {
                    "weights": name,
                    "recipe": recipe.model_dump(mode="json"),
                    "micro_batch": network.micro_batch,
                    "epochs_run": len(fit.curves),
                }
            )
        manifest = {
            "format": FORMAT,
            "task": {"kind": task.kind, "labels": task.labels},
            "members": members,
            "ensembler": self.ensembler and self.ensembler.spec(),
            "state": self.state,
        }
        (folder / "manifest.json").write_text(json.dumps(manifest, indent=1))

    def save_pictures(self, folder: Path) -> None:
        """Write what the heads draw over a training image."""
        for number, fit in enumerate(self.members):
            if fit.recipe.head.reads_image:
                feed = self.trainer.feed(fit.recipe)
                head = self.trainer.network(fit, feed).head
                [image] = feed.renderer.render(Views.of(self.trainer.corpus.train[:1]))
                for name, picture in head.pictures(image).items():
                    Image.fromarray(picture).save(folder / f"member-{number}-{name}.png")
