"""timm's families as backbones, and other people's checkpoints."""

import argparse
import json
import os
import pathlib
from collections import defaultdict

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from conftest import recipe
from harness.errors import UserError
from harness.inference.export import _onnx
from harness.inference.saved import SavedModel
from harness.interfaces.backbone import Backbone
from harness.registry import build
from harness.training.backbones import build_backbone
from harness.training.manifest import REFERENCE
from harness.training.model import Model
from harness_plugins.backbones import Timm

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HALF = (0.5,) * 3, (0.5,) * 3
NARROW = {"embed_dim": 48, "depth": 2, "num_heads": 2}
PIT = {"base_dims": [8, 8, 8], "depth": [1, 1, 1]}
MAE, DINO = "vit_large_patch16_224", "vit_small_patch14_reg4_dinov2"

# The model, what shrinks it, an image size, and its size step.
FAMILIES = [
    ("test_resnet", {}, 64, 32),
    ("test_efficientnet", {}, 64, 32),
    ("test_convnext", {}, 64, 32),
    ("test_mambaout", {}, 64, 32),
    ("test_vit", {}, 64, 16),
    (DINO, NARROW, 56, 14),
    ("vit_small_patch16_dinov3", NARROW, 32, 16),
    ("eva02_tiny_patch14_224", NARROW, 56, 14),
    ("eva02_tiny_patch14_224", NARROW, 64, None),
    ("deit3_small_patch16_224", NARROW, 64, 16),
    ("deit_tiny_distilled_patch16_224", NARROW, 64, 16),
    ("beit_base_patch16_224", NARROW, 64, None),
    ("vit_tiny_r_s16_p8_224", NARROW, 64, None),
    ("pit_ti_224", PIT, 96, None),
    ("pit_ti_distilled_224", PIT, 96, None),
    ("swin_tiny_patch4_window7_224", {"embed_dim": 24, "depths": [1, 1, 1, 1]}, 64, None),
    ("poolformer_s12", {}, 64, 32),
    ("coat_tiny", {"serial_depths": [1, 1, 1, 1], "parallel_depth": 1}, 64, None),
]
MORE_FAMILIES = [
    *("cait_xxs24_224", "caformer_s18", "coat_lite_tiny", "convit_tiny", "crossvit_tiny_240"),
    *("davit_tiny", "densenet121", "efficientformer_l1", "efficientvim_m1", "efficientvit_b0"),
    *("fastvit_t8", "hiera_tiny_224", "inception_v3", "levit_128s", "mobilenetv3_small_050"),
    *("mobilevit_xxs", "mvitv2_tiny", "pvt_v2_b0", "regnety_002", "swinv2_tiny_window8_256"),
    *("test_maxvit", "test_nfnet", "tiny_vit_5m_224", "twins_svt_small", "vitamin_small_224"),
    *("vit_pe_core_tiny_patch16_384", "vit_small_patch16_rope_mixed_224", "xcit_nano_12_p16_224"),
]


def randomised(name, **arguments):
    """As if trained: no norm is the identity, and no block starts at zero."""
    torch.manual_seed(0)
    model = timm.create_model(name, **arguments).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += torch.randn_like(parameter) * (0.1 if parameter.ndim == 1 else 0.01)
    return model


def assert_features_are_timms(network, original, size, values):
    images = torch.rand(2, 3, size, size)
    mean, std = (torch.tensor(one).view(3, 1, 1) for one in values)
    pooled = original.forward_head(original.forward_features((images - mean) / std), True)
    found = network.eval()(images)
    torch.testing.assert_close(
        found.summary[:, : pooled.shape[1]], pooled, rtol=0, atol=1e-4 * pooled.abs().max()
    )
    return found, (images - mean) / std


