import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from harness.errors import UserError
from harness.evaluation.plots import plots
from harness.evaluation.scoring import Scorer, resamples
from harness.interfaces.outcomes import Outcomes
from harness.interfaces.task import Task
from harness_plugins.metrics import Confusion, Grading, ModelScore, Ranking, RfmidChallenge

DISEASES = Task("multi-label", ("DR", "NORMAL", "MH", "ODC"))
GRADES = Task("ordinal", tuple("01234"))


def multi_label(seed, labels=4, count=120):
    rng = np.random.default_rng(seed)
    targets = (rng.random((count, labels)) < 0.3).astype(float)
    return targets, (0.3 * targets + 0.7 * rng.random(targets.shape)).round(1)  # many ties


def graded(seed):
    rng = np.random.default_rng(seed)
    targets = np.eye(5)[rng.integers(5, size=200)]
    scores = rng.random((200, 5)) + 0.4 * targets
    return targets, scores / scores.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("seed", range(5))
def test_model_score_averages_every_label_but_normal(seed):
    y, p = multi_label(seed)
    ill = [0, 2, 3]
    ml_map, ml_auc = (
        sk.average_precision_score(y[:, ill], p[:, ill]),
        sk.roc_auc_score(y[:, ill], p[:, ill]),
    )
    bin_auc = sk.roc_auc_score(y[:, 1], p[:, 1])
    assert Scorer(DISEASES, (ModelScore(),), "model_score").figures(y, p) == pytest.approx(
        {
            "model_score": ((ml_map + ml_auc) / 2 + bin_auc) / 2,
            "ml_score": (ml_map + ml_auc) / 2,
            "ml_map": ml_map,
            "ml_auc": ml_auc,
            "ml_f1": sk.f1_score(y[:, ill], p[:, ill] >= 0.5, average="macro"),
            "bin_auc": bin_auc,
            "bin_f1": sk.f1_score(y[:, 1], p[:, 1] >= 0.5),
        }
    )


@pytest.mark.parametrize("seed", range(5))
def test_grading_figures_agree_with_scikit_learn(seed):
    y, p = graded(seed)
    true, said = y.argmax(1), p.argmax(1)
    (tn, fp), (fn, tp) = sk.multilabel_confusion_matrix(true, said).transpose(1, 2, 0)
    ratios = np.array([sk.class_likelihood_ratios(true == c, said == c) for c in range(5)])
    scorer = Scorer(GRADES, (Grading(referable_from=2), Confusion()), "kappa")
    assert scorer.figures(y, p) == pytest.approx(
        {
            "kappa": sk.cohen_kappa_score(true, said, weights="quadratic"),
            "referable_auc": sk.roc_auc_score(true >= 2, p[:, 2:].sum(1)),
            "accuracy": sk.accuracy_score(true, said),
            "misclassification_rate": sk.zero_one_loss(true, said),
            "sensitivity": sk.recall_score(true, said, average="macro"),
            "specificity": np.mean(tn / (tn + fp)),
            "f1": sk.f1_score(true, said, average="macro"),
            "ppv": sk.precision_score(true, said, average="macro"),
            "npv": np.mean(tn / (tn + fn)),
            "fpr": np.mean(fp / (tn + fp)),
            "fnr": np.mean(fn / (tp + fn)),
            "lr_positive": ratios[:, 0].mean(),
            "lr_negative": ratios[:, 1].mean(),
        }
    )


def test_with_two_classes_every_figure_is_the_positive_ones():
    rng = np.random.default_rng(0)
    ill = rng.random(200) < 0.25
    said = 0.25 * ill + 0.6 * rng.random(200)
    scorer = Scorer(Task("multi-class", ("healthy", "ill")), (Confusion(), Ranking()), "macro_auc")
    y, p, yes = np.eye(2)[ill.astype(int)], np.c_[1 - said, said], said > 0.5
    expected = {
        "sensitivity": sk.recall_score(ill, yes),
        "specificity": sk.recall_score(~ill, ~yes),
        "ppv": sk.precision_score(ill, yes),
        "npv": sk.precision_score(~ill, ~yes),
        "lr_positive": sk.class_likelihood_ratios(ill, yes)[0],
        "lr_negative": sk.class_likelihood_ratios(ill, yes)[1],
        "balanced_accuracy": sk.balanced_accuracy_score(ill, yes),
        "f1": sk.f1_score(ill, yes),
        "macro_f1": sk.f1_score(ill, yes),
        "macro_map": sk.average_precision_score(ill, said),
    }
    found = scorer.figures(y, p)
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    never = scorer.figures(y, np.tile([0.9, 0.1], (200, 1)))
    assert (never["sensitivity"], never["specificity"], never["ppv"]) == (0, 1, None)

    drawn = dict(plots(scorer.outcomes(y, p), ""))
    seen, predicted = calibration_curve(ill, said, n_bins=10)
    assert drawn["calibration"].axes[0].lines[1].get_xydata() == pytest.approx(
        np.c_[predicted, seen]
    )
    assert len(drawn["roc"].axes[0].lines) == 1


