"""Nothing of the user's is removed or replaced, and reading creates nothing."""

import shutil
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from conftest import unpack_stored
from harness import api
from harness.cli import app
from harness.errors import UserError
from harness.storage.files import writing
from harness.storage.keys import key_of
from harness.storage.workspace import Workspace
from harness.tracking.client import Client
from harness_plugins.datasets.demo import Demo


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def put(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    return list(map(Path, paths))


def contents(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.mark.parametrize("workdir", ["project", "absent"])
def test_reading_creates_nothing(workdir, demo_folder):
    put("project/cache/mine/notes.txt", "project/mlflow.db", "project/format")
    before = contents()
    assert not api.leaderboard("demo", workdir).rows
    for words in (
        *("leaderboard dmeo", "compare a b", "compare a b --benchmark demo", "report demo", "ui"),
        *("predict abcdef a.png", "explain abcdef a.png", "export abcdef"),
        *("clean", "clean --dry-run --cache-dir scratch", "bench dmeo", "audit demo --data no"),
    ):
        with pytest.raises(UserError):
            command(*words.split(), "--workdir", workdir)
    assert contents() == before


def test_comparing_files_leaves_no_work_directory(tmp_path):
    Demo(images=40).fetch(Path())
    table = pd.read_csv("labels.csv", dtype=str).query("part == 'test'").drop(columns="part")
    table.to_csv("a.csv", index=False)
    table.assign(id=table.id[::-1].to_numpy()).to_csv("b.csv", index=False)
    before = contents()
    assert api.compare("a.csv", "b.csv", benchmark="demo", data=".").contenders[0].score == 1
    assert contents() == before


def test_reading_adds_no_database_experiment_or_cache(tmp_path):
    Workspace.open("empty")
    api.leaderboard("demo", "empty")
    api.clean("empty", "scratch", dry_run=True)
    assert set(contents()) == {Path("empty"), Path("empty/format")}
    work = unpack_stored(1, tmp_path) / "work"
    assert not api.leaderboard("mured", work).rows
    with suppress(UserError):
        api.report("idrid", workdir=work)
    assert set(Client(Workspace.open(work)).benchmarks().values()) == {"Default", "demo"}


@pytest.mark.parametrize("own", ["cache/mine/a.txt", "data/a.png", "mlflow.db", "format"])
def test_a_folder_that_uses_the_harnesss_names_is_not_taken_over(own):
    put(f"project/{own}")
    before = contents()
    with pytest.raises(UserError, match="not a work directory"):
        api.audit("demo", workdir="project")
    assert contents() == before


def test_clean_removes_only_what_the_harness_wrote(workdir):
    key = key_of("any")
    stores = [f"cache/images/{key}", f"cache/features/{key}"]
    ours = [*(f"{store}/{key}.npy" for store in stores), f"fits/weights/{key}.safetensors"]
    ours += ["cache/ray/tmpab12cd34/log", "fits/weights/.partial-ab12cd34/half"]
    ours = put(*(workdir / name for name in ours))
    ours += [path for path in (workdir / "cache/duplicates").rglob("*") if path.is_file()]
    folders = [workdir, *(p for p in workdir.rglob("*/") if "ab12cd34" not in p.name)]
    theirs = put(*(folder / name for folder in folders for name in ("a.npy", "mine/b.json")))
    theirs += put(workdir / "notes/.partial-ab12cd34/a", workdir / "commands/a.lock")
    theirs += put(f"linked/{key}.npy")
    (workdir / "cache/images" / key_of("link")).symlink_to(Path("linked").resolve())

    assert str(workdir / "cache/mine") in api.clean(workdir, trained=True).foreign
    assert all(path.exists() for path in theirs) and not any(path.exists() for path in ours)
    api.clean(workdir, force=True)
    left = {path for path in theirs if path.exists()}
    spared = (workdir / "cache/commands").rglob("*")
    assert left == {p for p in theirs if not p.is_relative_to(workdir / "cache")} | set(spared)


def test_clean_leaves_what_else_is_in_a_cache_dir(workdir):
    caches = Workspace.open(workdir, Path("scratch")).caches
    theirs = put("scratch/a.txt", caches / "mine/a.txt")
    [ours] = put(caches / "images" / key_of(1) / f"{key_of(2)}.npy")
    assert api.clean(workdir, "scratch").freed == {"images": 4}
    assert all(path.exists() for path in theirs) and not ours.parent.exists()


@pytest.mark.parametrize("added", [False, True])
def test_what_a_dataset_unpacked_goes_whole_or_stays_whole(
    demo_folder, workdir, monkeypatch, added
):
    monkeypatch.setattr(Demo, "unpack", lambda _, data, cache: shutil.copytree(data, cache / "it"))
    api.audit("demo", data=demo_folder, workdir=workdir)
    if added:
        put(workdir / "cache/unpacked/it/notes.txt")
    api.clean(workdir)
    assert len(list(workdir.glob("cache/unpacked/it/*"))) == (162 if added else 0)


def test_nothing_is_created_in_the_data_folder(demo_folder, workdir, monkeypatch):
    data = shutil.copytree(demo_folder, Path("photos").resolve())
    before = contents(data)
    monkeypatch.chdir(data)
    for place in {}, {"workdir": data}, {"workdir": workdir, "cache_dir": data}:
        with pytest.raises(UserError, match="never written to"):
            api.audit("demo", data=data, **place)
    with pytest.raises(UserError, match="never written to"):
        command("init", ".")
    assert contents(data) == before


@pytest.mark.parametrize("name", ["predict", "report", "explain"])
def test_a_command_replaces_only_its_own_unedited_output(tmp_path, demo_folder, name):
    work, image = unpack_stored(1, tmp_path) / "work", demo_folder / "00003.png"
    [out] = put({"predict": "labels.csv", "report": "page.html", "explain": "eye.png"}[name])
    subject = ["demo"] if name == "report" else [tmp_path / "model", image]
    words = name, *subject, "--workdir", work, "--out", out
    with pytest.raises(UserError, match="--force"):
        command(*words)
    assert out.read_text() == "mine"
    assert command(*words, "--force").exit_code == command(*words).exit_code == 0
    out.write_bytes(edited := out.read_bytes() + b"checked")
    with pytest.raises(UserError, match="--force"):
        command(*words)
    assert contents() == {out: edited}


def test_a_link_or_a_file_that_comes_meanwhile_is_not_replaced():
    put("labels.csv")
    Path("link.csv").symlink_to("labels.csv")
    for name in "link.csv", "late.csv":
        with pytest.raises(UserError, match="--force"), writing(Path(name)) as scratch:
            scratch.write_text("ours")
            put("late.csv")
    assert list(contents().values()) == [b"mine"] * 3


def test_a_forced_folder_keeps_the_files_that_it_does_not_have(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.inference.export._onnx", lambda *_: 0.0)
    model = unpack_stored(1, tmp_path) / "model"
    for folder, write in (
        ("fundus-harness-mine", lambda **force: api.new("head", "mine", **force)),
        ("exported", lambda **force: api.export(model, "exported", **force)),
    ):
        notes, readme = put(f"{folder}/notes.txt", f"{folder}/README.md")
        before = contents()
        with pytest.raises(UserError, match="--force"):
            write()
        assert contents() == before
        write(force=True)
        assert notes.read_text() == "mine" != readme.read_text()
        assert not list(Path(folder).glob(".*"))
