"""Which `nomad_job` resources Terraform applies before another, by `depends_on` or by any other reference."""

from collections.abc import Iterator

from nomad_ci.hcl import nodes
from nomad_ci.init.importer.files import JOB_TYPE, Declaration, Written
from nomad_ci.init.importer.modules import Module

Resource = tuple[Module, str]  # a `nomad_job` with all of its copies
_Use = tuple[Module, tuple[str, ...]]  # a reference, in the module that it stands in


def applied_before(module: Module, job: Declaration) -> set[Resource]:
    """The nearest ones: the search passes through locals, modules and other resources, and stops at each job."""
    pending = list(_uses_in(module, job))
    for caller in module.callers:
        pending += _uses(caller.module, caller.block.arguments.get("depends_on"))
    seen: set[_Use] = set()
    found: set[Resource] = set()
    while pending:
        use = pending.pop()
        if use in seen:
            continue
        seen.add(use)
        place, words = use
        if words[0] == JOB_TYPE:
            found.add((place, words[1]))
        else:
            pending += _behind(place, words)
    return found


def _behind(module: Module, words: tuple[str, ...]) -> Iterator[_Use]:
    folder = module.folder
    match words:
        case ("local", name, *_):
            yield from _uses(module, folder.locals.get(name))
        case ("var", name, *_):
            if module.caller:
                yield from _uses(module.caller.module, module.caller.block.arguments.get(name))
        case ("module", name, *rest):
            if name in folder.calls:
                for child in module.children(name):
                    yield from _in_module(child, rest)
        case ("data", kind, name, *_):
            yield from _uses_in(module, folder.declarations.get(("data", kind, name)))
        case (kind, name, *_):
            yield from _uses_in(module, folder.declarations.get(("resource", kind, name)))


def _in_module(module: Module, rest: list[str]) -> Iterator[_Use]:
    """What an output waits for, or else the whole module. The output's name may follow the key of a copy."""
    for word in rest[:2]:
        if word in module.folder.outputs:
            yield from _uses_in(module, module.folder.outputs[word])
            return
    for name in module.folder.jobs:
        yield module, (JOB_TYPE, name)
    for name in module.folder.calls:
        yield module, ("module", name)


def _uses_in(module: Module, block: Declaration | None) -> Iterator[_Use]:
    if block:
        for written in block.arguments.values():
            yield from _uses(module, written)
        for inner in block.blocks.values():
            yield from _uses_in(module, inner)


def _uses(module: Module, written: Written | None) -> Iterator[_Use]:
    if written:
        for node in nodes.walk(written.expression):
            root, keys = nodes.reference(node)
            if root and keys:
                yield module, (root, *keys)
