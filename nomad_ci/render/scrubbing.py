"""Keeping secrets out of what Nomad and its tasks say about a job."""

import contextlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from nomad_ci import disk
from nomad_ci.nomad import labels
from nomad_ci.nomad.job import JobData
from nomad_ci.problems import Code, Failure, Problem
from nomad_ci.render.renders import Render
from nomad_ci.render.secrecy import looks_secret
from nomad_ci.render.sources import JobSources
from nomad_ci.results import HIDDEN

_QUOTES_NOMAD: tuple[Code, ...] = (
    "forbidden",
    "nomad-refused",
    "nomad-warning",
    "rollout-failed",
    "timed-out",
    "placement",
    "missing-volume",
    "invalid-job",
)
_WORD = re.compile(r"[^\W_]+")
_SHORTEST_SECRET = 4


class Scrubber:
    """A filter for messages that may quote parts of a job, in any form.

    It hides each secret, and each word that the job holds and its public files do not. That catches encodings and
    fragments too.
    """

    def __init__(self, secrets: Iterable[str], derived: Iterable[str], public: Iterable[str]) -> None:
        values = {text.strip() for text in secrets if len(text.strip()) >= _SHORTEST_SECRET}
        self._values = sorted(values, key=len, reverse=True)
        self._words = {word for word in _words([*values, *derived]) if len(word) >= _SHORTEST_SECRET}
        if self._words:
            self._words -= _words(public)

    def __call__(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, HIDDEN)
        text = _WORD.sub(self._hide_word, text)
        return re.sub(r"\(hidden\)(?:\W{1,2}\(hidden\))+", HIDDEN, text)

    def _hide_word(self, word: re.Match[str]) -> str:
        return HIDDEN if word[0].lower() in self._words else word[0]


def _words(texts: Iterable[str]) -> set[str]:
    return {word.lower() for text in texts for word in _WORD.findall(text)}


def scrubber(render: Render, sent: JobData | None = None) -> Scrubber:
    """For what is said about `sent`, or without one about the real job."""
    if sent is None:
        with contextlib.suppress(Failure):
            sent = render.real
    sources, fields = render.sources, labels.fields_of(sent or {})
    secrets = _private_texts(sources)
    secrets += [value for key, value in fields.items() if isinstance(value, str) and looks_secret(key[-1])]
    derived = []
    if sources.has_hidden_values:
        derived = [str(value) for value in fields.values()]
        for name in filter(looks_secret, render.target.resolved.variables):
            secrets += _texts_in_variable(sources, name)
    return Scrubber(secrets, derived, _public_texts(sources))


def scrubber_for_stored(job: JobData, jobspec: bytes) -> Scrubber:
    """For a job from the cluster, in which any word that its jobspec lacks may be a secret."""
    return Scrubber((), map(str, labels.fields_of(job).values()), [disk.decode_leniently(jobspec)])


def scrubbed(render: Render, problems: Sequence[Problem], sent: JobData | None = None) -> list[Problem]:
    return scrubbed_with(lambda: scrubber(render, sent), problems)


def scrubbed_with(make_scrubber: Callable[[], Scrubber], problems: Sequence[Problem]) -> list[Problem]:
    if not any(problem.code in _QUOTES_NOMAD for problem in problems):
        return list(problems)
    scrub = make_scrubber()
    return [replace(item, message=scrub(item.message)) if item.code in _QUOTES_NOMAD else item for item in problems]


def _private_texts(sources: JobSources) -> list[str]:
    files = [*sources.unfiltered.values(), *sources.target.private_files.values()]
    return [*sources.target.secret_values.values(), *map(disk.decode_leniently, files)]


def _public_texts(sources: JobSources) -> list[str]:
    public = sources.public
    files = [public.text, *public.files.values(), *dict(public.var_files).values()]
    return [*map(disk.decode_leniently, files), *public.variables.values(), *public.environment.values()]


def _texts_in_variable(sources: JobSources, name: str) -> list[str]:
    from nomad_ci.hcl import nodes, values

    try:
        leaves = values.leaves(sources.analysis.variables.value(name))
    except nodes.HclError:
        return []
    return [leaf for leaf in leaves if isinstance(leaf, str)]
