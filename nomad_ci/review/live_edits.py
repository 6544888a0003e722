"""The fields of a live job that someone has edited, with git's value for each, and the live one where that is safe."""

import contextlib
from collections.abc import Callable, Iterable

from nomad_ci.config.settings import JobOptions
from nomad_ci.ledger.entry import Entry
from nomad_ci.nomad import defaults, edits, labels
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.fields import Key
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.plan import drift, matching
from nomad_ci.problems import Failure, Problem, some_of, warning
from nomad_ci.render.redaction import Redacted
from nomad_ci.render.renders import Render
from nomad_ci.results import HIDDEN, DriftedField
from nomad_ci.review import showing
from nomad_ci.review.names import Names
from nomad_ci.review.showing import Table
from nomad_ci.secrecy import mask_labels

_TEXT = "(text)"
_MOST_FIELDS = 8

Edits = dict[Key, bool]  # each field that differs, and whether it is known to have been added by hand


def edited_keys(cluster: Cluster, entry: Entry, live: NomadJob, options: JobOptions) -> Edits | None:
    """None where Nomad has no version of ours to compare with."""
    ours = None if entry.latest.differed_at_adoption else drift.our_version(cluster, entry)
    if not ours:
        return None
    our_fields = labels.settings_of(ours.data)
    return {key: key not in our_fields for key in drift.edited_keys(ours, live, options)}


def edits_in(
    cluster: Cluster, entry: Entry, live: NomadJob, options: JobOptions, deployed: Callable[[], Render | None]
) -> Edits:
    """By Nomad's copy of our version, or else by the render that `deployed` gives."""
    keys = edited_keys(cluster, entry, live, options)
    return unlike_git(deployed(), live, options) if keys is None else keys


def unlike_git(render: Render | None, live: NomadJob, options: JobOptions) -> Edits:
    """For want of our own version. Without the job's secrets, the fields that they reach are left out."""
    redacted = render.redacted_if_possible if render else None
    if not render or not redacted:
        return {}
    first, second, steered = *redacted, render.redactor.steered_settings
    if not render.sources.lacking:
        with contextlib.suppress(Failure):
            first, second, steered = render.steady, render.real, set()
    unknown = {key for key, cell in showing.table_of(Redacted(first, second)).items() if cell.is_hidden}
    ours = NomadJob.of(edits.without_meta(live.data, options.preserve_meta))
    keys = matching.differences(drift.fixed_part(first, live, options), ours)
    return {key: False for key in keys if key not in unknown and not defaults.is_among(key, steered)}


def drifted_fields(keys: Edits, live: NomadJob, render: Render | None, jobspec: bytes) -> list[DriftedField]:
    redacted = render.redacted_if_possible if render else None
    in_git = showing.table_of(redacted) if redacted else None
    steered = render.redactor.steered_settings if render and redacted else set()
    values, fields = labels.settings_of(live.data), []
    names = Names(render, in_git or {}, keys) if render else None
    for key in keys:
        is_nameless = not render and labels.is_free_form(key) and not keys[key] and key[-1].encode() not in jobspec
        public_key = (*key[:-1], HIDDEN) if is_nameless else key
        block, name = (mask_labels(part, jobspec) for part in labels.split(names.of(key) if names else public_key))
        is_unknown = in_git is None or HIDDEN in block + name or defaults.is_among(key, steered)
        git_value = HIDDEN if in_git is None or is_unknown else _git_value(key, in_git)
        live_value = None
        if key in values:
            may_be_secret = in_git is None or is_unknown or (key in in_git and in_git[key].is_hidden)
            live_value = HIDDEN if may_be_secret else showing.show_live(key, values[key])
        fields.append(DriftedField(block, name, git_value, live_value))
    return fields


def _git_value(key: Key, in_git: Table) -> str | None:
    if key not in in_git:
        return defaults.show(key)
    cell = in_git[key]
    if isinstance(cell.first, str) and "\n" in cell.first:
        return _TEXT
    return showing.show(key, cell, cell.first)


def overwritten(keys: Edits, live: NomadJob, sent: JobData, render: Render | None, jobspec: bytes) -> Problem | None:
    """None if `sent` has each of the edits too. No keys means that it is not known what they were."""
    stored, wanted = labels.settings_of(live.data), labels.fields_of(sent)
    differing = [key for key in keys if stored.get(key) != wanted.get(key)]
    lost = {key: keys[key] for key in differing if key in wanted or not defaults.is_default(key, stored[key])}
    if keys and not lost:
        return None
    message = "this overwrites changes that were made in the cluster"
    if lost:
        message += f": {in_words(drifted_fields(lost, live, render, jobspec))}"
    return warning("drift", message, "To keep them, put them in the jobspec.")


def in_words(fields: Iterable[DriftedField]) -> str:
    def words(field: DriftedField) -> str:
        return f"`{field.label}`" if field.live in (None, HIDDEN) else f"`{field.label}` (live: `{field.live}`)"

    return some_of(map(words, fields), _MOST_FIELDS)
