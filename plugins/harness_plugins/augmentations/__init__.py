"""Augmentation policies."""

from harness_plugins.augmentations.policies import (
    CTranPolicy,
    FundusPolicy,
    FusionPolicy,
    NoAugmentation,
)

COMPONENTS = [CTranPolicy, FundusPolicy, FusionPolicy, NoAugmentation]
