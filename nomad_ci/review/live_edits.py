"""The fields of a live job that someone has edited, with git's value for each, and the live one where that is safe."""

from typing import Any

from nomad_ci.config.settings import JobOptions
from nomad_ci.nomad import edits, labels
from nomad_ci.nomad.fields import Key
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan import drift, matching
from nomad_ci.render.renders import Render
from nomad_ci.render.secrecy import mask_labels
from nomad_ci.results import HIDDEN, DriftedField
from nomad_ci.review import compare
from nomad_ci.review.compare import Cell

_TEXT = "(text)"


def drifted_fields(
    ours: NomadJob | None, live: NomadJob, render: Render | None, options: JobOptions
) -> list[DriftedField]:
    """`ours` is the version that we deployed. Once Nomad has dropped that, the render alone must tell."""
    redacted = render.redacted_if_possible if render else None
    in_git = compare.table_of(redacted) if redacted else None
    if ours:
        keys = drift.edited_keys(ours, live, options)
    elif redacted and in_git:
        kept = drift.groups_with_kept_counts(live, options)
        fixed = edits.without_sizes(redacted.first, kept, resources_too=options.preserve_resources)
        keys = [key for key in matching.differences(fixed, live) if not (key in in_git and in_git[key].is_hidden)]
    else:
        keys = []
    jobspec = render.sources.public.text if render else b""
    values, fields = labels.settings_of(live.data), []
    for key in keys:
        block, name = (mask_labels(part, jobspec) for part in labels.split(key))
        may_be_secret = in_git is None or (key in in_git and in_git[key].is_hidden) or HIDDEN in block + name
        git_value = HIDDEN if in_git is None or HIDDEN in block + name else _git_value(key, in_git.get(key))
        fields.append(
            DriftedField(block, name, git_value, _live_value(key, values.get(key), may_be_secret=may_be_secret))
        )
    return fields


def _git_value(key: Key, cell: Cell | None) -> str | None:
    if cell and isinstance(cell.first, str) and "\n" in cell.first:
        return _TEXT
    return compare.show(key, cell)


def _live_value(key: Key, value: Any, *, may_be_secret: bool) -> str | None:
    """Anyone can have put anything in the cluster, so only what cannot be a secret is shown."""
    if value is None:
        return None
    is_plain_number = isinstance(value, bool | int | float) and not labels.is_free_form(key)
    if may_be_secret or not (is_plain_number or key[-2:] == ("config", "image")):
        return HIDDEN
    return compare.show(key, Cell(value, value))
