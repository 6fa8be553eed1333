"""Feature extractors."""

from harness_plugins.backbones.timm_models import Timm

COMPONENTS = [Timm]
