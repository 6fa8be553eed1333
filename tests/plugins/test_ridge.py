"""The closed-form head, and the summary of several layers that it reads."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from conftest import recipe
from harness.errors import UserError
from harness_plugins.backbones import Timm
from harness_plugins.heads.ridge import ridge


@pytest.mark.parametrize("images, width", [(30, 8), (12, 40)])
def test_weights_and_left_out_predictions_are_scikit_learns(images, width):
    rng, peer = np.random.default_rng(0), Ridge(alpha=3, fit_intercept=False)
    x, y = rng.normal(size=(images, width)), rng.normal(size=(images, 2))
    weights, left_out = ridge(torch.tensor(x), torch.tensor(y), 3)
    assert weights.numpy() == pytest.approx(peer.fit(x, y).coef_.T)
    assert left_out.numpy() == pytest.approx(cross_val_predict(peer, x, y, cv=LeaveOneOut()))


def test_it_learns_in_one_step_despite_unknown_and_absent_labels(trainer):
    targets = trainer.corpus.targets.copy()
    targets[trainer.corpus.train[::3], 1] = np.nan
    targets[trainer.corpus.train, 2] = 0
    own = replace(trainer, corpus=replace(trainer.corpus, targets=targets))
    fit = own.fit(recipe(head="ridge", unfreeze=0, epochs=50), 0)
    predictions = own.predict(fit, "test")
    assert len(fit.curves) == 1 and np.isfinite(predictions).all()
    assert predictions[:, 2].max() < 0.05 and predictions[:, 1].std() > 0.01


def test_more_layers_lengthen_the_summary_and_leave_the_map_as_it_was():
    def features(layers):
        torch.manual_seed(0)
        network = Timm(model="test_vit", pretrained=False, layers=layers).build(64).eval()
        with torch.no_grad():
            return network(torch.rand(2, 3, 64, 64))

    (one_map, one), (three_map, three) = features(1), features(3)
    assert torch.equal(one_map, three_map) and torch.equal(three[:, : one.shape[1]], one)
    assert three.shape[1] == 9 * one_map.shape[1]
    with pytest.raises(UserError, match="not a plain ViT"):
        Timm(model="test_resnet", pretrained=False, layers=2).build(64)
