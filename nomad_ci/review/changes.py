"""The changes to show for one job: between two renders where they can be had, and from less where they cannot."""

import json
from dataclasses import replace

from nomad_ci.nomad import fields, specs
from nomad_ci.nomad.api import Data
from nomad_ci.nomad.binary import JobData
from nomad_ci.plan import drift
from nomad_ci.problems import Failure
from nomad_ci.render.rendering import Rendering, Unshowable
from nomad_ci.render.secrecy import mask_labels
from nomad_ci.results import HIDDEN, FieldDiff
from nomad_ci.review import compare
from nomad_ci.review.compare import Changes


def between(old: Rendering, new: Rendering, old_spec: str = "") -> Changes | None:
    """None if either side cannot be rendered without its secrets, or at all. `old_spec` is the old side's digest."""
    try:
        guess = _old_by_substitution(old, new, old_spec)
        before, after = compare.cells((guess, guess) if guess else old.shown), compare.cells(new.shown)
    except (Unshowable, Failure):
        return None
    return compare.compare(before, after, {**old.public_sources.files, **new.public_sources.files})


def _old_by_substitution(old: Rendering, new: Rendering, old_spec: str) -> JobData | None:
    """Saves a run of the binary in the commonest case: files that are templates, whole. The digest proves the guess."""
    before, after = old.public_sources, new.public_sources
    if not old_spec or old.has_hidden_values or new.has_hidden_values or before.text != after.text:
        return None
    texts = {
        after.files[path].decode(errors="replace"): before.files[path]
        for path in before.files.keys() & after.files.keys()
    }
    guess: JobData = json.loads(json.dumps(new.steady))
    for template in (template for _, task in specs.tasks(guess) for template in task.get("Templates") or ()):
        if template["EmbeddedTmpl"] in texts:
            template["EmbeddedTmpl"] = texts[template["EmbeddedTmpl"]].decode(errors="replace")
    return guess if specs.spec_digest(guess, new.binary.version) == old_spec else None


def secret_fields_agree(old: Rendering, new: Rendering) -> bool:
    try:
        sides = [compare.cells(side.shown).items() for side in (old, new)]
    except (Unshowable, Failure):
        return False
    before, after = ({key: cell for key, cell in side if cell.first != cell.second} for side in sides)
    return before == after


def may_differ_unseen(old: Rendering, new: Rendering) -> bool:
    """For two sides that show no change. A placeholder can come through an edit that would alter the real value."""
    unplaced = [[job | {"Region": None, "Namespace": None} for job in side.shown] for side in (old, new)]
    return unplaced[0] != unplaced[1] or (new.has_hidden_values and old.essence != new.essence)


def in_files(old: Rendering, new: Rendering) -> Changes:
    """Line diffs of the committed plain files themselves."""
    before, after = _plain_files(old), _plain_files(new)
    changed = [path for path in sorted(before | after) if before.get(path) != after.get(path)]
    return Changes(
        diffs=tuple(compare.file_diff(path, before.get(path, b""), after.get(path, b"")) for path in changed)
    )


def _plain_files(rendering: Rendering) -> dict[str, bytes]:
    try:
        sources = rendering.public_sources
    except Failure:
        return {}
    return {sources.jobspec: sources.text, **dict(sources.var_files), **sources.files}


def from_live(new: Rendering, sent: JobData, live: JobData, plan: Data) -> Changes:
    """With no commit to compare with, the old side is the cluster's, and so is hidden."""
    try:
        shown = compare.cells(new.shown)
    except Unshowable:
        shown = {}
    ours, theirs = fields.flatten(sent), drift.stored_fields(live)
    found = []
    for key in drift.differences(sent, live):
        value = compare.show(key, shown.get(key)) if key in shown or key not in ours else HIDDEN
        is_text = key[-1] == "data" or "\n" in str(ours.get(key))
        change = FieldDiff(*fields.split(key), HIDDEN if key in theirs else None, value)
        found.append(replace(change, new="(new text)") if is_text and key in ours else change)
    named = (FieldDiff(*fields.split(key), HIDDEN, "(changed)") for key in drift.changed_in_plan(plan["Diff"]))
    public = new.public_sources.text
    listed = found or dict.fromkeys(named)
    return Changes(
        tuple(
            replace(item, block=mask_labels(item.block, public), name=mask_labels(item.name, public)) for item in listed
        )
    )
