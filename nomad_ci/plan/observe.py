"""Looking at one job, in its render and in the cluster, and arriving at its change."""

import dataclasses
from dataclasses import dataclass

from msgspec.structs import replace

from nomad_ci.address import Address
from nomad_ci.hints import Commands
from nomad_ci.ledger import claims
from nomad_ci.ledger.entry import Entry, Record
from nomad_ci.ledger.owner import Claim
from nomad_ci.ledger.store import Ledger
from nomad_ci.ledger.supplied import ALL_FILES, ALL_SECRETS, ENV_PREFIX
from nomad_ci.nomad import evidence
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan import decide, drift, holding, matching, triggers
from nomad_ci.plan.baseline import Baseline
from nomad_ci.plan.comparison import Comparison
from nomad_ci.plan.decide import Sighting, Situation
from nomad_ci.plan.model import Decision, Removal, Update
from nomad_ci.problems import Failure, failure, some_of
from nomad_ci.render.renders import Render
from nomad_ci.render.target import Target
from nomad_ci.shape import Shape

_MOST_JOBS_KEPT = 1000


@dataclass(frozen=True)
class Observation:
    """A change, with what was seen when it was decided. A write that rests on it fails if that has moved on."""

    update: Update
    live: NomadJob | None = None
    claim: Claim | None = None


class Observer:
    """Reads, decides, and writes nothing.

    With a baseline it serves a plan, which does without secrets that it lacks. Without a ledger that plan is an
    offline one, and takes every job of the base to be running.
    """

    def __init__(self, comparison: Comparison, ledger: Ledger | None, baseline: Baseline | None = None) -> None:
        self._comparison, self._ledger, self._baseline = comparison, ledger, baseline
        self._seen: dict[Address, NomadJob] = {}

    def render(self, target: Target) -> Render:
        return Render(target, self._comparison.request.binary, self._comparison.wanted(target).supplied)

    def has_real_inputs(self, render: Render) -> bool:
        if not self._baseline:
            return True
        return self._ledger is not None and not render.sources.lacking

    def live_job(self, address: Address) -> NomadJob | None:
        """For a plan's explanation: the job that was decided by, if that is still kept."""
        if seen := self._seen.pop(address, None):
            return seen
        return self._ledger.cluster.job(address) if self._ledger else None

    def apparent_job(self, target: Target) -> NomadJob | None:
        """The job, with placeholders for any secrets that a plan lacks. None if it cannot be rendered."""
        render = self.render(target)
        try:
            if self.has_real_inputs(render):
                return render.job
            return NomadJob.of(render.redacted.first) if render.redacted else None
        except Failure:
            return None

    def look_at(self, render: Render) -> Observation:
        target = render.target
        wanted = self._comparison.wanted(target)
        delta, because = self._comparison.causes(target, wanted)
        undecided = Update(target.address, delta, because, wanted, Decision("nothing"))
        try:
            return self._decide(render, undecided)
        except Failure as error:
            if self._baseline and self._ledger and self._ledger.cluster.is_down(error, target.address):
                raise
            return Observation(dataclasses.replace(undecided, decision=Decision("fail", problems=error.problems)))

    def look_at_removal(self, removal: Removal) -> tuple[Removal, Claim]:
        """Finds out whether the job is still ours to stop."""
        assert self._ledger
        claim = self._read_claim(self._ledger, removal.address)
        return dataclasses.replace(removal, is_ours=claim.lets_stop(self._ledger.owner, removal.entry)), claim

    def _read_claim(self, ledger: Ledger, address: Address) -> Claim:
        if outage := ledger.cluster.outage_of(address.region):
            raise Failure(outage)
        return claims.read(ledger.cluster, address)

    def _decide(self, render: Render, undecided: Update) -> Observation:
        target, entry = render.target, self._comparison.entry(render.target)
        if entry and self._comparison.is_superseded(entry):
            return Observation(dataclasses.replace(undecided, decision=self._superseded(target, entry)))
        claim = self._read_claim(self._ledger, target.address) if self._ledger else None
        situation = dataclasses.replace(
            self._from_render(render, undecided.wanted, entry),
            is_triggered=bool(self._comparison.fired(target, undecided.wanted)),
            commands=self._comparison.inventory.commands(target),
        )
        live = None
        if self._ledger and claim:
            live = self._ledger.cluster.job(target.address)
            sighting = self._sighting(self._ledger, render, situation, live) if live else None
            situation = dataclasses.replace(situation, sighting=sighting, rival=claim.rival_of(self._ledger.owner))
        decision = decide.decide(situation)
        if decision.launches and live and self._will_be_disabled(render, decision, live):
            decision = decide.without_launch(decision)  # Nomad would refuse
        if self._ledger:
            decision = holding.held_back(decision, situation, self._comparison, target, self._ledger.holds.current)
        secrets = entry.latest.secrets if entry and target.absent else render.secrets_digest
        situation = dataclasses.replace(situation, wanted=replace(situation.wanted, secrets=secrets))
        update = self._update(undecided, situation, decision)
        if self._baseline and live and decision.action == "submit" and len(self._seen) < _MOST_JOBS_KEPT:
            self._seen[target.address] = live
        return Observation(dataclasses.replace(update, live_index=live.job_modify_index if live else 0), live, claim)

    def _superseded(self, target: Target, entry: Entry) -> Decision:
        request = self._comparison.request
        is_asked_for = bool(request.named) or any(item.applies_to(target.job) for item in request.runtime.overrides)
        return decide.superseded(entry, self._comparison.inventory.commands(target), is_asked_for=is_asked_for)

    def _update(self, undecided: Update, situation: Situation, decision: Decision) -> Update:
        entry, sighting, wanted = situation.entry, situation.sighting, situation.wanted
        has_runs = situation.shape.is_one_shot or situation.shape.is_parent
        is_going_back = has_runs and not situation.switches.force and self._comparison.ancestry.is_going_back(entry)
        if is_going_back:
            decision = decide.when_going_back(decision, situation)
        runs = situation.is_triggered or (decision.action == "submit" and not situation.shape.is_parent)
        if entry and entry.is_known and (is_going_back or not runs):
            wanted = triggers.as_of_last_run(wanted, entry.latest)
        return dataclasses.replace(
            undecided,
            wanted=_completed(wanted, entry, decision),
            decision=decision,
            exists=sighting is not None,
            is_drifted=sighting is not None and sighting.is_drifted,
        )

    def _from_render(self, render: Render, wanted: Record, entry: Entry | None) -> Situation:
        """The situation, as far as the job's files tell it."""
        switches = self._comparison.switches(render.target)
        is_a_restart = switches.force and entry is not None and is_as_recorded(wanted, entry)
        if not self._baseline and render.target.absent and not is_a_restart:
            raise missing_inputs(render.target, self._comparison.inventory.commands(render.target))
        if entry and is_as_recorded(wanted, entry):
            last = entry.latest
            wanted = replace(wanted, shape=last.shape, spec=last.spec, public_spec=last.public_spec)
            return Situation(wanted, last.shape or Shape(), entry, None, switches, renders_as_recorded=True)
        if not self.has_real_inputs(render):
            return self._estimate(render, wanted, entry)
        wanted = replace(wanted, shape=render.job.shape, spec=render.spec, public_spec=render.public_spec)
        is_same = entry is not None and render.spec.is_same(entry.latest.spec)
        return Situation(wanted, render.job.shape, entry, None, switches, renders_as_recorded=is_same)

    def _estimate(self, render: Render, wanted: Record, entry: Entry | None) -> Situation:
        """Without the secrets there is no real digest, so the redacted renders decide."""
        assert self._baseline
        earlier = self._baseline.earlier(render, entry)
        is_same = earlier is not None and earlier.is_deployed and earlier.seems_same_as(render)
        shape = _apparent_shape(render, entry)
        sighting = None
        if entry and entry.is_known and not self._ledger:
            before = earlier.render.redacted_if_possible if earlier and render.redacted else None
            sighting = Sighting(NomadJob.of(before.first).shape if before else shape)
        switches = self._comparison.switches(render.target)
        return Situation(replace(wanted, shape=shape), shape, entry, sighting, switches, renders_as_recorded=is_same)

    def _sighting(self, ledger: Ledger, render: Render, situation: Situation, live: NomadJob) -> Sighting:
        entry = situation.entry
        is_drifted = drift.is_drifted(entry, live, render.target.options)
        is_recorded = entry is not None and is_as_recorded(situation.wanted, entry)
        matches = False
        if self.has_real_inputs(render) and not is_recorded and decide.needs_comparison(entry, is_drifted=is_drifted):
            matches = matching.matches_live(ledger.cluster, render, live)
        is_broken = False
        if situation.switches.repair and not live.is_stopped and not live.shape.is_one_shot:
            is_broken = evidence.health_now(ledger.cluster, render.target.address, live).state == "broken"
        return Sighting(live.shape, live.is_stopped, live.is_dead, is_drifted, matches, is_broken)

    def _will_be_disabled(self, render: Render, decision: Decision, live: NomadJob) -> bool:
        if decision.registers and self.has_real_inputs(render):
            return render.job.is_disabled
        return live.is_disabled


