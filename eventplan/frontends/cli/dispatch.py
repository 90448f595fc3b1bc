"""Run the command that was typed, and turn what refuses it into a message and an exit code."""

import logging
import os
import signal
import sys
from collections.abc import Callable

import click

from eventplan.domain.errors import EventplanError, ValidationError, public_name
from eventplan.frontends.cli import completion
from eventplan.frontends.cli.app import as_typed, choose
from eventplan.frontends.cli.arguments import require_clear
from eventplan.frontends.cli.signatures import Commands, name_of, parameters_of
from eventplan.frontends.cli.terminal import complain, say, say_json

_TASKS = {
    "Write a plan": "planning:demo planning:init planning:validate planning:schema",
    "Run it": "driving:run driving:resume driving:answer driving:retry driving:resolve driving:cancel driving:fork",
    "See how it went": "reading:list_ reading:status reading:logs reading:events reading:diff "
    "serving:serve serving:report driving:shell",
    "Correct the result": "revising:drop revising:amend revising:rebase",
    "Land it": "landing:apply landing:publish landing:undo",
    "Look after its pull request": "tending:sync tending:merge tending:close",
    "Many repositories": "campaigns:campaign",
    "Work as a team": "auditing:share",
    "Audit": "auditing:why auditing:verify auditing:replay auditing:export auditing:import_",
    "Set up and tidy": "planning:doctor auditing:gc serving:mcp",
}


class _Program(Commands):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # the shell is completing a line that is half typed
            require_clear(self, args)
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        commands = self.all()
        for task, places in _TASKS.items():
            with formatter.section(task):
                names = map(name_of, places.split())
                formatter.write_dl([(f"{n:8}", commands[n].get_short_help_str(formatter.width - 14)) for n in names])


def _instead(name: str, text: str, action: Callable[[], None]) -> click.Option:
    """A flag that takes the place of a command."""

    def act(context: click.Context, _: click.Parameter, is_given: bool) -> None:
        if is_given and not context.resilient_parsing:
            action()
            context.exit()

    return click.Option([name], is_flag=True, is_eager=True, expose_value=False, callback=act, help=text)


def _show_version() -> None:
    from importlib.metadata import version

    say(f"eventplan {version('eventplan')}")


app: Commands = _Program(
    "eventplan",
    " ".join(_TASKS.values()).split(),
    help="Split one change among sandboxed workers; merge, check, apply and audit the result.",
    callback=choose,
    params=[
        *parameters_of(choose),
        _instead("--version", "Show the version.", _show_version),
        _instead("--install-completion", "Make your shell complete the commands.", lambda: completion.install(app)),
        _instead("--show-completion", "Print the script that does so.", lambda: say(completion.script(app))),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)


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
        app.main(prog_name="eventplan", standalone_mode=False)
    except EventplanError as error:
        _refuse(error)
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        hint = "check the path, its permissions and the free disk space."
        _refuse(EventplanError(f"{where}{error.strerror or error}", hint))
    except click.Abort:
        raise SystemExit(130) from None
    except click.ClickException as error:
        error.show()
        _as_json(ValidationError(error.format_message(), "run `eventplan --help`."))
        raise SystemExit(error.exit_code) from None
