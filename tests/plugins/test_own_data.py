import re
from datetime import date
from math import isnan

import pytest

from harness.errors import UserError
from harness.interfaces.dataset import Dataset
from harness.registry import build

CLINIC = """\
image,grade,DR,AMD,findings,kind,patient,site,day,quality
a,0,0,1,AMD,normal,p1,York,2023-01-05,good
b,2,1,1,DR; AMD,Glaucoma,P1,York,2023-06-01,good
c,10,1,,DR,glaucoma.,p2,Hull,2024-02-01,poor
d,,,0,,,p3,Leeds,2024-03-01,good
"""


def touch(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def classes(listing):
    """Each example's labels, with a question mark after those that are unknown."""
    return [
        " ".join(
            label + "?" * isnan(target)
            for label, target in zip(listing.task.labels, example.targets, strict=True)
            if target != 0
        )
        for example in listing.examples
    ]


def parts(listing):
    return [example.part for example in listing.examples]


@pytest.fixture
def read(tmp_path):
    def read(text=CLINIC, files=("a.jpg", "b.JPG", "c.png", "d.jpg"), **parameters):
        touch(tmp_path, files)
        (tmp_path / "labels.csv").write_text(text)
        spec = {"name": "table", "table": "labels.csv", "id": "image"} | parameters
        dataset = build(Dataset, spec)
        assert build(Dataset, dataset.spec()) == dataset
        return dataset.read(tmp_path)

    return read


def test_flag_columns_keep_unknowns_and_the_other_columns(read):
    listing = read(task="multi-label", labels=["dr", "AMD"], patient="patient", source="site")
    assert classes(listing) == ["AMD", "dr AMD", "dr AMD?", "dr?"]
    assert [example.patient for example in listing.examples] == ["P1", "P1", "p2", "p3"]
    third = listing.examples[2]
    assert (third.path.name, third.source, third.metadata["quality"]) == ("c.png", "Hull", "poor")
    assert parts(listing) == [None] * 4


def test_a_list_of_labels(read):
    listing = read(task="multi-label", label="findings", separator=";")
    assert classes(listing) == ["AMD", "AMD DR", "DR", "AMD? DR?"]


def test_grades_go_in_numeric_order_and_may_list_absent_ones(read):
    assert read(task="ordinal", label="grade").task.labels == ("0", "2", "10")
    listing = read(task="ordinal", label="grade", classes=[0, 1, 2], unknown=10)
    assert classes(listing) == ["0", "2", "0? 1? 2?", "0? 1? 2?"]


def test_recoding_by_threshold(read):
    listing = read(label="grade", recode={"refer": ">=2", "stay": "<2"})
    assert listing.task.labels == ("stay", "refer")
    assert classes(listing) == ["stay", "refer", "refer", "stay? refer?"]


def test_a_merged_label_is_negative_only_if_all_its_members_are(read):
    listing = read(task="multi-label", labels=["DR", "AMD"], recode={"any": ["DR", "AMD"]})
    assert classes(listing) == ["any", "any", "any", "any?"]


@pytest.mark.parametrize("positive", ["normal", "Glaucoma"])
def test_the_positive_class_comes_second(read, positive):
    listing = read(label="kind", positive=positive)
    assert listing.task.labels[1] == positive
    assert classes(listing)[:3] == ["normal", "Glaucoma", "Glaucoma"]


def test_one_hot_columns(read):
    listing = read("image,x,y,z\na,1,0,0\nb,,1,\nc,0,,0\n", labels=["x", "y", "z"])
    assert classes(listing) == ["x", "y", "x? y? z?"]


def test_filtered_rows_do_not_leave_their_images_unlisted(read):
    files = ["a.jpg", "b.jpg", "c.jpg", "d.jpg", "extra.jpg"]
    listing = read(
        files=files, label="DR", keep={"quality": "good"}, drop={"grade": ""}, classes=[0, 1]
    )
    assert [example.id for example in listing.examples] == ["a", "b"]
    assert [path.name for path in listing.unlisted] == ["extra.jpg"]


def test_rows_without_images_stay_so_that_the_audit_counts_them(read):
    files = ["a.jpg", "b.jpg"]
    assert [e.id for e in read(files=files, label="DR").examples if not e.path] == ["c", "d"]


def test_the_patient_from_the_file_name(read):
    listing = read("image,DR\nx/7_l,0\nx/8_r,1\n", (), label="DR", patient_pattern=r"^(\d+)_")
    assert [example.patient for example in listing.examples] == ["7", "8"]


def test_a_row_for_each_patient(read):
    text = "Left image,Right image,left DR,right DR,AMD\na,b,0,1,1\n,c,,0,0\n"
    listing = read(
        text,
        task="multi-label",
        id="{eye} image",
        eyes=["left", "right"],
        labels=["{eye} DR", "AMD"],
    )
    found = [(e.id, e.patient, e.metadata["eye"]) for e in listing.examples]
    assert found == [("a", "a", "left"), ("b", "a", "right"), ("c", "c", "right")]
    assert classes(listing) == ["AMD", "DR AMD", ""]


def test_file_names_made_from_the_patient_and_the_eye(read):
    wide = {"id": "n", "file": "{id}_{eye}", "eyes": ["OS", "OD"], "label": "DR {eye}"}
    listing = read("n,DR OS,DR OD\n7,0,1\n", ["7_OS.jpg", "7_OD.jpg"], patient="n", **wide)
    assert [(e.path.name, e.patient) for e in listing.examples] == [
        ("7_OS.jpg", "7"),
        ("7_OD.jpg", "7"),
    ]
    assert classes(listing) == ["0", "1"]


@pytest.mark.parametrize(
    "split",
    [
        {"column": "site", "test": "leeds", "validation": ["Hull"]},
        {"column": "day", "test_from": date(2024, 3, 1), "validation_from": date(2024, 1, 1)},
    ],
)
def test_a_split_by_site_or_date(read, split):
    assert parts(read(label="DR", split=split)) == ["train", "train", "validation", "test"]


def test_a_validation_part_without_a_test_part_is_the_test_part(read):
    listing = read("image,DR,set\na,0,Training\nb,1,val\n", label="DR", split={"column": "set"})
    assert parts(listing) == ["train", "test"]


def test_dates_are_read_only_if_they_have_one_reading(read):
    text = "image,DR,day\na,0,02/01/2024\nb,1,01/03/2024\n"
    split = {"column": "day", "test_from": date(2024, 2, 1)}
    with pytest.raises(UserError, match=r"line 2.*could be 2024-01-02 or 2024-02-01"):
        read(text, label="DR", split=split)
    american = read(text, label="DR", split=split | {"date_format": "%m/%d/%Y"})
    assert parts(american) == ["test", "train"]
    settled = read(text + "c,0,13/01/2024 09:30\n", label="DR", split=split)
    assert parts(settled) == ["train", "test", "train"]


def test_a_table_and_a_folder_for_each_part(read, tmp_path):
    (tmp_path / "test.csv").write_text("IMAGE,dr\n1,1\n")
    listing = read(
        "image,DR\n1,0\n",
        ["x/1.jpg", "y/1.jpg"],
        label="DR",
        table={"train": "labels.csv", "test": "test.csv"},
        images={"train": "x", "test": "y"},
    )
    found = [(e.id, e.part, e.path.parent.name) for e in listing.examples]
    assert found == [("train/1", "train", "x"), ("test/1", "test", "y")]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"text": "image,DR\na,0\nb,1\na.jpg,1\n"}, r"two rows: .*line 2 and .*line 4"),
        ({"text": "image,DR\na,0\n,1\n"}, "line 3: column 'image' is empty"),
        ({"text": "image,DR\na,0\nb,0\n"}, "nothing to tell apart"),
        ({"text": "image,DR\na,\n"}, "Every label in DR is unknown"),
        ({"text": "image;DR;n\na;0;1.234\nb;1;0,5\n", "keep": {"n": ">5"}}, "'1.234' may have"),
        ({"label": "kind"}, "Set `positive`"),
        ({"label": "site", "task": "ordinal"}, "List them in `classes`"),
        ({"label": "grade", "classes": [0, 2]}, "line 4: '10' is not one of the classes"),
        ({"label": "grade", "recode": {"x": ">=2", "y": "<=2"}}, "'2' becomes both"),
        ({"label": "grade", "recode": {"x": ">20"}}, "nothing in 0, 2, 10 becomes 'x'"),
        ({"label": "kind", "recode": {"x": ">1"}}, "line 3, column 'kind'.*not a number"),
        ({"label": None, "labels": ["DR", "AMD"]}, "line 3: an image has one class"),
        ({"label": None, "labels": ["grade"]}, "line 3, column 'grade': '2'"),
        ({"labels": ["AMD"]}, "either `label` or `labels`"),
        ({"keep": {"quality": "god"}}, "Did you mean good"),
        ({"text": 'image,DR,n\na,0,"1,234"\n', "keep": {"n": ">5"}}, "decimals or thousands"),
        ({"patient_pattern": r"(\d+)"}, "finds no patient in 'a'"),
        ({"patient_pattern": "("}, "patient_pattern"),
        ({"split": {"column": "site"}}, "line 2, column 'site': 'York' is not train"),
        ({"split": {"column": "grade", "test": 2}}, "line 5.*in no part"),
        ({"split": {"column": "day", "test_from": "2030-01-01"}}, "no row in the test part"),
        ({"images": "photos"}, "photos does not exist"),
    ],
)
def test_mistakes_are_named(read, parameters, message):
    with pytest.raises(UserError, match=message):
        read(**{"label": "DR"} | parameters)


