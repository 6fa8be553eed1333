import hashlib
import io
import random
import shutil
import socket
import threading
import time
import zipfile
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

import layouts
from harness import api
from harness.data import download, remote
from harness.data.prepare import fetch
from harness.errors import UserError
from harness.storage.workspace import Workspace
from harness_plugins.datasets.aptos import Aptos
from harness_plugins.datasets.fused import Fused
from harness_plugins.datasets.idrid import Idrid
from harness_plugins.datasets.jsiec import Jsiec
from harness_plugins.datasets.messidor2 import Messidor2
from harness_plugins.datasets.mured import Mured
from harness_plugins.datasets.rfmid import Rfmid
from harness_plugins.datasets.rfmid2 import Rfmid2


class Handler(BaseHTTPRequestHandler):
    """Answers as `server.usual` says, but for what the next of `server.script` overrides."""

    def do_GET(self):
        self.server.ranges.append(self.headers["Range"])
        answer = self.server.usual | (self.server.script.pop(0) if self.server.script else {})
        body, status = answer.get("body", self.server.body), answer.get("status", 200)
        headers = dict(answer.get("headers", {}))
        tag = f'"{hashlib.md5(body).hexdigest()}"'
        if answer.get("tagged", True):
            headers["ETag"] = tag
        if self.headers.get("User-Agent", "python").lower().startswith("python"):
            status = 403
        current = self.headers["If-Range"] in (tag, None) or answer.get("ignores_if_range")
        if status == 200 and self.headers["Range"] and current and answer.get("ranges", True):
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            status, body = 206 if start < len(body) else 416, body[start:]
        if answer.get("stall"):
            time.sleep(answer["stall"])
        if answer.get("stall") or answer.get("silent"):
            return
        if answer.get("chunked"):
            headers["Transfer-Encoding"] = "chunked"
            body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        elif answer.get("sized", True):
            headers["Content-Length"] = len(body)
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body[: answer.get("cut")])

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Stands in for every set's address."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.usual, server.script, server.ranges = b"", {}, [], []
        server.url = f"http://127.0.0.1:{server.server_port}/data.zip"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for dataset in Idrid, Jsiec, Mured, Rfmid2:
            monkeypatch.setattr(dataset, "url", server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    pauses = []
    monkeypatch.setattr(remote, "time", SimpleNamespace(sleep=pauses.append, time=time.time))
    return pauses


@pytest.fixture
def mured(tmp_path, server):
    """Serves MuReD as it is published, and gives the hashes of its tables."""
    origin = tmp_path / "origin"
    layouts.write_mured(origin, layouts.swatches(["DR", "MH", "NORMAL"]))
    (origin / "images.zip").write_bytes(layouts.zipped(origin / "images", "images/"))
    shutil.rmtree(origin / "images")
    server.body = layouts.zipped(origin, f"{layouts.MURED_TOP}/")
    return {
        part: "sha256:" + hashlib.sha256((origin / name).read_bytes()).hexdigest()
        for part, name in (("train", "train_data.csv"), ("test", "val_data.csv"))
    }


def archive(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, data in members.items():
            zipped.writestr(name, data)
    return content.getvalue()


def test_mured_downloads(tmp_path, server, mured, monkeypatch, capsys):
    monkeypatch.setattr(Mured, "table_hashes", mured)
    Mured().fetch(tmp_path / "data")
    examples = Mured().read(tmp_path / "data").examples
    assert [example.path.name for example in examples] == ["1.png", "im0002.png", "aria_c_3_1.tif"]
    assert not list((tmp_path / "data").rglob("*.zip"))
    out, err = capsys.readouterr()
    assert out == ""
    assert server.url in err
    assert "100%" in err


def test_a_changed_mured_table_is_refused(tmp_path, mured, monkeypatch):
    monkeypatch.setattr(Mured, "table_hashes", Mured.table_hashes | {"train": mured["train"]})
    with pytest.raises(UserError, match=r"(?s)val_data\.csv is not the published.*--data"):
        Mured().fetch(tmp_path / "data")


def test_idrid_is_checked_against_its_hash(tmp_path, server, monkeypatch):
    layouts.write_idrid(tmp_path / "origin", layouts.swatches([0, 1, 2]))
    server.body = layouts.zipped(tmp_path / "origin", "B. Disease Grading/")
    with pytest.raises(UserError, match="md5"):
        Idrid().fetch(tmp_path / "refused")
    monkeypatch.setattr(Idrid, "archive_hash", f"md5:{hashlib.md5(server.body).hexdigest()}")
    fused = Fused(sources=["idrid"])
    fused.fetch(tmp_path / "data")
    assert len(fused.read(tmp_path / "data").examples) == 3


def test_jsiec_downloads(tmp_path, server):
    layouts.write_jsiec(tmp_path / "origin", layouts.swatches(["0.0.Normal"] * 3))
    server.body = layouts.zipped(tmp_path / "origin")
    Jsiec().fetch(tmp_path / "data")
    assert [e.path.exists() for e in Jsiec().read(tmp_path / "data").examples] == [True] * 3


@pytest.mark.parametrize("top", ["", "{}/"])
def test_rfmid2_has_a_zip_for_each_part(tmp_path, server, monkeypatch, top):
    layouts.write_rfmid2(tmp_path / "origin", layouts.swatches(["WNL"] * 3))
    parts = (tmp_path / "origin").iterdir()
    server.body = archive({f"{p.name}.zip": layouts.zipped(p, top.format(p.name)) for p in parts})
    with pytest.raises(UserError, match="not f9fe268dd74825fd89a9e212c1e48624"):
        Rfmid2().fetch(tmp_path / "refused")
    monkeypatch.setattr(Rfmid2, "archive_hash", f"md5:{hashlib.md5(server.body).hexdigest()}")
    Rfmid2().fetch(tmp_path / "fetched")
    zipfile.ZipFile(io.BytesIO(server.body)).extractall(tmp_path / "unzipped once")
    for name in "fetched", "unzipped once":
        listing = Rfmid2().read(Rfmid2().unpack(tmp_path / name, tmp_path / "cache"))
        assert len({example.path.read_bytes() for example in listing.examples}) == 3
    assert len(list((tmp_path / "unzipped once").iterdir())) == 3


CONTENT = random.Random(0).randbytes(5000)
ARCHIVE = archive({"file": CONTENT})
PAGE = {"body": b"\n<!DOCTYPE html><title>Just a moment</title>", "ranges": False}


def fetched(server, tmp_path):
    """The served file, as a command fetches it. Nothing else may be left."""
    dataset = SimpleNamespace(fetch=lambda folder: download.download_archive(server.url, folder))
    server.body = server.body or ARCHIVE
    fetch(dataset, tmp_path / "set")
    assert [path.name for path in tmp_path.rglob("*")] == ["set", "file"]
    return (tmp_path / "set/file").read_bytes()


def test_a_busy_server_is_given_time(tmp_path, server, pauses):
    server.script = [
        {"status": 429, "headers": {"Retry-After": 7}},
        {"status": 503},
        {"status": 429, "headers": {"Retry-After": formatdate(time.time() + 90, usegmt=True)}},
        {"status": 502, "headers": {"Retry-After": "soon"}},
        {"silent": True},
    ]
    assert fetched(server, tmp_path) == CONTENT
    assert pauses == [7, 2, pytest.approx(90, abs=30), 8, 16]


def test_a_stalled_connection_is_made_again(tmp_path, server, pauses, monkeypatch):
    monkeypatch.setattr(remote, "TIMEOUT", 0.3)
    server.script = [{"stall": 0.4}]
    assert fetched(server, tmp_path) == CONTENT


@pytest.mark.parametrize("manner", [{}, {"tagged": False}, {"sized": False}, {"chunked": True}])
def test_dropped_connections_are_resumed_while_they_advance(tmp_path, server, manner):
    server.usual = {"cut": 500, **manner}
    assert fetched(server, tmp_path) == CONTENT
    assert len(server.ranges) == 11 and server.ranges.count(None) == 1


def test_a_redirection_keeps_the_range_and_the_agent(tmp_path, server):
    moved = {"status": 302, "headers": {"Location": "/storage.zip"}, "body": b""}
    server.script = [moved, {"cut": 500}, moved]
    assert fetched(server, tmp_path) == CONTENT
    assert server.ranges == [None, None, "bytes=500-", "bytes=500-"]


def test_a_server_that_ignores_ranges_starts_again(tmp_path, server):
    server.usual, server.script = {"ranges": False}, [{"cut": 500}]
    assert fetched(server, tmp_path) == CONTENT


@pytest.mark.parametrize(
    ("manner", "size"),
    [({}, 5000), ({"ignores_if_range": True}, 5000), ({"tagged": False}, 6000), ({"tagged": 0}, 9)],
)
def test_a_file_that_changed_starts_again(tmp_path, server, manner, size):
    changed = random.Random(1).randbytes(size)
    server.body = archive({"file": changed})
    server.usual, server.script = manner, [{"body": ARCHIVE, "cut": 500}]
    assert fetched(server, tmp_path) == changed


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        ([{"status": 503}] * 6, "503.*6 times"),
        ([{"status": 429, "headers": {"Retry-After": 7200}}], r"try again in 2\.0 h"),
        ([PAGE], "web page"),
    ],
)
def test_the_next_command_resumes(tmp_path, server, trouble, cause):
    server.script = [{"cut": 500}, *trouble]
    with pytest.raises(UserError, match=f"{cause}.*again to resume"):
        fetched(server, tmp_path)
    server.ranges.clear()
    assert fetched(server, tmp_path) == CONTENT
    assert server.ranges == ["bytes=500-"]


