"""Whether this machine can keep a command off the network, and from writing where it likes."""

import os
from collections.abc import Iterable
from contextlib import closing

from eventplan.domain.errors import ConfigurationError
from eventplan.domain.work import Confinement, Settings, Spec
from eventplan.sandbox.running.processes import Command, Supervisor


def strictest(settings: Settings, specs: Iterable[Spec]) -> Confinement | None:
    """All that a plan asks for anywhere; None if it asks for nothing."""
    loopback = any(settings.confinement_of(one).loopback for spec in (Spec(), *specs) for one in spec.contenders)
    return (
        Confinement(loopback, None if settings.writable is None else ())
        if loopback or settings.writable is not None
        else None
    )


def why_unconfined(wanted: Confinement) -> str | None:
    """Try it, since no setting tells whether it is allowed. None if it works."""
    if os.uname().sysname != "Linux":
        return "only Linux has network namespaces and Landlock"
    if wanted.loopback and os.environ.get("EVENTPLAN_NAMESPACES") == "0":
        return "EVENTPLAN_NAMESPACES=0 turns network namespaces off"
    with closing(Supervisor("probe-")) as supervisor:
        code, error = supervisor.run(Command(["/bin/sh", "-c", ":"], {}, confinement=wanted), "/", None)
    if not code:
        return None
    return error.message if error else f"exit code {code}"


def require_confined(obstacles: Iterable[str | None]) -> None:
    for obstacle in filter(None, obstacles):
        hint = "run it on a machine that can, or remove `network` and `writable`. `eventplan doctor` tells which."
        raise ConfigurationError(f"the plan asks for confinement that cannot be enforced: {obstacle}", hint)