def test_referable_from_must_be_a_grade():
    with pytest.raises(UserError, match="at most 4"):
        Scorer(GRADES, (Grading(referable_from=5),), "kappa")


def test_a_resample_equals_repeating_its_images():
    y, p = multi_label(0)
    weights = resamples(np.arange(len(y)) // 3, 10)
    outcomes, rows = (
        Outcomes(DISEASES, y, p, weights),
        np.repeat(range(len(y)), weights[7].astype(int)),
    )
    assert outcomes.auc[7] == pytest.approx(sk.roc_auc_score(y[rows], p[rows], average=None))
    assert outcomes.average_precision[7] == pytest.approx(
        sk.average_precision_score(y[rows], p[rows], average=None)
    )
    assert (weights[:, 0::3] == weights[:, 2::3]).all()  # a group is drawn whole


def test_copies_of_one_eye_do_not_narrow_the_interval():
    y, p = multi_label(0)
    scorer, rows = Scorer(DISEASES, (ModelScore(),), "model_score"), np.repeat(range(len(y)), 4)

    def interval(rows, groups):
        return scorer.report(y[rows], p[rows], groups, np.zeros(len(rows))).interval["model_score"]

    plain = interval(np.arange(len(y)), np.arange(len(y)))
    assert plain[0] < scorer.score(y, p) < plain[1]
    assert interval(rows, rows) == pytest.approx(plain)
    assert np.ptp(interval(rows, np.arange(len(rows)))) < 0.6 * np.ptp(plain)


def test_a_label_without_positives_is_undefined_and_left_out():
    y, p = multi_label(0)
    y[:, 2] = 0
    scores = Scorer(DISEASES, (Ranking(),), "macro_auc").report(y, p, np.arange(120), np.zeros(120))
    assert scores.per_label["MH"]["auc"] is None
    assert scores.undefined["macro_auc"] == scores.undefined["macro_map"] == ["MH"]
    rest = [0, 1, 3]
    assert scores.test["macro_auc"] == pytest.approx(sk.roc_auc_score(y[:, rest], p[:, rest]))


def test_unknown_labels_count_nowhere():
    y, p = graded(0)
    scorer = Scorer(GRADES, (Grading(referable_from=2), Confusion(), Ranking()), "kappa")
    masked = np.vstack([np.full((50, 5), np.nan), y[50:]])
    assert scorer.figures(masked, p) == pytest.approx(scorer.figures(y[50:], p[50:]))


def test_an_infinite_likelihood_ratio_is_undefined():
    y, _ = graded(0)
    figures = Scorer(GRADES, (Confusion(),), "accuracy").figures(y, y)
    assert (figures["accuracy"], figures["lr_positive"]) == (1, None)


def test_the_challenge_joins_the_rarest_labels():
    y, p = multi_label(1, labels=5)
    task = Task("multi-label", ("Disease_Risk", "DR", "RP", "CWS", "CL"))
    joined = [np.column_stack([a[:, 1:3], a[:, 3:].max(1)]) for a in (y, p)]
    diseases = (sk.roc_auc_score(*joined) + sk.average_precision_score(*joined)) / 2
    assert Scorer(task, (RfmidChallenge(),), "challenge_score").score(y, p) == pytest.approx(
        (diseases + sk.roc_auc_score(y[:, 0], p[:, 0])) / 2
    )


@pytest.mark.parametrize("name, message", [("acuracy", "Did you mean accuracy"), ("fpr", "higher")])
def test_a_score_that_cannot_rank_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        Scorer(GRADES, (Confusion(),), name)
