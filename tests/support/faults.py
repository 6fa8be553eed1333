"""A plugin file whose components go wrong, or halt so that a test can interrupt them.

HALT_AT names the stage to halt at. FAULT_FOLDER gets a sign of that, and logs of the epochs
that were trained, and of those that a training started with.
"""

import itertools
import os
import signal
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

from harness.plugin import (
    Backbone,
    BackboneNetwork,
    Ensembler,
    Features,
    Head,
    HeadNetwork,
    Preprocessor,
)

IMAGES, TRAININGS = itertools.count(), itertools.count()


def halt(stage):
    if os.environ.get("HALT_AT") == stage:
        Path(os.environ["FAULT_FOLDER"], "halted").touch()
        while Path(os.environ["FAULT_FOLDER"], "halted").exists():
            time.sleep(0.05)


class SmallNetwork(BackboneNetwork):
    def __init__(self):
        super().__init__()
        self.layer = nn.Conv2d(3, 16, 4, 4)

    def forward(self, images):
        found = self.layer(images * 4 - 1.5).relu()
        return Features(found, torch.cat([found.mean((2, 3)), found.amax((2, 3))], 1))


class Small(Backbone):
    name = "small"

    def build(self, image_size):
        return SmallNetwork()


class GatedStep(Preprocessor):
    name = "gated"

    def apply(self, image, size):
        if next(IMAGES) == 110:  # once the training part is stored
            halt("preparation")
        return image


class GatedNetwork(HeadNetwork):
    def __init__(self, shapes, fault):
        super().__init__()
        self.out, self.fault = nn.Linear(shapes.features[0].summary, shapes.outputs), fault
        self.register_buffer("epochs", torch.zeros(()))
        self.number, self.logs = next(TRAININGS), ["starts", "epochs"]

    def forward(self, inputs):
        summary = inputs.features[0].summary
        if self.training and self.epochs == 1 and self.number >= 2:
            halt("third training")
        # In a search, it has had 8 epochs on stored features.
        if self.training and self.epochs % 8 == 2 and summary.requires_grad:
            halt("fine-tuning")
        return self.fault(self.out(summary))

    def end_epoch(self):
        self.epochs += 1
        for name in self.logs if "FAULT_FOLDER" in os.environ else ():
            with Path(os.environ["FAULT_FOLDER"], name).open("a") as log:
                print(int(self.epochs), file=log)
        self.logs = ["epochs"]


class Gated(Head):
    name = "gated"

    def build(self, shapes):
        return GatedNetwork(shapes, self.fault)

    def fault(self, logits):
        return logits


class Raises(Gated):
    name = "raises"

    def fault(self, logits):
        raise ValueError("a slip of the pen")


class SpoilsTheGpu(Gated):
    name = "spoils-the-gpu"

    def fault(self, logits):
        Raises.fault = self.fault  # as after CUDA's errors, this process can do nothing else
        raise RuntimeError("CUDA error: device-side assert")


class Greedy(Gated):
    name = "wants-a-petabyte"

    def fault(self, logits):
        return np.ones(10**15, np.uint8)


class Killed(Gated):
    name = "is-killed"

    def fault(self, logits):
        os.kill(os.getpid(), signal.SIGKILL)  # as the kernel does when memory runs out


class Hangs(Gated):
    name = "hangs"

    def fault(self, logits):
        time.sleep(3600)


class HangsDeaf(Gated):
    name = "hangs-deaf"

    def fault(self, logits):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
        time.sleep(3600)


class Diverges(Gated):
    name = "diverges"

    def fault(self, logits):
        return logits * torch.nan


class GatedMean(Ensembler):
    name = "gated"

    def combine(self, predictions, state):
        halt("ensemble")
        return predictions.mean(axis=0)
