"""The command line's contract, in real processes."""

import subprocess
import sys

import pandas as pd
import pytest

from conftest import fetch, harness, harness_json, serving


def test_help_imports_nothing_heavy():
    code = "import sys, harness.cli; print(*{'numpy', 'pydantic', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.parametrize(
    "arguments, named",
    [
        ("bench murd", "Did you mean mured"),
        ("bench demo --budget 1m", "--search"),
        ("bench demo --seeds 0", "seeds"),
        ("bench demo --set epochs", "KEY=VALUE"),
        ("bench demo --fidelity huge", "huge"),
        ("bench demo --search --budget 15", "15m"),
        ("audit mured --data nowhere", "nowhere"),
        ("audit mured --data .", "train_data.csv"),
        ("audit aptos", "--data"),
    ],
)
def test_a_mistake_exits_2_with_a_short_message(tmp_path, arguments, named):
    done = harness(*arguments.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert named in done.stderr and "Traceback" not in done.stderr and len(done.stderr) < 700


def test_plugins_lists_every_kind_with_its_space():
    found = harness_json("plugins")
    heads = {c["name"]: c for c in found["components"] if c["kind"] == "head"}
    assert {"layers", "width", "k"} == set(heads["ievit-dpd"]["space"])
    assert len({c["kind"] for c in found["components"]}) == 9 and found["broken"] == {}
    assert {"mured", "demo", "dr-fusion"} <= set(found["benchmarks"])


def test_a_spreadsheet_reaches_a_leaderboard_in_two_commands(demo_folder, tmp_path):
    (tmp_path / "clinic").mkdir()
    (tmp_path / "clinic" / "photos").symlink_to(demo_folder)
    table = pd.read_csv(demo_folder / "labels.csv", dtype={"id": str})
    sheet = pd.DataFrame(
        {"Image": table.id, "[bold]Haze $x$": table.HAZE, "Exudates (%)": table.EXUDATES}
    )
    sheet.to_excel(tmp_path / "clinic" / "grades.xlsx", index=False)
    assert harness("init", "clinic", "--table", "clinic/grades.xlsx", cwd=tmp_path).returncode == 0
    report = harness_json("bench", "clinic.toml", "--fidelity", "smoke", cwd=tmp_path)
    assert (report["benchmark"], report["protocol"]) == ("clinic", "held-out")
    for row in report["rows"]:
        low, high = row["interval"]["macro_score"]
        assert low <= row["test"]["macro_score"] <= high
        assert list(pd.read_csv(row["predictions"])) == ["id", *sheet.columns[1:]]
    shown = harness("leaderboard", "clinic.toml", cwd=tmp_path).stdout
    assert f"{max(row['test']['macro_score'] for row in report['rows']):.3f}" in shown
    assert "[bold]Haze $x$" in harness("audit", "clinic.toml", cwd=tmp_path).stdout


def test_a_failed_recipe_exits_1_after_the_others_ran(demo_folder, workdir):
    options = "--data", demo_folder, "--workdir", workdir, "--set", "image_size=40"
    done = harness("bench", "demo", "--only", "ievit,densenet121", *options)
    assert done.returncode == 1
    assert "multiple of its patch" in done.stdout and "Traceback" not in done.stderr
    assert done.stderr.index("Estimated time") < done.stderr.index("[1/2]")
    [row] = harness_json("leaderboard", "demo", "--workdir", workdir)["rows"]
    assert (row["name"], row["changes"]) == ("densenet121", ["image_size=40"])


def test_the_ui_serves_the_work_directory_on_loopback(session):
    command = [sys.executable, "-m", "harness", "ui", f"--workdir={session.trainer.workspace.root}"]
    with serving(command) as (server, address):
        answer = fetch(f"{address}/api/2.0/mlflow/experiments/get-by-name?experiment_name=demo")
        assert b"custom_model_development" in answer
        family = [server, *server.children(recursive=True)]
        assert {c.laddr.ip for p in family for c in p.net_connections()} == {"127.0.0.1"}
