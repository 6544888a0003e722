"""The report of a deploy, a promotion or a rollback, gathered as it goes."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nomad_ci.core import order
from nomad_ci.core.address import Address
from nomad_ci.core.problems import Problem
from nomad_ci.core.results import FAILURES, JobReport, Report, ReportKind
from nomad_ci.explain import adoption, attributes, rows, serving
from nomad_ci.ledger.entry import Entries, Entry
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan.inventory import Inventory
from nomad_ci.plan.model import Change, Decision, Outcome, Plan
from nomad_ci.plan.world import ClusterWorld
from nomad_ci.render.rendered import Rendered


class Receipt:
    """What one run did to each job and resource. It listens to the deploy, which begins with `on_start`."""

    _world: ClusterWorld

    def __init__(self, kind: ReportKind = "deploy") -> None:
        self._kind = kind
        self._before: Entries = {}
        self._inventory: Inventory | None = None
        self._turns: Mapping[Address, int] = {}
        self._rows: dict[Address, JobReport] = {}
        self._adopted: set[Address] = set()
        self._problems: list[Problem] = []

    def on_start(self, world: ClusterWorld) -> None:
        self._world, self._before = world, dict(world.entries)
        self._problems += world.warnings

    def on_plan(self, plan: Plan) -> None:
        """Adds the rows that have no change: the jobs that were adopted, and those that cannot be read."""
        run, inventory = self._world.run, plan.inventory
        self._inventory, self._turns = inventory, plan.turns
        adopted = [adoptee.entry for adoptee in plan.ledger_updates.adoptees]
        if self._world.is_first_deploy:  # these were found in the pages of a ledger that has no header
            adopted = [*(entry for entry in self._before.values() if entry.is_known), *adopted]

        def add(entry: Entry) -> None:
            target = inventory.targets[entry.address]
            change = Change(target, None, Decision("adopt"), inventory.commands(target))
            self._add(change, Outcome("adopted", rendered=Rendered(target, run.binary)), turn=0)

        order.side_by_side(add, [entry for entry in adopted if entry.address in inventory.targets])
        unlike_head = [entry for entry in adopted if not adoption.runs_as_head(entry, plan)]
        self._problems += [*adoption.differing(unlike_head, inventory), *adoption.not_running(adopted, inventory)]
        for key, item in inventory.unreadable.items():
            if run.covers(key):
                row = replace(rows.row_for_unreadable(item), attributes=attributes.blank(run.runtime.region))
                self._rows[inventory.address_of(key)] = replace(row, result="failed")

    def on_outcome(self, change: Change[Any], outcome: Outcome) -> None:
        was_untouched = outcome.result == "unchanged" and change.delta == "none" and not outcome.problems
        if not was_untouched:
            self._add(change, outcome, self._turns.get(change.target.node, 0))

    def on_problems(self, *problems: Problem) -> None:
        self._problems += problems

    def report(self) -> Report:
        world = self._world
        jobs = [self._with_doubt(address, row) for address, row in self._rows.items()]
        entries = [*world.entries.values(), *world.resources.values()]
        return Report(
            self._kind,
            tuple(sorted(jobs, key=lambda job: job.name)),
            tuple(self._problems),
            env=world.run.env,
            commit=world.run.origin.commit,
            actor=world.run.actor.name,
            reason=world.run.options.reason.strip(),
            earlier_commits=self._earlier_commits(),
            succeeded={entry.address.name: entry.latest.fingerprint for entry in entries if entry.state == "deployed"},
        )

    def _add(self, change: Change[Any], outcome: Outcome, turn: int) -> None:
        row = replace(rows.row_for(change, outcome, turn), result=outcome.result)
        if not row.is_resource:
            row = self._with_live_job(row, change.address, outcome)
        if outcome.result == "adopted":
            self._adopted.add(change.address)
        self._rows[change.target.node] = row

    def _with_live_job(self, row: JobReport, address: Address, outcome: Outcome) -> JobReport:
        cluster = self._world.cluster
        row = replace(row, attributes=attributes.blank(address.region))
        with contextlib.suppress(ClusterError):  # the outcome stands without them
            live = cluster.job(address)
            row = replace(row, attributes=attributes.gather(cluster, address, live, outcome.rendered, outcome.evidence))
            if outcome.result in FAILURES:
                row = replace(row, detail="; ".join(filter(None, [row.detail, self._serving(address, live)])))
        return row

    def _serving(self, address: Address, live: NomadJob | None) -> str:
        """Empty for a kind of job that serves nothing in any case."""
        entry = self._world.entries.get(address)
        shape = entry.latest.shape if entry else None
        if live:
            shape = live.shape
        if not shape or shape.is_one_shot or shape.is_parent:
            return ""
        return str(serving.look(self._world.cluster, address, entry if entry and entry.is_known else None, live))

    def _with_doubt(self, address: Address, row: JobReport) -> JobReport:
        """Warns of a one-shot job that this run has counted as done without evidence, and has not run since."""
        if not self._inventory or address not in self._adopted or address not in self._inventory.targets:
            return row
        entry = self._world.entries[address]
        if entry.latest.is_unproven and not entry.has_never_run:
            return row.with_problems(adoption.unproven(entry, self._inventory))
        return row

    def _earlier_commits(self) -> tuple[str, ...]:
        """Those whose receipts this run may have outdated. A job that was held or blocked leaves no attempt."""
        header = self._world.header
        entries = [self._before[address] for address in self._rows if address in self._before]
        tried = [entry.latest.commit for entry in entries if entry.attempt or self._kind != "deploy"]
        return tuple(filter(None, dict.fromkeys([header.commit if header else "", *tried])))
