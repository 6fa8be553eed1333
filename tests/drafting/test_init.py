import shlex
import tomllib
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from harness.cli.init import init
from harness.errors import UserError
from harness.interfaces.dataset import Dataset
from harness.registry import build

app = typer.Typer()
app.command()(init)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(*names, text=None):
    for name in names:
        path = Path("study", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text or name)


def table(name="labels.csv", image="image", **columns):
    """Twelve images, and columns that repeat the given cells."""
    put(*(f"images/im{row}.jpg" for row in range(12)))
    rows = [[f"im{row}", *(c[row % len(c)] for c in columns.values())] for row in range(12)]
    put(name, text="\n".join("\t".join(row) for row in [[image, *columns], *rows]))


def run(options=""):
    """The dataset's parameters, and what was printed. The file as written must be readable."""
    result = CliRunner().invoke(app, ["study", *shlex.split(options)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    file = tomllib.loads(Path("study.toml").read_text())
    assert build(Dataset, file["dataset"]).read(Path(file["data"])).examples
    return file["dataset"], result.output


PATIENTS = [f"p{row // 2}" for row in range(12)]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"DR": "01", "AMD": "011", "sex": "01"}, {"labels": ["DR", "AMD"], "task": "multi-label"}),
        ({"a": "100", "b": "010", "c": "001"}, {"labels": ["a", "b", "c"], "task": "multi-class"}),
        ({"glaucoma": ["yes", "no"]}, {"label": "glaucoma", "positive": "yes"}),
        ({"dx": ["normal", "AMD"], "age": ["50", "61"]}, {"label": "dx", "positive": "AMD"}),
        ({"dx": ["AMD", "DR", "myopia"]}, {"task": "multi-class"}),
        ({"DR grade": "012"}, {"task": "ordinal", "classes": ["0", "1", "2"]}),
        ({"dx": ["Severe", "No DR", "Mild"]}, {"classes": ["No DR", "Mild", "Severe"]}),
        ({"dx": ["DR|AMD", "DR", ""]}, {"separator": "|", "task": "multi-label"}),
        ({"dx": ["DR, AMD", "DR", "AMD"]}, {"separator": ","}),
        ({"dx": ["wet AMD", "dry AMD", "AMD", "DR"]}, {"task": "multi-class"}),
        ({"DR": "01", "PatientID": PATIENTS, "patient age": "345"}, {"patient": "PatientID"}),
        ({"DR": "01", "set": ["train", "train", "Test"]}, {"split": {"column": "set"}}),
        ({"DR": "01", "site": "AAB"}, {"label": "DR", "source": "site"}),
    ],
)
def test_what_a_table_shows_is_inferred(columns, expected):
    table(**columns)
    dataset, output = run()
    assert dataset.items() >= (expected | {"id": "image", "table": "labels.csv"}).items()
    assert output.endswith("harness bench study.toml --search\n")


@pytest.mark.parametrize(
    ("columns", "answer", "expected"),
    [
        ({"DR grade": "012", "edema risk": "021"}, "--labels 'edema risk'", None),
        ({"DR": "01", "MH": "10", "grade": "012"}, "--labels DR,MH", {"labels": ["DR", "MH"]}),
        ({"type": "123"}, "--task ordinal", {"task": "ordinal"}),
        ({"dx": ["wet", "dry"]}, "--positive wet", {"positive": "wet"}),
        ({"DR": "01", "patient": PATIENTS, "mrn": PATIENTS}, "--patient mrn", {"patient": "mrn"}),
        (
            {"DR": "01", "other": [f"im{11 - row}" for row in range(12)]},
            "--id other",
            {"id": "other"},
        ),
    ],
)
def test_a_question_offers_the_option_that_settles_it(columns, answer, expected):
    table(**columns)
    with pytest.raises(UserError) as asked:
        run()
    assert f"  {answer}" in str(asked.value).splitlines()
    assert not Path("study.toml").exists()
    dataset, _ = run(answer if expected else f"{answer} --task ordinal")
    assert dataset.items() >= (expected or {"label": "edema risk"}).items()


def test_a_stray_word_among_flags_is_named_and_can_be_declared_unknown():
    put(*(f"{row}.jpg" for row in range(2, 22)))
    rows = [f"{row},{row % 2},{'ungradable' if row == 9 else row // 12}" for row in range(2, 22)]
    put("labels.csv", text="\n".join(["id,DR,AMD", *rows]))
    with pytest.raises(UserError, match="line 9, column 'AMD': 'ungradable'"):
        run()
    dataset, output = run("--unknown Ungradable")
    assert dataset["labels"] == ["DR", "AMD"]
    assert "unknown, not negative: 9." in output


