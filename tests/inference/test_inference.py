"""Predicting, explaining, exporting, and scoring on another benchmark."""

import io
import shutil
from pathlib import Path

import cv2
import mlflow
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from scipy.stats import binomtest
from sklearn.metrics import f1_score, precision_recall_curve

from conftest import TINY, harness, probabilities, recipe
from harness import api
from harness.errors import UserError
from harness.inference.export import _onnx
from harness.inference.saved import SavedModel
from harness.inference.thresholds import Rule, fit_thresholds, questions
from harness.interfaces.task import Task
from harness.registry import registry
from harness.training.manifest import Evidence
from harness.training.model import Model
from harness_plugins.datasets.demo import SPOTS, draw_eye

BENCHMARK = """
dataset = "demo"
metrics = ["model-score"]
score = "model_score"
fidelity = "paper"
[defaults]
preprocess = []
image_size = 96
head = "attention"
keep = "last"
epochs = 12
validate_every = 12
learning_rate = 2e-3
[recipes.cnn]
backbone = { name = "timm", model = "test_resnet", pretrained = false }
flip_at_test = true
reconcile = true
[recipes.vit]
backbone = { name = "timm", model = "test_vit", pretrained = false, tokens = 0.9 }
backbone_learning_rate = 3e-4
[recipes.frozen]
backbone = { name = "timm", model = "test_resnet", pretrained = false }
preprocess = ["crop", "clahe"]
image_size = 64
unfreeze = 0
[recipes.all]
members = ["cnn", "vit", "frozen"]
ensembler = "stacking"
"""


@pytest.fixture(scope="module")
def trained(session, demo_folder, tmp_path_factory):
    (path := tmp_path_factory.mktemp("using") / "eyes.toml").write_text(BENCHMARK)
    workdir = session.trainer.workspace.root
    rows = api.bench(path, data=demo_folder, workdir=workdir).rows
    return {row.name: row for row in rows}, workdir


def images_of(row, folder):
    return [folder / f"{id}.png" for id in pd.read_csv(row.predictions, dtype=str)["id"]]


@pytest.mark.parametrize("name", ["cnn", "vit", "frozen", "all"])
def test_predict_reproduces_a_runs_test_predictions(trained, demo_folder, name):
    row = trained[0][name]
    table = api.predict(row.run_id[:8], *images_of(row, demo_folder), workdir=trained[1]).table
    assert table.iloc[:, :6].to_numpy() == pytest.approx(probabilities(row.predictions), abs=1e-5)


def test_an_unreadable_image_is_reported_and_names_stay_text(trained, demo_folder, tmp_path):
    for name in "=1+1.png", "a/eye.png", "b/eye.png":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(demo_folder / "00003.png", tmp_path / name)
    (tmp_path / "broken.jpg").write_bytes(b"not an image")
    options = "--workdir", trained[1], "--threshold", "sensitivity=0.95"
    done = harness("predict", trained[0]["cnn"].run_id, ".", *options, cwd=tmp_path)
    assert done.returncode == 1 and "broken.jpg" in done.stderr and "sensitivity" in done.stderr
    table = pd.read_csv(io.StringIO(done.stdout))
    assert list(table["id"]) == ["'=1+1", "a/eye.png", "b/eye.png"]
    assert table["decision: HAZE"].isin([0, 1]).all()


def test_thresholds_meet_their_rule_on_validation_and_are_judged_on_test():
    rng, task = np.random.default_rng(0), Task("multi-label", ("a", "none"))

    def part():
        targets = np.column_stack([rng.random(200) < 0.3, np.zeros(200)])
        return Evidence(targets, (0.3 * targets + 0.7 * rng.random((200, 2))), np.arange(200))

    validation, test = part(), part()
    y, p = validation.targets[:, 0], validation.probabilities[:, 0]
    best, unfitted = fit_thresholds(task, Rule.parse("f1"), validation, test)
    precision, recall, _ = precision_recall_curve(y, p)
    assert f1_score(y, p >= best.threshold) == pytest.approx(
        (2 * precision * recall / (precision + recall)).max()
    )
    assert (unfitted.fitted, unfitted.threshold, unfitted.sensitivity) == (False, 0.5, None)
    for rule, side in ("sensitivity=0.9", 1), ("specificity=0.9", 0):
        cut = fit_thresholds(task, Rule.parse(rule), validation, test)[0].threshold
        assert 0.9 <= np.mean((p[y == side] >= cut) == side) < 0.9 + 1 / (y == side).sum()
    found = test.probabilities[test.targets[:, 0] == 1, 0] >= best.threshold
    exact = binomtest(found.sum(), len(found)).proportion_ci()
    assert best.sensitivity.interval == pytest.approx((exact.low, exact.high))
    with pytest.raises(UserError, match=r"sensitivity=0\.95"):
        Rule.parse("sensitivity=95")


def test_a_grade_is_decided_as_that_grade_or_worse():
    asked = questions(Task("ordinal", ("0", "1", "2")), np.array([[0.5, 0.3, 0.2]]))
    assert asked == {"1 or worse": pytest.approx([0.5]), "2 or worse": pytest.approx([0.2])}


