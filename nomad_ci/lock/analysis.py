"""From a jobspec's outline and options to its job: identity, working directory and inputs."""

import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from nomad_ci import globs
from nomad_ci.config.settings import SourceOptions
from nomad_ci.git.repository import GitError
from nomad_ci.git.tree import Resolved, Tree
from nomad_ci.hcl import values
from nomad_ci.hcl.evaluate import Evaluator
from nomad_ci.hcl.nodes import HclError, LimitError
from nomad_ci.hcl.reach import Search
from nomad_ci.hcl.values import Value
from nomad_ci.lock.computed_var_file import ComputedVarFile
from nomad_ci.lock.file_access import FileAccess, Inputs, explain_absence
from nomad_ci.lock.model import Job
from nomad_ci.lock.observations import ObservedTree
from nomad_ci.lock.outline import Declaration, Outline, explained, read_outline
from nomad_ci.lock.supplied import Supplied
from nomad_ci.lock.variables import VarFile, Variables, calls_functions, parse_var_file, read_var_file
from nomad_ci.problems import Failure, Problem, failure, line_at, warning

if TYPE_CHECKING:
    from nomad_ci.hcl.terraform.variants import Variant
    from nomad_ci.lock.template import Template
    from nomad_ci.lock.terraform_files import TerraformFiles

_PLAIN_NAME = r"[a-z0-9./_-]+"  # never refused, even if it starts as some token does


class Filling(NamedTuple):
    """A template, the variables that filled it, and the first way in which they could."""

    template: "Template"
    variables: Variables
    variant: "Variant"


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


class _Attempt:
    """One evaluation of the jobspec, from one working directory."""

    def __init__(self, outline: Outline, access: FileAccess, variables: Variables, *, lenient: bool) -> None:
        self.access, self._variables = access, variables
        self.evaluator = Evaluator(self, outline.locals)
        self.error: HclError | None = None
        search = Search(self.evaluator, lenient=lenient)
        for part in (*outline.locals.values(), *outline.job.body):
            offset = None
            try:
                for reached in search.visit(part, {}):
                    offset = reached.call.offset
                    access.record(reached, outline.exposed_abspaths)
            except HclError as error:
                if error.offset is None:
                    error.offset = offset
                if isinstance(error, LimitError):
                    raise
                if self.error is None:
                    self.error = error

    @property
    def is_sound(self) -> bool:
        return not self.error and not self.access.inputs.has_errors

    def variable_names(self) -> list[str]:
        return list(self._variables.declared)

    def variable(self, name: str) -> Value:
        return self._variables.value(name)

    def local(self, name: str, value: Value) -> Value:
        return self._variables.as_seen(name, value)

    def call(self, name: str, *arguments: Value) -> Value:
        return self.access.value(name, *arguments)


