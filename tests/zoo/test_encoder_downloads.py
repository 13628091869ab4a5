"""Downloads from a mock of Hugging Face on loopback."""

import hashlib
import http.server
import json
import sys
import threading
import time
import types
from pathlib import Path

import huggingface_hub
import pytest
from model_folders import CONFIG, write_model
from photo_files import write_animals

import keras_plastic as kp
from keras_plastic.layers.internal import intake_of
from keras_plastic_launcher import main

COMMIT = "a" * 40


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves the files in its server's `hub.folder` under any model's name."""

    def do_GET(self):
        hub, path = self.server.hub, self.path.partition("?")[0]
        hub.paths.append(path)
        files = {str(f.relative_to(hub.folder)): f for f in hub.folder.rglob("*") if f.is_file()}
        status, body, headers = hub.status, b"", {}
        if "/revision/absent" in path:
            status, headers = 404, {"X-Error-Code": "RevisionNotFound"}
        elif status != 200:
            pass
        elif "/tree/" in path:
            sizes = {name: file.stat().st_size for name, file in files.items()}
            tree = [{"type": "file", "path": n, "size": s, "oid": COMMIT} for n, s in sizes.items()]
            body = json.dumps(tree).encode()
        elif "/api/" in path:
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": "mock/model", "sha": COMMIT, "siblings": siblings}).encode()
        else:
            body = files[path.partition(f"{COMMIT}/")[2]].read_bytes()
            headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha1(body).hexdigest()}"'}
        self.send_response(status)
        for header in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET" and not (hub.breaks_off and path.endswith(".safetensors")):
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    folder = write_model(tmp_path / "served", "bert")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.hub = types.SimpleNamespace(folder=folder, status=200, breaks_off=False, paths=[])
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        download = huggingface_hub.snapshot_download
        elsewhere = {"endpoint": endpoint, "cache_dir": tmp_path / "hub", "token": False}
        monkeypatch.setattr(
            huggingface_hub,
            "snapshot_download",
            lambda *args, **options: download(*args, **options, **elsewhere),
        )
        monkeypatch.setattr(time, "sleep", lambda _: None)  # the client waits between its tries
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.setenv(name, "127.0.0.1")
        huggingface_hub.close_session()  # a new one reads those variables
        yield server.hub
        server.shutdown()
    huggingface_hub.close_session()


def test_the_revision_and_the_digest_are_recorded_and_the_cache_serves_offline(hub, monkeypatch):
    digest = hashlib.sha256((hub.folder / "model.safetensors").read_bytes()).hexdigest()
    intake = intake_of(kp.zoo.encoder("mock/model"))
    assert (intake.source, intake.revision, intake.digest) == ("mock/model", COMMIT, digest)
    kp.zoo.encoder("mock/model", revision="v1")
    assert any(path.endswith("/revision/v1") for path in hub.paths)
    with pytest.raises(ValueError, match="has no revision 'absent'"):
        kp.zoo.encoder("mock/model", revision="absent")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert intake_of(kp.zoo.encoder("mock/model")).revision == COMMIT
    with pytest.raises(ConnectionError, match="mock/other has not been .* cannot be reached"):
        kp.zoo.encoder("mock/other")


def test_the_weights_of_a_refused_model_are_not_asked_for(hub):
    write_model(hub.folder, "bert", {CONFIG: {"is_decoder": True}})
    with pytest.raises(ValueError, match="is_decoder"):
        kp.zoo.encoder("mock/model")
    assert any(path.endswith("config.json") for path in hub.paths)
    assert not any(path.endswith(".safetensors") for path in hub.paths)


@pytest.mark.parametrize(
    ("status", "error", "message"),
    [
        (401, ValueError, "There is no folder mock/model, and Hugging Face offers no such"),
        (404, ValueError, "There is no folder mock/model, and Hugging Face offers no such"),
        (429, ConnectionError, "limits the rate"),
        (503, ConnectionError, "answered HTTP 503"),
    ],
)
def test_each_status_gets_its_own_message(status, error, message, hub):
    hub.status = status
    with pytest.raises(error, match=message):
        kp.zoo.encoder("mock/model")


def test_a_download_that_breaks_off_can_be_tried_again(hub):
    hub.breaks_off = True
    with pytest.raises(ConnectionError, match="broke off"):
        kp.zoo.encoder("mock/model")
    hub.breaks_off = False
    assert kp.zoo.encoder("mock/model").output_shape == (None, 8)


@pytest.mark.parametrize("lacks", ["network", "extra"])
@pytest.mark.parametrize("source", ["pets", "t.csv"])
def test_without_its_default_encoder_the_command_names_the_deep_prior(
    lacks, source, hub, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    write_animals(Path("pets"), "cat", "dog")
    Path("t.csv").write_text("text,label\na,x\nb,y\n")
    with monkeypatch.context() as patch:
        if lacks == "network":
            patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        else:
            patch.setitem(sys.modules, "huggingface_hub", None)
        with pytest.raises(SystemExit):
            main(["learn", "m.keras", source])
    error = capsys.readouterr().err
    assert ("dinov2-small" if source == "pets" else "all-MiniLM-L6-v2") in error
    assert ("cannot be reached" if lacks == "network" else "pip install") in error
    assert "photos_2" in error
    assert not Path("m.keras").exists()


SENTENCES = ["a b c a b", "b c a a", "c c b a b", "a a a b c"]


@pytest.mark.parametrize(
    ("columns", "flags", "is_text"),
    [
        ({"review": SENTENCES}, [], True),
        ({"text": list("abca")}, [], True),
        ({"id": list("1234"), "review": SENTENCES}, [], True),
        ({"w": list("1221"), "review": SENTENCES}, ["--weight-column=w"], True),
        ({"price": list("3142"), "review": SENTENCES}, ["--columns=review"], True),
        ({"price": list("3142"), "review": SENTENCES}, ["--column-type=review=ignore"], False),
        ({"review": SENTENCES}, ["--column-type=review=category"], False),
        ({"colour": ["dark red", "dark red", "blue", "blue"]}, [], False),
    ],
)
def test_a_table_is_texts_if_its_only_input_is_free_text(
    columns, flags, is_text, hub, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    rows = [[*columns, "label"], *zip(*columns.values(), "xxyy", strict=True)]
    Path("t.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    assert main(["learn", "m.keras", "t.csv", *flags]) == 0
    assert (kp.IncrementalClassifier.load("m.keras").encoder is not None) == is_text


def test_text_beside_a_feature_is_a_table_of_features(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{3 * i % 4},{text},{i // 2}\n" for i, text in enumerate(SENTENCES)]
    Path("t.csv").write_text("price,review,label\n" + "".join(rows))
    with pytest.warns(UserWarning, match="holds free text"):
        main(["learn", "m.keras", "t.csv"])
    assert not hub.paths


def test_a_stored_classifier_needs_no_network_for_its_encoders_name(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text("text,label\na,x\nb,y\n")
    assert main(["learn", "m.keras", "t.csv", "--encoder=mock/model"]) == 0
    hub.paths.clear()
    assert main(["learn", "m.keras", "t.csv", "--encoder=mock/model"]) == 0
    assert not hub.paths
