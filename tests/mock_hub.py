"""A Hugging Face hub and a denying proxy on loopback."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import huggingface_hub
from huggingface_hub import constants

HUB_ID = "some/model"


class MockHub(ThreadingHTTPServer):
    """Serves the same commits for every repository id. As a proxy, it denies every CONNECT request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.main_revision = {}, None
        self.requests, self.downloaded_names = [], []
        self.denied_names, self.forced_response = set(), None

    def add_commit(self, files):
        """`files` maps paths to bytes. Move `main` to the new commit, and return its hash."""
        self.main_revision = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[self.main_revision] = files
        return self.main_revision


class RequestHandler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.requests.append(self.path)
        self.send_body(403, b"")

    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        if hub.forced_response:
            return self.send_body(*hub.forced_response)
        parts = unquote(urlsplit(self.path).path).removeprefix("/api/models").split("/")[3:]
        action, revision, *path_parts = parts or ["revision", "main"]
        revision = hub.main_revision if revision == "main" else revision
        if (files := hub.commits.get(revision)) is None:
            return self.send_body(404, b"", {"X-Error-Code": "RevisionNotFound"})
        if action == "revision":
            return self.send_body(200, json.dumps({"id": HUB_ID, "sha": revision}).encode())
        if action == "tree":
            entries = [
                {"type": "file", "path": name, "size": len(body), "oid": hashlib.sha1(body).hexdigest()}
                for name, body in files.items()
            ]
            return self.send_body(200, json.dumps(entries).encode())
        name = "/".join(path_parts)
        if name in hub.denied_names:
            return self.send_body(403, b"")
        if self.command == "GET":
            hub.downloaded_names.append(name)
        headers = {"X-Repo-Commit": revision, "ETag": hashlib.sha1(files[name]).hexdigest()}
        return self.send_body(200, files[name], headers)

    def do_HEAD(self):
        self.do_GET()

    def send_body(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        """Keep the request log out of stderr."""


def set_endpoint(monkeypatch, endpoint):
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    )
    huggingface_hub.close_session()  # The HTTP client reads the proxy variables when it is created.


def enable_denying_proxy(monkeypatch, hub):
    monkeypatch.setenv("https_proxy", hub.url)
    monkeypatch.setenv("no_proxy", "")
    set_endpoint(monkeypatch, hub.url.replace("http:", "https:"))
    hub.requests.clear()


@contextmanager
def serve_hub(monkeypatch, cache_directory):
    with MockHub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache_directory))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        set_endpoint(monkeypatch, hub.url)
        try:
            yield hub
        finally:
            hub.shutdown()
            huggingface_hub.close_session()
