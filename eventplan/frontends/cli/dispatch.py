"""Run the command that was typed, and turn what refuses it into a message and an exit code."""

import logging
import os
import signal
import sys

from eventplan.frontends.cli import planning, driving, revising, landing, reading, auditing, serving, campaigns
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


def dispatch() -> None:
    logging.getLogger("eventplan").addHandler(_Notices())
    # A closed terminal or a `kill` stops a run as Ctrl-C does, unless it was started under nohup.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        app(prog_name="eventplan")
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
