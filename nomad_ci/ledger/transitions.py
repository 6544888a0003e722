"""Every way in which an entry's state can change. Each is a pure function; docs/architecture.md draws them."""

from msgspec.structs import replace

from nomad_ci.core.address import Address
from nomad_ci.ledger.entry import Attempt, Entry, Intent, Record, Registration


def _attempt_of(entry: Entry) -> Attempt:
    assert entry.attempt, f"an entry that is {entry.state} has no attempt"
    return entry.attempt


def first_seen(address: Address, jobspec: str) -> Entry:
    return Entry(address.region, address.namespace, address.id, jobspec, "pending", address.kind)


def adopted(entry: Entry, record: Record) -> Entry:
    """The job counts as deployed, though we sent nothing."""
    return replace(entry, state="deployed", deployed=record, attempt=None)


def adopted_dormant(entry: Entry, record: Record) -> Entry:
    """It is ours, but was not running, and no edit may start it."""
    return replace(entry, state="dormant", deployed=record, attempt=None)


def refreshed(entry: Entry, record: Record) -> Entry:
    """Its files changed and the job did not. One that had been released is ours again."""
    if entry.attempt:
        return replace(entry, attempt=replace(entry.attempt, record=record))
    if entry.state == "released":
        return replace(entry, state="deployed", deployed=record)
    return replace(entry, deployed=record)


def submitting(entry: Entry, attempt: Attempt, intent: Intent) -> Entry:
    """We are about to register it."""
    intent = replace(intent, old_state=entry.state, old_attempt=entry.attempt)
    record = replace(attempt.record, registration=None)
    return replace(entry, state="submitting", attempt=replace(attempt, record=record, intent=intent))


def landed(entry: Entry, registration: Registration) -> Entry:
    """Nomad has what we submitted, and so the values that waited."""
    attempt = _attempt_of(entry)
    if attempt.record.is_one_shot:
        registration = replace(registration, secrets=attempt.record.secrets)
    record = replace(attempt.record, registration=registration)
    return replace(entry, state="watching", attempt=replace(attempt, record=record, intent=None), waiting=None)


def never_sent(entry: Entry) -> Entry:
    """Nomad refused it or never got it, so all is as it was before."""
    intent = _attempt_of(entry).intent or Intent()
    return replace(entry, state=intent.old_state, attempt=intent.old_attempt)


def taken_up(entry: Entry, attempt: Attempt) -> Entry:
    """Nomad already has this spec, so the attempt begins without registering it."""
    return replace(entry, state="watching", attempt=attempt)


def launching(entry: Entry, earlier_launches: int) -> Entry:
    """We are about to start one run of a periodic job."""
    return replace(entry, state="launching", attempt=replace(_attempt_of(entry), earlier_launches=earlier_launches))


def launched(entry: Entry, child: str) -> Entry:
    """The run has started, under the ID `child`."""
    attempt = _attempt_of(entry)
    record = replace(attempt.record, child=child)
    return replace(entry, state="watching", attempt=replace(attempt, record=record, must_launch=False))


def never_launched(entry: Entry) -> Entry:
    """No run started, so one is still owed."""
    return replace(entry, state="watching")


def timed_out(entry: Entry) -> Entry:
    """Nomad carries on, and the next run watches again."""
    return replace(entry, state="watching")


def canaries_ready(entry: Entry) -> Entry:
    return replace(entry, state="awaiting_promotion", attempt=Attempt(entry.latest))


def succeeded(entry: Entry) -> Entry:
    return replace(entry, state="deployed", deployed=entry.latest, attempt=None)


def left_unwatched(entry: Entry) -> Entry:
    """With `detach`, it counts as deployed as soon as Nomad has it."""
    return replace(entry, state="deployed", deployed=replace(entry.latest, is_unproven=True), attempt=None)


def failed(entry: Entry) -> Entry:
    return replace(entry, state="failed", attempt=Attempt(entry.latest))


def lost_track(entry: Entry) -> Entry:
    """A one-shot job may have run, and Nomad can no longer say."""
    return replace(entry, state="unknown", attempt=Attempt(entry.latest), waiting=None)


def stopping(entry: Entry) -> Entry:
    """We are about to stop it, or to let it go. The entry is forgotten once that is done."""
    return replace(entry, state="stopping")


def released(entry: Entry) -> Entry:
    """It is no longer ours. If it comes back, a one-shot job must not run again, and a --var must still hold."""
    return replace(entry, state="released")
