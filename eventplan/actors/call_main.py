"""The process of a `call` subplan. Run as a script, with a request file as its argument."""

import asyncio
import inspect
import json
import os
import pkgutil
import sys
import traceback


def _fail(names: list[str], message: object) -> int:
    os.write(3, json.dumps({"kind": "error", "types": names, "message": str(message)[:2000]}).encode() + b"\n")
    return 1


def _write_outputs(values: dict[str, object]) -> int:
    with open(os.environ["EVENTPLAN_OUTPUT"], "a", encoding="utf-8", errors="surrogateescape") as file:
        for name, value in values.items():
            items = value if isinstance(value, list | tuple) else [value]
            for item in items:
                if not isinstance(item, str | int | float | os.PathLike):
                    why = f'the output "{name}" holds a {type(item).__name__}\nHint: return text, numbers or a list.'
                    return _fail(["ValidationError"], why)
                text = str(item).lower() if isinstance(item, bool) else str(item)
                file.writelines(f"{name}={line}\n" for line in text.removesuffix("\n").split("\n"))
    return 0


def main(request: str) -> int:
    os.set_inheritable(3, False)
    with open(request) as file:
        target, arguments, root, outputs = json.load(file)
    # The plan's own modules come first: a project may have others of the same name.
    sys.path[:0] = filter(None, [os.environ.get("EVENTPLAN_ASSETS"), os.getcwd(), root])
    sys.argv[:] = [target]
    try:
        function = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        return _fail(["ConfigurationError"], f"cannot load {target}: {error}")
    try:
        if arguments:
            inspect.signature(function).bind(**arguments)
    except TypeError as error:
        return _fail(["ConfigurationError"], f"`args` do not fit {target}: {error}")
    except ValueError:
        pass  # a built-in with no signature
    try:
        result = function(**arguments)
        result = asyncio.run(result) if inspect.iscoroutine(result) else result
    except Exception as error:
        traceback.print_exc()
        return _fail([kind.__name__ for kind in type(error).__mro__], error)
    if outputs and isinstance(result, dict):
        return _write_outputs({name: result[name] for name in outputs if result.get(name) is not None})
    # As for a console script: a function may return its exit code.
    return min(abs(result), 255) if type(result) is int else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
