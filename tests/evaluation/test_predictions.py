"""A label may have any name, even that of another column."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from harness.errors import UserError
from harness.evaluation.predictions import as_csv, read_predictions, write_predictions
from harness.inference.predict import predict
from harness.inference.thresholds import Rule
from harness.interfaces.task import Task
from harness.results import Row
from harness.training.manifest import Evidence

IDS = ["1", "=b", "id"]
VALUES = np.array([[0.1, 0.2, 0.7], [0.6, 0.3, 0.1], [0.25, 0.5, 0.25]])
LABELS = [
    ("id", "x", "y"),
    ("x", "ID", "id"),
    ("I D", "x", "Image Path"),
    ("image path", "likeliest class", "x"),
    ("decision: x", "x", "decision: x or worse"),
    ("id", "probability: id", "x"),
    ("mild", "Mild", "MILD"),
    ("no dr", "nodr", "no  dr"),
    ("-x", "'-x", "=id"),
]


@pytest.mark.parametrize("labels", LABELS)
def test_stored_predictions_are_read_back(tmp_path, labels):
    write_predictions(path := tmp_path / "p.csv", IDS, task := Task("multi-class", labels), VALUES)
    assert (read_predictions(path, IDS[::-1], task) == VALUES[::-1]).all()


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("more", ["", ",likeliest class,decision: x,image path"])
def test_a_file_with_the_labels_own_names_is_read(tmp_path, labels, more):
    """The first release wrote such files, and other programs do."""
    rows = [",".join([id, *map(str, row)]) for id, row in zip(IDS, VALUES, strict=True)]
    names = ["'" + label if label[0] in "-'=" else label for label in labels]
    lines = [",".join(["id", *names]) + more, *(row + ",1" * more.count(",") for row in rows)]
    (path := tmp_path / "p.csv").write_text("\n".join(lines))
    assert (read_predictions(path, IDS, Task("multi-class", labels)) == VALUES).all()


@pytest.mark.parametrize("kind", ["multi-class", "multi-label", "ordinal"])
@pytest.mark.parametrize("labels", LABELS)
def test_predict_loses_no_column_and_its_table_can_be_scored(tmp_path, labels, kind):
    Evidence(np.eye(3), VALUES, np.arange(3)).save(tmp_path, "validation")
    model = SimpleNamespace(
        task=Task(kind, labels),
        folder=tmp_path,
        manifest=SimpleNamespace(result=Row.model_construct(protocol="held-out")),
        predict=lambda paths: (VALUES, {}),
    )
    found = predict(model, [tmp_path / f"{id}.png" for id in IDS], Rule.parse("f1"))
    rows = json.loads(found.as_json())["rows"]
    assert [list(row.values())[:4] for row in rows] == [
        [id, *row] for id, row in zip(IDS, VALUES.tolist(), strict=True)
    ]
    assert len(rows[0]) == 1 + 3 + model.task.exclusive + len(found.thresholds) + 1
    assert rows[0]["image path"] == str(tmp_path / "1.png")
    (path := tmp_path / "p.csv").write_text(as_csv(found.table))
    assert (read_predictions(path, IDS, model.task) == VALUES).all()


def read(tmp_path, header, labels):
    (path := tmp_path / "p.csv").write_text(f"{header}\n7,0.1,0.2,0.7\n")
    return read_predictions(path, ["7"], Task("multi-class", labels)).tolist()


def test_labels_that_differ_by_case_go_by_name_and_not_by_place(tmp_path):
    assert read(tmp_path, "ID,A,a,B", ("a", "A", "b")) == [[0.2, 0.1, 0.7]]


@pytest.mark.parametrize(
    "header, labels, message",
    [
        ("id,a,a,b", ("a", "A", "b"), "one column for each label"),
        ("id,a,b,a", ("a", "b"), "has 'a', 'a' for 'a'"),
        ("id,AB,aB,c", ("ab", "Ab", "c"), "spelled as that label"),
        ("id,a,b,c", ("id", "a"), "probability: id"),
        ("name,a,b,c", ("a", "b"), "'id'"),
    ],
)
def test_a_column_that_is_missing_or_in_doubt_is_named(tmp_path, header, labels, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, header, labels)
