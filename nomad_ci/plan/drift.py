"""Whether a live job is what we deployed, and whether it is what we have rendered.

Nomad fills a stored job with defaults, so it can be compared exactly only with another stored job. Against a rendered
one we rely on Nomad's plan, and look for ourselves where that is blind.
"""

import re
from collections.abc import Iterator

from nomad_ci.config.settings import JobOptions
from nomad_ci.digests import digest
from nomad_ci.ledger.entry import Entry
from nomad_ci.nomad import fields, specs
from nomad_ci.nomad.api import Cluster, Data
from nomad_ci.nomad.binary import JobData
from nomad_ci.nomad.fields import Fields, Key
from nomad_ci.render.secrecy import mask_labels

ADOPTED_DIFFERENT = {"spec": "differs"}

_BOOKKEEPING = {
    "status", "status_description", "stable", "version", "submit_time", "create_index", "modify_index",
    "job_modify_index", "nomad_token_id", "stop", "version_tag", "consul_token", "vault_token",
}  # fmt: skip
_SCALING_BOOKKEEPING = {"id", "create_index", "modify_index", "target", "namespace"}


def stored_fields(job: JobData) -> Fields:
    def is_setting(key: Key) -> bool:
        in_scaling = next((key[at + 1 :] for at, part in enumerate(key) if part.startswith("scaling")), ())
        return key[0] not in _BOOKKEEPING and not (in_scaling and in_scaling[0] in _SCALING_BOOKKEEPING)

    return {key: value for key, value in fields.flatten(job).items() if is_setting(key)}


def preserved_groups(job: JobData, options: JobOptions) -> list[Data]:
    choice = options.preserve_counts
    if isinstance(choice, tuple):
        return [group for group in specs.groups(job) if group["Name"] in choice]
    return [group for group in specs.groups(job) if choice or (choice is None and group.get("Scaling"))]


def _part(key: Key) -> str:
    """Counts and resources are digested apart, since the options may let them move."""
    if len(key) == 2 and key[1] == "count":
        return f"count {key[0]}"
    return "resources" if key[2:3] == ("resources",) else "spec"


def live_digests(job: JobData) -> dict[str, str]:
    parts: dict[str, list[object]] = {}
    for key, value in sorted(stored_fields(job).items()):
        parts.setdefault(_part(key), []).append([key, value])
    return {name: digest(members, 12) for name, members in parts.items()}


def _free_parts(job: JobData, options: JobOptions) -> set[str]:
    counts = (f"count {fields.title('group', group['Name'])}" for group in preserved_groups(job, options))
    return {*counts, *["resources"] * options.preserve_resources}


def is_drifted(entry: Entry | None, live: JobData, options: JobOptions) -> bool:
    if not entry or not entry.live:
        return False
    if live["JobModifyIndex"] == entry.index and entry.live != ADOPTED_DIFFERENT:
        return False
    now = live_digests(live)
    return any(now.get(name) != entry.live.get(name) for name in {*now, *entry.live} - _free_parts(live, options))


def edited_fields(cluster: Cluster, entry: Entry, live: JobData, options: JobOptions, jobspec: bytes) -> list[str]:
    """Empty when Nomad no longer has our version to compare with."""
    ours = next((job for job in cluster.versions(entry.address) if job["JobModifyIndex"] == entry.index), live)
    before, after, free = stored_fields(ours), stored_fields(live), _free_parts(live, options)
    edited = [key for key in before | after if before.get(key) != after.get(key) and _part(key) not in free]
    return [mask_labels(fields.label(key), jobspec) for key in edited]


def matches(rendered: JobData, live: JobData, plan: Data) -> bool:
    """`plan` is Nomad's plan for `rendered`."""
    if any(map(_is_blind_spot, differences(rendered, live))):
        return False
    diff = plan["Diff"]
    if diff["Type"] == "None":
        return True
    # A group with a scaling block always shows as edited, with no field changed.
    scaled = {group["Name"] for group in specs.groups(rendered) if group.get("Scaling")}
    edited = [group for group in diff.get("TaskGroups") or () if group["Type"] != "None"]
    return (
        bool(edited)
        and not any(changed_in_plan(diff))
        and all(group["Name"] in scaled and group["Type"] == "Edited" for group in edited)
        and all(task["Type"] == "None" for group in edited for task in group.get("Tasks") or ())
    )


def _is_blind_spot(key: Key) -> bool:
    name = fields.split(key)[1]
    return re.match(r"meta\.|spread|migrate\.|update\.stagger|service.*tags$|.*\(order\)", name) is not None


def differences(rendered: JobData, live: JobData) -> list[Key]:
    """Fields that the jobspec sets to another value, and those that only the live job has and Nomad never adds."""
    ours, theirs = fields.flatten(rendered), stored_fields(live)
    changed = [
        key
        for key, value in ours.items()
        if value != theirs.get(key) and value != fields.PRESENT and _is_stored_as_written(key, value, theirs)
    ]
    never_added = re.compile(r"meta\.|env\.|config\.|spread")
    return changed + [key for key in theirs if key not in ours and never_added.match(fields.split(key)[1])]


def _is_stored_as_written(key: Key, value: object, stored: Fields) -> bool:
    # Job-level defaults are moved into the groups, and names and tags of services are interpolated.
    if key[0] in ("update", "migrate", "reschedule") or not (value or key in stored or fields.is_free_form(key)):
        return False
    if any(part.startswith("service") for part in key):
        return "${" not in str(value) and (key in stored or any(other[:-1] == key[:-1] for other in stored))
    return True


def changed_in_plan(diff: Data, path: Key = ()) -> Iterator[Key]:
    """The names, never the values, of what Nomad's own diff shows as changed."""
    for field in diff.get("Fields") or ():
        if field["Type"] != "None":
            yield (*path, _plan_name(field["Name"]))
    for kind, word in (("Objects", ""), ("TaskGroups", "group"), ("Tasks", "task")):
        for inner in diff.get(kind) or ():
            name = fields.title(word, inner["Name"]) if word else fields.jobspec_name(inner["Name"])
            if inner["Type"] == "Edited":
                yield from changed_in_plan(inner, (*path, name))
            elif inner["Type"] != "None":
                yield (*path, name)


def _plan_name(name: str) -> str:
    found = re.fullmatch(r"(Env|Meta)\[(.*)\]", name)
    return f"{found[1].lower()}.{found[2]}" if found else fields.jobspec_name(name)
