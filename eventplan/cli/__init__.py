"""The command line: parse, make one call on `Project`, render."""

import atexit
import gc
import logging
import os
import signal
import sys


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from eventplan.cli.terminal import say

        say(record.getMessage(), err=True)


def main() -> None:
    # Imports make many objects and no garbage. Collecting among them, and again at exit, is a tenth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)

    from eventplan.cli import planning, driving, reading, auditing, serving
    from eventplan.cli.app import app
    from eventplan.cli.terminal import complain
    from eventplan.core.errors import EventplanError

    logging.getLogger("eventplan").addHandler(_Notices())
    # A closed terminal or a `kill` stops a run as Ctrl-C does, unless it was started under nohup.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        app(prog_name="eventplan")
    except EventplanError as error:
        complain(str(error), error.hint)
        sys.exit(error.exit_code)
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        complain(f"{where}{error.strerror or error}", "check the path, its permissions and the free disk space.")
        sys.exit(1)
