"""Downloading where there is a network, and running where there is none.

A server on loopback stands in for the Hub and for the data's address.
"""

import hashlib
import os
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import timm
from safetensors.torch import save

import layouts
from conftest import harness, harness_json
from harness import api
from harness.benchmark import inputs
from harness.errors import UserError
from harness_plugins.datasets.idrid import Idrid

MODELS = "test_resnet", "test_convnext", "test_efficientnet"
PLUGIN = """
from harness.data import remote
from harness.plugin import download_archive
from harness_plugins.datasets.demo import Demo

class Served(Demo):
    name, synthetic = "served", False

    def addresses(self):
        return ["ADDRESS/data.zip"]

    def fetch(self, folder):
        remote.PAUSES = ()
        download_archive(self.addresses()[0], folder)
"""
BENCHMARK = """
dataset = "served"
defaults = { image_size = 64, epochs = 1, quick = { image_size = 64, epochs = 1 } }
recipes = { one = { backbone = "test_resnet" }, two = { backbone = "test_convnext" } }
search = { backbones = ["test_efficientnet"], heads = ["linear"], recipe = { image_size = 64 } }
"""


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        body = next((body for name, body in self.server.files.items() if name in self.path), b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()
        return body

    def do_GET(self):
        body = self.do_HEAD()
        self.wfile.write(body[:100] if self.server.broken and "zip" in self.path else body)

    def log_message(self, *arguments):
        pass


def test_a_downloaded_folder_is_all_that_an_offline_machine_needs(demo_folder, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files = {f"{name}.": save(timm.create_model(name).state_dict()) for name in MODELS}
    server.files["data.zip"] = layouts.zipped(demo_folder, "")
    address = f"http://127.0.0.1:{server.server_port}"
    (tmp_path / "served.py").write_text(PLUGIN.replace("ADDRESS", address))
    (tmp_path / "ours.toml").write_text(BENCHMARK)
    common = "ours.toml", "--plugin", "served.py", "--workdir"

    def machine(name):
        hub = {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / name), "HF_HUB_OFFLINE": "0"}
        own = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        return {"cwd": tmp_path, "env": own | hub | {"no_proxy": "127.0.0.1"}}

    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.broken = True
        failed = harness("download", *common, "laptop", **machine("online"))
        server.broken = False
        found = harness_json("download", *common, "laptop", **machine("online"))
        server.shutdown()
    assert failed.returncode == 1 and "Missing: the served data. The download of" in failed.stdout
    assert len(found["weights"]) == 3 and not found["missing"]

    refused = harness("bench", *common, "empty", **machine("offline"))
    assert refused.returncode == 2 and "harness download ours" in refused.stderr
    assert [line.strip().partition(".")[0] for line in refused.stderr.splitlines()[1:4]] == [
        "the served data",
        *(f"the weights timm/{name}" for name in MODELS[:2]),
    ]

    shutil.move(tmp_path / "laptop", tmp_path / "copied")
    for options in (), ("--search", "--trials", 1):
        rows = harness_json("bench", *common, "copied", *options, **machine("offline"))["rows"]
        assert {row["status"] for row in rows} == {"finished"}


def test_a_host_that_never_answers_counts_as_no_network(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "PATIENCE", 0.3)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        monkeypatch.setattr(Idrid, "url", f"http://127.0.0.1:{mute.getsockname()[1]}/data.zip")
        with pytest.raises(UserError, match=r"(?s)can't be reached.*the idrid data"):
            api.bench("idrid", fidelity="smoke", workdir=tmp_path)
