"""Runs a command on the head of a Ray cluster whose other nodes can't see some folders.

    python nodes.py LAYOUT_AS_JSON COMMAND...

It needs a mount namespace of its own. The last node is lost once the file `lose_at` exists.
"""

import ctypes
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_AUTH_MODE"] = "token"
os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()

from harness.execution.cluster import guard

NEW_MOUNT_NAMESPACE = 0x20000

if __name__ == "__main__":
    from ray.cluster_utils import Cluster

    guard()
    layout = json.loads(sys.argv[1])
    each = {"resources": {"TPU": 0}, "include_dashboard": False}
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as private:
        os.environ["RAY_TMPDIR"] = private
        cluster = Cluster(True, head_node_args=each | layout["head"], enable_token_auth=True)
        waiting = ["sh", "-c", 'read go && exec "$@"', "-", *sys.argv[2:]]
        command = subprocess.Popen([*waiting, "--ray-address", cluster.address], stdin=-1)
        assert ctypes.CDLL(None).unshare(NEW_MOUNT_NAMESPACE) == 0
        for folder in layout["hidden"]:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "ro", "tmpfs", folder], check=True)
        for resources, environment in layout["others"]:
            os.environ.update(environment)
            last = cluster.add_node(**each, **resources)
        command.stdin.write(b"go\n")
        command.stdin.close()
        while command.poll() is None:
            if last and "lose_at" in layout and Path(layout["lose_at"]).exists():
                last = cluster.remove_node(last, allow_graceful=False)
            time.sleep(0.1)
        cluster.shutdown()
        left = [path for path in Path(private).glob("ray/*/artifacts/**/*") if path.is_file()]
        assert not left, left
    sys.exit(command.returncode)
