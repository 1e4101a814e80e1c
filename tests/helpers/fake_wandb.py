"""A stand-in for W&B's server on loopback, with as much of its protocol as one run needs."""

import gzip
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        zipped = self.headers["Content-Encoding"] == "gzip"
        server, request = self.server, gzip.decompress(body) if zipped else body
        if self.path.endswith("/graphql"):
            return self.answer(200, {"data": server.query(json.loads(request))})
        if not self.path.endswith("/file_stream"):
            return self.answer(200, {})
        if server.refuses_after is not None and len(server.lines) >= server.refuses_after:
            server.refusals += 1
            return self.answer(server.refusal, {"error": "not now"})
        server.stream(json.loads(request))
        return self.answer(200, {"exitcode": None, "limits": {}, "stopped": server.stopped})

    def do_PUT(self):
        content = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.files[self.path.removeprefix("/upload/")] = content
        self.answer(200, {})

    def answer(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lines, self.files, self.summary = {}, {}, "{}"
        self.exists = self.stopped = False
        self.refuses_after, self.refusal, self.refusals = None, 429, 0

    def handle_error(self, *_):
        """A client that is killed leaves in the middle of a request."""

    def rows(self):
        rows = (json.loads(line) for _, line in sorted(self.lines.items()))
        return [{key: value for key, value in row.items() if key[0] != "_"} for row in rows]

    def stream(self, request):
        """Each line has its place in the file, so one that is sent again is not doubled."""
        files = request.get("files") or {}
        if history := files.get("wandb-history.jsonl"):
            self.lines |= dict(enumerate(history["content"], history["offset"]))
        if summary := files.get("wandb-summary.json"):
            self.summary = summary["content"][-1]

    def query(self, request):
        given = request.get("variables") or {}
        project = {"id": "p", "name": "project", "entity": {"id": "e", "name": "lab"}}
        match re.search(r"(?:query|mutation) (\w+)", request["query"])[1]:
            case "RunResumeStatus":
                bucket = {
                    "id": "r",
                    "name": given["name"],
                    "config": "{}",
                    "wandbConfig": '{"t": 1}',
                    "summaryMetrics": self.summary,
                    "historyLineCount": len(self.lines),
                    "historyTail": json.dumps([*self.lines.values()][-1:]),
                    "eventsLineCount": 0,
                    "eventsTail": "[]",
                    "logLineCount": 0,
                }
                return {"model": project | {"bucket": bucket if self.exists else None}}
            case "UpsertBucket":
                self.exists = True
                bucket = {"id": "r", "name": given.get("name"), "project": project}
                return {"upsertBucket": {"bucket": bucket}}
            case "CreateRunFiles":
                files = [{"name": f, "uploadUrl": f"{self.url}/upload/{f}"} for f in given["files"]]
                return {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}
            case "RunStoppedStatus":
                return {"project": {"run": {"stopped": self.stopped}}}
        viewer = {"id": "u", "entity": "lab", "username": "lab", "flags": "{}"}
        return {"viewer": viewer | {"teams": {"edges": []}}, "serverInfo": {"features": []}}


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            server.shutdown()
