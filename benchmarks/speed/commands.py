"""The wall time of the commands that train nothing, through the command line and from Python.

    python benchmarks/speed/commands.py BENCHMARK --workdir DIR --images FULL_SIZE --scale 1

The work directory must hold a result of that benchmark. It is not changed.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from training_loop import copies, timed

from harness import api
from harness.data.folders import files_under, is_image
from harness.data.image_store import ImageStore
from harness.storage.keys import file_key
from harness.storage.workspace import Workspace
from harness.tracking.store import Run, Tracker
from harness_plugins.preprocessors import Crop


def command(*arguments: object) -> None:
    words = [sys.executable, "-m", "harness", *map(str, arguments)]
    subprocess.run(words, check=True, capture_output=True)


def preparation(images: Path, count: int, scratch: Path) -> None:
    paths, store = copies(images, scratch / "full", count), ImageStore(scratch, [Crop()], 224)
    name = f"hashing, decoding and cropping {count} images"
    timed(name, lambda: store.fill(list(map(file_key, paths)), paths))


def prediction(model: Path, images: Path, count: int, scratch: Path) -> None:
    one = next(filter(is_image, files_under(images)))
    timed("predict, 1 image", lambda: command("predict", model, one))
    timed("api.predict, 1 image", lambda: api.predict(model, one))
    copies(images, scratch / "many", count)
    timed(f"predict, {count} images", lambda: command("predict", model, scratch / "many"))


def leaderboard(benchmark: str, workdir: Path, count: int, scratch: Path) -> None:
    """Of copies of the leader, with noise on their scores."""
    leader, rng = api.leaderboard(benchmark, workdir).rows[0], np.random.default_rng(0)
    tracker = Tracker(Workspace.open(scratch / "board"), benchmark)
    for number in range(count):
        made = tracker.client.create_run(tracker.experiment, tags={"harness.kind": "result"})
        run = Run(tracker, made.info.run_id, is_new=True)
        noisy = np.round(rng.normal(leader.jackknife.influences, 0.0004), 6).tolist()
        jackknife = leader.jackknife.model_copy(update={"influences": noisy})
        test = leader.test | {leader.score: leader.test[leader.score] + rng.normal(0, 0.01)}
        changes = {"name": f"copy {number}", "test": test, "jackknife": jackknife}
        run.log_row(leader.model_copy(update=changes))
        run.close("FINISHED")
    root = tracker.workspace.root
    timed(
        f"leaderboard, {count} runs", lambda: command("leaderboard", benchmark, "--workdir", root)
    )
    timed(f"api.leaderboard, {count} runs", lambda: api.leaderboard(benchmark, root))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--images", type=Path, required=True, help="a few full-size photographs")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--only", default="preparation,predict,leaderboard,others")
    given = parser.parse_args()
    run = api.leaderboard(given.benchmark, given.workdir).rows[0].run_id
    model, count = Workspace.open(given.workdir).run_files(run) / "model", round(1000 * given.scale)
    with tempfile.TemporaryDirectory() as folder:
        scratch, wanted = Path(folder), given.only.split(",")
        if "preparation" in wanted:
            preparation(given.images, count // 5, scratch)
        if "predict" in wanted:
            prediction(model, given.images, count, scratch)
        if "leaderboard" in wanted:
            leaderboard(given.benchmark, given.workdir, count, scratch)
        if "others" in wanted:
            image, place = next(filter(is_image, files_under(given.images))), given.workdir
            report = given.benchmark, "--workdir", place, "--out", scratch / "r.html"
            timed("report", lambda: command("report", *report))
            timed("explain", lambda: command("explain", model, image, "--out", scratch / "e.png"))
            timed("export", lambda: command("export", model, "--out", scratch / "model"))


if __name__ == "__main__":
    main()
