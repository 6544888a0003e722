"""A plan as a value: what is to become of each job and resource, and why."""

import graphlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Literal, Protocol, Self, TypeVar

from nomad_ci.core import links
from nomad_ci.core.address import NOUNS, Address, key_of
from nomad_ci.core.hints import Commands
from nomad_ci.core.problems import Problem
from nomad_ci.core.results import Delta, Effect, FieldDiff, JobReport, Result, TextDiff, ValueChange
from nomad_ci.ledger.entry import Entries, Entry, Record
from nomad_ci.ledger.formats import Header
from nomad_ci.ledger.holds import HoldList
from nomad_ci.ledger.owner import Claim, Owner
from nomad_ci.nomad.health import Evidence
from nomad_ci.plan.inventory import Inventory
from nomad_ci.plan.run import Run
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.target import JobTarget

Action = Literal[
    "nothing",
    "adopt",  # record it as it is
    "resume",  # take up its last attempt
    "follow",  # Nomad already has this spec, so see how it is doing
    "submit",  # register a job or launch it; create a resource or update it
    "stop",
    "release",  # leave it as it is, and no longer manage it
    "hold",
    "block",  # something that it depends on has failed
    "fail",
]
_WAITING_RESULTS: dict[Action, Result] = {"hold": "held", "block": "blocked", "fail": "failed"}

Facts = TypeVar("Facts", covariant=True)


class Target(Protocol):
    """A job or resource as git wants it: a `JobTarget`, a `ResourceTarget` or a `FormerTarget`."""

    @property
    def address(self) -> Address: ...

    @property
    def node(self) -> Address:
        """Its place in a plan."""

    @property
    def key(self) -> str:
        """Where git defines it."""

    def report(self) -> JobReport:
        """The columns of its row that say what it is."""


@dataclass(frozen=True)
class FormerTarget:
    """A job or resource as the ledger remembers it, which HEAD need not have."""

    run: Run
    address: Address
    jobspec: str
    instance: str = ""

    @classmethod
    def of(cls, run: Run, entry: Entry) -> Self:
        return cls(run, entry.address, entry.jobspec, entry.instance)

    @property
    def node(self) -> Address:
        return self.address

    @property
    def key(self) -> str:
        return key_of(self.jobspec, self.instance)

    def report(self) -> JobReport:
        address, env = self.address, self.run.env
        row = JobReport(address.id, address.namespace, env, self.jobspec, instance=self.instance, kind=address.kind)
        if address.is_resource:
            return row
        return replace(row, url=links.job_page(self.run.head.config.ui_url(env), address))


@dataclass(frozen=True)
class Decision:
    """What to do with one job or resource. `problems` say why, where that is not what git asks for."""

    action: Action
    problems: tuple[Problem, ...] = ()
    holds_dependents: bool = True  # if it is held; they may be able to do with it as it is
    takes_claim: bool = False  # though it is held
    keeps_values: bool = False  # though it is held or blocked, its --var values wait with it

    # For a job.
    registers: bool = False
    restamps: bool = False
    launches: bool = False
    is_new_spec: bool = False
    purges: bool = False
    is_rolled_back: bool = False  # so git's version of it is held
    ends_pin: bool = False

    # For a resource.
    settings: tuple[str, ...] = ()  # those that a write would change
    is_shared: bool = False  # another environment of this project owns it


@dataclass(frozen=True)
class Change(Generic[Facts]):
    """What is to become of one job or resource. `facts` are what was observed, in the terms of its kind.

    `delta` and `because` compare it with its last attempt, and `wanted` is what the ledger is to record.
    """

    target: Target
    facts: Facts
    decision: Decision
    commands: Commands  # for hints
    entry: Entry | None = None
    delta: Delta = "none"
    because: tuple[str, ...] = ()
    fingerprint: str = ""  # of the version that its row is about
    wanted: Record = field(default_factory=Record)
    values: tuple[ValueChange, ...] = ()
    claim: Claim | None = None  # as it was read; a write that rests on it fails if it has moved on
    warnings: tuple[Problem, ...] = ()  # should it go ahead

    @property
    def address(self) -> Address:
        return self.target.address

    @property
    def job(self) -> JobTarget:
        """The target of a change to a job that HEAD has."""
        assert isinstance(self.target, JobTarget)
        return self.target

    @property
    def has_new_values(self) -> bool:
        """Whether this run gives, drops or promotes one of a job's --var values."""
        return isinstance(self.target, JobTarget) and self.target.has_new_values

    @property
    def action(self) -> Action:
        return self.decision.action

    @property
    def noun(self) -> str:
        return NOUNS[self.target.node.kind]

    @property
    def name(self) -> str:
        """What the messages of others call it."""
        return self.target.key if self.address.is_resource else self.address.id

    @property
    def waits(self) -> bool:
        return self.action in _WAITING_RESULTS

    def instead(self, action: Action, *problems: Problem, keeps_values: bool = False) -> Self:
        """The same change with another action, such as a hold."""
        settings, is_shared = self.decision.settings, self.decision.is_shared
        decision = Decision(action, problems, keeps_values=keeps_values, settings=settings, is_shared=is_shared)
        return replace(self, decision=decision)

    def with_warnings(self, *warnings: Problem) -> Self:
        return replace(self, warnings=(*warnings, *self.warnings))


