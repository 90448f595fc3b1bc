"""Refusing words that the parser would accept and then lose: an empty value, and the first of two for one flag.

The parser keeps only a flag's last value, so the words are read once more here, by each command's own definition.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from eventplan.domain.errors import ValidationError


class _Given(NamedTuple):
    parameter: Any
    # As it was typed; for an argument, its name in the help.
    name: str
    value: str | bool


def require_clear(command: Any, words: Sequence[str]) -> None:
    """`command` is click's command or group, and `words` are all that follow its name."""
    earlier: dict[object, _Given] = {}
    for given in _read(command, deque(words)):
        if given.value == "":
            raise ValidationError(f"{given.name} is empty", "give it a value, or leave it out. Is a variable unset?")
        first = earlier.setdefault(given.parameter, given)
        if first.value == given.value or given.parameter.multiple:
            continue
        if isinstance(given.value, bool):
            raise ValidationError(f"{first.name} and {given.name} do not go together", "choose one.")
        raise ValidationError(
            f'{given.name} is given twice, as "{first.value}" and as "{given.value}"', "give it one value."
        )


def _read(command: Any, words: deque[str]) -> Iterator[_Given]:
    """What the parser will refuse by itself, such as an unknown flag, is passed over."""
    options = [one for one in command.params if one.param_type_name == "option"]
    flags = {name: one for one in options for name in (*one.opts, *one.secondary_opts)}
    arguments = deque(one for one in command.params if one.param_type_name == "argument")
    commands = command.list_commands(None) if hasattr(command, "commands") else ()
    flags_ended = False
    while words:
        word = words.popleft()
        if word == "--" and not flags_ended:
            flags_ended = True
        elif word.startswith("-") and word != "-" and not flags_ended:
            yield from _read_flag(flags, word, words)
        elif word in commands:
            yield from _read(command.get_command(None, word), words)
        elif arguments:
            argument = arguments.popleft()
            yield _Given(argument, argument.metavar, word)


def _read_flag(flags: dict[str, Any], word: str, words: deque[str]) -> Iterator[_Given]:
    if word.startswith("--"):
        name, sign, attached = word.partition("=")
        has_attached = bool(sign)
    else:
        name = word[:2]
        attached = word[2:]
        has_attached = bool(attached)
    option = flags.get(name)
    if option is None:
        return
    if option.is_flag:
        yield _Given(option, name, name in option.opts)
        if has_attached and not name.startswith("--"):  # as in -yc CMD
            words.appendleft(f"-{attached}")
    elif has_attached:
        yield _Given(option, name, attached)
    elif words:
        yield _Given(option, name, words.popleft())
