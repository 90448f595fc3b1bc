"""The command line: parse, make one call on `Project`, render."""

import os
import signal


def _leave(*_: object) -> None:
    os._exit(130)


def main() -> None:
    # While modules load, and while Python winds down, there is nothing to stop, and Ctrl-C would print a traceback.
    if heard := signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _leave)
    import atexit
    import gc

    # Imports make many objects and no garbage. Collecting among them, and again at exit, is a tenth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)

    from eventplan.frontends.cli.dispatch import dispatch

    try:
        try:
            if heard:
                signal.signal(signal.SIGINT, signal.default_int_handler)
            dispatch()
        finally:
            if heard:
                signal.signal(signal.SIGINT, _leave)
    except KeyboardInterrupt:
        raise SystemExit(130) from None
