"""Pretrained weights: from the work directory, else Hugging Face's cache, else the Hub."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import MissingWeightsError
from harness.interfaces.backbone import Backbone
from harness.storage.keys import key_of
from harness.terminal import say

OWN = "own/"


@dataclass
class Survey:
    """The result of `survey`: the weight files that some backbones need, found or missing."""

    may_download: bool
    files: dict[str, Path] = field(default_factory=dict)
    """What was found, by its name in a folder of weights."""
    to_download: list[str] = field(default_factory=list)
    """The repositories that would have been downloaded, if `may_download` were set."""
    missing: dict[str, str] = field(default_factory=dict)
    """For each backbone whose weights are unavailable, the reason."""


_folder: ContextVar[Path | None] = ContextVar("folder", default=None)
_survey: ContextVar[Survey] = ContextVar("survey")


@contextmanager
def looking_in(folder: Path) -> Iterator[None]:
    """Within this block, a file in that folder is taken before any other."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def survey(backbones: Iterable[Backbone], *, may_download: bool) -> Survey:
    """The files that these backbones start from."""
    token = _survey.set(found := Survey(may_download))
    try:
        for backbone in {repr(backbone): backbone for backbone in backbones}.values():
            try:
                backbone.weights_key()
            except MissingWeightsError as error:
                found.missing[backbone.title] = str(error)
    finally:
        _survey.reset(token)
    return found


def hub_file(repository: str, file: str = "model.safetensors") -> Path:
    """The local path of a file from huggingface.co. It is downloaded only if it isn't cached."""
    return _locate(f"{repository}/{file}", lambda: _from_hub(repository, file))


def own_file(path: Path) -> Path:
    """The path at which to read a user's checkpoint: `path`, or its copy on a remote worker."""
    return _locate(f"{OWN}{key_of(str(path))}/{path.name}", lambda: path)


def _locate(name: str, fallback: Callable[[], Path]) -> Path:
    """The file in the `looking_in` folder, or else `fallback()`. A running survey records it."""
    folder = _folder.get()
    path = folder / name if folder and (folder / name).is_file() else fallback()
    if current := _survey.get(None):
        current.files[name] = path
    return path


def _from_hub(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, file), str):
        return Path(cached)
    if (current := _survey.get(None)) and not current.may_download:
        current.to_download.append(repository)
        raise MissingWeightsError(f"{repository} has not been downloaded.")
    say(f"Downloading weights from huggingface.co/{repository}")
    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:  # the Hub's and its HTTP client's errors share no base
        why = str(error.__cause__ or error).strip().partition("\n")[0][:120]
        raise MissingWeightsError(f"Can't get the weights {repository} ({why}).") from None
