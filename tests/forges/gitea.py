"""A real Gitea, from conda-forge. One server serves many tests, each in an organisation of its own."""

import asyncio
import fcntl
import os
import shlex
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from tests.forges.front import Front, Pull
from tests.support import wait_for

VERSION = "1.25.5"
SETTINGS = """\
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[oauth2]
ENABLED = false
[api]
MAX_RESPONSE_ITEMS = 2
[cron.update_checker]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[git.config]
core.hooksPath = {folder}/hooks
receive.autogc = false
maintenance.auto = false
[log]
LEVEL = Warn
"""


def fetch():
    """The program, downloaded once into the tests' environment."""
    import rattler

    async def install():
        (found,) = await rattler.Gateway().query(
            ["conda-forge"], [rattler.Subdir.current()], [f"gitea=={VERSION}"], recursive=False
        )
        await rattler.install(found[:1], prefix, show_progress=False)

    prefix = Path(sys.prefix, f"gitea-{VERSION}")
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "bin/gitea").exists():
            asyncio.run(install())
    return prefix / "bin/gitea"


def _write_hooks(folder, command):
    """Its own start the program a third time for each push, to no effect here, and through two shells."""
    folder.mkdir()
    # It could only let an administrator push to an organisation that protects no branch.
    idle = f'[ "$GITEA_PUSHER_NAME" = writer ] && [ ! -e {folder}/"$GITEA_REPO_USER_NAME" ] && exec cat >/dev/null\n'
    for name, first in ("pre-receive", idle), ("post-receive", ""):
        (folder / name).write_text(f"#!/bin/sh\n{first}exec {shlex.join(map(str, command))} hook {name}\n")
        (folder / name).chmod(0o755)


class Server:
    def __init__(self, program, folder):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        (folder / "app.ini").write_text(SETTINGS.format(folder=folder, port=port))
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), "USER": "gitea", "GOGC": "800"}
        # Its queues in memory note an item after they send it. Given a second thread, one can then stay noted for good.
        env["GOMAXPROCS"] = "1"
        command, self.url = [program, "--config", folder / "app.ini"], f"http://127.0.0.1:{port}"
        self._hooks = folder / "hooks"
        _write_hooks(self._hooks, command)
        user = "--username", "writer", "--password", "a password", "--email", "writer@example.com", "--admin"
        for arguments in (["migrate"], ["admin", "user", "create", *user, "--must-change-password=false"]):
            subprocess.run([*command, *arguments], env=env, check=True, capture_output=True)
        with (folder / "output").open("w") as output:
            self._process = subprocess.Popen([*command, "web"], env=env, stdout=output, stderr=output)
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        wait_for(self._is_up)
        self.token = self._token("writer", "all")
        for name in ("reader", "reviewer"):
            self.api(
                "POST",
                "/admin/users",
                username=name,
                password="a password",
                email=f"{name}@example.com",
                must_change_password=False,
            )
        self.reader_token, self.scopeless_token = self._token("reader", "all"), self._token("writer", "read:repository")
        self.reviewer_token = self._token("reviewer", "all")

    def _is_up(self):
        with suppress(httpx.TransportError):
            return self.http.get("/api/healthz").is_success

    def _token(self, user, scope):
        made = self.http.post(
            f"/api/v1/users/{user}/tokens", json={"name": scope, "scopes": [scope]}, auth=(user, "a password")
        )
        return made.json()["sha1"]

    def api(self, method, path, /, as_token=None, **body):
        if path.endswith("/branch_protections"):
            (self._hooks / path.split("/")[2]).touch()
        done = self.http.request(
            method, f"/api/v1{path}", json=body or None, headers={"Authorization": f"token {as_token or self.token}"}
        )
        assert done.is_success, done.text
        return done.json() if done.content else None

    def stop(self):
        self.http.close()
        self._process.kill()
        self._process.wait()


