from harness_plugins.strategies.staged import Staged
from harness_plugins.strategies.tpe import Tpe

COMPONENTS = [Staged, Tpe]
