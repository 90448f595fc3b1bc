"""Rewrite the generated parts of docs/ from the code: python tools/docs.py"""

import inspect
import json
import re
from pathlib import Path

import msgspec
import reference

import eventplan
from eventplan.domain.campaigns import CAMPAIGN_TABLE
from eventplan.domain.events import FACTS
from eventplan.domain.machines import ATTEMPT_TABLE, DELIVERY_TABLE, PLAN_TABLE, SUBPLAN_TABLE
from eventplan.plan.schema import SubplanEntry

DOCS = Path(__file__).parents[1] / "docs"
_PART = re.compile(r"(<!-- generated: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_KEY_HEADS = ["Key", "Values", "Meaning"]


def _table(heads, rows):
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [heads, ["---"] * len(heads), *rows])


def _doc(thing):
    return " ".join(inspect.getdoc(thing).split())


def _option(parameter):
    if parameter.param_type_name == "argument":
        return [f"`{parameter.metavar}`", parameter.help]
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    default = f" Default: {parameter.default}." if parameter.show_default else ""
    return [f"`{names}{'' if parameter.is_flag else ' ' + parameter.metavar}`", parameter.help + default]


def commands():
    from eventplan.frontends.cli.dispatch import app

    parts = [_table(["Before any command", "Meaning"], map(_option, app.params))]
    plain = app.all()
    nested = {f"campaign {name}": command for name, command in plain.pop("campaign").all().items()}
    for name, command in (plain | nested).items():
        arguments = [item for item in command.params if item.param_type_name == "argument"]
        arguments = [item.metavar if item.required else f"[{item.metavar}]" for item in arguments]
        options = [_option(item) for item in command.params if item.name not in ("plan_id", "campaign_id", "as_json")]
        json = ["[--json]"] if any(item.name == "as_json" and not item.hidden for item in command.params) else []
        parts.append(f"### `{' '.join([name, *arguments, *json])}`\n\n{command.help}\n")
        parts += [_table(["Argument", "Meaning"], options)] if options else []
    return "\n".join(parts)


def methods(owner):
    rows = []
    for name in [name for kind in reversed(owner.__mro__) for name in vars(kind)]:
        if not name.startswith("_"):
            method = getattr(owner, name)
            signature = inspect.signature(method)
            bare = [
                item.replace(annotation=item.empty) for item in signature.parameters.values() if item.name != "self"
            ]
            call = str(inspect.Signature(bare)).replace(repr(print), "print")
            rows.append([f"`{name}{call}`", _doc(method)])
    return f"`{owner.__name__}(path='.', *, store=None)`: {_doc(owner)}\n\n{_table(['Method', 'What it does'], rows)}"


def errors():
    kinds = [getattr(eventplan, name) for name in eventplan.__all__ if name.endswith("Error")]
    return _table(
        ["Error", "Exit code", "Meaning"], [[f"`{kind.__name__}`", str(kind.exit_code), _doc(kind)] for kind in kinds]
    )


def _event_field(field):
    """With its default, as that is not written."""
    if field.required:
        return f"`{field.encode_name}`"
    default = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    return f"`{field.encode_name}={json.dumps(msgspec.to_builtins(default))}`"


def events():
    rows = [
        [f"`{name}`", _doc(model), ", ".join(map(_event_field, msgspec.structs.fields(model)))]
        for name, model in FACTS.items()
    ]
    return _table(["Type", "Meaning", "Fields"], rows)


def lifecycle(table):
    moves = [(source, row.target, row.fact.type) for row in table if row.target for source in row.sources]
    phases = {}
    for _, target, _ in moves:
        phases.setdefault(target.rpartition(".")[0], {})[target] = None
    lines = []
    for phase, states in phases.items():
        if phase:
            members = [f'    state "{state.partition(".")[2]}" as {state.replace(".", "_")}' for state in states]
            lines += [f"  state {phase} {{", *members, "  }"]
    for source, target, event in moves:
        lines.append(f"  {'[*]' if source == 'new' else source} --> {target}: {event}".replace(".", "_"))
    still = ", ".join(dict.fromkeys(f"`{row.fact.type}`" for row in table if not row.target))
    note = ["", f"In some states, these leave the state as it is: {still}."] if still else []
    return "\n".join(["```mermaid", "stateDiagram-v2", *lines, "```", *note, ""])


PARTS = {
    "commands": commands,
    "project": lambda: methods(eventplan.Project),
    "campaign": lambda: methods(eventplan.Campaign),
    "campaign-lifecycle": lambda: lifecycle(CAMPAIGN_TABLE),
    "errors": errors,
    "events": events,
    "plan-keys": lambda: _table(_KEY_HEADS, reference.keys(eventplan.Plan)),
    "subplan-keys": lambda: _table(_KEY_HEADS, reference.keys(SubplanEntry)),
    "inner-keys": lambda: _table(_KEY_HEADS, reference.inner_keys()),
    "borrowed-keys": lambda: _table(["Table", "Keys"], reference.borrowed_keys()),
    "given-variables": lambda: _table(["Variable", "Value"], reference.variables("given")),
    "read-variables": lambda: _table(["Variable", "Meaning"], reference.variables("read")),
    "failures": lambda: _table(["It begins with", "What happened to the attempt"], reference.failures()),
    "plan-lifecycle": lambda: lifecycle(PLAN_TABLE),
    "subplan-lifecycle": lambda: lifecycle(SUBPLAN_TABLE),
    "attempt-lifecycle": lambda: lifecycle(ATTEMPT_TABLE),
    "delivery-lifecycle": lambda: lifecycle(DELIVERY_TABLE),
}


def refreshed(text):
    return _PART.sub(lambda match: match[1] + PARTS[match[2]]() + match[3], text)


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(refreshed(page.read_text()))
