"""`./dev models` and the benchmarks' downloads, against a server on loopback."""

import hashlib
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import compare
import cortex_m
import models
from cortex_m_streams import STREAMS

DATA = bytes(range(256)) * 1000
DIGEST = hashlib.sha256(DATA).hexdigest()


class Handler(BaseHTTPRequestHandler):
    """The URL's path says how to answer."""

    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path == "/absent":
            self.send_error(404)
        elif self.path == "/moved":
            self.send_response(302)
            self.send_header("Location", "/whole")
            self.end_headers()
        elif self.path == "/silent":
            self.rfile.read()
        else:
            self.send_response(200)
            self.send_header("Content-Length", len(DATA))
            self.end_headers()
            self.wfile.write({"/whole": DATA, "/cut": DATA[:999], "/other": DATA[::-1]}[self.path])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(models, "FOLDER", tmp_path / "models")
    monkeypatch.setattr(models, "COPIES_FOLDER", tmp_path / "copies")
    monkeypatch.setattr(models, "SOURCES", {})
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def publish(server, file, answer):
    url = f"http://127.0.0.1:{server.server_port}/{answer}"
    models.SOURCES[file] = {"url": url, "sha256": DIGEST}
    return url


def run(monkeypatch, script, *words):
    monkeypatch.setattr(sys, "argv", ["dev", *words])
    script.main()


@pytest.mark.parametrize("answer", ["whole", "moved"])
def test_a_model_is_downloaded_once(server, answer):
    publish(server, "net.onnx", answer)
    path = models.model_path("net")
    assert path.read_bytes() == DATA
    assert models.model_path("net") == path
    assert list(models.FOLDER.iterdir()) == [path]
    assert server.requests.count("/whole") == 1


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("absent", "HTTP Error 404"),
        ("cut", "IncompleteRead"),
        ("silent", "timed out"),
        ("other", f"SHA-256 {hashlib.sha256(DATA[::-1]).hexdigest()}; expected {DIGEST}"),
    ],
)
def test_a_bad_download_leaves_nothing(server, monkeypatch, answer, reason):
    url = publish(server, "net.onnx", answer)
    with monkeypatch.context() as patch:
        if answer == "silent":
            patch.setattr(models, "_TIMEOUT_SECONDS", 0.1)
        with pytest.raises(models.DownloadError, match=f"{re.escape(url)}.*{reason}"):
            models.model_path("net")
    assert list(models.FOLDER.iterdir()) == []
    publish(server, "net.onnx", "whole")
    assert models.model_path("net").read_bytes() == DATA


@pytest.mark.parametrize("folder", ["FOLDER", "COPIES_FOLDER"])
def test_a_file_that_is_already_here_is_checked_and_used(server, folder):
    publish(server, "net.onnx", "whole")
    path = getattr(models, folder) / "net.onnx"
    path.parent.mkdir()
    path.write_bytes(DATA)
    assert models.model_path("net") == path
    path.write_bytes(DATA[:-1])
    with pytest.raises(models.DownloadError, match=f"{re.escape(str(path))} has .* Delete it"):
        models.model_path("net")
    assert server.requests == []


def test_the_command_goes_on_after_a_failure(server, monkeypatch, capsys):
    url = publish(server, "first.onnx", "absent")
    publish(server, "second.tflite", "whole")
    with pytest.raises(SystemExit, match="1 of 2 models failed"):
        run(monkeypatch, models)
    out, err = capsys.readouterr()
    assert out == f"{models.FOLDER / 'second.tflite'}\n"
    assert f"error: could not download {url}" in err


def test_the_command_takes_names(server, monkeypatch, capsys):
    publish(server, "first.onnx", "absent")
    publish(server, "second.tflite", "whole")
    run(monkeypatch, models, "second")
    with pytest.raises(SystemExit):
        run(monkeypatch, models, "third")
    assert "received third; expected some of first, second" in capsys.readouterr().err
    assert server.requests == ["/whole"]


@pytest.mark.parametrize(
    ("script", "name", "file"),
    [(compare, "ultraface", "ultraface.onnx"), (cortex_m, "kws", "kws.tflite")],
)
def test_a_benchmark_asks_for_its_model(server, monkeypatch, script, name, file):
    url = publish(server, file, "absent")
    with pytest.raises(models.DownloadError, match=re.escape(url)):
        run(monkeypatch, script, name)


def test_each_published_model_of_the_benchmarks_has_a_pinned_source():
    files = {f"{name}.onnx" for name in models.PUBLISHED + models.STREAMING}
    files |= {f"{name}.tflite" for name in models.TFLITE + cortex_m.MODELS}
    files |= {stream.file for stream in STREAMS.values()}
    assert files <= set(models.SOURCES)
    for source in models.SOURCES.values():
        assert re.fullmatch(r"https://.+/[0-9a-f]{40}/.+", source["url"])
        assert re.fullmatch(r"[0-9a-f]{64}", source["sha256"])
