"""Figures of merit."""

from harness_plugins.metrics.confusion import Confusion
from harness_plugins.metrics.grading import Grading
from harness_plugins.metrics.model_score import ModelScore
from harness_plugins.metrics.ranking import Ranking
from harness_plugins.metrics.rfmid_challenge import RfmidChallenge

COMPONENTS = [Confusion, Grading, ModelScore, Ranking, RfmidChallenge]