@dataclass(frozen=True)
class Outcome:
    """How one change ended, or in a plan how it is expected to."""

    result: Result
    detail: str = ""
    problems: tuple[Problem, ...] = ()

    # In a plan.
    effect: Effect | None = None
    fields: tuple[FieldDiff, ...] = ()
    diffs: tuple[TextDiff, ...] = ()

    # In a deploy: what it has at hand of a job, which spares its row from reading that again.
    rendered: Rendered | None = None
    evidence: Evidence | None = None

    @classmethod
    def of_waiting(cls, change: Change[Any]) -> Self:
        return cls(_WAITING_RESULTS[change.action], problems=change.decision.problems)

    @property
    def has_errors(self) -> bool:
        return any(problem.severity == "error" for problem in self.problems)

    def with_problems(self, *problems: Problem) -> Self:
        return replace(self, problems=(*self.problems, *problems))


Reason = Literal[
    "unreadable", "not_named", "failed", "held", "awaits_promotion", "port_in_use", "port_not_freed", "fail_fast"
]


@dataclass(frozen=True)
class Blocker:
    """The jobs or resources that a change waits for, and why. A failure blocks it; anything else holds it."""

    reason: Reason
    names: tuple[str, ...]
    namespace: str = ""  # where it is a namespace that could not be made
    refused_values: bool = False  # so those that were given to its dependents must not go out without them

    @property
    def is_failure(self) -> bool:
        return self.reason not in ("held", "awaits_promotion")


@dataclass(frozen=True)
class Adoptee:
    """A job that becomes ours as it is."""

    entry: Entry
    claim: Claim
    former_ledger: tuple[str, Owner] | None = None  # the namespace and owner of the one that its entry comes from


@dataclass(frozen=True)
class LedgerUpdates:
    """What a deploy writes to the ledger before it touches any job, in this order."""

    settled: tuple[Entry, ...] = ()  # attempts that were cut short, as they turned out
    holds: HoldList = field(default_factory=HoldList)  # those that come along with adopted jobs
    adoptees: tuple[Adoptee, ...] = ()
    resources: tuple[Entry, ...] = ()  # those that a first deploy takes from its base
    header: Header = field(default_factory=Header)
    settings: tuple[Entry, ...] = ()  # paths, stop options and spent values, whether or not their job is deployed


@dataclass(frozen=True)
class Plan:
    """All that a run would do to one environment. Each mapping is by a target's `node`."""

    inventory: Inventory
    changes: Mapping[Address, Change[Any]]
    prerequisites: Mapping[Address, tuple[Address, ...]]  # for all that HEAD has, whether or not it changes
    blockers: Mapping[Address, Blocker] = field(default_factory=dict)  # what this run cannot deploy, and why
    port_holders: Mapping[Address, tuple[Address, ...]] = field(default_factory=dict)  # to be stopped just before it
    ledger_updates: LedgerUpdates = field(default_factory=LedgerUpdates)
    entries: Entries = field(default_factory=dict)  # of jobs, as they are once those updates are written

    @cached_property
    def left_behind(self) -> dict[str, list[Address]]:
        """By key, the entries that are no target's own, as is a renamed job's old one."""
        found: dict[str, list[Address]] = {}
        for address in sorted(self.entries.keys() - self.inventory.targets.keys()):
            found.setdefault(self.entries[address].key, []).append(address)
        return found

    @property
    def removals(self) -> list[Change[Any]]:
        """The changes for what the ledger has and HEAD does not."""
        return [change for node, change in self.changes.items() if node not in self.prerequisites]

    @cached_property
    def turns(self) -> dict[Address, int]:
        """When each change is carried out: those with a lower number go first, and equals side by side."""
        turns: dict[Address, int] = {}
        waiting = {node: others for node, others in self.prerequisites.items() if others}
        for node in graphlib.TopologicalSorter(waiting).static_order():
            after = [turns[other] + (2 if other in self.changes else 0) for other in waiting.get(node, ())]
            turns[node] = max(after, default=0)
        last = max(turns.values(), default=0) + 1
        for change in self.removals:
            turns[change.address] = last + 1 if change.address.is_resource else last
        for node, holders in self.port_holders.items():
            turns |= dict.fromkeys(holders, turns.get(node, 0) - 1)
        return turns
