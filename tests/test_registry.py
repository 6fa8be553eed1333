from importlib.metadata import EntryPoint
from types import SimpleNamespace

import pytest

from harness import registry as module
from harness.errors import UserError
from harness.hooks import hookimpl
from harness.registry import Registry
from harness_plugins.samplers import Uniform


def test_a_broken_plugin_is_listed_and_breaks_nothing_else(monkeypatch):
    entries = [
        EntryPoint("bad", "no_such_module", "harness"),
        *module.entry_points(group="harness"),
    ]
    monkeypatch.setattr(module, "entry_points", lambda group: entries)
    found = Registry()
    assert found.find("sampler", "uniform") == (Uniform, {})
    assert "ModuleNotFoundError" in found.broken["no_such_module"]
    with pytest.raises(UserError, match="no_such_module failed to load"):
        found.find("sampler", "mine")


def test_two_components_with_one_name_are_an_error_that_names_both():
    class Impostor(Uniform):
        pass

    found = Registry()
    found.register(SimpleNamespace(harness_components=hookimpl(lambda: [Impostor])), "other")
    with pytest.raises(UserError, match=r"harness_plugins\.samplers\.uniform and test_registry"):
        found.components("sampler")
