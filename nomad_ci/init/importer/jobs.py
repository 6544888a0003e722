"""From one copy of a `nomad_job` resource to the jobspec, variables and options that give the same job."""

import posixpath
import re
from dataclasses import dataclass, field

from nomad_ci.core import disk
from nomad_ci.core.problems import Failure, Problem, warning
from nomad_ci.git.repository import GitError
from nomad_ci.hcl import nodes, values
from nomad_ci.hcl.evaluate import Scope
from nomad_ci.hcl.nodes import Expression
from nomad_ci.hcl.values import Value
from nomad_ci.init.importer import conversion, printing, terms
from nomad_ci.init.importer.files import ALIAS_MARK, JOB_TYPE, Declaration, Written
from nomad_ci.init.importer.modules import Absence, Copy, Module
from nomad_ci.init.importer.terms import Formula, Missing, Reading, Term
from nomad_ci.lock.outline import Outline, read_outline
from nomad_ci.lock.variables import constraint_if_sound, takes_text
from nomad_ci.terraform import file_functions, templates

_SWITCHES = (
    "deregister_on_destroy",
    "deregister_on_id_change",
    "detach",
    "policy_override",
    "preserve_counts",
    "preserve_resources",
    "purge_on_destroy",
    "rerun_if_dead",
)
_BY_HAND = {
    "consul_token": "Give every plan and deploy CONSUL_HTTP_TOKEN.",
    "vault_token": "Give every plan and deploy VAULT_TOKEN.",
    "ignore_changes": "If the job is scaled or edited outside git, see the `preserve_` options in the manual.",
    "replace_triggered_by": "Set `trigger_files`, `trigger_jobs` or `always` for the job in nomad-ci.toml.",
}
_READS_FILES = re.compile(r"\b(?:file\w*|templatefile)\s*\(")
_DURATION = re.compile(r"(?:[0-9]+(?:\.[0-9]+)?(?:ms|s|m|h))+")

Option = str | bool


@dataclass(frozen=True)
class RunTimeVariable:
    """A variable that every deploy must be given, and the expression that it replaces."""

    name: str
    written: Written
    missing: Missing
    source: str  # variables with the same one have the same value

    @property
    def expression(self) -> str:
        return printing.one_line(self.written.expression, hide_constants=self.missing.is_secret)


@dataclass(frozen=True)
class Origin:
    """One copy of a `nomad_job`."""

    module: Module
    name: str
    copy: Copy

    @property
    def block(self) -> Declaration:
        return self.module.folder.jobs[self.name]

    @property
    def root(self) -> str:
        return self.module.root.folder.path

    @property
    def address(self) -> str:
        return f"{self.module.prefix}{JOB_TYPE}.{self.name}{self.copy.suffix}"

    @property
    def words(self) -> list[str]:
        """All that tells it from others, outermost first."""
        steps = [(caller.name, caller.copy) for caller in self.module.callers] + [(self.name, self.copy)]
        words = [word for name, copy in steps for word in (name, copy.key) if word is not None]
        return [*self.root.split("/"), *map(str, words)]

    @property
    def absence(self) -> Absence | None:
        copies = [*(caller.copy for caller in self.module.callers), self.copy]
        return next((copy.absence for copy in copies if copy.absence), None)

    def value(self, written: Written, constraint: Expression | None = None) -> Value:
        return self.module.value(written, self.copy.scope, constraint)


@dataclass
class Imported:
    """A job as Terraform deploys it. `var_file` has the variables that `vars` cannot hold."""

    origin: Origin
    jobspec: str
    options: dict[str, Option] = field(default_factory=dict)
    vars: dict[str, str] = field(default_factory=dict)
    var_file: dict[str, Expression] = field(default_factory=dict)
    run_time: list[RunTimeVariable] = field(default_factory=list)
    after: list["Imported"] = field(default_factory=list, repr=False, compare=False)
    problems: list[Problem] = field(default_factory=list)


@dataclass(frozen=True)
class Skipped:
    """A `nomad_job` that gives no job here. The files that it reads must not be deployed as they stand."""

    origin: Origin
    problem: Problem
    reads: frozenset[str]
    is_deployed: bool = True  # by Terraform


