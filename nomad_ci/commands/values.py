"""The run-time values that a command is given, by its flags and its environment."""

import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from nomad_ci.commands import names
from nomad_ci.core.address import DEFAULT_NAMESPACE, DEFAULT_REGION
from nomad_ci.core.problems import failure, suggestion
from nomad_ci.ledger.supplied import ENV_PREFIX
from nomad_ci.lock.snapshot import Snapshot
from nomad_ci.render.runtime import Override, Runtime, require_text

if TYPE_CHECKING:
    from nomad_ci.nomad.cluster import Cluster

_ASSIGNMENT = re.compile(r"(?:(?P<job>[^=]+):)?(?P<name>[^\W\d][\w-]*)=(?P<value>.*)", re.DOTALL)
_DROP = re.compile(r"(?:(?P<job>[^=]+):)?(?P<name>[^=:]+)")


def overrides(
    head: Snapshot, envs: list[str], assignments: Iterable[str], drops: Iterable[str] = (), *, at_head: bool = True
) -> tuple[Override, ...]:
    """Each --var and --drop-var, in the order in which they apply: one for a single job outranks one for all.

    With `at_head`, it is HEAD that must declare them.
    """
    parsed = [*(_drop(head, text) for text in drops), *(_assignment(head, text) for text in assignments)]
    for override in parsed if at_head else ():
        require_declared(head, envs, override)
    return tuple(sorted(parsed, key=lambda override: override.job is not None))


def _assignment(head: Snapshot, text: str) -> Override:
    found = _ASSIGNMENT.fullmatch(text)
    if not found:
        raise failure("usage", "--var takes [JOB:]NAME=VALUE", "For example: `--var web:image_tag=1.4.2`.")
    require_text(text, f"the --var `{found['name']}`")
    return Override(names.as_in_lock(head, found["job"]) if found["job"] else None, found["name"], found["value"])


def _drop(head: Snapshot, text: str) -> Override:
    found = _DROP.fullmatch(text)
    if not found:
        raise failure("usage", "--drop-var takes [JOB:]NAME", "For example: `--drop-var web:image_tag`.")
    return Override(names.as_in_lock(head, found["job"]) if found["job"] else None, found["name"], None)


def require_declared(head: Snapshot, envs: list[str], override: Override) -> None:
    jobs = [job for job in head.lock.jobs if job.env in envs]
    if any(map(override.applies_to, jobs)) or head.lock.unreadable:
        return
    declared = {name for job in jobs if override.is_for(job) for name in job.variables}
    who = f"`{override.job}` declares no" if override.job else "no job declares a"
    hint = f"{suggestion(override.name, declared)}Declare it, or drop the flag."
    raise failure("usage", f"{who} variable `{override.name}`", hint)


def make_runtime(given: tuple[Override, ...], cluster: "Cluster | None") -> Runtime:
    region = os.environ.get("NOMAD_REGION") or DEFAULT_REGION
    namespace = os.environ.get("NOMAD_NAMESPACE", "")
    if namespace in ("", "*"):
        namespace = DEFAULT_NAMESPACE
    variables = {
        name.removeprefix(ENV_PREFIX): text for name, text in os.environ.items() if name.startswith(ENV_PREFIX)
    }
    if not cluster:
        return Runtime(region, namespace, given, variables)
    return Runtime(cluster.region, namespace, given, variables, lambda: cluster.own_region)
