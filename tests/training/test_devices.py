"""The choice of device and precision, with made-up GPUs, and fp16 for real on the CPU."""

import platform
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import toys
from conftest import TINY, recipe
from harness.errors import FatalError
from harness.storage.workspace import Workspace
from harness.training import hardware
from harness.training.backbones import build_backbone
from harness.training.devices import is_unrecoverable
from harness.training.loop import DivergedError

CUDA_12 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90a"]
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def machine(monkeypatch):
    def machine(*cards, built=CUDA_12, mps=False, processor="arm64"):
        for name, answer in {
            "is_available": lambda: bool(cards),
            "device_count": lambda: len(cards),
            "current_device": lambda: 0,
            "get_arch_list": lambda: built,
            "get_device_name": lambda index=0: "Card",
            "get_device_capability": lambda index: cards[index],
            "get_device_properties": lambda index: SimpleNamespace(major=cards[index][0]),
            "_check_bf16_tensor_supported": lambda device: True,  # emulated
        }.items():
            monkeypatch.setattr(torch.cuda, name, answer)
        monkeypatch.setattr(torch.version, "cuda", "12.6")
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        monkeypatch.setattr(platform, "machine", lambda: processor)

    monkeypatch.delenv("HARNESS_DEVICE", raising=False)
    for name in "device", "has_bf16":
        monkeypatch.setattr(hardware, name, getattr(hardware, name).__wrapped__)
    return machine


@pytest.mark.parametrize(
    "card, built, precision",
    [
        ((6, 0), CUDA_12, "fp16"),
        ((7, 0), CUDA_12, "fp16"),
        ((7, 5), CUDA_13, "fp16"),
        ((8, 9), CUDA_13, "bf16"),
        ((9, 0), CUDA_12, "bf16"),
        ((13, 0), CUDA_13, "bf16"),
    ],
)
def test_a_card_gets_bf16_only_if_it_is_native(machine, card, built, precision):
    machine(card, built=built)
    assert hardware.describe() == f"Card, {precision}"


@pytest.mark.parametrize(
    "cards, built, message",
    [
        ([(7, 0)], CUDA_13, r"GPU 0, Card \(sm_70\).*CUDA 12.6 or earlier"),
        ([(8, 0), (6, 0)], CUDA_13, r"GPU 1, Card \(sm_60\).*CUDA_VISIBLE_DEVICES"),
        ([(12, 0)], CUDA_12, r"\(sm_120\).*a build that lists it"),
    ],
)
def test_a_card_without_kernels_is_an_error_with_a_way_out(
    machine, monkeypatch, cards, built, message
):
    machine(*cards, built=built)
    with pytest.raises(FatalError, match=message):
        hardware.gpus()
    monkeypatch.setenv("HARNESS_DEVICE", "cpu")
    assert hardware.gpus() == 0


def test_apple_silicon_gets_its_gpu_and_counts_the_machines_memory(machine):
    machine(mps=True)
    assert (hardware.device().type, hardware.gpus()) == ("mps", 1)
    assert hardware.describe() == "Apple GPU, fp32"
    assert hardware.micro_batch(64, 448, 1) <= 8
    copy = hardware.to_device(SimpleNamespace(to=lambda device, non_blocking: non_blocking))
    assert copy is False and hardware.memory_format() == torch.contiguous_format
    machine(mps=True, processor="x86_64")
    assert hardware.device().type == "cpu"


@pytest.mark.parametrize("name", ["cuda", "gpu"])
def test_a_device_that_is_not_there_is_an_error(machine, monkeypatch, name):
    machine(mps=True)
    monkeypatch.setenv("HARNESS_DEVICE", name)
    with pytest.raises(FatalError, match="only: mps, cpu"):
        hardware.device()


def test_only_cudas_own_errors_end_a_worker():
    assert is_unrecoverable(RuntimeError("CUDA error: device-side assert triggered"))
    assert not is_unrecoverable(torch.OutOfMemoryError("CUDA out of memory."))


def test_running_out_of_memory_on_mps_lowers_the_micro_batch(trainer, monkeypatch):
    forward = toys.PatchNetwork.forward

    def cramped(self, images):
        if self.training and len(images) > 5:
            raise RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")
        return forward(self, images)

    monkeypatch.setattr(toys.PatchNetwork, "forward", cramped)
    assert trainer.fit(recipe(batch_size=16, epochs=1), 0).micro_batch == 4