class Analyser:
    """The work of finding one jobspec's identity and inputs, under one set of options."""

    def __init__(
        self, tree: ObservedTree, jobspec: str, options: SourceOptions, supplied: Supplied | None = None
    ) -> None:
        self._tree, self._jobspec, self._options = tree, jobspec, options
        self._supplied = supplied or Supplied()
        self._from_config = Inputs()
        self._warnings: list[Problem] = []
        self._from_template = Inputs()
        self._template_variables: Collection[str] = ()
        self._computed: list[ComputedVarFile] = []
        self._committed: list[Mapping[str, Value]] = []
        self.read_var_files: Mapping[tuple[str, bytes], Mapping[str, Value]] = {}  # those that need no parsing
        self.has_found_files = False  # from the working directory

    @cached_property
    def var_files(self) -> dict[str, VarFile]:
        return dict(map(self._var_file, self._options.var_files))

    def committed_var_files(self) -> list[Mapping[str, Value]]:
        """Those that anyone with the repository can read."""
        return self._committed if self.var_files else []

    def add_template(self, inputs: Inputs, variables: Collection[str]) -> None:
        """Says that the outlines to come were filled from a template, which read these files and variables."""
        self._from_template, self._template_variables = inputs, variables

    def analyse(self, outline: Outline, env: str) -> Analysis:
        options, self._warnings = self._options, []
        var_files: dict[str, VarFile] = {}
        if outline.syntax != "api-json" or options.template:
            var_files = self.var_files
        overrides = {**options.vars, **self._supplied.overrides}
        variables = Variables(outline.variables, overrides, list(var_files.values()), self._supplied)
        with explained("evaluation", self._jobspec, outline.source):
            workdir, attempt = self._best_attempt(outline, variables)
            self._warnings += self._settle(outline, attempt)
            path_variables = sorted(variables.consulted)
            identity = {name: self._identity_part(outline, attempt, name) for name in outline.identity}
        inputs, spec = attempt.access.inputs, self._tree.resolve(self._jobspec)
        inputs.include(self._from_template)
        self.has_found_files |= bool(inputs.files or inputs.runtime_files)
        self._add_computed(inputs, {*outline.variables, *self._template_variables})
        files = inputs.files | self._matches("extra_files", options.extra_files)
        triggers = self._matches("trigger_files", options.trigger_files)
        late = tuple(name for name, text in identity.items() if text is None)
        job = Job(
            env=env,
            jobspec=self._jobspec,
            id=identity["id"] or "",
            workdir=workdir or ".",
            namespace=_written_or_default(identity, "namespace", options.namespace),
            region=_written_or_default(identity, "region", options.region),
            home=options.home if "pathexpand" in outline.source else None,
            vars={name: text for name, text in options.vars.items() if name in outline.variables},
            var_files=tuple(var_files),
            files=tuple(sorted(files)),
            links=tuple(sorted({*inputs.links, *self._from_config.links, *spec.links})),
            runtime_files=tuple(sorted(inputs.runtime_files | self._from_config.runtime_files)),
            trigger_files=tuple(sorted(triggers)),
            syntax=outline.syntax,
            variables=variables.summary(),
            path_variables=tuple(path_variables),
            identity_variables=tuple(sorted(variables.consulted - set(path_variables))),
            late_identity=late,
            apparent_shape=outline.apparent_shape,
            is_widened=inputs.is_widened,
            is_random=bool(outline.random_calls),
            is_computed=bool(self._computed),
            source=spec.path if spec.links else None,
        )
        _require_writable(job)
        self._refuse_secret_names(job, outline)
        return Analysis(job, (*outline.warnings, *self._warnings), variables, outline, var_files)

    def _refuse_secret_names(self, job: Job, outline: Outline) -> None:
        """Apart from the paths of files that git has, these are the only evaluated values in the lock."""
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
                raise failure("evaluation", message, hint, self._jobspec, line_at(outline.source, outline.job.offset))

    def _add_computed(self, inputs: Inputs, names: set[str]) -> None:
        """Even a value that a later var file outranks counts, since that file may be known only at run time."""
        for file in self._computed:
            for name in file:
                if name in names and name not in self._options.vars:
                    inputs.include(file.inputs_of(name))
            self._warnings += file.warnings

    def _var_file(self, path: str) -> tuple[str, VarFile]:
        known = self._supplied.files
        if globs.matcher(self._options.runtime_files)(path):
            self._from_config.runtime_files.add(path)
            content = None
        else:
            found = self._tree.resolve(path)
            if found.kind != "file":
                problem = explain_absence(found, "`var_files` names")
                hint = "Correct the path, which starts at the root of the repository, or add it to `runtime_files`."
                raise Failure(replace(problem, hint=hint))
            self._from_config.add(found)
            path, content = found.path, self._tree.read(found.path)
        if content is not None:
            self._committed.append(self._committed_var_file(path, content))
            return path, self._committed[-1]
        if known is None:
            return path, None
        return path, read_var_file(path, known.get(path, b""))

    def _committed_var_file(self, path: str, content: bytes) -> Mapping[str, Value]:
        if self._supplied.concealer:
            content = self._supplied.concealer.var_file(path, content)
        if (path, content) in self.read_var_files:
            return self.read_var_files[path, content]
        if not calls_functions(path, content):
            return read_var_file(path, content)
        self._computed.append(ComputedVarFile(path, *parse_var_file(path, content), self._files_from))
        return self._computed[-1]

    def _files_from(self, folder: str) -> "TerraformFiles":
        from nomad_ci.lock.terraform_files import TerraformFiles  # most jobs are spared Terraform's functions

        if self._supplied.stand_ins is not None:  # what a private file gives has a stand-in, so the file needs none
            return TerraformFiles(self._tree, folder, self._options, Supplied(concealer=self._supplied.concealer))
        return TerraformFiles(self._tree, folder, self._options, self._supplied)

    def named_workdir(self) -> str:
        folder = posixpath.normpath(self._options.workdir or ".")
        if folder == posixpath.dirname(self._jobspec):  # spares every warm run a look at it
            return folder
        found = self._tree.resolve(folder)
        if found.kind != "folder":
            message = f"`workdir` is `{self._options.workdir}`, which is not a folder in the repository"
            raise failure("config", message, "Give a path from the root of the repository.", self._jobspec)
        return found.path

    def _best_attempt(self, outline: Outline, variables: Variables) -> tuple[str, _Attempt]:
        """The jobspec's own folder, unless only the root makes its paths resolve."""

        def attempt(folder: str) -> _Attempt:
            access = FileAccess(self._tree, folder, self._options, self._supplied)
            return _Attempt(outline, access, variables, lenient=bool(self._options.extra_files))

        folder = posixpath.dirname(self._jobspec)
        if self._options.workdir:
            return self.named_workdir(), attempt(self.named_workdir())
        beside = attempt(folder)
        looks_outside = bool(outline.job.body or outline.locals)
        if folder and looks_outside and not _has_found(beside):
            from_root = attempt("")
            only_root_is_sound = from_root.is_sound and not beside.is_sound
            if _has_found(from_root) or (only_root_is_sound and from_root.access.inputs.files):
                return "", from_root
        return folder, beside

    def _settle(self, outline: Outline, attempt: _Attempt) -> list[Problem]:
        """Raises the errors, and returns the warnings. A missing file stays in `path` for the caller to look at."""
        placed = [
            replace(problem, path=problem.path or self._jobspec, line=line_at(outline.source, offset))
            for problem, offset in attempt.access.inputs.problems
        ]
        problems = list(dict.fromkeys(placed))
        if attempt.access.inputs.has_errors:
            raise Failure(*problems)
        if attempt.error:
            raise attempt.error
        return problems

    def _identity_part(self, outline: Outline, attempt: _Attempt, name: str) -> str | None:
        """None when only a run-time variable can tell."""
        attribute = outline.identity[name]
        value = attempt.evaluator.evaluate(attribute.value, {})
        if name == "id" and (values.is_open(value) or value == ""):
            state = "empty" if value == "" else "known only at run time"
            hint = "The lock needs it. Write it out, or give its variables values in `vars` or a committed var file."
            line = line_at(outline.source, attribute.offset)
            raise failure("unknown-identity", f"the job's ID is {state}", hint, self._jobspec, line)
        if value is None:
            return outline.job.labels[0] if name == "id" else ""
        text = values.concatenate([value])
        if values.is_open(text):
            return None
        return str(text)

    def _matches(self, option: str, patterns: tuple[str, ...]) -> set[str]:
        files = set()
        for pattern in patterns:
            try:
                found = self._expand(pattern)
            except globs.GlobError as error:
                raise failure("limit", f"`{pattern}` in `{option}`: {error}", "Narrow it.", self._jobspec) from None
            found = [resolved for resolved in found if resolved.kind == "file"]
            for resolved in found:
                self._from_config.add(resolved)
                files.add(resolved.path)
            if not found:
                message = f"`{pattern}` in `{option}` matches nothing"
                hint = "Paths start at the root of the repository."
                self._warnings.append(warning("unused-config", message, hint, self._jobspec))
        return files

    def _expand(self, pattern: str) -> list[Resolved]:
        """A pattern in the config names a file, everything in a folder, or what a glob matches."""
        exact = self._tree.resolve(pattern)
        if exact.kind == "file":
            return [exact]
        if exact.kind == "folder":
            return list(self._tree.glob(f"{globs.escape(pattern)}/**").values())
        return list(self._tree.glob(globs.rooted(pattern)).values())


