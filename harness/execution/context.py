"""All that a worker needs besides its jobs, and the check that a node can do them as we would."""

import pickle
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from harness.errors import UserError, one_line
from harness.interfaces.backbone import Backbone
from harness.interfaces.component import Component
from harness.plugin_files import module_name, own_files
from harness.registry import registry
from harness.storage.keys import key_of
from harness.storage.workspace import Workspace
from harness.training import pretrained
from harness.training.trainer import Trainer, training_code


@dataclass(frozen=True)
class WorkerContext:
    """All that a worker needs besides its jobs.

    It holds no component as an object, so that a node without the plugin can still say so.
    """

    workspace: Workspace
    trainers: bytes
    code: dict[str, str]
    components: list[tuple[str, dict[str, Any], str]]
    """Each one's kind, spec and key."""
    files: dict[str, Path]
    """What other nodes get a copy of, by its name there: weights and `--plugin` files."""
    plugins: list[str]
    """The names of the files to load."""
    cache_dir: Path | None
    stall_limit: float

    @classmethod
    def pack(
        cls,
        trainers: Sequence[Trainer],
        components: Iterable[Component],
        cache_dir: Path | None,
        stall_limit: float,
    ) -> Self:
        used = {repr(one): one for one in (*components, *trainers[0].scorer.metrics)}.values()
        backbones = [one for one in used if isinstance(one, Backbone)]
        found = pretrained.survey(backbones, may_download=False).files
        files, plugins = {f"weights/{name}": path for name, path in found.items()}, []
        for plugin in registry().files:
            folder = f"plugins/{key_of(str(plugin.parent))}"
            plugins.append(f"{folder}/{plugin.name}")
            for file in own_files(sys.modules[module_name(plugin)]):
                files[f"{folder}/{file.relative_to(plugin.parent).as_posix()}"] = file
        return cls(
            trainers[0].workspace,
            pickle.dumps(trainers),
            training_code(),
            [(one.kind, one.spec(), _key(one)) for one in used],
            files,
            plugins,
            cache_dir and cache_dir.expanduser().resolve(),
            stall_limit,
        )

    def load_plugins(self, copy: Path | None) -> None:
        """Run the plugin files in this process, or their copies in that folder."""
        for name in self.plugins:
            registry().load_file(copy / name if copy else self.files[name])

    def using_weights(self, copy: Path | None) -> AbstractContextManager[None]:
        """In this block, pretrained weights come from the work directory or from that folder."""
        return pretrained.looking_in(copy / "weights" if copy else self.workspace.weights)

    def differences(self) -> list[str]:
        """What this process lacks, or has in another version."""
        own = training_code()
        found = [f"another version of {name}" for name in own if own[name] != self.code[name]]
        for kind, spec, key in self.components:
            what = f"the {kind} {spec['name']}"
            try:
                cls, _ = registry().find(kind, spec["name"])
            except UserError:
                found.append(f"no plugin with {what}")
                continue
            try:
                if _key(cls.model_validate({k: v for k, v in spec.items() if k != "name"})) != key:
                    found.append(f"another version of {what}")
            except Exception as error:
                found.append(f"a version of {what} that fails ({one_line(error)})")
        broken = [f"a broken plugin, {name} ({why})" for name, why in registry().broken.items()]
        return list(dict.fromkeys(found and found + broken))


def _key(component: Component) -> str:
    return key_of(component, isinstance(component, Backbone) and component.weights_key())
