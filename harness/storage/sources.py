"""Hashes of source code, for cache keys. Comments, docstrings, layout and messages don't count."""

import ast
import hashlib
import sys
from pathlib import Path

OFF_PATH = (
    *("allocation", "errors", "heartbeat", "hooks", "plugin_files", "privacy", "registry"),
    *("results", "terminal", "storage.files", "storage.locks", "storage.origin"),
    *("storage.sources", "storage.workspace", "training.devices", "training.manifest"),
    *("execution.executor", "tracking", "reporting", "benchmark", "search.logger"),
)
"""The core's modules and packages on which no stored image, feature, weight or trial depends."""
MESSAGES = {"say", "UserError", "FatalError"}
"""The calls whose text is only displayed, and so is left out of a digest."""

Imports = list[ast.Import | ast.ImportFrom]
parsed_files: dict[Path, tuple[str, Imports]] = {}
"""Each file is read once, so that its digest stays that of the code which is running."""


def source_files(module: str) -> dict[str, str]:
    """A digest for the module's file and each that it imports, by its path within the project."""
    if (file := getattr(sys.modules[module], "__file__", None)) is None:
        return {}
    root = Path(file).parents[module.count(".") + (Path(file).stem == "__init__")]
    # An installed package's neighbours are other libraries, so follow only its own imports.
    # A checked-out one's neighbours belong to its project.
    package = module.partition(".")[0]
    only = package if package == "harness" or root.name.endswith("-packages") else None
    digests: dict[Path, str] = {}
    waiting = [Path(file)]
    while waiting:
        if (path := waiting.pop()) not in digests:
            if path not in parsed_files:
                parsed_files[path] = _parse(path)
            digests[path], imports = parsed_files[path]
            waiting += _imported_files(path, imports, root, only)
    return {path.relative_to(root).as_posix(): digest for path, digest in digests.items()}


def _parse(path: Path) -> tuple[str, Imports]:
    """The digest of a file's code, and its import statements."""
    code, imports = path.read_bytes(), []
    if path.suffix == ".py":
        tree = ast.parse(code)
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imports.append(node)
            _drop_prose(node)
        code = ast.unparse(tree).encode()
    return hashlib.sha256(code).hexdigest(), imports


def _drop_prose(node: ast.AST) -> None:
    if isinstance(body := getattr(node, "body", None), list):
        body[:] = [one for one in body if not (isinstance(one, ast.Expr) and _is_text(one.value))]
    elif isinstance(node, ast.Call) and getattr(node.func, "id", None) in MESSAGES:
        for place, text in enumerate(node.args):
            if isinstance(text, ast.JoinedStr) or _is_text(text):
                # What fills an f-string's gaps is code, and may assign a name.
                gaps = [part for part in getattr(text, "values", []) if not _is_text(part)]
                node.args[place] = ast.JoinedStr(gaps)


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _imported_files(path: Path, imports: Imports, root: Path, only: str | None) -> list[Path]:
    """The files under `root` that these statements name, if they lie in the package `only`."""
    names: list[list[str]] = []
    for node in imports:
        if isinstance(node, ast.Import):
            names += [alias.name.split(".") for alias in node.names]
        else:
            base = list(path.relative_to(root).parts[: -node.level]) if node.level else []
            base += node.module.split(".") if node.module else []
            names += [base, *([*base, alias.name] for alias in node.names)]
    places = [root.joinpath(*name) for name in names if name and _is_hashed(name, only)]
    files = [file for place in places for file in (Path(f"{place}.py"), place / "__init__.py")]
    return [file for file in files if file.is_file()]


def _is_hashed(name: list[str], only: str | None) -> bool:
    if name[0] != "harness":
        return only in (None, name[0])
    # In a clone, the harness lies beside a plugin file, but is no part of it.
    off_path = {".".join(name[1:2]), ".".join(name[1:3])}.intersection(OFF_PATH)
    return only == "harness" and not off_path
