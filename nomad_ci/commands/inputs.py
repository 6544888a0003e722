"""What a run brings from outside the repository: variables, the cluster, and the names of its ledger."""

import os
import re
from collections.abc import Iterable, Mapping

from nomad_ci import disk, limits
from nomad_ci.commands import selection
from nomad_ci.github.event import Event
from nomad_ci.ledger.owner import Actor, Owner
from nomad_ci.ledger.store import Ledger
from nomad_ci.ledger.supplied import ENV_PREFIX
from nomad_ci.lock.model import DEFAULT_NAMESPACE, DEFAULT_REGION
from nomad_ci.lock.snapshot import Snapshot
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.connection import connect
from nomad_ci.plan import saved
from nomad_ci.plan.inventory import commands_for
from nomad_ci.plan.origin import Origin
from nomad_ci.plan.request import Request
from nomad_ci.plan.saved import SavedPlan
from nomad_ci.problems import failure, suggestion
from nomad_ci.regexes import lazy_regex
from nomad_ci.render.runtime import Override, Runtime

_LONGEST_NAME, _LONGEST_URL = 60, 300
_ASSIGNMENT = lazy_regex(r"(?:(?P<job>[^=]+):)?(?P<name>[^\W\d][\w-]*)=(?P<value>.*)", re.DOTALL)
_DROP = lazy_regex(r"(?:(?P<job>[^=]+):)?(?P<name>[^=:]+)")


def overrides(
    head: Snapshot, envs: list[str], assignments: Iterable[str], drops: Iterable[str] = ()
) -> tuple[Override, ...]:
    """In the order in which they apply: one for a single job outranks one for all."""
    parsed = [_override(head, envs, text, is_drop=True) for text in drops]
    parsed += [_override(head, envs, text, is_drop=False) for text in assignments]
    return tuple(sorted(parsed, key=lambda override: override.job is not None))


def _override(head: Snapshot, envs: list[str], text: str, *, is_drop: bool) -> Override:
    found = (_DROP if is_drop else _ASSIGNMENT).fullmatch(text)
    if not found:
        form = "--drop-var takes [JOB:]NAME" if is_drop else "--var takes [JOB:]NAME=VALUE"
        raise failure("usage", form, "For example: `--var web:image_tag=1.4.2`.")
    scope = _job_name(head, found["job"]) if found["job"] else None
    override = Override(scope, found["name"], None if is_drop else found["value"])
    jobs = [job for job in head.lock.jobs if job.env in envs]
    if any(map(override.applies_to, jobs)) or head.lock.unreadable:
        return override
    declared = {name for job in jobs if scope in (None, job.id, job.jobspec, job.key) for name in job.variables}
    who = f"`{found['job']}` declares no" if scope else "no job declares a"
    hint = f"{suggestion(override.name, declared)}Declare it, or drop the flag."
    raise failure("usage", f"{who} variable `{override.name}`", hint)


def _job_name(head: Snapshot, typed: str) -> str:
    known = {name for job in head.lock.everything for name in (job.id, job.jobspec, job.key)}
    if typed in known:
        return typed
    path = selection.from_root(head, typed)
    if path not in known:
        raise failure("usage", f"there is no job `{typed}`", f"{suggestion(typed, known)}See `nomad-ci list`.")
    return path


def runtime(given: tuple[Override, ...], cluster: Cluster | None) -> Runtime:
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


def open_cluster(environ: Mapping[str, str] = os.environ) -> Cluster:
    return Cluster(connect(environ), environ.get("NOMAD_REGION") or None)


def ledger_of(cluster: Cluster, head: Snapshot, env: str) -> Ledger:
    return Ledger(cluster.for_one_environment(), head.config.ledger_namespace(env), Owner(project_of(head), env))


def loaded_ledger(cluster: Cluster, request: Request) -> Ledger:
    ledger = ledger_of(cluster, request.head, request.env)
    request.load(ledger)
    return ledger


def project_of(head: Snapshot) -> str:
    repository = head.tree.repository
    if name := head.config.project or repository.origin_slug or repository.root_commit:
        return name
    hint = 'Add `project = "OWNER/NAME"` to nomad-ci.toml.'
    raise failure("config", "the project has no name, and there is no `origin` remote to take one from", hint)


def actor(head: Snapshot) -> Actor:
    environ = os.environ
    name = environ.get("GITHUB_TRIGGERING_ACTOR") or environ.get("GITHUB_ACTOR")
    if not name:
        identity = head.tree.repository.ask("var", "GIT_COMMITTER_IDENT") or ""
        name = identity.partition(" <")[0] or environ.get("USER") or Actor().name
    run_url = Event("", {}, environ).run_url if environ.get("GITHUB_RUN_ID") else ""
    return Actor(name[:_LONGEST_NAME], run_url[:_LONGEST_URL])


def saved_plan(path: str, head: Snapshot, env: str) -> SavedPlan:
    commands = commands_for(head.config, env)
    if not os.path.isfile(path):
        raise failure(
            "plan-file", "there is no such plan", f"Make it with {commands.line('plan', '--out', path)}.", path
        )
    if os.path.getsize(path) > limits.FILE_BYTES:
        raise failure(
            "limit", f"a plan has at most {limits.FILE_BYTES:,} bytes", "Name the file of a saved plan.", path
        )
    plan = saved.read(disk.read_if_present(path) or b"", path, commands)
    project = project_of(head)
    if plan.env != env or plan.project not in ("", project):
        theirs = f"`{plan.env}` of `{plan.project or project}`"
        message = f"the plan is for {theirs}, and this deploy is for `{env}` of `{project}`"
        raise failure("plan-file", message, "Pass the plan that was made for this environment.", path)
    return plan


def origin(head: Snapshot) -> Origin:
    repository = head.tree.repository
    return Origin(repository, head.tree.commit or repository.head or "")
