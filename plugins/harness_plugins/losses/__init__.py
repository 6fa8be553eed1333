"""Losses."""

from harness_plugins.losses.cross_entropy import CrossEntropy
from harness_plugins.losses.focal import Asymmetric, Focal
from harness_plugins.losses.ordinal import Ordinal

COMPONENTS = [Asymmetric, CrossEntropy, Focal, Ordinal]
