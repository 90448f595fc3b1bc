"""GitHub as its REST API reference describes it. contracts.py holds it to that."""

import hashlib
import re
import time
from urllib.parse import unquote

from tests.forges.fakes import WRITERS, Fake
from tests.forges.front import answer


class FakeGitHub(Fake):
    kind, api, max_body = "github", "/api/v3", 65_536
    # How many requests were answered with 304.
    unchanged = 0
    scopes = "repo, workflow"

    def serve(self, method, path, headers, body):
        if path.startswith("/logs/"):  # as the place that a log is redirected to
            return 200, {}, self.repositories[path.removeprefix("/logs/")]["log"].encode()
        status, given, content = super().serve(method, path, headers, body)
        if method != "GET" or status != 200 or not path.startswith(self.api):
            return status, given, content
        given = given | {"ETag": f'"{hashlib.sha256(content + repr(given).encode()).hexdigest()}"'}
        if headers.get("If-None-Match") != given["ETag"]:
            return status, given, content
        self.unchanged += 1
        return 304, given, b""

    def _repository(self, name):
        found = self.repositories[name]
        return {
            "full_name": f"{self.owner}/{name}",
            "clone_url": f"{self.url}/{self.owner}/{name}.git",
            "topics": found.get("topics", []),
            "default_branch": found["default_branch"],
            "archived": found["archived"],
            "fork": found.get("is_a_fork", False),
        }

    def add_run(self, commit, state, workflow=1, event="pull_request", name="shop"):
        """Each run of a workflow has a check suite of its own."""
        runs = self.repositories[name].setdefault("runs", [])
        run = {"id": len(runs) + 1, "check_suite_id": len(runs) + 1, "workflow_id": workflow, "head_sha": commit}
        runs.append(run | {"name": "ci", "event": event, "conclusion": None if state == "pending" else state})

    def set_check(self, commit, state, name="shop", says=""):
        self.repositories[name]["log"] = says
        self.add_run(commit, state, name=name)

    def _runs(self, name, commit):
        return [run for run in self.repositories[name].get("runs", []) if run["head_sha"] == commit]

    def _pull(self, name, pull):
        return {
            "number": pull.number,
            "html_url": f"{self.url}/{self.owner}/{name}/pull/{pull.number}",
            "state": "open" if pull.state == "open" else "closed",
            "merged_at": "2026-01-01T00:00:00Z" if pull.state == "merged" else None,
            "title": pull.title,
            "body": pull.body,
            "draft": pull.draft,
            "head": {
                "sha": pull.head,
                "label": f"{'reader' if pull.fork else self.owner}:{pull.branch}",
                "repo": self._repository(name),
            },
            "base": {"ref": pull.base},
            "merge_commit_sha": pull.merged_as,
            "node_id": f"{name} {pull.number}",
            "updated_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(len(pull.reviews) + len(pull.comments))),
        }

    def _fork(self, name):
        return {"full_name": f"reader/{name}", "fork": True, "parent": self._repository(name)}

    def _of_users(self, method, route, query, body, token):
        match method, *route.split("/")[1:]:
            case "GET", "user":
                return answer(200, {"login": "reader" if token == self.reader_token else "writer"})
            case "GET", "user", "repos":
                return self.page(route, query, list(map(self._repository, self.repositories)))
            case "GET", "users", "writer", "repos":  # only the public ones
                return answer(200, [])
            case "GET", "repos", "reader", name if self.fork_of(name).exists():
                return answer(200, self._fork(name))
            case "POST", "api", "graphql":
                name, number = body["variables"]["id"].split()
                self.pulls(name)[int(number) - 1].draft = "markPullRequestReadyForReview" not in body["query"]
                return answer(200, {"data": {}})
        return None

    def _comments(self, pull, on_lines):
        listed = []
        for number, one in enumerate(pull.comments, 1):
            if bool(one["path"]) == on_lines:
                place = {"path": one["path"], "line": one["line"]} if on_lines else {}
                listed.append({"id": number, "user": {"login": one["author"]}, "body": one["text"], **place})
        return listed

    def route(self, method, route, query, body, token):
        if route == f"/orgs/{self.owner}/repos":
            return self.page(route, query, list(map(self._repository, self.repositories)))
        if given := self._of_users(method, route, query, body, token):
            return given
        found = re.fullmatch(rf"/repos/{self.owner}/([^/]+)(.*)", route)
        if not found or (name := unquote(found[1])) not in self.repositories:
            return None
        pulls, settings = self.pulls(name := self.renamed.get(name, name)), self.repositories[name]
        match method, *found[2].split("/")[1:]:
            case ("GET",):
                permissions = {"admin": False, "pull": True, "push": token != self.reader_token}
                scopes = {"X-OAuth-Scopes": "gist" if token == self.scopeless_token else self.scopes}
                return answer(200, self._repository(name) | {"permissions": permissions}, scopes)
            case "GET", "pulls":
                listed = [self._pull(name, pull) for pull in reversed(pulls)]
                listed = [one for one in listed if query.get("state", "open") in ("all", one["state"])]
                return self.page(
                    route, query, [one for one in listed if query.get("head") in (None, one["head"]["label"])]
                )
            case "POST", "pulls":
                owner, _, branch = body["head"].rpartition(":")
                pull = self.add(name, branch, body["base"], body["title"], body["body"], owner == "reader")
                if isinstance(pull, str):
                    return answer(
                        422, {"message": "Validation Failed", "errors": [{"code": "custom", "message": pull}]}
                    )
                pull.draft = body.get("draft", False)
                return answer(201, self._pull(name, pull))
            case "GET", "commits", _, "statuses":
                return answer(200, [])
            case "GET", "commits", commit, "check-runs":
                if settings.get("fine_grained"):
                    return answer(403, {"message": "Resource not accessible by personal access token"})
                runs = [
                    {"id": run["id"], "name": "ci", "conclusion": run["conclusion"], "app": {"id": 1}}
                    | {"check_suite": {"id": run["check_suite_id"]}}
                    for run in self._runs(name, commit)
                ]
                return answer(200, {"total_count": len(runs), "check_runs": runs})
            case "GET", "actions", "runs":
                return answer(200, {"workflow_runs": self._runs(name, query["head_sha"])})
            case "GET", "commits":
                return self.page(
                    route, query, [{"sha": sha} for sha in self._git(name, "rev-list", query["sha"]).split()]
                )
            case "GET", "rules", "branches", *_:
                methods = {"type": "pull_request", "parameters": {"allowed_merge_methods": settings.get("methods")}}
                queue = [{"type": "merge_queue"}] if settings.get("queue") else []
                return answer(
                    200, [*([methods] if settings.get("methods") else []), *queue, *settings.get("rules", [])]
                )
            case "GET", "branches", *branch if tip := self.tip("/".join(branch), name):
                return answer(200, {"name": "/".join(branch), "commit": {"sha": tip}})
            case "POST", "forks":
                self.make_fork(name)
                return answer(202, self._fork(name))
            case "GET", "collaborators", user, "permission":
                return answer(200, {"permission": "write" if user in WRITERS else "read"})
            case "GET", "pulls" | "issues" as kind, number, "comments":
                return self.page(route, query, self._comments(pulls[int(number) - 1], kind == "pulls"))
            case "POST", "issues", number, "comments":
                self.comment(int(number), body["body"], "writer", name=name)
                return answer(201, {"id": 1})
            case "GET", "actions", "runs", number, "jobs":
                conclusion = settings["runs"][int(number) - 1]["conclusion"]
                return answer(200, {"jobs": [{"id": int(number), "name": "test", "conclusion": conclusion}]})
            case "GET", "actions", "jobs", _, "logs":
                return 302, {"Location": f"{settings.get('logs_at', self.url)}/logs/{name}"}, b""
            case "PUT", "pulls", number, "merge-async":
                pulls[int(number) - 1].queued = body["merge_action"] == "merge_queue" and not body["bypass_rules"]
                return answer(202, {"status": "pending", "details": {"message": "Accepted", "uuid": "1"}})
            case "GET", "pulls", _, "merge-async", _:
                return answer(200, {"status": "enqueued", "details": {"message": "In the queue"}})
            case "GET", "pulls", number:
                pull = pulls[int(number) - 1]
                state = (
                    "behind" if self.is_behind(name, pull) else "blocked" if self.is_blocked(name, pull) else "clean"
                )
                counts = {
                    "comments": len(self._comments(pull, False)),
                    "review_comments": len(self._comments(pull, True)),
                }
                return answer(200, self._pull(name, pull) | counts | {"mergeable_state": state})
            case "GET", "pulls", number, "reviews":
                states = {"approve": "APPROVED", "reject": "CHANGES_REQUESTED", "comment": "COMMENTED"}
                reviews = enumerate(pulls[int(number) - 1].reviews, 1)
                listed = [{"id": n, "state": states[one], "user": {"login": "reviewer"}} for n, one in reviews]
                return self.page(route, query, listed)
            case "PUT", "pulls", number, "merge":
                return self.merge_at(name, number, body["sha"], body["merge_method"])
            case "PATCH", "pulls", number:
                vars(pulls[int(number) - 1]).update(body)
                return answer(200, self._pull(name, pulls[int(number) - 1]))
            case "POST", "issues", number, "labels":
                pulls[int(number) - 1].labels = sorted({*pulls[int(number) - 1].labels, *body["labels"]})
                return answer(200, [{"name": label} for label in body["labels"]])
            case "POST", "pulls", number, "requested_reviewers":
                if not set(body["reviewers"]) <= {"reviewer"}:
                    return answer(422, {"message": "Reviews may only be requested from collaborators."})
                pulls[int(number) - 1].reviewers = body["reviewers"]
                pulls[int(number) - 1].asked += 1
                return answer(201, self._pull(name, pulls[int(number) - 1]))
        return None
