"""From features to logits."""

from harness_plugins.heads.attention import AttentionPooling
from harness_plugins.heads.ctran import CTran
from harness_plugins.heads.ctran_ensembles import EnsembleVariant1, EnsembleVariant2, IECTe, IeECT
from harness_plugins.heads.ctran_masked import MaskedCTran
from harness_plugins.heads.dpd import IEViTDynamic
from harness_plugins.heads.ievit import IEViT, IEViTUnequal
from harness_plugins.heads.linear import Linear
from harness_plugins.heads.ml_decoder import MLDecoder
from harness_plugins.heads.ridge import Ridge

COMPONENTS = [
    AttentionPooling,
    CTran,
    EnsembleVariant1,
    EnsembleVariant2,
    IECTe,
    IeECT,
    MaskedCTran,
    IEViTDynamic,
    IEViT,
    IEViTUnequal,
    Linear,
    MLDecoder,
    Ridge,
]
