"""How each job stands in the cluster, beside what the ledger says of it."""

import time
from dataclasses import replace

import msgspec

from nomad_ci.core import order
from nomad_ci.core.address import Address
from nomad_ci.core.once import computed_once
from nomad_ci.core.problems import Failure, Problem, Severity, some_of
from nomad_ci.core.results import JobReport, Report, Standing
from nomad_ci.explain import attributes, resources, serving
from nomad_ci.explain.serving import Serving
from nomad_ci.ledger.entry import Entry
from nomad_ci.nomad.health import Health
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan import holding
from nomad_ci.plan.inventory import take_inventory
from nomad_ci.plan.jobs import drift, live_edits, values
from nomad_ci.plan.jobs.comparison import Comparison
from nomad_ci.plan.model import FormerTarget
from nomad_ci.plan.resources.observe import ResourceObserver
from nomad_ci.plan.source import is_good
from nomad_ci.plan.world import PreviewWorld
from nomad_ci.render import scrubbing
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.safe_job import SafeJob
from nomad_ci.render.target import JobTarget
from nomad_ci.secrecy import mask_line

_STOPPED, _MISSING = "was stopped", "is missing"


class Status:
    """A look at one environment. It needs no secrets, so it cannot tell whether one has changed.

    With --check, drift is an error. With --strict, so is all else that is not deployed as HEAD has it, and healthy.
    """

    def __init__(self, world: PreviewWorld) -> None:
        run = world.run
        self._world, self._run, self._ledger, self._cluster = world, run, world.ledger, world.cluster
        self._on_drift: Severity = "error" if run.options.check or run.options.strict else "warning"
        self._inventory = take_inventory(run.head, run.env, run.runtime, {**world.entries, **world.resources})
        world.ledger.holds.follow(self._inventory.keys)
        self._comparison = Comparison(run, self._inventory, world.entries, world.ancestry)

    def report(self) -> Report:
        world = self._world
        # First, since they tell which namespaces are yet to exist.
        changes = ResourceObserver(world, self._inventory).observe_all()
        covered = [change for change in changes if self._run.covers(change.target.key)]
        resource_rows = [resources.status_row(world, change, self._on_drift) for change in covered]
        rows = sorted(order.side_by_side(self._row, self._addresses()), key=lambda row: row.name)
        rows += sorted(resource_rows, key=lambda row: row.name)
        problems = [problem for job in self._inventory.unreadable.values() for problem in job.problems]
        notes = world.notes
        if world.is_first_deploy:
            notes.append("nomad-ci has not deployed to this environment yet, so it cannot tell drift.")
        notes += _unseen_checks(rows)
        general = (*problems, *world.warnings)
        report = Report("status", tuple(rows), general, tuple(notes), self._run.env)
        return replace(report, project=world.owner.project, time=holding.moment(int(time.time())))

    @computed_once
    def recorded(self) -> dict[str, Standing]:
        """What the ledger alone says of each job, by key."""
        return {key: _as_recorded(entry) for key, entry in self._entries_by_key.items()}

    def look_at(self, key: str) -> Standing | None:
        """How one job or resource stands at this moment."""
        if entry := self._entries_by_key.get(key):
            if outage := self._cluster.outage_of(entry.region):
                raise Failure(outage)
            return self._with_live(_as_recorded(entry), entry.address, entry, self._cluster.job(entry.address), None)
        for target in self._inventory.resources.values():
            if target.key == key:
                change = ResourceObserver(self._world, self._inventory).observe(target)
                return resources.status_row(self._world, change, self._on_drift).standing
        return None

    @computed_once
    def _entries_by_key(self) -> dict[str, Entry]:
        """While a job is being renamed it has two entries, and the one with HEAD's ID counts."""
        ids = {job.key: job.id for job in self._run.head.lock.everything if job.env == self._run.env}
        entries = [entry for entry in self._ledger.entries.values() if entry.is_known and entry.state != "released"]
        entries.sort(key=lambda entry: (ids.get(entry.key) == entry.id, entry.address in self._inventory.targets))
        keys = self._inventory.keys
        return {keys.get(entry.address, entry.key): entry for entry in entries}

    def _addresses(self) -> list[Address]:
        targets = self._inventory.targets
        if self._run.named:
            return [address for address, target in targets.items() if target.key in self._run.named]
        remembered = [address for address, entry in self._ledger.entries.items() if entry.state != "released"]
        return list(dict.fromkeys([*targets, *remembered]))

    def _row(self, address: Address) -> JobReport:
        target, entry = self._inventory.targets.get(address), self._ledger.entries.get(address)
        if target:
            row, rendered = target.report(), Rendered(target, self._run.binary)
        else:
            row, rendered = FormerTarget.of(self._run, self._ledger.entries[address]).report(), None
        known = entry if entry and entry.is_known else None
        standing = self._from_ledger(address, row.key, target, entry)
        if outage := self._cluster.outage_of(address.region):
            return replace(row, standing=standing, attributes=attributes.blank(address.region)).with_problems(outage)
        live = self._cluster.job(address)
        standing = self._with_live(standing, address, known, live, rendered)
        if self._run.named or standing.last_state == "failed":
            try:
                standing = standing._replace(last_failure=self._last_failure(address))
            except Failure as error:  # its health is still worth having
                row = row.with_problems(*(replace(problem, severity="warning") for problem in error.problems))
        row = replace(row, standing=standing, attributes=attributes.gather(self._cluster, address, live, rendered))
        return row.with_problems(*self._problems(standing, target, known))

    def _from_ledger(self, address: Address, key: str, target: JobTarget | None, entry: Entry | None) -> Standing:
        known = entry if entry and entry.is_known else None
        standing = _as_recorded(known) if known else Standing(None, "unknown", None, pending=True)
        return standing._replace(
            pending=not target or not known or self._is_behind(target, known),
            since=None,  # until the cluster shows what is serving
            paused=holding.as_shown(self._ledger.holds.current.pause_of(address, key)),
            waiting=values.between(entry.standing.vars, entry.vars) if entry else (),
        )

    def _with_live(
        self,
        standing: Standing,
        address: Address,
        entry: Entry | None,
        live: NomadJob | None,
        rendered: Rendered | None,
    ) -> Standing:
        found = serving.look(self._cluster, address, entry, live)
        standing = _with_serving(standing, found, live)._replace(unseen_checks=found.unseen)
        if found.trouble and rendered:
            standing = standing._replace(cause=self._explanation(found.trouble, address, standing, rendered))
        return self._with_drift(standing, entry, live, rendered) if entry else standing

    def _explanation(self, trouble: Health, address: Address, standing: Standing, rendered: Rendered) -> str:
        """Its allocations may be of any version, and each can have had other secrets."""
        versions = self._cluster.versions(address)
        known = {job.version for job in versions}
        if trouble.culprit and trouble.culprit.allocation.job_version not in known and not versions[0].shape.is_parent:
            trouble = replace(trouble, culprit=None)
        scrub = scrubbing.scrubber(rendered, [job.data for job in versions], standing.vars.values())
        fetches_secrets = any(job.fetches_secrets for job in versions)
        return mask_line(trouble.scrubbed(scrub, fetches_secrets=fetches_secrets).explanation)

    def _last_failure(self, address: Address) -> dict[str, str | None] | None:
        """None once a later change has succeeded. A rollback does not count as one."""
        for event in self._ledger.history.of(address, None):
            if event.result in ("failed", "timed_out"):
                shown = {"commit": event.commit, "cause": event.cause, "actor": event.actor, "run_url": event.run_url}
                return {"time": holding.moment(event.time)} | {name: text or None for name, text in shown.items()}
            if event.is_healthy and not event.origin_index:
                break
        return None

    def _is_behind(self, target: JobTarget, entry: Entry) -> bool:
        _, because = self._comparison.causes(target, self._comparison.wanted(target))
        return any(name not in entry.latest.supplied for name in because)

    def _with_drift(
        self, standing: Standing, entry: Entry, live: NomadJob | None, rendered: Rendered | None
    ) -> Standing:
        if entry.latest.is_one_shot or standing.last_state not in ("deployed", "awaiting_promotion"):
            return standing
        if not live or live.is_stopped:
            return standing._replace(drift=_STOPPED if live else _MISSING)
        options = self._inventory.options_of(entry)
        if not drift.is_drifted(entry, live, options):
            return standing
        words = "differed from its jobspec when it was adopted" if entry.latest.differed_at_adoption else "was edited"
        edited = self._world.edits_by_hand(entry, live, options)
        if edited is None:
            edited = live_edits.unlike_git(rendered, live, options)
        fields = (rendered.safe if rendered else SafeJob(None, b"")).drifted_fields(edited, live)
        if fields and not entry.latest.differed_at_adoption:
            words += f": {some_of(field.label for field in fields)}"
        return standing._replace(drift=words, drifted=tuple(fields) if self._run.named else ())

    def _problems(self, standing: Standing, target: JobTarget | None, entry: Entry | None) -> list[Problem]:
        commands, problems = self._inventory.commands(target), []
        if standing.drift:
            repair = commands.line("deploy", "--repair")
            hint = f"Put the change in the jobspec, or undo it with {repair}."
            if standing.drift in (_STOPPED, _MISSING):
                hint = f"Start it again with {repair}. If it is no longer wanted, delete its jobspec."
            elif target and not self._run.named:
                hint += f" {commands.line('status')} gives the values."
            problems.append(Problem("drift", f"the job {standing.drift}", hint, severity=self._on_drift))
        if not self._run.options.strict:
            return problems
        # Nothing but running it again could prove an adopted migration, so it would hold a pipeline for ever.
        counts_as_done = entry is not None and entry.latest.is_one_shot and standing.health == "unknown"
        if standing.pending or standing.last_state != "deployed":
            hint = f"{commands.line('plan')} says what is in the way."
            problems.append(Problem("strict", "the job is not deployed as this commit has it", hint))
        elif not is_good(standing.health) and not counts_as_done:
            hint = f"{commands.line('history')} shows what was deployed when."
            message = ": ".join(filter(None, [f"the job's health is {standing.health}", standing.cause]))
            problems.append(Problem("strict", message, hint))
        return problems


