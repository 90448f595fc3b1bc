"""GitHub and GitLab as their REST API references describe them, over real git repositories."""

import base64
import json
import os
import re
import subprocess
import threading
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.forges.front import Front, Pull, answer

PAGE_ITEMS = 2
USERS = ["reviewer"]


class Fake(Front):
    token, reader_token, scopeless_token = "token-of-a-writer", "token-of-a-reader", "token-with-no-scope"

    def __init__(self, folder):
        super().__init__()
        self.folder, self.repositories, self._mutex = folder, {}, threading.Lock()
        self.renamed = {}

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

    def set_check(self, commit, state, name="shop"):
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
            pull.head = self.tip(pull.branch, name) if pull.state == "open" else pull.head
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
        if not parts.path.startswith(self.api):
            return self._serve_git(method, parts, headers, body, token)
        if method != "GET" and token != self.token:
            return answer(403, {"message": "Forbidden"})
        with self._mutex:
            route, query = parts.path.removeprefix(self.api), dict(parse_qsl(parts.query))
            return self.route(method, route, query, json.loads(body or "{}"), token) or answer(
                404, {"message": "Not Found"}
            )

    def _serve_git(self, method, parts, headers, body, token):
        if "receive-pack" in parts.path + parts.query and token != self.token:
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

    def add(self, name, branch, base, title, body):
        """The new pull request, or why there can be none."""
        pulls = self.pulls(name)
        if any(pull.branch == branch and pull.state == "open" for pull in pulls):
            return "exists"
        if not (self.tip(branch, name) and self.tip(base, name)) or len(title) > 255 or len(body) > self.max_body:
            return "invalid"
        pulls.append(Pull(len(pulls) + 1, branch, base, title, body, head=self.tip(branch, name)))
        return pulls[-1]


class FakeGitHub(Fake):
    kind, api, max_body = "github", "/api/v3", 65_536

    def _repository(self, name):
        found = self.repositories[name]
        return {
            "full_name": f"{self.owner}/{name}",
            "clone_url": f"{self.url}/{self.owner}/{name}.git",
            "topics": found.get("topics", []),
            "default_branch": found["default_branch"],
            "archived": found["archived"],
        }

    def add_run(self, commit, state, workflow=1, event="pull_request", name="shop"):
        """Each run of a workflow has a check suite of its own."""
        runs = self.repositories[name].setdefault("runs", [])
        run = {"id": len(runs) + 1, "check_suite_id": len(runs) + 1, "workflow_id": workflow, "head_sha": commit}
        runs.append(run | {"name": "ci", "event": event, "conclusion": None if state == "pending" else state})

    def set_check(self, commit, state, name="shop"):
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
            "head": {"sha": pull.head, "label": f"{self.owner}:{pull.branch}", "repo": self._repository(name)},
            "base": {"ref": pull.base},
            "merge_commit_sha": pull.merged_as,
        }

    def route(self, method, route, query, body, token):
        if route == f"/orgs/{self.owner}/repos":
            return self.page(route, query, list(map(self._repository, self.repositories)))
        found = re.fullmatch(rf"/repos/{self.owner}/([^/]+)(.*)", route)
        if not found or (name := unquote(found[1])) not in self.repositories:
            return None
        pulls, settings = self.pulls(name := self.renamed.get(name, name)), self.repositories[name]
        match method, *found[2].split("/")[1:]:
            case ("GET",):
                permissions = {"admin": False, "pull": True, "push": token != self.reader_token}
                scopes = {"X-OAuth-Scopes": "gist" if token == self.scopeless_token else "repo, workflow"}
                return answer(200, self._repository(name) | {"permissions": permissions}, scopes)
            case "GET", "pulls":
                listed = [self._pull(name, pull) for pull in reversed(pulls)]
                listed = [one for one in listed if query.get("state", "open") in ("all", one["state"])]
                return self.page(
                    route, query, [one for one in listed if query.get("head") in (None, one["head"]["label"])]
                )
            case "POST", "pulls":
                if isinstance(pull := self.add(name, body["head"], body["base"], body["title"], body["body"]), str):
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
                return answer(200, [methods, *settings.get("rules", [])])
            case "GET", "pulls", number:
                state = "blocked" if self.is_blocked(name, pulls[int(number) - 1]) else "clean"
                return answer(200, self._pull(name, pulls[int(number) - 1]) | {"mergeable_state": state})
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
                if not set(body["reviewers"]) <= set(USERS):
                    return answer(422, {"message": "Reviews may only be requested from collaborators."})
                pulls[int(number) - 1].reviewers = body["reviewers"]
                return answer(201, self._pull(name, pulls[int(number) - 1]))
        return None


