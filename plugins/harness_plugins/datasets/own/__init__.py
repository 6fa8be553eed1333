"""Datasets that a benchmark file describes, so that users' own data needs no Python."""

from harness_plugins.datasets.own.folders import ClassFolders
from harness_plugins.datasets.own.table import Table

COMPONENTS = [ClassFolders, Table]
