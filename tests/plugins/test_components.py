"""Backbones, preprocessing, losses and ensemblers."""

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torchvision.ops import sigmoid_focal_loss

from harness.errors import MissingWeightsError, UserError
from harness.interfaces.ensembler import Validation
from harness.interfaces.task import Task
from harness.training.backbones import build_backbone
from harness_plugins.backbones import Timm
from harness_plugins.backbones.tokens import choose_patches
from harness_plugins.ensemblers import Average, Bagging, Boosting, Greedy, Stacking, Weighted
from harness_plugins.losses import Asymmetric, CrossEntropy, Focal, Ordinal
from harness_plugins.preprocessors import Clahe, Crop, Denoise, Resize


@pytest.mark.parametrize(
    "model, side", [("test_resnet", 2), ("test_vit", 4), ("test_convnext", 2), ("test_mambaout", 2)]
)
def test_timm_models_give_a_map_and_a_summary(model, side):
    network = Timm(model=model, pretrained=False).build(64).eval()
    found = network(torch.rand(3, 3, 64, 64))
    assert found.map.shape[2:] == (side, side) and found.summary.ndim == 2
    in_blocks = [id(parameter) for block in network.blocks() for parameter in block]
    assert sorted(in_blocks) == sorted(map(id, network.parameters()))


def test_cached_weights_load_without_the_hub_and_key_the_backbone(tmp_path, monkeypatch):
    file, backbone = tmp_path / "model.safetensors", Timm(model="test_resnet")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: str(file))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    keys = []
    for _ in range(2):
        original = timm.create_model("test_resnet").eval()
        save_file(original.state_dict(), file)
        keys.append(backbone.weights_key())
    images = torch.rand(2, 3, 64, 64)
    mean, std = (torch.tensor(original.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))
    expected = original.forward_features((images - mean) / std)
    assert torch.allclose(backbone.build(64).eval()(images).map, expected)
    assert keys[0] != keys[1]


def test_weights_that_cannot_be_had_name_the_model_and_the_way_out(monkeypatch):
    def refuse(*_):
        raise OSError("403 Forbidden")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(MissingWeightsError, match=r"resnet152d\.ra2_in1k \(403.*--substitute"):
        Timm(model="resnet152d.ra2_in1k").build(64)


def test_preprocessing_steps():
    noise = np.random.default_rng(0).integers(100, 120, (120, 160, 3), dtype=np.uint8)
    framed = np.pad(noise, [(20, 30), (50, 10), (0, 0)])
    assert Crop().apply(framed, 32).shape == pytest.approx(noise.shape, abs=4)
    assert Denoise().apply(noise, 32).std() < 0.6 * noise.std()
    assert Clahe().apply(noise, 32).std() > 1.3 * noise.std()
    padded = Resize(mode="pad").apply(noise, 32)
    assert padded.shape == (32, 32, 3) and padded[:4].max() == 0 and padded[4:28].min() > 90


def test_categorical_cross_entropy_is_torchs():
    logits, classes = torch.randn(6, 4), torch.randint(4, (6,))
    terms = CrossEntropy().terms(logits, torch.eye(4)[classes], Task("ordinal", tuple("abcd")))
    assert terms.mean() == pytest.approx(torch.nn.functional.cross_entropy(logits, classes).item())


def test_ensemblers():
    rng = np.random.default_rng(0)
    targets = rng.integers(2, size=(200, 1)).astype(float)
    good, bad = 0.8 * targets + 0.2 * rng.random((200, 1)), rng.random((200, 1))
    members = np.stack([bad, good])
    assert Weighted(a=0.3).combine(members, {}) == pytest.approx(0.3 * bad + 0.7 * good)
    assert Average().combine(members, {}) == pytest.approx((bad + good) / 2)
    task = Task("multi-label", ("a",))
    state = Greedy().fit(Validation(task, members, targets, lambda y, p: -((y - p) ** 2).mean()))
    assert state["weights"][1] > 0.9 and sum(state["weights"]) == pytest.approx(1)


def test_an_image_size_that_a_backbone_cannot_take_is_named():
    with pytest.raises(UserError, match=r"test_vit.*image_size of 40.*divisible"):
        build_backbone(Timm(model="test_vit", pretrained=False), 40)


@pytest.mark.parametrize("ensembler", [Bagging(), Boosting(), Stacking()], ids=lambda e: e.name)
@pytest.mark.parametrize("kind", ["multi-label", "multi-class"])
def test_fitted_ensemblers_find_the_member_that_knows(ensembler, kind):
    rng = np.random.default_rng(0)
    truth, noise = rng.dirichlet([0.3] * 3, (2, 600))
    targets = rng.multinomial(1, truth).astype(float)
    validation = Validation(Task(kind, tuple("abc")), np.stack([noise, truth]), targets, None)
    assert ensembler.fit(validation)["weights"] == pytest.approx([0, 1], abs=0.15)


def test_losses_follow_their_formulas():
    logits, task = torch.randn(50, 3) * 3, Task("multi-label", tuple("abc"))
    y, p = (torch.rand(50, 3) < 0.3).float(), logits.sigmoid()
    expected = sigmoid_focal_loss(logits, y, alpha=-1)
    assert torch.allclose(Focal().terms(logits, y, task), expected, atol=1e-5)
    shifted = (p - 0.05).relu()
    expected = -torch.where(y == 1, p.log(), shifted**4 * (1 - shifted).log())
    assert torch.allclose(Asymmetric().terms(logits, y, task), expected, atol=1e-5)

    task, logits = Task("ordinal", tuple("abc")), torch.tensor([[0.45, 0.15, 0.4]]).log()
    terms = Ordinal().terms(logits, torch.tensor([[0.0, 0, 1]]), task)
    assert terms.mean().item() == pytest.approx(-np.log(0.55) - np.log(0.4))
    assert Ordinal().probabilities(logits, task).argmax() == 1


def test_a_vit_skips_the_border_first_and_is_timms_when_it_skips_nothing():
    images = torch.rand(2, 3, 64, 64) / 2 + 0.5
    images[0, :, 16:32, 16:32] = 0
    kept = choose_patches(images, 16, 11, at_random=False)
    assert set(range(16)) - set(kept[0].tolist()) == {5, 0, 3, 12, 15}
    assert all(5 not in choose_patches(images, 16, 15, at_random=True)[0] for _ in range(9))

    network = Timm(model="test_vit", pretrained=False).build(64).eval()
    expected = network.model.forward_features((images - network.mean) / network.std)[:, 1:]
    assert torch.allclose(network(images).map.flatten(2).transpose(1, 2), expected, atol=1e-5)
