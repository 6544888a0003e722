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
from nomad_ci.plan.inventory import Inventory
from nomad_ci.plan.request import Request
from nomad_ci.problems import Problem, some_of, warning
from nomad_ci.render.renders import Render
from nomad_ci.render.scrubbing import scrubbed
from nomad_ci.render.target import Target
from nomad_ci.results import FAILURES, JobReport, Outcome, Report
from nomad_ci.review import attributes, rows

_MOST_NAMES = 20


class Receipt:
    """What one deploy did to each job. Jobs that deploy side by side may add to it at once."""

    def __init__(self, request: Request, context: Context) -> None:
        self._request, self._cluster, self._progress = request, context.ledger.cluster, context.progress
        self._rows: dict[Address, JobReport] = {}
        self.problems: list[Problem] = []  # those of no one job
        self.first_failure: str | None = None

    def report(self) -> Report:
        jobs = tuple(sorted(self._rows.values(), key=lambda job: job.name))
        return Report("deploy", jobs, tuple(self.problems), env=self._request.env, commit=self._request.origin.commit)

    def add(self, address: Address, row: JobReport, outcome: Outcome, render: Render | None = None) -> None:
        if outcome.result in FAILURES and not self.first_failure:
            self.first_failure = address.id
        if outcome.result == "unchanged" and row.change == "none" and not outcome.problems:
            return  # it turned out to be settled and untouched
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

        order.side_by_side(
            add, [inventory.targets[entry.address] for entry in entries if entry.address in inventory.targets]
        )
        self.problems += _adoption_warnings(entries)


def _adoption_warnings(entries: Sequence[Entry]) -> Iterator[Problem]:
    different = [entry for entry in entries if entry.latest.differed_at_adoption]
    if different:
        message = f"adopted as they run, which is not as their jobspecs say: {_names(different)}"
        hint = "Their next change brings them in line. For all but batch jobs, so does `nomad-ci deploy --repair`."
        yield warning("drift", message, hint)
    skipped = [entry for entry in entries if entry.vars and entry.latest.is_one_shot]
    if skipped:
        message = f"adopted as done, and so not run with this run's --var: {_names(skipped)}"
        yield warning("not-running", message, "To run one, deploy it with --force.")
    dormant = [entry for entry in entries if entry.state == "dormant"]
    if dormant:
        hint = "Edits to them are held. Start them all with `nomad-ci deploy --repair`, or one with --force."
        yield warning("not-running", f"adopted, but not running: {_names(dormant)}", hint)


def _names(entries: list[Entry]) -> str:
    return some_of(sorted(entry.id for entry in entries), _MOST_NAMES)
