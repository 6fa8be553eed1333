"""A saved model is refused when its components compute something else, and only then."""

import os
import shutil
import subprocess
import sys

import cv2
import mlflow
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from conftest import TINY, harness, recipe, unpack_stored
from harness import api
from harness.errors import UserError
from harness.inference.saved import SavedModel
from harness.interfaces.ensembler import Ensembler
from harness.plugin_files import module_name
from harness.registry import build, registry
from harness.training import hardware
from harness.training.manifest import REFERENCE, Evidence
from harness.training.model import Model
from harness.training.network import Network
from harness.training.reference import Checker, Recorder, trace_member
from harness_plugins.heads.linear import LinearNetwork
from harness_plugins.preprocessors import Denoise

PLUGIN = """
import numpy as np
from torch import nn
from harness.interfaces.loss import Loss
from harness.plugin import *

class Tint(Preprocessor):
    name = "own-tint"
    def apply(self, image, size):
        return (image * 0.9).astype(np.uint8)

class Body(BackboneNetwork):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(3, 8, 4, 4)
    def forward(self, images):
        found = self.convolution(images - 0.5).tanh()
        return Features(found, found.mean((2, 3)))

class Patches(Backbone):
    name, searched = "own-patches", False
    def build(self, image_size):
        return Body()

class Layers(HeadNetwork):
    def __init__(self, shapes):
        super().__init__()
        self.hidden = nn.Linear(shapes.features[0].summary, 16)
        self.out = nn.Linear(16, shapes.outputs)
    def forward(self, inputs):
        return self.out(self.hidden(inputs.features[0].summary).relu()) + 40  # saturated

class Mine(Head):
    name, searched = "own-layers", False
    def build(self, shapes):
        return Layers(shapes)

class Plain(Loss):
    name, searched = "own-plain", False
    def terms(self, logits, targets, task):
        return (logits - targets) ** 2
    def probabilities(self, logits, task):
        return (logits / 1.0).sigmoid()

class Mean(Ensembler):
    name, searched = "own-mean", False
    def combine(self, predictions, state):
        return predictions.mean(axis=0)
"""


def save(session, folder, recipes, ensembler=None):
    model = Model.of(session.trainer, [session.trainer.fit(one, 0) for one in recipes], ensembler)
    folder.mkdir()
    model.save(folder, "demo", session.row("one", "smoke", 0))
    rows, targets, predictions = model.out_of_fold
    Evidence(targets, predictions, session.trainer.corpus.groups[rows]).save(folder, "validation")
    return folder


@pytest.fixture(scope="module")
def own(session, tmp_path_factory):
    """A model of two members, all of whose components come from a plugin file."""
    (file := tmp_path_factory.mktemp("own") / "own_parts.py").write_text(PLUGIN)
    registry().load_file(file)
    names = {"backbone": "own-patches", "head": "own-layers", "loss": "own-plain"}
    first = recipe(**names, preprocess=["crop", "own-tint", "denoise"], epochs=1, unfreeze=0)
    members = [first, first.but(unfreeze=1)]
    yield save(session, file.parent / "model", members, build(Ensembler, "own-mean")), file
    registry()._manager.unregister(name=module_name(file))
    registry()._components.clear()
    registry().files.remove(file)


@pytest.fixture(scope="module")
def built_in(session, tmp_path_factory):
    steps = ["crop", "denoise", "resize", "clahe"]
    first = recipe(backbone=TINY, preprocess=steps, image_size=64, epochs=1, unfreeze=0)
    vit = TINY | {"model": "test_vit", "tokens": 0.8}
    members = [first, first.but(backbone=vit, head="attention", reconcile=True)]
    folder = tmp_path_factory.mktemp("built-in") / "model"
    return save(session, folder, members, build(Ensembler, "stacking"))


@pytest.fixture
def image(demo_folder):
    return demo_folder / "00003.png"


def edit(file, old, new):
    assert old in PLUGIN
    file.write_text(PLUGIN.replace(old, new))
    return [file]


@pytest.mark.parametrize(
    "old, new, named",
    [
        (".relu()", ".sigmoid()", "own-layers head"),
        (".relu()", ".missing()", "own-layers head.*now fails"),
        ("16", "12", "own-layers head.*no longer fits"),
        ("images - 0.5", "images - 0.45", "own-patches backbone"),
        ("self.convolution", "self.first", "own-patches backbone.*no longer fits"),
        ("image * 0.9", "image * 0.88", "own-tint preprocessor"),
        ("image * 0.9", "image[:, ::-1] * 0.9", "own-tint preprocessor"),
        ("logits / 1.0", "logits / 1.1", "own-plain loss"),
        ("predictions.mean", "predictions.max", "own-mean ensembler"),
    ],
)
def test_a_changed_plugin_is_named_though_every_probability_is_1(own, image, old, new, named):
    folder, file = own
    before = api.predict(folder, image, plugins=edit(file, "# saturated", "# a new comment"))
    assert before.table.iloc[:, :6].to_numpy() == pytest.approx(1, abs=1e-9)
    with pytest.raises(UserError, match=named):
        api.predict(folder, image, plugins=edit(file, old, new))


