import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import layouts
from harness.data.images import read_image
from harness.errors import UserError
from harness.interfaces.dataset import Dataset, Example, Listing
from harness.interfaces.task import Task
from harness.registry import build, registry
from harness_plugins.datasets.fused import Fused
from harness_plugins.datasets.mured import Mured
from layouts import swatches

REAL = Path(__file__).parents[3] / "shared/data"
PUBLIC = ["aptos", "idrid", "jsiec", "messidor2", "mured", "rfmid", "rfmid2"]
GRADES = [0, 1, 2, 3, 4]


def read(spec, folder):
    return build(Dataset, spec).read(folder)


def positives(listing):
    """Each example's labels, joined."""
    labels = np.array(listing.task.labels)
    return ["+".join(labels[np.equal(e.targets, 1)]) for e in listing.examples]


def assert_shows(listing, images):
    for example, (pixels, _) in zip(listing.examples, images, strict=True):
        np.testing.assert_array_equal(read_image(example.path), pixels)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize("kaggle", [False, True])
def test_mured(tmp_path, kaggle):
    images = swatches(["DR", "NORMAL", "OTHER", "MH"])
    layouts.write_mured(tmp_path / layouts.MURED_TOP, images, kaggle)
    listing = read("mured", tmp_path)
    assert [(e.id, e.part, e.source) for e in listing.examples] == [
        ("1", "train", "rfmid"),
        ("im0002", "train", "stare"),
        ("aria_c_3_1", "train", "aria"),
        ("(0004)aria_d_26", "test", "aria"),
    ]
    assert positives(listing) == ["DR", "NORMAL", "OTHER", "MH"]
    assert_shows(listing, images)
    assert [path.name for path in listing.unlisted] == ["im9999.png"]
    assert Mured().unpack(tmp_path, tmp_path / "cache") == tmp_path


def write_zipped_mured(folder, images):
    layouts.write_mured(folder, images)
    (folder / "images.zip").write_bytes(layouts.zipped(folder / "images", "images/"))
    shutil.rmtree(folder / "images")


def test_mured_is_extracted_once_for_each_content(tmp_path, capsys):
    data, cache = tmp_path / "data", tmp_path / "cache"
    for seed, labels in (0, ["DR", "MH"]), (1, ["DR", "MH"]), (1, ["MH", "MH"]):
        images = swatches(labels, seed)
        write_zipped_mured(data, images)
        assert Mured().unpack(data, cache) == Mured().unpack(data, cache)
        assert capsys.readouterr().err.count("Extracting") == 1
        listing = read("mured", Mured().unpack(data, cache))
        assert_shows(listing, images)
        assert positives(listing) == labels
    assert len(list(data.iterdir())) == 3


def test_mureds_archive_is_used_only_if_not_wholly_extracted(tmp_path):
    data, cache = tmp_path / "data", tmp_path / "cache"
    write_zipped_mured(data, swatches(["DR", "MH"]))
    shutil.unpack_archive(data / "images.zip", data)
    assert Mured().unpack(data, cache) == data
    (data / "images/1.png").unlink()
    assert Mured().unpack(data, cache).parent == cache


def test_an_empty_cell_is_unknown_and_an_absent_image_has_no_path(tmp_path):
    layouts.write_mured(tmp_path, swatches(["DR", "MH", "MH"]))
    edit(tmp_path / "train_data.csv", "\n1,1,0,", "\n1,1,,")
    (tmp_path / "images/im0002.png").unlink()
    first, second, _ = read("mured", tmp_path).examples
    np.testing.assert_array_equal(first.targets[:3], [1, np.nan, 0])
    assert second.path is None


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("im0002", "1", "lines 2 and 3 both have the id 1"),
        ("im0002", "", "line 3: ID is empty"),
        ("im0002", "aria_c_3_1", "aria_c_3_1 is in both"),
        (",OTHER", ",REST", "OTHER"),
    ],
)
def test_a_bad_mured_table_is_named(tmp_path, old, new, cause):
    layouts.write_mured(tmp_path, swatches(["DR", "MH", "MH"]))
    edit(tmp_path / "train_data.csv", old, new)
    with pytest.raises(UserError, match=cause) as caught:
        read("mured", tmp_path)
    assert "train_data.csv" in str(caught.value)