@pytest.mark.parametrize("name", ["cnn", "vit"])
def test_the_maps_point_at_the_lesion(trained, tmp_path, name):
    hits = []
    for seed, (x, y) in enumerate([(24, 24), (72, 40), (40, 72), (72, 72)]):
        eye = draw_eye([], np.random.default_rng(seed))
        for dx, dy in (-4, -3), (4, -3), (0, 4):
            cv2.circle(eye, (x + dx, y + dy), 3, SPOTS["EXUDATES"], -1)
        Image.fromarray(eye).save(file := tmp_path / "eye.png")
        found = api.explain(trained[0][name].run_id, file, "EXUDATES", workdir=trained[1])
        [maps] = found.members
        peaks = [
            np.argwhere(one == one.max()).mean(axis=0) for one in (maps.grad_cam, maps.shapley)
        ]
        hits.append([np.abs(peak - (y, x)).max() <= 16 for peak in peaks])
    assert (np.sum(hits, axis=0) >= 3).all(), hits  # a blind guess hits one time in nine
    found.save(tmp_path / "maps.png")
    assert Image.open(tmp_path / "maps.png").width > 900


def test_an_exported_folder_works_on_its_own(trained, demo_folder, tmp_path):
    row, files = trained[0]["all"], images_of(trained[0]["all"], demo_folder)[:5]
    folder = api.export(row.run_id, tmp_path / "first", workdir=trained[1]).rename(tmp_path / "m")
    expected = probabilities(row.predictions)[:5]
    for table in (
        api.predict(folder, *files, workdir=tmp_path / "none").table,
        mlflow.pyfunc.load_model(folder).predict(pd.DataFrame({"path": map(str, files)})),
    ):
        assert table.iloc[:, :6].to_numpy() == pytest.approx(expected, abs=0.01)
    assert not (tmp_path / "none").exists() and not list(folder.rglob("*.p[kt]*"))
    card = (folder / "README.md").read_text()
    assert "not for diagnosis" in card and f"{row.test['model_score']:.3f}" in card

    model = SavedModel(folder)
    for number, member in enumerate(model.members):
        images = np.stack([model.see(f)[number] for f in files]).transpose(0, 3, 1, 2) / 255
        runtime = onnxruntime.InferenceSession(folder / f"member-{number}.onnx")
        [found] = runtime.run(None, {"images": images.astype(np.float32)})
        assert found == pytest.approx(member(torch.tensor(images).float()).numpy(), abs=1e-4)
    with pytest.raises(UserError, match="exists already"):
        api.export(folder, folder)
    (folder / "member-1.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match=r"member-1\.safetensors is damaged"):
        api.predict(folder, files[0])


def test_an_export_does_not_say_where_a_checkpoint_was(demo_folder, workdir, tmp_path):
    (checkpoint := tmp_path / "private folder" / "start.safetensors").parent.mkdir()
    save_file(timm.create_model("test_resnet").state_dict(), checkpoint)
    settings = {"backbone": "test_resnet", "weights": checkpoint, "image_size": 32, "epochs": 1}
    options = {"data": demo_folder, "workdir": workdir, "settings": settings}
    [row] = api.bench("demo", only=["densenet121"], **options).rows
    folder = api.export(row.run_id, tmp_path / "model", workdir=workdir)
    assert not [f for f in folder.rglob("*") if f.is_file() and b"private folder" in f.read_bytes()]
    assert "weights=start.safetensors" in (folder / "manifest.json").read_text()
    checkpoint.unlink()
    found = api.predict(folder, *images_of(row, demo_folder)[:3]).table.iloc[:, :6]
    assert found.to_numpy() == pytest.approx(probabilities(row.predictions)[:3], abs=0.01)


HEADS = [name for name in registry().components("head") if not name.startswith("toy")]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n != "ievit-dpd")) for n in HEADS]
)
def test_every_head_can_be_written_as_onnx(session, tmp_path, name):
    head, trainer = registry().components("head")[name]().at("smoke"), session.trainer
    chosen = recipe(head=head, backbone=[TINY] * head.backbones, image_size=64, learning_rate=0.02)
    model = Model.of(trainer, [trainer.fit(chosen.but(unfreeze=0), 0)], None)
    model.save(tmp_path, "demo", session.row(name, "smoke", 0))
    assert _onnx(SavedModel(tmp_path).members[0], tmp_path / "head.onnx") < 1e-4


def test_a_model_is_scored_on_another_benchmark_without_the_eyes_it_has_seen(
    trained, demo_folder, tmp_path
):
    table = pd.read_csv(demo_folder / "labels.csv", dtype=str)
    table.loc[:4, "part"] = "test"  # four of these five trained or validated the model
    table = table.rename(columns={"EXUDATES": "HARD"}).assign(NEW=table.HAZE)
    table.to_csv(tmp_path / "labels.csv", index=False)
    (tmp_path / "images").symlink_to(demo_folder)
    (tmp_path / "other.toml").write_text(
        'data = "."\n[dataset]\nname = "table"\ntable = "labels.csv"\nid = "id"\n'
        'labels = ["HARD", "HAZE", "NEW"]\nsplit = { column = "part" }\ntask = "multi-label"\n'
    )
    row, workdir = trained[0]["cnn"], trained[1]
    found = api.transfer(
        tmp_path / "other.toml", row.run_id, {"HARD": ["EXUDATES"]}, workdir=workdir
    )
    assert found.left_out == ["00000", "00001", "00002", "00004"] and found.images == 40
    assert found.labels == {"HARD": ["EXUDATES"], "HAZE": ["HAZE"]}
    assert found.per_label["HARD"] == row.per_label["EXUDATES"]
    assert found.undefined["macro_auc"] == ["NEW"]
    with pytest.raises(UserError, match="Did you mean EXUDATES"):
        api.transfer(tmp_path / "other.toml", row.run_id, {"HARD": ["EXUDATE"]}, workdir=workdir)


def test_a_wrong_run_is_named(workdir):
    for run in "abcdef12", "../x", workdir:
        with pytest.raises(UserError, match=Path(run).name):
            api.predict(run, "eye.png", workdir=workdir)
