"""Ray clusters of several nodes on one machine, with logical GPUs."""

import json
import pickle
import shutil
import sys
from collections import Counter
from dataclasses import replace

import pytest
import timm
from safetensors.torch import save_file

import toys
from conftest import mounting, recipe
from harness.execution.artifacts import ArtifactServer
from harness.execution.context import WorkerContext
from harness.storage.files import LocalFiles
from harness.storage.workspace import Workspace
from searching import (
    FAULTS,
    GATED,
    bench,
    eventually,
    finish,
    of_stage,
    resumed_after_one_epoch,
    runs,
)

ONE_GPU = {"num_cpus": 1, "num_gpus": 1}


def on_cluster(command, **layout):
    script = str(FAULTS.with_name("nodes.py"))
    return [*mounting(), sys.executable, script, json.dumps(layout), *command]


@pytest.fixture
def bare(tmp_path):
    """The environment of a node with its own scratch space, no weights, and no MLflow."""
    for name in "scratch", "libraries":
        (tmp_path / name).mkdir()
    (tmp_path / "libraries" / "mlflow.py").write_text("raise ImportError('not on this node')")
    paths = {"TMPDIR": "scratch", "PYTHONPATH": "libraries", "HF_HOME": "no-hub"}
    return {name: str(tmp_path / path) for name, path in paths.items()} | {"HF_HUB_OFFLINE": "1"}


def nothing_left(tmp_path):
    return eventually(lambda: not list((tmp_path / "scratch").glob("fundus-harness-*")))


def test_a_search_spreads_over_two_nodes_and_survives_the_loss_of_one(
    demo_folder, workdir, tmp_path, bare
):
    (plugins := tmp_path / "plugins").mkdir()
    options = "--plugin", shutil.copy(FAULTS, plugins), *GATED[2:], "--search", "--trials", 60
    only_heads = "--set=unfreeze=0", "--set=with_validation=false"  # one training for each trial
    command = on_cluster(
        bench(demo_folder, workdir, *options, *only_heads),
        head=ONE_GPU,
        others=[[ONE_GPU, bare | {"HALT_AT": "third training"}]],
        hidden=list(map(str, (demo_folder, workdir, plugins))),
        lose_at=str(tmp_path / "halted"),
    )
    row, shown = finish(command, FAULT_FOLDER=str(tmp_path))
    assert row["status"] == "finished" and "2 worker(s) with 1 GPU each" in shown
    assert shown.count("its worker was lost") == 1
    assert {run.info.status for run in runs(workdir, "trial")} == {"FINISHED"}
    heads = of_stage(workdir, "heads")
    assert sorted(Counter(run.data.tags["harness.worker"] for run in heads).values()) == [2, 58]
    assert resumed_after_one_epoch(tmp_path) == 1
    assert nothing_left(tmp_path)


TABLE = """
dataset = "demo"
fidelity = "paper"
defaults = { image_size = 64, epochs = 2 }
[recipes]
frozen = { backbone = "test_resnet", unfreeze = 0 }
tuned = { backbone = { name = "timm", model = "test_resnet", weights = "OWN" } }
both = { members = ["frozen", "tuned"] }
broken = { backbone = "test_resnet", head = { name = "ievit", patch = 64 }, image_size = 96 }
"""


def test_a_table_runs_on_a_node_that_has_nothing_as_it_does_here(
    demo_folder, workdir, tmp_path, bare
):
    model = timm.create_model("test_resnet")
    weights = workdir / "weights" / model.pretrained_cfg["hf_hub_id"] / "model.safetensors"
    weights.parent.mkdir(parents=True)
    save_file(model.state_dict(), weights)
    (benchmark := tmp_path / "table.toml").write_text(TABLE.replace("OWN", str(weights)))
    alone = shutil.copytree(workdir, tmp_path / "alone")
    here, there = (bench(demo_folder, folder) for folder in (alone, workdir))
    here[4] = there[4] = str(benchmark)
    hidden = [str(demo_folder), str(workdir)]
    there = on_cluster(there, head={"num_cpus": 0}, others=[[ONE_GPU, bare]], hidden=hidden)
    _, shown = finish(there, status=1, OMP_NUM_THREADS="1")
    assert "broken failed" in shown and "multiple of its patch" in shown
    finish(here, status=1, OMP_NUM_THREADS="1")
    ours, theirs = (
        sorted(p.read_text() for p in f.glob("predictions/*")) for f in (alone, workdir)
    )
    assert len(ours) == 3 and ours == theirs
    results = runs(workdir, "result")
    assert sorted(run.info.status for run in results) == ["FAILED", *["FINISHED"] * 3]
    assert sum("harness.worker" in run.data.tags for run in results) >= 2
    assert nothing_left(tmp_path)


