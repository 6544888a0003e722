"""What a plan, a deploy or a status is asked to do."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nomad_ci.hints import Commands
from nomad_ci.ledger.owner import Actor
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.binary import Binary
from nomad_ci.plan.inventory import commands_for
from nomad_ci.plan.origin import Origin
from nomad_ci.render.runtime import Runtime

if TYPE_CHECKING:
    from nomad_ci.ledger.store import Ledger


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

    def load(self, ledger: "Ledger") -> None:
        """Reads a ledger, and refuses one that is another repository's."""
        ledger.load()
        if not self.switches.adopt:
            self.origin.refuse_if_anothers(ledger, self.commands)

    def covers(self, key: str) -> bool:
        return not self.named or key in self.named

    @property
    def asks_for_more(self) -> bool:
        """Whether it wants something besides its commit, which a deploy of a later commit will not have done."""
        switches = self.switches
        return bool(self.named or self.runtime.overrides) or switches.retry or switches.repair
