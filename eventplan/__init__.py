"""eventplan runs the parts of one change in sandboxes, merges and checks them, and logs every step.

Only the names in `__all__` are public. __init__.pyi lists them, and each is imported on first use.
"""


def __getattr__(name: str) -> object:
    # Not at the top: until the command line has taken over Ctrl-C, each import is a chance of a traceback.
    import lazy_loader

    find, _, globals()["__all__"] = lazy_loader.attach_stub(__name__, __file__)
    return globals().setdefault(name, globals()["__all__"] if name == "__all__" else find(name))


def __dir__() -> object:
    return __getattr__("__all__")
