"""Stand-ins for values that must not be shown. A render made from them cannot leak, whatever the jobspec computes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from nomad_ci import disk, globs
from nomad_ci.digests import digest
from nomad_ci.hcl import types
from nomad_ci.hcl.nodes import Expression, HclError
from nomad_ci.lock.analysis import Analysis
from nomad_ci.lock.variables import constraint_of, read_var_file
from nomad_ci.nomad.binary import Sources
from nomad_ci.render import rewriting
from nomad_ci.render.secrecy import looks_secret
from nomad_ci.render.target import ENV_PREFIX, Target


@dataclass(frozen=True)
class Style:
    """Two renders in different variants differ exactly where a hidden value reaches."""

    variant: int
    is_numeric: bool = False  # for variables without a type that are used as numbers

    def text(self, name: str, revision: str) -> str:
        code = digest([name, revision, self.variant], 12)
        return str(self.number(code)) if self.is_numeric else f"nomad-ci-hidden-{code}"

    def number(self, code: str) -> int:
        return 1000 * (self.variant + 1) + int(code, 16) % 1000


def hidden_variables(target: Target, analysis: Analysis, supplied: Mapping[str, str]) -> dict[str, str]:
    """Each variable to hide, with a revision that changes when its value does."""
    job, tree = target.resolved, target.snapshot.tree
    declared, hidden = analysis.outline.variables, {}
    for name, declaration in declared.items():
        is_text = types.type_name(constraint_of(declaration)) not in ("bool", "number")
        if looks_secret(name) and is_text and name not in job.path_variables and name not in target.secret_values:
            hidden[name] = _committed_revision(analysis, name)
    flagged = {*job.vars, *target.flags}
    from_files: dict[str, str | None] = {}
    for path in job.var_files:
        is_private = path in job.runtime_files or tree.is_filtered(path)
        content = target.private_files.get(path, b"") if is_private else tree.read(path)
        for name, value in read_var_file(path, content).items():
            revision = supplied.get(path, "") if path in job.runtime_files else digest(repr(value))
            from_files[name] = revision if is_private else None
    hidden |= {name: revision for name, revision in from_files.items() if revision is not None and name not in flagged}
    locked = [path for path in job.var_files if path not in target.private_files and path not in job.runtime_files]
    locked_revision = "".join(tree.oid(path) for path in locked if tree.is_filtered(path))
    absent = [name.removeprefix(ENV_PREFIX) for name in target.absent if name.startswith(ENV_PREFIX)]
    hidden |= {name: supplied.get(ENV_PREFIX + name, "") for name in (*target.secret_values, *absent)}
    hidden |= {name: hidden.get(name, "") + locked_revision for name in target.unset_variables}
    return {name: revision for name, revision in hidden.items() if name in declared}


def _committed_revision(analysis: Analysis, name: str) -> str:
    try:
        return digest(repr(analysis.variables.value(name)))
    except HclError:
        return ""


def disguise(
    sources: Sources, target: Target, analysis: Analysis, supplied: Mapping[str, str], style: Style
) -> Sources:
    """`sources` must hold nothing private. `supplied` gives the revisions of run-time inputs."""
    job, tree, declared = target.resolved, target.snapshot.tree, analysis.outline.variables
    flags = dict(sources.flags)
    for name, revision in hidden_variables(target, analysis, supplied).items():
        constraint = constraint_of(declared[name])
        value = _value(constraint, name, revision, style)
        is_plain_text = constraint is None or types.type_name(constraint) in ("string", "number")
        flags[name] = str(value) if is_plain_text else json.dumps(value)
    revisions = {path: tree.oid(path) for path in job.files if tree.is_filtered(path)}
    named = [path for path in job.runtime_files if not globs.is_glob(path)]
    revisions |= {
        path: supplied.get(path, "") for path in (*named, *target.supplied) if not path.startswith(ENV_PREFIX)
    }
    files = {path: style.text(path, revision).encode() for path, revision in revisions.items()}
    text = disk.encode(rewriting.steady(analysis.outline, keeps_validation=False))
    return replace(sources, text=text, flags=flags, files={**sources.files, **files})


def _value(constraint: Expression | None, name: str, revision: str, style: Style) -> Any:
    kind = types.type_name(constraint)
    members = {
        key: _value(inner, f"{name}.{key}", revision, style) for key, inner in types.member_types(constraint).items()
    }
    match kind:
        case "bool":
            return style.variant == 0
        case "number":
            return style.number(digest([name, revision]))
        case "object":
            return members
        case "tuple":
            return list(members.values())
        case "list" | "set" | "map":
            item = _value(types.element_type(constraint), name, revision, style)
            return {"hidden": item} if kind == "map" else [item]
    return style.text(name, revision)
