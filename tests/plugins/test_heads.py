import numpy as np
import pytest
import torch

from harness.errors import UserError
from harness.interfaces.backbone import Features
from harness.interfaces.head import FeatureShape, HeadInputs, HeadShapes
from harness.interfaces.task import Task
from harness.registry import registry
from harness_plugins import heads
from harness_plugins.heads.ctran import positional_encoding
from harness_plugins.heads.patches import PatchEmbedding, grid, rings

BUILT_IN = heads.COMPONENTS
LABELS = 5


def build(head, size=64):
    torch.manual_seed(0)
    task = Task("multi-label", tuple("abcde"))
    features = [FeatureShape(12 + i, 2, 2, 12 + i) for i in range(head.backbones)]
    return head.build(HeadShapes(task, features, size, torch.zeros(LABELS)))


def inputs(head, count=4, size=64, seed=0, training=False):
    torch.manual_seed(seed)
    maps = [torch.randn(count, 12 + i, 2, 2) for i in range(head.backbones)]
    targets = torch.randint(2, (count, LABELS)).float() if training else None
    features = [Features(m, m.mean((2, 3))) for m in maps]
    return HeadInputs(features, torch.rand(count, 3, size, size), targets)


def pick(batch, rows):
    features = [Features(f.map[rows], f.summary[rows]) for f in batch.features]
    return HeadInputs(features, batch.images[rows])


def logits(network, batch):
    output = network(batch)
    return output if torch.is_tensor(output) else sum(b.weight * b.logits for b in output)


def small(cls, **changes):
    return cls(**cls().at("smoke").model_dump() | changes)


@pytest.mark.parametrize("cls", BUILT_IN)
def test_no_prediction_depends_on_its_batch_mates(cls):
    network, batch = build(head := small(cls)).eval(), inputs(head)
    together = logits(network, batch)
    assert together.shape == (4, LABELS)
    assert together.std(dim=0).min() > 1e-4  # it does depend on its own image
    for rows in [2], [3, 1, 0]:
        assert torch.allclose(logits(network, pick(batch, rows)), together[rows], atol=1e-5)


@pytest.mark.parametrize("fidelity", ["quick", "smoke"])
@pytest.mark.parametrize("cls", BUILT_IN)
def test_every_parameter_gets_a_gradient(cls, fidelity):
    network = build(head := cls().at(fidelity))
    logits(network, inputs(head, count=8, training=True)).square().sum().backward()
    assert [n for n, p in network.named_parameters() if p.grad is None or not p.grad.any()] == []


@pytest.mark.parametrize(
    "head, counts",
    [
        (small(heads.CTran, layers=3), [5, 5, 5]),
        (small(heads.MaskedCTran, layers=3), [4 + 5] * 3),
        (small(heads.EnsembleVariant1, layers=2), [5, 5, 5, 5]),
        (small(heads.EnsembleVariant2, layers=3), [10, 10, 10]),
        (small(heads.IECTe, layers=3), [10, 20, 30]),
        (small(heads.IECTe, layers=3, append="mean"), [10, 11, 12]),
        (small(heads.IeECT, layers=3), [5, 10, 15]),
        (small(heads.IeECT, layers=3, append="mean"), [5, 6, 7]),
        (small(heads.IEViT, layers=3, patch=32), [145, 146, 147]),  # N + 1 + l
        (small(heads.IEViTUnequal, layers=3, patch=32), [529, 530, 531]),
    ],
)
def test_token_counts_follow_the_equations(head, counts):
    network, seen = build(head, 384), []
    for module in network.modules():
        if type(module).__name__ == "EncoderLayer":
            module.register_forward_pre_hook(lambda _, given: seen.append(given[0].shape[1]))
    network(inputs(head, size=384))
    assert seen == counts


def coverage(layout, size):
    covered = np.zeros((size, size))
    for top, left, side in layout.tolist():
        covered[top : top + side, left : left + side] += 1
    return covered


@pytest.mark.parametrize("size", [64, 96, 160, 224, 256, 384, 512])
def test_unequal_patches_tile_the_image_exactly(size):
    layout = rings(size, 32)
    assert (coverage(layout, size) == 1).all()
    assert (layout[:, 2] ** 2).sum() == size**2


def test_unequal_patches_have_the_papers_rings():
    assert np.unique(rings(384, 32)[:, 2], return_counts=True)[1].tolist() == [256, 192, 80]
    assert len(rings(224, 32)) <= 200


def test_each_token_embeds_its_own_patch():
    embed, images = PatchEmbedding(16, 6), torch.rand(2, 3, 64, 64)
    layout = torch.cat([rings(64, 16), grid(64, 16)]).flip(0)
    embed.arrange(layout)
    for token, (top, left, side) in zip(embed(images).unbind(1), layout.tolist(), strict=True):
        patch = images[:, :, top : top + side, left : left + side] * 2 - 1
        expected = embed.kernel(torch.nn.functional.interpolate(patch, 16)).flatten(1)
        assert torch.allclose(token, expected, atol=1e-5)


def test_the_positional_encoding_is_equation_1():
    table = positional_encoding(8, 16).view(8, 8, 16)
    assert table[3, 5, 2] == pytest.approx(np.sin(3 / 10000 ** (4 / 16)))
    assert table[3, 5, 1] == pytest.approx(np.cos(5 / 10000 ** (2 / 16)), abs=1e-6)


def test_variant_1_has_a_path_for_each_backbone():
    network, batch = build(head := small(heads.EnsembleVariant1, a=0.48)).eval(), inputs(head)
    other = HeadInputs([batch.features[0], inputs(head, seed=1).features[1]], batch.images)
    before, after = network(batch), network(other)
    assert [branch.weight for branch in before] == [0.48, 0.52]
    assert [torch.equal(a.logits, b.logits) for a, b in zip(before, after, strict=True)] == [1, 0]


def test_label_masks_score_only_what_they_hide():
    network = build(head := small(heads.MaskedCTran, dropout=0.0))
    batch = inputs(head, count=400, training=True)

    def run(targets):
        torch.manual_seed(0)
        return network(HeadInputs(batch.features, batch.images, targets))[0]

    first = run(batch.targets)
    assert set((~first.scored).sum(dim=1).tolist()) == {0, 1, 2, 3}  # up to 75% of 5
    assert torch.equal(
        run(torch.where(first.scored, 1 - batch.targets, batch.targets)).logits, first.logits
    )
    assert not torch.equal(run(1 - batch.targets).logits, first.logits)
    assert run(torch.full_like(batch.targets, torch.nan)).scored.all()


def test_an_image_size_that_patches_cannot_tile_is_named():
    with pytest.raises(UserError, match="multiple of its patch, 32; got 100"):
        build(heads.IEViT(), size=100)


@pytest.mark.parametrize("kind", ["head", "sampler", "ensembler"])
def test_every_value_of_a_search_space_is_valid(kind):
    for cls in registry().components(kind).values():
        for name, domain in cls.space.items():
            for value in getattr(domain, "values", None) or (domain.low, domain.high):
                assert getattr(cls(**{name: value}), name) == value
