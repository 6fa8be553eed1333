"""Writing a plugin: the scaffold, the conformance checks, loose files and checkpoints."""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

from conftest import isolation
from harness import api
from harness.errors import UserError
from harness.plugin import Choice, Draws, Ensembler, Head, HeadNetwork, Range, Sampler
from harness.registry import KINDS, registry
from harness.scaffold import KINDS as SCAFFOLDED
from harness.testing import assert_conforms, check
from harness_plugins.backbones import Timm
from playing import candidates
from searching import runs

BUILT_IN = [
    cls
    for kind in KINDS
    for cls in registry().components(kind).values()
    if cls.__module__.startswith("harness_plugins")
]


@pytest.mark.parametrize("cls", BUILT_IN, ids=lambda cls: f"{cls.kind}-{cls.name}")
def test_every_built_in_conforms(cls):
    assert_conforms(cls)


class Faulty(HeadNetwork):
    def __init__(self, shapes, fault):
        super().__init__()
        self.fault, self.noise = fault, torch.randn(shapes.outputs)
        self.out = nn.Linear(shapes.features[0].summary, shapes.outputs + (fault == "wide"))
        self.spare = nn.Linear(1, 1) if fault == "idle" else None

    def forward(self, inputs):
        logits = self.out(inputs.features[0].summary)
        return {
            "batch": lambda: logits - logits.mean(dim=0),
            "random": lambda: logits + torch.rand(()),
            "numpy": lambda: logits * (np.random.random() if self.training else 1),
            "unsaved": lambda: logits + self.noise,
            "raises": lambda: logits @ logits[:, :1].T @ logits,
        }.get(self.fault, lambda: logits)()


class FaultyHead(Head):
    name = "faulty"
    fault: str = ""

    def build(self, shapes):
        return Faulty(shapes, self.fault)


def failures(component):
    return {one.check: one.advice for one in check(component) if one.status == "failed"}


@pytest.mark.parametrize(
    "fault, caught_by, advice",
    [
        ("wide", "shapes", "shapes.outputs"),
        ("batch", "batch independence", "batch-mates"),
        ("idle", "gradients", "spare.weight"),
        ("random", "repeatability", "self.training"),
        ("numpy", "repeatability", "numpy"),
        ("unsaved", "save and reload", "register_buffer"),
        ("raises", "shapes", "test_plugin_tools.py, line"),
    ],
)
def test_each_fault_of_a_head_is_caught_by_its_own_check(fault, caught_by, advice):
    [(name, said)] = failures(FaultyHead(fault=fault)).items()
    assert name == caught_by and advice in said


@pytest.mark.parametrize(
    "declared, advice",
    [
        ({"depth": Choice(1)}, "declare it"),
        ({"fault": Choice(1)}, "Narrow"),
        ({"fault": ["a"]}, "Choice or a Range"),
        ({"fault": Range(0, 1.0, log=True)}, "above 0"),
    ],
)
def test_a_bad_search_space_is_caught(monkeypatch, declared, advice):
    monkeypatch.setattr(FaultyHead, "space", declared)
    assert advice in failures(FaultyHead)["search space"]


def test_faulty_samplers_and_ensemblers_are_caught():
    class Straying(Sampler):
        name = "straying"

        def draw(self, data, rng):
            return Draws.of(np.random.permutation(len(data.targets) + 1))

    class Ranking(Ensembler):
        name = "ranking"
        tasks = ("multi-label",)

        def fit(self, validation):
            return {"weights": np.ones(3)}

        def combine(self, predictions, state):
            return predictions[0] / predictions[0].max(axis=0)

    assert list(failures(Straying)) == ["stays in training data", "repeatable draws"]
    with pytest.raises(AssertionError, match=r"(?s)other images.*tolist"):
        assert_conforms(Ranking)


@pytest.mark.parametrize("kind", SCAFFOLDED)
def test_a_new_plugin_conforms_and_runs(kind, tmp_path, demo_folder, workdir, loose_files, request):
    folder = api.new(kind, f"my-{kind}", tmp_path)
    source = folder / f"fundus_harness_my_{kind}.py"
    assert folder.name == f"fundus-harness-my-{kind}"
    assert kind != "head" or len(source.read_text().splitlines()) <= 25
    found = api.check(f"my-{kind}", plugins=[source])
    assert {one.status for one in found.findings} == {"passed"}
    options = {"only": ["densenet121"], "settings": {kind: f"my-{kind}", "epochs": 1}}
    if kind == "strategy":
        request.getfixturevalue("without_ray")
        options = {"only": ["densenet121"], "search": True, "strategy": "my-strategy", "trials": 2}
    rows = api.bench("demo", data=demo_folder, workdir=workdir, **options).rows
    assert [row.status for row in rows] == ["finished"] * (2 if kind == "ensembler" else 1)
    with pytest.raises(UserError, match="exists already"):
        api.new(kind, f"my-{kind}", tmp_path)


def test_a_plugins_backbone_joins_the_search_with_its_space(trainer, tmp_path, loose_files):
    api.plugins(plugins=[api.new("backbone", "b", tmp_path) / "fundus_harness_b.py"])
    assert [b.width for b in candidates(trainer).backbones if b.name == "b"] == [32, 64]


