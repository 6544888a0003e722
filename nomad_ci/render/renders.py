"""What the nomad binary makes of one job."""

from collections.abc import Mapping
from dataclasses import replace

from nomad_ci import disk
from nomad_ci.digests import digest
from nomad_ci.ledger import digests
from nomad_ci.ledger.entry import Given, SpecDigest
from nomad_ci.nomad.binary import Binary, Sources
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.once import computed_once
from nomad_ci.problems import Failure
from nomad_ci.render.redaction import Redacted, Redactor, Unshowable
from nomad_ci.render.sources import JobSources
from nomad_ci.render.target import Target


class Render:
    """One job in three forms: real to submit, steady to digest, and redacted to show. Each is made on first use.

    `supplied` stands in for the target's own run-time inputs, where the ledger knows them and this run does not.
    """

    def __init__(self, target: Target, binary: Binary, supplied: Mapping[str, Given] | None = None) -> None:
        self.target, self.binary = target, binary
        self.supplied = target.supplied if supplied is None else supplied
        self.sources = JobSources(target)
        self.redactor = Redactor(self.sources, binary, self.supplied)

    @computed_once
    def real(self) -> JobData:
        return self._render_privately(self.sources.real)

    @computed_once
    def job(self) -> NomadJob:
        return NomadJob.of(self.real)

    @computed_once
    def steady(self) -> JobData:
        """The real job, the same every time."""
        if not self.target.resolved.is_random:
            return self.real
        from nomad_ci.render import rewriting

        text = disk.encode(rewriting.steady(self.sources.final_analysis.outline))
        return self._render_privately(replace(self.sources.real, text=text))

    @computed_once
    def redaction(self) -> Redacted | Unshowable:
        if self.target.resolved.is_widened:  # Nomad could be led to read any file on this machine
            return Unshowable()
        if self.sources.has_hidden_values:
            return self.redactor.render()
        return Redacted(self.steady, self.steady)

    @property
    def redacted(self) -> Redacted | None:
        """None if the job cannot be rendered without its secrets. Raises if it cannot be rendered at all."""
        return self.redaction if isinstance(self.redaction, Redacted) else None

    @computed_once
    def redacted_if_possible(self) -> Redacted | None:
        try:
            return self.redacted
        except Failure:
            return None

    @computed_once
    def spec(self) -> SpecDigest:
        return digests.spec_digest(self.steady, self.binary.version)

    @property
    def public_spec(self) -> str:
        """The same whatever the run-time secrets are, so that rotating one reruns nothing."""
        if self.target.supplied and self.job.shape.is_one_shot:
            return self.public_digest
        return ""

    @computed_once
    def public_digest(self) -> str:
        from nomad_ci.render.public_digest import public_digest

        return public_digest(self.target, self.sources.public)

    @property
    def secrets_digest(self) -> str:
        """Changes when a run-time secret or an encrypted file does. Empty for a job that has neither."""
        tree = self.target.snapshot.tree
        secrets = {name: given.digest for name, given in self.target.supplied.items() if given.digest != "public"}
        secrets |= {path: tree.oid(path) for path in self.sources.filtered}
        return digest(secrets, 12) if secrets else ""

    def has_inputs_of(self, other: "Render") -> bool:
        return self.target.fingerprint == other.target.fingerprint and self.supplied == other.supplied

    def _render_privately(self, sources: Sources) -> JobData:
        try:
            return self.binary.render(sources)
        except Failure as error:
            if not self.sources.has_hidden_values:
                raise
            raise Failure(*self.redactor.without_secrets(error.problems)) from None
