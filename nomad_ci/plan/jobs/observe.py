"""Looking at one job, in its render and in the world, and arriving at its change."""

import dataclasses

from msgspec.structs import replace

from nomad_ci.core.hints import Commands
from nomad_ci.core.once import computed_once
from nomad_ci.core.problems import Failure, failure, some_of
from nomad_ci.core.shape import Shape
from nomad_ci.ledger.entry import Entry, Record, Release
from nomad_ci.ledger.supplied import ALL_FILES, ALL_SECRETS, ENV_PREFIX
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan import holding
from nomad_ci.plan.jobs import decide, pins, triggers, values
from nomad_ci.plan.jobs.comparison import Comparison
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.jobs.removals import RemovalFacts
from nomad_ci.plan.model import Change, Decision
from nomad_ci.plan.world import World
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.target import JobTarget


class JobObserver:
    """The source of jobs' changes. It reads, decides, and writes nothing."""

    def __init__(self, world: World, comparison: Comparison) -> None:
        self._world, self._comparison = world, comparison

    def rendered(self, target: JobTarget) -> Rendered:
        return Rendered(target, self._world.run.binary, self._comparison.wanted(target).supplied)

    def apparent_job(self, target: JobTarget) -> NomadJob | None:
        """The job, with placeholders for any secrets that this run lacks. None if it cannot be rendered."""
        rendered = self.rendered(target)
        try:
            return rendered.best_known(may_be_real=self._world.can_render(rendered))
        except Failure:
            return None

    def observe(self, rendered: Rendered) -> Change[JobFacts]:
        change = self._undecided(rendered)
        try:
            change = self._decided(change, rendered)
        except Failure as error:
            if self._world.is_fatal(error, change.address):
                raise
            return change.instead("fail", *error.problems)
        return holding.unless_paused(change, self._world.holds, self._comparison.inventory)

    def presumed_new(self, rendered: Rendered) -> Change[JobFacts]:
        """The change of a job that the ledger lacks, without a look at its render or the cluster."""
        return dataclasses.replace(self._undecided(rendered), decision=Decision("submit", registers=True))

    def observe_removal(self, change: Change[RemovalFacts]) -> Change[RemovalFacts]:
        """A stop becomes a release if another project has taken the job."""
        if change.action == "stop" and not self._world.is_first_deploy:  # whose adoption will make the claims
            try:
                change = self.with_claim(change)
            except Failure as error:  # a deploy looks again, and then fails this job alone
                if self._world.is_fatal(error, change.address):
                    raise
        return holding.unless_paused(change, self._world.holds, self._comparison.inventory)

    def with_claim(self, change: Change[RemovalFacts]) -> Change[RemovalFacts]:
        claim = self._world.claim(change.address)
        change = dataclasses.replace(change, claim=claim)
        if change.action == "stop" and not claim.lets_stop(self._world.owner, change.facts.entry):
            return change.instead("release")
        return change

    def _undecided(self, rendered: Rendered) -> Change[JobFacts]:
        """What git and the ledger alone say."""
        comparison, target = self._comparison, rendered.target
        wanted, entry = comparison.wanted(target), comparison.entry(target)
        delta, because = comparison.causes(target, wanted)
        if changed_files := self._world.baseline.changed_files(rendered, entry):
            others = [name for name in because if name != target.jobspec]  # which is blamed where no file is known
            because = tuple(dict.fromkeys([*others, *changed_files]))
        commands = comparison.inventory.commands(target)
        facts = JobFacts(
            wanted,
            Shape(),
            entry,
            None,
            self._world.run.options,
            renders_as_recorded=False,
            is_triggered=bool(comparison.fired(target, wanted)),
            rerun_if_dead=target.options.rerun_if_dead,
            commands=commands,
        )
        holder = comparison.inventory.predecessors.get(target.address, entry)
        changed = values.of_change(target, holder, self._world.run.source)
        nothing = Decision("nothing")
        return Change(target, facts, nothing, commands, entry, delta, because, target.fingerprint, wanted, changed)

    def _decided(self, change: Change[JobFacts], rendered: Rendered) -> Change[JobFacts]:
        world, target, entry = self._world, rendered.target, change.entry
        if entry and self._comparison.ancestry.is_superseded(entry):
            is_asked_for = bool(world.run.named) or world.run.runtime.gives_values_to(target.job)
            decision = decide.superseded(entry, change.commands, is_asked_for=is_asked_for)
            return dataclasses.replace(change, decision=decision)
        if reason := self._comparison.unproved(target):
            return self._not_proved(change, reason)
        if lost := self._comparison.possible_renames.get(target.address):
            return dataclasses.replace(change, decision=values.when_maybe_renamed(target, lost, change.commands))

        claim = world.claim(target.address)
        facts = self._with_render(change.facts, rendered)
        facts = dataclasses.replace(facts, live_state=world.live_state(rendered, facts))
        facts = dataclasses.replace(facts, rival=claim.rival_of(world.owner))

        decision = decide.decide(facts)
        if facts.rival and decision.action == "fail" and self._has_nothing_of_its_own:
            # As after a rename of the environment or the project. With one hint, all the errors show as one.
            decision = decide.decide(dataclasses.replace(facts, commands=facts.commands.for_all_jobs))
        if decision.launches and facts.live and self._will_be_disabled(rendered, decision, facts.live):
            decision = decide.without_launch(decision)  # Nomad would refuse
        decision = self._unless_held(decision, facts, rendered)
        if reason := self._fault_in_source(target, facts.shape, decision):
            return self._not_proved(change, reason)
        is_going_back = self._is_going_back(facts)
        if is_going_back:
            decision = decide.when_going_back(decision, facts)

        secrets = entry.latest.secrets if entry and target.absent else rendered.secrets_digest
        wanted = _record_for(decision, facts, secrets, is_going_back=is_going_back)
        if entry and target.is_kept_at_its_commit:
            is_passed_over = entry.has_failed and entry.latest.commit != wanted.commit
            wanted = replace(
                wanted, failed_commit=entry.latest.commit if is_passed_over else entry.latest.failed_commit
            )
        return dataclasses.replace(change, facts=facts, decision=decision, wanted=wanted, claim=claim)

    @computed_once
    def _has_nothing_of_its_own(self) -> bool:
        return not self._world.run.named and not any(entry.is_known for entry in list(self._world.entries.values()))

    def _fault_in_source(self, target: JobTarget, shape: Shape, decision: Decision) -> str | None:
        """With --from, what is wrong with the job there. That takes requests, so a job that stays is not looked at."""
        run = self._world.run
        if not run.source or not run.source.has(target.key):
            return None
        if decision.action != "submit" and not run.options.jobs:
            return None
        # Only running it again could prove an adopted one-shot job.
        return run.source.fault(target.key, may_be_unknown=shape.is_one_shot)

    def _not_proved(self, change: Change[JobFacts], reason: str) -> Change[JobFacts]:
        assert self._world.run.source
        held = change.instead("hold", self._world.run.source.problem(reason, change.commands))
        return dataclasses.replace(held, values=())

    def _unless_held(self, decision: Decision, facts: JobFacts, rendered: Rendered) -> Decision:
        """What was rolled back, has failed or was fixed from a branch stays as it is until someone asks."""
        world, target, entry = self._world, rendered.target, facts.entry
        if pin := world.holds.pin_of(target.address):
            verdict = pins.verdict(world, pin, rendered, facts)
            if verdict == "holds":
                problem = holding.rolled_back(pin, facts.commands)
                if world.run.source and pins.brings_values_back(world, pin, rendered):
                    problem = values.promoted_again(pin, world.run.source, facts.commands)
                elif target.has_new_values:
                    problem = values.given_again(pin, facts.commands)
                return decide.when_rolled_back(decision, facts, problem)
            is_a_repair = target.is_kept_at_its_commit and not world.run.options.vars_only
            decision = dataclasses.replace(decision, ends_pin=verdict == "ends", is_rolled_back=is_a_repair)
        if decision.action != "submit" or facts.options.force:
            return decision
        if not entry or not entry.is_known:
            is_unanswered = target.job.variables.keys() - {*target.environment} and not self._is_given_values(target)
            return values.when_records_are_missing(facts.commands) if facts.rival and is_unanswered else decision
        if self._comparison.runs_hotfix(entry):
            return decide.when_hotfixed(entry, facts.commands)
        if self._is_failed_commit(facts, entry, rendered):
            return Decision("hold", (decide.held_after_failure(entry, facts.commands),), takes_claim=True)
        if self._was_passed_over(facts, entry, rendered):
            return Decision("hold", (decide.failed_at(Release(entry.latest.failed_commit), facts.commands),))
        return decision

    def _was_passed_over(self, facts: JobFacts, entry: Entry, rendered: Rendered) -> bool:
        """Whether git still has the job as it failed, before --vars-only gave new values to the version that serves."""
        commit, target, baseline = entry.latest.failed_commit, rendered.target, self._world.baseline
        is_asked_for = any((facts.options.retry, facts.options.is_rerun, self._is_given_values(target)))
        if not commit or target.is_kept_at_its_commit or is_asked_for or facts.wanted.supplied != entry.latest.supplied:
            return False
        if not baseline.is_unchanged_since(commit, rendered, entry):
            return False
        return not baseline.is_unchanged_since(entry.latest.commit, rendered, entry)

    def _is_given_values(self, target: JobTarget) -> bool:
        run = self._world.run
        return target.has_new_values or run.source is not None or run.runtime.gives_values_to(target.job)

    def _is_failed_commit(self, facts: JobFacts, entry: Entry, rendered: Rendered) -> bool:
        """Whether only going back to its last good values makes a failed job differ, and its commit failed as well."""
        wanted, failed = facts.wanted, entry.latest
        if not entry.attempt or wanted.vars == failed.vars or wanted.vars != entry.standing.vars:
            return False
        if self._is_given_values(rendered.target) or facts.is_triggered or not facts.is_running:
            return False
        if (wanted.supplied, wanted.release.environment) != (failed.supplied, failed.release.environment):
            return False
        baseline = self._world.baseline
        if not baseline.is_unchanged_since(failed.commit, rendered, entry):
            return False
        return entry.attempt.failed_in_format_2 or not baseline.is_unchanged_since(
            entry.standing.commit, rendered, entry
        )

    def _with_render(self, facts: JobFacts, rendered: Rendered) -> JobFacts:
        """The facts, with what the job renders to."""
        entry, can_render = facts.entry, self._world.can_render(rendered)
        is_a_restart = facts.options.force and facts.is_as_recorded
        if can_render and rendered.target.absent and not is_a_restart:
            raise missing_inputs(rendered.target, facts.commands)
        if entry and facts.is_as_recorded:
            last = entry.latest
            wanted = replace(facts.wanted, shape=last.shape, spec=last.spec, public_spec=last.public_spec)
            is_same = True
        elif can_render:
            shape, spec = rendered.job.shape, rendered.spec
            wanted = replace(facts.wanted, shape=shape, spec=spec, public_spec=rendered.public_spec)
            is_same = entry is not None and spec.is_same(entry.latest.spec)
        else:  # without the secrets there is no real digest, so the safe views decide
            earlier = self._world.baseline.earlier(rendered, entry)
            is_same = earlier is not None and earlier.is_deployed and earlier.seems_same_as(rendered)
            wanted = replace(facts.wanted, shape=_apparent_shape(rendered, entry))
        return dataclasses.replace(facts, wanted=wanted, shape=wanted.shape or Shape(), renders_as_recorded=is_same)

    def _will_be_disabled(self, rendered: Rendered, decision: Decision, live: NomadJob) -> bool:
        if decision.registers and self._world.can_render(rendered):
            return rendered.job.is_disabled
        return live.is_disabled

    def _is_going_back(self, facts: JobFacts) -> bool:
        """Whether it is a job that has runs, at a commit behind one that has been deployed."""
        has_runs = facts.shape.is_one_shot or facts.shape.is_parent
        return has_runs and not facts.options.force and self._world.ancestry.is_going_back(facts.entry)


