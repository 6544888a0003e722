"""From a jobspec and its options to its job: identity, working directory and inputs.

A template has a variant for each way in which run-time values could fill it, and its job is made from all that any of
them reads. A plain jobspec is a template with one variant.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

from nomad_ci.config.settings import SourceOptions
from nomad_ci.core import globs
from nomad_ci.core.problems import Failure, Problem, failure, line_at, warning
from nomad_ci.git.repository import GitError
from nomad_ci.git.tree import MissingSubmodule, Resolved, Tree
from nomad_ci.hcl import values
from nomad_ci.hcl.evaluate import Evaluator
from nomad_ci.hcl.nodes import HclError, LimitError
from nomad_ci.hcl.reach import Search
from nomad_ci.hcl.values import Value
from nomad_ci.lock.file_access import FileAccess, Inputs
from nomad_ci.lock.model import Job, Variable, without_fix
from nomad_ci.lock.observations import ObservedTree
from nomad_ci.lock.outline import Declaration, Outline, explained, read_outline
from nomad_ci.lock.supplied import Supplied
from nomad_ci.lock.var_files import VarFiles
from nomad_ci.lock.variables import VarFile, Variables
from nomad_ci.terraform import gaps
from nomad_ci.terraform.variants import Variant

if TYPE_CHECKING:
    from nomad_ci.lock.template import Filler, Template

Parsed: TypeAlias = "Outline | Template"
T = TypeVar("T")

_PLAIN_NAME = r"[a-z0-9./_-]+"  # never refused, even if it starts as some token does
_RULES_OUT_A_VARIANT = ("syntax", "evaluation", "missing-file")
_ID_HINT = "The lock needs it. Write it out, or give its variables values in `vars` or a committed var file."


class Filling(NamedTuple):
    """A template, the variables that filled it, and the first way in which they could."""

    template: "Template"
    variables: Variables
    variant: Variant


@dataclass(frozen=True)
class Analysis:
    """What was learnt from one jobspec: its job, and the parts that it was worked out from.

    For a template, `variables` and `outline` are those of the filled text.
    """

    job: Job
    warnings: tuple[Problem, ...]
    variables: Variables
    outline: Outline
    var_files: Mapping[str, VarFile]
    filling: Filling | None = None

    @property
    def declared(self) -> Mapping[str, Declaration]:
        """Every variable, those of a template included."""
        if self.filling:
            return {**self.filling.variables.declared, **self.outline.variables}
        return self.outline.variables

    def value(self, name: str) -> Value:
        if self.filling and name in self.filling.variables.declared:
            return self.filling.variables.value(name)
        return self.variables.value(name)


def parse_jobspec(jobspec: str, content: bytes, *, is_template: bool, plain: bool) -> "Parsed | None":
    """A jobspec's outline, or its template. None if the file turns out to hold no job."""
    if not is_template:
        return read_outline(jobspec, content, plain=plain)
    from nomad_ci.lock.template import read_template  # a plain jobspec is spared Terraform's functions

    return read_template(jobspec, content)


def analyse_one(tree: Tree, job: Job, options: SourceOptions, supplied: Supplied) -> Analysis:
    """Analyses a locked job again, with what is known at run time. Never cached, since that may be secret."""
    if job.files or job.runtime_files:  # otherwise the lock had nothing to detect a folder by
        options = replace(options, workdir=job.workdir)
    parsed = parse_jobspec(job.jobspec, tree.read(job.spec_file), is_template=bool(job.template), plain=True)
    assert parsed
    try:
        return analyse_parsed(ObservedTree(tree), job.jobspec, parsed, options, supplied, job.env)
    except GitError:
        raise
    except Failure as error:
        raise Failure(*map(without_fix, error.problems)) from None


