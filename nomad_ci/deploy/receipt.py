"""The report of a deploy, gathered as it goes."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from nomad_ci import order
from nomad_ci.address import Address
from nomad_ci.deploy.context import Context
from nomad_ci.ledger.entry import Entry
from nomad_ci.lock.model import Unreadable
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.health import Evidence
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan.inventory import Entries, Inventory
from nomad_ci.plan.request import Request
from nomad_ci.problems import Problem
from nomad_ci.render.renders import Render
from nomad_ci.render.target import Target
from nomad_ci.results import FAILURES, JobReport, Outcome, Report, ReportKind, Result
from nomad_ci.review import adoption, attributes, rows, serving


class Receipt:
    """What one deploy did to each job. Jobs that deploy side by side may add to it at once."""

    def __init__(self, request: Request, context: Context, kind: ReportKind = "deploy") -> None:
        self._kind = kind
        self._request, self._cluster, self._progress = request, context.ledger.cluster, context.progress
        self._rows: dict[Address, JobReport] = {}
        self._adopted: set[Address] = set()
        self._ledger = context.ledger
        self._before: Entries = {}
        self._last_commit = ""
        self.problems: list[Problem] = []  # those of no one job
        self.first_failure: str | None = None

    def begin(self) -> None:
        """Notes how the ledger stands, once it is ours and before anything is written."""
        self._before = dict(self._ledger.entries)
        self._last_commit = self._ledger.header.commit if self._ledger.header else ""
        self.problems += self._ledger.warnings

    def report(self) -> Report:
        jobs = tuple(sorted(self._rows.values(), key=lambda job: job.name))
        entries = [*self._ledger.entries.values(), *self._ledger.resources.values()]
        succeeded = [entry for entry in entries if entry.state == "deployed"]
        return Report(
            self._kind,
            jobs,
            tuple(self.problems),
            env=self._request.env,
            commit=self._request.origin.commit,
            earlier_commits=self._earlier_commits(),
            succeeded={entry.address.name: entry.latest.fingerprint for entry in succeeded},
        )

    def _earlier_commits(self) -> tuple[str, ...]:
        """Those whose receipts this run may have outdated, starting with the last one deployed.

        That one always counts, since a job that was held or blocked leaves no attempt.
        """
        entries = [self._before[address] for address in self._rows if address in self._before]
        tried = [entry.latest.commit for entry in entries if entry.attempt or self._kind != "deploy"]
        return tuple(filter(None, dict.fromkeys([self._last_commit, *tried])))

    @property
    def results(self) -> dict[Address, Result | None]:
        return {address: row.result for address, row in list(self._rows.items())}

    def add(
        self,
        address: Address,
        row: JobReport,
        outcome: Outcome,
        render: Render | None = None,
        seen: Evidence | None = None,
    ) -> None:
        if outcome.result in FAILURES and not self.first_failure:
            self.first_failure = address.id
        if outcome.result == "unchanged" and row.change == "none" and not outcome.problems:
            return  # it turned out to be settled and untouched
        if outcome.result == "adopted":
            self._adopted.add(address)
        found, detail = attributes.blank(address.region), outcome.detail
        with contextlib.suppress(ClusterError):  # the outcome stands without them
            live = self._cluster.job(address)
            found = attributes.gather(self._cluster, address, live, render, seen)
            if outcome.result in FAILURES:
                detail = "; ".join(filter(None, [detail, self._serving(address, live)]))
        self._progress.finish(row.name, outcome.result.replace("_", " "))
        row = replace(row, result=outcome.result, detail=detail, attributes=found)
        self._rows[address] = row.with_problems(*outcome.problems)

    def add_resource(self, address: Address, row: JobReport, outcome: Outcome) -> None:
        if outcome.result in FAILURES and not self.first_failure:
            self.first_failure = row.jobspec
        if outcome.result != "unchanged" or row.change != "none" or outcome.problems:
            self._progress.finish(row.name, outcome.result.replace("_", " "))
            row = replace(row, result=outcome.result, detail=outcome.detail)
            self._rows[address] = row.with_problems(*outcome.problems)

    def _serving(self, address: Address, live: NomadJob | None) -> str:
        """Empty for a kind of job that serves nothing in any case."""
        entry = self._ledger.entries.get(address)
        shape = entry.latest.shape if entry else None
        if live:
            shape = live.shape
        if not shape or shape.is_one_shot or shape.is_parent:
            return ""
        return str(serving.look(self._cluster, address, entry if entry and entry.is_known else None, live))

    def add_unreadable(self, address: Address, item: Unreadable) -> None:
        blank = attributes.blank(self._request.runtime.region)
        self._rows[address] = replace(rows.for_unreadable(item), result="failed", attributes=blank)

    def add_adopted(self, entries: Sequence[Entry], inventory: Inventory) -> None:
        def add(target: Target) -> None:
            render = Render(target, self._request.binary)
            self.add(target.address, replace(target.report(), change="none"), Outcome("adopted"), render)

        targets = inventory.targets
        order.side_by_side(add, [targets[entry.address] for entry in entries if entry.address in targets])
        self.problems += [*adoption.differing(entries, inventory), *adoption.not_running(entries, inventory)]

    def warn_of_unproven(self, entries: Entries, inventory: Inventory) -> None:
        """Names each one-shot job that this run has counted as done without evidence, and has not run since."""
        for address in sorted(self._adopted & inventory.targets.keys()):
            if entries[address].latest.is_unproven and not entries[address].has_never_run:
                self._rows[address] = self._rows[address].with_problems(adoption.unproven(entries[address], inventory))
