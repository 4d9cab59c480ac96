"""moto_server, with the checksums that it ignores, other services' habits, and OSS's protocol."""

import base64
import hashlib
import re
from contextlib import contextmanager
from urllib.parse import quote, unquote, urlsplit

import requests

from tests.support.proxy import BUCKET, PAGE_SIZE, Proxy, server

_SIGNED = {
    "authorization": "AWS4-HMAC-SHA256 Credential=made-up/20260101/us-east-1/s3/aws4_request"
}


@contextmanager
def emulator():
    with server("moto_server") as port:
        requests.put(f"http://127.0.0.1:{port}/{BUCKET}", headers=_SIGNED).raise_for_status()
        yield port


class S3Proxy(Proxy):
    kind = scheme = "s3"
    keeps_deleted = False
    checks_content_md5 = True
    etag_spellings = ("quoted", "bare")  # that match in If-Match; on Ceph, only the bare one
    missing_headers = ()  # a write with one of these gets a 501, as on Backblaze B2
    has_md5_etags = True  # or they only look like one, as on MinIO with --no-compat
    has_ranges = True
    expired_keys = ()

    @property
    def environment(self):
        return {"AWS_ENDPOINT_URL": self.url}

    def error(self, status, message, code="Injected"):
        body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        return status, {"content-length": "0"}, body.encode()

    def describe(self, request):
        name = unquote(urlsplit(request.path).path.lstrip("/").partition("/")[2])
        if request.method == "GET":
            return "download" if name else "list" if "list-type" in request.query else "get", name
        if "uploads" in request.query:
            return "begin", name
        return {"HEAD": "get", "DELETE": "delete"}.get(request.method, "upload"), name

    def ignores_range(self, request, wanted, size):
        return not self.has_ranges

    def answer(self, request, action, name):
        key = re.search("Credential=([^/]+)", request.headers["authorization"])[1]
        if key in self.expired_keys:
            return self.error(400, "The provided token has expired.", "ExpiredToken")
        if action == "upload" and request.headers.keys() & set(self.missing_headers):
            return self.error(501, "A header is not implemented", "NotImplemented")
        if self.has_md5_etags:
            return super().answer(request, action, name)
        if "if-match" in request.headers:
            request.headers["if-match"] = request.headers["if-match"][::-1]
        if request.method == "POST":
            request.body = re.sub(rb"[0-9a-f]{32}", lambda tag: tag[0][::-1], request.body)
        status, headers, body = super().answer(request, action, name)
        if "etag" in headers:
            headers = headers | {"etag": headers["etag"][::-1]}
        return status, headers, body

    def forward(self, request, action, name):
        digest = base64.b64encode(hashlib.md5(request.body).digest()).decode()
        if self.checks_content_md5 and request.headers.get("content-md5", digest) != digest:
            return self.error(400, "The Content-MD5 did not match", "BadDigest")
        if "versioning" in request.query and self.keeps_deleted:
            status = b"<Status>Enabled</Status>"
            return 200, {}, b"<VersioningConfiguration>%s</VersioningConfiguration>" % status
        if "if-match" in request.headers:  # moto ignores it at the end of a multipart upload
            etag = self.ask("HEAD", f"/{BUCKET}/{quote(name)}", None, _SIGNED)[1].get("etag")
            spellings = {"quoted": etag, "bare": etag and etag.strip('"')}
            if request.headers.pop("if-match") not in map(spellings.get, self.etag_spellings):
                return self.error(412, "It has changed", "PreconditionFailed")
        path = request.path + f"&max-keys={PAGE_SIZE}" * (action == "list")
        return self.ask(request.method, path, request.body, request.headers)

    def objects(self, prefix):
        listing = self.ask("GET", f"/{BUCKET}?list-type=2&prefix={prefix}", None, _SIGNED)[2]
        for name in re.findall("<Key>(.*?)</Key>", listing.decode()):
            yield name, self.ask("GET", f"/{BUCKET}/{quote(name)}", None, _SIGNED)[2]


class OssProxy(S3Proxy):
    """Clients use it as their HTTP proxy, so a bucket's host name is never looked up."""

    kind = scheme = "oss"
    missing_headers = ("if-match", "if-none-match")
    _HOST = "oss-cn-test.invalid"

    @property
    def environment(self):
        keys = dict.fromkeys(("OSS_ACCESS_KEY_ID", "OSS_ACCESS_KEY_SECRET"), "made-up")
        return keys | {"OSS_ENDPOINT": f"http://{self._HOST}", "http_proxy": self.url}

    def describe(self, request):
        url = urlsplit(request.path)
        bucket = url.netloc.removesuffix(self._HOST).rstrip(".")
        request.path = f"/{bucket}{url.path.rstrip('/')}" + f"?{url.query}" * bool(url.query)
        request.headers["host"] = "127.0.0.1"
        return super().describe(request)

    def ignores_range(self, request, wanted, size):
        passes_the_end = int(wanted.rpartition("-")[2]) >= size
        return passes_the_end and request.headers.get("x-oss-range-behavior") != "standard"

    def forward(self, request, action, name):
        if request.path.startswith("//"):
            return self.error(403, "Use virtual-hosted addresses", "SecondLevelDomainForbidden")
        is_create_only = request.headers.pop("x-oss-forbid-overwrite", "") == "true"
        if is_create_only and self.ask("HEAD", f"/{BUCKET}/{quote(name)}", None, _SIGNED)[0] == 200:
            return self.error(409, "The object exists", "FileAlreadyExists")
        return super().forward(request, action, name)
