"""Every tensor of every built-in recipe lies on the right device. This needs no GPU."""

import pytest
import torch

from conftest import probabilities
from harness import api
from harness.config.benchmark import load_benchmark
from pretend_gpu import DEVICE, pretend_gpu

pytestmark = pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")


@pretend_gpu()
def test_the_pretend_gpu_refuses_what_cuda_refuses():
    there = torch.ones(2).to(DEVICE)
    assert (there * torch.tensor(3)).cpu().numpy().tolist() == [3, 3]
    for mistake in lambda: there + torch.ones(2), there.numpy, lambda: torch.ones(2)[there > 0]:
        with pytest.raises((RuntimeError, TypeError)):
            mistake()


def run(data, workdir, name, **settings):
    settings = {"epochs": 2, "epoch_share": 0.1} | settings
    [row] = api.bench("demo", only=[name], settings=settings, data=data, workdir=workdir).rows
    assert row.status == "finished", row.error
    return row


FROZEN = {"unfreeze": 0, "views": 2, "reconcile": True, "flip_at_test": True}
CHEAPER = {"unfreeze": 0.5, "first_scale": 0.5, "keep": "average", "micro_batch": 4}
CASES = [
    *((name, {}) for name in load_benchmark("demo").recipes),
    *(("densenet121", {"head": head} | FROZEN) for head in ("attention", "ml-decoder", "ridge")),
    *(("densenet121", {"loss": loss} | CHEAPER) for loss in ("focal", "asymmetric")),
    (
        "densenet121",
        {
            "backbone": "test_vit",
            "backbone.pretrained": False,
            "backbone.tokens": 0.8,
            "drop_tokens": 0.5,
            "head": "attention",
        },
    ),
]


@pytest.mark.parametrize(
    "name, settings",
    [("ievit-dpd", FROZEN), *(pytest.param(*c, marks=pytest.mark.slow) for c in CASES)],
)
def test_a_model_from_the_device_predicts_alike_on_a_cpu(demo_folder, workdir, name, settings):
    with pretend_gpu():
        row = run(demo_folder, workdir, name, **settings)
    files = sorted(demo_folder.glob("*.png"))[3::4]
    found = api.predict(row.run_id, *files, workdir=workdir).table.iloc[:, :6].to_numpy()
    assert found == pytest.approx(probabilities(row.predictions), abs=0.03)


@pytest.mark.slow
def test_the_fusion_papers_recipes_and_the_ordinal_loss(fusion):
    with pretend_gpu():
        settings = {"epochs": 1, "epoch_share": 0.1}
        rows = api.bench("dr-fusion", settings=settings, **fusion).rows
        rows += api.bench(
            "dr-fusion", only=["resnet50"], settings=settings | {"loss": "ordinal"}, **fusion
        ).rows
    assert [row.error or row.status for row in rows] == ["finished"] * 5


@pytest.mark.slow
def test_a_saved_model_predicts_and_explains_on_the_device(demo_folder, workdir):
    row, image = run(demo_folder, workdir, "ctran-densenet201"), demo_folder / "00003.png"
    with pretend_gpu():
        found = api.predict(row.run_id, image, workdir=workdir).table.iloc[0, :6].to_numpy()
        assert api.explain(row.run_id, image, workdir=workdir).members
    assert found == pytest.approx(probabilities(row.predictions)[0], abs=0.03)
