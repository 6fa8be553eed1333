"""A batch's gradients, in as few passes as the memory allows."""

import math

import torch
from torch import Tensor

from harness.heartbeat import beat
from harness.terminal import say
from harness.training import hardware
from harness.training.feed import Batch, spans
from harness.training.network import Network


def compute_gradients(network: Network, optimiser: torch.optim.Optimizer, batch: Batch) -> Tensor:
    """Returns the batch's summed loss. If a GPU's memory runs out, the passes shrink for good."""
    while True:
        optimiser.zero_grad()
        try:
            return _accumulate(network, batch)
        except torch.OutOfMemoryError:
            if network.micro_batch == 1:
                raise
        hardware.release_memory()  # only now has the error let go of the activations
        network.micro_batch = math.ceil(network.micro_batch / 2)
        network.train()
        say(f"Out of GPU memory. Each batch now goes in passes of {network.micro_batch}.")


def _accumulate(network: Network, batch: Batch) -> Tensor:
    size, losses = len(batch.targets), []
    for piece in map(batch.rows, spans(size, network.micro_batch)):
        loss = network.loss(network(piece), piece.targets)
        (loss / size).backward()
        losses.append(loss.detach())
        beat()
    return torch.stack(losses).sum()
