"""What the stand-ins for GitHub and GitLab share: real git repositories, and people who act on them."""

import base64
import json
import os
import re
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.forges.front import Front, Pull, answer

PAGE_ITEMS = 2
USERS = ["reviewer", "reader", "writer"]
WRITERS = ["reviewer", "writer"]


class Fake(Front):
    token, reader_token, scopeless_token = "token-of-a-writer", "token-of-a-reader", "token-with-no-scope"

    def __init__(self, folder):
        super().__init__()
        self.folder, self.repositories, self._mutex = folder, {}, threading.Lock()
        self.renamed = {}
        # Called with each request of the API, and its answer.
        self.witness = lambda *_: None

    def side_door(self, name):
        return str(self.folder / self.owner / f"{name}.git")

    def _git(self, name, *arguments):
        identity = "-c", "user.name=Forge", "-c", "user.email=forge@example.com"
        return subprocess.check_output(["git", *identity, "-C", self.side_door(name), *arguments], text=True).strip()

    def create(self, name, branch="main"):
        subprocess.run(["git", "init", "-q", "--bare", "-b", branch, self.side_door(name)], check=True)
        self.repositories[name] = {"default_branch": branch, "archived": False, "pulls": [], "checks": {}}

    def review(self, number, verdict, name="shop"):
        """`verdict` is "approve", "reject" or "comment"."""
        self.pulls(name)[number - 1].reviews.append(verdict)

    def comment(self, number, text, who="reviewer", path=None, line=None, name="shop"):
        self.pulls(name)[number - 1].comments.append({"author": who, "text": text, "path": path, "line": line})

    def said_by_us(self, number, name="shop"):
        return [one["text"] for one in self.pulls(name)[number - 1].comments if one["author"] == "writer"]

    def delete(self, name):
        del self.repositories[name]

    def require_up_to_date(self, name="shop"):
        self.repositories[name]["up_to_date"] = True

    def is_behind(self, name, pull):
        wanted = self.repositories[name].get("up_to_date") and pull.state == "open"
        return wanted and self._git(name, "merge-base", pull.base, pull.head) != self.tip(pull.base, name)

    def use_a_queue(self, name="shop"):
        self.repositories[name]["queue"] = True

    def update_branch(self, number, name="shop"):
        pull = self.pulls(name)[number - 1]
        tree = self._git(name, "merge-tree", "--write-tree", pull.head, pull.base)
        commit = self._git(name, "commit-tree", tree, "-p", pull.head, "-p", pull.base, "-m", "Merge the base")
        self._git(name, "update-ref", f"refs/heads/{pull.branch}", commit)

    def fork_of(self, name):
        return self.folder / "reader" / f"{name}.git"

    def make_fork(self, name):
        if not self.fork_of(name).exists():
            subprocess.run(["git", "clone", "-q", "--bare", self.side_door(name), self.fork_of(name)], check=True)

    def tip(self, branch, name="shop"):
        """Nothing packs the refs here, and starting git for each would be most of a test's time."""
        with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return Path(self.side_door(name), "refs/heads", branch).read_text().strip()

    def _head(self, name, branch, fork):
        if not fork:
            return self.tip(branch, name)
        self._git(name, "fetch", "-q", str(self.fork_of(name)), branch)
        return self._git(name, "rev-parse", "FETCH_HEAD")

    def require_approval(self, name="shop"):
        self.repositories[name]["needs_approval"] = True

    def is_blocked(self, name, pull):
        return self.repositories[name].get("needs_approval") and "approve" not in pull.reviews

    def allow_only_squash(self, name="shop"):
        self.repositories[name]["methods"] = ["squash"]

    def set_default_branch(self, branch, name="shop"):
        self.repositories[name]["default_branch"] = branch
        self._git(name, "symbolic-ref", "HEAD", f"refs/heads/{branch}")

    def rename(self, name, new):
        self.repositories[new] = self.repositories[name]
        self.renamed[name] = new
        os.symlink(self.side_door(name), self.side_door(new))

    def set_check(self, commit, state, name="shop", says=""):
        self.repositories[name]["log"] = says
        self.repositories[name]["checks"][commit] = state

    def set_topics(self, name, topics):
        self.repositories[name]["topics"] = topics

    def merge_at(self, name, number, commit, method=None):
        """As for an administrator: no rule of the branch's stops it."""
        pull = self.pulls(name)[int(number) - 1]
        self.repositories[name]["merged_by"] = method
        if pull.state != "open" or pull.head != commit:
            return answer(409 if pull.state == "open" else 405, {"message": "Head branch was modified"})
        self.merge(int(number), name)
        return answer(200, {"merged": True})

    def archive(self, name="shop"):
        self.repositories[name]["archived"] = True

    def pulls(self, name="shop"):
        for pull in self.repositories[name]["pulls"]:
            pull.head = self._head(name, pull.branch, pull.fork) if pull.state == "open" else pull.head
        return self.repositories[name]["pulls"]

    def edit(self, number, name="shop", **fields):
        vars(self.pulls(name)[number - 1]).update(fields)

    def merge(self, number, name="shop"):
        pull = self.pulls(name)[number - 1]
        tree = self._git(name, "merge-tree", "--write-tree", pull.base, pull.head)
        commit = self._git(name, "commit-tree", tree, "-p", pull.base, "-p", pull.head, "-m", "Merge")
        self._git(name, "update-ref", f"refs/heads/{pull.base}", commit)
        pull.state, pull.merged_as = "merged", commit

    def serve(self, method, path, headers, body):
        parts, (scheme, _, token) = urlsplit(path), headers.get("Authorization", "").partition(" ")
        token = base64.b64decode(token).decode().partition(":")[2] if scheme == "Basic" else token
        if token not in (self.token, self.reader_token, self.scopeless_token):
            return answer(401, {"message": "Bad credentials"}, {"WWW-Authenticate": 'Basic realm="forge"'})
        if not parts.path.startswith("/api/"):
            return self._serve_git(method, parts, headers, body, token)
        by_a_fork = token == self.reader_token and re.search(r"/(forks?|pulls|merge_requests)(/\d+)?$", parts.path)
        if method != "GET" and token != self.token and not by_a_fork:
            return answer(403, {"message": "Forbidden"})
        with self._mutex:
            route, query = parts.path.removeprefix(self.api), dict(parse_qsl(parts.query))
            given = self.route(method, route, query, json.loads(body or "{}"), token)
            given = given or answer(404, {"message": "Not Found"})
            self.witness(method, route, query, body, given)
            return given

    def _serve_git(self, method, parts, headers, body, token):
        if "receive-pack" in parts.path + parts.query and token != self.token and "/reader/" not in parts.path:
            return answer(403)
        env = {"GIT_PROJECT_ROOT": str(self.folder), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "writer"}
        env |= {
            "REQUEST_METHOD": method,
            "PATH_INFO": parts.path,
            "QUERY_STRING": parts.query,
            "PATH": os.environ["PATH"],
        }
        for name in ("Content-Type", "Content-Encoding", "Git-Protocol"):
            env[("" if name == "Content-Type" else "HTTP_") + name.upper().replace("-", "_")] = headers.get(name, "")
        head, _, content = subprocess.run(
            ["git", "http-backend"], input=body, env=env, capture_output=True
        ).stdout.partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(fields.pop("Status", "200")[:3]), fields, content

    def page(self, route, query, items):
        number = int(query.get("page", 1))
        following = f'<{self.url}{self.api}{route}?{urlencode(query | {"page": number + 1})}>; rel="next"'
        shown = items[(number - 1) * PAGE_ITEMS :][:PAGE_ITEMS]
        return answer(200, shown, {"Link": following} if number * PAGE_ITEMS < len(items) else {})

    def add(self, name, branch, base, title, body, fork=False):
        """The new pull request, or why there can be none."""
        pulls = self.pulls(name)
        if any(pull.branch == branch and pull.state == "open" for pull in pulls):
            return "exists"
        if (
            not ((head := self._head(name, branch, fork)) and self.tip(base, name))
            or len(title) > 255
            or len(body) > self.max_body
        ):
            return "invalid"
        pulls.append(Pull(len(pulls) + 1, branch, base, title, body, head=head, fork=fork))
        return pulls[-1]
