"""The data and weights that a benchmark needs from the network."""

import shutil
import time
from collections.abc import Collection, Iterable
from multiprocessing.pool import ThreadPool
from urllib.parse import urlsplit

from pydantic import BaseModel

from harness.benchmark.setup import open_workspace
from harness.config.benchmark import Benchmark
from harness.config.options import DataSelection
from harness.data.prepare import fetch, locate
from harness.data.remote import USER_AGENT
from harness.errors import UserError
from harness.interfaces.backbone import Backbone
from harness.storage.files import atomic
from harness.storage.workspace import Workspace
from harness.training import pretrained

PATIENCE = 8
"""Seconds for a host to answer."""


class Downloads(BaseModel):
    """What `harness download` put in the work directory."""

    workdir: str
    data: str | None
    weights: list[str]
    missing: dict[str, str]
    """What could not be had, and why."""


def download(
    benchmark: Benchmark, options: DataSelection, backbones: Iterable[Backbone]
) -> Downloads:
    workspace = open_workspace(benchmark, options)
    dataset, folder = locate(benchmark, options, workspace)
    missing = {}
    try:
        fetch(dataset, folder)
    except UserError as error:
        missing[f"the {dataset.title} data"] = str(error)
    with pretrained.looking_in(workspace.weights):
        found = pretrained.survey(backbones, may_download=True)
    from_hub = {name: p for name, p in found.files.items() if not name.startswith(pretrained.OWN)}
    for name, path in from_hub.items():
        if not (workspace.weights / name).exists():
            with atomic(workspace.weights / name) as scratch:
                shutil.copyfile(path, scratch)
    return Downloads(
        workdir=str(workspace.root),
        data=None if missing else str(folder),
        weights=sorted(from_hub),
        missing=missing | found.missing,
    )


def require_inputs(
    benchmark: Benchmark, options: DataSelection, backbones: Iterable[Backbone]
) -> None:
    """If something must be downloaded and there is no network, list all that is missing."""
    workspace = Workspace.find(options.workdir)
    dataset, folder = locate(benchmark, options, workspace)
    repositories = pretrained.survey(backbones, may_download=False).to_download
    missing = [f"the weights {name}" for name in dict.fromkeys(repositories)]
    addresses, hub_is_off = [], False
    if missing:
        from huggingface_hub import constants

        hub_is_off, addresses = constants.HF_HUB_OFFLINE, [constants.ENDPOINT]
    if not (folder.exists() or dataset.synthetic):
        missing.insert(0, f"the {dataset.title} data")
        addresses += dataset.addresses()
    hosts = {"{0.scheme}://{0.netloc}".format(urlsplit(address)) for address in addresses}
    if hub_is_off:
        why = "HF_HUB_OFFLINE is set"
    elif silent := _silent(hosts):
        why = f"{', '.join(sorted(silent))} can't be reached"
    else:
        return
    raise UserError(
        "\n  ".join([f"{why}, and this run needs:", *missing])
        + f"\nWhere there is a network, run `harness download {benchmark.name} --workdir DIR`. "
        "Then copy DIR here, and pass it as --workdir."
    )


def _silent(hosts: Collection[str]) -> list[str]:
    """A cluster's firewall often drops packets, and its name server may take minutes to fail."""
    if not hosts:
        return []
    deadline = time.monotonic() + PATIENCE
    with ThreadPool(len(hosts)) as pool:  # unlike an executor's, its threads are left behind
        asked = {host: pool.apply_async(_answers, [host]) for host in hosts}
        for answer in asked.values():
            answer.wait(max(0, deadline - time.monotonic()))
        return [host for host, answer in asked.items() if not (answer.ready() and answer.get())]


def _answers(host: str) -> bool:
    import requests

    try:
        requests.head(host, timeout=PATIENCE, headers={"User-Agent": USER_AGENT})
    except requests.RequestException as error:
        return isinstance(error, requests.exceptions.SSLError)  # the download will say more
    return True
