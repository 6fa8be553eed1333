"""A plugin-based AutoML benchmarking harness for retinal fundus images."""

import os

from harness import privacy

privacy.silence_telemetry()
# An operator that Apple's GPU lacks then runs on the CPU. torch reads this when it is imported.
os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")
