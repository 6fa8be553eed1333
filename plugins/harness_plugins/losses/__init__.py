"""Losses."""

from harness_plugins.losses.cross_entropy import CrossEntropy

COMPONENTS = [CrossEntropy]
