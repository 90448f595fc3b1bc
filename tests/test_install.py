"""The package as users get it: built, and installed away from the checkout with no extras."""

import json
import shutil
import subprocess
import sys

import pytest

import eventplan
from tests.support import ROOT, Repo, readme_blocks


@pytest.fixture
def clone(tmp_path):
    source = tmp_path / "source"
    skipped = shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info", "node_modules")
    with Repo.create(source, {}, commit=False) as repo:
        shutil.copytree(ROOT, source, ignore=skipped, dirs_exist_ok=True)
        repo.commit()
    return source


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "-q", *arguments], check=True)


def stands_alone(venv, clone, folder):
    shutil.rmtree(clone)

    def run(*arguments):
        return subprocess.run(
            [venv / "bin/python", "-m", "eventplan", *arguments], cwd=folder, capture_output=True, text=True
        )

    assert next(venv.glob("lib/*/site-packages/eventplan/py.typed"))
    assert json.loads(run("demo", "shop", "--json").stdout)["state"] == "complete"
    assert run("-C", "shop", "report", "-o", "report.html").returncode == 0
    (folder / "agent.toml").write_text('[subplans.a]\nagent = "claude"\nprompt = "Hello"\n')
    needing = {"web": ["serve"], "agents": ["run", "../agent.toml"], "dask": ["run", "--workers", "dask"]}
    for extra, arguments in needing.items():
        done = run("-C", "shop", *arguments)
        assert done.returncode == 2 and f"[{extra}] extra" in done.stderr


@pytest.mark.download
def test_the_readmes_first_command_runs_the_demo(clone, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    done = subprocess.run(["sh", "-ec", readme_blocks("sh")[0]], cwd=clone, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "docs: will be retried" in done.stderr and "✓ passed" in done.stdout
    stands_alone((clone / ".venv").rename(tmp_path / "venv"), clone, tmp_path)


@pytest.mark.download
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo(clone, tmp_path, source):
    wanted = f"git+{clone.as_uri()}"
    if source == "wheel":
        pip("wheel", "--no-deps", "-w", tmp_path, clone)
        wanted = next(tmp_path.glob("*.whl"))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    pip("--python", tmp_path / "venv/bin/python", "install", "--no-compile", wanted)
    stands_alone(tmp_path / "venv", clone, tmp_path)


def test_every_public_name_can_be_imported():
    assert [getattr(eventplan, name).__name__ for name in eventplan.__all__] == eventplan.__all__
