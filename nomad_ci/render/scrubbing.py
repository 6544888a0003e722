"""Keeping secrets out of what Nomad and its tasks say about a job."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from nomad_ci import disk
from nomad_ci.nomad import labels
from nomad_ci.nomad.job import JobData
from nomad_ci.problems import Code, Failure, Problem
from nomad_ci.regexes import lazy_regex
from nomad_ci.render.renders import Render
from nomad_ci.render.sources import JobSources
from nomad_ci.results import HIDDEN
from nomad_ci.secrecy import is_secret_setting, looks_secret, mask_lines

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
_WORD = lazy_regex(r"\(hidden\)|[^\W_]+")
_SHORTEST_SECRET = 4


class Scrubber:
    """A filter for messages that may quote parts of a job, in any form.

    It hides each secret, and each word that the job holds and its public files do not. That catches encodings and
    fragments too. A word that is short, or public, is hidden where it stands beside its neighbour in a secret.
    """

    def __init__(self, secrets: Iterable[str], derived: Iterable[str], public: Iterable[str]) -> None:
        values = sorted({text.strip() for text in secrets if text.strip()}, key=len, reverse=True)
        self._values = [text for text in values if len(text) >= _SHORTEST_SECRET]
        private = [_words(text) for text in (*values, *derived)]
        known = [_words(text) for text in public] if private else []
        unknown = {word for words in private for word in words} - {word for words in known for word in words}
        self._words = set(filter(_is_telling, unknown))
        self._pairs = _pairs(private[: len(values)]) - _pairs(known)
        self._pairs |= {pair for pair in _pairs(private) if not unknown.isdisjoint(pair)}

    def __call__(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, HIDDEN)
        words = _words(text)
        hidden = [word in self._words for word in words]
        for position, pair in enumerate(itertools.pairwise(words)):
            if pair in self._pairs:
                hidden[position] = hidden[position + 1] = True
        verdicts = iter(hidden)
        text = _WORD.sub(lambda word: HIDDEN if next(verdicts) and word[0] != HIDDEN else word[0], text)
        return re.sub(r"\(hidden\)(?:[\W_]{1,3}\(hidden\))+", HIDDEN, text)


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


def _pairs(texts: Iterable[list[str]]) -> set[tuple[str, str]]:
    return {pair for words in texts for pair in itertools.pairwise(words)}


def _is_telling(word: str) -> bool:
    """A short word, or a small number, is as likely to be Nomad's own."""
    return len(word) >= _SHORTEST_SECRET or not (word.isalpha() or word.isdigit())


def scrubber(render: Render, sent: JobData | None = None) -> Scrubber:
    """For what is said about `sent`, or without one about the real job."""
    if sent is None:
        with contextlib.suppress(Failure):
            sent = render.real
    sources, fields = render.sources, labels.fields_of(sent or {})
    secrets = _private_texts(sources)
    secrets += [value for key, value in fields.items() if isinstance(value, str) and is_secret_setting(key[-1], value)]
    derived = []
    if sources.has_hidden_values:
        derived = [str(value) for value in fields.values()]
        secrets += sources.secrets_under_keys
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
    target = sources.target
    files = [*sources.unfiltered.values(), *target.private_files.values()]
    files += [sources.public.files[path] for path in sources.secret_files]
    overrides = [text for name, text in target.overrides.items() if name not in target.shown_overrides]
    return [*target.secret_values.values(), *overrides, *map(disk.decode_leniently, files)]


def _public_texts(sources: JobSources) -> list[str]:
    public = sources.public
    files = [content for path, content in public.files.items() if path not in sources.secret_files]
    texts = map(disk.decode_leniently, [public.text, *files, *dict(public.var_files).values()])
    values = [*public.variables.values(), *public.environment.values()]
    return ["\n".join(mask_lines(text.split("\n"))) for text in (*texts, *values)]


def _texts_in_variable(sources: JobSources, name: str) -> list[str]:
    from nomad_ci.hcl import nodes, values

    try:
        leaves = values.leaves(sources.analysis.value(name))
    except nodes.HclError:
        return []
    return [leaf for leaf in leaves if isinstance(leaf, str)]
