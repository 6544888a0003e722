"""The parsing that a template's analysis will probably need, done without the tree so that any core can do it."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from nomad_ci import disk
from nomad_ci.config.settings import SourceOptions
from nomad_ci.hcl.nodes import HclError
from nomad_ci.hcl.terraform.evaluator import TerraformEvaluator
from nomad_ci.hcl.terraform.variants import variants
from nomad_ci.hcl.values import UNKNOWN, Value
from nomad_ci.lock.outline import read_outline
from nomad_ci.lock.supplied import Supplied
from nomad_ci.lock.template import Template, TemplateVariables
from nomad_ci.lock.variables import calls_functions, read_var_file
from nomad_ci.problems import Failure


class _UnknownFiles:
    """Files of which nothing is known."""

    def read(self, path: str) -> None:
        return None

    def exists(self, path: str) -> Value:
        return UNKNOWN

    def names(self, folder: str, pattern: str) -> Value:
        return UNKNOWN


def with_head_start(path: str, template: Template, options: SourceOptions, var_files: Mapping[str, bytes]) -> Template:
    """What it adds is looked up by content, so a wrong guess only goes unused. Errors are for the analysis to find."""
    with contextlib.suppress(Failure, HclError, RecursionError):
        plain = {file: read_var_file(*file) for file in var_files.items() if not calls_functions(*file)}
        template = replace(template, read_var_files=plain)
        variables = TemplateVariables(template, options, list(plain.values()), Supplied())
        variables.declare([])
        scope = {name: variables.value(name) for name in variables.declared}
        variant = next(variants(TerraformEvaluator(_UnknownFiles()), template.source, template.body, scope))
        if variant.is_exact and (outline := read_outline(path, disk.encode(variant.text), plain=True)):
            template = replace(template, read_outlines={variant.text: outline})
    return template
