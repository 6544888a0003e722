"""Analyses many jobspecs, parsing them on every core."""

import gc
import os
import signal
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

from nomad_ci.config.settings import SourceOptions
from nomad_ci.git.repository import GitError
from nomad_ci.git.tree import Tree
from nomad_ci.hcl import grammar
from nomad_ci.lock.analysis import Analyser, Analysis
from nomad_ci.lock.cache import Cache
from nomad_ci.lock.observations import Observation, ObservedTree
from nomad_ci.lock.outline import Outline, read_outline
from nomad_ci.problems import Failure

if TYPE_CHECKING:
    from nomad_ci.lock.template import Template

Request = tuple[str, bytes, SourceOptions]
_Source = tuple[str, bytes, bool, bool]  # the path and content, and whether it is plain or a template
_Parsed: TypeAlias = "Outline | Template | Failure | None"

_WORTH_A_POOL = 200
_MOST_WORKERS = 4


def analyse(
    tree: Tree, cache: Cache, requests: list[Request]
) -> Iterator[tuple[Analysis | Failure | None, list[Observation]]]:
    """One answer for each request, in order. None: the file holds no job."""
    grammar.keep_in(cache.directory)
    sources = [(jobspec, content, options.plain, bool(options.template)) for jobspec, content, options in requests]
    outlines = _outlines(list(dict.fromkeys(sources)))
    parsed: dict[_Source, _Parsed] = {}
    for source, (jobspec, _, options) in zip(sources, requests, strict=True):
        if source not in parsed:
            if any(earlier[0] != jobspec for earlier in parsed):
                parsed.clear()  # requests for one jobspec come together
            parsed[source] = next(outlines)
        observed = ObservedTree(tree)
        analysed = _analysed(observed, jobspec, options, parsed[source])
        yield analysed, observed.observations


def _analysed(tree: ObservedTree, jobspec: str, options: SourceOptions, parsed: _Parsed) -> Analysis | Failure | None:
    if parsed is None or isinstance(parsed, Failure):
        return parsed
    try:
        if isinstance(parsed, Outline):
            return Analyser(tree, jobspec, options).analyse(parsed, "")
        from nomad_ci.lock.template_analysis import TemplateAnalyser

        return TemplateAnalyser(tree, jobspec, options).analyse(parsed, "")
    except GitError:
        raise
    except Failure as error:
        return error


def _outline(source: _Source) -> _Parsed:
    jobspec, content, plain, is_template = source
    try:
        if is_template:
            from nomad_ci.lock.template import read_template

            return read_template(jobspec, content)
        return read_outline(jobspec, content, plain=plain)
    except Failure as error:
        return error


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()


def _outlines(sources: list[_Source]) -> Iterator[_Parsed]:
    workers = min(os.cpu_count() or 1, _MOST_WORKERS)
    if len(sources) < _WORTH_A_POOL or workers == 1:
        yield from map(_outline, sources)
        return
    from concurrent.futures import ProcessPoolExecutor

    grammar.load()
    pool = ProcessPoolExecutor(workers, initializer=_start_worker)
    try:
        yield from pool.map(_outline, sources, chunksize=25)
    finally:
        pool.shutdown(cancel_futures=True)
