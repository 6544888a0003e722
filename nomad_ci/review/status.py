"""How each job stands in the cluster, beside what the ledger says of it."""

from dataclasses import replace

from nomad_ci import order
from nomad_ci.address import Address
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.store import Ledger
from nomad_ci.nomad import evidence
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan import drift
from nomad_ci.plan.ancestry import Ancestry
from nomad_ci.plan.comparison import Comparison
from nomad_ci.plan.inventory import take_inventory
from nomad_ci.plan.request import Request
from nomad_ci.problems import Problem, Severity, some_of
from nomad_ci.render.renders import Render
from nomad_ci.render.target import Target
from nomad_ci.results import JobReport, Report, Standing
from nomad_ci.review import attributes


class Status:
    """A look at one environment. It needs no secrets, so it cannot tell whether one has changed."""

    def __init__(self, request: Request, ledger: Ledger, drift_is: Severity) -> None:
        self._request, self._ledger, self._cluster, self._drift_is = request, ledger, ledger.cluster, drift_is
        self._inventory = take_inventory(request.head, request.env, request.runtime, ledger.entries)
        self._comparison = Comparison(
            request, self._inventory, ledger.entries, Ancestry(request, ledger.header, fetches=False)
        )

    def report(self) -> Report:
        jobs = sorted(order.side_by_side(self._row, self._addresses()), key=lambda job: job.name)
        problems = tuple(problem for job in self._inventory.unreadable.values() for problem in job.problems)
        notes = []
        if not self._ledger.header:
            notes.append("nomad-ci has not deployed to this environment yet, so it cannot tell drift.")
        return Report("status", tuple(jobs), (*problems, *self._ledger.warnings), tuple(notes), self._request.env)

    def _addresses(self) -> list[Address]:
        targets = self._inventory.targets
        if self._request.named:
            return [address for address, target in targets.items() if target.jobspec in self._request.named]
        remembered = [address for address, entry in self._ledger.entries.items() if entry.state != "released"]
        return list(dict.fromkeys([*targets, *remembered]))

    def _row(self, address: Address) -> JobReport:
        target, entry = self._inventory.targets.get(address), self._ledger.entries.get(address)
        if target:
            row, render = target.report(), Render(target, self._request.binary)
        else:
            jobspec = self._ledger.entries[address].jobspec
            row, render = JobReport(address.id, address.namespace, self._request.env, jobspec), None
        known = entry if entry and entry.is_known else None
        is_behind = not target or not known or self._is_behind(target, known)
        standing = Standing(known.latest.commit if known else None, "unknown", None, is_behind)
        if outage := self._cluster.outage_of(address.region):
            return replace(row, standing=standing, attributes=attributes.blank(address.region)).with_problems(outage)
        live = self._cluster.job(address)
        standing = replace(standing, health=self._health(address, known, live), drift=self._drift(known, live))
        row = replace(row, standing=standing, attributes=attributes.gather(self._cluster, address, live, render))
        if not standing.drift:
            return row
        repair = self._inventory.commands(target).line("deploy", "--repair")
        hint = f"Put the change in the jobspec, or undo it with {repair}."
        return row.with_problems(Problem("drift", f"the job {standing.drift}", hint, severity=self._drift_is))

    def _is_behind(self, target: Target, entry: Entry) -> bool:
        _, because = self._comparison.causes(target, self._comparison.wanted(target))
        return any(name not in entry.latest.supplied for name in because)

    def _drift(self, entry: Entry | None, live: NomadJob | None) -> str | None:
        if not entry or entry.latest.is_one_shot or entry.state not in ("deployed", "awaiting_promotion"):
            return None
        if not live:
            return "is missing"
        if live.is_stopped:
            return "was stopped"
        head, env = self._request.head, self._request.env
        options = head.config.options(entry.jobspec, env)
        if not drift.is_drifted(entry, live, options):
            return None
        if entry.latest.differed_at_adoption:
            return "differed from its jobspec when it was adopted"
        job = head.lock.job(env, entry.jobspec)
        jobspec = head.tree.read(job.spec_file) if job else b""
        edited = drift.edited_fields(self._cluster, entry, live, options, jobspec)
        return f"was edited: {some_of(edited)}" if edited else "was edited"

    def _health(self, address: Address, entry: Entry | None, live: NomadJob | None) -> str:
        if entry and entry.has_failed:
            return entry.state
        if not live:
            return _remembered_run(entry) or "absent"
        if live.is_stopped:
            return "stopped"
        health = evidence.health_now(self._cluster, address, live)
        match health.state:
            case "healthy":
                return f"healthy ({len(health.up)}/{health.wanted})"
            case "degraded" | "broken":
                return f"degraded ({len(health.up)}/{health.wanted})"
            case "registered":
                return "scheduled" if live.shape.is_periodic else "ready"
            case "in_progress":
                return "running" if live.shape.is_one_shot else "deploying"
            case "unknown":
                return _remembered_run(entry) or "unknown"
        return health.state.replace("_", " ")


def _remembered_run(entry: Entry | None) -> str | None:
    """What the ledger says of a one-shot job whose run Nomad has forgotten."""
    if not entry or not entry.latest.is_one_shot or entry.state != "deployed":
        return None
    return "unknown" if entry.latest.is_unproven else "succeeded"
