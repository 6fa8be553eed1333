"""Runs in MLflow. Each has a key, so that doing a thing again never logs it twice."""

import gc
import json
import math
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from mlflow.entities import Metric, Param, RunTag

from harness.errors import UserError
from harness.results import Row
from harness.storage.workspace import Workspace, this_command
from harness.tracking.address import (
    experiment_prefix,
    has_runs,
    team_uri,
    without_credentials,
    without_password,
)
from harness.tracking.client import Client

Kind = Literal["result", "search", "trial"]
RESULTS = "tags.`harness.kind` = 'result' and attributes.status = 'FINISHED'"
TAG_LENGTH = 5000
"""The longest tag that every MLflow server accepts. A row's JSON is split over several tags."""


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause garbage collection, which slows the listing of many runs: each has many objects."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_gc_paused()
def all_results(workspace: Workspace) -> dict[str, list[Row]]:
    """The rows of every benchmark that has any, the one with the latest result first."""
    if not has_runs(workspace):
        return {}
    names = (client := Client(workspace)).benchmarks()
    rows: dict[str, list[Row]] = {}
    for run in client.search(list(names), RESULTS):
        rows.setdefault(names[run.info.experiment_id], []).append(_row(run))
    return rows


def has_experiment(workspace: Workspace, benchmark: str) -> bool:
    return has_runs(workspace) and bool(Client(workspace).experiment_of(benchmark))


def _row(run: Any) -> Row:
    tags = run.data.tags
    pieces = (tags[name] for name in sorted(tags) if name.startswith("harness.row."))
    return Row.model_validate_json("".join(pieces))


class Tracker:
    """A benchmark's MLflow experiment, which is created unless the command only reads."""

    def __init__(self, workspace: Workspace, benchmark: str, patient_data: bool = False) -> None:
        self.workspace = workspace
        self.may_identify = patient_data or not team_uri()
        """Whether runs may hold ids, file names and images."""
        self.experiment = ""
        """The experiment's id, or empty if there is none."""
        if has_runs(workspace) or not workspace.reading:
            with self.client.exclusive():
                self.experiment = self._find_or_create(benchmark)

    @cached_property
    def client(self) -> Client:
        return Client(self.workspace)

    def _find_or_create(self, benchmark: str) -> str:
        artifacts = None if team_uri() else self.workspace.artifacts.as_uri()
        if found := self.client.experiment_of(benchmark):
            if found.lifecycle_stage != "active":
                raise UserError(
                    f"The MLflow experiment {found.name} was deleted. Restore it with "
                    "`mlflow experiments restore`, or use another work directory."
                )
            if artifacts and found.artifact_location != artifacts:
                self.client.move_artifacts(found.artifact_location, artifacts)
            return str(found.experiment_id)
        if self.workspace.reading:
            return ""
        # Without this tag, the UI opens on its view for language models.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return str(self.client.create_experiment(experiment_prefix() + benchmark, artifacts, tags))

    def open(
        self, key: str, name: str, kind: Kind, params: Mapping[str, Any], parent: str = ""
    ) -> "Run":
        """The run with this key, set running. It is created if there is none."""
        tags = {"harness.key": key, "harness.kind": kind, "harness.command": this_command()}
        tags |= {"mlflow.parentRunId": parent} if parent else {}
        with self.client.exclusive():
            found = next(self._search(f"tags.`harness.key` = '{key}'"), None)
            stored = found or self.client.create_run(self.experiment, tags=tags, run_name=name)
            run = Run(self, stored.info.run_id, is_new=not found)
            if found:
                run.tag(tags)
                self.client.update_run(run.id, "RUNNING")
            if not stored.data.params:
                self.client.log_batch(run.id, params=[Param(*pair) for pair in _flatten(params)])
        return run

    @_gc_paused()
    def rows(self, key: str | None = None) -> list[Row]:
        """The finished results, or the one with this key."""
        query = RESULTS + (f" and tags.`harness.key` = '{key}'" if key else "")
        return [self.located(_row(run)) for run in self._search(query)]

    def trials(self, search_id: str) -> list[Any]:
        """A search's MLflow runs, oldest first."""
        return list(self._search(f"tags.`mlflow.parentRunId` = '{search_id}'"))[::-1]

    def located(self, row: Row) -> Row:
        """The row with the path of its predictions, if they are in this work directory."""
        path = self.workspace.predictions(row.run_id)
        return row.model_copy(update={"predictions": str(path) if path.exists() else None})

    def _search(self, query: str) -> Iterator[Any]:
        return self.client.search([self.experiment], query) if self.experiment else iter(())


