"""The agents that a plan can name."""

import shutil
from collections.abc import Mapping

from eventplan.domain.errors import ValidationError, did_you_mean
from eventplan.domain.work import AgentSettings

# docs/agents.md says which versions were run.
PRESETS = {
    "claude": ["claude-agent-acp"],
    "codex": ["codex-acp"],
    "gemini": ["gemini", "--acp"],
    "opencode": ["opencode", "acp"],
}
DEFAULT_ALLOW = ["read", "edit", "delete", "move", "search", "execute", "think"]


def command_and_tools(name: str, agents: Mapping[str, AgentSettings], where: str) -> tuple[list[str], list[str]]:
    known = agents.get(name) or AgentSettings(command=None, allow=None)
    if (command := known.command or PRESETS.get(name)) is None:
        hint = did_you_mean(name, [*PRESETS, *agents])
        hint = hint or f"use one of {', '.join(PRESETS)}, or add [agents.{name}] with `command`."
        raise ValidationError(f'{where}: unknown agent "{name}"', hint)
    argv = ["sh", "-c", command] if isinstance(command, str) else command
    return argv, DEFAULT_ALLOW if known.allow is None else known.allow


def is_installed(command: list[str], path: str | None = None) -> bool:
    """Of a shell line, only the first word is looked for."""
    if command[:2] == ["sh", "-c"] and command[2:]:
        command = [next((word for word in command[2].split() if "=" not in word and word != "exec"), "")]
    return shutil.which(command[0], path=path) is not None
