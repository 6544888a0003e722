"""Analyses many jobspecs, parsing them on every core."""

import gc
import itertools
import os
import signal
from collections.abc import Iterator
from typing import NamedTuple

from nomad_ci.config.settings import SourceOptions
from nomad_ci.core.problems import Failure
from nomad_ci.git.repository import GitError
from nomad_ci.git.tree import Tree
from nomad_ci.hcl import parse
from nomad_ci.lock.analysis import Analysis, Parsed, analyse_parsed, parse_jobspec
from nomad_ci.lock.observations import Observation, ObservedTree
from nomad_ci.lock.supplied import Supplied

Request = tuple[str, bytes, SourceOptions]  # a jobspec's path, its content, and one job's options

_WORTH_A_POOL = 200
_MOST_WORKERS = 4


class _Source(NamedTuple):
    """A jobspec, with the only options that bear on how it is parsed."""

    jobspec: str
    content: bytes
    is_template: bool
    plain: bool


def analyse(tree: Tree, requests: list[Request]) -> Iterator[tuple[Analysis | Failure | None, list[Observation]]]:
    """One answer for each request, in order. None: the file holds no job.

    Requests for one jobspec come together, and share one parse.
    """
    groups = [(source, list(group)) for source, group in itertools.groupby(requests, _source_of)]
    parses = _parse_all([source for source, _ in groups])
    for (_, group), parsed in zip(groups, parses, strict=True):
        for jobspec, _, options in group:
            observed = ObservedTree(tree)
            answer = _answer(observed, jobspec, options, parsed)
            yield answer, observed.observations


def _source_of(request: Request) -> _Source:
    jobspec, content, options = request
    return _Source(jobspec, content, bool(options.template), options.plain)


def _answer(
    tree: ObservedTree, jobspec: str, options: SourceOptions, parsed: "Parsed | Failure | None"
) -> Analysis | Failure | None:
    if parsed is None or isinstance(parsed, Failure):
        return parsed
    try:
        return analyse_parsed(tree, jobspec, parsed, options, Supplied(), "")
    except GitError:
        raise
    except Failure as error:
        return error


def _parse_all(sources: list[_Source]) -> Iterator["Parsed | Failure | None"]:
    workers = min(os.cpu_count() or 1, _MOST_WORKERS)
    if len(sources) < _WORTH_A_POOL or workers == 1:
        yield from map(_parse, sources)
        return
    from concurrent.futures import ProcessPoolExecutor

    parse.load_parser()
    pool = ProcessPoolExecutor(workers, initializer=_start_worker)
    try:
        yield from pool.map(_parse, sources, chunksize=25)
    finally:
        pool.shutdown(cancel_futures=True)


def _parse(source: _Source) -> "Parsed | Failure | None":
    try:
        return parse_jobspec(source.jobspec, source.content, is_template=source.is_template, plain=source.plain)
    except Failure as error:
        return error


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()
