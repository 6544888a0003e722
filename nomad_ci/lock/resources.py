"""The resources that the config names. The cache holds only what each is called, never a value from its spec."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, get_args

from nomad_ci.config.settings import CONFIG_FILE, Config, ResourceOptions
from nomad_ci.core import disk
from nomad_ci.core.address import NOUNS, VOLUME_KINDS, Address, ResourceKind, configured_kind
from nomad_ci.core.cache import Cache
from nomad_ci.core.problems import Failure, Problem, failure, some_of, warning
from nomad_ci.git.repository import GitError
from nomad_ci.git.tree import Tree
from nomad_ci.lock.model import Resource

if TYPE_CHECKING:
    from nomad_ci.resources.protocol import Binding, Spec


def find(tree: Tree, config: Config, cache: Cache, paths: Iterable[str]) -> list[Resource]:
    found = {path: tree.resolve(path) for path in sorted(filter(config.names_resource, paths))}
    sources = {path: resolved.path for path, resolved in found.items() if resolved.kind == "file"}
    sources |= {path: path for path, resolved in found.items() if resolved.kind not in ("file", "folder")}
    tree.prepare(sources.values())
    resources = []
    for env in config.envs:
        for path, source in sources.items():
            options = config.resource_options(path, env)
            if options.envs is None or env in options.envs:
                unnamed = Resource(env, path, "spec", path, source=source if source != path else None)
                resources.append(_identified(tree, config, cache, unnamed, options))
    return marking_duplicates(resources, [resource.address for resource in resources])


def unused_tables(config: Config, paths: Iterable[str]) -> Iterator[Problem]:
    for pattern, matches in config.resource_matchers.items():
        if not any(map(matches, paths)):
            hint = "A table is named by a spec's path from the root, or by a glob. Correct or remove it."
            line = config.line_of("resources", pattern)
            yield warning("unused-config", f'[resources."{pattern}"] matches no file', hint, CONFIG_FILE, line)


def marking_duplicates(resources: list[Resource], addresses: list[Address]) -> list[Resource]:
    """The same resources, with a problem for each that shares its address with another."""
    paths = defaultdict[tuple[str, Address], list[str]](list)
    for resource, address in zip(resources, addresses, strict=True):
        paths[resource.env, address].append(resource.path)
    marked = []
    for resource, address in zip(resources, addresses, strict=True):
        others = [path for path in paths[resource.env, address] if path != resource.path]
        if others and not resource.problems:
            message = f"the {NOUNS[resource.kind]} `{resource.name}` is also defined by {some_of(others)}"
            hint = f"Give one another name or namespace, or limit it with `envs` in {CONFIG_FILE}."
            resource = resource._replace(problems=(Problem("duplicate-resource", message, hint, resource.path),))
        marked.append(resource)
    return marked


def read_spec(tree: Tree, resource: Resource, configured: str) -> "Spec":
    """Parses a resource's spec. `configured` is the kind as the config has it."""
    from nomad_ci.resources import reading

    return reading.read_spec(resource.path, _source(tree, resource), configured, _binding(resource))


def _source(tree: Tree, resource: Resource) -> str:
    content = tree.read(resource.spec_file)
    text = disk.decode(content, resource.path)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        line = text.count("\n", 0, error.start) + 1
        raise failure("encoding", "this line is not UTF-8", "Save the file as UTF-8.", resource.path, line) from None
    return text


def _binding(resource: Resource) -> "Binding":
    from nomad_ci.resources.protocol import Binding

    return Binding(resource.name, resource.namespace or "", resource.job, resource.group, resource.task)


def _identified(tree: Tree, config: Config, cache: Cache, resource: Resource, options: ResourceOptions) -> Resource:
    unnamed = resource
    if options.kind == "acl_policy":
        name = options.name or posixpath.basename(resource.path).partition(".")[0]
        resource = resource._replace(kind="acl_policy", name=name, job=options.job, group=options.group)
        resource = resource._replace(task=options.task, namespace=_bound_namespace(config, resource.path, options))
    try:
        _check_options(config, resource.path, options)
        if tree.resolve(resource.path).kind != "file":
            raise failure("missing-file", "this symlink leads to no file in git", "Mend or remove it.", resource.path)
        if tree.is_filtered(resource.spec_file):
            message = "this spec is stored through a git filter, so the lock cannot tell what it is for"
            raise failure("filtered-file", message, "Keep it in plain text, or exclude it.", resource.path)
        key = f"resource {tree.oid(resource.spec_file)} {options.kind} {resource.name}"
        if cache.get(key) is None:
            spec = read_spec(tree, resource, options.kind)
            cache.put(key, [spec.kind, spec.name, spec.namespace])
    except GitError:
        raise
    except Failure as error:
        return (_as_it_seems(tree, resource, options) or unnamed)._replace(problems=error.problems)
    kind, name, namespace = cache.get(key)
    return _placed(resource._replace(kind=kind, name=name), namespace, options)


def _bound_namespace(config: Config, path: str, options: ResourceOptions) -> str | None:
    """The namespace that a policy is bound to.

    Only a policy's own table can bind it to a whole namespace. One from `[defaults]` or `[envs]` does not.
    """
    tables = [config.data["resources"][name] for name, matches in config.resource_matchers.items() if matches(path)]
    if options.job or any("namespace" in table for table in tables):
        return options.namespace
    return None


def _as_it_seems(tree: Tree, resource: Resource, options: ResourceOptions) -> Resource | None:
    from nomad_ci.resources import reading

    if not options.kind:
        return None
    try:
        spec = reading.apparent_spec(_source(tree, resource), options.kind, _binding(resource))
    except Failure:
        return resource
    if not spec:
        return None
    return _placed(resource._replace(kind=spec.kind, name=spec.name), spec.namespace, options)


def _placed(resource: Resource, own_namespace: str, options: ResourceOptions) -> Resource:
    """The resource with its namespace and region. Only volumes have them: Nomad copies the other kinds to all."""
    if resource.kind not in VOLUME_KINDS:
        return resource
    return resource._replace(namespace=own_namespace or options.namespace, region=options.region)


def _check_options(config: Config, path: str, options: ResourceOptions) -> None:
    def mistake(key: str, message: str, hint: str) -> Failure:
        table = [name for name, matches in config.resource_matchers.items() if matches(path)][-1]
        return failure("config", f"{path} {message}", hint, CONFIG_FILE, config.line_of("resources", table, key))

    if not options.kind:
        kinds = dict.fromkeys(f'"{configured_kind(kind)}"' for kind in get_args(ResourceKind))
        raise mistake("", "has no `kind`", f"Add `kind`, which is one of: {', '.join(kinds)}.")
    for key in ("name", "job", "group", "task"):
        if getattr(options, key) and options.kind != "acl_policy":
            raise mistake(key, f"has `{key}`, which is only for an ACL policy", "Remove it.")
    for key, outer in (("task", "group"), ("group", "job")):
        if getattr(options, key) and not getattr(options, outer):
            raise mistake(key, f"has `{key}` without `{outer}`", f"Add `{outer}`.")
