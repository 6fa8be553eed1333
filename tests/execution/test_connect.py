"""Starting and joining Ray. Each program has its own home folder and, if it can, network."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from conftest import isolation

START = """
import os, pathlib, psutil, sys, tempfile
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
import pytest, ray
from harness.errors import UserError
from harness.execution.cluster import connect, guard
guard()
"""

PRIVATE = """
import subprocess
CLIENT = "import ray, sys; ray._raylet.GcsClient(sys.argv[1]).internal_kv_exists(b'a', None)"
os.environ["RAY_AUTH_MODE"] = "disabled"  # for some other cluster
tokens = set()
for _ in range(2):
    with connect(None, 1):
        path = pathlib.Path(os.environ["RAY_AUTH_TOKEN_PATH"])
        tokens.add(token := path.read_text())
        assert not (path.stat().st_mode | path.parent.stat().st_mode) & 0o077
        assert ray.get(ray.remote(lambda: 7).remote()) == 7
        assert token not in str([p.as_dict(["cmdline"]) for p in psutil.Process().children(True)])
        if len(tokens) == 1:
            client = [sys.executable, "-c", CLIENT, ray.get_runtime_context().gcs_address]
            wrong = os.environ | {"RAY_AUTH_TOKEN": "wrong"}
            refused = subprocess.run(client, env=wrong, capture_output=True, text=True)
            assert refused.returncode and "AuthenticationError" in refused.stderr, refused.stderr
    assert not path.exists()
assert len(tokens) == 2 and os.environ["RAY_AUTH_MODE"] == "disabled"
"""

JOINED = """
from ray.cluster_utils import Cluster
os.environ["RAY_AUTH_TOKEN"] = "the-clusters-own"
with connect(None, 1):
    assert "RAY_AUTH_TOKEN" not in os.environ
with tempfile.TemporaryDirectory() as os.environ["RAY_TMPDIR"]:
    head = {"num_cpus": 1, "resources": {"TPU": 0}, "include_dashboard": False}
    cluster = Cluster(True, head_node_args=head | {"object_store_memory": 10**8})
    for versions in ("2.9.0", sys.version.split()[0]), (ray.__version__, "3.8.1"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("ray._private.utils.compute_version_info", lambda: versions)
            with pytest.raises(UserError, match="versions differ") as caught:
                connect(cluster.address, None).__enter__()
        assert all(version in str(caught.value) for version in (*versions, ray.__version__))
    with connect(cluster.address, None):
        assert ray.get(ray.remote(lambda: 7).remote()) == 7
    cluster.shutdown()
"""


def left_behind(program):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # short enough for Ray's sockets
        command = [*isolation(), sys.executable, "-c", START + program]
        environment = os.environ | {"HOME": folder, "TMPDIR": folder, "OMP_NUM_THREADS": "1"}
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert done.returncode == 0, done.stderr
        return [path for path in Path(folder).rglob("*") if path.is_file()]


def test_our_ray_requires_a_token_that_is_private_and_goes_with_it():
    assert left_behind(PRIVATE) == []


def test_a_cluster_is_joined_with_its_own_token_unless_its_versions_differ():
    assert left_behind(JOINED) == []
