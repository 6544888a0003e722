"""A jobspec that is a Terraform template, the values that fill it, and the variants that they give."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nomad_ci.config.settings import SourceOptions
from nomad_ci.core import disk, limits
from nomad_ci.core.problems import Failure, Problem, failure, line_at
from nomad_ci.hcl import nodes, parse, types, values
from nomad_ci.hcl.evaluate import Evaluator
from nomad_ci.hcl.nodes import Expression, HclError
from nomad_ci.hcl.values import Value
from nomad_ci.lock.file_access import Inputs
from nomad_ci.lock.observations import ObservedTree
from nomad_ci.lock.outline import Declaration, Outline, explained, read_outline
from nomad_ci.lock.supplied import Supplied
from nomad_ci.lock.terraform_files import TerraformFiles
from nomad_ci.lock.var_files import ComputedVarFile, VarFiles
from nomad_ci.lock.variables import Variables
from nomad_ci.terraform import file_functions, gaps, templates
from nomad_ci.terraform.variants import FILE_CALL, Variant, variants

_NOMADS_OWN = re.compile(r"NOMAD_\w+|(?:attr|meta|node|var|local)\.[\w.-]+")
_HINT = "Fix the template, or the value that fills it here."
_QUOTING_HINT = (
    "Fix the template. A value goes in as it is, so one with quotes, backslashes or newlines needs `${jsonencode(…)}`."
)


@dataclass(frozen=True)
class Template:
    """A parsed template. Its variables are its free names, each with the type that its use suggests."""

    source: str
    body: Expression
    variables: Mapping[str, Declaration]


def read_template(path: str, content: bytes) -> Template:
    source = disk.decode(content, path)
    with explained("syntax", path, source):
        body = templates.parse(source)
        offsets = templates.free_names(body)
        expected = templates.expected_types(body, list(offsets))
    return Template(source, body, {name: Declaration(expected[name], None, offsets[name]) for name in offsets})


class TemplateVariables(Variables):
    """A template's variables. They come from the same sources as any job's, but nothing converts them to a type."""

    def __init__(self, template: Template, options: SourceOptions, var_files: VarFiles, supplied: Supplied) -> None:
        self._template, self._options = template, options
        overrides = {**options.vars, **supplied.overrides}
        super().__init__(self._declarations(var_files.committed), overrides, list(var_files.by_path.values()), supplied)

    def _declarations(self, committed_files: Sequence[Mapping[str, Value]]) -> dict[str, Declaration]:
        """Each variable with the type of its committed value, which shows it better than its use does."""
        declared = {}
        for name, declaration in self._template.variables.items():
            value = self._committed(name, committed_files)
            if value is not None and not values.is_open(value):
                declaration = Declaration(types.inferred_type(value), None, declaration.offset)
            declared[name] = declaration
        return declared

    def _committed(self, name: str, files: Sequence[Mapping[str, Value]]) -> Value:
        if name in self._options.vars:
            return self._from_config(name)
        for file in reversed(files):
            if name in file:
                if isinstance(file, ComputedVarFile) and file.is_private(name):
                    return None
                return file[name]
        return None

    def _from_config(self, name: str) -> Value:
        text = self._options.vars[name]
        return _as_expression(text) if name in self._options.typed_vars else text

    def value(self, name: str) -> Value:
        if name not in self._values:
            value = self.as_seen(name, self._value(name))
            # An unknown of its own, so that two conditions on it are seen to agree.
            self._values[name] = values.Unknown() if value is values.UNKNOWN else value
        return self._values[name]

    def _value(self, name: str) -> Value:
        if self._supplied.stand_ins and name in self._supplied.stand_ins:
            return self._supplied.stand_ins[name]
        if name in self._supplied.overrides:
            return self._from_text(name, self._supplied.overrides[name])
        if name in self._options.vars:
            return self._from_config(name)
        for file in reversed(self._files):
            if file is None:
                return values.UNKNOWN
            if name in file:
                return file[name]
        if name in self._environment:
            return self._from_text(name, self._environment[name])
        self._refuse_nomads_own(name)
        return values.UNKNOWN

    def _from_text(self, name: str, text: str) -> Value:
        declaration = self.declared[name]
        kind = types.type_name(declaration.type)
        if kind in ("any", "string"):
            return text
        try:
            return _as_expression(text)
        except HclError:
            if kind in ("number", "bool"):
                return text
        hint = """Write a list as '["a", "b"]' and a map as '{a = "b"}', with the single quotes for the shell."""
        raise HclError(f"the template needs a list or a map for `{name}`, and got text", declaration.offset, hint)

    def _refuse_nomads_own(self, name: str) -> None:
        """Raises for one of Nomad's names. A forgotten `$` would otherwise pass for a run-time variable."""
        offset = self.declared[name].offset
        if found := _NOMADS_OWN.match(self._template.source, offset):
            hint = f"If Nomad is to fill it in, write `$${{{found[0]}}}`. Otherwise set it in `vars` or `var_files`."
            raise HclError(f"the template has no value for `{name}`", offset, hint)


