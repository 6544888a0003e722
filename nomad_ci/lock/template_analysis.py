"""From a template and its options to its job. Each way of filling it is analysed as a plain jobspec would be."""

import itertools
import posixpath
import re
from collections.abc import Iterable
from dataclasses import replace

from nomad_ci import disk, limits
from nomad_ci.config.settings import SourceOptions
from nomad_ci.git.repository import GitError
from nomad_ci.hcl import nodes, values
from nomad_ci.hcl.evaluate import Scope
from nomad_ci.hcl.nodes import HclError
from nomad_ci.hcl.terraform import file_functions, gaps, templates
from nomad_ci.hcl.terraform.variants import Variant, variants
from nomad_ci.lock.analysis import Analyser, Analysis, Filling
from nomad_ci.lock.model import Job
from nomad_ci.lock.observations import ObservedTree
from nomad_ci.lock.outline import Outline, explained, read_outline
from nomad_ci.lock.supplied import Supplied
from nomad_ci.lock.template import Template, TemplateVariables
from nomad_ci.lock.terraform_files import TerraformFiles
from nomad_ci.problems import Failure, Problem, failure, line_at

_FILE_CALL = re.compile(r"file\w*\s*\(")
_HINT = "Fix the template, or the value that fills it here."
_QUOTING_HINT = (
    "Fix the template. A value goes in as it is, so one with quotes, backslashes or newlines needs `${jsonencode(…)}`."
)
_RULES_OUT_A_VARIANT = ("syntax", "evaluation", "missing-file")


