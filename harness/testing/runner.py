"""Which checks a component gets, and what they found."""

import tempfile
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from harness.errors import one_line
from harness.interfaces.backbone import Backbone
from harness.interfaces.component import Component
from harness.interfaces.dataset import Dataset
from harness.interfaces.head import Head
from harness.interfaces.space import Choice, Range
from harness.registry import KINDS, invalid, registry
from harness.testing import functions, networks, strategies
from harness.testing.samples import NonconformingError, require


class Finding(BaseModel):
    """The result of one check of one component."""

    kind: str
    name: str
    check: str
    status: Literal["passed", "failed", "skipped"]
    advice: str = ""


class Checked(BaseModel):
    """The results of `harness check`."""

    findings: list[Finding]
    broken: dict[str, str] = {}
    """The plugins that failed to load, each with its cause."""

    @property
    def passed(self) -> bool:
        return not self.broken and all(finding.status != "failed" for finding in self.findings)


class _SkippedError(Exception):
    pass


def assert_conforms(component: Component | type[Component], data: Path | None = None) -> None:
    """Raise AssertionError if the component fails a check. A dataset reads the folder `data`."""
    if failed := [finding for finding in check(component, data) if finding.status == "failed"]:
        raise AssertionError("\n".join(f"{finding.check}: {finding.advice}" for finding in failed))


def check_installed(name: str | None, data: Path | None) -> Checked:
    """Check the components of that name, of any kind, or all. Only a named one reads `data`."""
    found = registry()
    every = [cls for kind in KINDS for cls in found.components(kind).values()]
    if name is None:
        return Checked(findings=[one for cls in every for one in check(cls)], broken=found.broken)
    chosen: list[Component | type[Component]] = [cls for cls in every if cls.name == name]
    chosen = chosen or [cls(**given) for cls in every if (given := cls.from_alias(name))]
    if not chosen:
        raise found.not_found("component", name, [cls.name for cls in every])
    return Checked(findings=[one for component in chosen for one in check(component, data)])


def check(component: Component | type[Component], data: Path | None = None) -> list[Finding]:
    """Run a component's checks. A class is built with its `example` parameters, at `smoke`."""
    cls = component if isinstance(component, type) else type(component)
    finding = partial(Finding, kind=cls.kind, name=cls.name)
    if isinstance(component, type):
        required = {name for name, field in cls.model_fields.items() if field.is_required()}
        if issubclass(cls, Dataset) and required - cls.example.keys():
            return [finding(check="parameters", status="skipped", advice="Check an instance.")]
        try:
            component = cls.model_validate(cls.example).at("smoke")
        except (ValidationError, TypeError) as error:
            why = invalid(cls.name, error) if isinstance(error, ValidationError) else f"{error}."
            advice = f"{why} It must build from its defaults, `example` and `reduced`."
            return [finding(check="parameters", status="failed", advice=advice)]
    findings = []
    for name, run in _checks(component, data):
        title = name.replace("_", " ")
        try:
            run()
            findings.append(finding(check=title, status="passed"))
        except _SkippedError as error:
            findings.append(finding(check=title, status="skipped", advice=str(error)))
        except Exception as error:
            advice = _advice(error, cls)
            if advice not in [earlier.advice for earlier in findings]:
                findings.append(finding(check=title, status="failed", advice=advice))
    return findings


def _checks(component: Component, data: Path | None) -> Iterator[tuple[str, Callable[[], Any]]]:
    yield "search space", partial(_search_space, component)
    if isinstance(component, Head | Backbone):
        for one in networks.CHECKS:
            yield one.__name__, partial(_on_each_subject, one, component)
    elif isinstance(component, Dataset):
        yield "listed examples", partial(_on_its_data, component, data)
    else:
        each: Any = (functions.CHECKS | {"strategy": strategies.CHECKS})[component.kind]
        yield from ((one.__name__, partial(one, component)) for one in each)


def _on_each_subject(one: Callable[[networks.Subject], None], component: Head | Backbone) -> None:
    for subject in networks.subjects(component):
        one(subject)


def _on_its_data(dataset: Dataset, data: Path | None) -> None:
    if not (data or dataset.synthetic):
        raise _SkippedError("Pass its folder with --data.")
    with tempfile.TemporaryDirectory() as scratch:
        if not data:
            dataset.fetch(Path(scratch))
        folder = dataset.unpack(data, Path(scratch)) if data else Path(scratch)
        functions.listed_examples(dataset, folder)


def _search_space(component: Component) -> None:
    cls = type(component)
    for key, domain in cls.space.items():
        require(
            key in cls.model_fields, f"`space` names {key}, so declare it, as in {key}: int = 1."
        )
        require(isinstance(domain, Choice | Range), f"Make space[{key!r}] a Choice or a Range.")
        values = domain.values if isinstance(domain, Choice) else (domain.low, domain.high)
        require(values, f"Give the Choice of {key} some values.")
        if isinstance(domain, Range):
            require(domain.low < domain.high, f"Put the low end of {key}'s Range first.")
            require(domain.low > 0 or not domain.log, f"Start the log Range of {key} above 0.")
            whole = isinstance(domain.low, int) and isinstance(domain.high, int)
            is_int = cls.model_fields[key].annotation is int
            require(whole or not is_int, f"{key} is an int, so give its Range whole ends.")
        for value in values:
            try:
                cls.model_validate(dict(component) | {key: value})
            except ValidationError as error:
                raise NonconformingError(f"Narrow `space`. {invalid(cls.name, error)}") from None


def _advice(error: Exception, cls: type[Component]) -> str:
    if isinstance(error, NonconformingError):
        return str(error)
    frames = traceback.walk_tb(error.__traceback__)
    own = [(f, line) for f, line in frames if f.f_globals.get("__name__") == cls.__module__]
    place = f" at {own[-1][0].f_code.co_filename}, line {own[-1][1]}" if own else ""
    return f"Mend the error{place}. {one_line(error)}"
