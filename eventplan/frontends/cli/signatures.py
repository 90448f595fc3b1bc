"""Commands from functions. Each parameter's annotation gives its type, and says how it is typed and what it is for."""

import inspect
import pkgutil
from collections.abc import Callable, Iterable
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin

import click

_TYPES: dict[object, Any] = {Path: click.Path(path_type=Path, readable=False)}


class Typed(NamedTuple):
    metavar: str | None
    help: str
    # With none, an option is named as its parameter is.
    names: tuple[str, ...] = ()
    within: tuple[float, float | None] | None = None
    is_argument: bool = False


def argument(metavar: str, text: str) -> Typed:
    return Typed(metavar, text, is_argument=True)


def option(metavar: str, text: str, *names: str, within: tuple[float, float | None] | None = None) -> Typed:
    return Typed(metavar, text, names, within)


def flag(text: str, *names: str) -> Typed:
    return Typed(None, text, names)


class _Argument(click.Argument):
    help = ""

    def make_metavar(self, ctx: click.Context) -> str:
        return str(self.metavar) if self.required else f"[{self.metavar}]"

    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        return str(self.metavar), str(self.help)


def _parameter(declared: inspect.Parameter) -> click.Parameter:
    kind, typed = get_args(declared.annotation)
    if isinstance(kind, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
    is_required = declared.default is declared.empty
    keys: dict[str, Any] = {"required": is_required} | ({} if is_required else {"default": declared.default})
    names = typed.names or [f"--{declared.name.replace('_', '-')}"]
    if kind is bool:
        return click.Option([declared.name, *names], is_flag=True, help=typed.help, **keys)
    if get_origin(kind) is list:
        (kind,) = get_args(kind)
        keys |= {"multiple": True, "callback": lambda _context, _option, values: list(values or ()) or None}
    if typed.within:
        kind = (click.IntRange if kind is int else click.FloatRange)(*typed.within)
    keys |= {"type": _TYPES.get(kind, kind), "metavar": typed.metavar}
    if typed.is_argument:
        made = _Argument([declared.name], **keys)
        made.help = typed.help
        return made
    return click.Option([declared.name, *names], help=typed.help, show_default=bool(keys.get("default")), **keys)


def parameters_of(function: Callable[..., object]) -> list[click.Parameter]:
    return [_parameter(one) for one in inspect.signature(function).parameters.values()]


def name_of(place: str) -> str:
    return place.partition(":")[2].rstrip("_")


class Commands(click.Group):
    """Each is a `module:function` of this package, and is loaded only when it is typed."""

    def __init__(self, name: str, places: Iterable[str], **keys: Any) -> None:
        super().__init__(name, **keys)
        self._places = {name_of(place): place for place in places}

    def list_commands(self, ctx: click.Context | None) -> list[str]:
        return list(self._places)

    def get_command(self, ctx: click.Context | None, name: str) -> click.Command | None:
        if name not in self.commands:
            # click looks among those that are loaded for one to suggest.
            wanted = [name] if name in self._places else list(self._places)
            for one in wanted:
                self.add_command(self._load(one))
        return self.commands.get(name)

    def _load(self, name: str) -> click.Command:
        found = pkgutil.resolve_name(f"{__package__}.{self._places[name]}")
        if isinstance(found, click.Command):
            return found
        return click.Command(name, callback=found, params=parameters_of(found), help=found.__doc__)

    def all(self) -> dict[str, click.Command]:
        return {name: self._load(name) for name in self._places}
