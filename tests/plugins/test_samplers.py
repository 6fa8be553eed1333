import numpy as np
import pytest

from harness.interfaces.sampler import TrainingSet
from harness.interfaces.task import Task
from harness.registry import registry
from harness_plugins.samplers import LabelPowersetOversampler, Smote, WeightedRandom


def classes(*sizes):
    """Each image's thumbnail has the brightness of its row number."""
    of = np.repeat(range(len(sizes)), sizes)
    thumbnails = np.broadcast_to(np.arange(len(of))[:, None, None, None], (len(of), 32, 32, 3))
    task = Task("ordinal", tuple(map(str, range(len(sizes)))))
    return of, TrainingSet(task, np.eye(len(sizes))[of], lambda: thumbnails.astype(np.uint8))


@pytest.mark.parametrize("name", [n for n in registry().components("sampler") if "toy" not in n])
@pytest.mark.parametrize("seed", range(4))
def test_draws_repeat_and_stay_inside_the_training_data(name, seed):
    of, data = classes(*np.random.default_rng(seed).integers(1, 40, 4))
    sampler = registry().components("sampler")[name]()
    first, second = (sampler.draw(data, np.random.default_rng(seed)) for _ in range(2))
    assert len(first) >= len(of)
    assert {*first.index, *first.partner} <= set(range(len(of)))
    assert ((first.ratio >= 0) & (first.ratio <= 1)).all()
    assert all(
        np.array_equal(a, b)
        for a, b in zip(vars(first).values(), vars(second).values(), strict=True)
    )


def test_weights_are_the_sum_of_inverse_label_counts():
    targets = np.repeat([[1, 0], [1, 1], [0, 0]], [18_000, 2_000, 10_000], axis=0)
    data = TrainingSet(Task("multi-label", ("a", "b")), targets, None)
    drawn = WeightedRandom().draw(data, np.random.default_rng(0)).index
    assert len(drawn) == len(targets)
    shares = np.histogram(drawn, [0, 18_000, 20_000, 30_000])[0] / len(drawn)
    assert shares == pytest.approx(np.array([0.9, 0.1 + 1, 1]) / 3, abs=0.01)


def test_lp_ros_adds_a_tenth_to_the_sets_below_the_mean():
    of, data = classes(120, 50, 20, 10)
    drawn = LabelPowersetOversampler().draw(data, np.random.default_rng(0)).index
    assert np.bincount(of[drawn]).tolist() == [120, 50, 30, 20]
    assert set(drawn) == set(range(200))


def test_smote_blends_near_neighbours_of_one_class_up_to_the_ratios():
    of, data = classes(100, 60, 3, 1)
    draws = Smote(ratios=(1, 0.9, 0.5, 0.2)).draw(data, np.random.default_rng(0))
    assert np.bincount(of[draws.index]).tolist() == [100, 90, 50, 20]
    assert (of[draws.index] == of[draws.partner]).all()
    blends = draws[draws.ratio > 0]
    assert len(blends) == 30 + 47  # the class of one can only be cloned
    assert set(abs(blends.index - blends.partner)) <= {1, 2, 3, 4, 5}
    assert 0.35 < blends.ratio.mean() < 0.65
