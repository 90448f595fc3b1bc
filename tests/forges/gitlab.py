"""GitLab as its REST API reference describes it."""

import re
from urllib.parse import unquote

from tests.forges.fakes import USERS, WRITERS, Fake
from tests.forges.front import answer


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
            "id": 1,
            "merge_trains_enabled": found.get("queue", False),
            "squash_option": "always" if found.get("methods") == ["squash"] else "default_off",
            "forked_from_project": {"id": 9} if found.get("is_a_fork") else None,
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
            "source_project_id": 2 if pull.fork else 1,
            "user_notes_count": len(pull.comments),
            "reviewers": [{"id": USERS.index(one), "username": one} for one in pull.reviewers],
            "target_project_id": 1,
        }

    def _of_a_fork(self, method, name, body):
        if method == "GET":
            return answer(200, {"id": 2, "path_with_namespace": f"reader/{name}"})
        assert body["target_project_id"] == 1
        fields = (body[key] for key in ("source_branch", "target_branch", "title", "description"))
        return answer(201, self._request(name, self.add(name, *fields, fork=True)))

    def _note(self, number, one):
        note = {
            "id": number,
            "body": one["text"],
            "author": {"id": USERS.index(one["author"]), "username": one["author"]},
        }
        return note | ({"position": {"new_path": one["path"], "new_line": one["line"]}} if one["path"] else {})

    def route(self, method, route, query, body, token):
        if route == "/personal_access_tokens/self":
            return answer(200, {"scopes": ["read_api" if token == self.scopeless_token else "api"]})
        if route == "/users":
            return answer(200, [{"id": USERS.index(name)} for name in USERS if name == query["username"]])
        if unquote(route) == f"/groups/{self.owner}/projects":
            return self.page(route, query, list(map(self._project, self.repositories)))
        found = re.fullmatch(r"/projects/([^/]+)(.*)", route)
        if found and (fork := unquote(found[1]).removeprefix("reader/")) != unquote(found[1]):
            return self._of_a_fork(method, fork, body)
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
                status = "need_rebase" if self.is_behind(name, pull) else status
                return answer(
                    200, self._request(name, pull) | {"head_pipeline": pipeline, "detailed_merge_status": status}
                )
            case "GET", "merge_requests", number, "reviewers":
                states = {"approve": "approved", "reject": "requested_changes"}
                last = [states[one] for one in pulls[int(number) - 1].reviews if one in states][-1:]
                return answer(200, [{"user": {"id": 0, "username": "reviewer"}, "state": state} for state in last])
            case "GET", "repository", "branches", branch if tip := self.tip(unquote(branch), name):
                return answer(200, {"commit": {"id": tip}})
            case "GET", "merge_requests", number, "discussions":
                notes = [{"notes": [self._note(*one)]} for one in enumerate(pulls[int(number) - 1].comments, 1)]
                return self.page(route, query, notes)
            case "POST", "merge_requests", number, "notes":
                if body["body"].startswith("/request_review @reviewer"):
                    pulls[int(number) - 1].reviewers = ["reviewer"]
                    return answer(202, {})
                self.comment(int(number), body["body"], "writer", name=name)
                return answer(201, {"id": 1})
            case "GET", "members", "all", user:
                return answer(200, {"access_level": 30 if USERS[int(user)] in WRITERS else 20})
            case "GET", "pipelines", _, "jobs":
                return answer(200, [{"id": 1, "name": "test"}])
            case "GET", "jobs", _, "trace":
                return 200, {}, settings["log"].encode()
            case "GET", "forks":
                return answer(200, [{"path_with_namespace": f"reader/{name}"}] if self.fork_of(name).exists() else [])
            case "POST", "fork":
                self.make_fork(name)
                return answer(201, {"path_with_namespace": f"reader/{name}"})
            case "POST", "merge_trains", "merge_requests", number:
                pulls[int(number) - 1].queued = True
                return answer(201, [])
            case "GET", "pipelines":
                return answer(200, [{"status": state} for state in settings["checks"].values()][:1])
            case "PUT", "merge_requests", number, "merge":
                if settings.get("maintainers_only"):
                    return answer(401, {"message": "401 Unauthorized"})
                return self.merge_at(name, number, body["sha"], "squash" if body.get("squash") else "merge")
            case "PUT", "merge_requests", number:
                pull = pulls[int(number) - 1]
                pull.state = "closed" if body.get("state_event") == "close" else pull.state
                pull.title, pull.body = body.get("title", pull.title), body.get("description", pull.body)
                pull.labels = sorted({*pull.labels, *filter(None, body.get("add_labels", "").split(","))})
                pull.reviewers = [USERS[index] for index in body.get("reviewer_ids", ())] or pull.reviewers
                return answer(200, self._request(name, pull))
        return None
