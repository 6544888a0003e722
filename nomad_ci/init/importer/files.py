"""A tree's Terraform files, parsed and gathered by folder."""

import os
import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

from nomad_ci.core import disk
from nomad_ci.core.problems import Failure, Problem, failure, line_at, warning
from nomad_ci.git.repository import GitError, split_records
from nomad_ci.git.tree import Tree
from nomad_ci.hcl import nodes, parse
from nomad_ci.hcl.nodes import Attribute, Block, Expression
from nomad_ci.lock.outline import explained

SUFFIXES = (".tf", ".tofu", ".tf.json", ".tofu.json")
JOB_TYPE = "nomad_job"
ALIAS_MARK = "-"  # between a provider and its alias

_HANDED_PROVIDER = r"[\w.-]++\s*=\s*[\w.-]++(?:\[[^\n]*\])?,?"
_PROVIDERS = re.compile(rf"(?m)^[ \t]*providers\s*=\s*\{{(?:\s*+(?:{_HANDED_PROVIDER}|(?:#|//).*+))*+\s*\}}")
_MENTION = re.compile(r'nomad_job|provider\s+"?nomad\b')
_DOWNLOADS = {".terraform", ".terragrunt-cache", "node_modules"}
_NOT_VALUES = {"source", "version", "providers", "provider", "alias", "depends_on"}

Name = tuple[str, ...]  # a block's kind and labels, such as ("resource", "nomad_job", "web")


@dataclass(frozen=True)
class File:
    """One file's path and text."""

    path: str
    source: str


@dataclass(frozen=True)
class Written:
    """An expression, and where it stands."""

    expression: Expression
    file: File
    offset: int
    doubt: str = ""  # why it may not be what Terraform uses

    @property
    def line(self) -> int:
        return line_at(self.file.source, self.offset)

    def part(self, expression: Expression) -> "Written":
        """An expression inside this one. A constant has no place of its own."""
        offsets = (node.offset for node in nodes.walk(expression) if isinstance(node, nodes.Name | nodes.Call))
        return Written(expression, self.file, min(offsets, default=self.offset), self.doubt)


@dataclass(frozen=True)
class Declaration:
    """A block, with each argument's own place, since an override file can replace some of them."""

    file: File
    offset: int
    arguments: dict[str, Written]
    blocks: dict[str, "Declaration"]

    @property
    def line(self) -> int:
        return line_at(self.file.source, self.offset)

    def inner(self, kind: str) -> dict[str, Written]:
        """The arguments of a block inside it."""
        if kind not in self.blocks:
            return {}
        return self.blocks[kind].arguments

    def constant(self, name: str) -> object:
        """An argument's value. None unless it is written out."""
        written = self.arguments.get(name)
        if written and isinstance(written.expression, nodes.Literal):
            return written.expression.value
        return None


@dataclass
class Folder:
    """What one folder's files declare. `problems` has the files that could not be read."""

    path: str
    declarations: dict[Name, Declaration] = field(default_factory=dict)
    locals: dict[str, Written] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    @cached_property
    def calls(self) -> dict[str, Declaration]:
        return self._named("module")

    @cached_property
    def jobs(self) -> dict[str, Declaration]:
        return self._named("resource", JOB_TYPE)

    @cached_property
    def outputs(self) -> dict[str, Declaration]:
        return self._named("output")

    def _named(self, *start: str) -> dict[str, Declaration]:
        return {name[-1]: declared for name, declared in self.declarations.items() if name[:-1] == start}


