"""All that a plugin needs, under one import. `plugin.pyi` lists the names.

Each is imported when it is first used, so that a dataset or a metric doesn't wait for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("harness", __file__)
