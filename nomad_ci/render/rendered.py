"""What the nomad binary makes of one job: the real job, if this run has its inputs, and the view that is safe."""

import posixpath
from collections.abc import Mapping
from dataclasses import replace

from nomad_ci.core import disk
from nomad_ci.core.digests import digest
from nomad_ci.core.once import computed_once
from nomad_ci.core.problems import Failure, Problem
from nomad_ci.ledger import digests
from nomad_ci.ledger.entry import Given, SpecDigest
from nomad_ci.nomad import labels
from nomad_ci.nomad.binary import Binary, Sources
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.render import showing
from nomad_ci.render.safe_job import SafeJob
from nomad_ci.render.showing import Redacted
from nomad_ci.render.sources import JobSources
from nomad_ci.render.target import JobTarget


class Rendered:
    """One job in three forms: `real` to submit, `deterministic` to digest, and `safe` to show.

    Each is made on first use. `supplied` stands in for the target's own run-time inputs, where the ledger knows them
    and this run does not.
    """

    def __init__(self, target: JobTarget, binary: Binary, supplied: Mapping[str, Given] | None = None) -> None:
        self.target, self.binary = target, binary
        self.supplied = target.supplied if supplied is None else supplied
        self.sources = JobSources(target)

    @property
    def has_inputs(self) -> bool:
        """Whether this run has all that the real job is made from."""
        return not self.sources.lacking

    @computed_once
    def real(self) -> JobData:
        return self._render_privately(self.sources.real)

    @computed_once
    def job(self) -> NomadJob:
        return NomadJob.of(self.real)

    @computed_once
    def deterministic(self) -> JobData:
        """The real job, the same every time."""
        if not self.target.resolved.is_random:
            return self.real
        from nomad_ci.render import rewriting

        text = disk.encode(rewriting.deterministic(self.sources.final_analysis.outline))
        return self._render_privately(replace(self.sources.real, text=text))

    @computed_once
    def safe(self) -> SafeJob:
        """If the job cannot be rendered, or not without its secrets, every field of this is unknown."""
        try:
            redacted, _ = self._redaction
            conditional = self._conditional_settings() if redacted else set()
            text, has_hidden_values = self.sources.public_text, self.sources.has_hidden_values
        except Failure:
            return SafeJob(None, b"")
        return SafeJob(redacted, text, has_hidden_values=has_hidden_values, conditional=conditional)

    @property
    def why_unknown(self) -> tuple[Problem, ...]:
        """What stood in the way of `safe`, if Nomad said."""
        _, problems = self._redaction
        return problems

    def require_valid(self) -> None:
        """Raises if the job cannot be rendered, and no secret can be the cause."""
        if self.why_unknown and not self.sources.has_hidden_values:
            raise Failure(*self.why_unknown)

    def best_known(self, *, may_be_real: bool = True) -> NomadJob | None:
        """The real job, or else the one with placeholders. None if there is neither."""
        if may_be_real and self.has_inputs:
            return self.job
        self.require_valid()
        return self.safe.with_placeholders

    @property
    def may_hold_secret(self) -> bool:
        if not self.has_inputs:
            return True
        if self.sources.has_hidden_values and self.safe.redacted != (self.deterministic, self.deterministic):
            return True
        return any(showing.is_masked(key, value) for key, value in labels.fields_of(self.real).items())

    @computed_once
    def spec(self) -> SpecDigest:
        return digests.spec_digest(self.deterministic, self.binary.version)

    @property
    def public_spec(self) -> str:
        """A one-shot job's digest without its run-time secrets, so that rotating one reruns nothing."""
        if self.target.supplied and self.job.shape.is_one_shot:
            return self.public_digest
        return ""

    @computed_once
    def public_digest(self) -> str:
        from nomad_ci.render.public_digest import public_digest

        return public_digest(self.target, self.sources.public)

    @property
    def secrets_digest(self) -> str:
        """A digest of its run-time secrets and encrypted files. Empty for a job that has neither."""
        tree = self.target.snapshot.tree
        secrets = {name: given.digest for name, given in self.target.supplied.items() if given.digest != "public"}
        secrets |= {path: tree.oid(path) for path in self.sources.filtered}
        return digest(secrets, 12) if secrets else ""

    def has_inputs_of(self, other: "Rendered") -> bool:
        return self.target.fingerprint == other.target.fingerprint and self.supplied == other.supplied

    def with_placeholders(
        self, variant: int, *, is_numeric: bool, samples: Mapping[str, str] | None = None
    ) -> Sources | None:
        """The job's sources without its secrets. None where placeholders could lead Nomad to other files."""
        from nomad_ci.render import placeholders

        target = self.target
        revisions = {name: given.digest for name, given in self.supplied.items()}
        hidden = placeholders.hidden_variables(target, self.sources.analysis, revisions)
        if not hidden.keys().isdisjoint(target.resolved.path_variables):
            return None
        if target.resolved.is_widened or (target.job.is_widened and target.private_files):
            return None
        if any(map(posixpath.isabs, target.resolved.runtime_files)):
            return None
        # The first variant ignores a secret's value, and the second changes with it.
        style = placeholders.Style(variant, is_numeric, samples or {})
        return placeholders.disguise(self.sources, revisions if variant else {}, style)

    @computed_once
    def _redaction(self) -> tuple[Redacted | None, tuple[Problem, ...]]:
        if self.target.resolved.is_widened:  # Nomad could be led to read any file on this machine
            return None, ()
        problems: tuple[Problem, ...] = ()
        for is_numeric in (False, True) if self.sources.has_hidden_values else (False,):
            try:
                return self._redacted(is_numeric=is_numeric), ()
            except Failure as error:
                problems = problems or error.problems
        return None, problems

    def _redacted(self, *, is_numeric: bool) -> Redacted | None:
        if not self.sources.has_hidden_values:
            return Redacted(self.deterministic, self.deterministic)
        first = self.with_placeholders(0, is_numeric=is_numeric)
        second = self.with_placeholders(1, is_numeric=is_numeric)
        if not first or not second:
            return None
        return Redacted(self.binary.render(first), self.binary.render(second))

    def _conditional_settings(self) -> set[str]:
        if not self.sources.has_hidden_values:
            return set()
        from nomad_ci.render import secret_conditions

        return secret_conditions.settings_of(self.sources)

    def _render_privately(self, sources: Sources) -> JobData:
        """An error keeps its details only if placeholders give the very same error."""
        try:
            return self.binary.render(sources)
        except Failure as error:
            if not self.sources.has_hidden_values:
                raise
            harmless = self._errors_with_placeholders()
            problems = [problem if problem in harmless else _without_details(problem) for problem in error.problems]
            raise Failure(*problems) from None

    def _errors_with_placeholders(self) -> tuple[Problem, ...]:
        try:
            if sources := self.with_placeholders(0, is_numeric=False):
                self.binary.render(sources)
        except Failure as error:
            return error.problems
        return ()


def _without_details(problem: Problem) -> Problem:
    """Nomad writes `Summary; details`, and only the details quote values."""
    summary, separator, _ = problem.message.partition(";")
    if not separator or '"' in summary:
        summary = "Nomad cannot render the job"
    return replace(problem, message=f"{summary} (the details could hold a secret, and are hidden)")