class _Unworkable(Exception):
    """The signal that a resource cannot be imported: the argument at fault, why, and the fix."""

    def __init__(self, written: Written, why: str, hint: str) -> None:
        super().__init__(why)
        self.written, self.why, self.hint = written, why, hint


def convert(origin: Origin) -> Imported | Skipped:
    block = origin.block
    written = block.arguments.get("jobspec") or Written(nodes.Literal(None), block.file, block.offset)
    jobspec = origin.value(written)
    try:
        if origin.absence:
            raise _absent(origin.absence)
        if not isinstance(jobspec, Term) or not jobspec.reading:
            raise _not_a_file(written, jobspec)
        if dynamic := block.blocks.get("dynamic"):
            hint = "Write the block out, then run `nomad-ci init` again."
            raise _Unworkable(
                Written(nodes.Literal(None), dynamic.file, dynamic.offset), "it has a `dynamic` block", hint
            )
        return _imported(origin, written, jobspec.reading)
    except _Unworkable as error:
        message = f"`{origin.address}` is not imported: {error.why}"
        problem = warning("setup", message, error.hint, error.written.file.path, error.written.line)
        is_deployed = not origin.absence or origin.absence.missing is not None
        return Skipped(origin, problem, terms.files_in(jobspec), is_deployed)


def _absent(absence: Absence) -> _Unworkable:
    if not absence.missing:
        why = f"with this `{absence.argument}`, Terraform does not deploy it"
        return _Unworkable(absence.written, why, "There is nothing to do, unless you turn it on.")
    why = f"this `{absence.argument}` is not known, as {absence.missing.reason}"
    hint = 'Write a [jobs."PATH".instances.NAME] table for each copy, or leave it with Terraform.'
    return _Unworkable(absence.written, why, hint)


def _not_a_file(written: Written, jobspec: Value) -> _Unworkable:
    if isinstance(jobspec, Term) and jobspec.reads:
        hint = "Make the jobspec one template that `templatefile` fills, then run `nomad-ci init` again."
        return _Unworkable(written, "its jobspec is not just a `file` or a `templatefile`", hint)
    hint = "Put it in a file that `file` or `templatefile` reads, then run `nomad-ci init` again."
    if isinstance(jobspec, Missing):
        return _Unworkable(written, f"its jobspec is not known, as {jobspec.reason}", hint)
    return _Unworkable(written, "its jobspec is not in a file of its own", hint)


def _imported(origin: Origin, written: Written, reading: Reading) -> Imported:
    job = Imported(origin, reading.path)
    source = disk.decode_leniently(origin.module.root.folders.tree.read(reading.path))
    outline = None
    if reading.variables is None:
        outline = _plain_outline(job)
    else:
        job.options["template"] = "terraform"
        _add_template_variables(job, written, reading.variables, source)
    _add_hcl2_variables(job, outline)
    if _READS_FILES.search(source) and origin.root != posixpath.dirname(job.jobspec):
        job.options["workdir"] = origin.root or "."  # where Terraform runs
    _add_options(job)
    calls = (call for value in job.var_file.values() for call in nodes.calls(value, file_functions.NAMES))
    if job.options.get("allow_fs") is False and (any(calls) or _READS_FILES.search(source)):
        del job.options["allow_fs"]  # Terraform's binds only Nomad; ours binds templates and var files too
    return job


def _plain_outline(job: Imported) -> Outline | None:
    """The outline of a jobspec that is no template.

    Terraform submits the file as it is, whatever it looks like. What is wrong with it is for the lock to say.
    """
    content = job.origin.module.root.folders.tree.read(job.jobspec)
    for plain in (False, True):
        try:
            outline = read_outline(job.jobspec, content, plain=plain)
        except GitError:
            raise
        except Failure:
            continue
        if plain:
            job.options["plain"] = True
        return outline
    return None