def check_family(name, arguments, size, file):
    fixed = timm.get_pretrained_cfg(name).fixed_input_size
    original = randomised(name, **arguments, **({"img_size": size} if fixed else {}))
    torch.save({"model_state_dict": original.state_dict()}, file)
    backbone = Timm(model=name, weights=file, arguments=arguments, normalise="imagenet")
    network = build_backbone(backbone, size).cpu()
    found, normalised = assert_features_are_timms(network, original, size, IMAGENET)
    assert found.map.shape[2] == found.map.shape[3] > 1

    blocks = network.blocks()
    assert sorted(id(p) for block in blocks for p in block) == sorted(map(id, network.parameters()))
    assert len(blocks) > 2
    if step := network.size_step:
        assert network(torch.rand(1, 3, size - step, size - step)).summary.isfinite().all()
    return network, original, found.map, normalised


@pytest.mark.parametrize("name, arguments, size, step", FAMILIES, ids=[f[0] for f in FAMILIES])
def test_a_family_gives_timms_own_features(tmp_path, name, arguments, size, step):
    network, original, grid, images = check_family(name, arguments, size, tmp_path / "w.pt")
    assert network.size_step == step
    assert all(one is not next(network.parameters()) for one in network.blocks()[-1])
    last = original.forward_features(images)
    if torch.is_tensor(last) and last.ndim == 4:
        expected = last if last.shape == grid.shape else last.permute(0, 3, 1, 2)
    elif isinstance(last, list):
        expected = last[-1][:, 1:].transpose(1, 2).reshape(grid.shape)
    else:
        [expected] = original.forward_intermediates(images, indices=1, norm=True)[1]
    torch.testing.assert_close(grid, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", MORE_FAMILIES)
def test_more_families(tmp_path, name):
    if not timm.is_model(name):
        pytest.skip("needs a newer timm")
    check_family(name, {}, timm.get_pretrained_cfg(name).input_size[-1], tmp_path / "w.pt")


def saved(session, folder, backbone, **changes):
    trainer = session.trainer
    chosen = recipe(backbone=backbone, epoch_share=0.2, **{"image_size": 64} | changes)
    model = Model.of(trainer, [trainer.fit(chosen, 0)], None)
    folder.mkdir(exist_ok=True)
    model.save(folder, "demo", session.row("one", "smoke", 0))
    paths = [trainer.corpus.paths[row] for row in trainer.corpus.validation[:3]]
    return paths, model.predict("validation")[:3]


@pytest.mark.parametrize(
    "name, arguments, size",
    [
        ("vit_small_patch16_dinov3", NARROW, 64),
        pytest.param("eva02_tiny_patch14_224", NARROW, 56, marks=pytest.mark.slow),
        pytest.param("pit_ti_224", PIT, 64, marks=pytest.mark.slow),
    ],
)
def test_a_family_trains_at_rising_sizes_and_exports(session, tmp_path, name, arguments, size):
    backbone = Timm(model=name, pretrained=False, arguments=arguments)
    paths, expected = saved(session, tmp_path, backbone, image_size=size, first_scale=0.5)
    model = SavedModel(tmp_path)
    assert model.predict(paths)[0] == pytest.approx(expected, abs=0.01)
    assert _onnx(model.members[0], tmp_path / "member.onnx") < 1e-4


def mae(tuned=False):
    model = randomised(MAE, **NARROW, img_size=64, **({"global_pool": "avg"} if tuned else {}))
    return model, dict(model.state_dict())


def loaded(file, contents, name=MAE, size=64, **parameters):
    torch.save(contents, file)
    return Timm(model=name, weights=file, arguments=NARROW, **parameters).build(size)


@pytest.mark.parametrize("form", ["with its decoder", "encoder only", "fine-tuned"])
def test_mae_and_retfound_get_imagenets_normalisation(tmp_path, form):
    original, state = mae(tuned=form == "fine-tuned")
    if form == "with its decoder":
        state |= {"decoder_embed.weight": torch.ones(1), "mask_token": torch.ones(1)}
    elif form == "encoder only":
        state["pos_embed"][0, 0] = 0
    network = loaded(tmp_path / "w.pth", {"model": state, "args": argparse.Namespace(lr=1)})
    assert_features_are_timms(network, original, 64, IMAGENET)


def test_a_dinov2_teacher_with_chunked_blocks_loads(tmp_path):
    original = randomised(DINO, **NARROW, img_size=56)
    state = {
        key.replace("blocks.0.", "blocks.0.0.").replace("blocks.1.", "blocks.1.1."): value
        for key, value in original.state_dict().items()
    }
    state["register_tokens"], state["mask_token"] = state.pop("reg_token"), torch.ones(1, 48)
    state["pos_embed"] = torch.cat([torch.ones(1, 1, 48), state["pos_embed"]], dim=1)
    state["cls_token"] = state["cls_token"] - 1
    teacher = {f"backbone.{k}": v for k, v in state.items()} | {"dino_head.mlp.0": torch.ones(1)}
    student = {key: value * 0 for key, value in teacher.items()}
    network = loaded(tmp_path / "w.pth", {"student": student, "teacher": teacher}, DINO, 56)
    assert_features_are_timms(network, original, 56, IMAGENET)


def test_timms_filter_for_the_architecture_renames_keys(tmp_path):
    original = randomised(name := "deit3_small_patch16_224", **NARROW, img_size=64)
    state = {
        key.replace("ls1.gamma", "gamma_1").replace("ls2.gamma", "gamma_2"): value
        for key, value in original.state_dict().items()
    }
    network = loaded(tmp_path / "w.pth", {"model": state}, name)
    assert_features_are_timms(network, original, 64, IMAGENET)


def test_retfound_green_is_not_taken_for_dinov2(tmp_path):
    original = randomised(DINO, depth=1, img_size=392)
    for name in "retfoundgreen_statedict.pth", "renamed.pth":
        torch.save(original.state_dict(), tmp_path / name)
    green = Timm(
        model=DINO, weights=tmp_path / "retfoundgreen_statedict.pth", arguments={"depth": 1}
    )
    assert_features_are_timms(green.build(392), original, 392, HALF)
    assert green.build(56)(torch.rand(1, 3, 56, 56)).map.shape[2] == 4
    with pytest.raises(UserError, match=r"RETFound-Green.*backbone\.normalise"):
        Timm(model=f"{DINO}.lvd142m", weights=tmp_path / "renamed.pth").weights_key()


def test_a_bare_file_never_gets_the_default_tags_normalisation(tmp_path, capsys):
    (original, state), file = mae(), tmp_path / "w.pth"
    torch.save(state, file)
    with pytest.raises(UserError, match=r"doesn't say how.*backbone\.normalise"):
        Timm(model=MAE, weights=file).weights_key()
    own = (0.4, 0.2, 0.1), (0.3, 0.2, 0.1)
    assert_features_are_timms(loaded(file, state, normalise=own), original, 64, own)
    assert_features_are_timms(loaded(file, state, f"{MAE}.mae"), original, 64, IMAGENET)
    assert "mean 0.485 0.456 0.406" in capsys.readouterr().err
    with pytest.raises(UserError, match="normalised in another way"):
        loaded(file, {"model": mae(tuned=True)[1]}, f"{MAE}.augreg_in21k")
    for wrong in "imagnet", [[0, 0, 0], [1, 0, 1]]:
        with pytest.raises(UserError, match="normalise: give imagenet"):
            build(Backbone, {"name": MAE, "normalise": wrong})


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    "wrapper, prefix",
    [("model_state_dict", ""), ("net", "module._orig_mod."), ("state_dict", "model.encoder.")],
)
def test_an_ordinary_training_checkpoint_loads(tmp_path, wrapper, prefix, zipped):
    original = randomised("test_resnet", num_classes=5)
    optimiser = torch.optim.Adam([weight := torch.ones(1, requires_grad=True)])
    weight.sum().backward()
    optimiser.step()
    contents = {
        wrapper: {prefix + key: value for key, value in original.state_dict().items()},
        "model": "test_resnet",
        "optimizer": optimiser.state_dict(),
        "best": {"auc": np.float64(0.9), "epoch": np.int64(3), "loss": torch.ones(())},
        "history": defaultdict(list, confusion=[np.eye(2)]),
        "args": argparse.Namespace(out=tmp_path, data=pathlib.PureWindowsPath("C:/eyes")),
    }
    torch.save(contents, file := tmp_path / "last.ckpt", _use_new_zipfile_serialization=zipped)
    network = Timm(model="test_resnet", weights=file, normalise="imagenet").build(64)
    assert_features_are_timms(network, original, 64, IMAGENET)