def test_several_tables_are_a_question():
    table("first.csv", DR="01")
    table("second.csv", DR="10")
    with pytest.raises(UserError, match=r"--table first\.csv\n  --table second\.csv"):
        run()
    assert run("--table second.csv")[0]["table"] == "second.csv"


def test_a_table_for_each_part_with_names_that_restart():
    put("a. Training/1.jpg", "a. Training/2.jpg", "b. Testing/1.jpg", "b. Testing/2.jpg")
    put("truth/train.csv", "truth/test.csv", text="ID,DR\n1,0\n2,1\n")
    dataset, output = run()
    assert dataset["images"] == {"train": "a. Training", "test": "b. Testing"}
    assert "2 train, 2 test" in output


def test_tables_that_lie_with_their_parts_images():
    put("train/1.jpg", "train/2.jpg", "val/3.jpg")
    put("train/labels.csv", text="ID,DR\n1,0\n2,1\n")
    put("val/labels.csv", text="ID,DR\n2,0\n3,1\n")
    output = run()[1]
    assert "have no image: validation/2" in output
    assert "validation table is the test part" in output


def test_a_split_by_site_or_date():
    table(DR="01", site="AAB", day=["2023-05-01", "2024-05-01"])
    with pytest.raises(UserError, match="--test A\n  --test B"):
        run("--split site")
    assert "8 train, 4 test" in run("--split site --test B")[1]
    assert "6 train, 6 test" in run("--split day --test 2024-01-01 --force")[1]


@pytest.mark.parametrize(
    "text",
    [
        "Left-Fundus,Right-Fundus,DR left,DR right\n1_left.jpg,1_right.jpg,0,1\n",
        "number,DR left,DR right\n1,0,1\n",
    ],
)
def test_a_row_for_each_patient(text):
    put("1_left.jpg", "1_right.jpg")
    put("labels.csv", text=text)
    dataset, output = run()
    assert (dataset["eyes"], dataset["label"]) == (["left", "right"], "DR {eye}")
    assert "no patient column" not in output


def test_labels_that_both_eyes_always_share_are_pointed_out():
    table(patient=PATIENTS, diabetes="1100", drusen="1110")
    (caution,) = [line for line in run()[1].splitlines() if "never" in line]
    assert "diabetes" in caution
    assert "drusen" not in caution


def test_gaps_are_pointed_out():
    table(DR=["0", "1", "0", "1", "0", ""])
    Path("study/images/im0.jpg").rename("study/images/other.jpg")
    output = run()[1]
    assert "no patient column" in output
    assert "1 of 12 rows have no image: im0" in output
    assert "not used: other.jpg" in output
    assert "unknown, not negative: im5, im11" in output


def test_class_folders_under_parts():
    for number, part in enumerate(["train", "val", "test"]):
        put(f"set/{part}/healthy/{number}_OS.png", f"set/{part}/DR/{number + 5}_OD.png")
    dataset, output = run()
    assert dataset.items() >= {"name": "folders", "images": "set", "positive": "DR"}.items()
    assert "2 train, 2 validation, 2 test" in output
    assert "6, from file names" in output


def test_folders_that_are_not_classes_and_tables_that_fit_no_image():
    put("left/1.jpg", "right/2.jpg")
    with pytest.raises(UserError, match="--folders"):
        run()
    Path("study/right/2.jpg").unlink()
    put("labels.csv", text="id,DR\nx,0\ny,1\nz,1\nw,0\n")
    with pytest.raises(UserError, match=r"No column of .*labels\.csv .* such as '1\.jpg'"):
        run()


def test_users_text_survives_in_values_and_comments():
    odd = 'a "b" \\ #\x7f é'
    table(image=odd, DR="01", **{"note\x01": "xy"})
    assert run()[0]["id"] == odd


def test_the_file_is_never_replaced_unasked_and_finds_its_data_from_anywhere():
    table(DR="01")
    before = sorted(Path("study").rglob("*"))
    Path("study.toml").write_text("mine")
    with pytest.raises(UserError, match="--force"):
        run()
    assert Path("study.toml").read_text() == "mine"
    run("--force")
    run("--out other/b.toml")
    data = Path("other", tomllib.loads(Path("other/b.toml").read_text())["data"])
    assert data.samefile("study")
    assert sorted(Path("study").rglob("*")) == before


def test_classes_are_kept_for_a_column_of_lists():
    table(dx=["DR|AMD", "DR", ""])
    assert run("--classes DR,AMD")[0]["classes"] == ["DR", "AMD"]