def test_a_part_without_rows_is_refused(tmp_path):
    layouts.write_mured(tmp_path, swatches(["DR"]))
    with pytest.raises(UserError, match=r"train_data\.csv has a header but no rows"):
        read("mured", tmp_path)


def test_a_missing_table_or_image_folder_is_named(tmp_path):
    layouts.write_mured(tmp_path, swatches(["DR", "MH"]))
    shutil.rmtree(tmp_path / "images")
    with pytest.raises(UserError, match="no mured images"):
        read("mured", tmp_path)
    (tmp_path / "val_data.csv").unlink()
    with pytest.raises(UserError, match=r"val_data\.csv or test_data\.csv"):
        read("mured", tmp_path)


def test_two_versions_of_a_set_are_not_chosen_between(tmp_path):
    layouts.write_aptos(tmp_path / "old", swatches([0, 1]))
    layouts.write_aptos(tmp_path / "new", swatches([0, 2]))
    with pytest.raises(UserError, match="several different files"):
        read("aptos", tmp_path)


@pytest.mark.parametrize("name", PUBLIC)
def test_an_empty_folder_says_how_to_get_the_set(tmp_path, name):
    with pytest.raises(UserError, match=f"(?s)Found no {name} .*https://.*--data DIR"):
        read(name, tmp_path)


def test_idrid_among_its_other_tasks(tmp_path):
    layouts.write_idrid(tmp_path / "B. Disease Grading", swatches(GRADES))
    other = tmp_path / "C. Localization/1. Original Images/a. Training Set/IDRiD_001.jpg"
    layouts.save(other, swatches([0], seed=1)[0][0])
    listing = read("idrid", tmp_path)
    assert listing.task == Task("ordinal", ("0", "1", "2", "3", "4"))
    assert positives(listing) == list("01234")
    assert [(e.id, e.part, e.path.parent.name) for e in listing.examples[::4]] == [
        ("train/IDRiD_001", "train", "a. Training Set"),
        ("test/IDRiD_001", "test", "b. Testing Set"),
    ]
    assert not listing.unlisted


def test_aptos(tmp_path, monkeypatch):
    images = swatches(GRADES)
    layouts.write_aptos(tmp_path, images)
    layouts.write_rows(tmp_path / "another/train.csv", [("id", "label")])
    monkeypatch.chdir(tmp_path)
    listing = read("aptos", Path())
    assert (listing.examples[1].id, listing.examples[1].part) == ("0000000001e5", None)
    assert positives(listing) == list("01234")
    assert_shows(listing, images)
    assert not listing.unlisted


def test_a_grade_is_0_to_4(tmp_path):
    layouts.write_aptos(tmp_path, swatches(["2.0", "NA"]))
    assert positives(read("aptos", tmp_path)) == ["2", ""]
    layouts.write_aptos(tmp_path, swatches([0, 5]))
    with pytest.raises(UserError, match=r"train\.csv, line 3: diagnosis is '5'"):
        read("aptos", tmp_path)


def test_messidor2(tmp_path):
    layouts.write_messidor2(tmp_path, swatches([0, 1, None, 4]))
    listing = read("messidor2", tmp_path)
    assert positives(listing) == ["0", "1", "", "4"]
    assert np.isnan(listing.examples[2].targets).all()
    assert listing.examples[3].path.name == "IM000003.JPG"
    patients = [example.patient for example in listing.examples]
    assert patients == ["20051020_00000_0100_PP"] * 2 + ["IM000002"] * 2


