"""Starting `harness ui` on loopback, and visiting it as a browser does."""

import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import psutil


@contextmanager
def harness_ui(workdir, **options):
    """Yields the process, the link that it printed, and the server's address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "harness", "ui", f"--workdir={workdir}", f"--port={port}"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, **options) as server:
        try:
            link = next(m[0] for line in server.stderr if (m := re.search(r"http://\S+", line)))
            yield server, link, f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def browser():
    return build_opener(ProxyHandler({}), HTTPCookieProcessor()).open
