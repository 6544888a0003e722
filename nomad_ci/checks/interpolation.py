"""The check of each `${…}` that a client fills in, and of each `env "NAME"` in a template."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from nomad_ci.checks.config_strings import Use, opening_before, uses_in
from nomad_ci.checks.configs import CONTAINER_DRIVERS, Config, configs_of
from nomad_ci.checks.driver_schemas import COMMENT
from nomad_ci.checks.model import Field, Finding, Task, tasks_of
from nomad_ci.checks.quoting import quoted
from nomad_ci.checks.task_environment import Environment, Lack
from nomad_ci.checks.templates import reads
from nomad_ci.core.problems import Severity
from nomad_ci.core.results import HIDDEN
from nomad_ci.hcl.nodes import HclError
from nomad_ci.nomad.job import JobData
from nomad_ci.render.public_data import Hidden
from nomad_ci.secrecy import is_secret_member, looks_secret, mask_line

_PLACEHOLDER = re.compile(r"\$\{([A-Za-z0-9_.-]+)\}")  # outside `config`, a client fills in nothing else
_HAS_FALLBACK = re.compile(r"\b(if|with|or|eq|ne|not|and|sprig_default|sprig_coalesce|sprig_empty|envOrDefault)\b|:?=")
_OF_A_SERVICE = {
    "Name": "name", "Address": "address", "Tags": "tags", "CanaryTags": "canary_tags", "Meta": "meta",
    "CanaryMeta": "canary_meta", "TaggedAddresses": "tagged_addresses",
}  # fmt: skip
_OF_A_CHECK = {"Path": "path", "Command": "command", "Args": "args", "Header": "header", "GRPCService": "grpc_service"}
_WILL_FAIL = "the task will not start"
_STAYS = "it will stay as text"


class _Text(NamedTuple):
    """A string of the job that has `${` or `%{` in it."""

    field: Field
    value: str
    before: Any = None  # in a list, the item before it, which can be a flag such as `--password`

    def finding(self, offset: int, message: str, hint: str, severity: Severity) -> Finding:
        return Finding("interpolation", message, hint, self.field, severity, self.value, offset)

    def may_quote(self, part: str) -> bool:
        """A committed password can hold `${`, and so be the very mistake."""
        if part not in mask_line(self.value):
            return False
        names = tuple(step for step in self.field[3:] if isinstance(step, str))
        if is_secret_member(names[1:] or names, self.value):
            return False
        is_flag = isinstance(self.before, str) and self.before.startswith("-") and "=" not in self.before
        return not (is_flag and looks_secret(self.before))


def check(job: JobData) -> Iterator[Finding]:
    for config in configs_of(job):
        yield from _in_config(config)
    for task in tasks_of(job):
        environment = Environment(job, task.group, task.data)
        yield from _in_env(task)
        yield from _in_templates(task, environment)
        yield from _in_services(task.field, task.data, environment)
    for group in job.get("TaskGroups") or ():
        yield from _in_services(("group", group["Name"]), group, Environment(job, group, {}))


def _texts(field: Field, value: Any, before: Any = None) -> Iterator[_Text]:
    if isinstance(value, dict):
        for key, item in value.items():
            if key != COMMENT and not isinstance(key, Hidden):
                yield from _texts((*field, key), item)
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from _texts((*field, position), item, value[position - 1] if position else None)
    elif isinstance(value, str) and not isinstance(value, Hidden) and ("${" in value or "%{" in value):
        yield _Text(field, value, before)


def _unset(text: _Text, use: Use, lack: Lack, effect: str, severity: Severity = "warning") -> Finding:
    name, hint = quoted(use.name), lack.hint
    if not text.may_quote(use.name):
        name, hint = f"the variable {HIDDEN}", "Check its name. If it is part of a password, keep that in a Variable."
    message = f"{name} will not be found: {lack.reason}, so {effect}"
    if lack.doubt:
        return text.finding(use.offset, f"{message} unless {lack.doubt}", hint, "warning")
    return text.finding(use.offset, message, hint, severity)


def _in_config(config: Config) -> Iterator[Finding]:
    task = config.task
    environment = Environment(task.job, task.group, task.data) if task else None
    for text in (*_texts(config.field, config.settings), *_label_keys(config)):
        try:
            uses = uses_in(text.value)
        except HclError as error:
            yield _no_template(text, error)
            continue
        for use in _first_of_each(uses):
            if use.is_function:
                yield _no_function(text, use)
            elif environment:
                yield from _if_unset(text, use, environment)


def _label_keys(config: Config) -> Iterator[_Text]:
    """A map's keys are templates too."""
    labels = config.settings.get("labels")
    if config.driver not in CONTAINER_DRIVERS or not isinstance(labels, list):
        return
    for position, block in enumerate(labels):
        for key in block if isinstance(block, dict) else ():
            yield from _texts((*config.field, "labels", position), key)


def _first_of_each(uses: list[Use]) -> list[Use]:
    first: dict[str, Use] = {}
    for use in uses:
        first.setdefault(use.name, use)
    return list(first.values())