def test_the_command_exits_2_and_writes_nothing(own, image, tmp_path):
    [file] = edit(own[1], ".relu()", ".sigmoid()")
    done = harness("predict", own[0], image, "--plugin", file, "--out", tmp_path / "p.csv")
    assert done.returncode == 2 and "own-layers head" in done.stderr
    assert "Traceback" not in done.stderr and not list(tmp_path.iterdir())


def test_every_use_notices_a_changed_built_in(session, demo_folder, workdir, image, monkeypatch):
    options = {"data": demo_folder, "workdir": workdir}
    [row] = api.bench("demo", only=["densenet121"], settings={"epochs": 1}, **options).rows
    monkeypatch.setattr(
        "harness.inference.export._onnx", lambda *_: 0
    )  # slow, and tested elsewhere
    exported = api.export(row.run_id, workdir.parent / "before", workdir=workdir)
    forward = LinearNetwork.forward
    monkeypatch.setattr(LinearNetwork, "forward", lambda *both: forward(*both) * 1.01)
    for use in (
        lambda: api.predict(row.run_id, image, workdir=workdir),
        lambda: api.explain(row.run_id, image, workdir=workdir),
        lambda: api.export(exported, workdir.parent / "after"),
        lambda: api.transfer("demo", row.run_id, {}, **options),
        lambda: mlflow.pyfunc.load_model(exported),
    ):
        with pytest.raises(UserError, match="the linear head has changed"):
            use()
    assert not (workdir.parent / "after").exists()


@pytest.mark.parametrize("name", [n for n in registry().components("head") if "toy" not in n])
def test_every_head_is_recorded_and_a_change_to_its_weights_is_noticed(session, name):
    head = registry().components("head")[name]().at("smoke")
    chosen = recipe(head=head, backbone=[TINY] * head.backbones, image_size=64)
    network = Network.for_training(session.trainer.source(chosen), 0)
    trace_member(recorded := Recorder(), 0, network)
    trace_member(Checker(recorded.arrays), 0, network)
    for parameter in network.head.parameters():
        parameter.data *= 1.02
    with pytest.raises(UserError, match=f"the {name} head"):
        trace_member(Checker(recorded.arrays), 0, network)


def test_another_kind_of_blur_is_noticed(built_in, image, monkeypatch):
    monkeypatch.setattr(Denoise, "apply", lambda _, pixels, size: cv2.blur(pixels, (3, 3)))
    with pytest.raises(UserError, match="denoise preprocessor"):
        api.predict(built_in, image)


def test_another_precision_is_no_change(built_in, image, monkeypatch):
    expected = SavedModel(built_in).predict([image])[0]
    other = not hardware.has_bf16()
    monkeypatch.setattr(hardware, "has_bf16", lambda: other)
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu", torch.bfloat16):
            assert SavedModel(built_in).predict([image])[0] == pytest.approx(expected, abs=0.05)
    finally:
        torch.set_float32_matmul_precision(before)


def test_another_instruction_set_and_thread_count_are_no_change(built_in):
    code = "import sys, pathlib, cv2; from harness.inference.saved import SavedModel;"
    code += "cv2.setUseOptimized(False); SavedModel(pathlib.Path(sys.argv[1])).members"
    older = {"ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE", "OMP_NUM_THREADS": "3"}
    subprocess.run([sys.executable, "-c", code, built_in], env=os.environ | older, check=True)


def test_the_reference_holds_one_drawn_image_and_damage_is_named(own, built_in, image, tmp_path):
    first, second = (load_file(folder / REFERENCE) for folder in (own[0], built_in))
    assert np.array_equal(first["0/image/0"], first["1/image/0"])
    assert (built_in / REFERENCE).stat().st_size < 300_000 and second["0/image/0"].std() > 20
    shutil.copytree(built_in, tmp_path / "model")
    (tmp_path / "model" / REFERENCE).write_bytes(b"cut")
    with pytest.raises(UserError, match=f"{REFERENCE} is damaged"):
        api.predict(tmp_path / "model", image)


def test_a_step_that_needs_a_real_eye_loses_no_model(session, image, tmp_path, monkeypatch, capsys):
    apply = Denoise.apply

    def real_only(self, pixels, size):
        if pixels.shape[0] != pixels.shape[1]:
            raise ValueError("no optic disc")
        return apply(self, pixels, size)

    monkeypatch.setattr(Denoise, "apply", real_only)
    folder = save(session, tmp_path / "model", [recipe(preprocess=["denoise"], epochs=1)])
    assert "won't notice a change to the denoise" in capsys.readouterr().err
    assert len(api.predict(folder, image).table) == 1


def test_an_earlier_model_predicts_and_its_export_gains_a_reference(
    image, tmp_path, monkeypatch, capsys
):
    old = unpack_stored(1, tmp_path) / "model"
    expected = api.predict(old, image).table
    assert "no reference outputs" in capsys.readouterr().err
    monkeypatch.setattr("harness.inference.export._onnx", lambda *_: 0)
    new = api.export(old, tmp_path / "new")
    assert api.predict(new, image).table.equals(expected) and not (old / REFERENCE).exists()
    monkeypatch.setattr("harness.training.reference.resize", lambda a, w, h: a[:h, :w])
    with pytest.raises(UserError, match="has changed"):
        api.predict(new, image)
