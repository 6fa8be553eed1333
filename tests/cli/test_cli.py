"""The command line's contract, in real processes."""

import json
import subprocess
import sys

import pandas as pd
import pytest

from conftest import harness, harness_json
from harness import api, cli
from harness.errors import UserError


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
    assert len({c["kind"] for c in found["components"]}) == 10 and found["broken"] == {}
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


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """The command in this process. Gives its exit status and the document that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["harness", *map(str, arguments), "--json"])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize(
    "arguments, named",
    [
        (["bnech"], "bnech"),
        (["bench"], "BENCHMARK"),
        (["bench", "demo", "--sede", "1"], "--sede"),
        (["bench", "demo", "--seed", "one"], "--seed"),
        (["bench", "murd"], "mured"),
        (["bench", "demo", "--only", ","], "--only"),
        (["bench", "demo", "--only", ""], "--only"),
        (["bench", "demo", "--workdir="], "--workdir"),
        (["bench", "demo", "--data", " "], "--data"),
        (["bench", "demo", "--seed", 10**30], "seed"),
        (["bench", "demo", "--seeds", 10**9], "seeds"),
        (["bench", "demo", "--split", "../up"], "split"),
        (["bench", "demo", "--vary", "head=,"], "vary"),
        (["bench", "demo", "--stall-limit", "0s"], "0s"),
        (["bench", "demo", "--search", "--trials", 10**30], "trials"),
        (["bench", "demo", "--search", "--workers", 10**6], "workers"),
        (["bench", "demo", "--search", "--budget", "nan"], "nan"),
        (["bench", "demo", "--search", "--budget", "9" * 400 + "h"], "at most"),
        (["audit", "demo", "--data", "nowhere"], "nowhere"),
        (["leaderboard", "demo", "--format", "csv"], "either"),
        (["report", "demo"], "no result"),
        (["export", "abcdef"], "no model"),
        (["new", "hat", "mine"], "head"),
        (["init", "nowhere"], "nowhere"),
    ],
)
def test_a_mistake_is_one_json_document_and_creates_nothing(run, tmp_path, arguments, named):
    status, document = run(*arguments)
    assert status == document["exit_code"] == 2 and named in document["error"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "error, status", [(KeyError("x"), 1), (KeyboardInterrupt(), 130), (SystemExit(143), 143)]
)
def test_any_other_ending_is_one_json_document(run, monkeypatch, error, status):
    def fail(**_):
        print("half a thought")
        raise error

    monkeypatch.setattr(api, "plugins", fail)
    found, document = run("plugins")
    assert found == document["exit_code"] == status and document["error"]


@pytest.mark.parametrize("options", [{"workdir": ""}, {"only": [""]}, {"budget": ""}])
def test_an_empty_value_is_a_mistake_in_python_too(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError):
        api.bench("demo", search=True, **options)
    assert not list(tmp_path.iterdir())


def test_a_command_that_writes_a_file_gives_its_path(run, demo_folder):
    assert run("new", "head", "mine") == (0, {"path": "fundus-harness-mine"})
    status, document = run("init", demo_folder, "--out", "mine.toml")
    assert (status, document["path"]) == (0, "mine.toml") and document["findings"]


NOISY = """
import atexit, os, subprocess, sys
from harness_plugins.samplers.uniform import Uniform

class Noisy(Uniform):
    name = "noisy"

print("noise 1")
sys.__stdout__.write("noise 2")
os.write(1, b"noise 3")
subprocess.run([sys.executable, "-c", "print('noise 4')"])
atexit.register(print, "noise 5")
"""


def test_nothing_that_a_plugin_prints_reaches_stdout(demo_folder, workdir, tmp_path):
    (plugin := tmp_path / "noisy.py").write_text(NOISY)
    options = "--data", demo_folder, "--workdir", workdir, "--plugin", plugin, "--json"
    done = harness("audit", "demo", *options)
    assert json.loads(done.stdout)["counts"]["test"] == 40
    assert all(f"noise {number}" in done.stderr for number in range(1, 6))
