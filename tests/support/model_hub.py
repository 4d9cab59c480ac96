"""A stand-in for the Hugging Face hub on loopback, which serves folders as commits of one model."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

NAME = "someone/model"


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append(self.path)
        revision, _, file = self.path.removeprefix(f"/{NAME}/resolve/").partition("/")
        commit = list(hub.commits)[-1] if revision == "main" else revision
        is_there = commit in hub.commits and (hub.commits[commit] / file).is_file()
        data = (hub.commits[commit] / file).read_bytes() if is_there else b""
        self.send_response_only(200 if is_there else 404)
        if commit in hub.commits:
            self.send_header("X-Repo-Commit", commit)
        if not is_there:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("ETag", f'"{hashlib.sha1(data).hexdigest()}"')
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return data

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


class Hub(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits = {}
        self.requests = []

    def publish(self, folder):
        """Make the folder the newest commit, and return its hash."""
        commit = hashlib.sha1(str(folder).encode()).hexdigest()
        self.commits[commit] = folder
        return commit

    def stop(self):
        self.shutdown()
        self.server_close()


@contextmanager
def serving_hub(monkeypatch, cache):
    """This process's hub clients use it, and an empty cache."""
    import transformers.utils.hub
    from huggingface_hub import constants

    hub = Hub()
    url = f"http://127.0.0.1:{hub.server_port}"
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(transformers.utils.hub, "_hf_api", None)  # it holds the address
    threading.Thread(target=hub.serve_forever, args=[0.01]).start()
    try:
        yield hub
    finally:
        hub.stop()