def _apparent_shape(rendered: Rendered, entry: Entry | None) -> Shape:
    if job := rendered.best_known(may_be_real=False):
        return job.shape
    if entry and entry.latest.shape:
        return entry.latest.shape
    return rendered.target.job.apparent_shape


def _record_for(decision: Decision, facts: JobFacts, secrets: str, *, is_going_back: bool) -> Record:
    """The record to store, with what carries over from the last one."""
    entry = facts.entry
    last = entry.latest if entry else Record()
    record = replace(facts.wanted, secrets=secrets, revision=last.revision, registration=last.registration)
    runs = facts.is_triggered or (decision.action == "submit" and not facts.shape.is_parent)
    if entry and entry.is_known and (is_going_back or not runs):
        record = triggers.as_of_last_run(record, last)
    if decision.action == "resume":
        # An attempt stays with the commit that began it, and a rollback with the version that it brings back.
        if last.origin_index:
            return last
        record = replace(record, release=replace(record.release, commit=last.commit))
    if decision.action == "nothing" and record.fingerprint == last.fingerprint:
        record = replace(record, release=replace(record.release, commit=last.commit))
    is_the_same_version = decision.action in ("nothing", "follow") or decision.is_rolled_back
    if is_the_same_version and not decision.ends_pin and entry and entry.state == "deployed":
        record = replace(record, origin_index=last.origin_index)  # so that the next rollback goes further back
    if decision.is_new_spec:
        record = replace(record, revision=record.spec.portable if record.spec else record.fingerprint)
    if decision.action in ("submit", "follow"):
        return record
    return replace(record, child=last.child, is_unproven=last.is_unproven)


def missing_inputs(target: JobTarget, commands: Commands) -> Failure:
    """The error for a job that would be made without a run-time input which it had last time."""
    names = some_of("one of the run-time files" if name == ALL_FILES else f"`{name}`" for name in target.absent)
    flags = []
    for name in target.absent:
        flags += ["--drop-var", {ALL_FILES: "PATH", ALL_SECRETS: "NAME"}.get(name, name.removeprefix(ENV_PREFIX))]
    hint = f"Supply it again. If the job is to go without it from now on, run {commands.line('deploy', *flags)}."
    return failure("missing-input", f"{names} was supplied last time, and is missing or empty now", hint)
