"""How each job stands in the cluster, beside what the ledger says of it."""

from dataclasses import replace

from nomad_ci import order
from nomad_ci.address import Address
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.store import Ledger
from nomad_ci.ledger.supplied import by_name
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan import drift, holding
from nomad_ci.plan.ancestry import Ancestry
from nomad_ci.plan.comparison import Comparison
from nomad_ci.plan.inventory import take_inventory
from nomad_ci.plan.request import Request
from nomad_ci.problems import Problem, some_of
from nomad_ci.render.renders import Render
from nomad_ci.render.target import Target
from nomad_ci.results import JobReport, Report, Standing
from nomad_ci.review import attributes, live_edits, rows, serving
from nomad_ci.review.resources import status as resource_status
from nomad_ci.review.serving import Serving

_STOPPED, _MISSING = "was stopped", "is missing"


class Status:
    """A look at one environment. It needs no secrets, so it cannot tell whether one has changed.

    With `checks`, drift is an error. With `is_strict`, so is all else that is not deployed as HEAD has it, and healthy.
    """

    def __init__(self, request: Request, ledger: Ledger, *, checks: bool, is_strict: bool) -> None:
        self._request, self._ledger, self._cluster = request, ledger, ledger.cluster
        self._checks, self._is_strict = checks or is_strict, is_strict
        self._inventory = take_inventory(request.head, request.env, request.runtime, ledger.entries)
        ancestry = Ancestry(request, ledger.header, fetches=False)
        self._comparison = Comparison(request, self._inventory, ledger.entries, ancestry)

    def report(self) -> Report:
        request, ancestry = self._request, self._comparison.ancestry
        # First, since they tell which namespaces are yet to exist.
        resources = list(
            resource_status.rows(request, self._ledger, ancestry, checks=self._checks, is_strict=self._is_strict)
        )
        jobs = sorted(order.side_by_side(self._row, self._addresses()), key=lambda job: job.name)
        jobs += sorted(resources, key=lambda row: row.name)
        problems = [problem for job in self._inventory.unreadable.values() for problem in job.problems]
        notes = holding.notes(self._ledger.holds.current, self._request.env)
        if not self._ledger.header:
            notes.append("nomad-ci has not deployed to this environment yet, so it cannot tell drift.")
        return Report("status", tuple(jobs), (*problems, *self._ledger.warnings), tuple(notes), self._request.env)

    def _addresses(self) -> list[Address]:
        targets = self._inventory.targets
        if self._request.named:
            return [address for address, target in targets.items() if target.key in self._request.named]
        remembered = [address for address, entry in self._ledger.entries.items() if entry.state != "released"]
        return list(dict.fromkeys([*targets, *remembered]))

    def _row(self, address: Address) -> JobReport:
        target, entry = self._inventory.targets.get(address), self._ledger.entries.get(address)
        if target:
            row, render = target.report(), Render(target, self._request.binary)
        else:
            gone = self._ledger.entries[address]
            row, render = rows.for_address(address, gone.jobspec, gone.instance, self._request), None
        known = entry if entry and entry.is_known else None
        standing = self._from_ledger(address, row.key, target, known)
        if outage := self._cluster.outage_of(address.region):
            return replace(row, standing=standing, attributes=attributes.blank(address.region)).with_problems(outage)
        live = self._cluster.job(address)
        standing = _with_serving(standing, serving.look(self._cluster, address, known, live), live)
        if known:
            standing = self._with_drift(standing, known, live, render)
        row = replace(row, standing=standing, attributes=attributes.gather(self._cluster, address, live, render))
        return row.with_problems(*self._problems(standing, target, known))

    def _from_ledger(self, address: Address, key: str, target: Target | None, entry: Entry | None) -> Standing:
        holds = self._ledger.holds.current
        is_behind = not target or not entry or self._is_behind(target, entry) or holds.pin_of(address) is not None
        standing = Standing(entry.latest.commit if entry else None, "unknown", None, is_behind)
        if pause := holds.pause_of(address, key):
            return standing._replace(paused=holding.as_shown(pause))
        return standing

    def _is_behind(self, target: Target, entry: Entry) -> bool:
        _, because = self._comparison.causes(target, self._comparison.wanted(target))
        return any(name not in entry.latest.supplied for name in because)

    def _with_drift(self, standing: Standing, entry: Entry, live: NomadJob | None, render: Render | None) -> Standing:
        if entry.latest.is_one_shot or standing.last_state not in ("deployed", "awaiting_promotion"):
            return standing
        if not live or live.is_stopped:
            return standing._replace(drift=_STOPPED if live else _MISSING)
        options = self._inventory.options_of(entry)
        if not drift.is_drifted(entry, live, options):
            return standing
        words = "differed from its jobspec when it was adopted" if entry.latest.differed_at_adoption else "was edited"
        keys = live_edits.edits_in(self._cluster, entry, live, options, lambda: render)
        fields = live_edits.drifted_fields(keys, live, render, render.sources.public.text if render else b"")
        if fields and not entry.latest.differed_at_adoption:
            words += f": {some_of(field.label for field in fields)}"
        return standing._replace(drift=words, drifted=tuple(fields) if self._request.named else ())

    def _problems(self, standing: Standing, target: Target | None, entry: Entry | None) -> list[Problem]:
        commands, problems = self._inventory.commands(target), []
        if standing.drift:
            repair = commands.line("deploy", "--repair")
            hint = f"Put the change in the jobspec, or undo it with {repair}."
            if standing.drift in (_STOPPED, _MISSING):
                hint = f"Start it again with {repair}. If it is no longer wanted, delete its jobspec."
            elif target and not self._request.named:
                hint += f" {commands.line('status')} gives the values."
            problems.append(
                Problem("drift", f"the job {standing.drift}", hint, severity="error" if self._checks else "warning")
            )
        if not self._is_strict:
            return problems
        # Nothing but running it again could prove an adopted migration, so it would hold a pipeline for ever.
        counts_as_done = entry is not None and entry.latest.is_one_shot and standing.health == "unknown"
        if standing.pending or standing.last_state != "deployed":
            hint = f"{commands.line('plan')} says what is in the way."
            problems.append(Problem("strict", "the job is not deployed as this commit has it", hint))
        elif not serving.is_good(standing.health) and not counts_as_done:
            hint = f"{commands.line('history')} shows what was deployed when."
            problems.append(Problem("strict", f"the job's health is {standing.health}", hint))
        return problems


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
    return standing._replace(serving_commit=found.record.commit, vars=by_name(found.record.vars), since=since)
