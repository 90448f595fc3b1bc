"""One plan as one file: a zip of its events and of every object that they name."""

import json
import os
import zipfile
import zlib
from pathlib import Path

from eventplan.audit.verify import verify
from eventplan.core.chain import Event
from eventplan.core.errors import PlanError, StoreError, ValidationError
from eventplan.log.database import FORMAT_VERSION
from eventplan.log.eventlog import EventLog, Row, to_event
from eventplan.store import Store


def export(store: Store, plan_id: str, target: Path) -> None:
    plan = store.load_with_files(plan_id)
    if plan.journal:
        raise PlanError(f"plan {plan_id} is being applied", "export it when that has ended.")
    rows = [row for row in store.log._rows(plan_id) if row[2] <= plan.version]
    draft, seen = target.with_name(f".{target.name}.draft"), set[str]()
    try:
        with zipfile.ZipFile(draft, "w") as archive:
            archive.writestr(
                "manifest.json", json.dumps({"format": FORMAT_VERSION, "plan": plan_id, "head": plan.head})
            )
            archive.writestr("events.jsonl", "".join(f"{json.dumps(row[1:])}\n" for row in rows), zipfile.ZIP_DEFLATED)
            for name in (name for row in rows for name in store.objects_named(to_event(row), seen)):
                archive.writestr(f"objects/{name}", store.trees.objects.packed(name))
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def read_verified(source: Path) -> tuple[Store, str]:
    """An export as a store in memory, once it has verified."""
    store, hint = Store(EventLog()), "nothing was imported. Export the plan again."
    try:
        with zipfile.ZipFile(source) as archive:
            manifest = json.loads(archive.read("manifest.json"))
            if manifest["format"] > FORMAT_VERSION:
                raise StoreError(f"its format, {manifest['format']}, is newer than this eventplan's; upgrade eventplan")
            plan_id = manifest["plan"]
            rows: list[Row] = [(0, *json.loads(line)) for line in archive.read("events.jsonl").splitlines()]
            for name in archive.namelist():
                if name.startswith("objects/"):
                    store.trees.objects.put_packed(name.removeprefix("objects/"), archive.read(name))
        if {row[1] for row in rows} != {plan_id}:
            raise StoreError("its events are not those of its plan")
        store.log._append([(to_event(row), row[7]) for row in rows])
        result = verify(store, plan_id, manifest["head"])
    except OSError as error:
        raise ValidationError(f"cannot read {source}: {error.strerror}", "check the path.") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
        LookupError,
        ValueError,
        TypeError,
        StoreError,
    ) as error:
        raise StoreError(f"{source} is not a sound eventplan export: {error}", hint) from None
    if not result.ok:
        raise StoreError(f"{source} does not verify: {result.problem}", hint)
    # The next command would finish that apply, on this machine's files.
    if store.load(plan_id).journal:
        raise StoreError(f"{source} ends in the middle of an apply", hint)
    return store, plan_id


def copy_plan(source: Store, plan_id: str, target: Store) -> None:
    """Add to `target` whatever it lacks of a plan."""
    with target.driving(plan_id):
        known = [row[8] for row in target.log._rows(plan_id)]
        rows = list(source.log._rows(plan_id))
        if any(ours != row[8] for ours, row in zip(known, rows, strict=False)):
            raise StoreError(f"this store has another history for plan {plan_id}", "import into another --store.")
        batch: list[tuple[Event, str]] = [(to_event(row), row[7]) for row in rows[len(known) :]]
        seen: set[str] = set()
        for name in (name for event, _ in batch for name in source.objects_named(event, seen)):
            target.trees.objects.put_packed(name, source.trees.objects.packed(name))
        target.adopt(plan_id)
        if batch:
            target.trees.objects.flush()
            target.log._append(batch)
