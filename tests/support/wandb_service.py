"""As much of the Weights & Biases service as its client needs to begin, feed and end a run."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WandbService(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.deleted = set()
        self.steps = {}  # by a run's id
        self.exit_codes = {}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def environment(self):
        return {
            "WANDB_BASE_URL": f"http://127.0.0.1:{self.server_port}",
            "WANDB_MODE": "online",
            "WANDB_API_KEY": 40 * "0",
            "WANDB_INIT_TIMEOUT": "2",
        }

    def answer_query(self, query, variables):
        if "createRunFiles" in query:
            return 200, {"data": {"createRunFiles": {"runID": "1", "files": []}}}
        if "upsertBucket" not in query:
            return 200, {"data": {}}
        name = variables["name"]
        if name in self.deleted:
            message = f"run {name} was previously created and deleted; try a new run id"
            return 409, {"errors": [{"message": message}]}
        project = {"name": "project", "entity": {"name": "entity"}}
        bucket = {"id": name, "name": name, "project": project}
        return 200, {"data": {"upsertBucket": {"bucket": bucket}}}

    def take_stream(self, name, sent):
        lines = sent.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
        self.steps.setdefault(name, []).extend(json.loads(line)["_step"] for line in lines)
        if sent.get("complete"):
            self.exit_codes[name] = sent["exitcode"]
        return 200, {}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        sent = json.loads(body)
        if self.path == "/graphql":
            status, reply = self.server.answer_query(sent["query"], sent.get("variables"))
        else:
            status, reply = self.server.take_stream(self.path.split("/")[-2], sent)
        data = json.dumps(reply).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
