"""A tree's lock, from the cache where it can be and from analysis where it cannot."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from nomad_ci.config.settings import CONFIG_FILE, Config, SourceOptions
from nomad_ci.core import disk
from nomad_ci.core.cache import Cache
from nomad_ci.core.hints import pasteable
from nomad_ci.core.problems import Failure, Problem
from nomad_ci.core.shape import Shape
from nomad_ci.git.repository import GitError
from nomad_ci.git.tree import Tree
from nomad_ci.lock import consistency, discovery, file_format, observations
from nomad_ci.lock.model import (
    NAMED_AS_VAR_FILE,
    READ_BY_JOB,
    Job,
    JobspecProblem,
    Lock,
    Resource,
    Unreadable,
    Variable,
    absence_message,
    without_fix,
)

StoredAnalysis = Mapping[str, Any]  # one jobspec's analysis as JSON, the form in which the cache holds it

_ANALYSES_KEPT = 3  # for one jobspec, as the files around it differ from commit to commit
_DEFAULT_OPTIONS = vars(SourceOptions())


class Candidate(NamedTuple):
    """A file that may hold a job, in one environment. `source` is where its symlinks lead; `key` is for the cache."""

    jobspec: str
    source: str
    env: str
    options: SourceOptions
    key: str
    instance: str = ""


class _Jobless(NamedTuple):
    """A candidate that gave no job. Without problems, it does not look like a jobspec."""

    candidate: Candidate
    apparent_id: str | None
    problems: list[Problem]


def read_config(tree: Tree, cache: Cache) -> Config | None:
    found = tree.resolve(CONFIG_FILE)
    if found.kind != "file":
        return None
    key = f"config {tree.oid(found.path)}"
    if cache.get(key) is None:
        from nomad_ci.config import config_file

        text = disk.decode(tree.read(found.path), CONFIG_FILE)
        cache.put(key, [config_file.parse(text), text])
    return Config(*cache.get(key))


def build(tree: Tree, config: Config, cache: Cache, among: Iterable[str] | None = None) -> Lock:
    """A tree's lock. `among` limits the search for jobspecs and resources to some of its paths."""
    searched = tree.entries if among is None else list(among)
    candidates = list(_candidates(tree, config, searched))
    analyses = _analyses(tree, cache, candidates)
    jobs: list[Job] = []
    notices: list[Problem] = []
    jobless: list[_Jobless] = []
    for candidate in candidates:
        analysis = analyses[candidate.key]
        problems = [_placed(tree, candidate, problem) for problem in _problems(analysis)]
        if "job" in analysis:
            jobs.append(_job(candidate, analysis["job"]))
            notices += problems
        else:
            jobless.append(_Jobless(candidate, analysis.get("id"), problems))
    unreadable = list(_unreadable(tree, jobless))
    jobs, duplicates = consistency.without_duplicates(jobs)
    resources: list[Resource] = []
    if config.resource_matchers:
        from nomad_ci.lock.resources import find, unused_tables

        resources = find(tree, config, cache, searched)
        notices += unused_tables(config, tree.entries)
    paths = {path for job in jobs for path in job.paths} | {resource.spec_file for resource in resources}
    tree.prepare(paths)
    oids = {path: tree.oid(path) for path in paths}
    lock = Lock(tuple(jobs), oids, (*unreadable, *duplicates), resources=tuple(resources))
    if among is not None:  # the config cannot be judged by a few of its jobs
        return replace(lock, notices=tuple(notices))
    return replace(lock, notices=(*notices, *consistency.check_config(config, lock, tree.entries)))


def _unreadable(tree: Tree, jobless: list[_Jobless]) -> Iterator[Unreadable]:
    """The jobspecs that are broken. The written lock tells them from files that never were one, and adds no job."""
    if not jobless:
        return
    recorded = file_format.RecordedJobs(tree.read_lock())
    for candidate, apparent_id, problems in jobless:
        recorded_id = recorded.id_at(candidate.env, candidate.jobspec, candidate.instance)
        if recorded_id and not problems:
            from nomad_ci.lock import missing_job_block

            problems = missing_job_block.problems(tree, candidate.jobspec, candidate.source, recorded_id)
        if not problems:
            continue
        fix = problems[0].fix if isinstance(problems[0], JobspecProblem) else None
        shown = tuple(map(without_fix, problems))
        job_id = apparent_id or recorded_id or candidate.jobspec
        if candidate.instance:  # its label is that of every instance
            job_id = recorded_id or candidate.instance
            shown = tuple(replace(item, message=f"{item.message} (instance `{candidate.instance}`)") for item in shown)
        yield Unreadable(candidate.env, candidate.jobspec, job_id, shown, instance=candidate.instance, fix=fix)


def _candidates(tree: Tree, config: Config, paths: Iterable[str]) -> Iterator[Candidate]:
    found = {path: tree.resolve(path) for path in sorted(filter(config.selects, paths))}
    sources = {path: resolved.path for path, resolved in found.items() if resolved.kind == "file"}
    tree.prepare(sources.values())
    option_keys: dict[int, str] = {}
    for path, source in sources.items():
        for env, instance in itertools.product(config.envs, config.instances(path)):
            options = config.options(path, env, instance)
            if options.envs is None or env in options.envs:
                if id(options) not in option_keys:
                    option_keys[id(options)] = _options_key(options)
                key = f"{tree.oid(source)} {option_keys[id(options)]} {path}"
                yield Candidate(path, source, env, options, key, instance)


