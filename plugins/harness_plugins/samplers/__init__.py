"""Class rebalancing."""

from harness_plugins.samplers.lp_ros import LabelPowersetOversampler
from harness_plugins.samplers.smote import Smote
from harness_plugins.samplers.uniform import Uniform
from harness_plugins.samplers.weighted import WeightedRandom

COMPONENTS = [LabelPowersetOversampler, Smote, Uniform, WeightedRandom]
