"""Each MuReD recipe takes a training step at its published size and batch, within 20 GB."""

import subprocess
import sys

import pytest

from harness.config.benchmark import load_benchmark

STEP = """
import resource, sys
from harness.config.benchmark import load_benchmark
from harness.config.options import Options
from harness.config.resolve import resolve_entries
from harness.benchmark.clock import Clock
from harness.benchmark.context import BenchmarkContext
from harness.training.draws import AugmentedSamples
import dataclasses, numpy as np

name, data, workdir = sys.argv[1:]
# Untrained weights take the same memory, and need no download.
options = Options(only=[name], data=data, workdir=workdir, settings={"backbone.pretrained": False})
[entry] = resolve_entries(load_benchmark("mured"), options, "paper")
[recipe] = entry.recipes
trainer = BenchmarkContext.open(load_benchmark("demo"), options, Clock()).trainer
# As many labels as MuReD has.
task = dataclasses.replace(trainer.corpus.task, labels=tuple(map(str, range(20))))
targets = np.tile(trainer.corpus.targets, 4)[:, :20]
corpus = dataclasses.replace(trainer.corpus, task=task, targets=targets)
training = dataclasses.replace(trainer, corpus=corpus).start(recipe, 0)

views = AugmentedSamples.of(corpus.train[: recipe.batch_size], view=1)
training.source.prepare(views)
loss, _ = training.train_on(views)
steps = {int(state["step"]) for state in training.optimiser.state.values()}
assert np.isfinite(loss) and steps == {1} and recipe.image_size == 384
assert all(parameter.grad is not None for parameter in training.network.parameters())
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory as Linux reports it")
@pytest.mark.parametrize("name", load_benchmark("mured").recipes)
def test_a_training_step_at_paper_size(name, session, demo_folder):
    arguments = [name, demo_folder, session.trainer.workspace.root]
    gigabytes = float(subprocess.check_output([sys.executable, "-c", STEP, *arguments]))
    print(f"{name}: {gigabytes:.1f} GB")
    assert gigabytes < 20
