"""A folder that works without the work directory: safetensors, MLflow, ONNX and a model card."""

import logging
import re
import shutil
import sys
import warnings
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from mlflow import pyfunc

from harness.config.recipe import Recipe
from harness.errors import UserError, one_line
from harness.evaluation.evaluation_set import EvaluationSet
from harness.inference.predict import thresholds_of
from harness.inference.saved import SavedMember, SavedModel
from harness.inference.thresholds import Rule
from harness.plugin_files import module_name, own_files
from harness.registry import registry
from harness.reporting.rescoring import rescored
from harness.reporting.sheet import caveats, estimate, markdown_text
from harness.storage.files import writing
from harness.terminal import say
from harness.training.manifest import REFERENCE, Manifest, save_reference, weights_path
from harness.training.reference import Recorder

TOLERANCE = 1e-3
"""How far an ONNX probability may be from PyTorch's in fp32."""
REQUIRED = ("fundus-harness", "torch", "timm")
CHECKPOINT_FOLDER = re.compile(r"(?<=weights=).*[/\\]")


def export(model: SavedModel, out: Path, record: EvaluationSet | None, *, force: bool) -> None:
    """Write the model to `out`. `record` describes its data, if the work directory has that."""
    if out.is_file():
        raise UserError(f"{out} exists already, as a file. Name a folder with --out.")
    with writing(out, force=force) as folder:
        members = model.members
        logging.getLogger("mlflow").setLevel(logging.ERROR)
        needed = _distributions(modules := _modules(model))
        files = [file for file in registry().files if module_name(file) in modules]  # --plugin
        code = {str(f) for file in files for f in own_files(sys.modules[module_name(file)])}
        pyfunc.save_model(
            str(folder),
            loader_module="harness.using.pyfunc",
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in needed],
            code_paths=sorted(code) or None,
            metadata={"plugins": [file.name for file in files]},
        )
        model.manifest.result = rescored(model.manifest.result, model.folder, record)
        (manifest := _without_folders(model)).save(folder)
        for file in model.folder.glob("*.safetensors"):
            shutil.copyfile(file, folder / file.name)
        if not (folder / REFERENCE).exists():  # an older model: record its outputs now
            model.trace(reference := Recorder(), members)
            save_reference(folder, reference.arrays)
        gaps = []
        for number, member in enumerate(members):
            say(f"Writing ONNX for {member.recipe.title}")
            gaps.append(_onnx(member, weights_path(folder, number).with_suffix(".onnx")))
        card = _card(model, manifest, gaps, needed, files)
        (folder / "README.md").write_text(card, encoding="utf-8")


def _without_folders(model: SavedModel) -> Manifest:
    """A copy of the manifest in which checkpoints have file names instead of local paths."""
    manifest = model.manifest.model_copy(deep=True)
    for member, recipe in zip(manifest.members, model.recipes, strict=True):
        _name_checkpoints(member.recipe, recipe)
    row = manifest.result
    row.name, *row.changes = (CHECKPOINT_FOLDER.sub("", one) for one in (row.name, *row.changes))
    return manifest


def _name_checkpoints(table: dict[str, Any], recipe: Recipe) -> None:
    for spec, backbone in zip(table["backbone"], recipe.backbone, strict=True):
        needed = dict(backbone.blank())
        spec.update({k: v.name for k, v in backbone if isinstance(v, Path) and needed[k] != v})
    if recipe.start_from:
        _name_checkpoints(table["start_from"], recipe.start_from)


def _modules(model: SavedModel) -> set[str]:
    """The top-level modules that the model's components come from."""
    used = [component for recipe in model.recipes for component in recipe.components()]
    return {type(c).__module__.partition(".")[0] for c in (*used, model.ensembler) if c}


def _distributions(modules: set[str]) -> list[str]:
    """The packages that an export needs: `REQUIRED`, and those that provide these modules."""
    points = entry_points(group="harness")
    own = [p.dist.name for p in points if p.dist and p.module.partition(".")[0] in modules]
    return list(dict.fromkeys([*REQUIRED, *own]))


def _onnx(member: SavedMember, path: Path) -> float:
    """Write the member as ONNX, and check it on a batch of another size.

    Returns the largest difference between its probabilities and PyTorch's.
    """
    size, rng = member.recipe.image_size, np.random.default_rng(0)
    example, check = (rng.random((count, 3, size, size), dtype=np.float32) for count in (2, 3))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        expected = member.cpu()(torch.from_numpy(check)).numpy()
        try:
            torch.onnx.export(
                member,
                (torch.from_numpy(example),),
                path,
                input_names=["images"],
                output_names=["probabilities"],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                dynamo=True,
                external_data=False,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            why = one_line(error.__cause__ or error).partition("\n")[0]
            raise UserError(f"{member.recipe.title} can't be written as ONNX. {why}") from None
    graph = onnx.load(path)
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    onnx.save(graph, path)
    [found] = onnxruntime.InferenceSession(path).run(None, {"images": check})
    if not (gap := float(np.abs(found - expected).max())) <= TOLERANCE:
        raise UserError(f"The ONNX of {member.recipe.title} is {gap:.2g} from PyTorch.")
    return gap


def _card(
    model: SavedModel, manifest: Manifest, gaps: list[float], needed: list[str], files: list[Path]
) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, ""),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["text"] = lambda value: markdown_text(str(value))
    return environment.get_template("card.md").render(
        manifest=manifest,
        row=manifest.result,
        members=zip(model.recipes, gaps, strict=True),
        thresholds=thresholds_of(model, Rule.parse("f1")),
        estimate=estimate,
        caveats=caveats,
        needed=needed,
        plugin_files=[file.name for file in files],
    )
