"""From a file's text to its spec, with errors that name the file and the line."""

import contextlib
import re

from nomad_ci.core.address import NOUNS, Kind, configured_kind
from nomad_ci.core.problems import Code, failure, line_at
from nomad_ci.hcl.nodes import HclError, LimitError
from nomad_ci.resources import DRIVERS, syntax
from nomad_ci.resources.protocol import Binding, Spec

_JOB = re.compile(r'(?m)^[ \t]*job[ \t]+"')


def recognise(source: str) -> Kind | None:
    """The kind of a file, by its content alone."""
    with contextlib.suppress(HclError):
        body = syntax.hcl1(source)
        return next((kind for kind, driver in DRIVERS.items() if driver.recognises(body)), None)
    return None


def read_spec(path: str, source: str, configured: str, binding: Binding) -> Spec:
    """`configured` is the kind as the config has it."""
    kind = _kind_to_read_as(path, source, configured)
    try:
        return DRIVERS[kind].read(source, binding)
    except HclError as error:
        code: Code = "limit" if isinstance(error, LimitError) else "invalid-resource"
        line = None if error.offset is None else line_at(source, max(error.offset, 0))
        hint = error.hint or "Correct the line."
        if error.offset is None and kind == "acl_policy":
            hint += " Set its `name` in nomad-ci.toml."
        raise failure(code, error.message, hint, path, line) from None


def _kind_to_read_as(path: str, source: str, configured: str) -> Kind:
    if job := _JOB.search(source):
        message = f'this is a jobspec, but the config has it as `kind = "{configured}"`'
        hint = "Narrow the pattern of its [resources] table in nomad-ci.toml."
        raise failure("invalid-resource", message, hint, path, line_at(source, job.start()))
    found = recognise(source)
    if found and configured_kind(found) == configured:
        return found
    # A volume that lacks all but its name looks like a namespace.
    if found and (found, configured) != ("namespace", "volume"):
        article = "an" if found == "acl_policy" else "a"
        message = f'this is the spec of {article} {NOUNS[found]}, but the config has it as `kind = "{configured}"`'
        hint = f'In nomad-ci.toml, give it a [resources] table with `kind = "{configured_kind(found)}"`.'
        raise failure("invalid-resource", message, hint, path, 1)
    return apparent_kind(source, configured)


def apparent_kind(source: str, configured: str) -> Kind:
    if configured != "volume":
        return next(kind for kind in DRIVERS if kind == configured)
    is_csi = (_written(source, "type") or "").lower() == "csi" or _written(source, "external_id") is not None
    return "csi_volume" if is_csi else "host_volume"


def apparent_spec(source: str, configured: str, binding: Binding) -> Spec | None:
    """What a spec that cannot be read seems to be for, so that only the jobs which need it are held up."""
    kind = recognise(source) or apparent_kind(source, configured)
    if _JOB.search(source):
        return None
    if kind == "namespace" and configured == "volume":
        kind = "host_volume"
    name = _written(source, "id" if kind == "csi_volume" else "name")
    if kind == "acl_policy":
        name = binding.name
    elif kind == "node_pool" and (label := re.search(r'node_pool\s+"([^"\n]+)"', source)):
        name = label[1]
    if not name:
        return None
    return Spec(kind, name, {}, _written(source, "namespace") or "")


def _written(source: str, key: str) -> str | None:
    """The value of the least indented line that sets the key."""
    found = re.findall(rf'(?m)^([ \t]*)"?{key}"?[ \t]*[=:][ \t]*"([^"\n]*)"', source)
    least = min(map(len, re.findall(r'(?m)^([ \t]*)["\w]', source)), default=0)
    return next((value for indent, value in found if len(indent) == least), None)
