"""A single Python file as a plugin, for experiments that need no package."""

import sys
import traceback
from pathlib import Path
from types import ModuleType

from harness.errors import UserError, cause
from harness.hooks import hookimpl
from harness.interfaces.component import Component
from harness.stores.keys import forget_sources


def run_file(path: Path) -> ModuleType:
    module = ModuleType(f"plugin_file_{path.stem.replace('.', '_')}")
    module.__file__ = str(path)
    earlier = sys.modules.get(module.__name__)
    if earlier and earlier.__file__ != module.__file__:
        raise UserError(f"The plugins {earlier.__file__} and {path} need different file names.")
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the modules beside it
    forget_sources()
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        del sys.modules[module.__name__]
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        line = f", line {frames[-1].lineno}" if frames else ""
        raise UserError(f"Can't load the plugin {path}{line}: {cause(error)}") from None
    return module


def ensure_hook(module: ModuleType) -> None:
    """A module without a hook of its own offers every named component that it defines."""
    if any(name.startswith("harness_") and callable(v) for name, v in vars(module).items()):
        return
    classes = (value for value in vars(module).values() if isinstance(value, type))
    own = [c for c in classes if issubclass(c, Component) and c.__module__ == module.__name__]
    if not (named := [cls for cls in own if "name" in vars(cls)]):
        raise UserError(f'{module.__file__} defines no component with a name, as in name = "mine".')
    vars(module)["harness_components"] = hookimpl(lambda: named)