def _add_template_variables(job: Imported, written: Written, given: Value, source: str) -> None:
    calculator = job.origin.module.root.calculator
    given = calculator.members(given)
    try:
        used = templates.free_names(templates.parse(source))
    except nodes.HclError:
        return  # the lock will name the line
    if not isinstance(given, dict):
        unknown = terms.missing_in(given) or Missing(reason="the template's variables are not a map")
        given = dict.fromkeys(used, unknown)
    variables = calculator.without_secrets("", {name: value for name, value in given.items() if name in used})
    simpler = terms.as_written_out(variables)
    compares = "==" in source or "!=" in source  # a list is never equal to a tuple
    if not compares or calculator.fills_alike(source, variables, simpler):
        variables = simpler
    for name, value in variables.items():
        if not _needs_run_time(job, name, value, written):
            job.var_file[name] = terms.as_expression(value)


def _add_hcl2_variables(job: Imported, outline: Outline | None) -> None:
    """The provider passes each as text, as `-var` does and as `vars` does."""
    written = job.origin.block.inner("hcl2").get("vars")
    if not written:
        return
    calculator = job.origin.module.root.calculator
    given = calculator.members(job.origin.value(written, conversion.MAP_OF_STRINGS))
    if isinstance(given, Missing):
        hint = "Write `vars` as a map with its keys spelt out, then run `nomad-ci init` again."
        raise _Unworkable(written, f"it is not known which variables it sets, as {given.reason}", hint)
    for name, value in calculator.without_secrets("", given or {}).items():
        if value is None or _is_set_already(job, name, value, written):
            continue
        if _needs_run_time(job, name, value, written):
            continue
        if isinstance(value, Formula):
            job.var_file[name] = _as_nomad_takes_it(value.expression, name, outline)
        else:
            job.vars[name] = values.to_string(value)


def _is_set_already(job: Imported, name: str, value: Value, written: Written) -> bool:
    """Whether a variable already has this value. Another value is an error.

    A job has one set of variables, where Terraform has one for the template and one for Nomad.
    """
    if name in job.var_file:
        is_same = not terms.missing_in(value) and _as_text(job.var_file[name]) == terms.as_expression(value)
    elif earlier := next((variable for variable in job.run_time if variable.name == name), None):
        is_same = isinstance(value, Missing) and value.source == earlier.source
    else:
        return False
    if not is_same:
        why = f"the template and `hcl2.vars` give `{name}` different values"
        raise _Unworkable(written, why, "Rename one of the two, then run `nomad-ci init` again.")
    return True


def _as_text(expression: Expression) -> Expression:
    if isinstance(expression, nodes.Literal) and expression.value is not None:
        return nodes.Literal(values.to_string(expression.value))
    return expression


def _as_nomad_takes_it(text: Expression, name: str, outline: Outline | None) -> Expression:
    """A variable's value in the form that a var file needs.

    Nomad parses the text of a `-var` that is for a list or a map, but not that in a var file.
    """
    if not outline or name not in outline.variables or takes_text(constraint_if_sound(outline.variables[name])):
        return text
    if isinstance(text, nodes.Call) and text.name == "jsonencode" and len(text.arguments) == 1:
        return text.arguments[0]
    return terms.call("jsondecode", text)


def _needs_run_time(job: Imported, name: str, value: Value, whole: Written) -> bool:
    missing = terms.missing_in(value)
    if not missing:
        return False
    leaves = (leaf for leaf in values.leaves(value) if isinstance(leaf, Missing))
    written = next((leaf.items[name] for leaf in leaves if name in leaf.items), whole)
    source = f"{job.origin.root} {job.origin.address} {name}"
    if isinstance(value, Missing) and value.source:
        source = value.source
    job.run_time.append(RunTimeVariable(name, written, missing, source))
    return True


def _add_options(job: Imported) -> None:
    origin = job.origin
    block, timeouts = origin.block, origin.block.inner("timeouts")
    written = {name: block.arguments.get(name) for name in _SWITCHES}
    written["allow_fs"] = block.inner("hcl2").get("allow_fs")
    for name, argument in written.items():
        if argument:
            _set_option(job, name, argument, origin.value(argument, nodes.Name("bool", 0)))
    if timeout := timeouts.get("update") or timeouts.get("create"):
        value = origin.value(timeout, nodes.Name("string", 0))
        if isinstance(value, str) and not _DURATION.fullmatch(value):
            value = Missing(reason="it is not a duration such as `90s` or `1h30m`")
        _set_option(job, "timeout", timeout, value)
    _add_region(job)
    _add_protection(job)
    if provisioner := block.blocks.get("provisioner"):
        hint = "Run its command as a step of the workflow, or as a job that has `depends_on`."
        message = "`provisioner` is not imported"
        job.problems.append(warning("setup", message, hint, provisioner.file.path, provisioner.line))
    for name, argument in (block.arguments | block.inner("lifecycle")).items():
        if name in _BY_HAND:
            message = f"`{name}` is not imported"
            job.problems.append(warning("setup", message, _BY_HAND[name], argument.file.path, argument.line))