def test_clean_removes_an_unfinished_download(tmp_path, server):
    workspace = Workspace.open(tmp_path / "work")
    server.script = [{"cut": 500}, {"status": 403}]
    with pytest.raises(UserError, match="again to resume"):
        fetched(server, workspace.downloads)
    assert api.clean(workspace.root).freed["interrupted writes"] >= 500
    assert not list(workspace.downloads.rglob("*.part"))


def test_a_damaged_archive_is_not_kept(tmp_path, server):
    server.script = [{"body": ARCHIVE[:900] + bytes(9) + ARCHIVE[909:]}]
    with pytest.raises(UserError, match="CRC"):
        fetched(server, tmp_path)
    assert fetched(server, tmp_path) == CONTENT


def test_an_archive_is_kept_until_there_is_room_to_extract_it(tmp_path, server, monkeypatch):
    with monkeypatch.context() as full, pytest.raises(UserError, match="lacks the"):
        full.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10))
        fetched(server, tmp_path)
    assert fetched(server, tmp_path) == CONTENT
    assert len(server.ranges) == 1


def test_a_refusal_is_not_tried_again(tmp_path, server, pauses, monkeypatch):
    monkeypatch.setattr(remote, "USER_AGENT", "python-requests/2.32")
    with pytest.raises(UserError, match="403"):
        fetched(server, tmp_path)
    with socket.socket() as deaf, pytest.raises(UserError, match="can't be reached"):
        deaf.bind(("127.0.0.1", 0))
        download.download_archive(f"http://127.0.0.1:{deaf.getsockname()[1]}", tmp_path)
    assert not pauses


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"status": 404}, "404"),
        ({"body": ARCHIVE, "cut": 100, "ranges": False}, "dropped"),
        (PAGE, "a web page"),
        ({"body": b'{"error": "gone"}'}, "not a zip"),
        ({"body": archive({"README": ""})}, "train_data.csv"),
    ],
)
def test_a_failure_says_where_to_get_the_data(tmp_path, server, answer, cause):
    server.usual = answer
    with pytest.raises(UserError, match=f"(?s){cause}.*data.mendeley.com.*--data DIR") as caught:
        Mured().fetch(tmp_path / "data")
    assert str(caught.value).count("--data") == 1


