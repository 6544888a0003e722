"""How each job stands in the cluster, beside what the ledger says of it."""

from dataclasses import replace

from nomad_ci import order
from nomad_ci.address import Address
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.store import Ledger
from nomad_ci.nomad import rollout
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan import drift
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
        self._comparison = Comparison(request, self._inventory, ledger.entries)

    def report(self) -> Report:
        jobs = sorted(order.side_by_side(self._row, self._addresses()), key=lambda job: job.name)
        problems = tuple(problem for job in self._inventory.unreadable.values() for problem in job.problems)
        notes = []
        if not self._ledger.header:
            notes.append("nomad-ci has not deployed to this environment yet, so it cannot tell drift.")
        return Report("status", tuple(jobs), problems, tuple(notes), self._request.env)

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
        live = self._cluster.job(address)
        if entry and entry.is_known:
            is_behind = not target or self._is_behind(target, entry)
            standing = Standing(
                entry.latest.commit, self._health(address, entry, live), self._drift(entry, live), is_behind
            )
        else:
            standing = Standing(None, self._health(address, None, live), None, pending=True)
        row = replace(row, standing=standing, attributes=attributes.gather(self._cluster, address, live, render))
        if not standing.drift:
            return row
        hint = "Put the change in the jobspec, or undo it with `nomad-ci deploy --repair`."
        return row.with_problems(Problem("drift", f"the job {standing.drift}", hint, severity=self._drift_is))

    def _is_behind(self, target: Target, entry: Entry) -> bool:
        _, because = self._comparison.causes(target, self._comparison.wanted(target))
        return any(name not in entry.latest.supplied for name in because)

    def _drift(self, entry: Entry, live: NomadJob | None) -> str | None:
        if entry.latest.is_one_shot or entry.state not in ("deployed", "awaiting_promotion"):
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
            has_run = entry is not None and entry.latest.is_one_shot and entry.state == "deployed"
            return "succeeded" if has_run else "absent"
        if live.is_stopped:
            return "stopped"
        if live.shape.is_parent:
            return "scheduled" if live.shape.is_periodic else "ready"
        current = rollout.current_allocations(self._cluster.allocations(address))
        if live.shape.is_one_shot:
            if not live.is_dead:
                return "running"
            return "succeeded" if all(item.client_status == "complete" for item in current) else "failed"
        for deployment in self._cluster.deployments(address):
            if deployment.job_version != live.version or deployment.status in ("successful", "cancelled"):
                continue
            if deployment.status == "failed":
                return "failed"
            return "awaiting promotion" if deployment.awaits_promotion else "deploying"
        running = sum(item.client_status == "running" for item in current)
        wanted = max(len(current), 1) if live.shape.is_per_node else sum(live.counts.values())
        return f"{'healthy' if running >= wanted else 'degraded'} ({running}/{wanted})"
