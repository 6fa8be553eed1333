import hashlib
import io
import shutil
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import layouts
from harness.data import download
from harness.errors import UserError
from harness_plugins.datasets.aptos import Aptos
from harness_plugins.datasets.fused import Fused
from harness_plugins.datasets.idrid import Idrid
from harness_plugins.datasets.jsiec import Jsiec
from harness_plugins.datasets.messidor2 import Messidor2
from harness_plugins.datasets.mured import Mured
from harness_plugins.datasets.rfmid import Rfmid
from harness_plugins.datasets.rfmid2 import Rfmid2


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(self.server.status)
        self.send_header("Content-Length", len(self.server.body) + self.server.withheld)
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Stands in for every set's address."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.status, server.withheld, server.requests = b"", 200, 0, 0
        server.url = f"http://127.0.0.1:{server.server_port}/data.zip"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for dataset in Idrid, Jsiec, Mured, Rfmid2:
            monkeypatch.setattr(dataset, "url", server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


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


@pytest.mark.parametrize(
    ("dataset", "write", "label"),
    [(Rfmid2, layouts.write_rfmid2, "WNL"), (Jsiec, layouts.write_jsiec, "0.0.Normal")],
)
def test_the_other_open_sets_download(tmp_path, server, dataset, write, label):
    write(tmp_path / "origin", layouts.swatches([label] * 3))
    server.body = layouts.zipped(tmp_path / "origin")
    dataset().fetch(tmp_path / "data")
    assert [e.path.exists() for e in dataset().read(tmp_path / "data").examples] == [True] * 3


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"status": 404}, "404"),
        ({"body": b"PK", "withheld": 100}, "failed"),
        ({"body": b"<html>Log in</html>"}, "not a zip"),
        ({"body": archive({"README": ""})}, "train_data.csv"),
    ],
)
def test_a_failure_says_where_to_get_the_data(tmp_path, server, answer, cause):
    vars(server).update(answer)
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
    assert server.requests == 0


@pytest.mark.parametrize("name", ["../out.txt", "a/../../out.txt", "..\\out.txt", "{}/out.txt"])
def test_an_archive_stays_in_its_folder(tmp_path, server, name):
    server.body = archive({name.format(tmp_path): "text"})
    with pytest.raises(UserError, match="leads out"):
        download.download(server.url, tmp_path / "data")
    assert not list(tmp_path.rglob("*out.txt"))


def test_an_archive_has_a_size_limit(tmp_path, server, monkeypatch):
    monkeypatch.setattr(download, "MAX_GIGABYTES", 0.001)
    server.body = archive({"inner.zip": archive({"zeros": bytes(2_000_000)})})
    with pytest.raises(UserError, match=r"inner\.zip.*limit is 0\.001 GB"):
        download.download(server.url, tmp_path / "data")
    assert not list(tmp_path.rglob("zeros"))
