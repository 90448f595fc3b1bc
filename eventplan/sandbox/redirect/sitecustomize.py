"""Points an editable install at the sandbox, in whichever Python a command starts. That may be an old one."""

import os
import sys

_CHECKOUT = os.environ.get("EVENTPLAN_REDIRECT_FROM")
_SANDBOX = os.environ.get("EVENTPLAN_REDIRECT_TO")
_HINT = "Its editable install cannot be pointed at the sandbox. Add the [[prepare]] step that `eventplan init` writes."


def _is_under(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder + "/")


def _moved(path: str) -> str:
    if not (_CHECKOUT and _SANDBOX and os.path.isabs(path)):
        return path
    real = os.path.realpath(path)
    # This Python's own library may lie in the checkout, and so may the sandbox.
    own = sys.prefix, sys.base_prefix, _SANDBOX, os.path.dirname(__file__)
    if not _is_under(real, _CHECKOUT) or "-packages/" in real + "/":
        return path
    if any(_is_under(real, folder) and not _is_under(_CHECKOUT, folder) for folder in map(os.path.realpath, own)):
        return path
    return _SANDBOX + real[len(_CHECKOUT) :]


class _Redirected:
    """An editable install's finder, which knows each module's place in the checkout."""

    def __init__(self, finder: object) -> None:
        self._finder = finder

    def __getattr__(self, name: str) -> object:
        return getattr(self._finder, name)

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        from importlib.util import spec_from_file_location

        spec = self._finder.find_spec(name, path, target)  # type: ignore[attr-defined]
        if not (spec and spec.origin) or _moved(spec.origin) == spec.origin:
            return spec
        if not os.path.exists(_moved(spec.origin)):
            raise ModuleNotFoundError(f"No module named {name!r} in the sandbox. {_HINT}", name=name)
        return spec_from_file_location(name, _moved(spec.origin))


def _run_the_one_that_this_hides() -> None:
    from importlib.machinery import PathFinder

    others = [entry for entry in sys.path if not entry.endswith("/sandbox/redirect")]
    spec = PathFinder.find_spec(__name__, others)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    sys.path[:] = map(_moved, sys.path)
    for _number, _finder in enumerate(sys.meta_path):
        if "editable" in getattr(_finder, "__module__", ""):
            sys.meta_path[_number] = _Redirected(_finder)  # type: ignore[call-overload]
    _run_the_one_that_this_hides()
