"""Making a shell complete the commands."""

import os
from pathlib import Path

import click

from eventplan.domain.errors import ConfigurationError
from eventplan.frontends.cli.terminal import say

# Under the home folder: where each shell's script goes, and the file with the line that loads it.
_SHELLS = {
    "bash": (".bash_completions/eventplan.sh", ".bashrc", "source ~/.bash_completions/eventplan.sh"),
    "zsh": (".zfunc/_eventplan", ".zshrc", "fpath+=~/.zfunc; autoload -Uz compinit; compinit"),
    "fish": (".config/fish/completions/eventplan.fish", None, ""),
}


def _shell() -> str:
    if (shell := os.path.basename(os.environ.get("SHELL", ""))) not in _SHELLS:
        raise ConfigurationError(f'there is no completion for the shell "{shell}"', "set SHELL to bash, zsh or fish.")
    return shell


def script(commands: click.Command) -> str:
    from click.shell_completion import get_completion_class

    completer = get_completion_class(_shell())
    assert completer is not None
    return completer(commands, {}, "eventplan", "_EVENTPLAN_COMPLETE").source()


def install(commands: click.Command) -> None:
    place, start_up, line = _SHELLS[_shell()]
    file = Path.home() / place
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(script(commands))
    if start_up:
        with open(Path.home() / start_up, "a+b") as lines:
            lines.seek(0)
            if line.encode() not in lines.read():
                lines.write(f"\n{line}\n".encode())
    say(f"Wrote {file}. Completion works in each new terminal.")
