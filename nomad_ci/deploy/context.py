"""What the steps of a deploy share."""

import threading
from collections.abc import Callable, Sequence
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
from nomad_ci.problems import Problem
from nomad_ci.render.scrubbing import Scrubber, scrubbed_with
from nomad_ci.results import Result


@dataclass(frozen=True)
class Context:
    """One deploy's ledger and audience. `halt` is set when the run is ending."""

    ledger: Ledger
    progress: Progress
    halt: threading.Event
    actor: Actor


class JobContext:
    """One job's part of a deploy. Its timeout runs from the moment that this is made."""

    def __init__(
        self,
        context: Context,
        address: Address,
        options: JobOptions,
        commands: Commands,
        scrubber: Callable[[], Scrubber],
    ) -> None:
        self.ledger, self.cluster, self.progress = context.ledger, context.ledger.cluster, context.progress
        self.address, self.options, self.commands, self.scrubber = address, options, commands, scrubber
        self.watch = Watch(self.cluster, address, options, self._tell, context.halt)
        self._actor = context.actor

    def record(self, entry: Entry) -> Entry:
        """Returns the entry as it is stored."""
        if entry != self.ledger.entries.get(self.address):
            self.ledger.record(entry)
        return self.ledger.entries[self.address]

    def note_in_history(self, entry: Entry, result: Result, record: Record | None = None) -> list[Problem]:
        return self.ledger.history.note(entry, event_of(record or entry.latest, result, self._actor))

    def scrubbed(self, problems: Sequence[Problem]) -> tuple[Problem, ...]:
        return tuple(scrubbed_with(self.scrubber, problems))

    def _tell(self, state: str, quotes_nomad: bool) -> None:
        if quotes_nomad:
            state = self.scrubber()(state)
        self.progress.update(self.address.name, state)