def _written_or_default(identity: Mapping[str, str | None], name: str, default: str | None) -> str | None:
    """None when only a run-time variable can tell."""
    written = identity.get(name, "")
    if written is None:
        return None
    return written or default


def _has_found(attempt: _Attempt) -> bool:
    inputs = attempt.access.inputs
    return attempt.is_sound and not inputs.problems and bool(inputs.files or inputs.runtime_files)


def _require_writable(job: Job) -> None:
    for name in (job.id, job.namespace or "", job.region or "", *job.paths, *job.runtime_files):
        try:
            name.encode()
        except UnicodeEncodeError:
            shown = name.encode(errors="backslashreplace").decode()
            raise failure("encoding", f"the name `{shown}` is not UTF-8", "Rename it.", job.jobspec) from None


def analyse_one(tree: Tree, job: Job, options: SourceOptions, supplied: Supplied) -> Analysis:
    """Analyses a locked job again, with what is known at run time. Never cached, since that may be secret."""
    content = tree.read(job.spec_file)
    if job.files or job.runtime_files:  # otherwise the lock had nothing to detect a folder by
        options = replace(options, workdir=job.workdir)
    parsed: Outline | Template | None
    if job.template:
        from nomad_ci.lock.template import read_template

        parsed = read_template(job.jobspec, content)
    else:
        parsed = read_outline(job.jobspec, content, plain=True)
    assert parsed
    return analyse_parsed(ObservedTree(tree), job.jobspec, parsed, options, supplied, job.env)


def analyse_parsed(
    tree: ObservedTree, jobspec: str, parsed: "Outline | Template", options: SourceOptions, supplied: Supplied, env: str
) -> Analysis:
    """Every analysis starts here, so that no error or warning quotes a value that may be secret."""

    def analyse(given: Supplied) -> Analysis:
        if isinstance(parsed, Outline):
            return Analyser(tree, jobspec, options, given).analyse(parsed, env)
        from nomad_ci.lock.template_analysis import TemplateAnalyser

        return TemplateAnalyser(tree, jobspec, options, given).analyse(parsed, env)

    def screened(problems: tuple[Problem, ...]) -> tuple[Problem, ...]:
        from nomad_ci.lock import screening  # a sound job is spared the rules for secrets

        return screening.screened(problems, analyse, jobspec, options, supplied)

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
