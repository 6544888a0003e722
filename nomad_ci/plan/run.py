"""One run of a command, for one environment."""

from collections.abc import Collection
from dataclasses import dataclass, field

from nomad_ci.core.hints import Commands
from nomad_ci.core.options import Options
from nomad_ci.ledger.owner import Actor
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.binary import Binary
from nomad_ci.plan.origin import Origin
from nomad_ci.plan.source import Source
from nomad_ci.render.runtime import Runtime


@dataclass(frozen=True)
class Run:
    """A commit, an environment, what was asked for, and by whom. `named` holds the keys that it is limited to."""

    workspace: Workspace
    head: Snapshot
    base: Snapshot | None
    env: str
    options: Options
    runtime: Runtime
    origin: Origin
    binary: Binary
    named: Collection[str] = ()
    actor: Actor = field(default_factory=Actor)
    source: Source | None = None  # for --from

    @property
    def commands(self) -> Commands:
        """The commands for hints about the whole environment."""
        return Commands.for_environment(self.env, self.head.config.envs)

    def covers(self, key: str) -> bool:
        return not self.named or key in self.named

    def options_for(self, key: str) -> Options:
        """A flag such as --repair applies only to what the run names."""
        return self.options if self.covers(key) else Options()

    @property
    def asks_for_more(self) -> bool:
        """Whether it wants something besides its commit, which a deploy of a later commit will not have done."""
        options = self.options
        switches = (options.retry, options.repair, options.adopt, options.allow_removals)
        return any((self.named, self.runtime.overrides, self.source, *switches))
