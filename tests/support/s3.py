"""moto_server, with the checksums that it ignores, and a variant that answers as OSS does."""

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

    def forward(self, request, action, name):
        digest = base64.b64encode(hashlib.md5(request.body).digest()).decode()
        if request.headers.get("content-md5", digest) != digest:
            return self.error(400, "The Content-MD5 did not match", "BadDigest")
        if "versioning" in request.query and self.keeps_deleted:
            status = b"<Status>Enabled</Status>"
            return 200, {}, b"<VersioningConfiguration>%s</VersioningConfiguration>" % status
        if "if-match" in request.headers:  # moto ignores it at the end of a multipart upload
            etag = self.ask("HEAD", f"/{BUCKET}/{quote(name)}", None, _SIGNED)[1].get("etag")
            if request.headers["if-match"] != etag:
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

    def forward(self, request, action, name):
        if request.path.startswith("//"):
            return self.error(403, "Use virtual-hosted addresses", "SecondLevelDomainForbidden")
        if action == "upload" and {"if-match", "if-none-match"} & request.headers.keys():
            return self.error(501, "A header is not implemented", "NotImplemented")
        is_create_only = request.headers.pop("x-oss-forbid-overwrite", "") == "true"
        if is_create_only and self.ask("HEAD", f"/{BUCKET}/{quote(name)}", None, _SIGNED)[0] == 200:
            return self.error(409, "The object exists", "FileAlreadyExists")
        return super().forward(request, action, name)
