"""What to do with one job. Pure, and shared by `plan` and `deploy` so that they cannot disagree."""

from dataclasses import dataclass, field, replace

from nomad_ci.core.hints import Commands
from nomad_ci.core.options import Options
from nomad_ci.core.problems import Problem, warning
from nomad_ci.core.shape import Shape
from nomad_ci.ledger.entry import Entry, Record, Release
from nomad_ci.ledger.owner import Owner, owned_elsewhere
from nomad_ci.ledger.supplied import has_same_names
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan import holding
from nomad_ci.plan.model import Decision


@dataclass(frozen=True)
class LiveState:
    """What was seen of a job in the cluster. `matches` is worked out only where `needs_comparison` says so."""

    shape: Shape
    is_stopped: bool = False
    is_dead: bool = False
    is_drifted: bool = False
    matches: bool = False
    is_broken: bool = False  # looked into only for --repair
    index: int = 0
    job: NomadJob | None = None


@dataclass(frozen=True)
class JobFacts:
    """All that the decision about one job rests on."""

    wanted: Record
    shape: Shape
    entry: Entry | None
    live_state: LiveState | None
    options: Options
    renders_as_recorded: bool
    rival: Owner | None = None
    is_triggered: bool = False
    rerun_if_dead: bool = False  # the job's own option
    commands: Commands = field(default_factory=Commands)  # for hints

    @property
    def exists(self) -> bool:
        return self.live_state is not None

    @property
    def live(self) -> NomadJob | None:
        return self.live_state.job if self.live_state else None

    def without_live_job(self) -> "JobFacts":
        return replace(self, live_state=replace(self.live_state, job=None)) if self.live_state else self

    @property
    def is_drifted(self) -> bool:
        return self.live_state is not None and self.live_state.is_drifted

    @property
    def is_as_recorded(self) -> bool:
        """Whether the ledger already says what the job renders to."""
        entry = self.entry
        if not entry or not entry.is_known or not entry.latest.spec:
            return False
        return has_same_inputs(self.wanted, entry.latest)

    @property
    def is_running(self) -> bool:
        return self.live_state is not None and not self.live_state.is_stopped

    @property
    def is_already_there(self) -> bool:
        return self.live_state is not None and self.is_running and self.live_state.matches


def has_same_inputs(wanted: Record, last: Record) -> bool:
    return wanted.fingerprint == last.fingerprint and wanted.supplied == last.supplied


def is_behind(wanted: Record, entry: Entry | None, *, is_triggered: bool) -> bool:
    """Whether the ledger may have a job otherwise than git does."""
    if entry is None or entry.state not in ("deployed", "dormant") or entry.has_never_run:
        return True
    last = entry.latest
    if is_triggered or not has_same_inputs(wanted, last):
        return True
    return wanted.run_key == last.run_key and wanted.trigger_contents != last.trigger_contents  # format 1 kept none


def needs_comparison(facts: JobFacts, *, is_drifted: bool) -> bool:
    """Whether to ask Nomad if the live job is the one that git has. Otherwise the ledger already says."""
    entry = facts.entry
    if facts.is_as_recorded:
        return False
    if entry is None or is_drifted:
        return True
    return entry.state != "deployed" or entry.latest.spec is None


def decide(facts: JobFacts) -> Decision:
    entry, live_state = facts.entry, facts.live_state
    if facts.rival and not facts.options.adopt:
        return Decision("fail", (owned_elsewhere(facts.rival, facts.commands),))
    if entry and entry.is_known:
        decision = _for_known_job(facts, entry)
    else:
        decision = _for_new_job(facts)
    if decision.registers and live_state and live_state.shape != facts.shape:
        return Decision("fail", (_type_change(facts, live_state.shape),))
    return decision


def without_launch(decision: Decision) -> Decision:
    """For a periodic job that is not to be launched after all."""
    if decision.registers:
        return replace(decision, launches=False)
    return Decision("nothing")


def when_going_back(decision: Decision, facts: JobFacts) -> Decision:
    """For a commit behind one that has been deployed. Going back runs nothing by itself."""
    if facts.options.force or decision.action != "submit":
        return decision
    if not facts.shape.is_one_shot:
        return without_launch(decision) if decision.launches else decision
    message = "the job is held: going back to an earlier commit does not run a one-shot job"
    hint = f"To run it as it was then, use {facts.commands.line('deploy', '--force', '--allow-rollback')}."
    return Decision("hold", (warning("old-commit", message, hint),), holds_dependents=False, takes_claim=True)


