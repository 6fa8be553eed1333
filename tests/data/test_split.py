import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from harness import api
from harness.benchmark.clock import Clock
from harness.benchmark.setup import load_data
from harness.config.benchmark import load_benchmark
from harness.config.options import Options
from harness.data.split import link, stratify
from harness.errors import UserError
from harness.storage.keys import key_of
from harness.storage.workspace import Workspace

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


class Clinic:
    """A user's own images, with no official parts."""

    def __init__(self, folder, workdir):
        self.folder, self.workdir = folder, workdir
        self.table = pd.read_csv(folder / "labels.csv", dtype=str)
        self.dataset = 'name = "table", table = "labels.csv", id = "id", label = "EXUDATES"'

    def load(self, name="clinic", split="", more=""):
        self.table.to_csv(self.folder / "labels.csv", index=False)
        path = self.workdir.with_name(f"{name}.toml")
        path.write_text(f"dataset = {{ {self.dataset}{more} }}\n[split]\n{split}")
        chosen, workspace = Options(data=self.folder), Workspace.open(self.workdir)
        return load_data(load_benchmark(path), chosen, workspace, Clock(), lenient=False)


@pytest.fixture
def clinic(folder, workdir):
    return Clinic(folder, workdir)


def part(data, name="test"):
    return {Path(data.paths[row]).stem for row in np.flatnonzero(data.parts == name)}


def test_other_shares_keep_the_test_part_and_change_the_validation_part(clinic):
    first = clinic.load()
    assert (len(part(first)), len(part(first, "validation"))) == (32, 24)
    for share, count in (0.3, 48), (0.05, 8):
        found = clinic.load(split=f"validation = {share}")
        assert part(found) == part(first) and len(part(found, "validation")) == count
    assert clinic.load().fingerprint == first.fingerprint
    for share in 0.1, 0.4:
        assert clinic.load(split=f"test = {share}").fingerprint == first.fingerprint


def test_rows_that_join_the_test_part_stay_under_every_name_and_share(clinic):
    whole, clinic.table = clinic.table, clinic.table[:100]
    first = clinic.load()
    clinic.table = whole
    grown = clinic.load("renamed", "validation = 0.3")
    assert part(first) < part(grown)
    assert part(clinic.load()) == part(clinic.load("again", "test = 0.5")) == part(grown)


@pytest.mark.parametrize("name", ["clinic", "renamed"])
def test_the_test_part_outlives_a_new_layout_of_re_encoded_images(clinic, tmp_path, name):
    clinic.table = clinic.table[:60]
    first = clinic.load(split="test = 0.4")
    for id, label in zip(clinic.table.id, clinic.table.HAEMORRHAGES, strict=True):
        (place := tmp_path / "sorted" / label).mkdir(parents=True, exist_ok=True)
        Image.open(clinic.folder / f"{id}.png").save(place / f"{id}.bmp")
    clinic.folder, clinic.dataset = tmp_path / "sorted", 'name = "folders"'
    assert part(clinic.load(name)) == part(first)


def test_a_new_name_deals_a_new_test_part_and_keeps_it(clinic):
    first, second = clinic.load(), clinic.load(split='name = "second"')
    assert len(part(first) & part(second)) < 20 and len(part(second)) == 32
    assert part(clinic.load(split="validation = 0.3")) == part(first)
    options = Options(data=clinic.folder, split="second")
    benchmark = load_benchmark(clinic.workdir.with_name("clinic.toml"))
    found = load_data(benchmark, options, Workspace.open(clinic.workdir), Clock(), lenient=False)
    assert part(found) == part(second)


def test_an_official_test_part_replaces_a_saved_one_only_under_a_new_name(clinic):
    first, column = clinic.load(), ', split = { column = "part" }'
    with pytest.raises(UserError, match="--split NAME"):
        clinic.load(more=column)
    assert part(clinic.load()) == part(first)
    official = clinic.load(split='name = "theirs"', more=column)
    assert part(official) == set(clinic.table.query("part == 'test'").id)
    assert part(clinic.load(split='name = "theirs"')) == part(official)


def test_an_official_validation_part_takes_no_test_image(folder, workdir):
    def load(parts):
        pd.read_csv(folder / "labels.csv", dtype=str).assign(part=parts).to_csv(
            folder / "labels.csv", index=False
        )
        return api.audit("demo", data=folder, workdir=workdir).counts

    saved = load("train")["test"]
    for _ in range(2):
        counts = load(np.resize(["train", "train", "validation"], 160))
        assert counts["test"] == saved and 35 < counts["validation"] < 53


def test_each_split_of_the_last_release_is_kept(clinic, tmp_path):
    then = {}
    for share in 0.15, 0.3:  # it dealt each afresh, and saved it under this name
        alone = Clinic(clinic.folder, shutil.copytree(clinic.workdir, tmp_path / str(share)))
        then[share] = alone.load(split=f"validation = {share}")
    clinic.workdir.joinpath("splits").mkdir()
    for share in then:
        layout = key_of("table", {"validation": share, "test": 0.2}, [""], [])
        name = f"splits/clinic-{layout[:8]}.csv"
        table = pd.read_csv(tmp_path / str(share) / name, dtype=str)
        table[["id", "part", "digest", "path"]].to_csv(clinic.workdir / name, index=False)
    assert part(then[0.15]) != part(then[0.3])
    for share, data in then.items():
        assert clinic.load(split=f"validation = {share}").fingerprint == data.fingerprint
        assert part(clinic.load(split=f"validation = {share + 0.01}")) == part(data)


def test_a_damaged_split_is_never_dealt_again(clinic):
    clinic.load()
    [saved] = clinic.workdir.glob("splits/*.csv")
    saved.write_text("")
    with pytest.raises(UserError, match="damaged"):
        clinic.load(split="validation = 0.3")