def test_code_is_not_run_from_inside_a_numpy_array(tmp_path):
    class Runs:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(UserError, match="would run code"):
        loaded(tmp_path / "w.pt", {"model": mae()[1], "extra": np.array([Runs()], dtype=object)})
    assert not (tmp_path / "ran").exists()


def test_a_file_without_one_clear_state_dict_is_refused(tmp_path):
    state = mae()[1]
    with pytest.raises(UserError, match="several state dicts: first, second"):
        loaded(tmp_path / "w.pt", {"first": state, "second": state})
    with pytest.raises(UserError, match="no state dict"):
        loaded(tmp_path / "w.pt", [1, 2])
    (tmp_path / "w.pt").write_text("<html>Sign in</html>")
    with pytest.raises(UserError, match="damaged"):
        Timm(model=MAE, weights=tmp_path / "w.pt").weights_key()


def test_a_saved_model_keeps_its_normalisation_and_can_start_another(session, tmp_path):
    """With `half` and no reference, it is what the first release made of an MAE checkpoint."""
    original, state = mae(tuned=True)
    torch.save({"model": state}, file := tmp_path / "w.pth")
    backbone = Timm(model=MAE, weights=file, arguments=NARROW, normalise="half")
    paths, expected = saved(session, folder := tmp_path / "model", backbone, unfreeze=0)
    file.unlink()
    (folder / REFERENCE).unlink()
    manifest = json.loads((folder / "manifest.json").read_text())
    del manifest["members"][0]["recipe"]["backbone"][0]["normalise"]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert SavedModel(folder).predict(paths)[0] == pytest.approx(expected, abs=0.01)

    member = folder / "member-0.safetensors"
    again = Timm(model=f"{MAE}.mae", weights=member, arguments=NARROW)
    assert_features_are_timms(again.build(64), original, 64, HALF)
    assert again.build(96)(torch.rand(1, 3, 96, 96)).map.shape[2] == 6

    other = Timm(model="test_resnet", pretrained=False, normalise="clip").build(64)
    both = load_file(member) | {f"backbones.1.{k}": v for k, v in other.state_dict().items()}
    save_file(both, tmp_path / "two.safetensors")
    second = Timm(model="test_resnet", weights=tmp_path / "two.safetensors").build(64)
    torch.testing.assert_close(second.state_dict(), other.state_dict())


