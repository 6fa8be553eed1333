"""A search at each budget, from an empty work directory: score, overhead and peak memory.

    python benchmarks/speed/search_budget.py mured --data DIR --budgets 5m,20m --record runs.json

`--record` keeps the figures, so that the runs can be spread over several sittings.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from matplotlib.figure import Figure

from harness.config.benchmark import DEFAULTS
from harness.config.options import parse_duration
from harness.storage.workspace import Workspace
from harness.tracking.store import Tracker


def memory(process: psutil.Process) -> int:
    """Of the whole family, with shared pages counted once and mapped stores counted in."""
    total = 0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total


def search(benchmark: str, options: list[str], workdir: Path) -> dict[str, Any]:
    command = [sys.executable, "-m", "harness", "bench", benchmark, "--search", "--json", *options]
    started, peak = time.monotonic(), 0
    with tempfile.TemporaryFile() as out:
        process = psutil.Popen([*command, "--workdir", str(workdir)], stdout=out)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, memory(process))
            with suppress(psutil.TimeoutExpired):
                process.wait(5)
        seconds = time.monotonic() - started
        out.seek(0)
        if not (printed := out.read()):
            raise subprocess.CalledProcessError(process.wait(), command)
    report = json.loads(printed)
    [row], tracker = report["rows"], Tracker(Workspace.open(workdir), report["benchmark"])
    phases = tracker.client.get_run(row["search_id"]).data.metrics
    trials = [run.data.metrics for run in tracker.trials(row["search_id"])]
    cores = len(os.sched_getaffinity(0))
    # The figures of a worker are in seconds of its own threads.
    working = phases["thread_seconds.predicting"] + sum(
        (trial["seconds.features"] + trial["seconds.computing"]) * trial["threads"]
        for trial in trials
    )
    useful = phases["seconds.audit"] + phases["seconds.predicting"] + working / cores
    score = row["score"]
    return {
        "score": score,
        "validation": row["validation"][score],
        "test": row["test"].get(score),
        "interval": row["interval"].get(score),
        "seconds": round(seconds),
        "trials": len(trials),
        "overhead": round(1 - useful / seconds, 3),
        "gigabytes": round(peak / 1e9, 1),
    }


def plot(records: list[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    minutes = [parse_duration(record["budget"]) / 60 for record in records]
    for number, strategy in enumerate(dict.fromkeys(record["strategy"] for record in records)):
        own = [(m, r) for m, r in zip(minutes, records, strict=True) if r["strategy"] == strategy]
        places, colour = [m * 1.02**number for m, _ in own], f"C{number}"  # side by side
        for place, (_, record) in zip(places, own, strict=True):
            if record["interval"]:
                axes.vlines(place, *record["interval"], colour, alpha=0.5)
        axes.plot(places, [record["test"] for _, record in own], "o", color=colour, label=strategy)
    axes.legend(loc="lower center")
    axes.set(xscale="log", xlabel="Budget in minutes", ylabel=f"Test {records[0]['score']}")
    axes.set_xticks(ticks := sorted(set(minutes)), [f"{value:g}" for value in ticks])
    axes.minorticks_off()
    axes.grid(axis="y", alpha=0.3)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("benchmark")
    parser.add_argument("--budgets", default="20m")
    parser.add_argument("--strategy", default=DEFAULTS["search"]["strategy"])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--record", type=Path, help="a JSON file; runs in it are not repeated")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the work directories")
    given, passed_on = parser.parse_known_args()
    records = json.loads(given.record.read_text()) if given.record and given.record.exists() else []
    for budget in given.budgets.split(","):
        for seed in range(given.seeds):
            chosen = {"strategy": given.strategy, "budget": budget, "seed": seed}
            run = {"benchmark": given.benchmark} | chosen
            if any(run.items() <= record.items() for record in records):
                continue
            with tempfile.TemporaryDirectory() as scratch:
                name = f"{Path(given.benchmark).stem}-{given.strategy}-{budget}-{seed}"
                (workdir := (given.keep or Path(scratch)) / name).mkdir(parents=True)
                options = [*passed_on, *(f"--{key}={value}" for key, value in chosen.items())]
                records.append(run | search(given.benchmark, options, workdir))
            if given.record:
                given.record.write_text(json.dumps(records, indent=1) + "\n")
    own = [record for record in records if record["benchmark"] == given.benchmark]
    print(*own, sep="\n")
    if given.plot:
        plot(own, given.plot)


if __name__ == "__main__":
    main()
