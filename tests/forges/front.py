"""What the tests see of any forge: a server in front of it, where a test can step in before or after a request."""

import json
import subprocess
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Pull:
    number: int
    branch: str
    base: str
    title: str
    body: str
    state: str = "open"
    draft: bool = False
    head: str = ""
    labels: list = field(default_factory=list)
    reviewers: list = field(default_factory=list)
    reviews: list = field(default_factory=list)
    merged_as: str | None = None
    # Each with an author, a text, and perhaps a path and a line.
    comments: list = field(default_factory=list)
    fork: bool = False
    queued: bool = False
    asked: int = 0


def answer(status, value=None, headers=()):
    return status, {"Content-Type": "application/json", **dict(headers)}, json.dumps(value).encode()


class Front:
    """`before(method, path)` may return an answer in the forge's place. If `after` is true, the answer is lost."""

    owner = "team"

    def __init__(self, tls=None):
        self.requests, self.before, self.after = [], lambda *_: None, lambda *_: False
        front = self

        class Handler(BaseHTTPRequestHandler):
            def handle_one(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                front.requests.append((self.command, self.path))
                given = front.before(self.command, self.path)
                status, headers, content = given or front.serve(self.command, self.path, self.headers, body)
                if not front.after(self.command, self.path):
                    self.send_response(status)
                    for name, value in (headers | {"Content-Length": len(content)}).items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(content)

            do_GET = do_POST = do_PUT = do_PATCH = handle_one

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a client that was killed
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def variable(self):
        return f"{self.kind.upper()}_TOKEN"

    @property
    def env(self):
        return {"EVENTPLAN_FORGE": self.kind, "EVENTPLAN_FORGE_URL": self.url, self.variable: self.token}

    def host(self, repo, name="shop", branch="main"):
        """Make a repository of this checkout, and that the checkout's origin."""
        self.create(name, branch)
        repo.git("remote", "add", "origin", f"{self.url}/{self.owner}/{name}.git")
        repo.git("push", "-q", self.side_door(name), f"HEAD:refs/heads/{branch}")

    def tip(self, branch, name="shop"):
        listed = subprocess.check_output(["git", "ls-remote", self.side_door(name), f"refs/heads/{branch}"], text=True)
        return listed.partition("\t")[0] or None

    def asked(self):
        """How many requests of its API have come since this was last called, and how many of git."""
        paths = [path for _, path in self.requests]
        self.requests.clear()
        of_the_api = sum(path.startswith("/api/") for path in paths)
        return of_the_api, len(paths) - of_the_api

    def writes(self):
        return [(method, path) for method, path in self.requests if method != "GET" and "upload-pack" not in path]
