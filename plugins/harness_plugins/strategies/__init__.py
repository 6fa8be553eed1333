from harness_plugins.strategies.cost_aware import CostAware
from harness_plugins.strategies.tpe import Tpe

COMPONENTS = [CostAware, Tpe]
