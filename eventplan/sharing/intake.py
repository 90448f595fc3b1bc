"""Taking a ref's new events into the store, once they have proved to carry on its history."""

import time
from collections.abc import Callable
from functools import partial

from eventplan.domain.campaigns import CampaignState, fold_campaign
from eventplan.domain.chain import Event, link
from eventplan.domain.errors import PlanError, StoreError
from eventplan.domain.events import Fact
from eventplan.domain.fold import fold
from eventplan.domain.machines import IllegalMoveError
from eventplan.domain.upgrades import UnknownFactError, fact_of
from eventplan.sharing.mirror import OversizedError
from eventplan.sharing.parcels import NewerParcelError, Parcel, Unpacker
from eventplan.store.campaigns import load_campaign
from eventplan.store.log import to_event
from eventplan.store.shares import Share
from eventplan.store.store import Store

# What an event of any shape can raise on its way through a fold.
DAMAGE = ValueError, LookupError, TypeError, AttributeError, AssertionError, RuntimeError, IllegalMoveError, StoreError


class RefusedRefError(PlanError):
    # The commit that was refused.
    tip: str | None = None


class RewoundError(RefusedRefError):
    """The ref has lost events that this store saw there."""


def rewound(stream: str, how: str) -> RewoundError:
    hint = f"this store's copy is as it was, and `eventplan share {stream}` puts it back."
    return RewoundError(f"the shared history of {stream} was rewritten: {how}", hint)


def refusal(stream: str, error: Exception) -> RefusedRefError:
    if isinstance(error, NewerParcelError | UnknownFactError):
        return RefusedRefError(f"{stream} was shared by a newer release: {error}", "upgrade eventplan.")
    fault = "is too large" if isinstance(error, OversizedError) else "is damaged"
    hint = "nothing of it was taken in. Delete that ref, and have someone with a sound copy run `eventplan share`."
    return RefusedRefError(f"the shared ref of {stream} {fault}: {error}", hint)


def take_in_stream(store: Store, unpacker: Unpacker, stream: str, is_a_campaign: bool, tip: str) -> None:
    share = store.shares.get(stream)
    version = store.last_version(stream)
    try:
        parcels = unpacker.parcels(tip, version)
        batch = _new_events(store, unpacker, stream, parcels, share)
        if batch:
            _prove(store, stream, is_a_campaign, batch)
    except DAMAGE as error:
        raise refusal(stream, error) from None
    last = parcels[-1].manifest
    known = Share(stream, tip, last.version, share.filled if share else min(version, last.version))
    if lease := last.lease:
        known = known._replace(holder=lease.holder, machine=lease.machine, seconds=lease.seconds, seen=time.time())
    if batch:
        # First, so that after a crash no one takes these events for ours, or their files for being here.
        store.note_foreign(stream, last.version)
        store.shares.put(known._replace(tip=""))
        store.log.append(batch)
    store.shares.put(known)


def _new_events(
    store: Store, unpacker: Unpacker, stream: str, parcels: list[Parcel], share: Share | None
) -> list[tuple[Event, str]]:
    ours = {row[0]: row[1] for row in store.log.query("SELECT version, hash FROM events WHERE plan_id = ?", (stream,))}
    last = parcels[-1].manifest
    batch: list[tuple[Event, str]] = []
    version = len(ours)
    head = ours.get(version, "")
    for parcel in parcels:
        said = [(parcel.manifest.version, parcel.manifest.head)]
        rows = unpacker.rows(parcel) if parcel.manifest.version > len(ours) else ()
        for row in rows:
            event = to_event(row)
            if event.version in ours:
                said.append((event.version, event.hash))
            elif any(ours.get(number, digest) != digest for number, digest in said):
                break
            elif (event.plan_id, event.version) != (stream, version + 1) or link(head, event, row[7]) != event.hash:
                raise ValueError(f"event {version + 1} is missing, or its hash does not match")
            else:
                batch.append((event, row[7]))
                version = event.version
                head = event.hash
        if any(ours.get(number, digest) != digest for number, digest in said):
            raise _another_history(stream, share)
    if last.version < 1 or (last.version > len(ours) and (last.version, last.head) != (version, head)):
        raise ValueError("it does not end where it says")
    if share and share.tip and last.version < share.version:
        raise rewound(stream, f"it had {share.version} events, and now has {last.version}")
    return batch


def _another_history(stream: str, share: Share | None) -> RefusedRefError:
    hint = f"this store's copy is as it was. `eventplan fork {stream}` carries on from it, as a plan of its own."
    if share:
        return RefusedRefError(f"the shared history of {stream} was rewritten, and differs from this store's", hint)
    return RefusedRefError(f"the team has another history of {stream} than this store", hint)


def _prove(store: Store, stream: str, is_a_campaign: bool, batch: list[tuple[Event, str]]) -> None:
    folding: Callable[[Event, Fact], None]
    if is_a_campaign:
        campaign = load_campaign(store, stream) if store.has(stream) else CampaignState()
        folding = partial(fold_campaign, campaign, strict=True)
    else:
        folding = partial(fold, store.load(stream), strict=True)
    for event, _ in batch:
        folding(event, fact_of(event))
