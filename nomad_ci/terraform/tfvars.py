"""The values that a root module's variables get from its tfvars files."""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from nomad_ci import disk
from nomad_ci.hcl import json_syntax, parse
from nomad_ci.lock.outline import explained
from nomad_ci.problems import Failure, Problem, warning
from nomad_ci.terraform.files import File, Folders, Written
from nomad_ci.terraform.terms import Missing

_SUFFIXES = (".tfvars", ".tfvars.json")
_FIRST = ("terraform.tfvars", "terraform.tfvars.json")
_AUTOMATIC = (".auto.tfvars", ".auto.tfvars.json")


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
    for path in _loaded_by_terraform(tree.repository.root, root):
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
    for path in _loaded_on_request(folders, root):
        _note_alternative(found, tree.repository.root, path)
    return found


def _names_on_disk(checkout: str, folder: str) -> list[str]:
    return sorted(name for name in os.listdir(os.path.join(checkout, folder)) if name.endswith(_SUFFIXES))


def _is_automatic(name: str) -> bool:
    return name in _FIRST or name.endswith(_AUTOMATIC)


def _loaded_by_terraform(checkout: str, root: str) -> list[str]:
    names = sorted(filter(_is_automatic, _names_on_disk(checkout, root)), key=lambda name: name not in _FIRST)
    return [posixpath.join(root, name) for name in names]


def _loaded_on_request(folders: Folders, root: str) -> Iterator[str]:
    """Those in the root module's folder, or below it and in no other module's."""
    here = _names_on_disk(folders.tree.repository.root, root)
    paths = {posixpath.join(root, name) for name in here if not _is_automatic(name)}
    for path in folders.tree.entries:
        if path.endswith(_SUFFIXES) and posixpath.dirname(path) != root and _module_above(folders, path) == root:
            paths.add(path)
    return (path for path in sorted(paths) if not re.search("example|sample|template", posixpath.basename(path)))


def _module_above(folders: Folders, path: str) -> str | None:
    while path:
        path = posixpath.dirname(path)
        if path in folders.paths:
            return path
    return None


def _note_alternative(found: Tfvars, checkout: str, path: str) -> None:
    """Nothing says whether Terraform is run with the file, so a default that it would replace is no sure value."""
    try:
        assigned = _assignments(checkout, path)
    except Failure as error:
        found.problems.append(_unreadable(path, error))
        return
    for name in assigned:
        found.given.setdefault(name, Missing(reason=f"`var.{name}` is set in {path}, which may or may not be in use"))
    message = "Terraform reads this file only when told to, so its values were not taken"
    hint = (
        "If you deploy with it, give it a name that ends in .auto.tfvars, "
        "delete the tables of its jobs from nomad-ci.toml, and run `nomad-ci init` again."
    )
    found.problems.append(warning("setup", message, hint, path))


def _assignments(checkout: str, path: str) -> dict[str, Written]:
    file = File(path, disk.decode(disk.read_if_present(os.path.join(checkout, path)) or b"", path))
    with explained("syntax", path, file.source):
        if path.endswith(".json"):
            parsed = json_syntax.parse_values(file.source)
        else:
            parsed = parse.parse(file.source)
    return {item.name: Written(item.value, file, item.offset) for item in parsed.attributes()}


def _unreadable(path: str, error: Failure) -> Problem:
    """Without the parser's words, which quote the file."""
    first = error.problems[0]
    hint = "Mend its syntax and save it as UTF-8, or unlock it if it is encrypted."
    return warning(first.code, "this file cannot be read, so its values were not taken", hint, path, first.line)
