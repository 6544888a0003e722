"""What the steps of a deploy share, and those whom it tells of its work."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

from msgspec import structs

from nomad_ci.config.settings import JobOptions
from nomad_ci.core.address import Address
from nomad_ci.core.once import computed_once
from nomad_ci.core.problems import Problem, cut_short
from nomad_ci.core.results import Result
from nomad_ci.deploy.watch import Watch
from nomad_ci.ledger import claims
from nomad_ci.ledger.entry import Entry, Record
from nomad_ci.ledger.event import event_of
from nomad_ci.nomad.job import JobData
from nomad_ci.plan.jobs import removals
from nomad_ci.plan.jobs.checking import JobChecks
from nomad_ci.plan.jobs.comparison import Comparison
from nomad_ci.plan.jobs.observe import JobObserver
from nomad_ci.plan.model import Change, Outcome, Plan
from nomad_ci.plan.world import ClusterWorld
from nomad_ci.render import scrubbing
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.target import JobTarget
from nomad_ci.secrecy import mask_line
from nomad_ci.secrecy.scrubber import Scrubber

_LONGEST_CAUSE = 500


class Progress(Protocol):
    """A display of a deploy as it goes."""

    def announce(self, text: str) -> None: ...
    def update(self, job: str, text: str) -> None: ...
    def finish(self, job: str, text: str) -> None: ...

    def task_log(self, job: str, task: str, lines: list[str]) -> None:
        """Logs can hold anything, so they go here and into no report."""


class Listener(Protocol):
    """Whoever makes a deploy's report. Changes that are carried out side by side may end at once."""

    def on_start(self, world: ClusterWorld) -> None: ...
    def on_plan(self, plan: Plan) -> None: ...
    def on_outcome(self, change: Change[Any], outcome: Outcome) -> None: ...

    def on_problems(self, *problems: Problem) -> None:
        """For those of no one change."""


class Applier(Protocol):
    """What each kind of change supplies to a deploy. One is made for each change, and its timeout runs from then."""

    def look_again(self, planned: Change[Any], *, is_blocked: bool) -> Change[Any]: ...

    def apply(self, change: Change[Any]) -> Outcome:
        """Records the intent, writes, and watches. Raises `Overtaken` to be asked to look again."""

    def finish(self, outcome: Outcome) -> Outcome:
        """The outcome as it may be shown."""


@dataclass(frozen=True)
class Context:
    """One deploy's world, plan and audience. `halt` is set when the run is ending."""

    world: ClusterWorld
    plan: Plan
    progress: Progress
    halt: threading.Event
    results: Mapping[Address, Result]

    @computed_once
    def observer(self) -> JobObserver:
        """It looks at the ledger as this run leaves it, not as the plan expected it to be."""
        world = self.world
        return JobObserver(world, Comparison(world.run, self.plan.inventory, world.entries, world.ancestry))

    @computed_once
    def checks(self) -> JobChecks:
        return JobChecks(self.world, self.plan)

    @computed_once
    def has_removals(self) -> bool:
        """Whether any job is yet to be stopped or released, by this run or a later one."""
        return bool(removals.find(self.world.run, self.plan.inventory, self.plan.entries))

    def take_claim(self, change: Change[Any]) -> None:
        if change.claim and not change.decision.is_shared:
            claims.take(self.world.cluster, change.claim, self.world.owner, change.commands)


class JobContext:
    """One job's part of a deploy. Its timeout runs from the moment that this is made.

    `rendered` is the job as git has it, if git does. `sent` are the versions that this run has offered to Nomad.
    """

    def __init__(self, context: Context, change: Change[Any], options: JobOptions) -> None:
        world, target = context.world, context.plan.inventory.targets.get(change.address)
        if isinstance(change.target, JobTarget):
            target = change.target
        self.ledger, self.cluster, self.progress = world.ledger, world.cluster, context.progress
        self.address, self.options, self.commands = change.address, options, change.commands
        self.rendered = Rendered(target, world.run.binary) if target else None
        self.sent: list[JobData] = []
        self.watch = Watch(self.cluster, self.address, options, self._tell, self._scrub, context.halt)
        self._run = world.run
        self._scrubbers: dict[int, Scrubber] = {}  # by the number of versions that it knows

    def record(self, entry: Entry) -> Entry:
        """Returns the entry as it is stored."""
        if entry != self.ledger.entries.get(self.address):
            self.ledger.record(entry)
        return self.ledger.entries[self.address]

    def note_in_history(
        self, entry: Entry, result: Result, record: Record | None = None, *, cause: str = ""
    ) -> list[Problem]:
        """`cause` must have been scrubbed."""
        event = event_of(record or entry.latest, result, self._run.actor)
        reason = self._run.options.reason.strip() if event.origin_index else ""
        event = structs.replace(event, reason=reason, cause=cut_short(mask_line(cause), _LONGEST_CAUSE))
        return self.ledger.history.note(entry, event)

    def finish(self, outcome: Outcome) -> Outcome:
        """The outcome with no secret in what Nomad said, and with what has been seen of the job."""
        problems = tuple(scrubbing.scrubbed_with(self._scrubber, outcome.problems))
        return replace(outcome, problems=problems, rendered=self.rendered, evidence=self.watch.last_seen)

    def _tell(self, state: str) -> None:
        self.progress.update(self.address.name, state)

    def _scrub(self, text: str) -> str:
        return self._scrubber()(text)

    def _scrubber(self) -> Scrubber:
        jobs = [*self.sent, *(job.data for job in self.watch.versions.values())]
        if len(jobs) not in self._scrubbers:
            entry = self.ledger.entries.get(self.address)
            public_values = entry.latest.release.values.values() if entry else ()
            jobs_and_real = [*jobs, *scrubbing.real_job(self.rendered)]
            self._scrubbers[len(jobs)] = scrubbing.scrubber(self.rendered, jobs_and_real, public_values)
        return self._scrubbers[len(jobs)]
