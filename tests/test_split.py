import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from harness import api
from harness.config.benchmark import load_benchmark
from harness.config.options import Options
from harness.data.split import link, stratify
from harness.errors import UserError
from harness.running.clock import Clock
from harness.running.setup import load_data
from harness.workspace import Workspace

SHARES = {"train": 0.7, "validation": 0.1, "test": 0.2}


def random_case(seed, count=600):
    rng = np.random.default_rng(seed)
    labels = rng.random((count, 6)) < [0.5, 0.3, 0.2, 0.1, 0.05, 0.03]
    return labels, link(count, rng.integers(count, size=(count // 5, 2)))


@pytest.mark.parametrize("seed", range(8))
def test_splits_are_complete_grouped_and_stratified(seed):
    labels, groups = random_case(seed)
    parts = np.array(stratify(labels, groups, SHARES, [""] * len(groups)))
    assert set(parts) == set(SHARES)
    assert pd.Series(parts).groupby(groups).nunique().max() == 1
    for part, share in SHARES.items():
        assert (parts == part).mean() == pytest.approx(share, abs=0.01)
        assert labels[parts == part].sum(0) == pytest.approx(share * labels.sum(0), abs=2, rel=0.2)


@pytest.mark.parametrize("seed", range(4))
def test_new_rows_and_new_labels_move_nobody(seed):
    labels, groups = random_case(seed)
    before = stratify(labels[:400], groups[:400], SHARES, [""] * 400)
    after = stratify(labels[::-1], groups, SHARES, before + [""] * 200)
    assert after[:400] == before
    assert pd.Series(after).groupby(groups).nunique().max() == 1


def test_a_label_with_one_example_is_trained_on():
    labels = np.column_stack([np.ones(50), np.arange(50) == 17])
    assert stratify(labels, np.arange(50), SHARES, [""] * 50)[17] == "train"


@pytest.fixture
def folder(demo_folder, tmp_path):
    return shutil.copytree(demo_folder, tmp_path / "data")


def test_a_copy_of_a_test_image_is_dropped_and_the_test_part_kept(folder, workdir):
    shutil.copyfile(folder / "00003.png", folder / "00000.png")
    found = api.audit("demo", data=folder, workdir=workdir)
    assert found.duplicates == [["00000", "00003"]]
    assert found.dropped == ["00000"]
    assert found.counts["test"] == 40 and sum(found.counts.values()) == 160
    assert Image.open(found.contact_sheet).width > 100


def test_the_saved_split_outlives_corrected_labels(folder, workdir):
    api.audit("demo", data=folder, workdir=workdir)
    [saved] = (workdir / "splits").glob("*.csv")
    before, table = saved.read_text(), pd.read_csv(folder / "labels.csv", dtype=str)
    table.iloc[:, 2:] = table.iloc[::-1, 2:].to_numpy()
    table.to_csv(folder / "labels.csv", index=False)
    found = api.audit("demo", data=folder, workdir=workdir)
    held = pd.read_csv(saved, dtype=str).query("part == 'validation'")["id"]
    assert saved.read_text() == before
    assert found.labels["HAZE"]["validation"] == table.set_index("id").HAZE[held].astype(int).sum()


def test_an_unreadable_image_is_listed_by_the_audit_and_stops_training(folder, workdir):
    (folder / "00005.png").write_bytes((folder / "00005.png").read_bytes()[:300])
    assert api.audit("demo", data=folder, workdir=workdir).unreadable == ["00005"]
    with pytest.raises(UserError, match=r"00005\.png"):
        api.bench("demo", data=folder, workdir=workdir)
    assert not (workdir / "cache" / "fits").exists()


def test_a_saved_split_follows_images_and_not_their_names(folder, workdir, tmp_path):
    def held_out(data):
        options = Options(data=data, workdir=workdir)
        found = load_data(
            load_benchmark("demo"), options, Workspace.open(workdir), Clock(), lenient=False
        )
        return {found.digests[row] for row in found.rows("validation")}

    before, table = held_out(folder), pd.read_csv(folder / "labels.csv", dtype=str)
    renamed = tmp_path / "renamed"
    renamed.mkdir()
    for old, new in zip(table.id, table.id[::-1], strict=True):
        shutil.copyfile(folder / f"{old}.png", renamed / f"{new}.png")
    table.assign(id=table.id[::-1].to_numpy()).to_csv(renamed / "labels.csv", index=False)
    assert held_out(renamed) == before
