"""A real project to run plans in, and small helpers."""

import json
import os
import re
import shlex
import shutil
import stat
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from eventplan import Plan, Project, SubplanConfig, SubplanExecutionService, SubplanStatus
from tests import preloading

ROOT = Path(__file__).parents[1]
EVENTPLAN = [sys.executable, "-m", "eventplan"]
LINES = "".join(f"line {number}\n" for number in range(1, 21))
LONG = int(os.environ.get("EVENTPLAN_TEST_SCALE", "1"))
# What a command imports as it goes.
_MODULES = """frontends.cli.dispatch frontends.cli.driving frontends.cli.reading frontends.cli.campaigns
engine.launch plan.planfile views.verify views.changeset views.markdown
    delivery.deliverer delivery.tender delivery.forges.github delivery.forges.gitlab delivery.forges.gitea
    campaign.calls campaign.working campaign.rounds"""
PRELOADED = (*(f"eventplan.{name}" for name in _MODULES.split()), "sqlite_utils", "requests", "ulid")


def preloaded_eventplan(env):
    script = "import os, runpy, sys; sys.path[0] = os.getcwd(); runpy.run_module('eventplan', run_name='__main__')"
    return preloading.python(script, PRELOADED, env)


def need(condition, what):
    """Skip a test that this machine cannot run; in CI, fail it."""
    if not condition:
        (pytest.fail if os.environ.get("EVENTPLAN_TESTS") == "all" else pytest.skip)(f"needs {what}")


def edit(number, text, file="a.txt"):
    """A shell line that replaces one line of a file."""
    return f"sed '{number}s/.*/{text}/' {file} > .edited && cat .edited > {file} && rm .edited"


def after(name):
    """A shell line that waits for a sign in $OUT."""
    return f'until [ -e "$OUT/{name}" ]; do sleep 0.02; done'


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    pause = 0.01
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        # Asking often would take the processor from what is awaited.
        time.sleep(pause := min(pause * 1.5, 0.25))
    return found


def pid_in(path):
    return int(wait_for(lambda: path.exists() and path.read_text().strip()))


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def states(status):
    return {sub.name: sub.state for sub in status.subplans}


def subplan(status, name):
    return next(sub for sub in status.subplans if sub.name == name)


def make_plan(subplans, **settings):
    entries = {name: {"run": entry} if isinstance(entry, str) else entry for name, entry in subplans.items()}
    return Plan(subplans=entries, **settings)


def execute(executor, names, graph=None, base=None, log=None, plan_id=None, on_event=None, **config):
    service = SubplanExecutionService(SubplanConfig(**config), executor, log=log)
    statuses = [SubplanStatus(subplan_id=name) for name in names]
    return service.execute_all(statuses, base, graph or {}, plan_id=plan_id, on_event=on_event)


def listing(root):
    """Everything under a folder but git's and eventplan's own: contents, link targets, exec bits, empty folders."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in (".git", ".eventplan")]
        for path in (Path(folder, name) for name in folders + files if name != ".git"):
            name, mode = str(path.relative_to(root)), path.lstat().st_mode
            if stat.S_ISLNK(mode):
                found[name] = ("link", os.readlink(path))
            elif stat.S_ISREG(mode):
                found[name] = ("executable" if mode & 0o100 else "file", path.read_bytes())
            elif stat.S_ISDIR(mode) and not any(path.iterdir()):
                found[name] = ("folder", None)
    return found


class Repo:
    def __init__(self, root):
        self.root = Path(root)
        self.project = Project(root)
        self.settings = {}
        self._started = []

    @classmethod
    def create(cls, root, files=None, git=True, commit=True):
        root.mkdir(parents=True)
        if git:
            subprocess.run(["git", "init", "-q", "-b", "main", root], check=True)
        repo = cls(root)
        repo.write({"a.txt": LINES, "b.txt": "b\n"} if files is None else files)
        if git and commit:
            repo.commit()
        return repo

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.communicate()
        self.project.close()

    def __truediv__(self, path):
        return self.root / path

    def write(self, files):
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def read(self, name):
        return (self.root / name).read_text()

    def line(self, number, name="a.txt"):
        return self.read(name).splitlines()[number - 1]

    def sh(self, line):
        return subprocess.run(line, shell=True, cwd=self.root, check=True, stdout=subprocess.PIPE, text=True).stdout

    def git(self, *arguments, stdin=None):
        settings = "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "maintenance.auto=false"
        command = ["git", *settings, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.root, input=stdin, capture_output=True)
        assert done.returncode == 0, done.stderr
        return os.fsdecode(done.stdout).strip()

    def commit(self, files=None):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "A commit")

    def files(self):
        return listing(self.root)

    def run(self, subplans, apply=False, on_event=None, workers=None, **settings):
        plan = make_plan(subplans, **self.settings | settings)
        return self.project.run(plan, apply=apply, on_event=on_event, workers=workers)

    def applied(self, subplans, **settings):
        status = self.run(subplans, apply=True, **settings)
        assert (status.phase, status.state) == ("apply", "complete"), (
            f"{status.error} {[sub.error for sub in status.subplans]} {self.logs()}"
        )
        return status

    def logs(self, name=None):
        return b"".join(self.project.logs(subplan=name)).decode(errors="replace")

    def types(self, name=None):
        return [event.type for event in self.project.events() if name in (None, event.subplan)]

    def plan_file(self, subplans, **settings):
        """Write a plan beside the project, and return its path."""
        path = self.root.parent / "plan.json"
        path.write_text(make_plan(subplans, **self.settings | settings).model_dump_json(exclude_unset=True))
        return path

    def cli(self, *arguments, code=0, stdin="", env=None):
        env = os.environ | (env or {})
        command = [*preloaded_eventplan(env), *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.root, input=stdin, capture_output=True, env=env, text=True, errors="replace"
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert code in (None, done.returncode), done.stdout + done.stderr
        return done

    def follow(self, printed, code=0):
        """Type the first command that a hint quotes, or that is named as the next, exactly as it was printed."""
        found = re.search(r"^Hint: .*?`((?:eventplan|git) [^`]*)`|(?:Next|To take it back): (.*)$", printed, re.M)
        assert found, printed
        return self.type(found[1] or found[2], code)

    def type(self, line, code=0):
        defined = f'eventplan() {{ {shlex.join(preloaded_eventplan(os.environ))} "$@"; }}; '
        done = subprocess.run(defined + line, shell=True, cwd=self.root, capture_output=True, text=True)
        assert code in (None, done.returncode) and "Traceback" not in done.stderr, line + done.stdout + done.stderr
        return done

    def json(self, *arguments, code=0):
        return json.loads(self.cli(*arguments, "--json", code=code).stdout)

    def start(self, *arguments, **options):
        options["env"] = os.environ | options.get("env", {})
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        self._started.append(subprocess.Popen([*EVENTPLAN, *map(str, arguments)], cwd=self.root, **options))
        return self._started[-1]

    def copy(self, target):
        return Repo(shutil.copytree(self.root, target, symlinks=True))


def has_namespaces(project, topic="namespaces"):
    return next(item for item in project.doctor() if item.topic == topic).detail.startswith("available")


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def console_lines(page):
    """Each line that a page tells its reader to type, with the exit code that it promises."""
    lines = re.findall(r"^\$ (.*)", "".join(code_blocks(page, "console")), re.M)
    return [(line, int(line.partition("# exits with ")[2] or 0)) for line in lines]


def readme_blocks(language):
    return code_blocks(ROOT / "README.md", language)
