"""What a plan, a deploy or a status is asked to do."""

from collections.abc import Collection
from dataclasses import dataclass, field

from nomad_ci.hints import Commands
from nomad_ci.ledger.owner import Actor
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.binary import Binary
from nomad_ci.plan.inventory import commands_for
from nomad_ci.render.runtime import Runtime


@dataclass(frozen=True)
class Switches:
    """The choices that let a deploy do more than it would by itself."""

    force: bool = False
    retry: bool = False
    repair: bool = False
    adopt: bool = False
    allow_removals: bool = False
    allow_rollback: bool = False
    is_rerun: bool = False  # of a workflow: it retries what failed, but not what may have succeeded
    rerun_if_dead: bool = False  # the job's own option


@dataclass(frozen=True)
class Origin:
    """The commit that is being deployed, and its repository as `owner/name@root commit`."""

    commit: str
    repository: str

    def is_foreign(self, recorded: str) -> bool:
        """Whether `recorded` names another repository. Either part may be unknown, and one in common is enough."""
        their_name, _, their_root = recorded.lower().rpartition("@")
        our_name, _, our_root = self.repository.lower().rpartition("@")
        pairs = [pair for pair in ((their_name, our_name), (their_root, our_root)) if all(pair)]
        return bool(pairs) and all(theirs != ours for theirs, ours in pairs)


@dataclass(frozen=True)
class Request:
    """One run for one environment. `named` limits it to some jobs, by key."""

    workspace: Workspace
    head: Snapshot
    base: Snapshot | None
    env: str
    runtime: Runtime
    origin: Origin
    binary: Binary
    switches: Switches
    named: Collection[str] = ()
    actor: Actor = field(default_factory=Actor)

    @property
    def commands(self) -> Commands:
        """For hints about the whole environment."""
        return commands_for(self.head.config, self.env)

    def covers(self, key: str) -> bool:
        return not self.named or key in self.named

    @property
    def asks_for_more(self) -> bool:
        """Whether it wants something besides its commit, which a deploy of a later commit will not have done."""
        switches = self.switches
        return bool(self.named or self.runtime.overrides) or switches.retry or switches.repair
