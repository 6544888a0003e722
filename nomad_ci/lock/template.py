"""A jobspec that is a Terraform template, and the values that fill it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nomad_ci import disk
from nomad_ci.config.settings import SourceOptions
from nomad_ci.hcl import parse, types, values
from nomad_ci.hcl.evaluate import Evaluator
from nomad_ci.hcl.nodes import Expression, HclError
from nomad_ci.hcl.terraform import templates, usage
from nomad_ci.hcl.values import Value
from nomad_ci.lock.computed_var_file import ComputedVarFile
from nomad_ci.lock.outline import Declaration, Outline, explained
from nomad_ci.lock.supplied import Supplied
from nomad_ci.lock.variables import VarFile, Variables

_NOMADS_OWN = re.compile(r"NOMAD_\w+|(?:attr|meta|node|var|local)\.[\w.-]+")


@dataclass(frozen=True)
class Template:
    """A parsed template. Its variables are its free names, each with the type that its use suggests."""

    source: str
    body: Expression
    variables: Mapping[str, Declaration]
    # Read ahead of the analysis, by their content.
    read_outlines: Mapping[str, Outline] = field(default_factory=dict)
    read_var_files: Mapping[tuple[str, bytes], Mapping[str, Value]] = field(default_factory=dict)


def read_template(path: str, content: bytes) -> Template:
    source = disk.decode(content, path)
    with explained("syntax", path, source):
        body = templates.parse(source)
        offsets = templates.free_names(body)
        expected = usage.expected_types(body, list(offsets))
    return Template(source, body, {name: Declaration(expected[name], None, offsets[name]) for name in offsets})


class TemplateVariables(Variables):
    """A template's variables. They come from the same sources as any job's, but nothing converts them to a type."""

    def __init__(
        self, template: Template, options: SourceOptions, var_files: Sequence[VarFile], supplied: Supplied
    ) -> None:
        self._template, self._options = template, options
        super().__init__({}, {**options.vars, **supplied.overrides}, var_files, supplied)

    def declare(self, committed_files: Sequence[Mapping[str, Value]]) -> None:
        """A committed value shows a variable's type better than its use does."""
        declared = {}
        for name, declaration in self._template.variables.items():
            value = self._committed(name, committed_files)
            if value is not None and not values.is_open(value):
                declaration = Declaration(types.inferred_type(value), None, declaration.offset)
            declared[name] = declaration
        self.declared = declared

    def _committed(self, name: str, files: Sequence[Mapping[str, Value]]) -> Value:
        if name in self._options.vars:
            return self._from_config(name)
        for file in reversed(files):
            if name in file:
                return None if isinstance(file, ComputedVarFile) and file.is_private(name) else file[name]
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
        """Otherwise a forgotten `$` would pass for a run-time variable, and fail only at the deploy."""
        offset = self.declared[name].offset
        if found := _NOMADS_OWN.match(self._template.source, offset):
            hint = f"If Nomad is to fill it in, write `$${{{found[0]}}}`. Otherwise set it in `vars` or `var_files`."
            raise HclError(f"the template has no value for `{name}`", offset, hint)


def _as_expression(text: str) -> Value:
    return Evaluator().evaluate(parse.parse_expression(text), {})
