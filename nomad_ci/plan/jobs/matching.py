"""Whether a live job is the one that we have rendered.

Nomad fills a stored job with defaults, so we rely on its dry run, and look for ourselves where that is blind.
"""

import copy
import re
from collections.abc import Iterator

from nomad_ci.nomad import labels
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.fields import Fields, Key
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.nomad.labels import NAMING
from nomad_ci.nomad.scheduling import DiffNode
from nomad_ci.plan.jobs import submission
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.scrubbing import scrubbed

_BLIND_SPOTS = re.compile(r"meta\.|spread|migrate\.|update\.stagger|service.*tags$|.*\(order\)")
_NEVER_ADDED_BY_NOMAD = re.compile(r"meta\.|env\.|config\.|spread")
_SPREAD_WEIGHT = re.compile(r"spread(\[\d+\])?\.weight")
_DEFAULT_SPREAD_WEIGHT = 50


def matches_live(cluster: Cluster, rendered: Rendered, live: NomadJob) -> bool:
    if rendered.job.shape != live.shape or live.is_stopped:
        return False
    target = rendered.target
    job = submission.prepare(submission.with_live_randomness(rendered.real, rendered.deterministic, live), target, live)
    try:
        dry_run = cluster.dry_run(target.address, job, policy_override=target.options.policy_override)
    except ClusterError as error:
        if error.is_refusal and error.problem.code == "nomad-refused":
            return False  # an invalid job is not the one that runs
        [problem] = scrubbed(rendered, [error.problem], job)
        raise ClusterError(problem, is_refusal=error.is_refusal) from None
    if any(_BLIND_SPOTS.match(labels.name_of(key)) for key in differences(job, live)):
        return False
    return dry_run.diff.is_unchanged or _is_only_scaling_noise(dry_run.diff, rendered.job)


def _is_only_scaling_noise(diff: DiffNode, job: NomadJob) -> bool:
    """A group with a `scaling` block always shows as edited, with no field changed."""
    touched = [group for group in diff.groups if not group.is_unchanged]
    if not touched or any(changed_in_diff(diff)):
        return False
    scaled = {group.name for group in job.groups if group.scaling}
    return all(
        group.name in scaled and group.is_edited and all(task.is_unchanged for task in group.tasks) for group in touched
    )


def differences(rendered: JobData, live: NomadJob) -> list[Key]:
    """Fields that the jobspec sets to another value, and those that only the live job has and Nomad never adds."""
    ours, theirs = labels.fields_of(rendered), labels.settings_of(_without_injected(live.data, rendered))
    changed = [key for key, value in ours.items() if _is_changed(key, value, theirs)]
    return changed + [key for key, value in theirs.items() if key not in ours and _was_written(key, value)]


def _without_injected(live: JobData, rendered: JobData) -> JobData:
    """Leaves out the Connect tasks and the identities that a server adds. Its dry run adds and compares those too."""
    live = copy.deepcopy(live)
    our_groups = _by_name(rendered.get("TaskGroups"))
    for name, group in _by_name(live.get("TaskGroups")).items():
        our_tasks = _by_name(our_groups.get(name, {}).get("Tasks"))
        tasks = group.get("Tasks") or []
        group["Tasks"] = [task for task in tasks if task["Name"] in our_tasks or not _is_envoy(task)]
        for task in group["Tasks"]:
            our_identities = _by_name(our_tasks.get(task["Name"], {}).get("Identities"))
            task["Identities"] = [
                identity
                for identity in task.get("Identities") or []
                if identity["Name"] in our_identities or not identity["Name"].startswith(("consul_", "vault_"))
            ]
    return live


def _by_name(blocks: list[JobData] | None) -> dict[str, JobData]:
    return {block.get("Name", ""): block for block in blocks or []}


def _is_envoy(task: JobData) -> bool:
    kind: str = task.get("Kind") or ""
    return kind.startswith(("connect-proxy:", "connect-ingress:", "connect-terminating:", "connect-mesh:"))


def _is_changed(key: Key, value: object, stored: Fields) -> bool:
    if key[-1] == "change_signal" and not labels.is_free_form(key):
        return str(value).upper() != str(stored.get(key)).upper()
    if value in (stored.get(key), NAMING.empty_block):
        return False
    return _is_stored_as_written(key, value, stored)


def _was_written(key: Key, value: object) -> bool:
    """Whether a field of the live job must have come from its jobspec."""
    name = labels.name_of(key)
    if _SPREAD_WEIGHT.fullmatch(name):
        return value != _DEFAULT_SPREAD_WEIGHT
    return _NEVER_ADDED_BY_NOMAD.match(name) is not None


def _is_stored_as_written(key: Key, value: object, stored: Fields) -> bool:
    if key[0] in ("update", "migrate", "reschedule"):  # these are moved into the groups
        return False
    if not value and key not in stored and not labels.is_free_form(key):
        return False
    if not any(part.startswith("service") for part in key):
        return True
    # The names and tags of services are interpolated, so a block may be stored under another label.
    return "${" not in str(value) and any(other[:-1] == key[:-1] for other in stored)


def changed_in_diff(diff: DiffNode, path: Key = ()) -> Iterator[Key]:
    """The names of what Nomad's own diff shows as changed."""
    for field in diff.fields:
        if not field.is_unchanged:
            yield (*path, _field_name(field.name))
    blocks = [(NAMING.field(block.name), block) for block in diff.objects]
    blocks += [(NAMING.block("group", group.name), group) for group in diff.groups]
    blocks += [(NAMING.block("task", task.name), task) for task in diff.tasks]
    for name, block in blocks:
        if block.is_edited:
            yield from changed_in_diff(block, (*path, name))
        elif not block.is_unchanged:
            yield (*path, name)


def _field_name(name: str) -> str:
    if found := re.fullmatch(r"(Env|Meta)\[(.*)\]", name):
        return f"{found[1].lower()}.{found[2]}"
    return NAMING.field(name)
