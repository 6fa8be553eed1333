"""The Dynamic Patch Decomposer."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from test_heads import build, coverage, inputs, logits, pick, small

from conftest import recipe
from harness.data.corpus import Corpus
from harness.evaluation.scoring import Scorer
from harness.interfaces.task import Task
from harness.storage.keys import file_key
from harness.training.model import Model
from harness_plugins.heads import IEViTDynamic
from harness_plugins.heads.dpd import new_sides
from harness_plugins.metrics import Ranking

TELLING_SLOT = 6  # row 1, column 2 of the 4 x 4 patches


def test_sides_follow_the_npd_formula():
    npd = torch.tensor([64, 32, 25, 23, 16, 13, 11, 5, 1.2])
    for k in 1, 12:
        assert new_sides((32 / npd) ** (1 / k), 32, k, 10_000).tolist() == [
            32,
            32,
            32,
            16,
            16,
            16,
            8,
            4,
            1,
        ]


def test_a_larger_k_splits_more():
    weights = torch.linspace(0.9, 1.1, 144)
    counts = [((32 // new_sides(weights, 32, k, 10_000)) ** 2).sum() for k in (0.05, 4, 12, 24)]
    assert counts[0] == 144 < counts[1] < counts[2] < counts[3]


def test_under_the_token_cap_the_weightiest_patches_split():
    assert new_sides(torch.tensor([1.1, 1.3, 0.4, 1.2]), 32, 12, 22).tolist() == [32, 8, 32, 16]


def test_patches_split_and_merge_again_while_parameters_keep_their_shapes():
    network, batch = build(head := small(IEViTDynamic)).eval(), inputs(head)
    shapes = [parameter.shape for parameter in network.parameters()]
    network.importance.data[[3, 9]] = torch.tensor([0.07, 0.14])
    network.end_epoch()
    assert len(network.layout()) == 14 + 4 + 16
    assert (coverage(network.layout(), 64) == 1).all()
    assert torch.allclose(logits(network, pick(batch, [1])), logits(network, batch)[1], atol=1e-5)
    network.importance.data[9] = 0
    network.end_epoch()
    assert len(network.layout()) == 15 + 4
    assert [parameter.shape for parameter in network.parameters()] == shapes


@pytest.fixture
def detailed(trainer, tmp_path):
    """Every patch has fine stripes, and their direction in one patch is the label."""
    rng, paths, targets = np.random.default_rng(0), [], []
    stripes = np.indices((16, 16)) // 2 % 2 * 80 + 90
    for number in range(360):
        directions = rng.integers(2, size=(4, 4))
        pixels = np.block([[stripes[d] for d in row] for row in directions])
        pixels = pixels[:, :, None] + rng.normal(0, 12, (64, 64, 3))
        paths.append(tmp_path / f"{number}.png")
        Image.fromarray(pixels.astype(np.uint8)).save(paths[-1])
        targets.append([directions.flat[TELLING_SLOT]])
    task, rows = Task("multi-label", ("stripes",)), np.split(np.arange(360), [300, 350])
    corpus = Corpus(
        task, paths, list(map(file_key, paths)), np.float32(targets), np.arange(len(paths)), *rows
    )
    return replace(trainer, corpus=corpus, scorer=Scorer(task, (Ranking(),), "macro_auc"))


def dpd_recipe(**head):
    return recipe(
        head=small(IEViTDynamic, **head),
        image_size=64,
        augmentation="none",
        unfreeze=0,
        epochs=6,
        learning_rate=3e-3,
        keep="last",
    )


@pytest.mark.parametrize("read_out", ["flatten", "pooled"])
@pytest.mark.parametrize("seed", [0, 1])
def test_it_learns_to_split_the_region_that_holds_the_label(detailed, seed, read_out):
    fit = detailed.fit(dpd_recipe(read_out=read_out), seed)
    sides = detailed.network(fit, detailed.source(fit.recipe)).head.sides
    assert fit.curves[-1]["validation_score"] > 0.95
    assert sides[TELLING_SLOT] == sides.min() < 16
    assert (sides == 16).sum() >= 10


def test_the_layout_survives_a_resume_and_a_reload_and_is_drawn(detailed, tmp_path):
    chosen = dpd_recipe(k=24)
    training = detailed.start(chosen, 0)
    for _ in range(4):
        training.run_epoch()
    layout = training.network.head.layout()
    assert len(layout) > 16
    assert torch.equal(detailed.start(chosen, 0).network.head.layout(), layout)

    fit = detailed.fit(chosen, 0)
    source = detailed.source(chosen)
    reloaded, _ = detailed.network(fit, source).predict(source, detailed.views(fit, "validation"))
    assert (reloaded == detailed.predict(fit, "validation")).all()
    Model.of(detailed, [fit], None).save_pictures(tmp_path)
    assert Image.open(tmp_path / "member-0-patches.png").size == (640, 640)