def analyse_parsed(
    tree: ObservedTree, jobspec: str, parsed: Parsed, options: SourceOptions, supplied: Supplied, env: str
) -> Analysis:
    """Analyses a jobspec, and screens the errors and warnings so that none quotes a value that may be secret."""

    def analyse(given: Supplied) -> Analysis:
        return Analyser(tree, jobspec, parsed, options, given).analyse(env)

    def screened(problems: tuple[Problem, ...]) -> tuple[Problem, ...]:
        from nomad_ci.lock import screening  # a sound job is spared the rules for secrets

        return screening.screened(problems, lambda given: analyse(given).warnings, jobspec, options, supplied)

    try:
        analysis = analyse(supplied)
    except GitError:
        raise
    except Failure as error:
        problems = error.problems
    else:
        if not analysis.warnings:
            return analysis
        return replace(analysis, warnings=screened(analysis.warnings))
    raise Failure(*screened(problems))  # out here, so that no traceback has the first error as its context


class _Evaluation:
    """One variant, evaluated from one working directory as far as its files and its identity need."""

    def __init__(self, jobspec: str, outline: Outline, variables: Variables, access: FileAccess) -> None:
        self.outline, self.variables, self.inputs = outline, variables, access.inputs
        self._jobspec, self._access = jobspec, access
        self._evaluator = Evaluator(self, outline.locals)

    def find_files(self, *, lenient: bool) -> None:
        """Records in `inputs` what each call can read. A missing file is reported before what fails for lack of it."""
        outline = self.outline
        search = Search(self._evaluator, lenient=lenient)
        errors = []
        with explained("evaluation", self._jobspec, outline.source):
            for part in (*outline.locals.values(), *outline.job.body):
                offset = None
                try:
                    for reached in search.visit(part, {}):
                        offset = reached.call.offset
                        self._access.record(reached, outline.exposed_abspaths)
                except HclError as error:
                    if error.offset is None:
                        error.offset = offset
                    if isinstance(error, LimitError):
                        raise
                    errors.append(error)
            if self.inputs.has_errors:
                raise Failure(*self.inputs.problems_in(self._jobspec, outline.source))
            if errors:
                raise errors[0]

    def identity(self) -> dict[str, str | None]:
        """The ID, namespace and region that the jobspec writes. None where only a run-time variable can tell."""
        with explained("evaluation", self._jobspec, self.outline.source):
            return {name: self._identity_part(name) for name in self.outline.identity}

    def _identity_part(self, name: str) -> str | None:
        attribute = self.outline.identity[name]
        value = self._evaluator.evaluate(attribute.value, {})
        if name == "id" and (values.is_open(value) or value == ""):
            state = "empty" if value == "" else "known only at run time"
            line = line_at(self.outline.source, attribute.offset)
            raise failure("unknown-identity", f"the job's ID is {state}", _ID_HINT, self._jobspec, line)
        if value is None:
            return self.outline.job.labels[0] if name == "id" else ""
        text = values.concatenate([value])
        if values.is_open(text):
            return None
        return str(text)

    # The evaluator's surroundings.

    def variable_names(self) -> list[str]:
        return list(self.variables.declared)

    def variable(self, name: str) -> Value:
        return self.variables.value(name)

    def local(self, name: str, value: Value) -> Value:
        return self.variables.as_seen(name, value)

    def call(self, name: str, *arguments: Value) -> Value:
        return self._access.value(name, *arguments)


class _Attempt(NamedTuple):
    """The variants that can be used from one working directory, and what filling the template read there."""

    workdir: str
    evaluations: dict[Variant, _Evaluation]
    template_inputs: Inputs

    def inputs(self) -> Inputs:
        inputs = Inputs()
        for part in (self.template_inputs, *(evaluation.inputs for evaluation in self.evaluations.values())):
            inputs.include(part)
            inputs.problems += part.problems
        return inputs

    def is_convincing(self) -> bool:
        """Whether it found files, and gave no cause for a warning."""
        inputs = self.inputs()
        return bool(inputs.files or inputs.runtime_files) and not inputs.problems


