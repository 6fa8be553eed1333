"""Reviewing results after their data has changed, or without their test part."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from conftest import harness
from harness import api
from harness.errors import UserError
from harness.reporting.sheet import document

BENCHMARK = """
data = "data"
fidelity = "paper"
score = "macro_auc"
defaults = { backbone = "toy-patches", image_size = 32, unfreeze = 0, epochs = 3 }
recipes = { fast = { learning_rate = 0.02 }, slow = { learning_rate = 1e-4 } }
[dataset]
name = "table"
table = "labels.csv"
id = "id"
labels = ["EXUDATES"]
split = { column = "part" }
task = "multi-label"
"""


@pytest.fixture
def clinic(demo_folder, workdir, tmp_path):
    shutil.copytree(demo_folder, tmp_path / "data")
    (path := tmp_path / "clinic.toml").write_text(BENCHMARK)
    return path, pd.read_csv(tmp_path / "data/labels.csv", dtype={"id": str}, index_col="id")


def auc(row, table, ids=None):
    said = pd.read_csv(row.predictions, dtype={"id": str}, index_col="id")["EXUDATES"]
    ids = said.index if ids is None else ids
    return roc_auc_score(table.loc[ids, "EXUDATES"], said[ids])


def test_corrected_labels_mark_old_rows_and_are_used_to_compare(clinic, workdir, tmp_path):
    path, table = clinic
    old = api.bench(path, workdir=workdir).rows
    assert not any(row.outdated for row in api.leaderboard("clinic", workdir).rows)
    table.loc[table.index[3:24:4], "EXUDATES"] ^= 1  # six test images
    table.to_csv(tmp_path / "data/labels.csv")

    def check():
        found = api.compare("fast", "slow", old[0].predictions, workdir=workdir)
        expected = [auc(row, table) for row in (*old, old[0])]
        assert [one.score for one in found.contenders] == pytest.approx(expected)
        assert expected[0] != old[0].test["macro_auc"] and "6 images have changed" in found.notes[0]
        return api.leaderboard("clinic", workdir)

    board = check()
    assert {row.outdated for row in board.rows} == {"the labels of 6 images have changed"}
    assert "Outdated: the labels of 6" in document(board, "markdown")
    api.bench(path, only=["fast"], workdir=workdir)
    shutil.rmtree(tmp_path / "data")  # the newest result then has today's labels
    assert [bool(row.outdated) for row in check().rows] == [False, True, True]


def test_results_from_before_and_after_new_rows_are_compared_on_shared_images(
    clinic, workdir, tmp_path
):
    path, table = clinic
    table[:120].to_csv(tmp_path / "data/labels.csv")
    [fast] = api.bench(path, only=["fast"], workdir=workdir).rows
    table.to_csv(tmp_path / "data/labels.csv")
    [slow] = api.bench(path, only=["slow"], workdir=workdir).rows
    found, shared = api.compare("fast", "slow", workdir=workdir), table.index[3:120:4]
    expected = [auc(row, table, shared) for row in (fast, slow)]
    assert [one.score for one in found.contenders] == pytest.approx(expected)
    assert found.notes[0] == "compared on the 30 test images that they share, of 40"
    for names in ("fast", slow.predictions), (fast.predictions, "slow"):
        found = api.compare(*names, workdir=workdir)
        assert [one.score for one in found.contenders] == pytest.approx(expected)


def test_labels_follow_the_images_and_the_file_that_is_named(clinic, workdir, tmp_path):
    (path, table), data = clinic, tmp_path / "data"
    rows = api.bench(path, workdir=workdir).rows
    renamed = dict(zip(table.index, [*table.index[1:], "00160"], strict=True))
    for old, new in reversed(renamed.items()):
        (data / f"{old}.png").rename(data / f"{new}.png")
    table.rename(index=renamed).to_csv(data / "labels.csv")
    assert not any(row.outdated for row in api.leaderboard("clinic", workdir).rows)

    for old, new in renamed.items():
        (data / f"{new}.png").rename(data / f"{old}.png")
    table.to_csv(data / "labels.csv")
    table.loc[table.index[3:24:4], "EXUDATES"] ^= 1
    table.to_csv(data / "second.csv")
    path.write_text(BENCHMARK.replace("labels.csv", "second.csv"))
    found = api.compare("fast", "slow", benchmark=path, workdir=workdir)
    assert [one.score for one in found.contenders] == pytest.approx([auc(r, table) for r in rows])
    api.bench(path, only=["fast"], workdir=workdir)
    outdated = [bool(row.outdated) for row in api.leaderboard("clinic", workdir).rows]
    assert outdated == [False, True, True]


def test_compare_keeps_to_the_split_that_is_named(clinic, workdir):
    clinic[0].write_text(BENCHMARK.replace('split = { column = "part" }', ""))
    first, _ = (api.bench(clinic[0], split=name, workdir=workdir).rows for name in ("a", "b"))
    found = api.compare("fast", "slow", split="a", workdir=workdir)
    assert [one.run_ids for one in found.contenders] == [[row.run_id] for row in first]
    with pytest.raises(UserError, match="Unknown split 'c'"):
        api.compare("fast", "slow", split="c", workdir=workdir)


def test_runs_without_a_test_score_are_compared_on_validation(clinic, workdir):
    rows = api.bench(clinic[0], validation_only=True, workdir=workdir).rows
    found = api.compare("fast", "slow", workdir=workdir)
    assert found.part == "validation" and not (workdir / "scorings").exists()
    assert [one.score for one in found.contenders] == [r.validation["macro_auc"] for r in rows]
    [tested] = api.bench(clinic[0], only=["slow"], workdir=workdir).rows
    assert (
        api.compare("fast", "slow", workdir=workdir).contenders[1].difference
        == found.contenders[1].difference
    )
    with pytest.raises(UserError, match="fast has no test score"):
        api.compare("fast", tested.predictions, workdir=workdir)


def test_score_names_blank_labels_and_every_result_says_that_patients_are_unknown(
    clinic, workdir, tmp_path
):
    path, table = clinic
    table = table.astype({"EXUDATES": "Int64"})
    table.loc[["00003", "00011"], "EXUDATES"] = np.nan
    table.to_csv(tmp_path / "data/labels.csv")
    fast, _ = api.bench(path, workdir=workdir).rows
    found = api.score(path, fast.predictions, workdir=workdir)
    assert (found.images, found.unlabelled) == (38, ["00003", "00011"])
    shown = harness("score", path, fast.predictions, "--workdir", workdir).stdout
    assert "00003, 00011" in shown
    for text in (
        shown,
        str(api.compare("fast", "slow", workdir=workdir).notes),
        document(api.leaderboard("clinic", workdir), "csv"),
        api.report("clinic", tmp_path / "page.html", workdir=workdir).read_text(),
    ):
        assert "patients are unknown" in text