def test_class_folders_under_parts(tmp_path):
    names = ["Train/ill/1.jpg", "Train/well/x/2.jpg", "Train/odd/3.jpg", "test/ill/1.jpg"]
    touch(tmp_path, [*names, "test/loose.jpg", "Train/ill/.hidden.jpg"])
    listing = build(Dataset, {"name": "folders", "positive": "ill", "drop": "odd"}).read(tmp_path)
    assert [example.id for example in listing.examples] == [names[0], "x/2.jpg", names[3]]
    assert (classes(listing), parts(listing)) == (
        ["ill", "well", "ill"],
        ["train", "train", "test"],
    )
    assert [path.name for path in listing.unlisted] == ["loose.jpg"]


def test_an_image_keeps_its_id_in_another_class_folder(tmp_path):
    touch(tmp_path, ["0/7_a.jpg", "0/8_a.jpg", "1/9_a.jpg"])
    dataset = build(Dataset, {"name": "folders", "patient_pattern": re.compile(r"\d+")})
    before = [(example.id, example.patient) for example in dataset.read(tmp_path).examples]
    (tmp_path / "0/8_a.jpg").rename(tmp_path / "1/8_a.jpg")
    listing = dataset.read(tmp_path)
    assert [(example.id, example.patient) for example in listing.examples] == before
    assert classes(listing) == ["0", "1", "1"]
