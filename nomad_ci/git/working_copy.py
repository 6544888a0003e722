"""The working copy as a tree: what git would commit, worked out without touching the real index or objects."""

import os
import stat
from collections.abc import Iterable, Mapping
from typing import Literal

from nomad_ci.core import disk
from nomad_ci.git.repository import Repository, join_records, split_records
from nomad_ci.git.tree import FILE_MODE, LOCK_FILE, SUBMODULE_MODE, SYMLINK_MODE, Item, Tree

# What a commit would take: the index alone, what `commit -a` takes, or what `add -A` takes.
Scope = Literal["staged", "tracked", "all"]

_EMPTY_BLOBS = {
    "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391",
    "473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813",
}


class WorkingCopy(Tree):
    """The tree that a commit would take now. A file that differs from the index is hashed only when asked for."""

    def __init__(self, repository: Repository, scope: Scope = "all") -> None:
        self._index_stamp = _stamp(repository.index_file)
        self._index = _read_index(repository, {})
        entries = dict(self._index)
        if scope == "staged":
            for path in _intended_only(repository, entries):
                del entries[path]
        else:
            for path in _differing(repository, scope):
                mode = _mode_on_disk(os.path.join(repository.root, path), entries.pop(path, None))
                if mode:
                    entries[path] = (mode, "")
        super().__init__(repository, entries)
        self.scope = scope
        self._siblings: dict[str, Tree] = {}
        self.lock_item = self._index.get(LOCK_FILE)

    def sibling(self, commit: str) -> Tree:
        if commit not in self._siblings:
            self._siblings[commit] = self._without_staged_changes(commit)
        return self._siblings[commit]

    def _without_staged_changes(self, commit: str) -> Tree:
        """Undoes the staged changes, which git lists far faster than it lists a whole commit."""
        raw = ("diff-index", "--cached", "--no-renames", "--ignore-submodules=none", "-z", commit, "--")
        records, entries = split_records(self.repository.run(*raw)), dict(self._index)
        if _stamp(self.repository.index_file) != self._index_stamp:  # something has been staged since we read it
            return super().sibling(commit)
        for description, path in zip(records[::2], records[1::2], strict=True):
            mode, _, oid, _, status = description.removeprefix(":").split(" ")
            if status == "U":
                return super().sibling(commit)
            if status == "A":
                del entries[path]
            else:
                entries[path] = (mode, oid)
        return Tree(self.repository, entries, commit)

    def read_lock(self) -> bytes | None:
        return disk.read_if_present(os.path.join(self.repository.root, LOCK_FILE))

    def read_staged_lock(self) -> bytes | None:
        if not self.lock_item or not self.lock_item[1]:
            return None
        return super().read_lock()

    def prepare(self, paths: Iterable[str]) -> None:
        unhashed = sorted({path for path in paths if path in self.entries and not self.entries[path][1]})
        if not unhashed:
            return
        with self._guard:
            env = self._private_store()
            # Unlike `hash-object`, this agrees with `git add` on line endings and symlinks.
            update = ("update-index", "--add", "--replace", "-z", "--stdin")
            settings = ("-c", "core.splitIndex=false", "-c", "core.safecrlf=false")
            self.repository.run(*settings, *update, stdin=join_records(unhashed), env=env)
            hashed = _read_index(self.repository, env)
            for path in unhashed:
                if self._only_reencrypted(path, hashed[path]):
                    self.entries[path] = self._index[path]
                else:
                    self.entries[path] = hashed[path]

    def _only_reencrypted(self, path: str, hashed: Item) -> bool:
        """A salting filter gives an untouched file a new ID each time; the staged one is the stable answer."""
        staged = self._index.get(path)
        if not staged or not staged[1] or staged == hashed or not self.is_filtered(path):
            return False
        return self.repository.smudge(staged[1], path) == self._checked_out(path)

    def _private_store(self) -> dict[str, str]:
        if not self._git_env:
            import shutil

            os.mkdir(self._scratch("objects"))
            if os.path.exists(self.repository.index_file):
                shutil.copy2(self.repository.index_file, self._scratch("index"))
            quoted = self.repository.objects_dir.replace("\\", "\\\\").replace('"', '\\"')
            self._git_env = {
                "GIT_INDEX_FILE": self._scratch("index"),
                "GIT_OBJECT_DIRECTORY": self._scratch("objects"),
                "GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{quoted}"',
            }
            if self._reader:
                self._reader.close()
                self._reader = None
        return self._git_env


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _read_index(repository: Repository, env: Mapping[str, str]) -> dict[str, Item]:
    entries = {}
    for record in split_records(repository.run("ls-files", "--stage", "-z", env=env)):
        description, _, path = record.partition("\t")
        mode, oid, stage = description.split(" ")
        if stage != "0":  # a merge conflict
            oid = ""
        entries[path] = (mode, oid)
    return entries


def _intended_only(repository: Repository, entries: Mapping[str, Item]) -> list[str]:
    """Files from `git add -N`: in the index as empty, yet left out of the commit."""
    if _EMPTY_BLOBS.isdisjoint([oid for _, oid in entries.values()]):
        return []
    return split_records(repository.run("diff-files", "--name-only", "--diff-filter=A", "-z"))


def _differing(repository: Repository, scope: Scope) -> set[str]:
    edited = ("diff-files", "--name-only", "--ignore-submodules=dirty", "-z")
    untracked = ("ls-files", "--others", "--exclude-standard", "-z")
    listing = b"".join(repository.run_together(edited, untracked)) if scope == "all" else repository.run(*edited)
    return {path for path in split_records(listing) if not path.endswith("/")}


def _mode_on_disk(path: str, staged: Item | None) -> str | None:
    try:
        mode = os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISREG(mode):
        return FILE_MODE
    if stat.S_ISLNK(mode):
        return SYMLINK_MODE
    if stat.S_ISDIR(mode) and staged and staged[0] == SUBMODULE_MODE:
        return SUBMODULE_MODE
    return None