@pytest.fixture
def use_fp16(monkeypatch):
    monkeypatch.setattr(hardware, "has_bf16", lambda: False)
    switch = lambda on: monkeypatch.setattr(hardware, "uses_fp16", lambda: on)  # noqa: E731
    switch(True)
    return switch


def one_step(trainer, chosen, change=lambda training: None):
    training = trainer.start(chosen, 0)
    change(training)
    views = training.schedule.part("train")[: chosen.batch_size]
    training.source.prepare(views)
    training.train_on(views)
    assert {int(state["step"]) for state in training.optimiser.state.values()} == {1}
    return training


def test_fp16_learns(trainer, use_fp16):
    training, types = trainer.start(recipe(epochs=12, learning_rate=0.02), 0), set()
    layer = training.network.bodies[0].high
    layer.register_forward_hook(lambda m, x, out: types.add((m.training, out.dtype)))
    while not training.finished:
        training.run_epoch()
    assert types == {(True, torch.float16), (False, torch.float32)}
    curves = training.progress.curves
    assert curves[-1]["train_loss"] < 0.9 * curves[0]["train_loss"]


@pytest.mark.parametrize("micro_batch", [12, 5])
def test_scaling_keeps_gradients_that_fp16_would_round_to_zero(trainer, use_fp16, micro_batch):
    def faint(training):
        training.network.head.out.weight.data.normal_(0, 1e-3, generator=torch.manual_seed(0))
        for parameter in training.network.bodies[0].high.parameters():
            parameter.data.mul_(0.01)

    chosen, gradients = recipe(batch_size=12, micro_batch=micro_batch), []
    for on in True, False:
        use_fp16(on)
        gradients.append(one_step(trainer, chosen, faint).network.bodies[0].low.weight.grad)
    assert (gradients[0] - gradients[1]).norm() < 0.05 * gradients[1].norm()


def test_a_step_whose_gradients_overflow_is_taken_again(trainer, use_fp16):
    def too_high(training):
        training.scaler = torch.GradScaler("cpu", init_scale=2.0**26)

    training = one_step(trainer, recipe(backbone=TINY, batch_size=8), too_high)
    assert 1 <= training.scaler.get_scale() < 2**26
    assert training.network.bodies[0].model.bn1.num_batches_tracked == 1


def test_a_network_that_overflows_fp16_trains_as_in_fp32(trainer, use_fp16):
    def huge(training):
        training.network.bodies[0].model.conv1[0].weight.data.mul_(1e6)

    states = []
    for on in True, False:
        use_fp16(on)
        with hardware.seeded(0):
            training = one_step(trainer, recipe(backbone=TINY, batch_size=4, head="toy-spy"), huge)
        states.append(training.network.learnt_state())
    torch.testing.assert_close(*states)


def test_a_loss_that_is_not_finite_in_fp32_either_is_an_error(trainer, use_fp16):
    with pytest.raises(DivergedError):
        trainer.fit(recipe(head={"name": "toy-spy", "diverge": True}), 0)


def test_features_that_overflow_fp16_are_computed_in_fp32(use_fp16):
    network = build_backbone(toys.Patches(), 32)
    pixels = torch.full((2, 32, 32, 3), 200, dtype=torch.uint8)
    assert hardware.extract_features(network, pixels).summary.dtype == torch.float16
    network.low.weight.mul_(1e6)
    expected = network(hardware.as_images(pixels)).summary
    assert hardware.extract_features(network, pixels).summary.equal(expected)


def test_a_checkpoint_keeps_the_loss_scale(trainer, tmp_path, use_fp16):
    chosen = recipe(epochs=3, keep="last")
    other = replace(trainer, workspace=Workspace.open(tmp_path / "other"))
    unbroken, broken = (one.start(chosen, 0) for one in (trainer, other))
    for training in unbroken, broken:
        training.scaler = torch.GradScaler("cpu", init_scale=4.0)
        training.run_epoch()
    resumed = other.start(chosen, 0)
    for training in unbroken, resumed:
        training.run_epoch()
    assert resumed.scaler.get_scale() == 4
    torch.testing.assert_close(
        resumed.network.learnt_state(), unbroken.network.learnt_state(), rtol=0, atol=0
    )


@pytest.mark.parametrize("first", [True, False])
def test_a_checkpoint_resumes_in_another_precision(trainer, use_fp16, first):
    use_fp16(first)
    trainer.start(recipe(), 0).run_epoch()
    use_fp16(not first)
    epochs = []
    trainer.fit(recipe(), 0, lambda curves: epochs.append(len(curves)))
    assert epochs == [2]
