"""Looking at one job, in its render and in the world, and arriving at its change."""

import dataclasses

from msgspec.structs import replace

from nomad_ci.core.hints import Commands
from nomad_ci.core.problems import Failure, failure, some_of
from nomad_ci.core.shape import Shape
from nomad_ci.ledger.entry import Entry, Record
from nomad_ci.ledger.supplied import ALL_FILES, ALL_SECRETS, ENV_PREFIX
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan import holding
from nomad_ci.plan.jobs import decide, triggers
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

    def target_of(self, change: Change[JobFacts]) -> JobTarget:
        return self._comparison.inventory.targets[change.address]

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
        return Change(target, facts, Decision("nothing"), commands, entry, delta, because, target.fingerprint, wanted)

    def _decided(self, change: Change[JobFacts], rendered: Rendered) -> Change[JobFacts]:
        world, target, entry = self._world, rendered.target, change.entry
        if entry and self._comparison.ancestry.is_superseded(entry):
            is_asked_for = bool(world.run.named) or world.run.runtime.gives_values_to(target.job)
            decision = decide.superseded(entry, change.commands, is_asked_for=is_asked_for)
            return dataclasses.replace(change, decision=decision)

        claim = world.claim(target.address)
        facts = self._with_render(change.facts, rendered)
        facts = dataclasses.replace(facts, live_state=world.live_state(rendered, facts))
        facts = dataclasses.replace(facts, rival=claim.rival_of(world.owner))

        decision = decide.decide(facts)
        if decision.launches and facts.live and self._will_be_disabled(rendered, decision, facts.live):
            decision = decide.without_launch(decision)  # Nomad would refuse
        pin = world.holds.pin_of(target.address)
        if pin and pin.covers(facts.wanted):
            decision = decide.when_rolled_back(decision, facts, holding.rolled_back(pin, change.commands))
        if decision.action == "submit" and entry and self._comparison.runs_hotfix(entry):
            decision = decide.when_hotfixed(entry, change.commands)
        is_going_back = self._is_going_back(facts)
        if is_going_back:
            decision = decide.when_going_back(decision, facts)

        secrets = entry.latest.secrets if entry and target.absent else rendered.secrets_digest
        wanted = _record_for(decision, facts, secrets, is_going_back=is_going_back)
        return dataclasses.replace(change, facts=facts, decision=decision, wanted=wanted, claim=claim)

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
        record = replace(record, commit=last.commit)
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