def _add_protection(job: Imported) -> None:
    """Carries `prevent_destroy` over.

    Terraform refuses to destroy or replace such a job. The nearest that we have is never to stop it.
    """
    written = job.origin.block.inner("lifecycle").get("prevent_destroy")
    if not written or job.origin.value(written, nodes.Name("bool", 0)) in (False, None):
        return
    job.options["deregister_on_destroy"] = False
    job.options["deregister_on_id_change"] = False
    message = "`prevent_destroy` is imported as `deregister_on_destroy` and `deregister_on_id_change`, both false"
    hint = "If you delete the jobspec or change its ID, the job is left running. Stop it by hand when you mean to."
    job.problems.append(warning("setup", message, hint, written.file.path, written.line))


def _add_region(job: Imported) -> None:
    """Sets the job's region to that of its provider, where Terraform sends it."""
    origin = job.origin
    module, name, key = origin.module, "nomad", None
    if chosen := origin.block.arguments.get("provider"):
        name, key = _provider_instance(module, chosen, origin.copy)
    while ("provider", name) not in module.folder.declarations and module.caller:
        caller = module.caller
        module = caller.module
        if handed := _handed_provider(caller.block, name):
            name, key = _provider_instance(module, handed, caller.copy)
    provider = module.folder.declarations.get(("provider", name))
    if not provider:
        return
    if region := provider.arguments.get("region"):
        scope = _provider_scope(module, provider, key)
        _set_option(job, "region", region, module.value(region, scope, nodes.Name("string", 0)))
    if "alias" in provider.arguments:
        message = "jobs that use this provider may belong to another cluster"
        hint = "If so, give each cluster an [envs.NAME] table, and each job its `envs`."
        job.problems.append(warning("setup", message, hint, provider.file.path, provider.line))


def _handed_provider(call: Declaration, name: str) -> Written | None:
    """What a `module` block gives its module under that name."""
    handed = call.arguments.get("providers")
    if handed and isinstance(handed.expression, nodes.Object):
        for key, item in handed.expression.items:
            if _provider_name(key) == name:
                return handed.part(item)
    return None


def _provider_instance(module: Module, written: Written, copy: Copy) -> tuple[str, Value]:
    """The provider's name, and for one such as `nomad.by_region[each.key]` the key of its instance."""
    reference = written.expression
    if not isinstance(reference, nodes.Traversal) or reference.steps[-1].kind != "index":
        return _provider_name(reference), None
    name = _provider_name(nodes.Traversal(reference.start, reference.steps[:-1]))
    key = module.value(written.part(reference.steps[-1].key), copy.scope, nodes.Name("string", 0))
    return name, module.root.calculator.present_value(key)


def _provider_scope(module: Module, provider: Declaration, key: Value) -> Scope:
    """What `each` is in one instance of a provider."""
    if "for_each" not in provider.arguments:
        return {}
    for copy in module.copies(provider):
        if copy.key == key:
            return copy.scope
    return {"each": Missing(reason="it is not known which instance of the provider the job uses")}


def _provider_name(expression: Expression) -> str:
    return printing.one_line(expression).strip('"').replace(".", ALIAS_MARK)


def _set_option(job: Imported, name: str, written: Written, value: Value) -> None:
    value = job.origin.module.root.calculator.present_value(value)
    if isinstance(value, Missing):
        message = f"the option `{name}` is not imported, as {value.reason}"
        hint = f"If you need it, set `{name}` for the job in nomad-ci.toml."
        job.problems.append(warning("setup", message, hint, written.file.path, written.line))
    elif value not in (None, ""):
        job.options[name] = value