def when_rolled_back(decision: Decision, facts: JobFacts, problem: Problem) -> Decision:
    """For a job that git still has as it was rolled back from. Only --force gets past that."""
    if decision.action == "fail":
        return decision
    if facts.options.force:
        return replace(decision, ends_pin=True)
    is_on_its_way_back = facts.entry is not None and facts.entry.is_rolling_back
    return Decision("resume" if is_on_its_way_back else "hold", (problem,), is_rolled_back=True)


def when_hotfixed(entry: Entry, commands: Commands) -> Decision:
    message = f"the job is held: it was deployed by name from {entry.named_at[:7]}, which has not been merged"
    hint = f"Merge that. To replace it with this commit's, run {commands.line('deploy')}."
    return Decision("hold", (warning("held", message, hint),), keeps_values=True)


def superseded(entry: Entry, commands: Commands, *, is_asked_for: bool) -> Decision:
    """It is an error if that drops something which the later deploy will not have done."""
    message = f"the job was left alone: it has been deployed from a later commit, {entry.named_at[:7]}"
    hint = f"Deploy from that commit, or go back with {commands.line('deploy', '--allow-rollback')}."
    if is_asked_for:
        return Decision("fail", (Problem("old-commit", message, hint),))
    return Decision("hold", (warning("old-commit", message, hint),), holds_dependents=False)  # it has succeeded


def _for_new_job(facts: JobFacts) -> Decision:
    if facts.options.force:
        return _submit(facts, is_new_spec=True, runs_again=True)
    if facts.is_already_there:
        return Decision("follow" if facts.entry else "adopt")
    if facts.rival and facts.shape.is_one_shot and not facts.live_state:  # its last owner ran it
        return Decision("adopt")
    return _submit(facts, is_new_spec=True, runs_again=False)


def _for_known_job(facts: JobFacts, entry: Entry) -> Decision:
    is_new_spec = _has_new_spec(facts, entry)
    if entry.is_under_way and not is_new_spec and not _is_asked_for_anew(facts, entry):
        return Decision("resume")
    runs_again = _must_run_again(facts, entry)
    if _was_taken_down(facts, entry):
        return _for_job_that_is_down(facts, entry, is_new_spec=is_new_spec, runs_again=runs_again)
    if is_new_spec and not runs_again and facts.is_already_there:
        return Decision("follow", is_new_spec=entry.latest.spec is not None)
    if is_new_spec or (runs_again and not facts.shape.is_parameterized):
        return _submit(facts, is_new_spec=is_new_spec, runs_again=runs_again)
    if repair := _repair(facts, entry):
        return repair
    return _leave_alone(facts, entry)


def _for_job_that_is_down(facts: JobFacts, entry: Entry, *, is_new_spec: bool, runs_again: bool) -> Decision:
    """An edit never starts a job that someone stopped."""
    if _may_start(facts, entry):
        return replace(_submit(facts, is_new_spec=is_new_spec, runs_again=runs_again), registers=True)
    if is_new_spec or runs_again:
        return Decision("hold", (_not_running(facts, entry),), takes_claim=True, keeps_values=True)
    return _leave_alone(facts, entry)


def _leave_alone(facts: JobFacts, entry: Entry) -> Decision:
    if entry.has_failed:
        problem = held_after_failure(entry, facts.commands)
        if facts.options.vars_only:  # the run is for these very values, so it must not pass
            problem = replace(problem, severity="error")
        return Decision("hold", (problem,), takes_claim=True)
    if entry.has_never_run and facts.options.adopt:
        return Decision("adopt")
    if entry.has_never_run:
        return Decision("hold", (_never_run(facts.commands),), takes_claim=True)
    return Decision("nothing")


def _never_run(commands: Commands) -> Problem:
    run, count = commands.line("deploy", "--force"), commands.line("deploy", "--adopt")
    message = "the job has not run: the first deploy found no sign of it, and runs only what has changed"
    return warning("held", message, f"Run it with {run}. If its work is already done, say so with {count}.")


def _submit(facts: JobFacts, *, is_new_spec: bool, runs_again: bool) -> Decision:
    if facts.shape.is_parent:
        launches = runs_again and not facts.shape.is_parameterized
        return Decision("submit", registers=is_new_spec, launches=launches, is_new_spec=is_new_spec)
    # Nomad takes some edits to a finished sysbatch job without running it, as it would a batch job.
    must_be_made_to_run = runs_again or facts.shape.type == "sysbatch"
    restamps = must_be_made_to_run and facts.is_running
    return Decision("submit", registers=True, restamps=restamps, is_new_spec=is_new_spec)


