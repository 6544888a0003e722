"""The specs of resources that a repository has, told by their content, and the config's tables for them."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from nomad_ci.config.settings import CONFIG_FILE, Config
from nomad_ci.core import disk
from nomad_ci.core.address import NOUNS, VOLUME_KINDS, Kind, configured_kind
from nomad_ci.core.cache import Cache
from nomad_ci.core.problems import Failure, Problem, count_of, some_of, warning
from nomad_ci.git.tree import Tree
from nomad_ci.init.tables import exclusion_test, pattern_for
from nomad_ci.lock import resources
from nomad_ci.lock.model import Lock
from nomad_ci.resources import reading
from nomad_ci.resources.protocol import Binding

_CUE = r'^[[:space:]{]*"?(type|name|namespace|node_pool|host_volume|node|agent|operator|quota|plugin)"?[[:space:]=:{]'
_OTHER_TOOLS = (".tf", ".tofu", ".tfvars", ".toml", ".py")  # in which `name = "…"` means something else


class FoundSpec(NamedTuple):
    """A file that holds a resource. `fault` is why a volume is left out."""

    path: str
    kind: Kind
    fault: Problem | None = None
    namespace: str = ""  # of the jobs that mount a volume whose spec names none

    @property
    def is_taken_in(self) -> bool:
        """The other kinds can need a management token, and so wait for someone to choose them."""
        return self.kind in VOLUME_KINDS and not self.fault


def find(tree: Tree, config: Config, lock: Lock, cache: Cache) -> list[FoundSpec]:
    """The specs that the config does not name yet, and that no job reads."""
    is_excluded = exclusion_test(config)
    listed = tree.repository.ask("grep", "--untracked", "--no-color", "-lIzE", _CUE, "--", ":/") or ""
    of_jobs = {path for job in lock.jobs for path in job.paths}
    paths = [path for path in listed.split("\0") if path in tree.entries and path not in of_jobs]
    paths = [
        path for path in paths if not (path.endswith(_OTHER_TOOLS) or is_excluded(path) or config.names_resource(path))
    ]
    tree.prepare(paths)
    found = [FoundSpec(path, kind) for path in sorted(paths) if (kind := _kind_of(tree, path))]
    return _with_faults(tree, config, cache, [_with_namespace(tree, lock, spec) for spec in found])


def _with_namespace(tree: Tree, lock: Lock, spec: FoundSpec) -> FoundSpec:
    """A volume with the namespace of the jobs that mount it, if its spec names none.

    It was made with `-namespace`. Without that, a deploy would look for it in the wrong place.
    """
    source = disk.decode_leniently(tree.read(spec.path))
    volume = reading.apparent_spec(source, "volume", Binding()) if spec.is_taken_in else None
    if not volume or volume.namespace:
        return spec
    mounting = re.compile(rf'source\s*=\s*"{re.escape(volume.name.partition("[")[0])}"'.encode())
    namespaces = {job.namespace for job in lock.jobs if mounting.search(tree.read(job.spec_file))}
    return spec._replace(namespace=namespaces.pop() or "") if len(namespaces) == 1 else spec


def _kind_of(tree: Tree, path: str) -> Kind | None:
    try:
        source = disk.decode(tree.read(path), path)
    except Failure:
        return None
    kind = reading.recognise(source)
    # A var file or a package.json can also have just a name and a description.
    if kind == "namespace" and "namespace" not in path.lower() and "capabilities" not in source:
        return None
    return kind


def _with_faults(tree: Tree, config: Config, cache: Cache, found: list[FoundSpec]) -> list[FoundSpec]:
    """Tries the volumes out."""
    volumes = dict(table_of(spec) for spec in found if spec.is_taken_in)
    tried = Config({**config.data, "resources": {**config.data.get("resources", {}), **volumes}})
    faults = {item.path: item.problems[0] for item in resources.find(tree, tried, cache, tree.entries) if item.problems}
    return [spec._replace(fault=faults.get(spec.path) or _placeholder(tree, spec)) for spec in found]


def _placeholder(tree: Tree, spec: FoundSpec) -> Problem | None:
    """The problem, if a volume's spec has a placeholder. Nomad would take that for the volume's name."""
    if not spec.is_taken_in:
        return None
    for number, line in enumerate(disk.decode_leniently(tree.read(spec.path)).split("\n"), 1):
        is_setting = not line.lstrip().startswith(("#", "//", "attribute", "value"))
        if is_setting and any(sign in line for sign in ("${", "{{", "[[")):
            message = "this looks like another tool's template: Nomad would not fill it in"
            return Problem("templated", message, "Commit it filled in, and name that file.", spec.path, number)
    return None


def table_of(spec: FoundSpec) -> tuple[str, dict[str, str]]:
    """The pattern that names it, and its settings."""
    settings = {"kind": configured_kind(spec.kind)}
    if spec.namespace:
        settings["namespace"] = spec.namespace
    if spec.kind == "acl_policy":
        settings["name"] = posixpath.basename(spec.path).partition(".")[0].replace("_", "-")
    return pattern_for(spec.path), settings


def warnings(found: list[FoundSpec]) -> Iterator[Problem]:
    for spec in found:
        if spec.fault:
            message = f"this {NOUNS[spec.kind]} is left out: {spec.fault.message}"
            hint = f"{spec.fault.hint} Then uncomment its table in {CONFIG_FILE}."
            yield replace(spec.fault, message=message, hint=hint, severity="warning")
    if others := [spec.path for spec in found if spec.kind not in VOLUME_KINDS]:
        message = (
            f"{count_of(len(others), 'spec')} for namespaces, node pools or ACL policies left out: {some_of(others)}"
        )
        hint = f"To manage one, uncomment its table in {CONFIG_FILE}. Namespaces and policies take a management token."
        yield warning("setup", message, hint)
