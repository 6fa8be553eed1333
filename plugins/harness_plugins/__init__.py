"""The built-in components. They register through the same entry point as anyone else's."""

from importlib import import_module

from harness.plugin import Component, hookimpl


@hookimpl
def harness_components(kind: str) -> list[type[Component]]:
    # One kind at a time, so that commands which need no network don't wait for torch.
    folder = {"loss": "losses", "strategy": "strategies"}.get(kind, f"{kind}s")
    return list(import_module(f"harness_plugins.{folder}").COMPONENTS)
