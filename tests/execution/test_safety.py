"""Nothing leaves the machine, and nothing in someone else's files is run."""

import json
import pickle
import re
import shlex
import shutil
import sys

import pytest

from conftest import isolation, unpack_stored
from harness import api
from harness.errors import UserError
from searching import bench, finish

VISIT = """
import re, subprocess, sys, urllib.request as web
ui = subprocess.Popen([*sys.argv[1:], "--port", "5000"], stderr=subprocess.PIPE, text=True)
link = next(found[0] for line in ui.stderr if (found := re.search("http://[^#]+", line)))
fetch = web.build_opener(web.ProxyHandler({}), web.HTTPCookieProcessor()).open
fetch(link)
api = "http://127.0.0.1:5000/ajax-api/2.0/mlflow"
assert b"demo" in fetch(f"{api}/experiments/search?max_results=9").read()
ui.terminate()
ui.wait()
"""


def test_a_search_the_ui_and_a_prediction_stay_on_loopback(demo_folder, workdir, tmp_path):
    if not (isolation() and shutil.which("strace")):
        pytest.skip("needs strace, ip, and leave to make a network namespace")
    # Pretrained weights from Hugging Face's cache, whose loaders like to ask for a newer revision.
    import timm
    from safetensors.torch import save_file

    model, revision = timm.create_model("test_resnet"), "0" * 40
    cached = tmp_path / "hub" / f"models/{model.pretrained_cfg['hf_hub_id']}".replace("/", "--")
    for folder in cached / "refs", cached / "snapshots" / revision:
        folder.mkdir(parents=True)
    (cached / "refs" / "main").write_text(revision)
    save_file(model.state_dict(), cached / "snapshots" / revision / "model.safetensors")

    harness, place = [sys.executable, "-m", "harness"], ["--workdir", str(workdir)]
    search = bench(demo_folder, workdir, "--search", "--trials", 3, "--set", "backbone=test_resnet")
    predict = [*harness, "predict", *place, "--out", str(tmp_path / "found.csv")]
    script = f"""
        {shlex.join(search)}
        {shlex.join([sys.executable, "-c", VISIT, *harness, "ui", *place])}
        {shlex.join(predict)} "$(ls {workdir}/artifacts)" {demo_folder}
    """
    calls, trace = "trace=connect,bind,listen,sendto,sendmsg,sendmmsg,execve", tmp_path / "trace"
    tracer = ["strace", "-f", "--seccomp-bpf", "-qq", "-s", "200", "-e", calls, "-o", str(trace)]
    finish([*tracer, "sh", "-ec", script], HF_HUB_OFFLINE="0", HF_HUB_CACHE=str(tmp_path / "hub"))
    text = trace.read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', text))
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "htons(53)" not in text and "htons(5000)" in text
    assert "raylet" in text and "dashboard/dashboard.py" not in text
    assert len((tmp_path / "found.csv").read_text().splitlines()) == 161


class Trap:
    """Unpickling it creates the file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_in_a_model_folder_is_run(demo_folder, tmp_path):
    model, sprung = unpack_stored(1, tmp_path) / "model", tmp_path / "sprung"
    image, trap = demo_folder / "00003.png", pickle.dumps(Trap(sprung))
    (model / "code").mkdir()
    (model / "code" / "theirs.py").write_text(f"open({str(sprung)!r}, 'w')")
    (model / "MLmodel").write_text("metadata: {plugins: [theirs.py]}")
    (model / "weights.pt").write_bytes(trap)
    manifest = json.loads((model / "manifest.json").read_text())
    [backbone] = manifest["members"][0]["recipe"]["backbone"]
    backbone["weights"] = str(model / "weights.pt")
    (model / "manifest.json").write_text(json.dumps(manifest))
    assert len(api.predict(model, image).table) == 1

    for name in "member-0.safetensors", "validation.safetensors":
        (model / name).write_bytes(trap)
        with pytest.raises(UserError, match=f"{name} is damaged"):
            api.predict(model, image)
    backbone["name"] = "theirs"
    (model / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(UserError, match="Unknown backbone"):
        api.predict(model, image)
    assert not sprung.exists()


@pytest.mark.parametrize(
    "line, refusal",
    [
        ('plugins = ["theirs.py"]', "Unknown key"),
        ('name = "../../elsewhere"', "name"),
        ('recipes.one.backbone = "local-dir:."', "Unknown backbone"),
        ('recipes.one.backbone = { name = "timm", model = "hf-hub:a/b" }', "no such model"),
        ('recipes.one.backbone = { name = "timm", model = "test_vit", weights = "w.pt" }', "code"),
    ],
)
def test_nothing_that_a_benchmark_file_names_is_run(
    demo_folder, workdir, tmp_path, monkeypatch, line, refusal
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "w.pt").write_bytes(pickle.dumps(Trap(tmp_path / "sprung"), protocol=2))
    (tmp_path / "theirs.toml").write_text(f'dataset = "demo"\nfidelity = "smoke"\n{line}')
    try:
        error = api.bench("theirs.toml", data=demo_folder, workdir=workdir).rows[0].error
    except UserError as raised:
        error = str(raised)
    assert refusal in error and not (tmp_path / "sprung").exists()
