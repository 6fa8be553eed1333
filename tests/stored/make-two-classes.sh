#!/usr/bin/env bash
# Writes two-classes.tar.xz, with release 0.1.0 installed. That release averaged its figures over
# both classes. The weights are left out, since only the results are read.
set -euo pipefail
archive=$(realpath "$(dirname "$0")")/two-classes.tar.xz
test ! -e "$archive"
cd "$(mktemp -d)"

python - <<'PYTHON'
from pathlib import Path
import numpy as np
from PIL import Image
from harness_plugins.datasets.demo import draw_eye

rng = np.random.default_rng(0)
for number in range(150):
    ill = number % 4 == 0
    (folder := Path("eyes", "ill" if ill else "healthy")).mkdir(parents=True, exist_ok=True)
    Image.fromarray(draw_eye(["HAZE"] * ill, rng)).save(folder / f"{number}.jpg", quality=60)
PYTHON
cat >eyes.toml <<'TOML'
data = "eyes"
fidelity = "paper"
score_training_part = true
dataset = { name = "folders", classes = ["healthy", "ill"] }
[defaults]
backbone = { name = "timm", model = "test_resnet", pretrained = false }
image_size = 32
unfreeze = 0
[recipes]
good = { learning_rate = 0.02 }
never = { learning_rate = 1e-9, epochs = 1 }
TOML
harness bench eyes.toml --workdir work --json >report.json
harness clean --trained --workdir work
tar --create --xz --owner=0 --group=0 --exclude 'member-*' --exclude '*.png' --file "$archive" \
    work eyes eyes.toml report.json
rm -r "$PWD"
