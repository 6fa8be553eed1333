"""Tables of recipes, through the Python API."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from safetensors.torch import load_file

import layouts
import toys
from conftest import graded_eyes, probabilities
from harness import api
from harness.errors import UserError
from harness.execution.jobs import TrainJob
from harness.execution.perform import perform
from harness.search.history import Proposal
from harness.search.run import Search

TOY_BENCHMARK = """
dataset = "demo"
metrics = ["model-score"]
score = "model_score"
fidelity = "paper"
defaults = { backbone = "toy-patches", image_size = 32, epochs = 3, sampler = "weighted" }
[recipes]
tuned = { learning_rate = 0.02 }
frozen = { unfreeze = 0, head = "attention" }
both = { members = ["tuned", "frozen"], ensembler = "greedy" }
broken = { head = { name = "toy-spy", diverge = true } }
"""


@pytest.fixture
def toy(tmp_path, demo_folder, workdir):
    path = tmp_path / "toy.toml"
    path.write_text(TOY_BENCHMARK)
    return lambda *only, **options: api.bench(
        path, **{"only": only, "data": demo_folder, "workdir": workdir} | options
    )


def client(workdir):
    return MlflowClient(f"sqlite:///{workdir / 'mlflow.db'}")


def test_all_fifteen_recipes_finish(demo_folder, workdir):
    rows = api.bench("demo", data=demo_folder, settings={"epochs": 1}, workdir=workdir).rows
    assert [row.status for row in rows] == ["finished"] * 15


@pytest.mark.slow
def test_the_recipes_learn_at_smoke_fidelity(workdir):
    rows = api.bench("demo", fidelity="smoke", workdir=workdir).rows
    assert [row.status for row in rows] == ["finished"] * 15
    # Chance is about 0.43. Two epochs are too few for the four linear heads to leave it.
    assert all(row.test["model_score"] > 0.6 for row in rows[4:])
    assert "synthetic images" in rows[0].notes


def test_a_result_has_its_plots_and_its_model(demo_folder, workdir, plots):
    [dpd] = api.bench("demo", only=["ievit-dpd"], data=demo_folder, workdir=workdir).rows
    artifacts = {found.path for found in client(workdir).list_artifacts(dpd.run_id)}
    assert artifacts >= {"roc.png", "member-0-patches.png", "model"}


def test_shuffling_the_test_labels_changes_no_prediction(toy, demo_folder, tmp_path):
    shuffled = shutil.copytree(demo_folder, tmp_path / "shuffled")
    table = pd.read_csv(shuffled / "labels.csv", dtype=str)
    test = table.index[table.part == "test"]
    table.iloc[test, 2:] = table.iloc[np.random.default_rng(0).permutation(test), 2:].to_numpy()
    table.to_csv(shuffled / "labels.csv", index=False)
    first = toy("tuned", "frozen", "both")
    second = toy("tuned", "frozen", "both", data=shuffled, workdir=tmp_path / "apart")
    for honest, scrambled in zip(first.rows, second.rows, strict=True):
        assert Path(honest.predictions).read_text() == Path(scrambled.predictions).read_text()
        assert honest.test != scrambled.test


def test_a_run_holds_what_is_needed_to_trust_and_reuse_it(toy, workdir):
    [row] = toy("frozen", seed=3).rows
    run = client(workdir).get_run(row.run_id)
    assert run.info.status == "FINISHED"
    wanted = {"seed": "3", "head": "attention", "epochs": "3", "fingerprint": row.fingerprint}
    assert run.data.params.items() >= wanted.items() and "versions.torch" in run.data.params
    assert run.data.metrics["test.model_score"] == row.test["model_score"]
    curve = client(workdir).get_metric_history(row.run_id, "validation_score")
    assert sorted(point.step for point in curve) == [1, 2, 3]
    model = Path(client(workdir).download_artifacts(row.run_id, "model", workdir))
    [member] = json.loads((model / "manifest.json").read_text())["members"]
    assert member["recipe"]["head"]["name"] == "attention"
    assert {"backbones.0.low.weight", "head.out.weight"} <= load_file(
        model / "member-0.safetensors"
    ).keys()


def test_running_again_does_nothing_twice(toy, workdir):
    first = toy("tuned", "both")
    toys.IMAGES_SEEN.clear()
    assert toy("tuned", "both") == first
    assert toys.IMAGES_SEEN == []
    assert len(client(workdir).search_runs(["1"])) == 2


def test_one_model_is_logged_once_however_it_is_asked_for(toy, workdir, tmp_path):
    [first] = toy("frozen").rows
    for settings in {"epochs": 3}, {"layer_decay": 0.5}, {"dataset.images": 600}:
        assert toy("frozen", settings=settings).rows == [first]
    same = {"unfreeze": 0, "head": "attention", "learning_rate": 0.001}
    assert toy("tuned", settings=same).rows == [first]
    [unscored] = toy("frozen", validation_only=True).rows
    assert (unscored.run_id, unscored.test, unscored.predictions) == (first.run_id, {}, None)
    titled = TOY_BENCHMARK.replace("frozen = {", 'frozen = { title = "Mine",')
    (tmp_path / "toy.toml").write_text(titled)
    assert toy("frozen").rows == [first.model_copy(update={"title": "Mine"})]
    one, other = toy("tuned", "frozen", settings=same | {"head": "linear"}).rows
    assert one == other and one.run_id != first.run_id
    assert len(client(workdir).search_runs(["1"])) == 2


def test_a_row_says_which_dataset_was_set(toy):
    assert toy("frozen", settings={"dataset": "demo"}).rows[0].changes == ["dataset=demo"]


def test_a_model_that_gets_its_test_score_later_is_ranked_once(toy, workdir, tmp_path):
    toy("frozen", validation_only=True)
    [row] = toy("frozen").rows
    assert row.test and api.leaderboard(tmp_path / "toy.toml", workdir).rows == [row]


def test_a_search_that_ends_with_the_same_winner_has_one_result(toy, workdir, monkeypatch):
    def explore(search, history, parent, executor):
        if not history.trials:
            job = TrainJob(seed=search.options.seed, recipe=search.candidates.base)
            trial = history.ask(Proposal("heads", lambda _: job))
            *_, trial.last = perform(search.session.trainer, job)
            history.tell(trial)

    monkeypatch.setattr(Search, "_explore", explore)
    [first] = toy("frozen", search=True, trials=1).rows
    longer = toy("frozen", search=True, trials=2, seeds=2)
    assert longer.rows[0].run_id == first.run_id
    assert longer.over_seeds[0].seeds == [0, 1]
    assert toy("frozen", search=True, trials=1).rows == longer.rows[:1]
    [pinned] = toy("frozen", search=True, trials=1, settings={"views": 1}).rows
    assert pinned.run_id == first.run_id


def test_a_failed_recipe_is_logged_and_the_rest_go_on(toy, workdir):
    broken, tuned = toy("broken", "tuned").rows
    assert (broken.status, tuned.status) == ("failed", "finished")
    assert "not finite" in broken.error
    assert client(workdir).get_run(broken.run_id).info.status == "FAILED"


def test_validation_only_leaves_the_test_part_alone(toy, workdir):
    [row] = toy("tuned", validation_only=True).rows
    assert row.validation and not row.test and row.predictions is None
    run = client(workdir).get_run(row.run_id)
    assert not [name for name in run.data.metrics if "test" in name]


def test_seeds_give_a_mean_and_a_spread(toy):
    report = toy("tuned", seed=1, seeds=3)
    scores, [spread] = [row.test["model_score"] for row in report.rows], report.over_seeds
    assert len(set(scores)) == 3 and len({row.fingerprint for row in report.rows}) == 1
    assert spread.seeds == [1, 2, 3]
    assert spread.mean["model_score"] == pytest.approx(np.mean(scores))
    assert spread.std["model_score"] == pytest.approx(np.std(scores, ddof=1))


def test_the_published_protocol_picks_its_epoch_on_the_test_part_and_ranks_apart(
    toy, workdir, tmp_path
):
    honest = toy("frozen", "tuned").rows
    [leaky] = toy("tuned", protocol="published").rows
    curve = client(workdir).get_metric_history(leaky.run_id, "validation_score")
    assert leaky.test["model_score"] == pytest.approx(max(point.value for point in curve))
    ranked = api.leaderboard(tmp_path / "toy.toml", workdir).rows
    expected = [*sorted(honest, key=lambda row: -row.test["model_score"]), leaky]
    assert [row.run_id for row in ranked] == [row.run_id for row in expected]
    assert [row.from_leader is None for row in ranked] == [True, False, True]


def test_score_gives_a_runs_own_figures_however_the_file_is_saved(
    toy, demo_folder, workdir, tmp_path
):
    [row] = toy("tuned").rows
    table = pd.read_csv(row.predictions, dtype={"id": str})
    saved = tmp_path / "theirs.csv"

    def score(changed, **how):
        changed.to_csv(saved, index=False, **how)
        return api.score("demo", saved, data=demo_folder, workdir=workdir)

    found = score(table.iloc[::-1, ::-1].rename(columns=str.lower), sep=";", decimal=",")
    assert (found.test, found.interval) == (row.test, row.interval)
    for changed, message in [
        (table[1:], "lacks 00003"),
        (pd.concat([table, table[:1]]), "repeats 00003"),
        (table.drop(columns="HAZE"), "HAZE"),
        (table.assign(HAZE=1.5), "line 2, column HAZE"),
        (table.assign(HAZE=None), "line 2, column HAZE"),
    ]:
        with pytest.raises(UserError, match=message):
            score(changed)


def test_a_few_missing_images_are_skipped_and_many_are_an_error(tmp_path, workdir):
    folder, images = tmp_path / "aptos", graded_eyes(100, seed=0)
    layouts.write_aptos(folder, images)
    options = {"data": folder, "workdir": workdir, "only": ["resnet50"], "fidelity": "smoke"}
    files = sorted((folder / "train_images").iterdir())
    for file in files[:2]:
        file.unlink()
    assert "2 rows without an image, skipped" in api.bench("aptos", **options).rows[0].notes
    files[2].unlink()
    with pytest.raises(UserError, match=r"3 of 100 rows.*--skip-missing-images"):
        api.bench("aptos", **options)
    assert api.bench("aptos", skip_missing_images=True, **options).rows[0].status == "finished"


@pytest.mark.usefixtures("plots")
def test_the_fusion_paper_runs_on_the_three_official_layouts(fusion):
    *members, ensemble = api.bench("dr-fusion", **fusion).rows
    mean = np.mean([probabilities(member.predictions) for member in members], axis=0)
    assert probabilities(ensemble.predictions) == pytest.approx(mean, abs=1e-6)
    assert mean.sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert len(mean) == pytest.approx(0.2 * 150, abs=2)
    assert len(ensemble.train) == len(ensemble.test) == 11 + 2
    assert set(ensemble.per_source) == {"aptos", "idrid", "messidor2"}
    assert "1 images with unknown labels, masked" in ensemble.notes
    assert api.audit("dr-fusion", **fusion).patients_in_two_parts == []
    artifacts = client(fusion["workdir"]).list_artifacts(ensemble.run_id)
    assert "confusion.png" in {found.path for found in artifacts}


def test_one_source_can_be_left_out(fusion):
    for source, count in ("idrid", 40), ("aptos", 60):
        settings = {"dataset.hold_out": source}
        [row] = api.bench("dr-fusion", only=["resnet50"], settings=settings, **fusion).rows
        ids = pd.read_csv(row.predictions)["id"]
        assert len(ids) == count and ids.str.startswith(source).all()


def test_the_published_protocol_splits_draws_and_so_leaks_images(fusion):
    [row] = api.bench("dr-fusion", only=["resnet50"], protocol="published", **fusion).rows
    folder = Path(client(fusion["workdir"]).download_artifacts(row.run_id, "", fusion["workdir"]))
    train, test = (pd.read_csv(folder / f"{p}_predictions.csv")["id"] for p in ("train", "test"))
    assert len(test) / len(train) == pytest.approx(2 / 7, abs=0.01) and len(train) > 2 * 150
    images = [ids.str.partition("#")[0] for ids in (train, test)]
    assert images[1].isin(images[0]).mean() > 0.7
