"""The options of the commands that use the cluster, from the command line or from the Action's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    """A command that lacks one of these runs with its default."""

    env: str | None = None
    jobs: Sequence[str] = ()
    base: str | None = None
    var: Sequence[str] = ()
    drop_var: Sequence[str] = ()
    force: bool = False
    retry: bool = False
    repair: bool = False
    adopt: bool = False
    allow_removals: bool = False
    allow_rollback: bool = False
    fail_fast: bool = False
    max_parallel: int = 10
    strict: bool = False
    out: str | None = None
    plan: str | None = None
    to: str | None = None
    reason: str = ""
    is_rerun: bool = False  # of a workflow
