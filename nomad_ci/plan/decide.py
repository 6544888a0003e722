"""What to do with one job. Pure, and shared by `plan` and `deploy` so that they cannot disagree."""

from dataclasses import dataclass, field, replace

from nomad_ci.hints import Commands
from nomad_ci.ledger.entry import Entry, Record
from nomad_ci.ledger.owner import Owner, owned_elsewhere
from nomad_ci.ledger.supplied import has_same_names
from nomad_ci.plan.model import Decision
from nomad_ci.plan.request import Switches
from nomad_ci.problems import Problem, warning
from nomad_ci.shape import Shape


@dataclass(frozen=True)
class Sighting:
    """What was seen of a job in the cluster. `matches` is worked out only where `needs_comparison` says so."""

    shape: Shape
    is_stopped: bool = False
    is_dead: bool = False
    is_drifted: bool = False
    matches: bool = False
    is_broken: bool = False  # looked into only for --repair


@dataclass(frozen=True)
class Situation:
    """All that the decision about one job rests on."""

    wanted: Record
    shape: Shape
    entry: Entry | None
    sighting: Sighting | None
    switches: Switches
    renders_as_recorded: bool
    rival: Owner | None = None
    is_triggered: bool = False
    commands: Commands = field(default_factory=Commands)  # for hints

    @property
    def is_running(self) -> bool:
        return self.sighting is not None and not self.sighting.is_stopped

    @property
    def is_already_there(self) -> bool:
        return self.sighting is not None and self.is_running and self.sighting.matches


def has_same_inputs(wanted: Record, last: Record) -> bool:
    return wanted.fingerprint == last.fingerprint and wanted.supplied == last.supplied


def is_worth_a_look(wanted: Record, entry: Entry | None, switches: Switches, *, is_triggered: bool) -> bool:
    """Whether the job should be rendered and looked up at all."""
    if entry is None or entry.state not in ("deployed", "dormant") or entry.has_never_run:
        return True
    last = entry.latest
    if is_triggered or not has_same_inputs(wanted, last):
        return True
    if wanted.run_key == last.run_key and wanted.trigger_contents != last.trigger_contents:  # format 1 kept none
        return True
    return switches.force or switches.repair or switches.adopt or switches.rerun_if_dead


def needs_comparison(entry: Entry | None, *, is_drifted: bool) -> bool:
    """Otherwise the ledger already says what the live job is."""
    if entry is None or is_drifted:
        return True
    return entry.state != "deployed" or entry.latest.spec is None


def decide(situation: Situation) -> Decision:
    entry, sighting = situation.entry, situation.sighting
    if situation.rival and not situation.switches.adopt:
        return Decision("fail", problems=(owned_elsewhere(situation.rival, situation.commands),))
    if entry and entry.is_known:
        decision = _for_known_job(situation, entry)
    else:
        decision = _for_new_job(situation)
    if decision.registers and sighting and sighting.shape != situation.shape:
        return Decision("fail", problems=(_type_change(situation, sighting.shape),))
    return decision


def without_launch(decision: Decision) -> Decision:
    """For a periodic job that is not to be launched after all."""
    if decision.registers:
        return replace(decision, launches=False)
    return Decision("nothing")


def when_going_back(decision: Decision, situation: Situation) -> Decision:
    """For a commit behind one that has been deployed. Going back runs nothing by itself."""
    if situation.switches.force or decision.action != "submit":
        return decision
    if not situation.shape.is_one_shot:
        return without_launch(decision) if decision.launches else decision
    message = "the job is held: going back to an earlier commit does not run a one-shot job"
    hint = f"To run it as it was then, use {situation.commands.line('deploy', '--force', '--allow-rollback')}."
    return Decision("hold", problems=(warning("old-commit", message, hint),))