class TemplateAnalyser:
    """The work of finding one template's identity and inputs, under one set of options."""

    def __init__(
        self, tree: ObservedTree, jobspec: str, options: SourceOptions, supplied: Supplied | None = None
    ) -> None:
        self._tree, self._jobspec, self._options = tree, jobspec, options
        self._supplied = supplied or Supplied()
        self._has_found_files = self._looks_for_files = False

    def analyse(self, template: Template, env: str) -> Analysis:
        """Both steps read from one folder: the template's own, unless only the root makes its paths resolve."""
        folder = posixpath.dirname(self._jobspec)
        if self._options.workdir or not folder:
            return self._from(self._options.workdir or ".", template, env)
        try:
            beside = self._from(folder, template, env)
        except Failure:
            if from_root := self._from_root(template, env):
                return from_root
            raise
        if self._has_found_files:
            return beside
        return self._from_root(template, env) or beside

    def _from_root(self, template: Template, env: str) -> Analysis | None:
        if not self._looks_for_files:
            return None
        try:
            analysis = self._from(".", template, env)
        except Failure:
            return None
        return analysis if self._has_found_files else None

    def _from(self, workdir: str, template: Template, env: str) -> Analysis:
        analyser = Analyser(self._tree, self._jobspec, replace(self._options, workdir=workdir), self._supplied)
        analyser.read_var_files = template.read_var_files
        variables = TemplateVariables(template, self._options, list(analyser.var_files.values()), self._supplied)
        files = TerraformFiles(self._tree, analyser.named_workdir(), self._options, self._supplied)
        self._looks_for_files = _FILE_CALL.search(template.source) is not None
        with explained("evaluation", self._jobspec, template.source, _HINT):
            variables.declare(analyser.committed_var_files())
            scope = {name: variables.value(name) for name in variables.declared}
            filled = self._fill(template, scope, files)
        self._looks_for_files |= any(_FILE_CALL.search(variant.text) for variant in filled)
        analyser.add_template(files.inputs, variables.declared)
        analysed = self._analyse_each(analyser, template, filled, env)
        variant, first = analysed[0]
        job = self._merged([analysis.job for _, analysis in analysed], template)
        path_variables = {*job.path_variables, *_names_in_paths(template)}
        job = job._replace(
            template=self._options.template,
            vars={name: text for name, text in self._options.vars.items() if name in scope or name in job.variables},
            typed_vars=tuple(name for name in self._options.typed_vars if name in scope),
            variables={**job.variables, **variables.summary()},
            path_variables=tuple(sorted(path_variables)),
            # Any value can add to the job's text, so a deploy that is given one analyses the job again.
            identity_variables=tuple(sorted({*job.identity_variables, *scope} - path_variables)),
            is_computed=True,
        )
        warnings = [*files.problems(self._jobspec, template.source)]
        warnings += [problem for _, analysis in analysed for problem in analysis.warnings]
        is_empty_handed = any(problem.code == "empty-fileset" for problem in warnings)
        self._has_found_files = analyser.has_found_files and not is_empty_handed
        filling = Filling(template, variables, variant)
        return replace(first, job=job, warnings=tuple(dict.fromkeys(warnings)), filling=filling)

    def _fill(self, template: Template, scope: Scope, files: TerraformFiles) -> list[Variant]:
        try:
            every = variants(files.evaluator, template.source, template.body, scope)
            filled = list(itertools.islice(every, limits.TEMPLATE_VARIANTS + 1))
        except HclError:
            self._raise_file_errors(template, files)
            raise
        self._raise_file_errors(template, files)
        if len(filled) > limits.TEMPLATE_VARIANTS:
            self._require_bounded(template, scope)
            files.inputs.is_widened |= bool(self._options.extra_files)
        if line := next((variant.hidden_call_line for variant in filled if variant.hidden_call_line), None):
            self._require_extra_files(line)
            files.inputs.is_widened = True
        return filled

    def _require_extra_files(self, line: int) -> None:
        if not self._options.extra_files:
            message = "this mixes a run-time value with text that reads a file, so the files cannot be told"
            hint = "Give the variable a value in `vars` or `var_files`, or list the possible files in `extra_files`."
            raise failure("unbounded-path", message, hint, self._jobspec, line)

    def _raise_file_errors(self, template: Template, files: TerraformFiles) -> None:
        if files.inputs.has_errors:
            raise Failure(*files.problems(self._jobspec, template.source))

    def _require_bounded(self, template: Template, scope: Scope) -> None:
        """The variants that were not tried could read files that these do not."""
        texts = [template.source, *(leaf for leaf in values.leaves(dict(scope)) if isinstance(leaf, str))]
        if self._options.extra_files or not any(map(_FILE_CALL.search, texts)):
            return
        message = f"the template reads files, and run-time values can fill it in over {limits.TEMPLATE_VARIANTS} ways"
        hint = "Give some of them a value in `vars` or `var_files`, or list the possible files in `extra_files`."
        call = _FILE_CALL.search(template.source)
        raise failure("unbounded-path", message, hint, self._jobspec, call and line_at(template.source, call.start()))

    def _analyse_each(
        self, analyser: Analyser, template: Template, filled: list[Variant], env: str
    ) -> list[tuple[Variant, Analysis]]:
        """A variant that fails is one that no deploy can use, unless its gaps are what made it fail."""
        analysed, failures = [], []
        for variant in filled:
            try:
                analysis = analyser.analyse(self._outline(template, variant), env)
            except GitError:
                raise
            except Failure as error:
                failures.append(Failure(*self._traced(error.problems, variant)))
                code = error.problems[0].code
                may_hide_files = code != "missing-file" and gaps.is_in(variant.text) and _FILE_CALL.search(variant.text)
                if code not in _RULES_OUT_A_VARIANT or may_hide_files:
                    raise failures[-1] from None
            else:
                analysed.append((variant, replace(analysis, warnings=self._traced(analysis.warnings, variant))))
        if not analysed:
            raise failures[0]
        return analysed

    def _outline(self, template: Template, variant: Variant) -> Outline:
        if variant.text in template.read_outlines:
            return template.read_outlines[variant.text]
        for text in dict.fromkeys([variant.text, gaps.without_lone_ones(variant.text)]):
            try:
                outline = read_outline(self._jobspec, disk.encode(text), plain=True, has_gaps=gaps.is_in(text))
            except Failure as error:
                problem = error.problems[0]
                continue
            if not outline:
                hint = "To switch a job off, set `envs = []` for it."
                raise failure("syntax", "once filled, the template holds no `job` block", hint, self._jobspec)
            return outline
        raise Failure(_once_filled(problem, variant))

    def _traced(self, problems: Iterable[Problem], variant: Variant) -> tuple[Problem, ...]:
        """Problems of the filled text, at the template's lines."""
        traced = []
        for problem in problems:
            if problem.line and problem.path not in self._options.var_files:
                problem = replace(problem, line=variant.lines[min(problem.line, len(variant.lines)) - 1])
            traced.append(problem)
        return tuple(traced)

    def _merged(self, jobs: list[Job], template: Template) -> Job:
        first = jobs[0]
        if _is_late([job.id for job in jobs]):
            hint = "The lock needs it. Write it out, or give its variables values in `vars` or a committed var file."
            opening = re.search(r"(?m)^[ \t]*job\b", template.source)
            line = opening and line_at(template.source, opening.start())
            raise failure("unknown-identity", "the job's ID is known only at run time", hint, self._jobspec, line)
        late = {name for job in jobs for name in job.late_identity}
        late |= {name for name in ("namespace", "region") if _is_late([getattr(job, name) for job in jobs])}

        def union(field: str) -> tuple[str, ...]:
            return tuple(sorted({item for job in jobs for item in getattr(job, field)}))

        return first._replace(
            namespace=None if "namespace" in late else first.namespace,
            region=None if "region" in late else first.region,
            home=next((job.home for job in jobs if job.home), None),
            files=union("files"),
            links=union("links"),
            runtime_files=union("runtime_files"),
            variables={name: variable for job in reversed(jobs) for name, variable in job.variables.items()},
            path_variables=union("path_variables"),
            identity_variables=union("identity_variables"),
            late_identity=tuple(sorted(late)),
            is_widened=any(job.is_widened for job in jobs),
            is_random=any(job.is_random for job in jobs),
        )


def _is_late(texts: list[str | None]) -> bool:
    return len(set(texts)) > 1 or gaps.is_in(texts[0] or "")


def _once_filled(problem: Problem, variant: Variant) -> Problem:
    if problem.code != "syntax":
        return problem
    if gaps.is_in(variant.text):  # the parser's words could quote a gap, which the user never wrote
        return replace(problem, message="once the template is filled, it is not valid HCL here", hint=_QUOTING_HINT)
    return replace(problem, message=f"once the template is filled, {problem.message}", hint=_QUOTING_HINT)


def _names_in_paths(template: Template) -> set[str]:
    """The variables that are written inside a call that reads a file, in either step."""
    if not _FILE_CALL.search(template.source):
        return set()
    paths = [call.arguments[0] for call in nodes.calls(template.body, file_functions.NAMES) if call.arguments]
    names = {name for path in paths for name in templates.free_names(path)}
    for call in re.finditer(r"(?<!\w)file\w*\(([^()\n]*)", template.source):
        names.update(re.findall(r"(?<!\$)\$\{~?\s*([\w-]+)", call[1]))
    return names & template.variables.keys()
