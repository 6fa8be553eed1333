"""Opens the desktop's browser on a local address, once that answers."""

import os
import socket
import sys
import time
import webbrowser
from urllib.parse import urlsplit

PATIENCE = 120

if __name__ == "__main__":
    address = urlsplit(sys.argv[1])
    os.environ.pop("TERM", None)  # or a text browser would take over the terminal
    for _ in range(PATIENCE):
        with socket.socket() as probe:
            if probe.connect_ex((address.hostname, address.port)) == 0:
                webbrowser.open(sys.argv[1])
                break
        time.sleep(1)