def superseded(entry: Entry, commands: Commands, *, is_asked_for: bool) -> Decision:
    """It is an error if that drops something which the later deploy will not have done."""
    message = f"the job was left alone: it has been deployed from a later commit, {entry.named_at[:7]}"
    hint = f"Deploy from that commit, or go back with {commands.line('deploy', '--allow-rollback')}."
    if is_asked_for:
        return Decision("fail", problems=(Problem("old-commit", message, hint),))
    return Decision("skip", problems=(warning("old-commit", message, hint),))


def _for_new_job(situation: Situation) -> Decision:
    if situation.switches.force:
        return _submit(situation, is_new_spec=True, runs_again=True)
    if situation.is_already_there:
        return Decision("follow" if situation.entry else "adopt")
    if situation.rival and situation.shape.is_one_shot and not situation.sighting:  # its last owner ran it
        return Decision("adopt")
    return _submit(situation, is_new_spec=True, runs_again=False)


def _for_known_job(situation: Situation, entry: Entry) -> Decision:
    is_new_spec = _has_new_spec(situation, entry)
    if entry.is_under_way and not is_new_spec and not _is_asked_for_anew(situation, entry):
        return Decision("resume")
    runs_again = _must_run_again(situation, entry)
    if _was_taken_down(situation, entry):
        return _for_job_that_is_down(situation, entry, is_new_spec=is_new_spec, runs_again=runs_again)
    if is_new_spec and not runs_again and situation.is_already_there:
        return Decision("follow", is_new_spec=entry.latest.spec is not None)
    if is_new_spec or (runs_again and not situation.shape.is_parameterized):
        return _submit(situation, is_new_spec=is_new_spec, runs_again=runs_again)
    if repair := _repair(situation, entry):
        return repair
    return _leave_alone(situation, entry)


def _for_job_that_is_down(situation: Situation, entry: Entry, *, is_new_spec: bool, runs_again: bool) -> Decision:
    """An edit never starts a job that someone stopped."""
    if _may_start(situation, entry):
        return replace(_submit(situation, is_new_spec=is_new_spec, runs_again=runs_again), registers=True)
    if is_new_spec or runs_again:
        return Decision("hold", problems=(_not_running(situation, entry),))
    return _leave_alone(situation, entry)


def _leave_alone(situation: Situation, entry: Entry) -> Decision:
    if entry.has_failed:
        return Decision("hold", problems=(held_after_failure(entry, situation.commands),))
    if entry.has_never_run and situation.switches.adopt:
        return Decision("adopt")
    if entry.has_never_run:
        return Decision("hold", problems=(_never_run(situation.commands),))
    return Decision("nothing")


def _never_run(commands: Commands) -> Problem:
    run, count = commands.line("deploy", "--force"), commands.line("deploy", "--adopt")
    message = "the job has not run: the first deploy found no sign of it, and runs only what has changed"
    return warning("held", message, f"Run it with {run}. If its work is already done, say so with {count}.")


def _submit(situation: Situation, *, is_new_spec: bool, runs_again: bool) -> Decision:
    if situation.shape.is_parent:
        launches = runs_again and not situation.shape.is_parameterized
        return Decision("submit", registers=is_new_spec, launches=launches, is_new_spec=is_new_spec)
    # Nomad takes some edits to a finished sysbatch job without running it, as it would a batch job.
    must_be_made_to_run = runs_again or situation.shape.type == "sysbatch"
    restamps = must_be_made_to_run and situation.is_running
    return Decision("submit", registers=True, restamps=restamps, is_new_spec=is_new_spec)


def _has_new_spec(situation: Situation, entry: Entry) -> bool:
    wanted, last = situation.wanted, entry.latest
    if has_same_inputs(wanted, last):
        return False
    if _is_spared_a_rotation(situation, entry):
        if wanted.fingerprint == last.fingerprint:
            return False
        if wanted.public_spec and wanted.public_spec == last.public_spec:
            return False
    return not situation.renders_as_recorded


