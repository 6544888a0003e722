"""A set of files as git sees them: paths, object IDs and content, through symlinks and submodules."""

import os
import posixpath
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple, Self

from nomad_ci.core import disk, globs, limits
from nomad_ci.core.problems import Failure, Problem
from nomad_ci.git.blobs import BlobReader
from nomad_ci.git.repository import Repository, join_records, split_records

LOCK_FILE = "nomad-ci.lock"
FILE_MODE, SYMLINK_MODE, SUBMODULE_MODE = "100644", "120000", "160000"

REGULAR_MODES = (FILE_MODE, "100755")

Item = tuple[str, str]  # mode, object ID


class Resolved(NamedTuple):
    """Where a path leads, and the symlinks on the way there."""

    kind: Literal["file", "folder", "missing", "outside", "loop"]
    path: str
    links: tuple[str, ...] = ()


class MissingSubmodule(Failure):
    """A path leads into a submodule that is not checked out, so whether it exists cannot be told."""


class Tree:
    """The files of one commit or working copy, each with its mode and object ID.

    The lock is kept apart from the other files, so that it can never be an input to itself.
    """

    def __init__(self, repository: Repository, entries: dict[str, Item], commit: str | None = None) -> None:
        self.repository = repository
        self.commit = commit
        self.lock_item = entries.pop(LOCK_FILE, None)
        self.entries = entries
        self.sought: set[str] = set()  # each file or folder, there or not, that a lookup or a glob has depended on
        self._git_env: dict[str, str] = {}
        self._reader: BlobReader | None = None
        self._scratch_dir: str | None = None
        self._submodules: dict[str, Tree] = {}
        self._guard = threading.RLock()

    @staticmethod
    def at(repository: Repository, commit: str) -> "Tree":
        entries = {}
        for record in split_records(repository.run("ls-tree", "-r", "-z", "--full-tree", commit)):
            description, _, path = record.partition("\t")
            mode, _, oid = description.split(" ")
            entries[path] = (mode, oid)
        return Tree(repository, entries, commit)

    def sibling(self, commit: str) -> "Tree":
        """The tree of a commit that is likely to differ little from this one."""
        return Tree.at(self.repository, commit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for submodule in self._submodules.values():
            submodule.__exit__()
        if self._reader:
            self._reader.close()
        if self._scratch_dir:
            import shutil

            shutil.rmtree(self._scratch_dir, ignore_errors=True)

    def prepare(self, paths: Iterable[str]) -> None:
        """Says which object IDs will be asked for, so that a working copy can hash them together."""

    def oid(self, path: str) -> str:
        item = self.entries.get(path)
        if item and item[1]:
            return item[1]
        owner, inner = self._owner(path)
        return owner.entries[inner][1] or owner._fresh_oid(inner)

    def read(self, path: str) -> bytes:
        """The content as git stores it."""
        owner, inner = self._owner(path)
        return owner.read_object(owner.oid(inner), path)

    def read_object(self, oid: str, path: str) -> bytes:
        with self._guard:
            if self._reader is None or self._reader.is_closed:
                self._reader = BlobReader(self.repository, self._git_env)
            return self._reader.read(oid, path)

    def read_lock(self) -> bytes | None:
        if not self.lock_item:
            return None
        return self.read_object(self.lock_item[1], LOCK_FILE)

    def is_filtered(self, path: str) -> bool:
        owner, inner = self._owner(path)
        with owner._guard:
            return inner in owner._filtered

    def read_unfiltered(self, path: str) -> bytes | None:
        """A filtered file as a checkout holds it, or None while it is ciphertext or an LFS pointer."""
        owner, inner = self._owner(path)
        stored, content = owner.read(inner), owner._checked_out(inner)
        if stored and content == stored:
            return None
        return content

    def resolve(self, path: str) -> Resolved:
        """Follows a root-relative path to the file or folder that it names."""
        item = self.entries.get(path)
        if item and item[0] in REGULAR_MODES:
            self.sought.add(path)
            return Resolved("file", path)
        if path.startswith("/"):
            return Resolved("outside", path)
        return self._follow(path)

    def _follow(self, path: str) -> Resolved:
        current = ""
        pending = path.split("/")[::-1]
        links: list[str] = []
        while pending:
            name = pending.pop()
            if name == "..":
                if not current:
                    return Resolved("outside", "/".join([name, *pending[::-1]]), tuple(links))
                self.sought.add(current)
                current = posixpath.dirname(current)
            elif name not in ("", "."):
                child = posixpath.join(current, name)
                if name not in self._children(current):
                    self.sought.add(child)
                    return Resolved("missing", "/".join([child, *pending[::-1]]), tuple(links))
                if self._mode(child) != SYMLINK_MODE:
                    current = child
                    continue
                links.append(child)
                target = os.fsdecode(self.read(child))
                if len(links) > limits.SYMLINK_HOPS:
                    return Resolved("loop", links[0])
                if target.startswith("/"):
                    return Resolved("outside", "/".join([target, *pending[::-1]]), tuple(links))
                pending += target.split("/")[::-1]
        if current:  # the root is always there
            self.sought.add(current)
        if self._mode(current) in (None, SUBMODULE_MODE):
            return Resolved("folder", current, tuple(links))
        return Resolved("file", current, tuple(links))

    def glob(self, pattern: str) -> dict[str, Resolved]:
        """What matches, by the name it matched under. Links that lead astray are included; folders are not."""
        found: dict[str, Resolved] = {}
        for option in globs.alternatives(pattern):
            segments = posixpath.normpath(option).split("/")
            if segments[-1] == "**":
                segments.append("*")
            globs.check(segments)
            for name, resolved in self._match("", Resolved("folder", ""), segments, set()):
                found[name] = resolved
                if len(found) > limits.GLOB_MATCHES:
                    raise globs.GlobError(f"it matches more than {limits.GLOB_MATCHES:,} files")
        return dict(sorted(found.items()))

    def _match(
        self, name: str, place: Resolved, segments: list[str], seen: set[tuple[str, int]]
    ) -> Iterator[tuple[str, Resolved]]:
        if (name, len(segments)) in seen:
            return
        seen.add((name, len(segments)))
        if len(seen) > limits.EVALUATION_STEPS:
            raise globs.GlobError(f"matching it takes more than {limits.EVALUATION_STEPS:,} steps")
        leads_astray = place.kind in ("outside", "loop")
        if leads_astray or (place.kind == "file" and not segments):
            yield name, place
        elif place.kind == "folder" and segments:
            yield from self._match_inside(name, place, segments, seen)

    def _match_inside(
        self, name: str, folder: Resolved, segments: list[str], seen: set[tuple[str, int]]
    ) -> Iterator[tuple[str, Resolved]]:
        segment, rest = segments[0], segments[1:]
        children = [segment]
        if globs.is_glob(segment):
            self.sought.add(folder.path)
            children = sorted(self._children(folder.path))
        if segment != "**":
            for child in filter(globs.segment_regex(segment).fullmatch, children):
                yield from self._match(posixpath.join(name, child), self._enter(folder, child), rest, seen)
            return
        yield from self._match(name, folder, rest, seen)
        for child in children:
            inner = self._enter(folder, child)
            repeats_a_link = len(set(inner.links)) < len(inner.links)
            if repeats_a_link:
                yield posixpath.join(name, child), Resolved("loop", inner.links[-1])
            elif inner.kind == "folder":
                yield from self._match(posixpath.join(name, child), inner, segments, seen)

    def _enter(self, folder: Resolved, child: str) -> Resolved:
        inner = self.resolve(posixpath.join(folder.path, child))
        return inner._replace(links=folder.links + inner.links)

    def _mode(self, path: str) -> str | None:
        owner, inner = self._owner(path)
        if inner not in owner.entries:
            return None
        return owner.entries[inner][0]

    def _children(self, folder: str) -> set[str]:
        owner, inner = self._owner(f"{folder}/")
        return owner._folders.get(inner.rstrip("/"), set())

    @cached_property
    def _folders(self) -> dict[str, set[str]]:
        folders = defaultdict[str, set[str]](set)
        for path in self.entries:
            while path:
                path, _, name = path.rpartition("/")
                known = path in folders
                folders[path].add(name)
                if known:
                    break
        return folders

    @cached_property
    def _submodule_paths(self) -> list[str]:
        return [path for path, (mode, _) in self.entries.items() if mode == SUBMODULE_MODE]

    def _owner(self, path: str) -> tuple["Tree", str]:
        """The tree that holds a path, and the path inside it."""
        if path not in self.entries:
            for mount in self._submodule_paths:
                if path.startswith(f"{mount}/"):
                    return self._submodule(mount)._owner(path[len(mount) + 1 :])
        return self, path

    def _submodule(self, mount: str) -> "Tree":
        with self._guard:
            if mount not in self._submodules:
                repository, commit = self.repository.submodule(mount), self.oid(mount)
                if not repository or not repository.find_commit(commit):
                    message = f"a job reads from this submodule, whose commit {commit[:12]} is not checked out"
                    hint = "Run `git submodule update --init`. In a workflow, check out with `submodules: true`."
                    raise MissingSubmodule(Problem("missing-file", message, hint, mount))
                self._submodules[mount] = Tree.at(repository, commit)
            return self._submodules[mount]

    @cached_property
    def attribute_files(self) -> list[str]:
        return [path for path in self.entries if path.endswith(".gitattributes")]

    @cached_property
    def _filtered(self) -> set[str]:
        if not self.attribute_files and not os.path.exists(self.repository.attributes_file):
            return set()
        env, source = {}, []
        if self.commit:
            env, source = {"GIT_INDEX_FILE": self._scratch("attributes-index")}, ["--cached"]
            self.repository.run("-c", "core.splitIndex=false", "read-tree", self.commit, env=env)
        paths = join_records(list(self.entries))
        fields = split_records(
            self.repository.run("check-attr", *source, "--stdin", "-z", "filter", stdin=paths, env=env)
        )
        values = zip(fields[::3], fields[2::3], strict=True)
        return {path for path, value in values if value not in ("unspecified", "unset")}

    def _checked_out(self, path: str) -> bytes | None:
        literal = {"GIT_LITERAL_PATHSPECS": "1"}
        if not self.commit or self.repository.ask("diff", "--quiet", self.commit, "--", path, env=literal) is not None:
            return disk.read_if_present(os.path.join(self.repository.root, path))
        return self.repository.smudge(self.oid(path), path)

    def _fresh_oid(self, path: str) -> str:
        with self._guard:
            self.prepare([path])
            return self.entries[path][1]

    def _scratch(self, name: str) -> str:
        import tempfile

        if self._scratch_dir is None:
            self._scratch_dir = tempfile.mkdtemp(prefix="nomad-ci-")
        return os.path.join(self._scratch_dir, name)