def _unseen_checks(rows: list[JobReport]) -> list[str]:
    names: dict[str, list[str]] = {}
    for row in rows:
        if row.standing and row.standing.unseen_checks:
            names.setdefault(row.standing.unseen_checks, []).append(f"`{row.name}`")
    return [
        f"Health counts only the checks that it can see, not {which}: {some_of(jobs)}." for which, jobs in names.items()
    ]


def _as_recorded(entry: Entry) -> Standing:
    record = entry.latest
    seconds = record.registration.time if record.registration else 0
    return Standing(
        record.commit,
        "unknown",
        None,
        pending=False,
        last_state=entry.state,
        since=holding.moment(seconds) if seconds else None,
        release=msgspec.structs.asdict(record.release),
        fingerprint=record.fingerprint,
    )


def _with_serving(standing: Standing, found: Serving, live: NomadJob | None) -> Standing:
    standing = standing._replace(health=found.health, last_state=found.last_state)
    if not found.record or not found.record.commit:
        return standing
    registration, seconds = found.record.registration, 0
    if registration and registration.time:
        seconds = registration.time
    elif registration and live and live.job_modify_index == registration.index:  # format 1 kept no time
        seconds = live.submit_seconds
    since = holding.moment(seconds) if seconds else None
    return standing._replace(serving_commit=found.record.commit, vars=found.record.release.values, since=since)
