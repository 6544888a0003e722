"""The checks on `template` blocks that need nothing but the job."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from nomad_ci.checks.model import Field, Finding, Task, tasks_of
from nomad_ci.checks.templates import VAULT_FUNCTIONS, Parsed, parsed
from nomad_ci.core import limits
from nomad_ci.core.problems import Code, Severity, suggestion
from nomad_ci.nomad.job import JobData
from nomad_ci.render.public_data import Hidden

if TYPE_CHECKING:
    from nomad_ci.checks.gotemplate.nodes import Mistake, Term

_WILL_FAIL = "so the task will not start"
_MAY_FAIL = "so the task will fail whenever the template gets there"


def syntax(job: JobData) -> Iterator[Finding]:
    """Syntax, scopes and the names of functions."""
    for _, field, _, text in _public_templates(job):
        if not text.has_actions:
            continue
        found = [_finding("template", mistake, field, text) for mistake in text.mistakes[: limits.GO_TEMPLATE_FINDINGS]]
        found += _function_names(field, text)
        yield from _with_other_tools_in_mind(sorted(found, key=lambda finding: finding.offset), text)


def env_lines(job: JobData) -> Iterator[Finding]:
    for _, field, template, text in _public_templates(job):
        if template.get("Envvars") is True:
            for mistake in text.environment.mistakes[: limits.GO_TEMPLATE_FINDINGS]:
                yield _finding("env-template", mistake, field, text)


def vault(job: JobData) -> Iterator[Finding]:
    """Only a warning: a client's `vault.address` may be that of a proxy which adds a token of its own."""
    for task, field, _, text in _public_templates(job):
        if task.data.get("Vault") is not None:  # Nomad has copied a group's or the job's block to here
            continue
        function = next((use.function for use in text.uses if use.function.value in VAULT_FUNCTIONS), None)
        if function:
            message = (
                f"`{function.value}` reads from Vault, but the task has no `vault` block and so no token: "
                "it will not start, unless its client reaches Vault through a proxy that logs in"
            )
            hint = "Add a `vault` block to the task, its group or the job."
            yield Finding("no-vault", message, hint, field, "warning", text.text, function.offset)


def _public_templates(job: JobData) -> Iterator[tuple[Task, Field, JobData, Parsed]]:
    for task in tasks_of(job):
        for field, template in task.templates:
            if not isinstance(template.get("EmbeddedTmpl"), Hidden) and (text := parsed(template)):
                yield task, (*field, "data"), template, text


def _finding(code: Code, mistake: "Mistake", field: Field, text: Parsed) -> Finding:
    where = "in an `env = true` template" if code == "env-template" else "in a template"
    severity: Severity = "warning"
    if mistake.stage == "limit":
        code, severity, message = "limit", "error", f"{mistake.message}, which is too much to check"
    elif mistake.stage == "branch":
        message = f"{where}, {mistake.message}, {_MAY_FAIL}"
    else:
        severity, message = "error", f"{where}, {mistake.message}, {_WILL_FAIL}"
    return Finding(code, message, mistake.hint, field, severity, text.text, mistake.offset)


def _function_names(field: Field, text: Parsed) -> Iterator[Finding]:
    from nomad_ci.checks.gotemplate import functions

    first_uses: dict[str, Term] = {}
    for use in text.uses:
        name = use.function.value
        if name not in functions.KNOWN or name in functions.DENIED_BY_DEFAULT:
            first_uses.setdefault(name, use.function)
    for function in list(first_uses.values())[: limits.GO_TEMPLATE_FINDINGS]:
        if function.value in functions.DENIED_BY_DEFAULT:
            message = f"in a template, `{function.value}` is denied by default, {_MAY_FAIL}"
            hint = "Do without it, unless your clients set a `function_denylist` that leaves it out."
            yield Finding("template", message, hint, field, "warning", text.text, function.offset)
        elif function.value.startswith("sprig_") and function.value.removeprefix("sprig_") in functions.SPRIG_DROPPED:
            message = f"in a template, `{function.value}` is gone from newer Nomads, where the task will not start"
            hint = "Do without Sprig's functions whose results vary. `env` and `timestamp` are in every version."
            yield Finding("template", message, hint, field, "warning", text.text, function.offset)
        else:
            yield _unknown_function(function, field, text)


def _unknown_function(function: "Term", field: Field, text: Parsed) -> Finding:
    from nomad_ci.checks.gotemplate import foreign, functions, spelling

    name, offset = function.value, function.offset
    is_placeholder = foreign.is_placeholder(text.text, name, offset, text.left, text.right)
    hint = ""
    if meant := spelling.meant(name):
        hint = f"Did you mean `{meant}`? "
    elif name in functions.SPRIG_DROPPED:
        hint = f"Older versions of Nomad have it as `sprig_{name}`, and newer ones not at all. "
    is_certain = bool(hint) or foreign.owner(text.text, offset, text.left, text.right) is not None
    if is_placeholder:
        hint += f'To read a variable, write `env "{name}"`. If this is for another tool to fill, '
        hint += foreign.delimiters_hint(text.text, text.left)
        # No function is named like `DB_HOST` or `user.name`.
        is_certain = is_certain or not name[0].islower() or text.text.startswith(".", offset + len(name))
    elif not hint:
        hint = f"{suggestion(name[:100], functions.KNOWN)}Nomad's templates have consul-template's functions."
    if is_certain:
        message = f"in a template, `{name}` is not a function, {_WILL_FAIL}"
        return Finding("template", message, hint.strip(), field, "error", text.text, offset)
    message = f"in a template, `{name}` is not a function of Nomad 2.0, {_WILL_FAIL} unless a newer one has it"
    return Finding("template", message, hint.strip(), field, "warning", text.text, offset)


def _with_other_tools_in_mind(found: list[Finding], text: Parsed) -> Iterator[Finding]:
    """Another tool's actions have one fix between them, so only the first is reported."""
    if not found:
        return
    from nomad_ci.checks.gotemplate import foreign

    is_reported = False
    for finding in found:
        tool = foreign.owner(text.text, finding.offset, text.left, text.right) if finding.code == "template" else None
        if not tool:
            yield finding
        elif not is_reported:
            is_reported = finding.severity == "error"
            hint = f"This looks like a template for {tool}: {foreign.delimiters_hint(text.text, text.left)}"
            yield replace(finding, hint=hint)