def test_messidor2s_other_copy_in_its_own_folder_without_pairs(tmp_path, capsys):
    layouts.write_messidor2(tmp_path / "messidor-2", swatches([0, 1, 2]))
    for table in tmp_path.glob("*/*.csv"):
        table.unlink()
    rows = [("id_code", "diagnosis", "adjudicated_dme"), ("IM000002.jpg", 3, 0)]
    layouts.write_rows(tmp_path / "grades/messidor_data.csv", rows)
    listing = read("messidor2", tmp_path)
    assert positives(listing) == ["3"]
    assert listing.examples[0].patient is None
    assert len(listing.unlisted) == 2
    assert "messidor-2.csv" in capsys.readouterr().err


@pytest.mark.parametrize("layout", ["kaggle", "doubled", "official"])
def test_rfmid(tmp_path, layout):
    images = swatches(["DR", None, "MH"])
    layouts.write_rfmid(tmp_path, images, layout)
    listing = read("rfmid", tmp_path)
    assert [e.id for e in listing.examples] == ["train/1", "validation/1", "test/1"]
    assert [e.part for e in listing.examples] == ["train", "validation", "test"]
    assert positives(listing) == ["Disease_Risk+DR", "", "Disease_Risk+MH"]
    assert_shows(listing, images)


def test_rfmid2(tmp_path):
    layouts.write_rfmid2(tmp_path, swatches(["WNL", "ON", "ON", "ON"]))
    listing = read("rfmid2", tmp_path)
    assert listing.task.labels == ("WNL", "ON")
    assert positives(listing) == ["WNL", "ON", "ON", "ON"]
    assert [e.path.relative_to(tmp_path).as_posix() for e in listing.examples] == [
        *("Training_set/1.jpg", "Training_set/2.JPG", "Validation_set/1.jpg", "Test_set/1.jpg")
    ]


@pytest.mark.parametrize("doubled", [False, True])
def test_jsiec(tmp_path, doubled):
    classes = ("0.0.Normal", "0.3.DR1", "3.RAO", "10.0.Possible glaucoma")
    for folder in [tmp_path, tmp_path / "1000images"][: 1 + doubled]:
        layouts.write_jsiec(folder, swatches(classes))
    listing = read("jsiec", tmp_path)
    assert listing.task == Task("multi-class", classes)
    assert sorted(positives(listing)) == sorted(classes)
    assert positives(listing) == [example.path.parent.name for example in listing.examples]
    assert listing.examples[1].id == "0.3.DR1/eye#1..JPG"
    assert {example.part for example in listing.examples} == {None}


@pytest.fixture
def side_by_side(tmp_path):
    layouts.write_aptos(tmp_path / "aptos2019-blindness-detection", swatches(GRADES, 1))
    layouts.write_idrid(tmp_path / "B. Disease Grading", swatches(GRADES, 2))
    layouts.write_messidor2(tmp_path / "Messidor 2", swatches(GRADES[:4], 3))
    layouts.write_mured(tmp_path / "mured", swatches(["DR", "MH"], 4))
    layouts.write_rfmid(tmp_path / "A. RFMiD", swatches(["DR"] * 3, 5), "official")
    layouts.write_rfmid2(tmp_path / "RFMiD2_0", swatches(["WNL"] * 3, 6))
    layouts.write_jsiec(tmp_path / "jsiec", swatches(["0.0.Normal", "3.RAO"], 7))
    return tmp_path


@pytest.mark.parametrize("name", PUBLIC)
def test_a_set_takes_no_image_of_its_neighbours(side_by_side, name):
    listing = read(name, side_by_side)
    paths = [*(example.path for example in listing.examples), *listing.unlisted]
    (home,) = {path.relative_to(side_by_side).parts[0] for path in paths}
    assert listing == read(name, side_by_side / home)


def test_fused(side_by_side):
    stray = side_by_side / "Messidor 2/IMAGES/IM999999.JPG"
    layouts.save(stray, swatches([0])[0][0])
    listing = read({"name": "fused", "sources": ["aptos", "idrid", "messidor2"]}, side_by_side)
    assert positives(listing) == list("01234" + "01234" + "0123")
    assert Counter(e.source for e in listing.examples) == {"aptos": 5, "idrid": 5, "messidor2": 4}
    assert {example.part for example in listing.examples} == {None}
    idrid, messidor = listing.examples[9], listing.examples[-1]
    assert (idrid.id, idrid.patient) == ("idrid/test/IDRiD_001", None)
    assert (messidor.id, messidor.patient) == ("messidor2/IM000003.jpg", "messidor2/IM000002")
    assert listing.unlisted == [stray]