class FakeGitLab(Fake):
    kind, api, max_body, owner = "gitlab", "/api/v4", 1_048_576, "team/inner"

    def pulls(self, name="shop"):
        for pull in super().pulls(name):
            pull.draft = pull.title.startswith("Draft: ")
        return super().pulls(name)

    def _project(self, name):
        found = self.repositories[name]
        return {
            "path_with_namespace": f"{self.owner}/{name}",
            "http_url_to_repo": f"{self.url}/{self.owner}/{name}.git",
            "topics": found.get("topics", []),
            "default_branch": found["default_branch"],
            "archived": found["archived"],
        }

    def _request(self, name, pull):
        return {
            "iid": pull.number,
            "web_url": f"{self.url}/{self.owner}/{name}/-/merge_requests/{pull.number}",
            "state": "opened" if pull.state == "open" else pull.state,
            "title": pull.title,
            "description": pull.body,
            "sha": pull.head,
            "draft": pull.draft,
            "target_branch": pull.base,
            "merge_commit_sha": pull.merged_as,
            "source_project_id": 1,
            "target_project_id": 1,
        }

    def route(self, method, route, query, body, token):
        if route == "/personal_access_tokens/self":
            return answer(200, {"scopes": ["read_api" if token == self.scopeless_token else "api"]})
        if route == "/users":
            return answer(200, [{"id": USERS.index(name)} for name in USERS if name == query["username"]])
        if unquote(route) == f"/groups/{self.owner}/projects":
            return self.page(route, query, list(map(self._project, self.repositories)))
        found = re.fullmatch(r"/projects/([^/]+)(.*)", route)
        if not found or (name := unquote(found[1]).removeprefix(f"{self.owner}/")) not in self.repositories:
            return None
        if name in self.renamed and method != "GET":
            return answer(405, {"message": "Non GET methods are not allowed for moved projects"})
        pulls, settings = self.pulls(name := self.renamed.get(name, name)), self.repositories[name]
        match method, *found[2].split("/")[1:]:
            case ("GET",):
                access = {
                    "project_access": None,
                    "group_access": {"access_level": 20 if token == self.reader_token else 30},
                }
                return answer(200, self._project(name) | {"permissions": access})
            case "GET", "merge_requests":
                wanted = [pull for pull in reversed(pulls) if query.get("source_branch") in (None, pull.branch)]
                return self.page(route, query, [self._request(name, pull) for pull in wanted])
            case "POST", "merge_requests":
                fields = (body[key] for key in ("source_branch", "target_branch", "title", "description"))
                if isinstance(pull := self.add(name, *fields), str):
                    return answer(409 if pull == "exists" else 400, {"message": [pull]})
                return answer(201, self._request(name, pull))
            case "GET", "merge_requests", number:
                pull = pulls[int(number) - 1]
                # Until a push has its own pipeline, the last one is shown.
                tested = [commit for commit in (settings.get("last_tested"), pull.head) if commit in settings["checks"]]
                settings["last_tested"] = commit = tested[-1] if tested else None
                pipeline = commit and {"status": settings["checks"][commit].replace("failure", "failed"), "sha": commit}
                status = "not_approved" if self.is_blocked(name, pull) else "mergeable"
                return answer(
                    200, self._request(name, pull) | {"head_pipeline": pipeline, "detailed_merge_status": status}
                )
            case "GET", "merge_requests", number, "reviewers":
                states = {"approve": "approved", "reject": "requested_changes"}
                last = [states[one] for one in pulls[int(number) - 1].reviews if one in states][-1:]
                return answer(200, [{"user": {"id": 0, "username": "reviewer"}, "state": state} for state in last])
            case "GET", "pipelines":
                return answer(200, [{"status": state} for state in settings["checks"].values()][:1])
            case "PUT", "merge_requests", number, "merge":
                if settings.get("maintainers_only"):
                    return answer(401, {"message": "401 Unauthorized"})
                return self.merge_at(name, number, body["sha"])
            case "PUT", "merge_requests", number:
                pull = pulls[int(number) - 1]
                pull.state = "closed" if body.get("state_event") == "close" else pull.state
                pull.title, pull.body = body.get("title", pull.title), body.get("description", pull.body)
                pull.labels = sorted({*pull.labels, *filter(None, body.get("add_labels", "").split(","))})
                pull.reviewers = [USERS[index] for index in body.get("reviewer_ids", ())] or pull.reviewers
                return answer(200, self._request(name, pull))
        return None
