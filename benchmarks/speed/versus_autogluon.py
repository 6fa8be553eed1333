"""How soon a search reaches the test score that AutoGluon MultiModal gets in 10 minutes.

    python benchmarks/speed/versus_autogluon.py idrid --data DIR --folder SCRATCH

Both get the harness's split: of IDRiD for kappa, or of MuReD's single-label images for accuracy.
AutoGluon is installed into SCRATCH/env, and its result is kept in SCRATCH for later runs.
Further options go to the search.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import numpy as np
import pandas as pd
import tomlkit
from search_budget import search

from harness import api
from harness.benchmark.clock import Clock
from harness.benchmark.setup import load_data
from harness.config.benchmark import load_benchmark
from harness.config.options import Options
from harness.storage.workspace import Workspace

AUTOGLUON = "autogluon.multimodal==1.6.3"
BACKBONE = "convnext_tiny.fb_in22k"
"""One of the search's own. AutoGluon can't run DINOv2 below its native 518 px."""
SCORES = {"idrid": ("kappa", "quadratic_kappa"), "mured": ("accuracy", "accuracy")}


def write_benchmark(name: str, data_folder: Path, folder: Path) -> Path:
    """One table of single-label images for both sides, and a benchmark file that reads it."""
    workspace = Workspace.open(folder / "work")
    options = Options(data=data_folder)
    data = load_data(load_benchmark(name), options, workspace, Clock(), lenient=False)
    rows = np.flatnonzero(~data.dropped & (data.targets.sum(axis=1) == 1))
    (folder / "images").mkdir(exist_ok=True)
    links = [folder / "images" / f"{row}{data.paths[row].suffix}" for row in rows]
    for row, link in zip(rows, links, strict=True):
        if not link.exists():
            link.symlink_to(data.paths[row])
    classes = data.targets[rows].argmax(axis=1)
    table = {"id": rows, "image": links, "class": classes, "part": data.parts[rows]}
    pd.DataFrame(table).to_csv(folder / "labels.csv", index=False)
    dataset = {"name": "table", "table": str(folder / "labels.csv"), "id": "id", "label": "class"}
    dataset |= {"task": "ordinal" if name == "idrid" else "multi-class"}
    dataset |= {"classes": [str(c) for c in np.unique(classes)], "split": {"column": "part"}}
    document = {"data": "images", "score": SCORES[name][0], "dataset": dataset}
    (path := folder / f"{name}-single.toml").write_text(tomlkit.dumps(document))
    return path


def run_autogluon(environment: Path, folder: Path, metric: str, limit: int) -> float:
    python = environment / "bin" / "python"
    if not python.exists():
        venv.create(environment, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", AUTOGLUON], check=True)
    if not (folder / "autogluon.json").exists():
        script = Path(__file__).with_name("autogluon_side.py")
        clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [python, script, folder, metric, BACKBONE, str(limit)]
        subprocess.run(command, check=True, env=clean, stdout=sys.stderr)
    return json.loads((folder / "autogluon.json").read_text())["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("benchmark", choices=SCORES)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--limit", type=int, default=600, help="AutoGluon's, in seconds")
    parser.add_argument("--budgets", default="60s,120s,300s,600s")
    given, passed_on = parser.parse_known_args()
    folder = given.folder.resolve() / f"{given.benchmark}-{given.limit}"
    score, metric = SCORES[given.benchmark]
    benchmark = write_benchmark(given.benchmark, given.data, folder)

    seconds = run_autogluon(folder.parent / "env", folder, metric, given.limit)
    theirs = api.score(benchmark, folder / "autogluon.csv", workdir=folder / "work")
    print(f"AutoGluon: {score} {theirs.test[score]:.3f} {theirs.interval[score]}, {seconds:.0f} s")
    for budget in given.budgets.split(","):
        with tempfile.TemporaryDirectory() as workdir:
            ours = search(str(benchmark), [*passed_on, "--budget", budget], Path(workdir))
        print(f"--budget {budget}: {ours['test']:.3f} {ours['interval']}, {ours['seconds']} s")
        if ours["test"] >= theirs.test[score]:
            print(f"Reached in {ours['seconds'] / seconds:.3f} of AutoGluon's time.")
            return
    print("Not reached.")


if __name__ == "__main__":
    main()