def _is_spared_a_rotation(situation: Situation, entry: Entry) -> bool:
    """Whether it is a finished one-shot job whose secrets have new values, which is no reason to run it again."""
    wanted, last = situation.wanted, entry.latest
    if not situation.shape.is_one_shot or entry.has_failed or wanted.supplied == last.supplied:
        return False
    was_adopted_without_them = last.spec is None
    return has_same_names(wanted.supplied, last.supplied) or was_adopted_without_them


def _is_asked_for_anew(situation: Situation, entry: Entry) -> bool:
    """Whether a job with an attempt under way needs another."""
    if situation.is_triggered:
        return True
    was_forced = entry.attempt is not None and entry.attempt.is_forced
    if was_forced and (situation.shape.is_one_shot or situation.shape.is_parent):
        return False  # forcing it again after a crash would run it twice for one request
    return situation.switches.force


def _must_run_again(situation: Situation, entry: Entry) -> bool:
    """Whether it is to restart or rerun even if its spec is the same."""
    switches = situation.switches
    if switches.force or entry.must_launch or situation.is_triggered:
        return True
    if switches.retry and entry.has_failed:
        return True
    if switches.is_rerun and entry.state == "failed":
        return True
    is_over = situation.sighting is None or situation.sighting.is_dead
    return switches.rerun_if_dead and situation.shape.is_one_shot and is_over


def _was_taken_down(situation: Situation, entry: Entry) -> bool:
    """Whether it was stopped or has vanished. Nomad forgets a finished one-shot job by itself."""
    if situation.sighting:
        return situation.sighting.is_stopped
    was_long_lived = entry.latest.shape is not None and not entry.latest.is_one_shot
    return was_long_lived or not situation.shape.is_one_shot


def _may_start(situation: Situation, entry: Entry) -> bool:
    switches = situation.switches
    if switches.force or switches.rerun_if_dead:
        return True
    return switches.repair and (entry.has_failed or not situation.shape.is_one_shot)


def _repair(situation: Situation, entry: Entry) -> Decision | None:
    sighting = situation.sighting
    if not situation.switches.repair or not sighting or situation.shape.is_one_shot or entry.has_failed:
        return None
    if sighting.is_broken:
        # Any register has Nomad fill a system job's gaps. A service that it has given up on needs a new rollout.
        return Decision("submit", registers=True, restamps=not situation.shape.is_per_node)
    return Decision("submit", registers=True) if sighting.is_drifted else None


def _type_change(situation: Situation, old: Shape) -> Problem:
    return Problem(
        "type-change",
        f"Nomad cannot turn a {old} job into a {situation.shape} job",
        "Give the job a new ID, so that the old one is stopped once the new one is healthy. "
        f"Or stop and purge it in Nomad, then run {situation.commands.line('deploy', '--force')}.",
    )


def _not_running(situation: Situation, entry: Entry) -> Problem:
    if entry.state == "dormant":
        why = "was not running when it was adopted"
    elif situation.sighting:
        why = "was stopped"
    else:
        why = "is gone from the cluster"
    hint = f"To start it, run {situation.commands.line('deploy', '--force')}."
    return warning("held", f"the change is held, because the job {why}", hint)


def held_after_failure(entry: Entry, commands: Commands) -> Problem:
    retry = commands.line("deploy", "--retry")
    if entry.state == "unknown":
        message = "the job is held: a deploy was cut short, and Nomad no longer knows whether it ran"
        hint = f"If it did not run, use {retry}. Its next change also runs it."
    else:
        message = f"the job is held: it failed at commit {entry.latest.commit[:7]} and has not changed since"
        hint = f"Fix it, or try it again as it is with {retry}.{way_back(entry, commands)}"
    return warning("held", message, hint)


def way_back(entry: Entry, commands: Commands) -> str:
    """The end of a hint about a failed job, if it can be rolled back."""
    record = entry.latest
    if not entry.was_healthy or record.is_one_shot or record.child or record.origin_index:
        return ""
    return f" To go back to the last healthy version, run {commands.line('rollback')}."
