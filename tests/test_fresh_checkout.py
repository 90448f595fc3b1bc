"""The judge: eventplan passes a change exactly if a fresh clone of it passes, with each real toolchain."""

import os
import subprocess

import pytest

from eventplan import Plan
from tests.support import Repo, has_namespaces, listing, need
from tests.toolchains import SAMPLES, on_path

pytestmark = [pytest.mark.download, pytest.mark.timeout(900)]
# Whether there is a namespace, the user's environment is active, and the plan is the starter.
SETUPS = ("1", False, False), ("0", True, True), ("1", True, False), ("0", False, False), ("1", False, True)
# These meet each value once. uv and npm, of the same two families, meet them all.
SLOW_TO_INSTALL = "pip", "poetry", "pnpm", "yarn"


def shell(line, folder):
    return subprocess.run(line, shell=True, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def clone(repo, folder, *options):
    repo.git("clone", "-q", *options, repo.root, folder)
    return folder


def fresh_verdicts(repo, sample, tmp_path):
    """Commit each change on a branch, and try that in a clone that has never seen another."""
    verdicts = {}
    for number, (name, line) in enumerate(sample.changes.items()):
        with Repo(clone(repo, tmp_path / f"making{number}")) as maker:
            assert (made := shell(line, maker.root)).returncode == 0, made.stdout
            maker.git("commit", "-qam", name)
            (patch := tmp_path / f"{number}.patch").write_text(maker.git("diff", "HEAD~") + "\n")
            verdicts[name] = (
                patch,
                shell(f"{sample.install} && {sample.test}", clone(maker, tmp_path / f"fresh{number}")),
            )
    passed = {name: done.returncode == 0 for name, (_, done) in verdicts.items()}
    assert passed == {name: name == "harmless" for name in passed}, [done.stdout for _, done in verdicts.values()]
    return {name: (patch, passed[name]) for name, (patch, _) in verdicts.items()}


@pytest.mark.parametrize(
    "toolchain", [name if name == "uv" else pytest.param(name, marks=pytest.mark.thorough) for name in SAMPLES]
)
def test_a_pass_means_that_a_fresh_clone_passes(toolchain, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    (registry := tmp_path / "registry").mkdir()
    sample = SAMPLES[toolchain](registry)
    on_path(tmp_path / "bin", monkeypatch, *sample.programs)
    for name, value in sample.env.items():
        monkeypatch.setenv(name, value.format(home=home))
    with Repo.create(tmp_path / "project", sample.files, commit=False) as repo:
        need(has_namespaces(repo.project), "namespaces")
        repo.sh(sample.lock)
        repo.commit()
        verdicts = fresh_verdicts(repo, sample, tmp_path)
        repo.sh(f"{sample.install} && {sample.test}")
        venv = repo.sh("poetry env info --path").strip() if toolchain == "poetry" else None
        places = {"root": repo.root, "home": home, "venv": venv, "path": os.environ["PATH"]}
        active = {name: value.format(**places) for name, value in sample.active.items()}
        subprocess.run(
            sample.active_test or sample.test, shell=True, cwd=repo.root, env=os.environ | active, check=True
        )
        starter = Plan.load(repo.project.init())

        def users_own():
            return repo.files(), listing(home / "target"), venv and listing(venv)

        before, wrong = users_own(), []
        for namespace, is_active, is_starter in SETUPS[:2] if toolchain in SLOW_TO_INSTALL else SETUPS:
            with monkeypatch.context() as patched:
                for name, value in {"EVENTPLAN_NAMESPACES": namespace, **(active if is_active else {})}.items():
                    patched.setenv(name, value)
                check = (is_active and sample.active_test) or sample.test
                settings = {"checks": starter.checks, "prepare": starter.prepare} if is_starter else {"checks": [check]}
                for change, (patch, passes) in verdicts.items():
                    status = repo.run({"change": f"git apply {patch}"}, **settings)
                    case = f"{change}: {namespace=}, {is_active=}, {is_starter=}"
                    # A failure counts only if it is put down to the change: the same check passes without it.
                    blamed = [] if passes else ["change"]
                    if status.ok != passes or not status.checks or any(c.culprits != blamed for c in status.checks[:1]):
                        wrong.append(f"{case}\n{status.checks}\n{repo.logs()[-1500:]}")
                    assert not (passes and is_starter) or all(one.clean for one in status.checks), case
        assert not wrong, "\n\n".join(wrong)
        assert users_own() == before
