"""Intervals, paired tests and warnings. benchmarks/simulations has the large simulation."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from harness.evaluation.scoring import Scorer
from harness.interfaces.metric import Metric
from harness.interfaces.task import Task
from harness.reporting.leaderboard import rank
from harness.reporting.sheet import sheets
from harness.reporting.statistics import Sample, differences
from harness.results import Jackknife, Row
from harness_plugins.metrics import Confusion, Ranking

GLAUCOMA = Scorer(Task("multi-class", ("healthy", "ill")), (Confusion(), Ranking()), "macro_auc")
CHANCE = "no better than chance, as far as these images can show"


def report(scorer, targets, probabilities):
    return scorer.report(targets, probabilities, np.arange(len(targets)), np.zeros(len(targets)))


def two_classes(ill, said):
    said = np.asarray(said, dtype=float)
    return report(GLAUCOMA, np.eye(2)[np.asarray(ill, dtype=int)], np.c_[1 - said, said])


def row(**fields):
    usual = {"fidelity": "", "protocol": "held-out", "version": 1, "fingerprint": "", "seed": 0}
    return Row(name="model", score="macro_auc", **usual, **fields)


def rare_labels(count, rng):
    prior = 0.1 / np.arange(1, 21) ** 0.7
    targets = (rng.random((count, 20)) < prior).astype(float)
    return targets, [expit(1.5 * targets + rng.normal(size=targets.shape)) for _ in range(2)]


@pytest.mark.parametrize("found", [40, 39, 30, 1, 0])
def test_a_plain_share_gets_nearly_the_exact_interval(found):
    scores = two_classes(np.arange(100) < 40, np.arange(100) < found)
    exact = stats.binomtest(found, 40).proportion_ci()
    assert scores.interval["sensitivity"] == pytest.approx(tuple(exact), abs=0.015)


def test_a_perfect_score_on_few_images_is_not_called_certain():
    scores = two_classes(np.arange(20) < 8, np.arange(20) < 8)
    for name in "accuracy", "sensitivity", "npv", "macro_auc", "macro_map":
        low, high = scores.interval[name]
        assert 0.4 < low < 0.9 and high == 1
    [gap] = differences([(Sample.of([[scores]], "macro_auc"),) * 2])
    assert gap.tie and gap.interval[1] > 0.1


def test_a_second_eye_adds_no_certainty_to_a_perfect_score():
    targets = np.eye(2)[np.arange(30) // 20]
    patients = np.repeat(range(30), 2)
    both = GLAUCOMA.report(targets[patients], targets[patients], patients, np.zeros(60))
    one = report(GLAUCOMA, targets, targets)
    for name in "sensitivity", "macro_auc", "macro_map":
        assert both.interval[name] == pytest.approx(one.interval[name])


def test_rare_labels_are_covered_and_their_ties_are_kept():
    rng = np.random.default_rng(0)
    task = Task("multi-label", tuple(map(str, range(20))))
    scorer, (targets, [many, _]) = Scorer(task, (Ranking(),), "macro_map"), rare_labels(50_000, rng)
    true, covered, rejected = scorer.score(targets, many), [], []
    for _ in range(60):
        targets, models = rare_labels(120, rng)
        found = [report(scorer, targets, model) for model in models]
        low, high = found[0].interval["macro_map"]
        covered.append(low <= true <= high)
        [gap] = differences([tuple(Sample.of([[one]], "macro_map") for one in found)])
        rejected.append(not gap.tie)
    assert np.mean(covered) >= 0.9 and np.mean(rejected) <= 0.07


def test_a_real_difference_is_found():
    rng, ill = np.random.default_rng(0), np.arange(200) < 80
    noise = rng.normal(size=200)
    found = [two_classes(ill, expit(skill * ill + noise)) for skill in (2, 1.5)]
    [gap] = differences([tuple(Sample.of([[one]], "macro_auc") for one in found)])
    assert gap.p_value < 0.001 and gap.interval[0] > 0


def test_without_an_interval_the_reason_is_given():
    scores = two_classes(np.arange(30) < 1, np.linspace(0.9, 0, 30))
    assert scores.test["macro_auc"] == 1 and scores.interval["macro_auc"] is None
    assert scores.interval["specificity"] and "specificity" not in scores.no_interval
    [sheet] = sheets(rank("eyes", [row(**dict(scores)), row(**dict(scores))]))
    assert "[1] no interval: too few patients decide it" in sheet.notes

    targets = np.c_[np.arange(40) % 2, np.zeros((40, 2))]
    scorer = Scorer(Task("multi-label", tuple("abc")), (Ranking(),), "macro_map")
    assert "a third of the labels" in report(scorer, targets, targets).no_interval["macro_map"]


def test_a_plugins_figure_without_limits_gets_a_normal_interval():
    class Errors(Metric):
        name = "errors"

        def compute(self, outcomes):
            gaps = np.nan_to_num(outcomes.targets - outcomes.probabilities)[:, 0]
            return {"bias": 100 * outcomes.weights @ gaps / outcomes.weights.sum(axis=1)}

    rng = np.random.default_rng(0)
    targets, said = rng.integers(2, size=(200, 1)).astype(float), rng.random((200, 1))
    scores = report(Scorer(Task("multi-label", ("a",)), (Errors(),), "bias"), targets, said)
    expected = stats.ttest_1samp(100 * (targets - said)[:, 0], 0).confidence_interval()
    assert scores.interval["bias"] == pytest.approx(tuple(expected), abs=0.7)


def test_a_leader_among_equals_is_seldom_called_a_winner():
    rng, winners = np.random.default_rng(0), []
    for _ in range(300):
        rows = [
            row(
                test={"macro_auc": own.mean()},
                jackknife=Jackknife(influences=(own - own.mean()) / 99.5, step=0),
            )
            for own in rng.normal(0.8, 0.1, (15, 100))
        ]
        winners.append(not all(one.from_leader.tie for one in rank("", rows).rows[1:]))
    assert np.mean(winners) <= 0.05


def test_a_useless_model_is_marked_beside_its_score():
    rng, ill = np.random.default_rng(1), np.arange(100) < 30
    assert two_classes(ill, expit(3 * ill - 1.5 + rng.normal(size=100))).warnings == []
    assert two_classes(ill, 0.1 + 0.3 * ill).warnings == ["predicts healthy for every image"]
    guessing = two_classes(ill, rng.random(100))
    assert guessing.warnings == [CHANCE]
    [sheet] = sheets(rank("eyes", [row(**dict(guessing))]))
    assert sheet.cells[0][0] == "model [1!]" and f"[1!] {CHANCE}" in sheet.notes


def test_chance_is_judged_by_a_rank_test():
    rng, ill = np.random.default_rng(0), np.arange(100) < 10
    assert two_classes(np.arange(500) < 3, np.linspace(1, 0, 500)).warnings == []
    for _ in range(40):
        said = expit(0.6 * ill + rng.normal(size=100))
        test = stats.mannwhitneyu(said[ill], said[~ill], False, "greater", method="asymptotic")
        assert (CHANCE in two_classes(ill, said).warnings) == (test.pvalue >= 0.025)


def test_a_model_that_was_logged_again_shows_once():
    def run(id, test):
        return row(run_id=id, validation={"macro_auc": 0.9}, test=test and {"macro_auc": test})

    rows = [run("untested", {}), run("again", 0.8), run("first", 0.8 + 1e-9), run("other", 0.7)]
    assert [one.run_id for one in rank("", rows).rows] == ["again", "other"]
    assert len(rank("", rows, keep="first").rows) == 3