class Gitea(Front):
    kind = "gitea"

    def __init__(self, server):
        super().__init__()
        self._gitea, self.api, self.owner = server, server.api, f"team-{os.urandom(4).hex()}"
        self.token, self.reader_token, self.scopeless_token = server.token, server.reader_token, server.scopeless_token
        self.api("POST", "/orgs", username=self.owner)
        self.api("POST", f"/orgs/{self.owner}/labels", name="chore", color="#cccccc")

    def serve(self, method, path, headers, body):
        done = self._gitea.http.request(method, path, headers=dict(headers), content=body)
        passed = ("content-type", "link", "www-authenticate", "x-total-count", "location")
        return done.status_code, {name: done.headers[name] for name in passed if name in done.headers}, done.content

    def side_door(self, name):
        return f"{self._gitea.url.replace('//', f'//writer:{self.token}@')}/{self.owner}/{name}.git"

    def create(self, name, branch="main"):
        self.api("POST", f"/orgs/{self.owner}/repos", name=name, default_branch=branch)

    def host(self, repo, name="shop", branch="main"):
        super().host(repo, name, branch)
        wait_for(lambda: not self.api("GET", f"/repos/{self.owner}/{name}")["empty"])

    def set_check(self, commit, state, name="shop", says=""):
        self.api("POST", f"/repos/{self.owner}/{name}/statuses/{commit}", context="ci", state=state, description=says)

    def comment(self, number, text, who="reviewer", path=None, line=None, name="shop"):
        at = f"/repos/{self.owner}/{name}"
        if who == "reviewer":
            self.api("PUT", f"{at}/collaborators/reviewer", permission="write")
        token = self._gitea.reviewer_token if who == "reviewer" else self.reader_token
        if path is None:
            return self.api("POST", f"{at}/issues/{number}/comments", as_token=token, body=text)
        comments = [{"path": path, "new_position": line, "body": text}]
        return self.api("POST", f"{at}/pulls/{number}/reviews", as_token=token, event="COMMENT", comments=comments)

    def said_by_us(self, number, name="shop"):
        found = self.api("GET", f"/repos/{self.owner}/{name}/issues/{number}/comments")
        return [one["body"] for one in found if one["user"]["login"] == "writer"]

    def delete(self, name):
        self.api("DELETE", f"/repos/{self.owner}/{name}")

    def require_up_to_date(self, name="shop"):
        rule = {"rule_name": "main", "block_on_outdated_branch": True, "enable_push": True}
        self.api("POST", f"/repos/{self.owner}/{name}/branch_protections", **rule)

    def update_branch(self, number, name="shop"):
        def updated():
            with suppress(AssertionError):  # it has not yet seen that the base has moved
                return self.api("POST", f"/repos/{self.owner}/{name}/pulls/{number}/update") is None

        wait_for(updated)

    def review(self, number, verdict, name="shop"):
        self.api("PUT", f"/repos/{self.owner}/{name}/collaborators/reviewer", permission="write")
        event = {"approve": "APPROVED", "reject": "REQUEST_CHANGES", "comment": "COMMENT"}[verdict]
        path = f"/repos/{self.owner}/{name}/pulls/{number}/reviews"
        self.api("POST", path, as_token=self._gitea.reviewer_token, event=event, body="My view.")

    def require_approval(self, name="shop"):
        self.api("POST", f"/repos/{self.owner}/{name}/branch_protections", rule_name="main", required_approvals=1)

    def allow_only_squash(self, name="shop"):
        off = "allow_merge_commits", "allow_rebase", "allow_rebase_explicit", "allow_fast_forward_only_merge"
        self.api("PATCH", f"/repos/{self.owner}/{name}", has_pull_requests=True, **dict.fromkeys(off, False))

    def set_default_branch(self, branch, name="shop"):
        wait_for(lambda: branch in [one["name"] for one in self.api("GET", f"/repos/{self.owner}/{name}/branches")])
        self.api("PATCH", f"/repos/{self.owner}/{name}", default_branch=branch)

    def rename(self, old, new):
        self.api("PATCH", f"/repos/{self.owner}/{old}", name=new)

    def set_topics(self, name, topics):
        self.api("PUT", f"/repos/{self.owner}/{name}/topics", topics=topics)

    def archive(self, name="shop"):
        self.api("PATCH", f"/repos/{self.owner}/{name}", archived=True)

    def pulls(self, name="shop"):
        found = []
        while page := self.api(
            "GET", f"/repos/{self.owner}/{name}/pulls?state=all&sort=oldest&page={len(found) // 2 + 1}"
        ):
            found += page
            if len(page) < 2:
                break
        return [
            Pull(
                *(one["number"], one["head"]["label"], one["base"]["ref"], one["title"], one["body"]),
                *("merged" if one["merged"] else one["state"], one["draft"], one["head"]["sha"]),
                [label["name"] for label in one["labels"]],
                [user["login"] for user in one["requested_reviewers"] or ()],
            )
            for one in sorted(found, key=lambda one: one["number"])
        ]

    def edit(self, number, name="shop", **fields):
        self.api("PATCH", f"/repos/{self.owner}/{name}/pulls/{number}", **fields)

    def merge(self, number, name="shop"):
        def merged():
            with suppress(AssertionError):  # it is still working out whether it can
                return self.api("POST", f"/repos/{self.owner}/{name}/pulls/{number}/merge", Do="merge") is None

        wait_for(merged)

    def render(self, text):
        asked = {"Text": text, "Mode": "comment", "Context": f"/{self.owner}/shop"}
        return self._gitea.http.post("/api/v1/markdown", json=asked, auth=("writer", self.token)).text
