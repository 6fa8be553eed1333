"""From several models' predictions to one."""

from harness_plugins.ensemblers.average import Average
from harness_plugins.ensemblers.greedy import Greedy
from harness_plugins.ensemblers.weighted import Weighted

COMPONENTS = [Average, Greedy, Weighted]