class Analyser:
    """The work of finding one jobspec's identity and inputs, under one set of options."""

    def __init__(
        self, tree: ObservedTree, jobspec: str, parsed: Parsed, options: SourceOptions, supplied: Supplied
    ) -> None:
        self._tree, self._jobspec, self._parsed = tree, jobspec, parsed
        self._options, self._supplied = options, supplied
        takes_variables = not isinstance(parsed, Outline) or parsed.syntax != "api-json"
        self._var_files = VarFiles(tree, options.var_files if takes_variables else (), options, supplied)
        self._path_variables: set[str] = set()  # of every attempt, since a value could make another one win
        self._filler: Filler | None = None
        if not isinstance(parsed, Outline):
            from nomad_ci.lock import template

            self._filler = template.Filler(jobspec, parsed, options, self._var_files, supplied)

    def analyse(self, env: str) -> Analysis:
        attempt = self._best_attempt()
        identities = self._for_each_variant(attempt.evaluations, lambda one: attempt.evaluations[one].identity())
        attempt = attempt._replace(evaluations={variant: attempt.evaluations[variant] for variant in identities})
        variant, first = next(iter(attempt.evaluations.items()))

        job = Job(env, self._jobspec, id="", workdir=attempt.workdir or ".")
        job = self._with_identity(job, list(identities.values()))
        job = self._with_variables(job, list(attempt.evaluations.values()))
        job, config_warnings = self._with_files(job, attempt.inputs())
        outlines = [evaluation.outline for evaluation in attempt.evaluations.values()]
        job = job._replace(
            home=self._options.home if any("pathexpand" in outline.source for outline in outlines) else None,
            syntax=first.outline.syntax,
            apparent_shape=first.outline.apparent_shape,
            is_random=any(outline.random_calls for outline in outlines),
        )
        _require_writable(job)
        self._refuse_secret_names(job, variant, first.outline)

        warnings = dict.fromkeys([*self._warnings_of(attempt), *config_warnings])
        filling = None
        if self._filler:
            filling = Filling(self._filler.template, self._filler.variables, variant)
        return Analysis(job, tuple(warnings), first.variables, first.outline, self._var_files.by_path, filling)

    def _best_attempt(self) -> _Attempt:
        """From the jobspec's own folder, unless `workdir` names another or only the root makes its paths resolve."""
        folder = posixpath.dirname(self._jobspec)
        if self._options.workdir:
            return self._attempt(self._named_workdir())
        if not folder:
            return self._attempt("")
        beside = self._attempt_or_failure(folder)
        if isinstance(beside, _Attempt) and (beside.is_convincing() or not beside.inputs().has_calls):
            return beside
        from_root = self._attempt_or_failure("")
        if isinstance(from_root, _Attempt):
            if from_root.is_convincing():
                return from_root
            if isinstance(beside, Failure) and from_root.inputs().files:
                return from_root
        if isinstance(beside, Failure):
            raise beside
        return beside

    def _attempt_or_failure(self, workdir: str) -> _Attempt | Failure:
        """Raises only where it cannot be told whether the paths resolve from that folder."""
        try:
            return self._attempt(workdir)
        except (GitError, MissingSubmodule):
            raise
        except Failure as error:
            if error.problems[0].code == "limit":
                raise
            return error

    def _named_workdir(self) -> str:
        folder = posixpath.normpath(self._options.workdir or ".")
        if folder == posixpath.dirname(self._jobspec):  # spares every warm run a look at it
            return folder
        found = self._tree.resolve(folder)
        if found.kind != "folder":
            message = f"`workdir` is `{self._options.workdir}`, which is not a folder in the repository"
            raise failure("config", message, "Give a path from the root of the repository.", self._jobspec)
        return found.path

    def _attempt(self, workdir: str) -> _Attempt:
        if self._filler:
            variants, template_inputs = self._filler.fill(self._tree, workdir)
        else:
            variants, template_inputs = [Variant(self._parsed.source)], Inputs()
        evaluations = self._for_each_variant(variants, lambda variant: self._evaluate(variant, workdir))
        return _Attempt(workdir, evaluations, template_inputs)

    def _evaluate(self, variant: Variant, workdir: str) -> _Evaluation:
        outline = self._filler.outline(variant) if self._filler else self._parsed
        assert isinstance(outline, Outline)
        overrides = {**self._options.vars, **self._supplied.overrides}
        variables = Variables(outline.variables, overrides, list(self._var_files.by_path.values()), self._supplied)
        access = FileAccess(self._tree, workdir, self._options, self._supplied)
        evaluation = _Evaluation(self._jobspec, outline, variables, access)
        try:
            evaluation.find_files(lenient=bool(self._options.extra_files))
        finally:
            self._path_variables |= variables.consulted
        return evaluation

    def _for_each_variant(self, variants: Iterable[Variant], step: Callable[[Variant], T]) -> dict[Variant, T]:
        """Takes a step for each variant. One that fails is one that no deploy can use, unless its gaps made it fail."""
        results = {}
        failures = []
        for variant in variants:
            try:
                results[variant] = step(variant)
            except (GitError, MissingSubmodule):
                raise
            except Failure as error:
                failures.append(Failure(*self._at_source_lines(error.problems, variant)))
                code = error.problems[0].code
                if code not in _RULES_OUT_A_VARIANT:
                    raise failures[-1] from None
                if code != "missing-file" and variant.may_hide_files:
                    raise failures[-1] from None
        if not results:
            raise failures[0]
        return results

    def _at_source_lines(self, problems: Iterable[Problem], variant: Variant) -> list[Problem]:
        """Problems of a variant's text, at the lines of the jobspec as it is written."""
        placed = []
        for problem in problems:
            if problem.line and problem.path not in self._options.var_files:
                problem = replace(problem, line=variant.source_line(problem.line))
            placed.append(problem)
        return placed

    def _with_identity(self, job: Job, identities: list[dict[str, str | None]]) -> Job:
        job_id = _agreed([identity["id"] for identity in identities])
        if job_id is None:
            opening = re.search(r"(?m)^[ \t]*job\b", self._parsed.source)
            line = line_at(self._parsed.source, opening.start()) if opening else None
            raise failure("unknown-identity", "the job's ID is known only at run time", _ID_HINT, self._jobspec, line)
        place: dict[str, str | None] = {}
        late = []
        for name, default in (("namespace", self._options.namespace), ("region", self._options.region)):
            written = [identity.get(name, "") for identity in identities]
            text = _agreed([(default or "") if text == "" else text for text in written])
            if text is None:
                late.append(name)
                place[name] = None
            else:
                place[name] = text or default
        return job._replace(id=job_id, namespace=place["namespace"], region=place["region"], late_identity=tuple(late))

    def _with_variables(self, job: Job, evaluations: list[_Evaluation]) -> Job:
        declared: dict[str, Variable] = {}
        in_paths = set(self._path_variables)
        consulted: set[str] = set()
        for evaluation in reversed(evaluations):
            declared |= evaluation.variables.summary()
            consulted |= evaluation.variables.consulted
        if self._filler:
            placeholders = self._filler.variables.summary()
            declared |= placeholders
            in_paths |= self._filler.path_variables()
            consulted.update(placeholders)  # any value can add to the job's text, and so change its identity
            typed_vars = tuple(name for name in self._options.typed_vars if name in placeholders)
            job = job._replace(template=self._options.template, typed_vars=typed_vars)
        return job._replace(
            vars={name: text for name, text in self._options.vars.items() if name in declared},
            var_files=tuple(self._var_files.by_path),
            variables=declared,
            path_variables=tuple(sorted(in_paths)),
            identity_variables=tuple(sorted(consulted - in_paths)),
            is_computed=bool(self._filler or self._var_files.computed),
        )

    def _with_files(self, job: Job, inputs: Inputs) -> tuple[Job, list[Problem]]:
        """Adds what the config names to what the jobspec reads. The warnings are about the former."""
        spec = self._tree.resolve(self._jobspec)
        inputs.include(self._var_files.inputs)
        inputs.include(self._var_files.inputs_of(job.variables))
        warnings = [problem for file in self._var_files.computed for problem in file.warnings]
        inputs.include(self._matches("extra_files", self._options.extra_files, warnings))
        triggers = self._matches("trigger_files", self._options.trigger_files, warnings)
        job = job._replace(
            files=tuple(sorted(inputs.files)),
            links=tuple(sorted({*inputs.links, *triggers.links, *spec.links})),
            runtime_files=tuple(sorted(inputs.runtime_files)),
            trigger_files=tuple(sorted(triggers.files)),
            is_widened=inputs.is_widened,
            source=spec.path if spec.links else None,
        )
        return job, warnings

    def _matches(self, option: str, patterns: tuple[str, ...], warnings: list[Problem]) -> Inputs:
        """The files that an option's patterns name. Each pattern that names none adds to `warnings`."""
        matches = Inputs()
        for pattern in patterns:
            try:
                found = self._expand(pattern)
            except globs.GlobError as error:
                raise failure("limit", f"`{pattern}` in `{option}`: {error}", "Narrow it.", self._jobspec) from None
            files = [resolved for resolved in found if resolved.kind == "file"]
            for resolved in files:
                matches.add(resolved)
            if not files:
                message = f"`{pattern}` in `{option}` matches nothing"
                hint = "Paths start at the root of the repository."
                warnings.append(warning("unused-config", message, hint, self._jobspec))
        return matches

    def _expand(self, pattern: str) -> list[Resolved]:
        """A pattern in the config names a file, everything in a folder, or what a glob matches."""
        exact = self._tree.resolve(pattern)
        if exact.kind == "file":
            return [exact]
        if exact.kind == "folder":
            return list(self._tree.glob(f"{globs.escape(pattern)}/**").values())
        return list(self._tree.glob(globs.rooted(pattern)).values())

    def _warnings_of(self, attempt: _Attempt) -> list[Problem]:
        warnings = attempt.template_inputs.problems_in(self._jobspec, self._parsed.source)
        for variant, evaluation in attempt.evaluations.items():
            of_calls = evaluation.inputs.problems_in(self._jobspec, evaluation.outline.source)
            warnings += self._at_source_lines([*evaluation.outline.warnings, *of_calls], variant)
        return warnings

    def _refuse_secret_names(self, job: Job, variant: Variant, outline: Outline) -> None:
        """Raises if a name holds a secret. Paths that git has aside, the lock holds no other evaluated values."""
        if self._supplied != Supplied():  # no lock is written from it
            return
        written = (*self._options.runtime_files, self._options.namespace, self._options.region)
        for name in filter(None, (job.id, job.namespace, job.region, *job.runtime_files)):
            if name in written or re.fullmatch(_PLAIN_NAME, name):
                continue
            from nomad_ci import secrecy  # few hooks need it

            if secrecy.holds_secret(name):
                message = "the job's ID, namespace or region, or the path of a run-time file, holds a secret"
                hint = "The lock would show it. Check which values that name is made from."
                line = variant.source_line(line_at(outline.source, outline.job.offset))
                raise failure("evaluation", message, hint, self._jobspec, line)


def _agreed(texts: list[str | None]) -> str | None:
    """The text that every variant gives. None if only run time can tell."""
    first = texts[0]
    if first is None or len(set(texts)) > 1 or gaps.is_in(first):
        return None
    return first


def _require_writable(job: Job) -> None:
    for name in (job.id, job.namespace or "", job.region or "", *job.paths, *job.runtime_files):
        try:
            name.encode()
        except UnicodeEncodeError:
            shown = name.encode(errors="backslashreplace").decode()
            raise failure("encoding", f"the name `{shown}` is not UTF-8", "Rename it.", job.jobspec) from None
