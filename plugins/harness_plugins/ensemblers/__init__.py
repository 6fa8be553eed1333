"""From several models' predictions to one."""

from harness_plugins.ensemblers.average import Average
from harness_plugins.ensemblers.bagging import Bagging
from harness_plugins.ensemblers.boosting import Boosting
from harness_plugins.ensemblers.greedy import Greedy
from harness_plugins.ensemblers.stacking import Stacking
from harness_plugins.ensemblers.weighted import Weighted

COMPONENTS = [Average, Bagging, Boosting, Greedy, Stacking, Weighted]
