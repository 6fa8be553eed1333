"""A single Python file as a plugin, for experiments that need no package."""

import sys
import traceback
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType

from harness.errors import UserError, one_line
from harness.hooks import hookimpl
from harness.interfaces.component import Component
from harness.storage.keys import forget_sources
from harness.storage.sources import source_files


def module_name(path: Path) -> str:
    return f"plugin_file_{path.stem.replace('.', '_')}"


def run_file(path: Path) -> ModuleType:
    module = ModuleType(module_name(path))
    module.__file__ = str(path)
    earlier = sys.modules.get(module.__name__)
    if earlier and earlier.__file__ != module.__file__:
        raise UserError(f"The plugins {earlier.__file__} and {path} need different file names.")
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the modules beside it
    try:
        _forget_helpers(module, path)
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        del sys.modules[module.__name__]
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        line = f", line {frames[-1].lineno}" if frames else ""
        raise UserError(f"Can't load the plugin {path}{line}: {one_line(error)}") from None
    return module


def own_files(module: ModuleType) -> list[Path]:
    """The file, and what it imports from its folder."""
    folder = Path(module.__file__ or "").parent
    return [folder / name for name in source_files(module.__name__)]


def _forget_helpers(module: ModuleType, path: Path) -> None:
    """So that a notebook's second call runs their edits, as their keys will say."""
    forget_sources([path])
    forget_sources(files := own_files(module))
    for name, loaded in list(sys.modules.items()):
        file = getattr(loaded, "__dict__", {}).get("__file__")
        if file and Path(file) != path and Path(file) in files:
            del sys.modules[name]
            Path(cache_from_source(file)).unlink(missing_ok=True)  # it notices whole seconds only


def ensure_hook(module: ModuleType) -> None:
    """A module without a hook of its own offers every named component that it defines."""
    if any(name.startswith("harness_") and callable(v) for name, v in vars(module).items()):
        return
    classes = (value for value in vars(module).values() if isinstance(value, type))
    own = [c for c in classes if issubclass(c, Component) and c.__module__ == module.__name__]
    if not (named := [cls for cls in own if "name" in vars(cls)]):
        raise UserError(f'{module.__file__} defines no component with a name, as in name = "mine".')
    vars(module)["harness_components"] = hookimpl(lambda: named)
