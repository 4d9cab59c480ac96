"""gcp-storage-emulator on loopback, behind a proxy that adds preconditions, paging and faults."""

import http.client
import json
import re
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, urlsplit

from tests.support.loopback import free_port, is_listening, wait_until

BUCKET = "bucket"
PAGE_SIZE = 3
STALL_SECONDS = 1.5


@contextmanager
def emulator():
    port = free_port()
    command = [str(Path(sys.executable).with_name("gcp-storage-emulator")), "start"]
    command += ["-H", "127.0.0.1", "--port", str(port), "-M", "-q", "--default-bucket", BUCKET]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield port
        finally:
            process.kill()


@dataclass
class Fault:
    kind: str | int  # a status, or reset, stall, lose_reply, cut or corrupt
    on: str = ""  # a pattern for "upload NAME", "download NAME", "list", "delete NAME", ...
    times: float = 1
    skip: int = 0  # matching requests to let through first
    hits: int = 0


class Proxy(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.faults, self.lock = upstream, [], threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        if not isinstance(sys.exception(), OSError):  # killed clients are routine
            super().handle_error(*_)

    def add(self, *arguments, **options):
        self.faults.append(Fault(*arguments, **options))
        return self.faults[-1]

    def choose_fault(self, request):
        for fault in self.faults:
            if fault.hits < fault.times and re.search(fault.on, request):
                fault.skip -= 1
                if fault.skip < 0:
                    fault.hits += 1
                    return fault.kind
        return None

    def ask(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.upstream, timeout=60)
        with suppress(ConnectionError):  # the emulator refuses some requests without reading them
            connection.request(method, path, body, headers or {})
        reply = connection.getresponse()
        answer = reply.status, dict(reply.getheaders()), reply.read()
        connection.close()
        return answer

    def copy_folder(self, folder, target):
        """Download a run straight from the emulator."""
        target.mkdir(parents=True)
        listing = json.loads(self.ask("GET", f"/storage/v1/b/{BUCKET}/o?prefix={folder}/")[2])
        for item in listing.get("items", []):
            path = f"/download/storage/v1/b/{BUCKET}/o/{quote(item['name'], safe='')}?alt=media"
            (target / item["name"].rpartition("/")[2]).write_bytes(self.ask("GET", path)[2])
        return target


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle_any(self):
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        if len(body) < size:
            return  # the client died, and the service stores no half objects
        url = urlsplit(self.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        action, name = self.describe(url.path, query, body)
        with self.server.lock:
            fault = self.server.choose_fault(f"{action} {name}")
        if isinstance(fault, int):
            return self.reply(fault, {}, json.dumps({"error": {"message": "injected"}}).encode())
        if fault in ("stall", "reset"):
            time.sleep(STALL_SECONDS * (fault == "stall"))
            return self.reset()
        if fault == "corrupt" and action == "upload":
            body = _flipped(body)
        with self.server.lock:
            status, headers, answer = self.forward(action, name, query, body)
        if fault == "lose_reply":
            return self.reset()
        if fault == "corrupt" and action == "download":
            answer = _flipped(answer)
        self.reply(status, headers, answer, cut=fault == "cut")

    do_GET = do_POST = do_PUT = do_DELETE = do_PATCH = handle_any

    def describe(self, path, query, body):
        if path.startswith("/upload"):
            named = self.command == "POST" and re.search(rb'"name": "([^"]+)"', body)
            return "upload", named[1].decode() if named else ""
        name = path.partition("/o/")[2]
        if query.get("alt") == "media":
            return "download", name
        return "list" if path.endswith("/o") else self.command.lower(), name

    def forward(self, action, name, query, body):
        ask = self.server.ask
        create_only = action == "upload" and name and query.get("ifGenerationMatch") == "0"
        if create_only and ask("GET", f"/storage/v1/b/{BUCKET}/o/{quote(name, safe='')}")[0] == 200:
            return 412, {}, b'{"error": {"message": "conditionNotMet"}}'
        whole = {key: value for key, value in self.headers.items() if key.lower() != "range"}
        status, headers, answer = ask(self.command, self.path, body, whole)
        if action == "download" and status == 200 and (wanted := self.headers.get("Range")):
            return _byte_range(wanted, headers, answer)
        if action == "list" and status == 200:
            answer = _page(json.loads(answer), query.get("pageToken", ""))
        if "Location" in headers:
            headers["Location"] = re.sub(r"^http://[^/]+", self.server.url, headers["Location"])
        return status, headers, answer

    def reply(self, status, headers, body, cut=False):
        self.send_response_only(status)
        for key, value in headers.items():
            if key.lower() != "content-length":
                self.send_header(key, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)

    def reset(self):
        with suppress(OSError):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()


def _flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def _page(listing, token):
    items = sorted(listing.get("items", []), key=lambda item: item["name"])
    items = [item for item in items if item["name"] > token]
    listing["items"] = items[:PAGE_SIZE]
    if len(items) > PAGE_SIZE:
        listing["nextPageToken"] = items[PAGE_SIZE - 1]["name"]
    return json.dumps(listing).encode()


def _byte_range(wanted, headers, data):
    """The emulator does not answer a range past the end as the service does."""
    first, _, last = wanted.removeprefix("bytes=").partition("-")
    part = data[int(first) : int(last or len(data)) + 1]
    if not part:
        return 416, {}, b""
    described = f"bytes {first}-{int(first) + len(part) - 1}/{len(data)}"
    return 206, headers | {"Content-Range": described}, part
