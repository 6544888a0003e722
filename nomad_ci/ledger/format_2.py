"""The readers for what 0.2.0 stored: entries in format 2, and histories and holds in their format 1.

It had no releases. A record had a commit and a shortened copy of its values, and the job's --var values were in its
entry, whatever had become of the deploy that gave them.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from nomad_ci.core.digests import digest
from nomad_ci.ledger import transitions
from nomad_ci.ledger.entry import Entry, Release
from nomad_ci.ledger.event import Event
from nomad_ci.ledger.holds import HoldList, Pin
from nomad_ci.ledger.supplied import ENV_PREFIX
from nomad_ci.secrecy import is_secret_variable

Table = dict[str, Any]
Values = Mapping[str, str]

_KEPT_CHARACTERS, _CUT_MARK = 10, "…"


def read(data: object) -> Entry:
    table = msgspec.convert(data, Table)
    stored = _as_text(msgspec.convert(table.get("vars", {}), dict[str, str]))
    public, secret = split_secrets(stored)

    def record(old: object) -> Table:
        new = _with_release(old)
        given = _whole_values(new["release"]["vars"], public, new.get("inputs", {}), table.get("id"))
        return new | {"release": new["release"] | {"vars": given}, "kept_vars": secret}

    def attempt(old: object) -> Table:
        new = dict(msgspec.convert(old, Table))
        intent = msgspec.convert(new.get("intent") or {}, Table)
        if intent.get("old_attempt"):
            new["intent"] = intent | {"old_attempt": attempt(intent["old_attempt"])}
        return new | {"record": record(new.get("record")), "failed_in_format_2": table.get("state") == "failed"}

    upgraded = dict(table)
    if table.get("deployed") is not None:
        upgraded["deployed"] = record(table["deployed"])
    if table.get("attempt") is not None:
        upgraded["attempt"] = attempt(table["attempt"])
    entry = msgspec.convert(upgraded, Entry)
    sent = transitions.never_sent(entry).latest if entry.state == "submitting" and entry.attempt else entry.latest
    if stored != sent.vars:
        return replace(entry, waiting=Release(vars=stored))
    return entry


def without_tried_values(entry: Entry, events: Sequence[Event]) -> Entry:
    """An entry whose values do not wait if its history shows that they were refused, or rolled back."""
    if not entry.waiting or entry.is_in_doubt:
        return entry
    tried = next((event for event in events if not event.origin_index), None)
    if entry.latest.origin_index and (not tried or tried.index == entry.latest.origin_index):
        return replace(entry, waiting=None)  # its history is gone, and what was rolled back is the likelier
    public, _ = split_secrets(entry.waiting.vars)
    if tried and whole(tried.release.vars, public) == public:
        return replace(entry, waiting=None)
    return entry


def read_events(data: object) -> list[Event]:
    return msgspec.convert([_with_release(event) for event in msgspec.convert(data, list[Table])], list[Event])


def read_holds(data: object) -> HoldList:
    table, pins = msgspec.convert(data, Table), []
    for old in msgspec.convert(table.get("pins", ()), list[Table]):
        pins.append(_with_release(old) | {"to": _with_release(old["to"]) if old.get("to") else None})
    return msgspec.convert(table | {"pins": pins}, HoldList)


def with_values(pin: Pin, events: Sequence[Event]) -> Pin:
    """A hold with the values that were rolled back, which only the history kept."""
    for event in events:
        if event.commit == pin.release.commit and event.time <= pin.time and not event.origin_index:
            return replace(pin, release=replace(pin.release, vars=whole(event.release.vars, {})))
    return pin


def whole(values: Values, present: Values) -> dict[str, str]:
    """Values from an old record, with the present one in place of each that was cut short. No more is known."""
    restored = {}
    for name, text in values.items():
        if len(text) != _KEPT_CHARACTERS + 1 or not text.endswith(_CUT_MARK):
            restored[name] = text
        elif name in present:
            restored[name] = present[name]
    return restored


def split_secrets(values: Values) -> tuple[dict[str, str], dict[str, str]]:
    """The public values, and the others. The first release stored any --var."""
    secret = {name: text for name, text in values.items() if is_secret_variable(name.removeprefix(ENV_PREFIX), text)}
    return {name: text for name, text in values.items() if name not in secret}, secret


def _with_release(old: object) -> Table:
    table = dict(msgspec.convert(old, Table))
    public, _ = split_secrets(msgspec.convert(table.pop("vars", {}), dict[str, str]))
    given = {name: text for name, text in public.items() if not name.startswith(ENV_PREFIX)}
    environment = {name.removeprefix(ENV_PREFIX): text for name, text in public.items() if name not in given}
    release = {"commit": table.pop("commit", ""), "vars": given, "environment": environment}
    return table | {"release": release}


def _whole_values(shortened: Values, stored: Values, inputs: object, job_id: object) -> dict[str, str]:
    """A record with very many values left some out. Its digests show which of the entry's it had."""
    digests = msgspec.convert(inputs, dict[str, str])
    proved = {name: text for name, text in stored.items() if digests.get(f"vars.{name}") == digest([job_id, text], 16)}
    return proved | whole(shortened, stored)


def _as_text(values: Values) -> dict[str, str]:
    """A value that was not UTF-8 was stored, and could never be deployed."""
    kept = {}
    for name, text in values.items():
        with contextlib.suppress(UnicodeEncodeError):
            kept[name] = text.encode().decode()
    return kept