def test_a_hub_name_brings_its_architecture_and_normalisation(session, tmp_path, monkeypatch):
    (original, state), values = mae(), ((0.4, 0.2, 0.1), (0.3, 0.2, 0.1))
    save_file(state, tmp_path / "model.safetensors")
    torch.save({"model": state | {"decoder_embed.bias": torch.ones(1)}}, tmp_path / "theirs.pth")
    config = {"architecture": MAE, "model_args": NARROW}
    config["pretrained_cfg"] = {"mean": values[0], "std": values[1]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda _, f: str(tmp_path / f))
    backbone = build(Backbone, "hf-hub:lab/eyes")
    assert_features_are_timms(backbone.build(64), original, 64, values)
    named = Timm(model=MAE, weights="hf-hub:lab/eyes/theirs.pth", arguments=NARROW)
    assert_features_are_timms(named.build(64), original, 64, IMAGENET)
    paths, expected = saved(session, tmp_path / "model", backbone, unfreeze=0)

    config["model_args"] = {"checkpoint_path": "elsewhere.pt"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="checkpoint_path is no part"):
        build(Backbone, "hf-hub:lab/eyes")
    with pytest.raises(UserError, match="OWNER/REPOSITORY"):
        build(Backbone, "hf-hub:lab/eyes/../../other")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", None)
    assert SavedModel(tmp_path / "model").predict(paths)[0] == pytest.approx(expected, abs=0.01)
