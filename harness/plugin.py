"""All that a plugin needs, under one import."""

from harness.data.tables import flags, read_table
from harness.errors import UserError
from harness.hooks import hookimpl
from harness.interfaces.augmentation import Augmentation
from harness.interfaces.backbone import Backbone, BackboneNetwork, Features
from harness.interfaces.dataset import Dataset, Example, Listing
from harness.interfaces.ensembler import Ensembler, Validation
from harness.interfaces.head import Branch, Head, HeadInputs, HeadNetwork, HeadShapes
from harness.interfaces.loss import Loss
from harness.interfaces.metric import Metric
from harness.interfaces.preprocessor import Preprocessor
from harness.interfaces.sampler import Draws, Sampler, TrainingSet
from harness.interfaces.space import Choice, Range
from harness.interfaces.task import Task
from harness.registry import build
from harness.stores.weights import hub_file

__all__ = [
    "Augmentation",
    "Backbone",
    "BackboneNetwork",
    "Branch",
    "Choice",
    "Dataset",
    "Draws",
    "Ensembler",
    "Example",
    "Features",
    "Head",
    "HeadInputs",
    "HeadNetwork",
    "HeadShapes",
    "Listing",
    "Loss",
    "Metric",
    "Preprocessor",
    "Range",
    "Sampler",
    "Task",
    "TrainingSet",
    "UserError",
    "Validation",
    "build",
    "flags",
    "hookimpl",
    "hub_file",
    "read_table",
]
