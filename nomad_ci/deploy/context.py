"""What the steps of a deploy share."""

import threading
from dataclasses import dataclass

from nomad_ci.deploy.progress import Progress
from nomad_ci.deploy.watch import Watch
from nomad_ci.hints import Commands
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.store import Ledger
from nomad_ci.render.renders import Render
from nomad_ci.render.scrubbing import scrubber


@dataclass(frozen=True)
class Context:
    """One deploy's ledger and audience. `halt` is set when the run is ending."""

    ledger: Ledger
    progress: Progress
    halt: threading.Event


class JobContext:
    """One job's part of a deploy. Its timeout runs from the moment that this is made."""

    def __init__(self, context: Context, render: Render, commands: Commands) -> None:
        self.commands = commands
        self.ledger, self.cluster, self.progress = context.ledger, context.ledger.cluster, context.progress
        self.render, self.target = render, render.target
        self.address, self.options = render.target.address, render.target.options
        self.watch = Watch(self.cluster, self.address, self.options, self._tell, context.halt)

    def record(self, entry: Entry) -> Entry:
        """Returns the entry as it is stored."""
        if entry != self.ledger.entries.get(self.address):
            self.ledger.record(entry)
        return self.ledger.entries[self.address]

    def _tell(self, state: str, quotes_nomad: bool) -> None:
        if quotes_nomad:
            state = scrubber(self.render)(state)
        self.progress.update(self.address.name, state)
