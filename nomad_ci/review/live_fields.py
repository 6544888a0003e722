"""A live job in the terms of a jobspec.

Nomad fills a stored job with defaults, so we start from a render, and take from the cluster only what differs.
"""

from collections.abc import Iterable

from nomad_ci.nomad import defaults, labels
from nomad_ci.nomad.fields import Fields, Key
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.nomad.scheduling import DiffNode
from nomad_ci.plan import matching


def corrected(rendered: Fields, live: NomadJob, keys: Iterable[Key], wanted: Fields) -> tuple[Fields, set[Key]]:
    """`rendered` with the live values at `keys`, and the fields that now have one. `wanted` is what will be sent."""
    stored, fields, taken = labels.settings_of(live.data), dict(rendered), set()
    for key in keys:
        as_written = _as_written(key, {**rendered, **wanted})
        if key in stored:
            fields[as_written] = stored[key]
            taken.add(as_written)
        else:
            fields.pop(as_written, None)
    for key in wanted.keys() - fields.keys():
        if stored.get(key) == wanted[key]:  # the jobspec now spells out what Nomad had filled in
            fields[key] = wanted[key]
    return fields, taken


def _as_written(key: Key, written: Fields) -> Key:
    """Nomad copies some blocks of a job into its groups, and some of a group into its tasks."""
    if len(key) < 3 or key[-2] not in defaults.INHERITED_BLOCKS or labels.is_free_form(key):
        return key
    outwards = [(*key[:depth], *key[-2:]) for depth in range(len(key) - 2, -1, -1)]
    return next((outer for outer in outwards if outer in written), key)


def unlike(sent: JobData, live: NomadJob, diff: DiffNode) -> list[Key]:
    """The fields in which the live job is not the one to be sent.

    One that only the live job has may be Nomad's own, so it counts only if the dry run shows it changing too.
    """
    ours, stored = labels.fields_of(sent), labels.settings_of(live.data)
    our_blocks = {key[:depth] for key in ours for depth in range(len(key) + 1)}
    changing = {_without_labels(key) for key in matching.changed_in_diff(diff)}

    def is_changing(key: Key) -> bool:
        lacking = [key[:depth] for depth in range(1, len(key) + 1) if key[:depth] not in our_blocks]
        return any(_without_labels(part) in changing for part in lacking)

    return list(dict.fromkeys([*matching.differences(sent, live), *filter(is_changing, stored)]))


def _without_labels(key: Key) -> tuple[str, str]:
    """Nomad's diff names groups and tasks, but no other block."""
    block, name = labels.split(key)
    if name.startswith(('group "', 'task "')):
        return block, name
    return block, defaults.bare_name(key)
