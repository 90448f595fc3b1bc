"""A user with an open pull request, and the people around it."""

from tests.support import edit, wait_for

BRANCH = "eventplan/edit"


# Notes what it was told, and puts each line that begins with "say " into a file.
REPAIR = {
    "run": 'cat "$EVENTPLAN_FEEDBACK" >> "$OUT/told"; env >> "$OUT/env"; '
    'grep -o "say .*" "$EVENTPLAN_FEEDBACK" >> said',
    "rounds": 2,
}


class Shop:
    """The user's checkout with an open pull request, and a colleague's clone."""

    def __init__(self, forge, repo, colleague, name="shop"):
        self.forge, self.repo, self.colleague, self.project = forge, repo, colleague, repo.project
        self.name = name

    def publish(self, subplans=None, pull_request=None, **settings):
        settings = {"name": "Edit", "checks": ["test ! -e bad"], "pull_request": pull_request or {}} | settings
        self.repo.run(subplans or {"a": edit(1, "one")}, **settings)
        self.project.publish()
        self.settle()

    def settle(self):
        """Gitea shows a push a moment late."""
        wait_for(lambda: all(one.head == self.head for one in self.forge.pulls(self.name) if one.state == "open"))

    @property
    def head(self):
        return self.forge.tip(BRANCH, self.name)

    def push(self, branch, script, how=("commit", "-qm", "Theirs")):
        git = self.colleague.git
        git("fetch", "-q", self.forge.side_door(self.name), branch)
        git("checkout", "-q", "--detach", "FETCH_HEAD")
        self.colleague.sh(script)
        git("add", "-A")
        git(*how)
        git("push", "-qf", self.forge.side_door(self.name), f"HEAD:refs/heads/{branch}")
        self.settle()
        return git("rev-parse", "HEAD")

    def sync(self, **options):
        status = self.project.sync(**options)
        self.settle()
        return status

    def read(self, path, branch=BRANCH):
        self.colleague.git("fetch", "-q", self.forge.side_door(self.name), branch)
        return self.colleague.git("show", f"FETCH_HEAD:{path}").splitlines()

    def holds(self, commit):
        self.colleague.git("fetch", "-q", self.forge.side_door(self.name), BRANCH)
        return commit in self.colleague.git("rev-list", "FETCH_HEAD").split()

    @property
    def waits(self):
        delivery = self.project.status().deliveries[-1]
        return delivery.whose_move, delivery.waiting_for

    @property
    def states(self):
        return [one.state for one in self.forge.pulls(self.name)]

    def merges(self):
        self.repo.cli("merge")
        assert self.states[-1] == "merged"
        assert self.project.verify().ok
