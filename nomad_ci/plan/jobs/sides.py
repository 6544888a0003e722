"""The two versions of a job that a plan's diff is between.

Which fields differ comes from the real renders and the live job, wherever this run has them. Placeholders stand in
only where it does not. What leaves here is safe views alone.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from nomad_ci.core.once import computed_once
from nomad_ci.core.problems import Failure
from nomad_ci.ledger import digests
from nomad_ci.nomad import defaults, edits, labels
from nomad_ci.nomad.fields import Fields, Key
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.nomad.scheduling import DiffNode
from nomad_ci.plan.baseline import Earlier
from nomad_ci.plan.jobs import matching, submission
from nomad_ci.render import showing
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.safe_job import Edits, SafeJob
from nomad_ci.render.showing import Redacted


@dataclass(frozen=True)
class Sides:
    """A job before and after a change, and the `keys` of the fields that differ. A new job has no `old`.

    With `shows_files` the fields do not tell all, so the plain committed files are compared too.
    """

    old: SafeJob | None = None
    new: SafeJob | None = None
    keys: tuple[Key, ...] = ()
    random_keys: tuple[Key, ...] = ()  # fields that get a new value at each submission
    old_files: Mapping[str, bytes] = field(default_factory=dict)
    new_files: Mapping[str, bytes] = field(default_factory=dict)
    shows_files: bool = False

    @property
    def changed_keys(self) -> tuple[Key, ...]:
        return (*self.keys, *self.random_keys) if self.old else ()


class Versions:
    """A job as it will be, beside what it replaces."""

    def __init__(self, new: Rendered, earlier: Earlier | None, live: NomadJob | None) -> None:
        self._new, self._earlier, self._live = new, earlier, live
        self._old = earlier.rendered if earlier else None

    def of_new_job(self) -> Sides:
        new = self._new
        new.require_valid()
        if new.has_inputs:
            view = self._as_sent(new.safe, None).with_values(showing.fields_of(new.deterministic))
            return Sides(None, view, tuple(view.keys))
        view = self._as_sent(new.safe, None)
        return Sides(None, view, self._certain(view.keys))

    def from_live(self, live: NomadJob, diff: DiffNode, edited: Edits | None) -> Sides:
        """Compares with the cluster's job, so it names all that the deploy changes, whoever put it there.

        `diff` is the dry run's. `edited` is None where we cannot tell what was done by hand.
        """
        new = self._new
        if not new.has_inputs:
            return self._from_live_without_secrets(live)
        sent = self._prepared(new.deterministic, live)
        wanted = showing.fields_of(sent)
        old_job = self._prepared(self._old_real, live) if self._old_real else sent
        keys = list(edited or ())
        if not self._is_old_proved or edited is None:
            keys += [*matching.differences(old_job, live), *_unlike_live(sent, live, diff)]
        before, taken = _with_live_values(showing.fields_of(old_job), live, keys, wanted)
        live_edits = {key: (edited or {}).get(key, False) for key in taken}
        old_view = self._as_sent(self._old_view, live).with_values(before, live_edits)
        sides = self._exact(old_view, self._as_sent(new.safe, live).with_values(wanted))
        return replace(sides, random_keys=self._random_keys(sides))

    def _from_live_without_secrets(self, live: NomadJob) -> Sides:
        view = self._new.safe
        if self._old or not view.redacted:
            return self.from_renders(live)
        sent = self._prepared(submission.with_live_secrets(view.redacted, live), live)
        wanted, view = showing.fields_of(sent), self._as_sent(view, live)
        before, taken = _with_live_values(wanted, live, matching.differences(sent, live), wanted)
        return self._estimated(view.with_values(before, dict.fromkeys(taken, False)), view.with_values(wanted))

    def from_renders(self, live: NomadJob | None = None) -> Sides:
        """Of `live`, only the sizes that are kept count."""
        old, new = self._old, self._new
        if not old or old.has_inputs_of(new):
            return Sides()
        if self.has_both_real and self._old_real:
            before = showing.fields_of(self._prepared(self._old_real, live))
            after = showing.fields_of(self._prepared(new.deterministic, live))
            old_view = self._as_sent(self._old_view, live).with_values(before)
            return self._exact(old_view, self._as_sent(new.safe, live).with_values(after))
        if not old.safe.redacted or not new.safe.redacted:
            return self.in_files()
        return self._estimated(self._as_sent(old.safe, live), self._as_sent(new.safe, live))

    def in_files(self) -> Sides:
        """The committed plain files alone."""
        if not self._old:
            return Sides()
        return Sides(old_files=_plain_files(self._old), new_files=_plain_files(self._new), shows_files=True)

    @property
    def has_both_real(self) -> bool:
        """Whether this run has the very inputs of the old version, and those of the new."""
        old = self._old
        if not old or not old.has_inputs or not self._new.has_inputs:
            return False
        return self._is_old_proved or old.supplied == old.target.supplied

    @property
    def has_same_secrets(self) -> bool:
        """Whether the old version is what runs, and the new one makes the same use of the same secrets."""
        earlier = self._earlier
        return earlier is not None and earlier.is_deployed and earlier.rendered.safe.has_same_secrets(self._new.safe)

    @computed_once
    def conditional(self) -> set[str]:
        """The settings that a hidden value decides on, so that placeholders may give them another value."""
        versions = [rendered for rendered in (self._old, self._new) if rendered and rendered.sources.has_hidden_values]
        return {name for rendered in versions for name in rendered.safe.conditional}

    @computed_once
    def old_job(self) -> NomadJob | None:
        """As git had it, with placeholders if need be."""
        if self._old_real:
            return NomadJob.of(self._old_real)
        return self._old.safe.with_placeholders if self._old else None

    def _exact(self, old: SafeJob, new: SafeJob) -> Sides:
        is_all_hidden = not old.redacted or not new.redacted
        return self._sides(old, new, tuple(new.changed_keys(old)), shows_files=is_all_hidden)

    def _estimated(self, old: SafeJob, new: SafeJob) -> Sides:
        return self._sides(old, new, self._certain(new.changed_keys(old)), shows_files=bool(self.conditional))

    def _sides(self, old: SafeJob, new: SafeJob, keys: tuple[Key, ...], *, shows_files: bool) -> Sides:
        old_files = _plain_files(self._old) if self._old else {}
        return Sides(old, new, keys, (), old_files, _plain_files(self._new), shows_files and self._old is not None)

    def _certain(self, keys: Iterable[Key]) -> tuple[Key, ...]:
        return tuple(key for key in keys if not defaults.is_among(key, self.conditional))

    def _random_keys(self, sides: Sides) -> tuple[Key, ...]:
        """Each submission has new values for these, which can turn an update in place into a restart."""
        new = self._new
        if not new.target.resolved.is_random:
            return ()
        real, fixed = showing.fields_of(new.real), showing.fields_of(new.deterministic)
        return tuple(key for key in fixed if fixed[key] != real.get(key) and key not in sides.keys)

    def _prepared(self, job: JobData, live: NomadJob | None) -> JobData:
        return submission.prepare(job, self._new.target, live)

    def _as_sent(self, view: SafeJob, live: NomadJob | None) -> SafeJob:
        return view.edited(lambda job: self._prepared(job, live), conditional=self.conditional)

    @computed_once
    def _old_real(self) -> JobData | None:
        """With this run's secrets, which may not be the ones that it had."""
        if not self._old or not self._old.has_inputs:
            return None
        try:
            return self._old_from_the_cluster or self._old.deterministic
        except Failure:
            return None

    @computed_once
    def _is_old_proved(self) -> bool:
        """Whether the ledger's digest shows that it is the very job that was deployed."""
        if not self._old_real or not self._earlier:
            return False
        if self._old_from_the_cluster:
            return True
        return digests.spec_digest(self._old_real, self._new.binary.version).is_same(self._earlier.spec)

    @computed_once
    def _old_view(self) -> SafeJob:
        """Without an old version, the new one still vouches for what the two have in common."""
        if not self._old:
            return self._new.safe
        if self._old_real and not self._old.sources.has_hidden_values:
            redacted = Redacted(self._old_real, self._old_real)
            return SafeJob(redacted, self._old.sources.public_text, has_hidden_values=False)
        return self._old.safe

    @computed_once
    def _old_from_the_cluster(self) -> JobData | None:
        """The new job with the live one's values, if the ledger's digest proves it the old one. It saves a render."""
        earlier, new = self._earlier, self._new
        if not earlier or not earlier.is_deployed or not earlier.spec or not self._live:
            return None
        if earlier.rendered.sources.has_hidden_values or new.sources.has_hidden_values:
            return None
        guess, spec = edits.with_values_of(new.deterministic, edits.unstamped(self._live.data)), earlier.spec
        return guess if digests.spec_digest(guess, new.binary.version) == spec else None


def _plain_files(rendered: Rendered) -> dict[str, bytes]:
    try:
        sources = rendered.sources.public
    except Failure:
        return {}
    return {sources.jobspec: sources.text, **dict(sources.var_files), **sources.files}


def _with_live_values(rendered: Fields, live: NomadJob, keys: Iterable[Key], wanted: Fields) -> tuple[Fields, set[Key]]:
    """A live job in the terms of a jobspec, and the fields that were taken from it. `wanted` is what will be sent.

    Nomad fills a stored job with defaults, so this starts from a render, and takes the live values only at `keys`.
    """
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


def _unlike_live(sent: JobData, live: NomadJob, diff: DiffNode) -> list[Key]:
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