def _if_unset(text: _Text, use: Use, environment: Environment) -> Iterator[Finding]:
    name = re.escape(use.name)
    assignment = rf"(?<![\w-]){name}=(?!\S*\$\{{{name}\}})|\b(for|read( -\w+)*) {name}\b"
    is_assigned = re.search(assignment, text.value) is not None
    lack = environment.lack_in_config(use.name, is_assigned=is_assigned)
    if not lack:
        return
    if not lack.is_nomads:
        hint = f"If it is not meant for Nomad, {_escape('$')}"
        if use.name.isidentifier():
            hint += f" A shell also takes {quoted('$' + use.name)}."
        if not is_assigned:
            hint = f"{lack.hint}Set it in the task's `env` block. {hint}"
        lack = lack._replace(hint=hint)
    yield _unset(text, use, lack, _WILL_FAIL, "error")


def _escape(sign: str) -> str:
    return f"open it with `{sign * 3}{{`, or in the API's JSON with `{sign * 2}{{`."


def _no_template(text: _Text, error: HclError) -> Finding:
    start = opening_before(text.value, error.offset or 0)
    inside, brace, _ = text.value[start:].partition("}")
    part = inside.partition("\n")[0] + brace * ("\n" not in inside)
    shown = quoted(part) if text.may_quote(part) else HIDDEN
    message = f"{shown} is not valid in `config`, where the client reads each string as an HCL template, so "
    hint = f"If it is not meant for Nomad, {_escape(text.value[start])}"
    return text.finding(start, message + _WILL_FAIL, hint, "error")


def _no_function(text: _Text, use: Use) -> Finding:
    name = quoted(use.name) if text.may_quote(use.name) else HIDDEN
    message = f"a client has no function {name} for `config`, so {_WILL_FAIL} unless a newer Nomad has it"
    return text.finding(use.offset, message, "Call it in the jobspec itself, or in a `template` block.", "warning")


def _placeholders(text: _Text) -> list[Use]:
    return _first_of_each([Use(found[1], found.start(1)) for found in _PLACEHOLDER.finditer(text.value)])


def _in_env(task: Task) -> Iterator[Finding]:
    """A name that is not Nomad's may be the application's own, unless the task sets it in a way that comes too late."""
    environment = Environment(task.job, task.group, task.data, is_for_env=True)
    own = task.data.get("Env") or {}
    for text in _texts((*task.field, "env"), own):
        for use in _placeholders(text):
            lack = environment.lack_of(use.name, is_assigned=True)
            if not lack:
                continue
            if use.name == text.field[-1]:
                if not lack.doubt:
                    reason = "`env` cannot build on a variable's value in the image"
                    yield _unset(text, use, Lack(reason, "Write the whole value out."), _STAYS)
            elif use.name in own:
                hint = "Put the value in a `locals` block, and use that in both places."
                lack = Lack("a client fills in `env` in no fixed order", hint, "that variable happens to come first")
                yield _unset(text, use, lack, _STAYS)
            elif lack.is_nomads:
                yield _unset(text, use, lack, _STAYS)
            elif use.name in (environment.from_templates or ()):
                hint = "Set this variable in that template too."
                yield _unset(text, use, Lack("`env` is filled in before the template that sets it", hint), _STAYS)


def _in_services(field: Field, owner: JobData, environment: Environment) -> Iterator[Finding]:
    """Only Nomad's own names are judged, since tags hold others, such as a proxy's `${1}`."""
    for position, service in enumerate(owner.get("Services") or ()):
        place = (*field, "service", position)
        texts = [text for key, name in _OF_A_SERVICE.items() for text in _texts((*place, name), service.get(key))]
        for number, health_check in enumerate(service.get("Checks") or ()):
            if health_check.get("Type") == "script" and "Tasks" in owner:
                continue  # it gets variables from the task that it runs in
            for key, name in _OF_A_CHECK.items():
                texts += _texts((*place, "check", number, name), health_check.get(key))
        for text in texts:
            for use in _placeholders(text):
                lack = environment.lack_of(use.name)
                if lack and lack.is_nomads:
                    yield _unset(text, use, lack, _STAYS)


def _in_templates(task: Task, environment: Environment) -> Iterator[Finding]:
    for field, template in task.templates:
        source = template.get("EmbeddedTmpl") or ""
        if "env" not in source:
            continue
        calls = [read for read in reads(template) if read.function == "env"]
        for use in _first_of_each([Use(read.argument, read.offset) for read in calls]):
            lack = environment.lack_of(use.name)
            if not lack or not lack.is_nomads or use.name.startswith("VAULT_"):  # those are often optional
                continue
            if not any(_has_fallback(template, read.offset) for read in calls if read.argument == use.name):
                yield _unset(_Text((*field, "data"), source), use, lack, "the template will get an empty string")


def _has_fallback(template: JobData, offset: int) -> bool:
    """Whether the action tests the value, or keeps it for later, as one does with a variable that is optional."""
    source = template["EmbeddedTmpl"]
    before = source[:offset].rpartition(template.get("LeftDelim") or "{{")[2]
    after = source[offset:].partition(template.get("RightDelim") or "}}")[0]
    return _HAS_FALLBACK.search(before + after) is not None
