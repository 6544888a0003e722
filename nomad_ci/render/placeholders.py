"""Stand-ins for values that must not be shown. A render made from them cannot leak, whatever the jobspec computes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from nomad_ci.core import disk, globs
from nomad_ci.core.digests import digest
from nomad_ci.hcl import types
from nomad_ci.hcl.nodes import Expression, HclError
from nomad_ci.ledger.supplied import ENV_PREFIX
from nomad_ci.lock.analysis import Analysis, analyse_one
from nomad_ci.lock.supplied import Supplied
from nomad_ci.lock.var_files import ComputedVarFile
from nomad_ci.lock.variables import constraint_if_sound, read_var_file, takes_text
from nomad_ci.nomad.binary import Sources
from nomad_ci.render import rewriting
from nomad_ci.render.secret_references import disguising_edits
from nomad_ci.render.sources import JobSources, as_nomad_reads
from nomad_ci.render.target import JobTarget
from nomad_ci.secrecy import is_secret_file, looks_secret


@dataclass(frozen=True)
class Style:
    """One way of making placeholders. Renders in two variants differ exactly where a hidden value reaches."""

    variant: int
    is_numeric: bool = False  # for variables without a type that are used as numbers
    samples: Mapping[str, str] = field(default_factory=dict)  # for validation: values to use instead, by name

    def text(self, name: str, revision: str) -> str:
        code = digest([name, revision, self.variant], 12)
        return str(self.number(code)) if self.is_numeric else f"nomad-ci-hidden-{code}"

    def number(self, code: str) -> int:
        return 1000 * (self.variant + 1) + int(code, 16) % 1000

    def sampled_keys(self, name: str) -> list[str]:
        inside = [other.removeprefix(f"{name}.") for other in self.samples if other.startswith(f"{name}.")]
        return [path.partition(".")[0] for path in inside]


def hidden_variables(target: JobTarget, analysis: Analysis, supplied: Mapping[str, str]) -> dict[str, str]:
    """Each variable to hide, with a revision that changes when its value does."""
    hidden = _with_secret_names(target, analysis) | _from_private_var_files(target, analysis, supplied)
    absent = [name.removeprefix(ENV_PREFIX) for name in target.absent if name.startswith(ENV_PREFIX)]
    for name in (*target.secret_values, *absent):
        hidden[name] = supplied.get(ENV_PREFIX + name, "")
    for name in target.public_overrides.keys() - target.shown_overrides.keys():
        hidden[name] = digest(target.overrides[name])
    for name in target.unset_variables:
        hidden[name] = hidden.get(name, "") + _locked_var_files_revision(target)
    return {name: revision for name, revision in hidden.items() if name in analysis.declared}


def _with_secret_names(target: JobTarget, analysis: Analysis) -> dict[str, str]:
    """Committed variables whose names look secret."""
    hidden = {}
    for name, declaration in analysis.declared.items():
        if not looks_secret(name) or name in target.resolved.path_variables or name in target.secret_values:
            continue
        if types.type_name(constraint_if_sound(declaration)) not in ("bool", "number"):
            hidden[name] = _committed_revision(analysis, name)
    return hidden


def _from_private_var_files(target: JobTarget, analysis: Analysis, supplied: Mapping[str, str]) -> dict[str, str]:
    """Variables whose last word comes from a run-time or filtered var file, or is computed from a secret file."""
    job, tree = target.resolved, target.snapshot.tree
    hidden: dict[str, str] = {}
    for path in job.var_files:
        if path in job.runtime_files:
            given = read_var_file(path, target.private_files.get(path, b""))
            hidden |= dict.fromkeys(given, supplied.get(path, ""))
        elif tree.is_filtered(path):
            given = read_var_file(path, target.private_files.get(path, b""))
            hidden |= {name: digest(repr(value)) for name, value in given.items()}
        else:
            committed = analysis.var_files[path] or {}
            for name in committed:
                hidden.pop(name, None)
            if isinstance(committed, ComputedVarFile):
                used = [name for name in committed if name in analysis.declared and name not in job.vars]
                hidden |= _from_secret_files(target, committed, used, supplied)
    outranked = {*job.vars, *target.overrides}
    return {name: revision for name, revision in hidden.items() if name not in outranked}


def _from_secret_files(
    target: JobTarget, var_file: ComputedVarFile, names: list[str], supplied: Mapping[str, str]
) -> dict[str, str]:
    tree, hidden = target.snapshot.tree, {}
    for name in names:
        inputs = var_file.inputs_of(name)
        if var_file.is_private(name) or any(is_secret_file(path, tree.read(path)) for path in inputs.files):
            is_read = globs.matcher(inputs.runtime_files)
            late = [revision for path, revision in sorted(supplied.items()) if is_read(path)]
            hidden[name] = digest([var_file.wording_of(name), *map(tree.oid, sorted(inputs.files)), *late])
    return hidden


def _locked_var_files_revision(target: JobTarget) -> str:
    """A variable with no value may have one in a var file that is still encrypted."""
    tree = target.snapshot.tree
    unread = [path for path in target.resolved.committed_var_files if path not in target.private_files]
    return "".join(tree.oid(path) for path in unread if tree.is_filtered(path))


def _committed_revision(analysis: Analysis, name: str) -> str:
    try:
        return digest(repr(analysis.value(name)))
    except HclError:
        return ""


def disguise(job_sources: JobSources, supplied: Mapping[str, str], style: Style) -> Sources:
    """`supplied` gives the revisions of run-time inputs."""
    sources, target, analysis = job_sources.public, job_sources.target, job_sources.analysis
    job, tree, declared = target.resolved, target.snapshot.tree, analysis.declared
    variables = dict(sources.variables)
    stand_ins = {}
    for name, revision in hidden_variables(target, analysis, supplied).items():
        constraint = constraint_if_sound(declared[name])
        value = stand_ins[name] = _value(constraint, name, revision, style)
        variables[name] = str(value) if takes_text(constraint) else json.dumps(value)
    revisions = {path: tree.oid(path) for path in job.files if tree.is_filtered(path)}
    revisions |= {path: tree.oid(path) for path in job_sources.secret_files}
    named = [path for path in job.runtime_files if not globs.is_glob(path)]
    for path in (*named, *target.supplied):
        if not path.startswith(ENV_PREFIX):
            revisions[path] = supplied.get(path, "")
    files = {path: style.text(path, revision).encode() for path, revision in revisions.items()}
    if job.template:
        contents = {path: content for path, content in files.items() if path not in job.var_files}
        overrides = {name: text for name, text in variables.items() if name in stand_ins or name in target.overrides}
        given = Supplied(
            overrides,
            sources.environment,
            contents,
            _with_secret_keys_hidden(analysis, style) | stand_ins,
            has_every_file=True,
        )
        analysis = analyse_one(tree, target.job, target.options, given)
    text = disk.encode(rewriting.for_placeholders(analysis.outline, partial(disguising_edits, variant=style.variant)))
    disguised = replace(sources, text=text, variables=variables, files={**sources.files, **files})
    if not job.is_computed:
        return disguised
    from nomad_ci.render import computed

    return computed.as_plain(disguised, analysis, as_nomad_reads(text, job.jobspec))


def _with_secret_keys_hidden(analysis: Analysis, style: Style) -> dict[str, Any]:
    """Those of a template's variables that hold a text under a key such as `password`."""
    if not analysis.filling:
        return {}
    from nomad_ci.render.template_secrets import texts_under_secret_keys, under_secret_keys

    given = {name: analysis.value(name) for name in analysis.filling.variables.declared}
    return {
        name: under_secret_keys(value, lambda text: style.text("", digest(text)))
        for name, value in given.items()
        if texts_under_secret_keys(value)
    }


def _value(constraint: Expression | None, name: str, revision: str, style: Style) -> Any:
    kind = types.type_name(constraint)
    members = {
        key: _value(inner, f"{name}.{key}", revision, style) for key, inner in types.member_types(constraint).items()
    }
    match kind:
        case "bool":
            return style.variant == 0
        case "number":
            sample = style.samples.get(name, "")
            return int(sample) if sample.isdigit() else style.number(digest([name, revision]))
        case "object":
            return members
        case "tuple":
            return list(members.values())
        case "list" | "set":
            return [_value(types.element_type(constraint), name, revision, style)]
        case "map":
            element = types.element_type(constraint)
            sampled = {key: _value(element, f"{name}.{key}", revision, style) for key in style.sampled_keys(name)}
            return {"hidden": _value(element, name, revision, style), **sampled}
    return style.samples.get(name) or style.text(name, revision)
