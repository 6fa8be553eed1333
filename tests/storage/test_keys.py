"""Seeded properties of keys: equal for equal things, and different for any difference."""

import json
import os
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from conftest import recipe
from harness.config.recipe import Recipe
from harness.interfaces.sampler import Draws
from harness.storage.keys import key_of
from harness.training.draws import AugmentedSamples

SETTINGS = {
    "preprocess": [[], ["crop"], ["crop", "clahe"], ["clahe", "crop"]],
    "image_size": [32, 64],
    "sampler": ["uniform", "lp-ros", {"name": "lp-ros", "share": 0.3}],
    "augmentation": ["fundus", {"name": "fundus", "zoom": 0.3}, "ctran"],
    "backbone": ["toy-patches", {"name": "toy-patches", "channels": 8}],
    "head": ["linear", {"name": "linear", "dropout": 0.5}, "attention"],
    "loss": ["cross-entropy", "focal"],
    "unfreeze": [0, 0.5, 1],
    "views": [1, 2],
    "first_scale": [0.5, 1],
    "drop_tokens": [0, 0.5],
    "epochs": [1, 2],
    "epoch_share": [0.5, 1],
    "batch_size": [8, 16],
    "micro_batch": [None, 4],
    "optimizer": ["adam", "adamw"],
    "learning_rate": [1e-3, 1.0000001e-3],
    "backbone_learning_rate": [None, 1e-4],
    "layer_decay": [0.8, 1],
    "weight_decay": [0, 0.05],
    "schedule": ["cosine", "plateau"],
    "plateau_factor": [0.2, 0.5],
    "plateau_patience": [1, 2],
    "patience": [None, 3],
    "keep": ["last", "average"],
    "flip_at_test": [False, True],
    "reconcile": [False, True],
}


@pytest.mark.parametrize("seed", range(5))
def test_a_recipes_key_changes_with_each_setting_and_survives_storing(seed):
    rng = random.Random(seed)
    chosen = {name: rng.choice(values) for name, values in SETTINGS.items()}
    first = recipe(**chosen)
    others = [
        first.but(**{k: v}) for k, values in SETTINGS.items() for v in values if v != chosen[k]
    ]
    others += [first.but(start_from=other) for other in others[:3]]
    assert len({one.key() for one in (first, *others)}) == 1 + len(others)
    stored = list(json.loads(first.model_dump_json()).items())
    rng.shuffle(stored)
    assert Recipe.parse(dict(stored)).key() == first.key()


@pytest.mark.parametrize("seed", range(5))
def test_draws_share_a_key_exactly_when_they_share_their_pixels(trainer, seed):
    rng, renderer = np.random.default_rng(seed), trainer.source(recipe()).renderer
    index, ratio = rng.integers(4, size=120), rng.choice([0, 0.25], 120)
    partner = np.where(ratio, 4 + rng.integers(2, size=120), index)
    views = AugmentedSamples(Draws(index, partner, ratio), rng.integers(-1, 3, 120))
    renderer.prepare(views)
    keys, pixels = renderer.keys(views), [image.tobytes() for image in renderer.render(views)]
    assert len(set(keys)) == len(set(pixels)) == len(set(zip(keys, pixels, strict=True))) < 120


@pytest.mark.parametrize("seed", range(5))
def test_a_corpus_is_keyed_by_what_training_sees_and_by_nothing_else(trainer, seed):
    rng, corpus = np.random.default_rng(seed), trainer.corpus

    def edited(row):
        digests, targets = list(corpus.digests), np.nan_to_num(corpus.targets, nan=0)
        digests[row] = key_of(seed)
        column = rng.integers(6)
        targets[row, column] = 1 - targets[row, column]
        return {replace(corpus, digests=digests).key, replace(corpus, targets=targets).key}

    assert edited(rng.choice(corpus.test)) == {corpus.key}
    assert len({corpus.key, *edited(rng.choice(corpus.train))}) == 3
    assert len({corpus.key, *edited(rng.choice(corpus.validation))}) == 3
    assert replace(corpus, paths=corpus.paths[::-1]).key == corpus.key


def test_a_key_is_the_same_in_another_process():
    code = "from harness.storage.keys import *; from harness_plugins.samplers.lp_ros import *;"
    code += "print(key_of(LabelPowersetOversampler(), {'b': 1, 'a': 2}))"
    seeds = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]
    assert len({subprocess.check_output([sys.executable, "-c", code], env=e) for e in seeds}) == 1