def _has_new_spec(facts: JobFacts, entry: Entry) -> bool:
    wanted, last = facts.wanted, entry.latest
    if has_same_inputs(wanted, last):
        return False
    if _is_spared_a_rotation(facts, entry):
        if wanted.fingerprint == last.fingerprint:
            return False
        if wanted.public_spec and wanted.public_spec == last.public_spec:
            return False
    return not facts.renders_as_recorded


def _is_spared_a_rotation(facts: JobFacts, entry: Entry) -> bool:
    """Whether it is a finished one-shot job whose secrets have new values, which is no reason to run it again."""
    wanted, last = facts.wanted, entry.latest
    if not facts.shape.is_one_shot or entry.has_failed or wanted.supplied == last.supplied:
        return False
    was_adopted_without_them = last.spec is None
    return has_same_names(wanted.supplied, last.supplied) or was_adopted_without_them


def _is_asked_for_anew(facts: JobFacts, entry: Entry) -> bool:
    """Whether a job with an attempt under way needs another."""
    if facts.is_triggered:
        return True
    was_forced = entry.attempt is not None and entry.attempt.is_forced
    if was_forced and (facts.shape.is_one_shot or facts.shape.is_parent):
        return False  # forcing it again after a crash would run it twice for one request
    return facts.options.force


def _must_run_again(facts: JobFacts, entry: Entry) -> bool:
    """Whether it is to restart or rerun even if its spec is the same."""
    options = facts.options
    if options.force or entry.must_launch or facts.is_triggered:
        return True
    if options.retry and entry.has_failed:
        return True
    if options.is_rerun and entry.state == "failed":
        return True
    is_over = facts.live_state is None or facts.live_state.is_dead
    return facts.rerun_if_dead and facts.shape.is_one_shot and is_over


def _was_taken_down(facts: JobFacts, entry: Entry) -> bool:
    """Whether it was stopped or has vanished. Nomad forgets a finished one-shot job by itself."""
    if facts.live_state:
        return facts.live_state.is_stopped
    was_long_lived = entry.latest.shape is not None and not entry.latest.is_one_shot
    return was_long_lived or not facts.shape.is_one_shot


def _may_start(facts: JobFacts, entry: Entry) -> bool:
    options = facts.options
    if options.force or facts.rerun_if_dead:
        return True
    return options.repair and (entry.has_failed or not facts.shape.is_one_shot)


def _repair(facts: JobFacts, entry: Entry) -> Decision | None:
    live_state = facts.live_state
    if not facts.options.repair or not live_state or facts.shape.is_one_shot or entry.has_failed:
        return None
    if live_state.is_broken:
        # Any register has Nomad fill a system job's gaps. A service that it has given up on needs a new rollout.
        return Decision("submit", registers=True, restamps=not facts.shape.is_per_node)
    return Decision("submit", registers=True) if live_state.is_drifted else None


def _type_change(facts: JobFacts, old: Shape) -> Problem:
    return Problem(
        "type-change",
        f"Nomad cannot turn a {old} job into a {facts.shape} job",
        "Give the job a new ID, so that the old one is stopped once the new one is healthy. "
        f"Or stop and purge it in Nomad, then run {facts.commands.line('deploy', '--force')}.",
    )


def _not_running(facts: JobFacts, entry: Entry) -> Problem:
    if entry.state == "dormant":
        why = "was not running when it was adopted"
    elif facts.live_state:
        why = "was stopped"
    else:
        why = "is gone from the cluster"
    hint = f"To start it, run {facts.commands.line('deploy', '--force')}."
    return warning("held", f"the change is held, because the job {why}", hint)


def held_after_failure(entry: Entry, commands: Commands) -> Problem:
    if entry.state == "unknown":
        message = "the job is held: a deploy was cut short, and Nomad no longer knows whether it ran"
        hint = f"If it did not run, use {commands.line('deploy', '--retry')}. Its next change also runs it."
        return warning("held", message, hint)
    problem = failed_at(entry.latest.release, commands)
    return replace(problem, hint=problem.hint + rollback_hint(entry, commands))


def failed_at(release: Release, commands: Commands) -> Problem:
    message = f"the job is held: it failed at commit {holding.describe_release(release)} and has not changed since"
    return warning("held", message, f"Fix it, or try it again as it is with {commands.line('deploy', '--retry')}.")


def rollback_hint(entry: Entry, commands: Commands) -> str:
    """The end of a hint about a failed job, if it can be rolled back."""
    record = entry.latest
    if not entry.was_healthy or record.is_one_shot or record.child or record.origin_index:
        return ""
    return f" To go back to the last healthy version, run {commands.line('rollback')}."