def installed(folder, extra=""):
    (about := folder / "mine-1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[harness]\nmine = mine\n")
    (folder / "mine.py").write_text(FAULTS.read_text() + extra)
    return {"PYTHONPATH": str(folder)}


def test_a_node_names_the_components_that_it_lacks_or_has_in_another_version(trainer):
    context = WorkerContext.pack([trainer], [toys.Patches(), toys.Spy()], None, 60)
    (kind, spec, _), (other_kind, _, key), *_ = context.components
    theirs = [(kind, spec, "another key"), (other_kind, {"name": "absent"}, key)]
    assert context.differences() == []
    assert replace(context, components=theirs).differences() == [
        "another version of the backbone toy-patches",
        "no plugin with the head absent",
    ]


@pytest.mark.slow
def test_nodes_without_a_plugin_or_with_another_version_are_named_before_any_trial(
    demo_folder, workdir, tmp_path, bare
):
    others = [[ONE_GPU, bare], [ONE_GPU, installed(tmp_path / "newer", "FIXED = True\n")]]
    command = bench(demo_folder, workdir, *GATED[2:], "--search", "--trials", 2)
    command = on_cluster(command, head=ONE_GPU, others=others, hidden=[])
    _, shown = finish(command, status=2, **installed(tmp_path / "ours"))
    assert shown.count("The node ") == 2
    assert "no plugin with the head gated" in shown and "another version of the head gated" in shown
    assert not runs(workdir, "trial")


@pytest.mark.slow
def test_losing_every_node_is_an_error_that_the_same_command_resumes_from(
    demo_folder, workdir, tmp_path, bare
):
    command = bench(demo_folder, workdir, *GATED, "--search", "--trials", 4)
    others, sign = [[ONE_GPU, bare | {"HALT_AT": "third training"}]], str(tmp_path / "halted")
    doomed = on_cluster(command, head={"num_cpus": 0}, others=others, hidden=[], lose_at=sign)
    assert "lost every node" in finish(doomed, status=2, FAULT_FOLDER=str(tmp_path))[1]
    assert "going on after 3 trials" in finish(command)[1]
    assert {run.info.status for run in runs(workdir, "trial")} == {"FINISHED"}


def test_images_and_features_reach_a_node_once(trainer, tmp_path):
    chosen = recipe(unfreeze=0, views=1, preprocess=["crop"])
    expected = trainer.predict(trainer.fit(chosen, 0), "test")
    server, sent = (
        ArtifactServer(pickle.loads(pickle.dumps(WorkerContext.pack([trainer], [], None, 60)))),
        Counter(),
    )

    class Origin(LocalFiles):
        stored_features = server.stored_features

        def images(self, steps, size, digests):
            sent.update(digests)
            return server.images([step.spec() for step in steps], size, digests)

        def features(self, store, keys):
            sent.update(keys)
            return server.features(store, keys)

    node = Workspace(tmp_path / "node", tmp_path / "node", Origin(tmp_path / "fits"))
    no_files = replace(trainer.corpus, paths=[tmp_path / "absent"] * 160)
    worker = replace(trainer, corpus=no_files, workspace=node)
    toys.IMAGES_SEEN.clear()
    found = [worker.predict(worker.fit(chosen, seed), "test") for seed in range(3)]
    assert (found[0] == expected).all() and toys.IMAGES_SEEN == []
    assert len(sent) == 2 * 160 and set(sent.values()) == {1}
