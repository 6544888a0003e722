"""The Nomad Variables that a job's tasks read: whether they exist, have the keys, and may be read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from nomad_ci.checks import templates
from nomad_ci.checks.model import Field, Finding, Task, tasks_of
from nomad_ci.core.address import Address
from nomad_ci.core.problems import Code, Severity, suggestion
from nomad_ci.core.results import HIDDEN
from nomad_ci.nomad.api import Place
from nomad_ci.nomad.catalog import Catalog, VariableState
from nomad_ci.nomad.job import JobData
from nomad_ci.resources import acl_rules
from nomad_ci.resources.fields import Data

_JOBS = "nomad/jobs"


@dataclass(frozen=True)
class _Use:
    """One place where a task reads a Variable. `is_certain` if it cannot start without."""

    task: Task
    namespace: str
    path: str
    field: Field
    text: str
    offset: int = 0
    is_certain: bool = True
    is_optional: bool = False
    keys: tuple[tuple[str, int], ...] = ()

    def finding(self, code: Code, message: str, hint: str, severity: Severity = "warning") -> Finding:
        return Finding(code, message, hint, self.field, severity, self.text, self.offset)


@dataclass(frozen=True)
class VariableCheck:
    """The check for one job. `policies_in_git` are those that the deploy writes before it.

    With `follows_others`, a job that goes before it may be what makes the Variables.
    """

    catalog: Catalog
    address: Address
    policies_in_git: Callable[[], Sequence[Data]]
    follows_others: bool

    def __call__(self, job: JobData) -> Iterator[Finding]:
        states: dict[tuple[str, str], VariableState | None] = {}
        for use in _uses(job, self.address.namespace):
            if (use.namespace, use.path) not in states:
                place = Place(self.address.region, use.namespace)
                states[use.namespace, use.path] = self.catalog.variable(place, use.path)
            state = states[use.namespace, use.path]
            if state and not state.exists and not use.is_optional:
                yield self._missing(use, state)
            elif forbidden := self._forbidden(use):
                yield forbidden
            elif state and state.keys is not None:
                yield from _missing_keys(use, state.keys)

    def _missing(self, use: _Use, state: VariableState) -> Finding:
        starts_later = any(use.task.job.get(name) for name in ("Periodic", "ParameterizedJob"))
        may_be_made_in_time = any((self.follows_others, starts_later, _may_follow_a_writer(use.task)))
        is_certain = state.is_certain and use.is_certain and not may_be_made_in_time
        absence = "does not exist" if state.is_certain else "does not seem to exist"
        message = f"the Variable `{use.path}` {absence} in `{use.namespace}`, so the task would wait for it for ever"
        hint = f"{suggestion(use.path, state.nearby)}Create it first."
        return use.finding("missing-variable", message, hint, "error" if is_certain else "warning")

    def _forbidden(self, use: _Use) -> Finding | None:
        own = _own_paths(self.address.id, use.task)
        if (use.namespace == self.address.namespace and use.path in own) or HIDDEN in own[-1]:
            return None
        if not self.catalog.has_acls(self.address.region):
            return None
        in_git, in_cluster = self.policies_in_git(), self.catalog.policies(self.address.region)
        by_name = {policy["Name"]: policy for policy in (*(in_cluster or ()), *in_git)}
        bound = [policy for policy in by_name.values() if self._is_bound(policy, use.task)]
        if any(acl_rules.may_read_variable(policy["Rules"], use.namespace, use.path) for policy in bound):
            return None
        hint = f"{suggestion(use.path, own)}Keep it at `{own[1]}`, or bind a policy that grants it to this job."
        if in_cluster is not None:
            message = f"no policy lets this task read the Variable `{use.path}`, so it would never start"
            return use.finding("variable-access", message, hint, "error" if use.is_certain else "warning")
        if in_git or use.path.startswith(f"{_JOBS}/"):  # otherwise all that is known is that we may not look
            message = f"the Variable `{use.path}` is not this task's own, and no policy in git lets it read that"
            return use.finding("variable-access", message, f"Without one in the cluster, it never starts. {hint}")
        return None

    def _is_bound(self, policy: Data, task: Task) -> bool:
        workload = policy.get("JobACL") or {}
        ours = {"JobID": self.address.id, "Group": task.group["Name"], "Task": task.data["Name"]}
        is_ours = all(workload.get(part) in (None, "", name) for part, name in ours.items())
        return is_ours and workload.get("Namespace") == self.address.namespace


def _may_follow_a_writer(task: Task) -> bool:
    """Whether another task of the job may write a Variable before this one starts, or while it waits."""
    if (task.data.get("Lifecycle") or {}).get("Hook") in ("poststart", "poststop"):
        return True
    for other in tasks_of(task.job):
        if other.data is task.data:
            continue
        identity = other.data.get("Identity") or {}
        if identity.get("Env") or identity.get("File"):  # which gives it a token for Nomad's API
            return True
        if other.group is task.group and other.data.get("Lifecycle"):
            return True
    return False


def _own_paths(job_id: str, task: Task) -> list[str]:
    """Those that Nomad lets a task read without a policy."""
    parts = [_JOBS, job_id, task.group["Name"], task.data["Name"]]
    return ["/".join(parts[:length]) for length in range(1, len(parts) + 1)]


def _missing_keys(use: _Use, keys: frozenset[str]) -> Iterator[Finding]:
    for key, offset in use.keys:
        if key not in keys:
            message = f"the Variable `{use.path}` has no key `{key}`, so the task would not get that value"
            finding = use.finding("variable-key", message, f"{suggestion(key, keys)}Add it to the Variable first.")
            yield replace(finding, offset=offset)


def _uses(job: JobData, namespace: str) -> Iterator[_Use]:
    for task in tasks_of(job):
        for use in (*_in_templates(task, namespace), *_in_secret_blocks(task, namespace)):
            name = use.path + use.namespace
            if HIDDEN in name or "${" in name:
                continue
            starts_nothing = task.group.get("Count") == 0
            yield replace(use, is_certain=False) if starts_nothing else use


def _in_templates(task: Task, own_namespace: str) -> Iterator[_Use]:
    for field, template in task.templates:
        reads = templates.reads(template)
        tested = {read.argument for read in reads if read.function == "nomadVarExists"}
        for read in reads:
            path, _, place = read.argument.partition("@")
            if read.function != "nomadVar" or "." in place:  # which names a region too
                continue
            is_optional, text = read.argument in tested, template["EmbeddedTmpl"]
            use = _Use(task, place or own_namespace, path.strip("/"), (*field, "data"), text, read.offset)
            yield replace(use, is_certain=read.is_certain, is_optional=is_optional, keys=read.keys)


def _in_secret_blocks(task: Task, own_namespace: str) -> Iterator[_Use]:
    for secret in task.data.get("Secrets") or ():
        if secret.get("Provider") == "nomad" and secret.get("Path"):
            namespace = str((secret.get("Config") or {}).get("namespace") or own_namespace)
            field = (*task.field, "secret", secret["Name"], "path")
            yield _Use(task, namespace, secret["Path"].strip("/"), field, secret["Path"])