def _options_key(options: SourceOptions) -> str:
    changed = {
        name: value for name, default in _DEFAULT_OPTIONS.items() if (value := getattr(options, name)) != default
    }
    return json.dumps(changed, sort_keys=True)


def _analyses(tree: Tree, cache: Cache, candidates: list[Candidate]) -> dict[str, StoredAnalysis]:
    """Each candidate's analysis, by its key."""
    analyses = {}
    pending = {}
    for candidate in candidates:
        cached = _cached(tree, cache, candidate.key)
        if cached is None:
            pending[candidate.key] = candidate
        else:
            analyses[candidate.key] = cached
    for key, analysis in _analyse(tree, list(pending.values())):
        analyses[key] = analysis
        if "observations" in analysis:
            earlier = cache.get(key) or []
            cache.put(key, [analysis, *earlier][:_ANALYSES_KEPT])
    return analyses


def _cached(tree: Tree, cache: Cache, key: str) -> StoredAnalysis | None:
    analyses: list[StoredAnalysis] = cache.get(key) or []
    for analysis in analyses:
        if observations.still_hold(tree, analysis["observations"]):
            return analysis
    return None


def _analyse(tree: Tree, candidates: list[Candidate]) -> Iterator[tuple[str, StoredAnalysis]]:
    requests = {}
    for candidate in candidates:
        try:
            content = _jobspec_content(tree, candidate)
        except GitError:
            raise
        except Failure as error:
            yield candidate.key, _failed(None, error)
            continue
        if content is None:
            yield candidate.key, {"observations": []}
        else:
            requests[candidate.key] = (candidate.jobspec, content, candidate.options)
    if not requests:
        return
    from nomad_ci.lock import batch  # importing the parser takes longer than a whole warm run

    answers = batch.analyse(tree, list(requests.values()))
    for (key, (jobspec, content, _)), (analysed, seen) in zip(requests.items(), answers, strict=True):
        if isinstance(analysed, Failure):
            yield key, _failed(discovery.apparent_id(jobspec, content), analysed)
        elif analysed is None:
            yield key, {"observations": seen}
        else:
            job = {name: value for name, value in analysed.job._asdict().items() if value and name != "env"}
            warnings = [vars(without_fix(item)) for item in analysed.warnings]
            yield key, {"observations": seen, "job": job, "warnings": warnings}


def _jobspec_content(tree: Tree, candidate: Candidate) -> bytes | None:
    """A candidate's content. None for a file that holds no job."""
    content = tree.read(candidate.source)
    if discovery.may_hold_job(candidate.jobspec, content):
        return content
    is_jobspec = discovery.has_nomad_suffix(candidate.jobspec) or candidate.options.template
    if is_jobspec and tree.is_filtered(candidate.source):
        raise Failure(discovery.filtered_problem(candidate.jobspec))
    return None


def _failed(job_id: str | None, error: Failure) -> StoredAnalysis:
    """The analysis of a jobspec with errors. It is not cached: errors are rare, and soon mended."""
    return {"id": job_id, "errors": error.problems}


def _problems(analysis: StoredAnalysis) -> Iterable[Problem]:
    if "errors" in analysis:
        return list(analysis["errors"])
    return [Problem(**fields) for fields in analysis.get("warnings", ())]


def _job(candidate: Candidate, fields: Mapping[str, Any]) -> Job:
    restored: dict[str, Any] = {name: tuple(value) if type(value) is list else value for name, value in fields.items()}
    if "variables" in fields:
        restored["variables"] = {name: Variable(*facts) for name, facts in fields["variables"].items()}
    restored["apparent_shape"] = Shape(*fields["apparent_shape"])
    return Job(candidate.env, instance=candidate.instance, **restored)


def _placed(tree: Tree, candidate: Candidate, problem: Problem) -> Problem:
    """The problem at its jobspec. A missing file comes with its own path, and may only be missing from git."""
    wanted = problem.path
    if problem.code != "missing-file" or not wanted or wanted == candidate.jobspec or wanted in tree.entries:
        return replace(problem, path=wanted or candidate.jobspec)
    problem = replace(problem, path=candidate.jobspec)
    if not os.path.isfile(os.path.join(tree.repository.root, wanted)):
        return problem
    return _uncommitted(tree, candidate, wanted, problem.line)


def _uncommitted(tree: Tree, candidate: Candidate, wanted: str, line: int | None) -> Problem:
    subject = READ_BY_JOB
    if line is None:  # the config names it, and no call does
        subject = NAMED_AS_VAR_FILE
    command = ["git", "add"]
    if tree.repository.ask("check-ignore", "--quiet", "--", wanted) is not None:
        state = "git ignores"
        command.append("--force")
    elif tree.commit:
        state = "is not in the commit"
    else:
        state = "has not been added to git"
    message = absence_message(subject, wanted, state)
    hint = (
        f"Run {pasteable(*command, '--', wanted)} in the root. If it must stay out of git, list it in `runtime_files`."
    )
    return Problem("uncommitted-file", message, hint, candidate.jobspec, line)
