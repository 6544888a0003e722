"""Commits in memory, and a binary for their jobspecs. With `MemoryCluster`, a deploy needs no other process."""

import hashlib
import json
import time

from nomad_ci.config.settings import Config
from nomad_ci.git.tree import FILE_MODE, Tree
from nomad_ci.lock import build
from nomad_ci.lock.snapshot import Snapshot


class MemoryTree(Tree):
    def __init__(self, repository, files, commit):
        oids = {path: hashlib.sha1(text.encode()).hexdigest() for path, text in files.items()}
        super().__init__(repository, {path: (FILE_MODE, oid) for path, oid in oids.items()}, commit)
        self._files = files

    def read_object(self, oid, path):
        return self._files[path].encode()

    def read_lock(self):
        return None

    def is_filtered(self, path):
        return False


class MemoryRepository:
    """In place of both a `Workspace` and its `Repository`. Its history is a straight line."""

    root, origin_slug, root_commit = "/nowhere", "acme/infra", "root"

    def __init__(self, cache):
        self.repository, self.cache, self._snapshots, self._times = self, cache, {}, {}
        self.head, self.read_errors = None, []

    def commit(self, files, settings):
        commit, config = f"{len(self._snapshots):040x}", Config(settings)
        tree = MemoryTree(self, files, commit)
        self._snapshots[commit] = Snapshot(tree, config, build.build(tree, config, self.cache))
        self.head, self._times[commit] = commit, int(time.time())
        return self._snapshots[commit]

    def commit_times(self, commit, most):
        return [(other, self._times[other]) for other in reversed(self._times) if other <= commit][:most]

    def earlier(self, commit, head):
        return self._snapshots[commit]

    def obtain(self, commit):
        return commit in self._snapshots

    def find_commit(self, commit):
        return commit if self.obtain(commit) else None

    def is_shallow(self):
        return False

    def is_ancestor(self, commit, other):
        return commit <= other

    def ask(self, command, *arguments):
        assert command == "merge-base"
        if arguments[0] != "--is-ancestor":
            return min(arguments[-2:])
        return "" if self.is_ancestor(*arguments[-2:]) else None


class JsonBinary:
    """Renders jobspecs that are already in the API's JSON."""

    version = "1.11.3"

    def render(self, sources):
        return json.loads(sources.text)["Job"]