class Folders:
    """The folders that hold Terraform files. Each is parsed on first use."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.paths = defaultdict[str, list[str]](list)
        for path in sorted(tree.entries):
            is_hidden = posixpath.basename(path).startswith(".") or ".terraform" in path.split("/")
            if path.endswith(SUFFIXES) and not is_hidden:
                self.paths[posixpath.dirname(path)].append(path)
        tree.prepare(path for paths in self.paths.values() for path in paths)
        self._parsed: dict[str, Folder] = {}

    @cached_property
    def tfvars_files(self) -> list[str]:
        """The paths of the tfvars files, with those that git ignores."""
        paths = {*self.tree.entries, *ignored_files(self.tree, "*.tfvars", "*.tfvars.json")}
        found = (path for path in paths if path.endswith((".tfvars", ".tfvars.json")))
        return sorted(path for path in found if _DOWNLOADS.isdisjoint(path.split("/")))

    def mentions_nomad(self, folder: str) -> bool:
        """Whether the folder's text mentions Nomad, which takes no parsing to tell."""
        for path in self.paths[folder]:
            try:
                if _MENTION.search(disk.decode_leniently(self._content(path))):
                    return True
            except GitError:
                raise
            except Failure:
                continue
        return False

    def get(self, path: str) -> Folder:
        if path not in self._parsed:
            self._parsed[path] = self._read(path)
        return self._parsed[path]

    def called(self, caller: Folder, call: Declaration) -> Folder | None:
        """The folder of the module that a block calls. None if it is not in this tree."""
        source = call.constant("source")
        if not isinstance(source, str) or not re.match(r"\.\.?(/|$)", source):
            return None
        found = self.tree.resolve(posixpath.join(caller.path, source))
        if found.kind != "folder" or found.path not in self.paths:
            return None
        return self.get(found.path)

    def reached_from(self, start: Folder) -> dict[str, Folder]:
        """The folder itself, and all that it calls, directly or not."""
        reached, pending = {start.path: start}, [start]
        while pending:
            folder = pending.pop()
            for call in folder.calls.values():
                called = self.called(folder, call)
                if called and called.path not in reached:
                    reached[called.path] = called
                    pending.append(called)
        return reached

    def _content(self, path: str) -> bytes:
        found = self.tree.resolve(path)
        if found.kind != "file":
            raise failure("missing-file", "this link leads to no file in the repository", "Mend the link.", path)
        return self.tree.read(found.path)

    def _read(self, path: str) -> Folder:
        folder = Folder(path)
        for name in sorted(self.paths[path], key=_is_override):
            if name.endswith(".tf") and name.removesuffix(".tf") + ".tofu" in self.paths[path]:
                continue  # OpenTofu reads that one instead
            try:
                _add(folder, *self._parse(name))
            except GitError:
                raise
            except Failure as error:
                folder.problems += [replace(problem, path=problem.path or name) for problem in error.problems]
        self._doubt_overridden(folder)
        return folder

    def _doubt_overridden(self, folder: Folder) -> None:
        """Marks as doubtful what an unread override file may set.

        Terraform also reads the override files that we do not. Their values are never taken.
        """
        on_disk = os.path.join(self.tree.repository.root, folder.path)
        unread = {problem.path for problem in folder.problems}
        for name in sorted(os.listdir(on_disk)) if os.path.isdir(on_disk) else ():
            path = posixpath.join(folder.path, name)
            if not _is_override(path) or name.startswith(".") or not os.path.isfile(os.path.join(on_disk, name)):
                continue
            if path not in self.tree.entries:
                hint = "Commit it or move it away, then run `nomad-ci init` again."
                folder.problems.append(warning("setup", "git ignores this override file", hint, path))
            elif path not in unread:
                continue
            text = disk.decode_leniently(disk.read_if_present(os.path.join(on_disk, name)) or b"")
            _doubt(folder, text, f"{path} may replace it, and is not imported")

    def _parse(self, path: str) -> tuple[File, Block]:
        if path.endswith(".json"):
            raise failure("setup", "Terraform's JSON syntax is not supported", "Write it as a .tf file.", path)
        file = File(path, disk.decode(self._content(path), path))
        with explained("syntax", path, file.source):
            return file, parse.parse(_PROVIDERS.sub(_without_dots, file.source))


def _without_dots(providers: re.Match[str]) -> str:
    """The text with a dash for the dot in each provider's alias.

    Only a module's `providers` has keys such as `nomad.eu`. `nomad-eu` is a name, and moves nothing after it.
    """
    return re.sub(r"\.(?=[\w-]+\s*=(?!=))", ALIAS_MARK, providers[0])


def _is_override(path: str) -> bool:
    return re.search(r"(^|[/_])override\.(tf|tofu)(\.json)?$", path) is not None


def ignored_files(tree: Tree, *pathspecs: str) -> list[str]:
    listed = tree.repository.run("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", *pathspecs)
    return split_records(listed)


def _doubt(folder: Folder, override: str, why: str) -> None:
    """Goes by the names in the text, which serves for JSON and for broken syntax too."""
    words = set(re.findall(r"[\w-]+", override))
    assigned = set(re.findall(r'(?<![\w-])([\w-]++)"?\s*+[=:]', override))
    if "\0" in override:  # it is encrypted, so it could name anything
        words = {"locals", *(word for name in folder.declarations for word in name)}
        assigned = {"default", *folder.locals, *(name for call in folder.calls.values() for name in call.arguments)}

    def doubted(block: Declaration, added: set[str]) -> Declaration:
        stand_in = Written(nodes.Literal(None), block.file, block.offset)
        names = sorted((assigned - _NOT_VALUES) & {*block.arguments, *added})
        arguments = {name: replace(block.arguments.get(name, stand_in), doubt=why) for name in names}
        blocks = {kind: doubted(inner, set()) if kind in words else inner for kind, inner in block.blocks.items()}
        return replace(block, arguments=block.arguments | arguments, blocks=blocks)

    for name, block in folder.declarations.items():
        if words.issuperset(name):
            added = {"module": assigned, "variable": {"default"}}.get(name[0], {"count", "for_each"})
            folder.declarations[name] = doubted(block, added)
    if "locals" in words:
        folder.locals |= {name: replace(folder.locals[name], doubt=why) for name in assigned & folder.locals.keys()}


def _add(folder: Folder, file: File, parsed: Block) -> None:
    for block in parsed.body:
        if isinstance(block, Attribute):
            continue
        declared = _declaration(file, block)
        name = (block.kind, *block.labels)
        if block.kind == "provider" and "alias" in declared.arguments:
            name = (block.kind, ALIAS_MARK.join((*block.labels, str(declared.constant("alias")))))
        if block.kind == "locals":
            folder.locals |= declared.arguments
        elif earlier := folder.declarations.get(name):
            arguments, blocks = earlier.arguments | declared.arguments, earlier.blocks | declared.blocks
            if "lifecycle" in declared.blocks:  # the one block that an override file does not replace whole
                lifecycle = earlier.inner("lifecycle") | declared.inner("lifecycle")
                blocks["lifecycle"] = replace(blocks["lifecycle"], arguments=lifecycle)
            folder.declarations[name] = replace(earlier, arguments=arguments, blocks=blocks)
        else:
            folder.declarations[name] = declared


def _declaration(file: File, block: Block) -> Declaration:
    arguments = {item.name: Written(item.value, file, item.offset) for item in block.attributes()}
    blocks = {item.kind: _declaration(file, item) for item in block.body if isinstance(item, Block)}
    return Declaration(file, block.offset, arguments, blocks)
