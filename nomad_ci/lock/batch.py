"""Analyses many jobspecs, parsing them on every core."""

import contextlib
import gc
import os
import signal
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from nomad_ci.config.settings import SourceOptions
from nomad_ci.git.repository import GitError
from nomad_ci.git.tree import Tree
from nomad_ci.hcl import grammar
from nomad_ci.lock.analysis import Analysis, analyse_parsed
from nomad_ci.lock.cache import Cache
from nomad_ci.lock.observations import Observation, ObservedTree
from nomad_ci.lock.outline import Outline, read_outline
from nomad_ci.lock.supplied import Supplied
from nomad_ci.problems import Failure

if TYPE_CHECKING:
    from nomad_ci.lock.template import Template

Request = tuple[str, bytes, SourceOptions]
_Parsed: TypeAlias = "Outline | Template | Failure | None"

_WORTH_A_POOL = 200
_MOST_WORKERS = 4


class _Source(NamedTuple):
    """What there is to parse for one request. `var_files` are those of a template, where a pool is to fill it."""

    jobspec: str
    content: bytes
    options: SourceOptions
    var_files: dict[str, bytes] | None = None


def analyse(
    tree: Tree, cache: Cache, requests: list[Request]
) -> Iterator[tuple[Analysis | Failure | None, list[Observation]]]:
    """One answer for each request, in order. None: the file holds no job."""
    grammar.keep_in(cache.directory)
    # A plain jobspec is parsed once, whatever its variables. A template is filled anew for each set of options.
    keys = [
        (jobspec, content, options.plain, id(options) if options.template else None)
        for jobspec, content, options in requests
    ]
    outlines = _outlines(tree, [_Source(*request) for request in dict(zip(keys, requests, strict=True)).values()])
    parsed: dict[tuple[str, bytes, bool, int | None], _Parsed] = {}
    for key, (jobspec, _, options) in zip(keys, requests, strict=True):
        if key not in parsed:
            if parsed and next(iter(parsed))[0] != jobspec:
                parsed.clear()  # requests for one jobspec come together
            parsed[key] = next(outlines)
        observed = ObservedTree(tree)
        analysed = _analysed(observed, jobspec, options, parsed[key])
        yield analysed, observed.observations


def _analysed(tree: ObservedTree, jobspec: str, options: SourceOptions, parsed: _Parsed) -> Analysis | Failure | None:
    if parsed is None or isinstance(parsed, Failure):
        return parsed
    try:
        return analyse_parsed(tree, jobspec, parsed, options, Supplied(), "")
    except GitError:
        raise
    except Failure as error:
        return error


def _outline(source: _Source) -> _Parsed:
    jobspec, content, options, var_files = source
    try:
        if not options.template:
            return read_outline(jobspec, content, plain=options.plain)
        from nomad_ci.lock.head_start import with_head_start
        from nomad_ci.lock.template import read_template

        template = read_template(jobspec, content)
        return template if var_files is None else with_head_start(jobspec, template, options, var_files)
    except Failure as error:
        return error


def _with_var_files(tree: Tree, source: _Source) -> _Source:
    if not source.options.template:
        return source
    contents = {}
    with contextlib.suppress(Failure):  # the analysis reports it
        for found in map(tree.resolve, source.options.var_files):
            if found.kind == "file" and not tree.is_filtered(found.path):
                contents[found.path] = tree.read(found.path)
    return source._replace(var_files=contents)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()


def _outlines(tree: Tree, sources: list[_Source]) -> Iterator[_Parsed]:
    workers = min(os.cpu_count() or 1, _MOST_WORKERS)
    if len(sources) < _WORTH_A_POOL or workers == 1:
        yield from map(_outline, sources)
        return
    from concurrent.futures import ProcessPoolExecutor

    grammar.parser()
    tree.prepare(
        path
        for source in sources
        if source.options.template
        for path in source.options.var_files
        if path in tree.entries
    )
    pool = ProcessPoolExecutor(workers, initializer=_start_worker)
    try:
        yield from pool.map(_outline, (_with_var_files(tree, source) for source in sources), chunksize=25)
    finally:
        pool.shutdown(cancel_futures=True)
