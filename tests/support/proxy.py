"""A loopback proxy in front of a bucket's emulator. It adds faults, latency and byte ranges."""

import http.client
import os
import re
import socket
import ssl
import struct
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.loopback import free_port, is_listening, wait_until

BUCKET = "bucket"
PAGE_SIZE = 3
STALL_SECONDS = 1.5

_OTHER_CLOUDS = [pytest.param(kind, marks=pytest.mark.slow) for kind in ("s3", "oss")]
in_every_cloud = pytest.mark.parametrize("cloud", ["gcs", *_OTHER_CLOUDS], indirect=True)
in_gcs_and_s3 = pytest.mark.parametrize("cloud", ["gcs", "s3"], indirect=True)


@contextmanager
def server(program, *arguments):
    """Yields its port."""
    port = free_port()
    command = [Path(sys.executable).with_name(program), *arguments, "-H", "127.0.0.1"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, "--port", str(port)], **quiet) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield port
        finally:
            process.kill()


@dataclass
class Fault:
    kind: str | int  # a status, or reset, stall, hold, lose_reply, cut, break_tls or corrupt
    on: str = ""  # a pattern for "upload NAME", "download NAME", "list", "delete NAME", ...
    times: float = 1
    skip: int = 0  # matching requests to let through first
    hits: int = 0
    release: threading.Event = field(default_factory=threading.Event)  # lets a held request go on


@dataclass
class Request:
    method: str
    path: str
    headers: dict  # with lower-case names
    body: bytes

    @property
    def query(self):
        pairs = parse_qs(urlsplit(self.path).query, keep_blank_values=True)
        return {key: values[0] for key, values in pairs.items()}


class Proxy(ThreadingHTTPServer):
    """A subclass speaks one service's protocol. `folder` is a name that no other proxy uses."""

    daemon_threads, request_queue_size = True, 64
    kind = scheme = ""
    _tls = None

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.faults, self.lock = upstream, [], threading.Lock()
        self.url, self.folder = f"http://127.0.0.1:{self.server_port}", uuid.uuid4().hex
        self.latency, self.requests = 0.0, []
        self._objects = {}  # an emulator would load a whole shard for each range
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        for fault in self.faults:
            fault.release.set()
        self.shutdown()
        self.server_close()

    def use_tls(self, certificate):
        """From now on it speaks HTTPS. `certificate` is a file that also holds the key."""
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(certificate)
        self.url = self.url.replace("http:", "https:")

    def get_request(self):
        connection, address = super().get_request()
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_side=True)
        return connection, address

    def handle_error(self, *_):
        if not isinstance(sys.exception(), OSError):  # killed clients are routine
            super().handle_error(*_)

    @property
    def address(self):
        return f"{self.scheme}://{BUCKET}/{self.folder}"

    def arguments(self, **more):
        """The settings that keep a run in this proxy's folder."""
        keys = {"bucket": BUCKET, "save_folder": self.folder} | more
        own = (f"checkpointing.{self.kind}_{key}={value}" for key, value in keys.items())
        return [f"checkpointing={self.kind}", *own]

    def add(self, *arguments, **options):
        self.faults.append(Fault(*arguments, **options))
        return self.faults[-1]

    def choose_fault(self, request):
        self.requests.append(request)
        for fault in self.faults:
            if fault.hits < fault.times and re.search(fault.on, request):
                fault.skip -= 1
                if fault.skip < 0:
                    fault.hits += 1
                    return fault
        return None

    def ask(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.upstream, timeout=60)
        with suppress(ConnectionError):  # the emulator refuses some requests without reading them
            connection.request(method, path, body, headers or {})
        reply = connection.getresponse()
        answer = reply.status, {k.lower(): v for k, v in reply.getheaders()}, reply.read()
        connection.close()
        return answer

    def answer(self, request, action, name):
        wanted = request.headers.pop("range", None)
        if action in ("upload", "delete"):
            self._objects.pop(name, None)
        if action != "download" or not wanted:
            return self.forward(request, action, name)
        whole = self._objects.get(name) or self.forward(request, action, name)
        if whole[0] != 200:
            return whole
        self._objects[name] = whole
        if self.ignores_range(request, wanted, len(whole[2])):
            return whole
        return _byte_range(wanted, *whole[1:])

    def ignores_range(self, request, wanted, size):
        return False

    def copy_folder(self, target):
        """Download a run straight from the emulator."""
        target = Path(target)
        target.mkdir(parents=True)
        for name, data in self.objects(f"{self.folder}/"):
            (target / name.rpartition("/")[2]).write_bytes(data)
        return target


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def handle_any(self):
        proxy, size = self.server, int(self.headers.get("Content-Length", 0))
        headers = {key.lower(): value for key, value in self.headers.items()}
        headers.pop("expect", None)
        request = Request(self.command, self.path, headers, self.rfile.read(size))
        if len(request.body) < size:
            return self.reset()  # the client died, and the service stores no half objects
        time.sleep(proxy.latency)
        with proxy.lock:
            action, name = proxy.describe(request)
            fault = proxy.choose_fault(f"{action} {name}")
        kind = fault and fault.kind
        if isinstance(kind, int):
            return self.reply(*proxy.error(kind, "Injected"))
        if kind in ("stall", "reset"):
            time.sleep(STALL_SECONDS * (kind == "stall"))
            return self.reset()
        if kind == "hold":
            fault.release.wait()
        if kind == "corrupt" and action == "upload":
            request.body = _flipped(request.body)
        with proxy.lock:
            status, headers, answer = proxy.answer(request, action, name)
        if kind == "lose_reply":
            return self.reset()
        if kind == "corrupt" and action == "download" and answer:
            answer = _flipped(answer)
        self.reply(status, headers, answer, cut=kind in ("cut", "break_tls"))
        if kind == "break_tls":  # a record that cannot be decrypted
            os.write(self.connection.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_PATCH = handle_any

    def reply(self, status, headers, body, cut=False):
        if self.command == "HEAD":
            body = b""
        else:
            headers = headers | {"content-length": str(len(body))}
        self.send_response_only(status)
        for key, value in headers.items():
            if key not in ("connection", "transfer-encoding"):
                self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection |= cut

    def reset(self):
        self.close_connection = True
        with suppress(OSError):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()


def _flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def _byte_range(wanted, headers, data):
    first, _, last = wanted.removeprefix("bytes=").partition("-")
    part = data[int(first) : int(last or len(data)) + 1]
    if not part:
        return 416, {}, b""
    described = f"bytes {first}-{int(first) + len(part) - 1}/{len(data)}"
    return 206, headers | {"content-range": described}, part
