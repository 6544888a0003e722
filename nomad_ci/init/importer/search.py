"""Finds the root modules of a tree, and every job that they deploy."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from nomad_ci.core import limits
from nomad_ci.core.problems import Failure, Problem, warning
from nomad_ci.git.repository import GitError
from nomad_ci.git.tree import Tree
from nomad_ci.hcl.nodes import LimitError
from nomad_ci.init.importer import jobs, ordering, printing, tfvars
from nomad_ci.init.importer.calculator import Calculator, RootFiles
from nomad_ci.init.importer.files import Declaration, Folder, Folders
from nomad_ci.init.importer.jobs import Imported, Origin, Skipped
from nomad_ci.init.importer.modules import Module, Root


@dataclass
class Findings:
    """What became of each `nomad_job`, and what else the user should know."""

    imported: list[Imported] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def search(tree: Tree, is_excluded: Callable[[str], bool]) -> Findings:
    folders, findings = Folders(tree), Findings()
    with_nomad = set(filter(folders.mentions_nomad, folders.paths))
    if not with_nomad:
        return findings
    for folder in _roots(folders):
        reached = folders.reached_from(folder)
        if with_nomad.isdisjoint(reached) or all(map(is_excluded, folders.paths[folder.path])):
            continue
        findings.problems += [_unread(problem) for each in reached.values() for problem in each.problems]
        findings.problems += _remote_modules(folders, list(reached.values()))
        calculator = Calculator(RootFiles(tree, folder.path))
        root = Root(folders, folder, tfvars.read(folders, folder.path), calculator)
        _search_root(root, findings, _root_shown_by(folders, folder, with_nomad))
    findings.problems = list(dict.fromkeys(findings.problems))
    return findings


def _roots(folders: Folders) -> list[Folder]:
    """The root modules.

    Those that no other calls, or that are run themselves. Of modules that only call each other, one stands in.
    """
    everything = [folders.get(path) for path in sorted(folders.paths)]
    calls = (folders.called(folder, call) for folder in everything for call in folder.calls.values())
    called = {folder.path for folder in calls if folder}
    roots: list[Folder] = []
    reached: set[str] = set()
    for folder in sorted(everything, key=lambda folder: folder.path in called):
        if folder.path not in reached or _is_run_itself(folders, folder):
            roots.append(folder)
            reached.update(folders.reached_from(folder))
    return roots


def _is_run_itself(folders: Folders, folder: Folder) -> bool:
    """Whether a module shows signs of being a root.

    Terraform heeds a backend and tfvars files only in a root module.
    """
    settings = folder.declarations.get(("terraform",))
    has_state = settings is not None and not {"backend", "cloud"}.isdisjoint(settings.blocks)
    return has_state or bool(tfvars.loaded_by_terraform(folders.tree.repository.root, folder.path))


def _is_example(path: str) -> bool:
    return not {"example", "examples", "test", "tests"}.isdisjoint(path.split("/"))


def _root_shown_by(folders: Folders, folder: Folder, with_nomad: set[str]) -> Folder | None:
    """The real root module that this folder is only an example or a test of."""
    if not _is_example(folder.path):
        return None
    called = (each for each in folders.reached_from(folder).values() if not _is_example(each.path))
    real = (each for each in called if _is_run_itself(folders, each))
    return next((each for each in real if not with_nomad.isdisjoint(folders.reached_from(each))), None)


def _search_root(root: Root, findings: Findings, shown: Folder | None) -> None:
    """A runaway costs the whole root module, since part of one is not what Terraform deploys."""
    path = root.folders.paths[root.folder.path][0]
    try:
        results = _converted(root, shown)
    except GitError:
        raise
    except Failure as error:
        findings.problems += [_abandoned(root, problem) for problem in error.problems]
        return
    except (RecursionError, LimitError):
        message = f"values are too large, or nested more than {limits.NESTING} deep"
        findings.problems.append(_abandoned(root, Problem("limit", message, "Simplify them.", path)))
        return
    findings.imported += [result for result in results if isinstance(result, Imported)]
    findings.skipped += [result for result in results if isinstance(result, Skipped)]
    if results:
        findings.problems += root.tfvars.problems
    for written in root.listed_by_files:
        message = "files decide how many copies this makes, and only those that there are now were imported"
        hint = "When you add one, add its table to nomad-ci.toml as well."
        findings.problems.append(warning("setup", message, hint, written.file.path, written.line))


def _converted(root: Root, shown: Folder | None) -> list[Imported | Skipped]:
    origins = list(_origins(Module(root, root.folder)))  # all of them first, which meets a runaway count soonest
    results: list[Imported | Skipped] = []
    for origin in origins:
        root.calculator.renew_budget()
        results.append(jobs.convert(origin))
    if shown:
        why = f"{root.folder.path} is an example or a test of the root module in `{shown.path or '.'}`"
        hint = "If you do deploy it, write the tables for its jobs by hand."
        return [_as_unused(result, why, hint) for result in results]
    if _is_unused_module(root.folders, root.folder):
        why = f"nothing in this repository calls the module {root.folder.path}"
        hint = "If it is in use, call it from a root module with its arguments, then run `nomad-ci init` again."
        return [_as_unused(result, why, hint) for result in results]
    _put_in_order([result for result in results if isinstance(result, Imported)])
    return results


def _origins(module: Module) -> Iterator[Origin]:
    module.root.calculator.renew_budget()
    for name, block in module.folder.jobs.items():
        for copy in module.copies(block):
            yield Origin(module, name, copy)
    folders = module.root.folders
    for name, call in module.folder.calls.items():
        called = folders.called(module.folder, call)
        if called and any(folder.jobs for folder in folders.reached_from(called).values()):
            for child in module.children(name):
                yield from _origins(child)


def _put_in_order(imported: list[Imported]) -> None:
    by_resource = defaultdict[ordering.Resource, list[Imported]](list)
    for job in imported:
        by_resource[job.origin.module, job.origin.name].append(job)
    position = {resource: number for number, resource in enumerate(by_resource)}
    for resource, copies in by_resource.items():
        before = (ordering.applied_before(resource[0], copies[0].origin.block) & position.keys()) - {resource}
        after = [job for earlier in sorted(before, key=position.__getitem__) for job in by_resource[earlier]]
        for job in copies:
            job.after = after


def _is_unused_module(folders: Folders, folder: Folder) -> bool:
    """A folder under `modules` with no provider, backend or tfvars of its own is meant to be called, not to be run."""
    has_provider = any(name[0] == "provider" for name in folder.declarations)
    return "modules" in folder.path.split("/")[:-1] and not has_provider and not _is_run_itself(folders, folder)


def _as_unused(result: Imported | Skipped, why: str, hint: str) -> Skipped:
    origin = result.origin
    block = origin.module.callers[0].block if origin.module.callers else origin.block
    problem = warning("setup", f"`{origin.address}` is not imported: {why}", hint, block.file.path, block.line)
    if isinstance(result, Skipped):
        return replace(result, problem=problem, is_deployed=False)
    return Skipped(origin, problem, frozenset({result.jobspec}), is_deployed=False)


def _abandoned(root: Root, problem: Problem) -> Problem:
    message = f"{problem.message}, so nothing is imported from the root module in `{root.folder.path or '.'}`"
    return replace(problem, message=message, severity="warning")


def _unread(problem: Problem) -> Problem:
    if problem.code == "syntax":  # the parser's words quote the file
        problem = replace(problem, message="this cannot be parsed", hint="Mend its syntax, and save it as UTF-8.")
    return replace(problem, message=f"{problem.message}, so nothing in this file is imported", severity="warning")


def _remote_modules(folders: Folders, reached: list[Folder]) -> Iterator[Problem]:
    for folder in reached:
        for name, call in folder.calls.items():
            if not folders.called(folder, call) and _may_deploy_jobs(call):
                message = f"`module.{name}` is not in this repository, so any jobs in it stay with Terraform"
                hint = "If it has some, copy it in and call it by its path, then run `nomad-ci init` again."
                yield warning("setup", message, hint, call.file.path, call.line)


def _may_deploy_jobs(call: Declaration) -> bool:
    """Whether a module from elsewhere could hold jobs.

    Most modules from a registry make machines or networks, and are not worth a warning.
    """
    arguments = (f"{name} {printing.one_line(written.expression)}" for name, written in call.arguments.items())
    return str(call.constant("source")).startswith(".") or any(re.search("nomad|job", text) for text in arguments)
