"""Nothing is computed twice, and nothing stale is ever used."""

import importlib
import pickle
import sys
from dataclasses import replace

import numpy as np
import pytest

import toys
from conftest import recipe
from harness.storage import keys
from harness.storage.files import atomic
from harness.storage.keys import key_of
from harness.storage.rows import RowStore
from harness.training.draws import AugmentedSamples

KEYS = [key_of(number) for number in range(10)]


def fill(store, wanted):
    computed = []

    def compute(missing):
        computed.extend(missing)
        return {"value": np.array([[KEYS.index(key)] * 300 for key in missing])}

    store.fill(wanted, compute, "")
    return computed


def test_only_missing_rows_are_computed(tmp_path):
    assert fill(RowStore(tmp_path, 4), KEYS[:6]) == KEYS[:6]
    store = RowStore(tmp_path, 4)
    assert fill(store, KEYS + KEYS) == KEYS[6:]
    elsewhere = pickle.loads(pickle.dumps(store))
    assert elsewhere.read(KEYS[::-1], "value")[:, 0].tolist() == list(range(9, -1, -1))


@pytest.mark.parametrize("kept", [0, 40, 3000])
def test_a_truncated_shard_is_computed_again(tmp_path, kept):
    fill(RowStore(tmp_path), KEYS)
    [shard] = tmp_path.glob("*.npy")
    shard.write_bytes(shard.read_bytes()[:kept])
    store = RowStore(tmp_path)
    assert fill(store, KEYS) == KEYS
    assert store.read(KEYS, "value")[:, -1].tolist() == list(range(10))


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError), atomic(tmp_path / "file") as scratch:
        scratch.write_text("half")
        raise OSError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_second_head_and_a_second_seed_run_no_backbone(trainer):
    trainer.fit(recipe(unfreeze=0, views=1), 0)
    toys.IMAGES_SEEN.clear()
    trainer.fit(recipe(unfreeze=0, views=1, head="attention", augmentation="ctran"), 1)
    assert toys.IMAGES_SEEN == []


def test_a_finished_recipe_is_not_trained_again(trainer):
    first = trainer.fit(recipe(), 0)
    predictions = trainer.predict(first, "test")
    toys.IMAGES_SEEN.clear()
    assert trainer.fit(recipe(), 0) == first
    assert (trainer.predict(first, "test") == predictions).all()
    assert toys.IMAGES_SEEN == []


@pytest.mark.parametrize(
    "change",
    [
        {"preprocess": ["clahe"]},
        {"image_size": 48},
        {"augmentation": {"name": "fundus", "zoom": 0.3}},
        {"backbone": {"name": "toy-patches", "channels": 8}},
    ],
)
def test_a_changed_setting_misses_the_stored_features(trainer, change):
    views = AugmentedSamples.of(trainer.corpus.train[:4], view=1)
    trainer.source(recipe(unfreeze=0)).prepare(views)
    toys.IMAGES_SEEN.clear()
    trainer.source(recipe(unfreeze=0, **change)).prepare(views)
    assert toys.IMAGES_SEEN[-1:] == [4]


def test_a_changed_image_label_seed_or_weight_file_misses_the_stored_fit(trainer, monkeypatch):
    corpus, row = trainer.corpus, trainer.corpus.train[3]
    targets, digests = corpus.targets.copy(), list(corpus.digests)
    targets[row, 0], digests[row] = 1 - targets[row, 0], key_of("edited")
    found = [trainer.key(recipe(), 0), trainer.key(recipe(), 1)]
    for changed in replace(corpus, targets=targets), replace(corpus, digests=digests):
        found.append(replace(trainer, corpus=changed).key(recipe(), 0))
    monkeypatch.setattr(toys.Patches, "weights_key", lambda self: "other weights")
    assert len({*found, trainer.key(recipe(), 0)}) == 5


@pytest.mark.parametrize(
    "helper, statement",
    [("edited/helper.py", "from .helper import RATE"), ("near.py", "import near")],
)
def test_a_key_follows_what_a_plugin_may_import(tmp_path, monkeypatch, helper, statement):
    package = tmp_path / "edited"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "part.py").write_text(
        "from harness.interfaces.component import Component\n"
        "class Part(Component):\n    name = 'part'\n"
        f"    def rate(self):\n        {statement}\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def key(rate):
        (tmp_path / helper).write_text(f"RATE = {rate}")
        keys.forget_sources(list(tmp_path.rglob("*.py")))
        return key_of(importlib.import_module("edited.part").Part())

    try:
        assert key(1) == key(1) != key(2)
    finally:
        for name in "edited", "edited.part":
            del sys.modules[name]
