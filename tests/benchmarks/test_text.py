import hashlib
import threading
import unicodedata
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch

from cliffguard.benchmarks import InputError
from cliffguard.benchmarks.tasks.nanogpt import text
from cliffguard.benchmarks.tasks.nanogpt.recipe import PRESETS
from cliffguard.benchmarks.tasks.nanogpt.text import load_text, python_manual

QUICK, CPU = PRESETS["quick"], PRESETS["cpu"]
PLAY = "".join(f"Scène {number}: où est le café?\n" for number in range(200))


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Stands in for the download. It answers with `body`, or with 404 if that is None."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(404 if server.body is None else 200)
            self.end_headers()
            self.wfile.write(server.body or b"")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.requests = PLAY.encode(), 0
        monkeypatch.setattr(text, "SHAKESPEARE_URL", f"http://127.0.0.1:{server.server_port}/input.txt")
        monkeypatch.setattr(text, "SHAKESPEARE_SHA256", hashlib.sha256(server.body).hexdigest())
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("CLIFFGUARD_HOME", str(tmp_path / "home"))
        monkeypatch.delenv("CLIFFGUARD_DATA", raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_download_happens_once_and_a_damaged_copy_is_replaced(server, tmp_path):
    first = load_text(None, CPU)
    assert first.name == "Tiny Shakespeare"
    assert load_text(None, CPU).digest == first.digest and server.requests == 1
    (tmp_path / "home" / "tinyshakespeare.txt").write_text("cut short")
    assert load_text(None, CPU).digest == first.digest and server.requests == 2


def test_a_home_that_cannot_be_written_does_not_lose_the_download(tmp_path):
    (tmp_path / "home").write_text("a file, not a folder")
    assert load_text(None, CPU).name == "Tiny Shakespeare"


@pytest.mark.parametrize("body", [None, b"<html>Please log in.</html>"])
def test_only_quick_falls_back_to_the_manual(server, tmp_path, body):
    server.body = body
    assert load_text(None, QUICK).name == "Python manual"
    with pytest.raises(InputError, match="--data"):
        load_text(None, CPU)
    assert not (tmp_path / "home").exists()


def test_the_manual_repeats_no_paragraph():
    paragraphs = python_manual().split("\n\n")
    assert len(set(paragraphs)) == len(paragraphs) > 1000


def test_the_flag_beats_the_variable_and_neither_downloads(server, tmp_path, monkeypatch):
    for name in ("flag", "variable"):
        (tmp_path / name).write_text(name * 400)
    monkeypatch.setenv("CLIFFGUARD_DATA", str(tmp_path / "variable"))
    assert load_text(None, QUICK).name == "variable"
    assert load_text(tmp_path / "flag", QUICK).name == "flag"
    assert server.requests == 0


def test_crlf_a_bom_and_decomposed_accents_change_nothing(tmp_path):
    messy = tmp_path / "pièce de théâtre.txt"
    messy.write_bytes(unicodedata.normalize("NFD", PLAY).replace("\n", "\r\n").encode("utf-8-sig"))
    loaded, clean = load_text(messy, QUICK), load_text(None, QUICK)
    assert (loaded.digest, loaded.vocab) == (clean.digest, clean.vocab)
    assert torch.equal(loaded.train, clean.train)


def test_the_splits_are_90_5_and_5_percent_in_order():
    loaded, alphabet = load_text(None, QUICK), sorted(set(PLAY))
    splits = [loaded.train, loaded.validation, loaded.test]
    assert "".join(alphabet[token] for token in torch.cat(splits)) == PLAY
    assert [len(split) / len(PLAY) for split in splits] == pytest.approx([0.9, 0.05, 0.05], abs=0.001)
    assert loaded.train.untyped_storage().nbytes() == loaded.train.nbytes


def test_the_shortest_accepted_text_fills_a_window_in_each_split(tmp_path):
    (path := tmp_path / "short.txt").write_text(PLAY[:680], encoding="utf-8")
    loaded = load_text(path, QUICK)
    assert min(len(loaded.validation), len(loaded.test)) > QUICK.length


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "too short"),
        (b"ab" * 339, "too short: it has 678 characters, and needs 680"),
        (b"a" * 5000, "1 distinct"),
        ("".join(map(chr, range(0x4E00, 0x4E00 + 10_001))).encode(), "10,001 distinct"),
        (PLAY.encode("latin-1"), "not UTF-8"),
        (None, "Cannot read"),
    ],
    ids=["empty", "short", "one character", "too many characters", "latin-1", "missing"],
)
def test_bad_text_is_refused_with_its_cause(tmp_path, content, cause):
    path = tmp_path / "text.txt"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load_text(path, QUICK)
