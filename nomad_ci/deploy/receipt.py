"""The report of a deploy, gathered as it goes."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nomad_ci import order
from nomad_ci.address import Address
from nomad_ci.deploy.context import Context
from nomad_ci.ledger.entry import Entry
from nomad_ci.lock.model import Unreadable
from nomad_ci.nomad.api import ClusterError
from nomad_ci.plan.inventory import Entries, Inventory
from nomad_ci.plan.request import Request
from nomad_ci.problems import Problem, some_of, warning
from nomad_ci.render.renders import Render
from nomad_ci.render.scrubbing import scrubbed
from nomad_ci.render.target import Target
from nomad_ci.results import FAILURES, JobReport, Outcome, Report, ReportKind, Result
from nomad_ci.review import attributes, rows

_MOST_NAMES = 20


class Receipt:
    """What one deploy did to each job. Jobs that deploy side by side may add to it at once."""

    def __init__(self, request: Request, context: Context, kind: ReportKind = "deploy") -> None:
        self._kind = kind
        self._request, self._cluster, self._progress = request, context.ledger.cluster, context.progress
        self._rows: dict[Address, JobReport] = {}
        self._adopted: set[Address] = set()
        self.problems: list[Problem] = []  # those of no one job
        self.first_failure: str | None = None

    def report(self) -> Report:
        jobs = tuple(sorted(self._rows.values(), key=lambda job: job.name))
        return Report(self._kind, jobs, tuple(self.problems), env=self._request.env, commit=self._request.origin.commit)

    @property
    def results(self) -> dict[Address, Result | None]:
        return {address: row.result for address, row in self._rows.items()}

    def add(self, address: Address, row: JobReport, outcome: Outcome, render: Render | None = None) -> None:
        if outcome.result in FAILURES and not self.first_failure:
            self.first_failure = address.id
        if outcome.result == "unchanged" and row.change == "none" and not outcome.problems:
            return  # it turned out to be settled and untouched
        if outcome.result == "adopted":
            self._adopted.add(address)
        found = attributes.blank(address.region)
        with contextlib.suppress(ClusterError):  # the outcome stands without them
            found = attributes.gather(self._cluster, address, self._cluster.job(address), render)
        self._progress.finish(row.name, outcome.result.replace("_", " "))
        problems = scrubbed(render, outcome.problems) if render else outcome.problems
        row = replace(row, result=outcome.result, detail=outcome.detail, attributes=found)
        self._rows[address] = row.with_problems(*problems)

    def add_unreadable(self, address: Address, item: Unreadable) -> None:
        blank = attributes.blank(self._request.runtime.region)
        self._rows[address] = replace(rows.for_unreadable(item), result="failed", attributes=blank)

    def add_adopted(self, entries: Sequence[Entry], inventory: Inventory) -> None:
        def add(target: Target) -> None:
            render = Render(target, self._request.binary)
            self.add(target.address, replace(target.report(), change="none"), Outcome("adopted"), render)

        targets = inventory.targets
        order.side_by_side(add, [targets[entry.address] for entry in entries if entry.address in targets])
        self.problems += _adoption_warnings(entries, inventory)

    def warn_of_unproven(self, entries: Entries, inventory: Inventory) -> None:
        """Names each one-shot job that this run has counted as done without evidence, and has not run since."""
        for address in sorted(self._adopted & inventory.targets.keys()):
            if entries[address].latest.is_unproven:
                force = inventory.commands(inventory.targets[address]).line("deploy", "--force")
                message = f"`{address.id}` was adopted as done, though Nomad does not show that it ran to its end"
                problem = warning("one-shot", message, f"If it has yet to run, use {force}.")
                self._rows[address] = self._rows[address].with_problems(problem)


def _adoption_warnings(entries: Sequence[Entry], inventory: Inventory) -> Iterator[Problem]:
    repair = inventory.commands().line("deploy", "--repair")
    different = [entry for entry in entries if entry.latest.differed_at_adoption]
    if different:
        message = f"adopted as they run, which is not as their jobspecs say: {_names(different)}"
        yield warning(
            "drift", message, f"Their next change brings them in line. For all but batch jobs, so does {repair}."
        )
    skipped = [
        entry for entry in entries if entry.vars and entry.latest.is_one_shot and entry.address in inventory.targets
    ]
    if skipped:
        message = f"adopted as done, and so not run with this run's --var: {_names(skipped)}"
        force = inventory.commands(inventory.targets[skipped[0].address]).line("deploy", "--force")
        yield warning("not-running", message, f"To run one, force it: {force}.")
    dormant = [entry for entry in entries if entry.state == "dormant"]
    if dormant:
        hint = f"Edits to them are held. Start them all with {repair}, or name one and add --force."
        yield warning("not-running", f"adopted, but not running: {_names(dormant)}", hint)


def _names(entries: list[Entry]) -> str:
    return some_of(sorted(entry.id for entry in entries), _MOST_NAMES)
