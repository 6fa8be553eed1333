"""Ctrl-C, SIGTERM and `kill -9` at each stage, and then the same command again."""

import os
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from harness import api
from searching import (
    FAULTS,
    GATED,
    bench,
    epochs_trained,
    eventually,
    finish,
    halted,
    resumed_after_one_epoch,
    runs,
)

SEARCH = (*GATED, "--search", "--trials", 20, "--workers", 1, "--set", "ensembler=gated")
TABLE = (*GATED, "--only", "densenet121", "--set", "epochs=4")
TABLE_OPTIONS = {"only": ["densenet121"], "settings": {"epochs": 4}}
SIGNALS = [
    signal.SIGKILL,
    pytest.param(signal.SIGINT, marks=pytest.mark.slow),
    pytest.param(signal.SIGTERM, marks=pytest.mark.slow),
]


def interrupt(command, stage, folder, how):
    process = halted(command, stage, folder)
    family = process.children(recursive=True)
    time.sleep(2.5)  # the time spent is stored every two seconds
    # A terminal sends Ctrl-C to the whole group.
    (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)
    if stage == "preparation" and how != signal.SIGKILL:  # its threads are waited for
        time.sleep(0.5)
        (folder / "halted").unlink()
    assert process.wait(60) != 0
    assert "Traceback" not in (folder / "output").read_text()
    assert eventually(lambda: not any(map(alive, family))), [p for p in family if alive(p)]


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def outcome(row, workdir, folder):
    [model] = workdir.glob("artifacts/*/artifacts/model")
    logged = [run for kind in ("search", "trial", "result") for run in runs(workdir, kind)]
    return {
        "predictions": Path(row["predictions"]).read_text(),
        "weights": [path.read_bytes() for path in sorted(model.glob("member-*"))],
        "runs": [(run.info.run_name, run.info.status) for run in logged],
        "epochs": epochs_trained(folder),
    }


@pytest.fixture
def run_here(demo_folder, without_ray, loose_files):
    """The commands of this file, in this process."""

    def run(workdir, **options):
        settings = dict(pair.split("=") for pair in GATED[3::2]) | {"image_size": 32}
        options["settings"] = settings | options["settings"]
        [row] = api.bench(
            "demo", data=demo_folder, workdir=workdir, plugins=[FAULTS], **options
        ).rows
        return row.model_dump()

    return run


@pytest.fixture
def unbroken(run_here, workdir, tmp_path, monkeypatch):
    """What a command gives if nothing interrupts it, and with no Ray."""

    def run(**options):
        work = shutil.copytree(workdir, tmp_path / "unbroken" / "work")
        with monkeypatch.context() as patch:
            patch.setenv("FAULT_FOLDER", str(work.parent))
            found = outcome(run_here(work, **options), work, work.parent)
        assert {status for _, status in found["runs"]} == {"FINISHED"}
        return found

    return run


@pytest.mark.parametrize(
    "how, stages",
    [
        (signal.SIGKILL, ["fine-tuning"]),
        *(
            pytest.param(how, ["preparation", "fine-tuning", "ensemble"], marks=pytest.mark.slow)
            for how in (signal.SIGKILL, signal.SIGINT, signal.SIGTERM)
        ),
    ],
)
def test_a_search_resumes(demo_folder, workdir, tmp_path, unbroken, how, stages):
    expected = unbroken(search=True, trials=20, settings={"ensembler": "gated"})
    command, spent = bench(demo_folder, workdir, *SEARCH), [0]
    for stage in stages:
        interrupt(command, stage, tmp_path, how)
        [clock] = workdir.glob("studies/*.spent")
        spent.append(float(clock.read_text()))
        if how != signal.SIGKILL:
            left = [run.info.status for kind in ("search", "trial") for run in runs(workdir, kind)]
            assert "KILLED" in left and "RUNNING" not in left
    row, _ = finish(command, FAULT_FOLDER=str(tmp_path))
    assert outcome(row, workdir, tmp_path) == expected
    assert spent == sorted(set(spent)) and row["seconds"] > spent[-1]
    assert not list(workdir.glob("fits/checkpoints/*")) and not list(workdir.glob("commands/*"))


@pytest.mark.parametrize("how", SIGNALS)
def test_a_recipe_resumes_with_the_same_weights(demo_folder, workdir, tmp_path, unbroken, how):
    command, expected = bench(demo_folder, workdir, *TABLE), unbroken(**TABLE_OPTIONS)
    interrupt(command, "fine-tuning", tmp_path, how)
    row, _ = finish(command, FAULT_FOLDER=str(tmp_path))
    assert outcome(row, workdir, tmp_path) == expected


def test_another_command_closes_the_runs_of_a_killed_one_only(
    demo_folder, workdir, tmp_path, run_here
):
    process = halted(bench(demo_folder, workdir, *TABLE), "fine-tuning", tmp_path)
    for expected in "RUNNING", "KILLED":
        run_here(workdir, seed=1, **TABLE_OPTIONS)
        assert sorted(run.info.status for run in runs(workdir, "result")) == ["FINISHED", expected]
        if expected == "RUNNING":
            process.kill()
            process.wait()


@pytest.mark.slow
@pytest.mark.parametrize(
    "limit, first, second", [("--trials", 3, 6), ("--budget", "50s", "90s")], ids=lambda v: v
)
def test_a_larger_limit_continues_a_finished_search(demo_folder, workdir, limit, first, second):
    trials = []
    for value in first, second:
        _, shown = finish(bench(demo_folder, workdir, *GATED, "--search", limit, value))
        trials.append([run.info.run_id for run in runs(workdir, "trial")])
    assert f"going on after {len(trials[0])} trials" in shown
    assert set(trials[0]) < set(trials[1]) and len(runs(workdir, "search")) == 1


@pytest.mark.slow
def test_the_sbatch_script_requeues_itself_and_keeps_to_its_allocation(
    demo_folder, workdir, tmp_path
):
    (tools := tmp_path / "bin").mkdir()
    (tools / "scontrol").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/scontrol\n')
    (tools / "scontrol").chmod(0o755)
    python, _, _, _, *arguments = bench(demo_folder, workdir, *GATED, "--search", "--trials", 4)
    script = ["bash", str(Path(__file__).parents[2] / "docs" / "bench.sbatch"), *arguments]

    def job(node):
        (scratch := tmp_path / node).mkdir()
        path = os.pathsep.join([str(tools), str(Path(python).parent), os.environ["PATH"]])
        slurm = {"SLURM_JOB_ID": "77", "SLURM_CPUS_PER_TASK": "1", "SLURM_MEM_PER_NODE": "6000"}
        return slurm | {"PATH": path, "SLURM_TMPDIR": str(scratch)}

    process = halted(script, "third training", tmp_path, **job("first"))
    process.send_signal(signal.SIGUSR1)
    assert process.wait(60) == 0 and (tmp_path / "scontrol").read_text() == "requeue 77\n"
    assert "1 worker(s) with 1 thread(s)" in (tmp_path / "output").read_text()
    [cache] = (tmp_path / "first").iterdir()
    assert (cache / "features").is_dir() and cache.stat().st_mode & 0o077 == 0
    assert not (workdir / "cache" / "features").exists()

    row, shown = finish(script, FAULT_FOLDER=str(tmp_path), **job("second"))
    assert row["status"] == "finished" and "going on after 3 trials" in shown
    assert resumed_after_one_epoch(tmp_path) == 1
