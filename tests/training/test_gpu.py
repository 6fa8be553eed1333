"""The CUDA and MPS paths. These are skipped without a GPU."""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from mlflow import MlflowClient

from conftest import TINY, harness_json, probabilities, recipe
from harness import api
from harness.storage.workspace import Workspace
from harness.training import hardware
from searching import finish

pytestmark = pytest.mark.skipif(not hardware.on_gpu(), reason="needs a GPU")
needs_cuda = pytest.mark.skipif(not hardware.on_cuda(), reason="needs CUDA")


def trained(trainer, chosen):
    training = trainer.start(chosen, 0)
    while not training.finished:
        training.run_epoch()
    return training


@needs_cuda
def test_running_out_of_memory_lowers_the_micro_batch_and_keeps_the_batch(trainer):
    backbone = {"name": "timm", "model": "resnet50", "pretrained": False}
    chosen = recipe(backbone=backbone, image_size=384, batch_size=32)
    hardware.release_memory()
    torch.cuda.set_per_process_memory_fraction(2e9 / torch.cuda.mem_get_info()[1])
    try:
        training = trained(trainer, chosen)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    steps = {int(state["step"]) for state in training.optimiser.state.values()}
    assert training.network.micro_batch < 32
    assert steps == {2 * -(-len(trainer.corpus.train) // 32)}
    assert trainer.finish(training, whole=True).micro_batch == training.network.micro_batch


@needs_cuda
def test_fp16_learns_on_a_gpu(trainer, monkeypatch):
    monkeypatch.setattr(hardware, "has_bf16", lambda: False)
    training = trained(trainer, recipe(epochs=40, learning_rate=0.02))
    assert training.scaler.is_enabled() and training.scaler.get_scale() > 1
    curves = training.progress.curves
    assert curves[-1]["train_loss"] < 0.8 * curves[0]["train_loss"]


def test_a_checkpoint_resumes_on_a_gpu(trainer, tmp_path, monkeypatch):
    monkeypatch.setattr("harness.training.loop.SAVING_INTERVAL", 0)
    chosen = recipe(backbone=TINY, epochs=3, keep="last", learning_rate=1e-4)
    other, epochs = replace(trainer, workspace=Workspace.open(tmp_path / "other")), []
    other.start(chosen, 0).run_epoch()
    resumed = other.fit(chosen, 0, lambda curves: epochs.append(len(curves)))
    assert epochs == [2, 3]
    expected = trainer.predict(trainer.fit(chosen, 0), "test")
    assert other.predict(resumed, "test") == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("name", ["ievit-dpd", "ev1-strong-densenet"])
def test_a_model_from_a_gpu_predicts_on_a_cpu(demo_folder, workdir, tmp_path, name):
    [row] = api.bench("demo", only=[name], data=demo_folder, workdir=workdir).rows
    files = sorted(demo_folder.glob("*.png"))[3::4]
    hidden = os.environ | {"HARNESS_DEVICE": "cpu"}
    rows = harness_json("predict", row.run_id, *files, "--workdir", workdir, env=hidden)["rows"]
    found = np.array([list(one.values())[1:7] for one in rows])
    assert found == pytest.approx(probabilities(row.predictions), abs=0.03)


def test_explain_and_export_work_beside_a_gpu(demo_folder, workdir, tmp_path):
    [row] = api.bench("demo", only=["densenet121"], data=demo_folder, workdir=workdir).rows
    api.explain(row.run_id, demo_folder / "00003.png", workdir=workdir).save(tmp_path / "e.png")
    assert (api.export(row.run_id, tmp_path / "out", workdir=workdir) / "member-0.onnx").exists()


@needs_cuda
@pytest.mark.slow
@pytest.mark.parametrize("name, count", [("demo", 15), ("dr-fusion", 4)])
def test_every_recipe_learns_at_paper_size(fusion, tmp_path, name, count):
    """MuReD's recipes run on drawn images. Each worker gets about 20 GB of the GPU."""
    workers = max(1, round(torch.cuda.mem_get_info()[1] / 2e10))
    command = [sys.executable, "-m", "harness", "bench", name, "--json", "--fidelity=paper"]
    command += ["--set=epochs=4", "--set=backbone.pretrained=false", f"--workers={workers}"]
    command += [f"--data={fusion['data']}"] * (name == "dr-fusion")
    print(finish([*command, f"--workdir={tmp_path}"])[1])
    client = MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}")
    logged = client.search_runs(["1"], "attributes.status = 'FINISHED'")
    assert len(logged) == count
    for run in logged:
        key = next(key for key in run.data.metrics if key.endswith("train_loss"))
        curve = sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, key))
        print(run.info.run_name, curve)
        assert len(curve) == 4 and min(loss for _, loss in curve[1:]) < curve[0][1]
