"""A plugin-based AutoML benchmarking harness for retinal fundus images."""

from harness import privacy

privacy.silence_telemetry()