def is_as_recorded(wanted: Record, entry: Entry) -> bool:
    """Whether the ledger already says what the job renders to."""
    return entry.is_known and entry.latest.spec is not None and decide.has_same_inputs(wanted, entry.latest)


def _apparent_shape(render: Render, entry: Entry | None) -> Shape:
    if render.redacted:
        return NomadJob.of(render.redacted.first).shape
    if entry and entry.latest.shape:
        return entry.latest.shape
    return render.target.job.apparent_shape


def _completed(wanted: Record, entry: Entry | None, decision: Decision) -> Record:
    """The record to store, with what carries over from the last one."""
    last = entry.latest if entry else Record()
    if decision.action == "resume":
        # An attempt stays with the commit that began it, and a rollback with the version that it brings back.
        if last.origin_index:
            return last
        wanted = replace(wanted, commit=last.commit)
    revision = last.revision
    if decision.is_new_spec:
        revision = wanted.spec.portable if wanted.spec else wanted.fingerprint
    record = replace(wanted, revision=revision, registration=last.registration)
    if decision.action in ("submit", "follow"):
        return record
    return replace(record, child=last.child, is_unproven=last.is_unproven)


def missing_inputs(target: Target, commands: Commands) -> Failure:
    """The error for a job that would be made without a run-time input which it had last time."""
    names = some_of("one of the run-time files" if name == ALL_FILES else f"`{name}`" for name in target.absent)
    flags = []
    for name in target.absent:
        flags += ["--drop-var", {ALL_FILES: "PATH", ALL_SECRETS: "NAME"}.get(name, name.removeprefix(ENV_PREFIX))]
    hint = f"Supply it again. If the job is to go without it from now on, run {commands.line('deploy', *flags)}."
    return failure("missing-input", f"{names} was supplied last time, and is missing or empty now", hint)
