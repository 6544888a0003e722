"""Whether a commit bears on the lock."""

import posixpath

from nomad_ci.config.settings import JOBSPEC_SUFFIXES
from nomad_ci.core import globs
from nomad_ci.core.problems import Failure, Problem
from nomad_ci.git.repository import GitError
from nomad_ci.git.tree import Tree
from nomad_ci.lock import watch_list
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.lock.watch_list import WatchList


def watch(snapshot: Snapshot) -> WatchList:
    """All that building the lock looked for, and wherever a new spec could turn up. It is saved for the next hook."""
    data, tree = snapshot.config.data, snapshot.tree
    named = [posixpath.normpath(name) for key in ("include", "jobs", "resources") for name in data.get(key, ())]
    suffixes = (*JOBSPEC_SUFFIXES, ".gitattributes")
    watched = WatchList({*tree.sought, *named}, suffixes, list(filter(globs.is_glob, named)))
    watch_list.save(tree.repository.git_dir, watched, tree.entries, tree.repository.attributes_file)
    return watched


def changes_nothing_watched(parent: Tree, staged: Tree, watched: WatchList) -> bool:
    changed = parent.entries.items() ^ staged.entries.items()
    return parent.lock_item == staged.lock_item and not any(watched.covers(path, mode) for path, (mode, _) in changed)


def gives_the_same_lock(workspace: Workspace, parent: str, staged: Snapshot) -> bool:
    """Whether a parent has the same lock, true and written, as after an edit to a comment in the config."""
    try:
        before = workspace.at(parent)
    except GitError:
        raise
    except Failure:
        return False
    if not before.tree.lock_item or before.tree.lock_item != staged.tree.lock_item:
        return False
    return _errors(before) == _errors(staged) and before.lock_text == staged.lock_text


def _errors(snapshot: Snapshot) -> list[tuple[Problem, object]]:
    """The lock's errors, each with the version of its file, since the lock has no entry for what cannot be read."""
    errors = [problem for problem in snapshot.lock.problems if problem.severity == "error"]
    return [(error, snapshot.tree.entries.get(error.path or "")) for error in errors]