def _as_expression(text: str) -> Value:
    return Evaluator().evaluate(parse.parse_expression(text), {})


class Filler:
    """A template with one job's values, ready to be filled from a working directory."""

    def __init__(
        self, jobspec: str, template: Template, options: SourceOptions, var_files: VarFiles, supplied: Supplied
    ) -> None:
        self.template = template
        self._jobspec, self._options, self._supplied = jobspec, options, supplied
        with explained("evaluation", jobspec, template.source, _HINT):
            self.variables = TemplateVariables(template, options, var_files, supplied)
            self._scope = {name: self.variables.value(name) for name in self.variables.declared}

    def fill(self, tree: ObservedTree, workdir: str) -> tuple[list[Variant], Inputs]:
        """The variants, and the files that the template's own calls read."""
        source = self.template.source
        files = TerraformFiles(tree, workdir, self._options, self._supplied)
        with explained("evaluation", self._jobspec, source, _HINT):
            try:
                every = variants(files.evaluator, source, self.template.body, self._scope)
                filled = list(itertools.islice(every, limits.TEMPLATE_VARIANTS + 1))
            except HclError:
                self._raise_file_errors(files.inputs)
                raise
            self._raise_file_errors(files.inputs)
            is_cut_short = len(filled) > limits.TEMPLATE_VARIANTS
            hidden_call_lines = [variant.hidden_call_line for variant in filled if variant.hidden_call_line]
            if self._options.extra_files:
                files.inputs.is_widened |= is_cut_short or bool(hidden_call_lines)
                return filled, files.inputs
            if is_cut_short:
                self._refuse_untried_variants()
        if hidden_call_lines:
            message = "this mixes a run-time value with text that reads a file, so the files cannot be told"
            hint = "Give the variable a value in `vars` or `var_files`, or list the possible files in `extra_files`."
            raise failure("unbounded-path", message, hint, self._jobspec, hidden_call_lines[0])
        return filled, files.inputs

    def outline(self, variant: Variant) -> Outline:
        """Parses a variant. If that fails, the gaps that have a line to themselves are left out."""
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

    def path_variables(self) -> set[str]:
        """The variables that are written inside a call that reads a file, be it Terraform's call or Nomad's."""
        source = self.template.source
        if not FILE_CALL.search(source):
            return set()
        names: set[str] = set()
        for call in nodes.calls(self.template.body, file_functions.NAMES):
            if call.arguments:
                names.update(templates.free_names(call.arguments[0]))
        for arguments in re.findall(r"(?<!\w)file\w*\(([^()\n]*)", source):
            names.update(re.findall(r"(?<!\$)\$\{~?\s*([\w-]+)", arguments))
        return names & self.template.variables.keys()

    def _raise_file_errors(self, inputs: Inputs) -> None:
        if inputs.has_errors:
            raise Failure(*inputs.problems_in(self._jobspec, self.template.source))

    def _refuse_untried_variants(self) -> None:
        """Raises if the variants that were not tried could read files that the others do not."""
        source = self.template.source
        texts = [source, *(leaf for leaf in values.leaves(self._scope) if isinstance(leaf, str))]
        if not any(map(FILE_CALL.search, texts)):
            return
        message = f"the template reads files, and run-time values can fill it in over {limits.TEMPLATE_VARIANTS} ways"
        hint = "Give some of them a value in `vars` or `var_files`, or list the possible files in `extra_files`."
        call = FILE_CALL.search(source)
        line = line_at(source, call.start()) if call else None
        raise failure("unbounded-path", message, hint, self._jobspec, line)


def _once_filled(problem: Problem, variant: Variant) -> Problem:
    if problem.code != "syntax":
        return problem
    cause = problem.message
    if gaps.is_in(variant.text):  # the parser's words could quote a gap, which the user never wrote
        cause = "it is not valid HCL here"
    return Problem("syntax", f"once the template is filled, {cause}", _QUOTING_HINT, problem.path, problem.line)
