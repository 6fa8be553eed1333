"""`harness ui` is for the user who started it."""

import html
import json
import os
import re
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request

import pytest

from browsing import browser, harness_ui
from conftest import unpack_stored
from searching import eventually


@pytest.mark.usefixtures("plots")
def test_the_ui_answers_only_to_the_link_that_it_printed(tmp_path):
    work, opened = unpack_stored(1, tmp_path) / "work", tmp_path / "opened"
    [run] = (path.name for path in (work / "artifacts").iterdir())
    (desktop := tmp_path / "desktop").write_text(f'#!/bin/sh\necho "$@" > {opened}\n')
    desktop.chmod(0o700)
    terminal = os.environ | {"BROWSER": str(desktop), "TTY_COMPATIBLE": "1"}
    with harness_ui(work, env=terminal, cwd=tmp_path) as (server, link, address):
        token, api = re.search("token=([0-9a-f]{48})#", link)[1], "ajax-api/2.0/mlflow"
        body, kind = json.dumps({"run_id": run}).encode(), {"Content-Type": "application/json"}

        def deleting(**headers):
            return Request(f"{address}/{api}/runs/delete", body, kind | headers)

        def is_refused(visit, request):
            with pytest.raises(HTTPError) as refusal:
                visit(request)
            return refusal.value.code == 403 and b"whole link" in refusal.value.read()

        plot = f"{address}/get-artifact?run_id={run}&path=roc.png"
        for request in address, plot, deleting(), f"{address}/?token=", f"{address}/?token=%C3%A9":
            assert is_refused(browser(), request)

        assert token not in (owner := browser())(link).url
        assert owner(plot).read().startswith(b"\x89PNG")
        assert is_refused(owner, deleting(Origin="http://127.0.0.1:1"))
        script = Request(f"{address}/{api}/runs/get?run_id={run}")
        script.add_header("Authorization", f"Bearer {token}")
        assert json.load(browser()(script))["run"]["info"]["lifecycle_stage"] == "active"
        assert owner(deleting(Origin=address)).status == 200

        assert eventually(lambda: opened.exists() and opened.read_text())
        page = Path(opened.read_text().strip().removeprefix("file://"))
        assert link in html.unescape(page.read_text()) and token not in opened.read_text()
        assert page.parent.stat().st_mode & 0o077 == 0
        family = [server, *server.children(recursive=True)]
        assert not any(token in " ".join(process.cmdline()) for process in family)
        ports = [c.laddr for p in family for c in p.net_connections() if c.status == "LISTEN"]
        assert [f"http://{ip}:{port}" for ip, port in ports] == [address]
    assert not page.parent.exists()
    assert not (tmp_path / "mlruns").exists() and not (tmp_path / "mlflow.db").exists()
