"""Scoring a trained model on another benchmark's test part."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from harness.data.duplicates import find_duplicates
from harness.data.split import link
from harness.errors import UserError, unknown_name
from harness.evaluation.evaluation_set import EvaluatedImage, EvaluationSet, targets_of
from harness.inference.saved import SavedModel
from harness.interfaces.task import Array, Task
from harness.results import Scored
from harness.storage.workspace import Workspace

Labels = Mapping[str, Sequence[str]]
"""For a label of the benchmark, the model's labels that mean it."""


class Transfer(Scored):
    """A model's figures on another benchmark, and the labels and images that they cover."""

    labels: dict[str, list[str]] = {}
    """The benchmark's labels that were scored, each with the model's labels for it."""
    left_out: list[str] = []
    """Test images that show an eye on which the model was trained or validated."""


def transfer(
    model: SavedModel, target: EvaluationSet, given: Labels, workspace: Workspace
) -> Transfer:
    labels = _label_mapping(model.task, target.task, given)
    origin = EvaluationSet.load(workspace, model.manifest.result.cases)
    leaky = model.manifest.result.protocol == "published"
    known = [case for case in origin.cases if leaky or case.part != "test"]
    seen = _seen_in_training(known, target.part("test"), workspace)
    test = list(compress(target.part("test"), ~seen))
    if not test:
        raise UserError("The model was trained on every one of these test images.")
    own, unreadable = model.predict([case.path for case in test])
    for message in unreadable.values():
        raise UserError(message)

    targets = targets_of(test)
    probabilities = np.zeros(targets.shape)
    for column, label in enumerate(target.task.labels):
        if sources := [model.task.labels.index(name) for name in labels.get(label, [])]:
            join = np.sum if model.task.exclusive else np.max
            probabilities[:, column] = join(own[:, sources], axis=1).clip(0, 1)
        else:
            targets[:, column] = np.nan
    scores = target.judge(workspace, probabilities, test, targets)
    left_out = [case.id for case in compress(target.part("test"), seen)]
    return Transfer(**dict(scores), labels=labels, left_out=left_out)


def _label_mapping(own: Task, target: Task, given: Labels) -> dict[str, list[str]]:
    """The model's labels for each of the benchmark's: as `given`, or else by the same name."""
    for label, sources in given.items():
        if label not in target.labels:
            raise unknown_name("label of the benchmark", label, target.labels)
        for source in set(sources) - set(own.labels):
            raise unknown_name("label of the model", source, own.labels)
    used = {source for sources in given.values() for source in sources}
    labels = {name: [name] for name in target.labels if name in own.labels and name not in used}
    labels |= {label: list(sources) for label, sources in given.items()}
    lacking = [label for label in target.labels if not labels.get(label)]
    if lacking and (target.exclusive or len(lacking) == len(target.labels)):
        raise UserError(
            f"The model has no label for {lacking[0]!r}. Pair them with --map "
            f"{lacking[0]}=LABEL, from the model's: {', '.join(own.labels)}."
        )
    return {label: sources for label, sources in labels.items() if sources}


def _seen_in_training(
    known: Sequence[EvaluatedImage], test: Sequence[EvaluatedImage], workspace: Workspace
) -> Array:
    """For each test image, whether it or another image of its patient duplicates a known one."""
    both = [*known, *test]
    paths, digests = [case.path for case in both], [case.digest for case in both]
    duplicates = find_duplicates(paths, digests, workspace.cache("duplicates"))
    pairs = [(pair.first, pair.second) for pair in duplicates]
    first = {case.group: place for place, case in enumerate(test, len(known))}
    pairs += [(place, first[case.group]) for place, case in enumerate(test, len(known))]
    eyes = link(len(both), pairs)
    return np.isin(eyes[len(known) :], eyes[: len(known)])
