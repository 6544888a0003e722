"""The differences to show for one job: between two renders where they can be had, and from less where they cannot."""

from nomad_ci.ledger import digests
from nomad_ci.ledger.entry import SpecDigest
from nomad_ci.nomad import edits, labels
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.nomad.scheduling import DiffNode
from nomad_ci.plan import matching
from nomad_ci.problems import Failure
from nomad_ci.render.redaction import Redacted
from nomad_ci.render.renders import Render
from nomad_ci.render.secrecy import mask_labels
from nomad_ci.results import HIDDEN, FieldDiff
from nomad_ci.review import compare, line_diff
from nomad_ci.review.compare import Differences


def between(old: Render, new: Render, old_spec: SpecDigest | None) -> Differences | None:
    """None if either side cannot be rendered without its secrets, or at all. `old_spec` is the old side's digest."""
    if old.has_inputs_of(new):
        return Differences()
    try:
        before = _old_by_substitution(old, new, old_spec) or old.redacted
        if not before or not new.redacted:
            return None
    except Failure:
        return None
    files = {**old.sources.public.files, **new.sources.public.files}
    return compare.compare(compare.table_of(before), compare.table_of(new.redacted), files)


def _old_by_substitution(old: Render, new: Render, old_spec: SpecDigest | None) -> Redacted | None:
    """Saves a run of the binary in the commonest case: files that are templates, whole. The digest proves the guess."""
    before, after = old.sources.public, new.sources.public
    if not old_spec or old.sources.has_hidden_values or new.sources.has_hidden_values or before.text != after.text:
        return None
    old_texts = {
        after.files[path].decode(errors="replace"): before.files[path].decode(errors="replace")
        for path in before.files.keys() & after.files.keys()
    }
    guess = edits.with_template_texts(new.steady, old_texts)
    if digests.spec_digest(guess, new.binary.version) != old_spec:
        return None
    return Redacted(guess, guess)


def hidden_fields_agree(old: Render, new: Render) -> bool:
    if not old.redacted_if_possible or not new.redacted_if_possible:
        return False
    return _hidden_fields(old.redacted_if_possible) == _hidden_fields(new.redacted_if_possible)


def _hidden_fields(redacted: Redacted) -> compare.Table:
    return {key: cell for key, cell in compare.table_of(redacted).items() if cell.is_hidden}


def in_files(old: Render, new: Render) -> Differences:
    """Line diffs of the committed plain files themselves."""
    before, after = _plain_files(old), _plain_files(new)
    changed = [path for path in sorted(before | after) if before.get(path) != after.get(path)]
    return Differences(
        texts=tuple(line_diff.file_diff(path, before.get(path, b""), after.get(path, b"")) for path in changed)
    )


def _plain_files(render: Render) -> dict[str, bytes]:
    try:
        sources = render.sources.public
    except Failure:
        return {}
    return {sources.jobspec: sources.text, **dict(sources.var_files), **sources.files}


def from_live(new: Render, sent: JobData, live: NomadJob, diff: DiffNode) -> Differences:
    """With no commit to compare with, the old side is the cluster's, and so is hidden."""
    found = _against_live(new, sent, live)
    if not found:
        keys = dict.fromkeys(matching.changed_in_diff(diff))
        found = [FieldDiff(*labels.split(key), HIDDEN, "(changed)") for key in keys]
    jobspec = new.sources.public.text
    masked = [
        item._replace(block=mask_labels(item.block, jobspec), name=mask_labels(item.name, jobspec)) for item in found
    ]
    return Differences(tuple(masked))


def _against_live(new: Render, sent: JobData, live: NomadJob) -> list[FieldDiff]:
    shown = compare.table_of(new.redacted) if new.redacted else {}
    ours, theirs = labels.fields_of(sent), labels.settings_of(live.data)
    found = []
    for key in matching.differences(sent, live):
        if key in ours and (key[-1] == "data" or "\n" in str(ours[key])):
            value: str | None = "(new text)"
        elif key in ours and key not in shown:
            value = HIDDEN
        else:
            value = compare.show(key, shown.get(key))
        found.append(FieldDiff(*labels.split(key), HIDDEN if key in theirs else None, value))
    return found
