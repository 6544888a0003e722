"""The commit that git is making while a hook runs."""

import glob
import os
import re

from nomad_ci.core import disk
from nomad_ci.git.repository import Repository

_SECONDS_TO_CLEAR = 60  # from writing a patch to undoing its changes in the working copy


def is_under_way() -> bool:
    """Whether git is making a commit.

    During a commit, git names the index that it will commit. `pre-commit run` names none.
    """
    return "GIT_INDEX_FILE" in os.environ


def merged_commits(repository: Repository) -> list[str]:
    """The parents that the commit will have besides HEAD."""
    recorded = disk.read_if_present(os.path.join(repository.git_dir, "MERGE_HEAD")) or b""
    named = recorded.decode(errors="replace").split() or _being_merged()
    return list(filter(None, map(repository.find_commit, named)))


def is_automatic_merge() -> bool:
    """Whether `git merge` is making the commit by itself.

    `git merge` has settled on its tree before it runs a hook, and leaves out what the hook stages.
    """
    return bool(_being_merged())


def _being_merged() -> list[str]:
    """The commits that `git merge` is merging.

    `git merge` writes MERGE_HEAD only after its hook has run, and until then names each commit in a variable.
    """
    return [name.removeprefix("GITHEAD_").lower() for name in os.environ if name.startswith("GITHEAD_")]


def has_throwaway_index(repository: Repository) -> bool:
    """Whether the commit has an index that is then dropped, as `git commit PATH` has.

    `git commit -a` has `index.lock`, which then becomes the index.
    """
    folder, name = os.path.split(repository.index_file)
    return name not in ("index", "index.lock") or folder != repository.git_dir


def has_set_aside_changes(root: str, path: str, staged_oid: str) -> bool:
    """Whether pre-commit or prek holds unstaged changes to a file, in the patch that they keep while hooks run.

    If a hook stages a file that the patch also changes, they cannot apply it again, and every unstaged change is left
    in the patch. Neither tells a hook what it has set aside, so we look at the patches.
    """
    texts = []
    try:
        cleared_at = os.stat(os.path.join(root, path)).st_mtime
        for patch in _patches():
            if abs(os.stat(patch).st_mtime - cleared_at) < _SECONDS_TO_CLEAR:
                with open(patch, "rb") as file:
                    texts.append(file.read().decode(errors="replace"))
    except OSError:
        return True
    header = re.compile(rf"(?m)^diff --git \S*{re.escape(path)} .*\n(?:\w.* mode \d+\n)*index (\w+)\.\.")
    return any(staged_oid.startswith(oid) for text in texts for oid in header.findall(text))


def _patches() -> list[str]:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    pre_commit = os.environ.get("PRE_COMMIT_HOME") or os.path.join(caches, "pre-commit")
    prek_default = os.path.join(os.environ.get("LOCALAPPDATA") or caches, "prek")
    prek = os.path.expanduser(os.environ.get("PREK_HOME") or prek_default)
    return [*glob.glob(f"{glob.escape(pre_commit)}/patch*"), *glob.glob(f"{glob.escape(prek)}/patches/*.patch")]
