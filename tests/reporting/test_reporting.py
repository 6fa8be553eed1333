"""The leaderboard, comparisons, cross-validation and the report."""

import io
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scipy import stats

from conftest import harness
from harness import api
from harness.errors import UserError
from harness.reporting.sheet import document, sheets
from harness.reporting.statistics import Sample, differences
from harness.results import Report

LABEL = "=<b>$x_1$ & 50%|"
BENCHMARK = f"""
data = "data"
fidelity = "paper"
defaults = {{ backbone = "toy-patches", image_size = 32, unfreeze = 0, learning_rate = 0.02 }}
[dataset]
name = "table"
table = "labels.csv"
id = "id"
labels = ["EXUDATES", "HAEMORRHAGES", "{LABEL}"]
split = {{ column = "part" }}
task = "multi-label"
[recipes]
good = {{ published = {{ macro_score = 0.99 }} }}
"{LABEL}" = {{ head = "attention" }}
blind = {{ preprocess = ["toy-blank"], epochs = 1 }}
"""


@pytest.fixture(scope="module")
def clinic(session, demo_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    shutil.copytree(demo_folder, folder / "data")
    shutil.copytree(session.trainer.workspace.cache("duplicates"), folder / "w/cache/duplicates")
    table = pd.read_csv(demo_folder / "labels.csv", dtype=str).rename(columns={"HAZE": LABEL})
    table = table.assign(camera=np.resize(["<i>old", "new", "new"], 160), age=np.arange(160) // 2)
    table.to_csv(folder / "data/labels.csv", index=False)
    (path := folder / "clinic.toml").write_text(BENCHMARK)
    rows = api.bench(path, workdir=folder / "w").rows
    api.bench(path, only=["good"], seed=1, workdir=folder / "w")
    return path, folder / "w", {row.name: row for row in rows}


def test_without_patient_noise_a_difference_is_welchs_test():
    a, b, still = np.array([0.8, 0.82, 0.85]), np.array([0.7, 0.79]), np.zeros(9)
    [found], expected = (
        differences([(Sample(a, still, 0), Sample(b, still, 0))]),
        stats.ttest_ind(a, b, equal_var=False),
    )
    assert found.p_value == pytest.approx(expected.pvalue)
    assert found.interval == pytest.approx(tuple(expected.confidence_interval()))


def test_p_values_follow_holm():
    noise = np.tile([-1e-5, 1e-5], 500_000)
    zero = Sample(np.zeros(1), 0 * noise, 0)
    found = differences([(Sample(np.array([z / 100]), noise, 0), zero) for z in (2.0, 3.0, 2.1)])
    plain = 2 * stats.norm.sf([2.0, 3.0, 2.1])
    expected = [2 * plain[2], 3 * plain[1], 2 * plain[2]]
    assert [one.p_value for one in found] == pytest.approx(expected, rel=1e-3)
    assert [one.tie for one in found] == [True, False, True]


def test_the_leaderboard_pairs_each_row_with_the_leader(clinic):
    leader, *others = api.leaderboard("clinic", clinic[1]).rows
    assert leader.from_leader is None and leader.parameters > 0
    for row in others:
        gap = row.test["macro_score"] - leader.test["macro_score"]
        assert row.from_leader.value == pytest.approx(gap)
    assert {row.name: row.from_leader.tie for row in others}["blind"] is False
    assert others[0].from_leader.tie
    shown = harness("leaderboard", "clinic", "--workdir", clinic[1]).stdout
    assert max(map(len, shown.splitlines())) <= 80 and "…" not in shown and "0.990" in shown


def test_names_stay_text_in_every_format(clinic):
    board = api.leaderboard("clinic", clinic[1])
    assert r"=\<b\>\$x\_1\$ \& 50%\|" in document(board, "markdown")
    assert r"=\textless{}b\textgreater{}\$x\_1\$ \& 50\%\textbar{}" in document(board, "latex")
    table = pd.read_csv(io.StringIO(document(board, "csv")))
    assert f"'{LABEL}" in set(table["name"]) and table["difference"].max() <= 0
    assert f",'{LABEL}\n" in Path(clinic[2]["good"].predictions).read_text()


def test_compare_takes_recipes_runs_and_files(clinic):
    _, workdir, rows = clinic
    good, blind = api.compare("good", "blind", workdir=workdir).contenders
    assert (good.seeds, blind.seeds) == (2, 1) and blind.difference.interval[0] > 0
    runs = api.compare(rows["good"].run_id[:8], rows["blind"].run_id, workdir=workdir)
    mixed = api.compare(rows["good"].predictions, "blind", workdir=workdir)
    files = api.compare(*(rows[n].predictions for n in ("good", "blind")), workdir=workdir)
    assert len({found.contenders[1].difference.p_value for found in (runs, mixed, files)}) == 1
    same = api.compare(rows["blind"].predictions, "blind", workdir=workdir).contenders[1]
    assert (same.difference.value, same.difference.p_value) == (0, 1)
    with pytest.raises(UserError, match="Did you mean good"):
        api.compare("god", "blind", workdir=workdir)


def test_folds_cover_the_development_images_once_and_leave_the_test_part(clinic, workdir):
    rows = api.bench(clinic[0], only=["good", "blind"], folds=3, workdir=workdir).rows
    held = [id for row in rows[:3] for id in pd.read_csv(row.predictions, dtype=str)["id"]]
    assert sorted(held) == [f"{n:05}" for n in range(160) if n % 4 != 3]
    found = api.compare("good", rows[3].run_id, workdir=workdir)
    scores = [row.test["macro_score"] for row in rows]
    assert found.folds == 3
    assert found.contenders[1].difference.value == pytest.approx(
        np.mean(scores[:3]) - np.mean(scores[3:])
    )
    [whole] = api.bench(clinic[0], only=[LABEL], workdir=workdir).rows
    board = api.leaderboard("clinic", workdir)
    assert board.rows[0].run_id == whole.run_id and board.over_seeds[0].folds == 3
    with pytest.raises(UserError, match="same images"):
        api.compare("good", LABEL, workdir=workdir)


def test_the_report_is_self_contained_and_names_no_patient(clinic, tmp_path):
    options = {"by": ["camera", "age"], "workdir": clinic[1]}
    html = api.report("clinic", tmp_path / "plain.html", **options).read_text()
    page = BeautifulSoup(html, "html.parser")
    assert all(image["src"].startswith("data:image/png") for image in page("img"))
    assert not page(["script", "link", "b", "i"]) and LABEL in page.text and "<i>old" in page.text
    assert not re.search(r"\b00\d{3}\b", page.text) and str(clinic[0].parent) not in html
    assert re.search(r"scored 4\s+times", page.text)
    ages = next(table for table in page("table") if table.th.text == "age")
    assert [row("td")[1].text for row in ages("tr")[1:]] == ["10"] * 4

    html = api.report("clinic", tmp_path / "full.html", patient_data=True, **options).read_text()
    assert "data:image/jpeg" in html and re.search(r"<b>00\d{3}</b>", html)
    with pytest.raises(UserError, match="at least 6 characters"):
        api.report(
            "clinic", tmp_path / "x.html", run=clinic[2]["good"].run_id[0], workdir=clinic[1]
        )
    with pytest.raises(UserError, match="Did you mean camera"):
        api.report("clinic", tmp_path / "x.html", by=["camra"], workdir=clinic[1])


def test_means_keep_protocols_apart_and_take_the_newest_repeat(clinic):
    def row(score, seed, when, **changes):
        changes |= {"test": {"macro_score": score}, "seed": seed, "logged_at": when}
        return clinic[2]["good"].model_copy(update=changes | {"run_id": str(when)})

    rows = [row(0.9, 0, 1), row(0.7, 0, 3), row(0.7, 1, 4), row(0.5, 1, 2)]
    rows += [row(0.99, seed, 5 + seed, protocol="published") for seed in range(2)]
    _, honest, _, leaky = sheets(Report(benchmark="clinic", protocol="held-out", rows=rows))
    assert [cells[-1] for cells in honest.cells] == ["0.700 ± 0.000"]
    assert "published" in leaky.title and "inflated" in leaky.notes[0]


@pytest.mark.parametrize(
    "options, named",
    [
        ({"vary": {"dataset.images": [50, 60]}}, "one dataset"),
        ({"vary": {"layer_decay": [0.8, 0.9]}}, "--trials 20"),
        ({"vary": {"head": ["linear"]}, "budget": "5m"}, "no --budget"),
    ],
)
def test_a_comparison_that_could_not_be_fair_is_refused(workdir, options, named):
    with pytest.raises(UserError, match=named):
        api.bench("demo", workdir=workdir, **options)
