"""Steps between decoding and the image store."""

from harness_plugins.preprocessors.steps import Clahe, Crop, Denoise, Resize

COMPONENTS = [Clahe, Crop, Denoise, Resize]
