"""AutoGluon's side of `versus_autogluon.py`. It runs in AutoGluon's own environment."""

import json
import sys
import time
from pathlib import Path

started = time.monotonic()

import pandas as pd  # noqa: E402
from autogluon.multimodal import MultiModalPredictor  # noqa: E402

folder, metric, backbone, limit = Path(sys.argv[1]), *sys.argv[2:]
table = pd.read_csv(folder / "labels.csv", dtype={"id": str})
train, validation, test = (table[table["part"] == part] for part in ("train", "validation", "test"))
predictor = MultiModalPredictor(
    "class", "multiclass", eval_metric=metric, path=str(folder / f"model-{time.time():.0f}")
)
predictor.fit(
    train[["image", "class"]],
    tuning_data=validation[["image", "class"]],
    time_limit=int(limit),
    hyperparameters={"model.timm_image.checkpoint_name": backbone},
)
predictor.predict_proba(test[["image"]]).set_axis(test["id"]).to_csv(folder / "autogluon.csv")
(folder / "autogluon.json").write_text(json.dumps({"seconds": time.monotonic() - started}))