@pytest.mark.parametrize(
    ("dataset", "place"), [(Aptos, "kaggle"), (Messidor2, "adcis"), (Rfmid, "DataPort")]
)
def test_sets_behind_a_login_say_how_to_get_them(tmp_path, dataset, place):
    with pytest.raises(UserError, match=f"(?s)login.*{place}.*--data"):
        dataset().fetch(tmp_path)


def test_a_fusion_that_needs_a_login_downloads_nothing(tmp_path, server):
    with pytest.raises(UserError, match=r"(?s)aptos: .*messidor2: "):
        Fused(sources=["idrid", "aptos", "messidor2"]).fetch(tmp_path)
    assert not server.ranges


@pytest.mark.parametrize("name", ["../out.txt", "a/../../out.txt", "..\\out.txt", "{}/out.txt"])
def test_an_archive_stays_in_its_folder(tmp_path, server, name):
    server.body = archive({name.format(tmp_path): "text"})
    with pytest.raises(UserError, match="leads out"):
        download.download_archive(server.url, tmp_path / "data")
    assert not list(tmp_path.rglob("*out.txt"))


def test_an_archive_has_a_size_limit(tmp_path, server, monkeypatch):
    monkeypatch.setattr(download, "MAX_GIGABYTES", 0.001)
    server.body = archive({"inner.zip": archive({"zeros": bytes(2_000_000)})})
    with pytest.raises(UserError, match=r"inner\.zip.*limit is 0\.001 GB"):
        download.download_archive(server.url, tmp_path / "data")
    assert not list(tmp_path.rglob("zeros"))