class Run:
    """One open MLflow run."""

    def __init__(self, tracker: Tracker, id: str, is_new: bool) -> None:
        self.client, self.id, self._may_identify = tracker.client, id, tracker.may_identify
        self._steps: dict[str, int] = {}
        self._is_new, self._files = is_new, tracker.workspace.run_files(id)

    def log(self, figures: Mapping[str, float | None], prefix: str = "", step: int = 0) -> None:
        self.client.log_batch(self.id, metrics=_metrics(figures, prefix, step))

    def log_curves(self, curves: list[dict[str, float | None]], prefix: str = "") -> None:
        """Log the epochs that this run doesn't have yet."""
        if prefix not in self._steps and not self._is_new:
            history = self.client.get_metric_history(self.id, f"{prefix}train_loss")
            self._steps[prefix] = len(history)
        known = self._steps.get(prefix, 0)
        new = [m for i, e in enumerate(curves[known:], known + 1) for m in _metrics(e, prefix, i)]
        if new:
            self.client.log_batch(self.id, metrics=new)
        self._steps[prefix] = max(known, len(curves))

    def log_folder(self, folder: Path) -> None:
        """Log the folder's files as artifacts. This may move them out of the folder."""
        if team_uri():
            self.client.log_artifacts(self.id, str(folder))
        else:
            shutil.copytree(folder, self._files, copy_function=os.replace, dirs_exist_ok=True)

    def log_row(self, row: Row) -> None:
        """Log the row's figures as metrics, and the whole row as JSON in tags."""
        record = row.model_dump(mode="json", exclude={"predictions"})
        record["jackknife"] = row.jackknife and row.jackknife.model_dump()
        text = json.dumps(record, separators=(",", ":"))
        figures = {"seconds": row.seconds} | {
            f"{part}.{name}": value
            for part in ("train", "validation", "test")
            for name, value in getattr(row, part).items()
        }
        self.log(figures)
        pieces: dict[str, str] = {}
        if not self._is_new:  # blank what was logged for an earlier version of the row
            earlier = self.client.get_run(self.id).data
            pieces = {name: "" for name in earlier.tags if name.startswith("harness.row.")}
            now, undefined = int(time.time() * 1000), [k for k, v in figures.items() if v is None]
            blanks = [
                Metric(name, math.nan, now, 0) for name in undefined if name in earlier.metrics
            ]
            self.client.log_batch(self.id, metrics=blanks)
        starts = enumerate(range(0, len(text), TAG_LENGTH))
        self.tag(pieces | {f"harness.row.{i:03}": text[at : at + TAG_LENGTH] for i, at in starts})

    def tag(self, tags: Mapping[str, str]) -> None:
        self.client.log_batch(self.id, tags=[RunTag(k, v[:TAG_LENGTH]) for k, v in tags.items()])

    def close(self, status: Literal["FINISHED", "FAILED"], **tags: str) -> None:
        if "error" in tags:
            withheld = "See the terminal: an error may name a patient's file."
            tags["error"] = without_password(tags["error"]) if self._may_identify else withheld
        if tags:
            self.tag({f"harness.{k}": without_credentials(value) for k, value in tags.items()})
        self.client.set_terminated(self.id, status)


def _metrics(figures: Mapping[str, float | None], prefix: str, step: int) -> list[Metric]:
    now = int(time.time() * 1000)
    return [
        Metric(_valid_key(prefix + name), value, now, step)
        for name, value in figures.items()
        if value is not None and math.isfinite(value)
    ]


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """MLflow parameters with dotted keys, as `--set` takes them: `head.name` becomes `head`."""
    for key, value in table.items():
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            value = value[0] if len(value) == 1 else {str(i): v for i, v in enumerate(value)}
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is not None:
            name = prefix[:-1] if key == "name" and prefix else prefix + key
            yield _valid_key(name), value if isinstance(value, str) else json.dumps(value)


def _valid_key(key: str) -> str:
    return re.sub(r"[^\w\-. ]", "_", key)
