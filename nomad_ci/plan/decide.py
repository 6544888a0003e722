"""What to do with one job. Pure, and shared by `plan` and `deploy` so that they cannot disagree."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from nomad_ci.ledger.claims import owned_elsewhere
from nomad_ci.ledger.entry import UNSETTLED, Entry
from nomad_ci.ledger.store import Owner
from nomad_ci.nomad.specs import is_one_shot, is_same_spec, is_template
from nomad_ci.problems import Problem, warning


@dataclass(frozen=True)
class Flags:
    force: bool = False
    retry: bool = False
    repair: bool = False
    adopt: bool = False
    allow_removals: bool = False
    is_rerun: bool = False  # of a workflow: it retries what failed, but not what may have succeeded
    rerun_if_dead: bool = False  # the job's own option


@dataclass(frozen=True)
class Want:
    """A job as HEAD has it. The last three are known only once it has been rendered."""

    fingerprint: str
    supplied: Mapping[str, str] = field(default_factory=dict)
    run_key: Mapping[str, str] = field(default_factory=dict)
    spec: str = ""
    public_spec: str = ""
    shape: str = ""


@dataclass(frozen=True)
class Live:
    """A job as Nomad has it. `matches` is worked out only where `needs_comparison` says so."""

    shape: str
    is_stopped: bool = False
    is_dead: bool = False
    is_drifted: bool = False
    matches: bool = False


@dataclass(frozen=True)
class Decision:
    # resume: take up the last attempt. follow: Nomad already has this spec, so see how it is doing.
    action: Literal["nothing", "adopt", "resume", "follow", "submit", "hold", "refuse"]
    registers: bool = False
    restamps: bool = False
    launches: bool = False
    is_new_spec: bool = False
    problem: Problem | None = None


def is_known(entry: Entry | None) -> bool:
    """Whether the entry describes something of ours that Nomad was given and has not been told to stop."""
    return entry is not None and entry.state not in ("pending", "stopping")


def has_failed(entry: Entry | None) -> bool:
    return entry is not None and entry.state in ("failed", "unknown")


def fired_triggers(want: Want, entry: Entry) -> list[str]:
    """Dropping a trigger is no reason to run."""
    return [name for name, value in want.run_key.items() if entry.run_key.get(name) != value]


def is_selected(want: Want, entry: Entry | None, flags: Flags) -> bool:
    """Whether the job is worth rendering and looking up at all."""
    if entry is None or entry.state in (*UNSETTLED, "released") or has_failed(entry):
        return True
    differs = (want.fingerprint, want.supplied, want.run_key) != (entry.fingerprint, entry.supplied, entry.run_key)
    return differs or flags.force or flags.repair or flags.adopt or flags.rerun_if_dead


def needs_comparison(entry: Entry | None, *, is_drifted: bool) -> bool:
    """Otherwise the ledger already says what the live job is."""
    return entry is None or entry.state != "deployed" or not entry.spec or is_drifted


def has_new_spec(want: Want, entry: Entry) -> bool:
    is_rotation = want.supplied != entry.supplied and (want.supplied.keys() == entry.supplied.keys() or not entry.spec)
    ignores_rotation = is_rotation and is_one_shot(want.shape) and not has_failed(entry)
    if want.fingerprint == entry.fingerprint and (want.supplied == entry.supplied or ignores_rotation):
        return False
    if ignores_rotation and is_same_spec(want.public_spec, entry.public_spec):
        return False
    return not is_same_spec(want.spec, entry.spec)


def decide(want: Want, entry: Entry | None, live: Live | None, rival: Owner | None, flags: Flags) -> Decision:
    if rival and not flags.adopt:
        return Decision("refuse", problem=owned_elsewhere(rival))
    if entry and is_known(entry):
        decision = _for_known_job(want, entry, live, flags)
    else:
        decision = _for_new_job(want, live, flags, is_takeover=rival is not None, is_first_sight=entry is None)
    if decision.registers and live and live.shape != want.shape:
        return Decision("refuse", problem=_type_change(live.shape, want.shape))
    return decision


def _for_new_job(want: Want, live: Live | None, flags: Flags, *, is_takeover: bool, is_first_sight: bool) -> Decision:
    if not flags.force:
        if live and live.matches and not live.is_stopped:
            return Decision("adopt" if is_first_sight else "follow")
        if is_takeover and is_one_shot(want.shape) and not live:  # its last owner ran it
            return Decision("adopt")
    return _submission(want, live, is_new_spec=True, again=flags.force)


def _for_known_job(want: Want, entry: Entry, live: Live | None, flags: Flags) -> Decision:
    one_shot, failed = is_one_shot(want.shape), has_failed(entry)
    is_new_spec, is_triggered = has_new_spec(want, entry), bool(fired_triggers(want, entry))
    # Running a forced one-shot job again after a crash would run it twice for one request.
    is_forced = flags.force and not (entry.is_forced and (one_shot or is_template(want.shape)))
    if entry.state in UNSETTLED and not (is_new_spec or is_triggered or is_forced):
        return Decision("resume")
    is_retry = (failed and flags.retry) or (entry.state == "failed" and flags.is_rerun)
    again = is_triggered or flags.force or is_retry or entry.must_launch
    again |= flags.rerun_if_dead and one_shot and (not live or live.is_dead)
    was_long_lived = bool(entry.shape) and not is_one_shot(entry.shape)
    if live.is_stopped if live else (was_long_lived or not one_shot):
        if flags.force or flags.rerun_if_dead or (flags.repair and (failed or not one_shot)):
            return replace(_submission(want, live, is_new_spec=is_new_spec, again=again), registers=True)
        if is_new_spec or again:
            return Decision("hold", problem=_not_running(entry, live))
    elif is_new_spec and not again and live and live.matches:
        return Decision("follow", is_new_spec=bool(entry.spec))
    elif is_new_spec or (again and "parameterized" not in want.shape):
        return _submission(want, live, is_new_spec=is_new_spec, again=again)
    elif flags.repair and live and live.is_drifted and not one_shot and not failed:
        return Decision("submit", registers=True)
    return Decision("hold", problem=held_after_failure(entry)) if failed else Decision("nothing")


def _submission(want: Want, live: Live | None, *, is_new_spec: bool, again: bool) -> Decision:
    if is_template(want.shape):
        launches = again and "parameterized" not in want.shape
        return Decision("submit", registers=is_new_spec, launches=launches, is_new_spec=is_new_spec)
    restamps = again and live is not None and not live.is_stopped
    return Decision("submit", registers=True, restamps=restamps, is_new_spec=is_new_spec)


def _type_change(old: str, new: str) -> Problem:
    return Problem(
        "type-change",
        f"Nomad cannot turn a {old} job into a {new} job",
        "Give the job a new ID, so that the old one is stopped once the new one is healthy. "
        "Or run `nomad job stop -purge` on it, then `nomad-ci deploy --force` with its name.",
    )


def _not_running(entry: Entry, live: Live | None) -> Problem:
    why = (
        "was not running when it was adopted"
        if entry.state == "dormant"
        else "was stopped"
        if live
        else "is gone from the cluster"
    )
    hint = "To start it, run `nomad-ci deploy --force` with its name, or `nomad-ci deploy --repair`."
    return warning("held", f"the change is held, because the job {why}", hint)


def held_after_failure(entry: Entry) -> Problem:
    if entry.state == "unknown":
        message = "the job is held: a deploy was cut short, and Nomad no longer knows whether it ran"
        return warning(
            "held", message, "If it did not run, use `nomad-ci deploy --retry`. Its next change also runs it."
        )
    message = f"the job is held: it failed at commit {entry.commit[:7]} and has not changed since"
    return warning("held", message, "Fix it, or try it again as it is with `nomad-ci deploy --retry`.")