def test_a_held_out_source_is_the_test_part(side_by_side):
    listing = read({"name": "fused", "hold_out": "aptos"}, side_by_side)
    parts = {(example.source, example.part) for example in listing.examples}
    assert parts == {("aptos", "test"), ("idrid", "train"), ("messidor2", "train")}


def test_every_absent_source_is_named(tmp_path):
    layouts.write_idrid(tmp_path, swatches(GRADES))
    with pytest.raises(UserError, match=r"(?s)aptos: .*kaggle.*messidor2: .*adcis") as caught:
        read("fused", tmp_path)
    assert "idrid:" not in str(caught.value)


def test_fused_sources_share_a_task(side_by_side):
    with pytest.raises(UserError, match=r"idrid is ordinal.*mured is multi-label"):
        Fused(sources=["idrid", "mured"]).read(side_by_side)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"sources": []}, "at least 1"),
        ({"sources": "idrid"}, "list of datasets"),
        ({"sources": ["idrid", "idrid"]}, "idrid twice"),
        ({"sources": ["idird"]}, "Did you mean idrid"),
        ({"hold_out": "messidor"}, "Did you mean messidor2"),
        ({"sources": ["idrid"], "hold_out": "idrid"}, "another source"),
    ],
)
def test_bad_fusion_settings(settings, cause):
    with pytest.raises(UserError, match=cause):
        build(Dataset, {"name": "fused", **settings})


class Clinic(Dataset):
    """Someone else's dataset, which takes every image that it is shown."""

    name = "clinic"
    grade: str = "0"

    def read(self, folder):
        task = Task("ordinal", tuple("01234"))
        paths = sorted(folder.rglob("*.png"))
        return Listing(task, [Example(p.stem, p, task.one_hot(self.grade)) for p in paths])


def test_any_dataset_can_be_fused(side_by_side, monkeypatch):
    monkeypatch.setitem(registry().components("dataset"), "clinic", Clinic)
    fused = Fused(sources=["aptos", "clinic", {"name": "clinic", "grade": "3"}])
    assert build(Dataset, fused.spec()) == fused == fused.at("smoke")
    with pytest.raises(UserError, match="Both aptos and clinic list"):
        fused.read(side_by_side)
    for name in "clinic", "clinic-2":
        layouts.save(side_by_side / name / "1.png", swatches([0])[0][0])
    listing = fused.read(side_by_side)
    assert [example.id for example in listing.examples[5:]] == ["clinic/1", "clinic-2/1"]
    assert positives(listing)[5:] == ["0", "3"]


def test_a_fused_source_is_unpacked(tmp_path):
    images = swatches(["DR", "MH"])
    write_zipped_mured(tmp_path / "data/mured", images)
    fused = Fused(sources=["mured"])
    assert_shows(fused.read(fused.unpack(tmp_path / "data", tmp_path / "cache")), images)


@pytest.mark.skipif(not REAL.exists(), reason="needs the real data")
@pytest.mark.parametrize(
    ("name", "parts", "labels", "missing", "unlisted"),
    [
        ("mured", {"train": 1764, "test": 444}, 20, 0, 0),
        ("idrid", {"train": 413, "test": 103}, 5, 0, 0),
        ("rfmid", {"train": 1920, "validation": 640, "test": 640}, 46, 3197, 0),
        ("rfmid2", {"train": 509, "validation": 177, "test": 174}, 51, 6, 6),
    ],
)
def test_real_data(name, parts, labels, missing, unlisted):
    listing = read(name, REAL)
    assert Counter(example.part for example in listing.examples) == parts
    assert len({example.id for example in listing.examples}) == len(listing.examples)
    assert len(listing.task.labels) == labels
    assert sum(example.path is None for example in listing.examples) == missing
    assert len(listing.unlisted) == unlisted
