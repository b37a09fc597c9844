"""Downloads, from servers on loopback."""

import contextlib
import hashlib
import http.server
import io
import json
import tarfile
import threading

import huggingface_hub
import pytest

from support import anneal, anneal_json, random_model, token_file

COMMIT = "c0" * 20


class Handler(http.server.BaseHTTPRequestHandler):
    """Like the Hub, it sends large files to a store on another origin."""

    def do_HEAD(self):
        server, name = self.server, self.path.split("/resolve/")[1].split("/", 1)[1]
        server.seen.append(
            (self.command, name, self.headers["Authorization"], self.headers["Range"])
        )
        body = server.files.get(name)
        if server.token and self.headers["Authorization"] != f"Bearer {server.token}":
            return self.reply(401)
        if body is None:
            return self.reply(404)
        if server.store and name.endswith((".safetensors", ".gz")):
            known = {
                "X-Linked-Etag": f'"{hashlib.sha256(body).hexdigest()}"',
                "X-Repo-Commit": COMMIT,
            }
            return self.reply(302, known | {"Location": server.store.url + self.path})
        start = int((self.headers["Range"] or "bytes=0-")[6:-1])
        etag = hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()
        headers = {
            "ETag": f'"{etag}"',
            "X-Repo-Commit": COMMIT,
            "Content-Length": len(body) - start,
        }
        self.reply(
            206 if start else 200,
            headers | {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"},
        )
        return server.spoil(body[start:])

    def do_GET(self):
        self.wfile.write(self.do_HEAD() or b"")

    def reply(self, status, headers=None):
        self.send_response(status)
        for key, value in ({"Content-Length": 0} | (headers or {})).items():
            self.send_header(key, str(value))
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(files, store=None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(
            files=files,
            store=store,
            token=None,
            seen=[],
            spoil=bytes,
            url=f"http://127.0.0.1:{server.server_port}",
        )
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    random_model("llama").save_pretrained(tmp_path / "model", max_shard_size="300KB")
    files = {path.name: path.read_bytes() for path in (tmp_path / "model").iterdir()}
    with serving(files) as store, serving(files, store) as server:
        for name in (
            "HF_TOKEN",
            "HF_HUB_CACHE",
            "HF_HUB_OFFLINE",
            "HF_TOKEN_PATH",
            "HUGGINGFACE_HUB_CACHE",
        ):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        server.evaluate = ["eval", "--data", token_file(tmp_path / "ids.bin", range(40)), "--model"]
        yield server


def test_a_gated_model_is_cached_for_both_clients(tmp_path, hub):
    hub.token = "secret"
    assert "HF_TOKEN" in anneal(*hub.evaluate, "org/name", status=1).stderr
    got = anneal_json(*hub.evaluate, "org/name", env={"HF_TOKEN": "secret"})
    assert got == anneal_json(*hub.evaluate, tmp_path / "model")
    assert {token for _, _, token, _ in hub.store.seen} == {None}
    assert huggingface_hub.hf_hub_download(
        "org/name", "config.json", cache_dir=tmp_path / "home/hub", local_files_only=True
    )
    hub.seen.clear()
    assert anneal_json(*hub.evaluate, "org/name", env={"HF_HUB_OFFLINE": "1"}) == got
    assert not hub.seen
    assert "cached copy" in anneal(*hub.evaluate, "org/name").stderr
    assert (
        "HF_HUB_OFFLINE"
        in anneal(*hub.evaluate, "org/other", env={"HF_HUB_OFFLINE": "1"}, status=1).stderr
    )


def test_a_cut_download_continues(hub):
    hub.store.spoil = lambda body: body[:1000]
    assert "run again" in anneal(*hub.evaluate, "org/name", status=1).stderr
    hub.store.spoil = bytes
    anneal(*hub.evaluate, "org/name")
    assert "bytes=4000-" in [asked for *_, asked in hub.store.seen]


def test_a_damaged_download_is_not_kept(hub):
    hub.store.spoil = lambda body: body[:-1] + bytes([body[-1] ^ 1])
    assert "checksum" in anneal(*hub.evaluate, "org/name", status=1).stderr
    hub.store.spoil = bytes
    anneal(*hub.evaluate, "org/name")


def test_a_shard_stays_in_its_folder(hub):
    hub.files["model.safetensors.index.json"] = json.dumps(
        {"weight_map": {"a": "../../x"}}
    ).encode()
    assert "outside" in anneal(*hub.evaluate, "org/name", status=1).stderr


def test_tinystories(tmp_path, hub):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name in ("tok/data00.bin", "tok/notes.txt", "../data01.bin", "tok/data02.bin"):
            entry = tarfile.TarInfo(name)
            entry.size = 7000 * len(name)
            archive.addfile(entry, io.BytesIO(name.encode() * 7000))
    hub.files["tok32000/TinyStories_tok32000.tar.gz"] = packed.getvalue()
    anneal("download", "tinystories", "--shards", 2, "--out", tmp_path / "data")
    found = {path.name: path.read_bytes() for path in (tmp_path / "data").iterdir()}
    assert found == {"data00.bin": b"tok/data00.bin" * 7000, "data01.bin": b"../data01.bin" * 7000}
