"""The built-in datasets."""

from harness_plugins.datasets import own
from harness_plugins.datasets.aptos import Aptos
from harness_plugins.datasets.demo import Demo
from harness_plugins.datasets.fused import Fused
from harness_plugins.datasets.idrid import Idrid
from harness_plugins.datasets.jsiec import Jsiec
from harness_plugins.datasets.messidor2 import Messidor2
from harness_plugins.datasets.mured import Mured
from harness_plugins.datasets.rfmid import Rfmid
from harness_plugins.datasets.rfmid2 import Rfmid2

COMPONENTS = [
    Aptos,
    Demo,
    Fused,
    Idrid,
    Jsiec,
    Messidor2,
    Mured,
    Rfmid,
    Rfmid2,
    *own.COMPONENTS,
]
