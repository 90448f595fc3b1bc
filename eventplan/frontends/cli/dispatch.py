"""Run the command that was typed, and turn what refuses it into a message and an exit code."""

import logging
import os
import signal
import sys
from copy import copy

from typer import Typer
from typer.main import get_command_name

from eventplan.frontends.cli import planning, driving, revising, landing, tending, reading, auditing, serving, campaigns
from eventplan.frontends.cli.app import app, as_typed
from eventplan.frontends.cli.terminal import complain, say, say_json
from eventplan.domain.errors import EventplanError, ValidationError, public_name


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(as_typed(record.getMessage()), err=True)


def _as_json(error: EventplanError) -> None:
    if "--json" in sys.argv[1:]:
        hint = error.hint and as_typed(error.hint)
        say_json({"error": {"type": public_name(error), "message": str(error), "hint": hint}})


def _refuse(error: EventplanError) -> None:
    complain(str(error), error.hint and as_typed(error.hint))
    _as_json(error)
    sys.exit(error.exit_code)


def _only_what_was_typed() -> Typer:
    """typer would otherwise work out the options of every command, each time."""
    names = [
        (one.name or get_command_name(getattr(one.callback, "__name__", "")), one) for one in app.registered_commands
    ]
    if not (typed := [command for name, command in names if [name] == sys.argv[1:2]]):
        return app
    small = copy(app)
    small.registered_commands = typed
    small.registered_groups = []
    return small


def dispatch() -> None:
    logging.getLogger("eventplan").addHandler(_Notices())
    # A closed terminal or a `kill` stops a run as Ctrl-C does, unless it was started under nohup.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        _only_what_was_typed()(prog_name="eventplan")
    except EventplanError as error:
        _refuse(error)
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        hint = "check the path, its permissions and the free disk space."
        _refuse(EventplanError(f"{where}{error.strerror or error}", hint))
    except SystemExit as leaving:
        # typer prints bad usage itself, and then exits.
        if usage := getattr(leaving.__context__, "format_message", None):
            _as_json(ValidationError(usage(), "run `eventplan --help`."))
        raise
