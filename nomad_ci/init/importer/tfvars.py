"""The values that a root module's variables get from its tfvars files."""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from nomad_ci.core import disk
from nomad_ci.core.problems import Failure, Problem, warning
from nomad_ci.hcl import json_syntax, parse
from nomad_ci.init.importer import printing
from nomad_ci.init.importer.files import File, Folders, Written
from nomad_ci.init.importer.terms import Missing
from nomad_ci.lock.outline import explained

_SUFFIXES = (".tfvars", ".tfvars.json")
_FIRST = ("terraform.tfvars", "terraform.tfvars.json")
_AUTOMATIC = (".auto.tfvars", ".auto.tfvars.json")
_SAMPLE = re.compile(r"(?:^|[/.])(?:example|sample|template)\.tfvars(?:\.json)?$")


@dataclass
class Tfvars:
    """By variable, what the files say. `doubt` applies to the rest, where a file could not be read."""

    given: dict[str, Written | Missing] = field(default_factory=dict)
    doubt: Missing | None = None
    problems: list[Problem] = field(default_factory=list)

    def get(self, name: str) -> Written | Missing | None:
        return self.given.get(name, self.doubt)


def read(folders: Folders, root: str) -> Tfvars:
    """A file that git ignores or encrypts says which variables have values elsewhere. Its values are never taken."""
    tree, found = folders.tree, Tfvars()
    for path in loaded_by_terraform(tree.repository.root, root):
        try:
            assigned = _assignments(tree.repository.root, path)
        except Failure as error:
            found.given.clear()
            found.doubt = Missing(reason=f"{path} could set it, and cannot be read")
            found.problems.append(_unreadable(path, error))
            continue
        resolved = tree.resolve(path)
        if resolved.kind == "file" and not tree.is_filtered(resolved.path):
            found.given |= assigned
        else:
            private = Missing(reason=f"it is set in {path}, which git ignores or encrypts", is_secret=True)
            found.given |= dict.fromkeys(assigned, private)
    for path in _loaded_on_request(folders):
        _note_alternative(found, folders, root, path)
    return found


def _names_on_disk(checkout: str, folder: str) -> list[str]:
    return sorted(name for name in os.listdir(os.path.join(checkout, folder)) if name.endswith(_SUFFIXES))


def _is_automatic(name: str) -> bool:
    return name in _FIRST or name.endswith(_AUTOMATIC)


def loaded_by_terraform(checkout: str, root: str) -> list[str]:
    names = sorted(filter(_is_automatic, _names_on_disk(checkout, root)), key=lambda name: name not in _FIRST)
    return [posixpath.join(root, name) for name in names]


def _loaded_on_request(folders: Folders) -> Iterator[str]:
    """The files that `-var-file` may name: all but samples, and the ones that a module loads by itself."""
    for path in folders.tfvars_files:
        folder, name = posixpath.split(path)
        is_loaded_by_owner = folder in folders.paths and _is_automatic(name)
        if not is_loaded_by_owner and not _SAMPLE.search(path):
            yield path


def _module_above(folders: Folders, path: str) -> str | None:
    while path:
        path = posixpath.dirname(path)
        if path in folders.paths:
            return path
    return None


def _note_alternative(found: Tfvars, folders: Folders, root: str, path: str) -> None:
    """Nothing says whether Terraform is run with the file, so what it would replace is no sure value."""
    is_own = _module_above(folders, path) == root
    try:
        assigned = _assignments(folders.tree.repository.root, path)
    except Failure as error:
        found.problems.append(_unreadable(path, error))
        if is_own:
            found.doubt = found.doubt or Missing(reason=f"{path} could set it, and cannot be read")
        return
    if not is_own and not any(("variable", name) in folders.get(root).declarations for name in assigned):
        return
    for name, written in assigned.items():
        earlier = found.given.get(name)
        reason = f"`var.{name}` is set in {path}, which may or may not be in use"
        if earlier is None:
            found.given[name] = Missing(reason=reason)
        elif isinstance(earlier, Written) and _differ(earlier, written):
            found.given[name] = Missing(reason=f"{reason}, and differently in {earlier.file.path}")
    message = "Terraform reads this file only when told to, so its values were not taken"
    hint = (
        "If you deploy with it, put it in the root module's folder under a name that ends in .auto.tfvars, "
        "delete the tables of its jobs from nomad-ci.toml, and run `nomad-ci init` again."
    )
    found.problems.append(warning("setup", message, hint, path))


def _differ(first: Written, second: Written) -> bool:
    return printing.one_line(first.expression) != printing.one_line(second.expression)


def _assignments(checkout: str, path: str) -> dict[str, Written]:
    file = File(path, disk.decode(disk.read_if_present(os.path.join(checkout, path)) or b"", path))
    with explained("syntax", path, file.source):
        if path.endswith(".json"):
            parsed = json_syntax.parse_values(file.source)
        else:
            parsed = parse.parse(file.source)
    return {item.name: Written(item.value, file, item.offset) for item in parsed.attributes()}


def _unreadable(path: str, error: Failure) -> Problem:
    """The problem for a file that cannot be parsed, without the parser's words, which quote the file."""
    first = error.problems[0]
    hint = "Mend its syntax and save it as UTF-8, or unlock it if it is encrypted."
    return warning(first.code, "this file cannot be read, so its values were not taken", hint, path, first.line)
