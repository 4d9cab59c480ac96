"""gcp-storage-emulator, with the preconditions, paging and soft delete that it lacks."""

import json
import re
from functools import partial
from urllib.parse import quote, unquote, urlsplit

from tests.support.proxy import BUCKET, PAGE_SIZE, Proxy, server

emulator = partial(server, "gcp-storage-emulator", "start", "-M", "-q", "--default-bucket", BUCKET)


class GcsProxy(Proxy):
    kind, scheme = "gcs", "gs"

    def __init__(self, upstream):
        self._generations = {}
        self._sessions = {}  # by a resumable upload's path: its name, and its precondition
        self.keeps_deleted = False
        super().__init__(upstream)

    @property
    def environment(self):
        return {"STORAGE_EMULATOR_HOST": self.url}

    def error(self, status, message):
        return status, {}, json.dumps({"error": {"message": message}}).encode()

    def describe(self, request):
        path = urlsplit(request.path).path
        if path.startswith("/upload"):
            named = request.method == "POST" and re.search(rb'"name": "([^"]+)"', request.body)
            return "upload", named[1].decode() if named else self._sessions[request.path][0]
        name = unquote(path.partition("/o/")[2])
        if request.query.get("alt") == "media":
            return "download", name
        return {"o": "list", "token": "token"}.get(
            path.split("/")[-1], request.method.lower()
        ), name

    def forward(self, request, action, name):
        if action == "token":
            return 200, {}, b'{"access_token": "made-up", "expires_in": 3600}'
        # The service checks a resumable upload's precondition again at its end.
        _, condition = self._sessions.get(request.path, (0, request.query.get("ifGenerationMatch")))
        if action == "upload" and condition and int(condition) != self._generations.get(name, 0):
            return self.error(412, "conditionNotMet")
        status, headers, body = self.ask(
            request.method, request.path, request.body, request.headers
        )
        if "location" in headers:
            path = re.sub(r"^http://[^/]+", "", headers["location"])
            self._sessions[path], headers["location"] = (name, condition), self.url + path
        elif action == "upload" and status == 200:
            self._generations[name] = len(self.requests)
        elif action == "delete":
            self._generations.pop(name, None)
        elif action == "list" and status == 200:
            body = _page(json.loads(body), request.query.get("pageToken", ""))
        elif action == "get" and status == 200:
            policy = {"retentionDurationSeconds": str(604_800 * self.keeps_deleted)}
            more = {"generation": str(self._generations.get(name, 0)), "softDeletePolicy": policy}
            body = json.dumps(json.loads(body) | more).encode()
        return status, headers, body

    def objects(self, prefix):
        listing = json.loads(self.ask("GET", f"/storage/v1/b/{BUCKET}/o?prefix={prefix}")[2])
        for item in listing.get("items", []):
            path = f"/download/storage/v1/b/{BUCKET}/o/{quote(item['name'], safe='')}?alt=media"
            yield item["name"], self.ask("GET", path)[2]


def _page(listing, token):
    items = sorted(listing.get("items", []), key=lambda item: item["name"])
    items = [item for item in items if item["name"] > token]
    listing["items"] = items[:PAGE_SIZE]
    if len(items) > PAGE_SIZE:
        listing["nextPageToken"] = items[PAGE_SIZE - 1]["name"]
    return json.dumps(listing).encode()
