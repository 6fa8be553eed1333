"""Trials that go wrong, full disks, damaged files, edited inputs, and commands side by side."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from PIL import Image

import toys
from conftest import harness, isolation, mounting, recipe
from harness import api
from harness.errors import UserError
from harness.execution.jobs import TrainJob
from harness.search.history import Proposal
from harness.storage.files import needing_room
from harness.storage.workspace import Workspace
from playing import stored_history
from searching import GATED, bench, finish, of_stage, runs, search

CAUSES = {
    "spoils-the-gpu": "device-side assert",
    "raises": "ValueError: a slip of the pen",
    "wants-a-petabyte": "MemoryError",
    "diverges": "not finite",
    "hangs": "hung for 8 s in Hangs.fault",
    "is-killed": "out of memory",
    "hangs-deaf": "hung in native code",
}
TOY = {"only": ["densenet121"], "settings": {"backbone": "toy-patches", "image_size": 32}}


@pytest.mark.parametrize(
    "heads", [list(CAUSES)[:-1], pytest.param(list(CAUSES)[-1:], marks=pytest.mark.slow)]
)
def test_a_faulty_trial_fails_with_its_cause_and_never_wins(demo_folder, workdir, heads):
    options = "--set", f"head=gated,{','.join(heads)}", "--trials", 1 + len(heads)
    row, _ = search(demo_folder, workdir, *GATED, *options, "--stall-limit", "8s", "--workers", 1)
    assert row["status"] == "finished" and row["title"].startswith("gated on")
    _, *faulty = of_stage(workdir, "heads")
    assert [run.data.params["head"] for run in faulty] == heads
    for run in faulty:
        assert run.info.status == "FAILED"
        assert CAUSES[run.data.params["head"]] in run.data.tags["harness.error"]


def test_running_out_of_device_memory_lowers_the_micro_batch_only(trainer, monkeypatch):
    chosen = recipe(batch_size=16, keep="last")
    expected = trainer.fits.weights(trainer.fit(chosen.but(micro_batch=4), 0))
    forward, most = toys.PatchNetwork.forward, 5

    def cramped(self, images):
        if self.training and len(images) > most:
            raise torch.OutOfMemoryError
        return forward(self, images)

    monkeypatch.setattr(toys.PatchNetwork, "forward", cramped)
    fit = trainer.fit(chosen, 0)
    assert fit.micro_batch == 4
    assert all(torch.equal(expected[k], v) for k, v in trainer.fits.weights(fit).items())
    most = 0
    with pytest.raises(torch.OutOfMemoryError):
        trainer.fit(chosen, 1)


GROWING_DISK = """
import json, subprocess, sys
from harness import api
from harness.errors import UserError

disk, kilobytes, options = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "tmpfs", disk], check=True)
for refusals in range(60):
    try:
        [row] = api.bench("demo", workdir=disk, **options).rows
        break
    except UserError as error:
        assert "The disk is full" in str(error), error
        size = f"remount,size={(refusals + 1) * kilobytes}k"
        subprocess.run(["mount", "-o", size, disk], check=True)
assert row.status == "finished", row.error
assert [one.run_id for one in api.leaderboard("demo", disk).rows] == [row.run_id]
api.predict(row.run_id, f"{options['data']}/00003.png", workdir=disk, plugins=options["plugins"])
print(json.dumps([refusals, open(row.predictions).read()]))
"""


@pytest.mark.parametrize(
    "kilobytes, with_caches, more",
    [
        (130, False, {"only": ["densenet121"]}),
        pytest.param(400, True, {"only": ["densenet121"]}, marks=pytest.mark.slow),
        pytest.param(
            150, False, {"search": True, "trials": 4, "workers": 1}, marks=pytest.mark.slow
        ),
    ],
)
def test_a_full_disk_is_named_wherever_it_strikes(
    demo_folder, tmp_path, kilobytes, with_caches, more, loose_files, without_ray
):
    settings = {"backbone": "small", "head": "gated", "image_size": 32}
    options = {"data": str(demo_folder), "plugins": [str(GATED[1])], "settings": settings, **more}
    options["cache_dir"] = None if with_caches else str(tmp_path / "cache")
    (disk := tmp_path / "disk").mkdir()
    command = [sys.executable, "-c", GROWING_DISK, disk, str(kilobytes), json.dumps(options)]
    done = subprocess.run([*isolation(), *mounting(), *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    refusals, cramped = json.loads(done.stdout)
    [roomy] = api.bench("demo", workdir=tmp_path / "roomy", **options).rows
    assert refusals > 5 and cramped == Path(roomy.predictions).read_text()


TOO_LARGE = """
import subprocess, sys
from pathlib import Path
import numpy as np, pytest
from safetensors.numpy import save_file
from harness.errors import FatalError
from harness.storage.files import atomic

subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", sys.argv[1]], check=True)
for megabytes in 2, 32:  # numpy reserves the room for a large array first
    for save in np.save, lambda path, array: save_file({"a": array}, path):
        with pytest.raises(FatalError, match="disk is full"):
            with atomic(Path(sys.argv[1], "a.npy")) as path:
                save(path, np.ones(megabytes * 2**20, np.uint8))
"""


def test_a_file_too_large_for_the_room_left_is_a_full_disk(tmp_path):
    command = [*isolation(), *mounting(), sys.executable, "-c", TOO_LARGE, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize(
    "error",
    [
        ValueError("8 layers requested and 4 found"),
        RuntimeError("the optic disk is full of drusen"),
        FileNotFoundError(2, "No such file", "No space left.png"),
    ],
)
def test_other_errors_are_not_taken_for_a_full_disk(tmp_path, error):
    with pytest.raises(type(error)), needing_room(tmp_path):
        raise error


@pytest.mark.parametrize("kept", [0, 0.5])
def test_every_truncated_cache_file_is_made_again(demo_folder, workdir, kept):
    options = {"data": demo_folder, "workdir": workdir, "only": ["densenet121"]}
    settings = TOY["settings"] | {"unfreeze": 0}
    [first] = api.bench("demo", settings=settings, validation_only=True, **options).rows
    stored = [p for name in ("cache", "fits") for p in (workdir / name).rglob("*") if p.is_file()]
    assert {path.suffix for path in stored} == {".npy", ".json", ".safetensors"}
    for path in stored:
        os.truncate(path, int(kept * path.stat().st_size))
    [second] = api.bench("demo", settings=settings, **options).rows
    assert second.run_id != first.run_id and second.validation == first.validation


def test_truncated_weights_are_trained_again(trainer):
    predictions = trainer.predict(fit := trainer.fit(recipe(), 0), "test")
    for path in trainer.workspace.fits.glob("[wp]*/*"):
        os.truncate(path, 200)
    assert (trainer.predict(fit, "test") == predictions).all()


def test_a_journal_cut_anywhere_opens_and_goes_on(tmp_path):
    def ask(history):
        def propose(trial):
            return TrainJob(recipe=recipe(), seed=trial.suggest_int("seed", 0, 99))

        history.tell(history.ask(Proposal("heads", propose, {"seed": len(history.trials)})))

    history = stored_history(path := tmp_path / "journal.log")
    for _ in range(3):
        ask(history)
    whole = path.read_bytes()
    for end in np.random.default_rng(0).integers(len(whole), size=25):
        path.write_bytes(whole[:end])
        ask(stored_history(path))
        seeds = [trial.job.seed for trial in stored_history(path).trials]
        assert seeds == list(range(len(seeds))) and seeds


def test_no_edit_gets_a_stale_result(demo_folder, workdir, tmp_path):
    data = shutil.copytree(demo_folder, tmp_path / "data")

    def predictions(workdir, **more):
        settings = TOY["settings"] | {"unfreeze": 0} | more
        [row] = api.bench("demo", data=data, workdir=workdir, **TOY | {"settings": settings}).rows
        return Path(row.predictions).read_text()

    def edit_image(name):
        before = (path := data / name).stat()
        Image.open(path).rotate(45).point(lambda value: value // 2).save(path)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def edit_labels():
        table = pd.read_csv(data / "labels.csv", dtype=str)
        table.loc[:5, "HAZE"] = "1"
        table.to_csv(data / "labels.csv", index=False)

    seen = [predictions(workdir)]
    for edit in lambda: edit_image("00003.png"), lambda: edit_image("00000.png"), edit_labels:
        edit()
        seen.append(predictions(workdir))
    seen += [predictions(workdir, preprocess=steps) for steps in (["clahe"], ["clahe", "denoise"])]
    assert len(set(seen)) == len(seen)
    shutil.copytree(workdir / "splits", Workspace.open(tmp_path / "fresh").splits)
    assert predictions(tmp_path / "fresh") == seen[3]


@pytest.mark.slow
def test_commands_side_by_side_all_finish_and_log_nothing_twice(demo_folder, tmp_path):
    workdir, table = tmp_path / "work", ("--only", "densenet121", "--seeds", 2)
    searches = [("--search", "--trials", 3, "--workers", 1, "--seed", seed) for seed in (0, 1)]
    commands = [bench(demo_folder, workdir, *GATED, *own) for own in (*searches, table, table)]
    lines = [f"{shlex.join(one)} > {tmp_path}/{n}.json & p{n}=$!" for n, one in enumerate(commands)]
    finish(["sh", "-ec", "\n".join([*lines, *(f"wait $p{n}" for n in range(4))])])
    reports = [json.loads((tmp_path / f"{n}.json").read_text()) for n in range(4)]
    assert reports[2] == reports[3]
    assert [run.info.status for run in runs(workdir, "result")] == ["FINISHED"] * 4


def test_clean_frees_the_caches_and_leaves_the_results(demo_folder, workdir):
    [row] = api.bench("demo", data=demo_folder, workdir=workdir, **TOY).rows
    (leftover := workdir / ".partial-x").mkdir()
    (leftover / "half").write_bytes(b"12345")
    before = api.predict(row.run_id, demo_folder / "00003.png", workdir=workdir).table
    sizes = api.clean(workdir, dry_run=True)
    assert not sizes.freed and sizes.kept["interrupted writes"] == 5
    assert sizes.kept["images"] > 100 * 32 * 32 * 3
    with Workspace.open(workdir).in_use():
        refused = harness("clean", "--workdir", workdir)
    assert refused.returncode == 2 and "Another command" in refused.stderr
    assert "images" in harness("clean", "--workdir", workdir).stdout
    assert list(api.clean(workdir, trained=True).freed) == ["trained weights"]
    assert not api.clean(workdir, dry_run=True).kept
    assert api.bench("demo", data=demo_folder, workdir=workdir, **TOY).rows[0].run_id == row.run_id
    assert api.predict(row.run_id, demo_folder / "00003.png", workdir=workdir).table.equals(before)
    with pytest.raises(UserError, match="not a work directory"):
        api.clean(demo_folder)


@pytest.mark.slow
def test_500_trials_take_flat_memory_and_bounded_disk(tmp_path):
    command = [sys.executable, "-m", "harness", "bench", "demo", "--search", "--trials", "500"]
    command += ["--set", "epochs=2", "--workdir", str(tmp_path)]
    memory, stored = {}, []
    with psutil.Popen([*isolation(), *command], stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            stored.append(len(list(tmp_path.glob("fits/[wc]*/[!.]*"))))
            if mark := next((n for n in (150, 470) if f"#{n} " in line), None):
                family = process, *process.children(recursive=True)
                memory[mark] = sum(one.memory_full_info().pss for one in family) / 1e9
    megabytes = sum(path.stat().st_size for path in tmp_path.glob("fits/*/*")) / 1e6
    print(f"GB by trial: {memory}. At most {max(stored)} weights. fits/: {megabytes:.0f} MB")
    assert process.returncode == 0
    assert len(of_stage(tmp_path, "heads")) + len(of_stage(tmp_path, "fine-tuning")) == 500
    assert memory[470] < 1.15 * memory[150] and max(stored) <= 16
