"""One step of the optimiser, in as few passes as the memory allows."""

import math
from contextlib import nullcontext

import torch
from torch import Tensor

from harness.heartbeat import beat
from harness.terminal import say
from harness.training import hardware
from harness.training.batches import Batch, spans
from harness.training.devices import is_out_of_memory
from harness.training.network import Network


def take_step(
    network: Network, optimiser: torch.optim.Optimizer, scaler: torch.GradScaler, batch: Batch
) -> Tensor:
    """Learn from the batch, and return its summed loss.

    A step that overflows in fp16 is taken again at half the loss scale. It is not skipped, since a
    short training has few steps. Once the scale is below 1, scaling is not the cause, and training
    goes on in fp32.
    """
    while scaler.is_enabled() and (scale := scaler.get_scale()) >= 1:
        before = [(buffer, buffer.clone()) for buffer in network.buffers()]
        loss = _gradients(network, optimiser, batch, scaler)
        scaler.step(optimiser)  # changes nothing if a gradient is not finite
        scaler.update()
        if scaler.get_scale() >= scale:
            return loss
        for buffer, value in before:  # batch normalisation's statistics may have overflowed
            buffer.copy_(value)
        if scaler.get_scale() < 1:
            say("The network overflows in fp16. Training goes on in fp32.")
    loss = _gradients(network, optimiser, batch, None)
    optimiser.step()
    return loss


def _gradients(
    network: Network,
    optimiser: torch.optim.Optimizer,
    batch: Batch,
    scaler: torch.GradScaler | None,
) -> Tensor:
    """Compute the batch's gradients, in fp16 if there is a scaler, and return its summed loss.

    If the GPU runs out of memory, the micro-batch is halved for the rest of the training.
    """
    while True:
        optimiser.zero_grad()
        try:
            return _accumulate(network, batch, scaler)
        except RuntimeError as error:
            if network.micro_batch == 1 or not is_out_of_memory(error):
                raise
        hardware.release_memory()  # not in `except`, whose traceback holds the activations
        network.micro_batch = math.ceil(network.micro_batch / 2)
        network.train()
        say(f"Out of GPU memory. Each batch now goes in passes of {network.micro_batch}.")


def _accumulate(network: Network, batch: Batch, scaler: torch.GradScaler | None) -> Tensor:
    size, losses = len(batch.targets), []
    for piece in map(batch.rows, spans(size, network.micro_batch)):
        with hardware.fp16() if scaler else nullcontext():
            branches = network(piece)
        loss = network.loss(branches, piece.targets)
        (scaler.scale(loss / size) if scaler else loss / size).backward()
        losses.append(loss.detach())
        beat()
    return torch.stack(losses).sum()
