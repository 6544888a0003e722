"""What the steps of a deploy share."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from nomad_ci.address import Address
from nomad_ci.config.settings import JobOptions
from nomad_ci.deploy.progress import Progress
from nomad_ci.deploy.watch import Watch
from nomad_ci.hints import Commands
from nomad_ci.ledger.entry import Entry, Record
from nomad_ci.ledger.event import event_of
from nomad_ci.ledger.owner import Actor
from nomad_ci.ledger.store import Ledger
from nomad_ci.nomad.job import JobData
from nomad_ci.problems import Failure, Problem
from nomad_ci.render import scrubbing
from nomad_ci.render.renders import Render
from nomad_ci.results import Outcome, Result
from nomad_ci.secrecy.scrubber import Scrubber


@dataclass(frozen=True)
class Context:
    """One deploy's ledger and audience. `halt` is set when the run is ending."""

    ledger: Ledger
    progress: Progress
    halt: threading.Event
    actor: Actor


class JobContext:
    """One job's part of a deploy. Its timeout runs from the moment that this is made.

    `render` is the job as HEAD has it, if HEAD does. `sent` are the versions that this run has offered to Nomad.
    """

    def __init__(
        self, context: Context, address: Address, options: JobOptions, commands: Commands, render: Render | None
    ) -> None:
        self.ledger, self.cluster, self.progress = context.ledger, context.ledger.cluster, context.progress
        self.address, self.options, self.commands = address, options, commands
        self.sent: list[JobData] = []
        self.watch = Watch(self.cluster, address, options, self._tell, self._scrub, context.halt)
        self._actor, self._render = context.actor, render
        self._scrubbers: dict[int, Scrubber] = {}  # by the number of versions that it knows

    def outcome_of(self, work: Callable[[], Outcome]) -> Outcome:
        """How some work on the job ended, with no secret in what Nomad said of it."""
        outcome = outcome_of(work)
        return outcome._replace(problems=tuple(scrubbing.scrubbed_with(self._scrubber, outcome.problems)))

    def record(self, entry: Entry) -> Entry:
        """Returns the entry as it is stored."""
        if entry != self.ledger.entries.get(self.address):
            self.ledger.record(entry)
        return self.ledger.entries[self.address]

    def note_in_history(self, entry: Entry, result: Result, record: Record | None = None) -> list[Problem]:
        return self.ledger.history.note(entry, event_of(record or entry.latest, result, self._actor))

    def _tell(self, state: str) -> None:
        self.progress.update(self.address.name, state)

    def _scrub(self, text: str) -> str:
        return self._scrubber()(text)

    def _scrubber(self) -> Scrubber:
        jobs = [*self.sent, *(job.data for job in self.watch.versions.values())]
        if len(jobs) not in self._scrubbers:
            entry = self.ledger.entries.get(self.address)
            public_values = entry.latest.vars.values() if entry else ()
            jobs_and_real = [*jobs, *scrubbing.real_job(self._render)]
            self._scrubbers[len(jobs)] = scrubbing.scrubber(self._render, jobs_and_real, public_values)
        return self._scrubbers[len(jobs)]


def outcome_of(work: Callable[[], Outcome]) -> Outcome:
    """How some work ended. One job's failure is its outcome, but the loss of the lease ends the run."""
    try:
        return work()
    except Failure as error:
        code = error.problems[0].code
        if code == "lease":
            raise
        return Outcome("timed_out" if code == "timed-out" else "failed", problems=error.problems)
