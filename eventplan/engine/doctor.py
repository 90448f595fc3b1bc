"""What this machine can do for a project, and why."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from eventplan.domain.errors import EventplanError
from eventplan.domain.work import Confinement
from eventplan.plan.agents import PRESETS, is_installed
from eventplan.plan.expansion import settings_of
from eventplan.plan.planfile import Plan
from eventplan.sandbox.boundaries import Boundaries
from eventplan.sandbox.running.confinement import why_unconfined
from eventplan.sandbox.sandboxes import Sandboxes
from eventplan.vcs.git import git
from eventplan.vcs.objects import Objects
from eventplan.vcs.snapshot import is_checkout
from eventplan.vcs.trees import Trees

_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_EXTRAS = {
    "agents": "acp",
    "forges": "requests",
    "merge": "tree_sitter",
    "web": "starlette",
    "dask": "distributed",
    "otel": "opentelemetry",
}


@dataclass(frozen=True)
class Finding:
    """`ok` is false only for what stops plans from running."""

    topic: str
    ok: bool
    detail: str


def examine(root: Path, store: Path, count_plans: Callable[[], int]) -> list[Finding]:
    def git_version() -> str:
        version = git(root, "--version").decode().strip()
        if [int(number) for number in re.findall(r"\d+", version)[:2]] < [2, 38]:
            raise EventplanError(f"{version} is too old to merge; install 2.38 or later")
        return version

    boundaries = Boundaries(root, settings_of(Plan()), store)
    with Sandboxes(Trees(Objects(None)), "probe-") as sandboxes:
        obstacle = sandboxes.namespace_obstacle(boundaries)
    kind = "a git checkout" if is_checkout(root) else "a plain folder"
    namespaces = "available: sandboxes appear at the project's own path, and ignored files show through"
    if obstacle:
        namespaces = f"not available, as {obstacle}; bring ignored folders in with `prepare` and `include`"
        if sys.platform == "linux":
            namespaces += _about_apparmor()
    installed = [name for name, module in _EXTRAS.items() if find_spec(module)]
    return [
        _attempted("git", git_version),
        Finding("project", True, f"{root}, {kind}"),
        _attempted("store", lambda: f"{store}, plans: {count_plans()}"),
        Finding("sandbox", True, f"auto means {boundaries.all[0].strategy} in {kind}; kept in {sandboxes.home}"),
        Finding("namespaces", True, namespaces),
        Finding("overlay", True, "not available: it needs a namespace" if obstacle else "available on request"),
        _confining("network", Confinement(loopback=True), '`network = "loopback"`'),
        _confining("writable", Confinement(writable=()), "`writable`"),
        Finding("agents", True, "; ".join(map(_about_the_agent, PRESETS))),
        Finding("extras", True, ", ".join(installed) or "none installed"),
    ]


def _about_the_agent(name: str) -> str:
    command = PRESETS[name]
    return f"{name} is installed" if is_installed(command) else f"{name} is not installed (no {command[0]})"


def _about_apparmor() -> str:
    is_on = _APPARMOR.is_file() and _APPARMOR.read_text().strip() == "1"
    cause = "AppArmor restricts them here" if is_on else "Where AppArmor restricts them, as on Ubuntu 24.04"
    return f". {cause}: `sudo sysctl -w kernel.{_APPARMOR.name}=0` lifts that"


def _confining(topic: str, wanted: Confinement, key: str) -> Finding:
    obstacle = why_unconfined(wanted)
    return Finding(topic, True, f"not available: {obstacle}" if obstacle else f"available: {key} is enforced")


def _attempted(topic: str, look: Callable[[], str]) -> Finding:
    try:
        return Finding(topic, True, look())
    except EventplanError as error:
        return Finding(topic, False, str(error))
