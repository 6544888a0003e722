"""What to do with jobs that the ledger has and HEAD does not. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from nomad_ci.ledger.entry import Entry
from nomad_ci.problems import Problem, some_of, warning

MOST_STOPS = 5
_ALLOW = "If that is what you want, run `nomad-ci deploy --allow-removals`."

# What became of the jobspec. "displaced": it resolves elsewhere without saying so, as when NOMAD_NAMESPACE changes.
Fate = Literal["deleted", "renamed", "displaced", "deselected", "emptied"]


@dataclass(frozen=True)
class Orphan:
    entry: Entry
    fate: Fate
    options: Mapping[str, bool]


@dataclass(frozen=True)
class Circumstances:
    repository: str
    jobs_remaining: int
    unreadable: Sequence[str] = ()
    allow_removals: bool = False


@dataclass(frozen=True)
class Removal:
    orphan: Orphan
    action: Literal["stop", "release", "hold"]
    problem: Problem | None = None


def decide_removals(orphans: Sequence[Orphan], circumstances: Circumstances) -> list[Removal]:
    removals = [Removal(orphan, "stop" if _asks_for_stop(orphan) else "release") for orphan in orphans]
    stops = sum(removal.action == "stop" for removal in removals)
    return [_guarded(removal, stops, circumstances) if removal.action == "stop" else removal for removal in removals]


def _asks_for_stop(orphan: Orphan) -> bool:
    if orphan.fate == "deselected" or orphan.entry.state in ("pending", "released"):
        return False
    option = "deregister_on_id_change" if orphan.fate in ("renamed", "displaced") else "deregister_on_destroy"
    return orphan.options[option]


def _guarded(removal: Removal, stops: int, circumstances: Circumstances) -> Removal:
    entry, fate = removal.orphan.entry, removal.orphan.fate
    if circumstances.unreadable:
        return held(
            removal, f"{some_of(circumstances.unreadable, 2)} cannot be read, and may define it", "Fix that first."
        )
    if circumstances.allow_removals:
        return removal
    reasons = {
        "its jobspec is still there but holds no job": fate == "emptied",
        "only NOMAD_NAMESPACE, NOMAD_REGION, a variable or a default says where it now belongs": fate == "displaced",
        "it was deployed from another repository": is_foreign(entry.repository, circumstances.repository),
        "its jobspec was deleted before nomad-ci first deployed": not entry.repository,
        "no job would remain": not circumstances.jobs_remaining,
        f"more than {MOST_STOPS} jobs would stop at once": stops > MOST_STOPS,
    }
    reason = next((reason for reason, applies in reasons.items() if applies), None)
    return held(removal, reason, _ALLOW) if reason else removal


def after_rollouts(removal: Removal, never_healthy: Sequence[str], *, is_replaced: bool, allowed: bool) -> Removal:
    """Holds a stop until its replacement is healthy. For a deleted jobspec, any new job could be that."""
    if removal.action != "stop":
        return removal
    if removal.orphan.fate in ("renamed", "displaced"):
        if not is_replaced:
            return held(removal, "its replacement is not healthy yet", "It stops in the deploy in which that succeeds.")
    elif never_healthy and not allowed:
        return held(removal, f"{some_of(never_healthy, 3)}, which may replace it, has never been healthy", _ALLOW)
    return removal


def held(removal: Removal, reason: str, hint: str) -> Removal:
    return replace(removal, action="hold", problem=warning("held", f"the stop is held, because {reason}", hint))


def is_foreign(recorded: str, current: str) -> bool:
    """Each is `origin@root commit`, with either part unknown. One part in common makes them one repository."""
    comparable = [
        (old, new)
        for old, new in zip(recorded.rpartition("@")[::2], current.rpartition("@")[::2], strict=True)
        if old and new
    ]
    return bool(comparable) and all(old.lower() != new.lower() for old, new in comparable)
