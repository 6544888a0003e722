"""Renders that are safe to show, because placeholders stand in for whatever is secret."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from nomad_ci.ledger.entry import Given
from nomad_ci.nomad.binary import Binary, Sources
from nomad_ci.nomad.job import JobData
from nomad_ci.once import computed_once
from nomad_ci.problems import Failure, Problem
from nomad_ci.render.sources import JobSources


class Redacted(NamedTuple):
    """Two renders that hold no secret, and that differ wherever one would be."""

    first: JobData
    second: JobData


@dataclass(frozen=True)
class Unshowable:
    """Says that a job cannot be rendered without a secret. `problems` are those of a try with placeholders, if any."""

    problems: tuple[Problem, ...] = ()


class Redactor:
    """Puts placeholders into one job. `supplied` says which value of each run-time input they stand for."""

    def __init__(self, sources: JobSources, binary: Binary, supplied: Mapping[str, Given]) -> None:
        self._sources, self._binary = sources, binary
        self._revisions = {name: given.digest for name, given in supplied.items()}

    def render(self) -> Redacted | Unshowable:
        try:
            return self._render_both(is_numeric=False)
        except Failure as error:
            try:
                return self._render_both(is_numeric=True)
            except Failure:
                return Unshowable(error.problems)

    def _render_both(self, *, is_numeric: bool) -> Redacted | Unshowable:
        first, second = self.disguised(0, is_numeric=is_numeric), self.disguised(1, is_numeric=is_numeric)
        if not first or not second:
            return Unshowable()
        return Redacted(self._binary.render(first), self._binary.render(second))

    def disguised(self, variant: int, *, is_numeric: bool, samples: Mapping[str, str] | None = None) -> Sources | None:
        """The sources, with placeholders. None where those could lead Nomad to other files than the real ones."""
        from nomad_ci.render import placeholders

        target, analysis = self._sources.target, self._sources.analysis
        hidden = placeholders.hidden_variables(target, analysis, self._revisions)
        if not hidden.keys().isdisjoint(target.resolved.path_variables):
            return None
        if target.resolved.is_widened or (target.job.is_widened and target.private_files):
            return None
        if any(map(posixpath.isabs, target.resolved.runtime_files)):
            return None
        # The first variant ignores a secret's value, and the second changes with it.
        revisions = self._revisions if variant else {}
        style = placeholders.Style(variant, is_numeric, samples or {})
        return placeholders.disguise(self._sources, revisions, style)

    @computed_once
    def steered_settings(self) -> set[str]:
        """The names of the settings that placeholders may give another value than the real inputs would."""
        sources = self._sources
        if not sources.has_hidden_values:
            return set()
        from nomad_ci.render import placeholders, steering

        outline, hidden = sources.analysis.outline, placeholders.hidden_variables(sources.target, sources.analysis, {})
        has_hidden_files = any((sources.filtered, sources.secret_files, sources.target.resolved.runtime_files))
        search = steering.Steering(outline.locals, hidden, has_hidden_files=has_hidden_files)
        names = {name for job in outline.whole_file().blocks("job") for name in search.settings_in(job)}
        if filling := sources.analysis.filling:
            from nomad_ci.render.template_secrets import steered_settings

            names.update(steered_settings(filling.template, hidden, has_hidden_files=has_hidden_files))
        return names

    def without_secrets(self, problems: tuple[Problem, ...]) -> list[Problem]:
        """The errors of a real render. One keeps its details only if placeholders give the very same error."""
        harmless = self._errors()
        return [problem if problem in harmless else _without_details(problem) for problem in problems]

    def _errors(self) -> tuple[Problem, ...]:
        try:
            if sources := self.disguised(0, is_numeric=False):
                self._binary.render(sources)
        except Failure as error:
            return error.problems
        return ()


def _without_details(problem: Problem) -> Problem:
    """Nomad writes `Summary; details`, and only the details quote values."""
    summary, separator, _ = problem.message.partition(";")
    if not separator or '"' in summary:
        summary = "Nomad cannot render the job"
    return replace(problem, message=f"{summary} (the details could hold a secret, and are hidden)")
