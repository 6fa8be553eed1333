import gc
import json
import os
import socket
import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from shutil import copyfile, copytree, which
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil
import pytest

import layouts
import toys
from harness.benchmark.clock import Clock
from harness.benchmark.context import BenchmarkContext
from harness.config.benchmark import load_benchmark
from harness.config.options import Options
from harness.config.recipe import Recipe
from harness.evaluation.plots import save_plots
from harness.execution.executor import RayExecutor
from harness.execution.perform import run_in_process
from harness.execution.pool import share_out
from harness.registry import registry
from harness.storage.workspace import Workspace
from harness.tracking.database import migrate
from harness_plugins.datasets.demo import Demo, draw_eye

registry().register(toys, "toys")
gc.freeze()  # or each collection would go through all that has been imported
os.environ.pop("MLFLOW_TRACKING_URI", None)

TINY = {"name": "timm", "model": "test_resnet", "pretrained": False}


ISOLATE = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


@cache
def isolation():
    works = which("unshare") and subprocess.run([*ISOLATE, "true"]).returncode == 0
    return ISOLATE if works else []


def mounting():
    """The start of a command that may mount file systems, which nobody else then sees."""
    prefix = ["unshare", "--mount", "--map-root-user"]
    if not isolation() or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("needs leave to make namespaces")
    return prefix


def unpack_stored(which, folder):
    name = which if isinstance(which, str) else f"format-{which}"
    with tarfile.open(Path(__file__).parent / "stored" / f"{name}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    return folder


def recipe(**changes):
    table = {
        "preprocess": [],
        "image_size": 32,
        "sampler": "uniform",
        "augmentation": "fundus",
        "backbone": "toy-patches",
        "head": "linear",
        "loss": "cross-entropy",
        "epochs": 2,
    }
    return Recipe.parse(table | changes)


def harness(*arguments, **kwargs):
    command = [sys.executable, "-m", "harness", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **kwargs)


def harness_json(*arguments, **kwargs):
    done = harness(*arguments, "--json", **kwargs)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@contextmanager
def serving(command, port=0):
    """Run an MLflow server on a free loopback port. Yields its process and its address."""
    with socket.create_server(("127.0.0.1", port)) as free:
        port = free.getsockname()[1]
    server, address = psutil.Popen([*command, f"--port={port}"]), f"http://127.0.0.1:{port}"
    try:
        for _ in range(480):
            with suppress(OSError):
                fetch(f"{address}/health")
                break
            time.sleep(0.25)
        yield server, address
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()


def fetch(url):
    return build_opener(ProxyHandler({})).open(url).read()


def probabilities(path):
    return np.genfromtxt(path, delimiter=",", skip_header=1)[:, 1:]


@pytest.fixture(scope="session")
def demo_folder(tmp_path_factory):
    """160 drawn images, for `--data`. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("demo")
    Demo(images=160).fetch(folder)
    return folder


@pytest.fixture(scope="session")
def session(demo_folder, tmp_path_factory):
    options = Options(data=demo_folder, workdir=tmp_path_factory.mktemp("work"))
    return BenchmarkContext.open(load_benchmark("demo"), options, Clock())


@pytest.fixture
def trainer(session, tmp_path):
    """For the drawn images, with empty stores."""
    return replace(session.trainer, workspace=Workspace.open(tmp_path / "stores"))


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    migrate(path := tmp_path_factory.mktemp("database") / "mlflow.db")
    return path


@pytest.fixture
def workdir(session, empty_database, tmp_path):
    """A work directory with no results, whose audit and database migrations are done already."""
    source, target = session.trainer.workspace, Workspace.open(tmp_path / "work")
    copytree(source.cache("duplicates"), target.cache("duplicates"))
    copyfile(empty_database, target.database)
    return target.root


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no real data beside the checkout")
    return folder


def graded_eyes(count, seed):
    rng, signs = np.random.default_rng(seed), ["HAEMORRHAGES", "EXUDATES", "HAZE", "CUPPING"]
    grades = rng.choice(5, count, p=[0.4, 0.15, 0.2, 0.15, 0.1]).tolist()
    return [(draw_eye(signs[:grade], rng), grade) for grade in grades]


@pytest.fixture(scope="module")
def fusion(tmp_path_factory):
    folder, workdir = tmp_path_factory.mktemp("sets"), tmp_path_factory.mktemp("work")
    layouts.write_aptos(folder / "aptos2019-blindness-detection", graded_eyes(60, 1))
    layouts.write_idrid(folder / "B. Disease Grading", graded_eyes(40, 2))
    layouts.write_messidor2(
        folder / "Messidor-2", [(draw_eye([], np.random.default_rng(0)), None), *graded_eyes(49, 3)]
    )
    return {"data": folder, "workdir": workdir, "fidelity": "smoke"}


@pytest.fixture
def without_ray(monkeypatch):
    """A search's jobs run in this process."""
    trainers = []
    monkeypatch.setattr(RayExecutor, "pool", share_out([{"CPU": 2}], 1, None))
    monkeypatch.setattr(RayExecutor, "prepare", lambda _, own, *rest: trainers.append(own))
    monkeypatch.setattr(
        RayExecutor, "run", lambda _, queue, seconds: run_in_process(queue, trainers[-1])
    )


@pytest.fixture
def loose_files():
    """Plugins that a test loads by path are gone after it."""
    yield
    found = registry()
    for path in found.files:
        found._manager.unregister(name=f"plugin_file_{path.stem}")
        del sys.modules[f"plugin_file_{path.stem}"]
    found.files, found._components = [], {}


@pytest.fixture(scope="session", autouse=True)
def no_plots():
    """A result's plots take longer than its training. A test that reads them asks for `plots`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("harness.evaluation.plots.save_plots", lambda *_: None)
        yield


@pytest.fixture
def plots(monkeypatch):
    monkeypatch.setattr("harness.evaluation.plots.save_plots", save_plots)