def test_a_plugin_file_can_be_edited_and_exported(tmp_path, demo_folder, workdir, loose_files):
    source = api.new("head", "edited", tmp_path) / "fundus_harness_edited.py"
    options = {"data": demo_folder, "workdir": workdir, "plugins": [source]}

    def run():
        return api.bench("demo", only=["densenet121"], settings={"head": "edited"}, **options)

    (helper := source.with_name("edited_helper.py")).write_text("POWER = 1")
    text = source.read_text().replace(".relu()", ".relu() ** POWER")
    source.write_text(f"from edited_helper import POWER\n{text}")
    rows = [run().rows[0]]
    assert run().rows == rows
    helper.write_text("POWER = 2")
    rows += run().rows
    source.write_text(source.read_text().replace(".relu()", ".tanh()"))
    rows += run().rows
    assert len({row.test["model_score"] for row in rows}) == 3

    folder = api.export(rows[-1].run_id, tmp_path / "model", workdir=workdir)
    assert not [f for f in folder.glob("*.*") if str(tmp_path).encode() in f.read_bytes()]
    shutil.rmtree(source.parent)
    code = "import mlflow, sys; print(mlflow.pyfunc.load_model(sys.argv[1]).predict(sys.argv[2:]))"
    command = [*isolation(), sys.executable, "-c", code, folder, demo_folder / "00003.png"]
    assert "00003" in subprocess.check_output(command, text=True)


def test_a_bad_plugin_file_is_named_with_its_line(tmp_path, loose_files):
    (file := tmp_path / "bad.py").write_text("x = 1\nimport nowhere\n")
    with pytest.raises(UserError, match=r"bad\.py, line 2: ModuleNotFoundError"):
        api.plugins(plugins=[file])
    with pytest.raises(UserError, match="Did you mean attention"):
        api.check("atention")


def tutorial():
    page = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text()
    return page.split("## Tutorial")[1].split("\n## ")[0]


def test_the_tutorials_head_is_compared_fairly(
    demo_folder, workdir, tmp_path, loose_files, without_ray
):
    source = api.new("head", "mine", tmp_path) / "fundus_harness_mine.py"
    assert f"```python\n{source.read_text()}```" in tutorial()
    place = {"workdir": workdir, "plugins": [source]}
    api.bench("demo", vary={"head": ["mine", "linear"]}, trials=4, data=demo_folder, **place)
    assert api.compare("head=mine", "head=linear", **place).contenders[1].difference
    trials = [run.data.params for run in runs(workdir, "trial")]
    assert sorted(t["head"] for t in trials) == ["linear"] * 4 + ["mine"] * 4
    assert len({t["backbone.model"] for t in trials}) == 1
    assert len({t["head.width"] for t in trials if t["head"] == "mine"}) > 1


@pytest.mark.slow
def test_the_tutorial_works_as_written(tmp_path):
    """In an environment of its own, which sees this one's packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    [site] = (tmp_path / "env").glob("lib/*/site-packages")
    shared = [path for path in sys.path if path.endswith("site-packages")]
    (site / "shared.pth").write_text(
        "".join(f"import site; site.addsitedir({p!r})\n" for p in shared)
    )
    # pip reads this 0 as "build with the packages at hand".
    offline, shown = os.environ | {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}, ""
    for line in re.findall(
        r"^    ((?:harness|pip|pytest) .*?) *(?:#.*)?$", tutorial(), re.MULTILINE
    ):
        command = [str(tmp_path / "env/bin/python"), "-m", *shlex.split(line)]
        done = subprocess.run(
            [*isolation(), *command], cwd=tmp_path, env=offline, capture_output=True, text=True
        )
        assert done.returncode == 0, line + done.stdout + done.stderr
        shown += done.stdout
    assert "head mine: 6 of 6 passed" in shown and "first less this" in shown


class Runs:
    def __reduce__(self):
        return os.mkdir, (self.trace,)


def test_a_checkpoint_loads_safely_and_must_match(tmp_path):
    original = timm.create_model("test_vit")
    state = {f"module.{key}": value for key, value in original.state_dict().items()}
    state["decoder_embed.weight"] = torch.zeros(1)
    torch.save({"model": state, "args": argparse.Namespace(lr=1)}, file := tmp_path / "mae.pth")
    backbone = Timm(model="test_vit", weights=file)
    loaded = backbone.build(64).model  # at another size than it was saved at
    assert torch.equal(loaded.blocks[2].mlp.fc1.weight, original.blocks[2].mlp.fc1.weight)

    key = backbone.weights_key()
    del state["module.norm.bias"]
    torch.save(state | {"extra": torch.zeros(1)}, file)
    assert backbone.weights_key() != key
    with pytest.raises(UserError, match=r"missing: norm\.bias.*unexpected: extra"):
        backbone.build(64)
    save_file(original.state_dict(), other := tmp_path / "vit.safetensors")
    with pytest.raises(UserError, match="doesn't fit test_resnet"):
        Timm(model="test_resnet", weights=other).build(64)

    (payload := Runs()).trace = str(tmp_path / "ran")
    torch.save({"model": payload}, file)
    with pytest.raises(UserError, match="would run code"):
        backbone.build(64)
    assert not (tmp_path / "ran").exists()
