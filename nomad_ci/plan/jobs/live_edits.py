"""The fields of a live job that someone has edited, and the warning for a change that overwrites them."""

import contextlib
from collections.abc import Iterable

from nomad_ci.config.settings import JobOptions
from nomad_ci.core.problems import Failure, Problem, some_of, warning
from nomad_ci.core.results import HIDDEN, DriftedField
from nomad_ci.ledger.entry import Entry
from nomad_ci.nomad import defaults, edits, labels
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan.jobs import drift, matching
from nomad_ci.render import showing
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.safe_job import Edits, SafeJob
from nomad_ci.render.showing import Redacted

_MOST_FIELDS = 8


def since_deploy(cluster: Cluster, entry: Entry, live: NomadJob, options: JobOptions) -> Edits | None:
    """The edits, by Nomad's copy of our version. None where it has none."""
    ours = None if entry.latest.differed_at_adoption else drift.our_version(cluster, entry)
    if not ours:
        return None
    our_fields = labels.settings_of(ours.data)
    return {key: key not in our_fields for key in drift.edited_keys(ours, live, options)}


def unlike_git(rendered: Rendered | None, live: NomadJob, options: JobOptions) -> Edits:
    """The edits, for want of our own version. Without the job's secrets, the fields that they reach are left out."""
    if not rendered or not rendered.safe.redacted:
        return {}
    renders, conditional = rendered.safe.redacted, rendered.safe.conditional
    if rendered.has_inputs:
        with contextlib.suppress(Failure):
            renders, conditional = Redacted(rendered.deterministic, rendered.real), ()
    unknown = {key for key, cell in showing.table_of(renders).items() if cell.is_hidden}
    ours = NomadJob.of(edits.without_meta(live.data, options.preserve_meta))
    keys = matching.differences(drift.fixed_part(renders.first, live, options), ours)
    return {key: False for key in keys if key not in unknown and not defaults.is_among(key, conditional)}


def overwritten(edited: Edits, live: NomadJob, sent: NomadJob | None, view: SafeJob) -> list[Problem]:
    """The warning, unless `sent` has each of the edits too. No edits means that it is not known what they were."""
    stored = labels.settings_of(live.data)
    wanted = labels.fields_of(sent.data) if sent else {}
    differing = [key for key in edited if stored.get(key) != wanted.get(key)]
    lost = {key: edited[key] for key in differing if key in wanted or not defaults.is_default(key, stored[key])}
    if edited and not lost:
        return []
    message = "this overwrites changes that were made in the cluster"
    if lost:
        message += f": {in_words(view.drifted_fields(lost, live))}"
    return [warning("drift", message, "To keep them, put them in the jobspec.")]


def in_words(fields: Iterable[DriftedField]) -> str:
    def words(field: DriftedField) -> str:
        return f"`{field.label}`" if field.live in (None, HIDDEN) else f"`{field.label}` (live: `{field.live}`)"

    return some_of(map(words, fields), _MOST_FIELDS)
