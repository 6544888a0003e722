"""Running git: the repository, its objects and its history."""

import os
import re
import subprocess
from collections.abc import Mapping
from functools import cached_property
from typing import Self

from nomad_ci.core.problems import Failure, Problem, failure

_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
_INSTALL = "Install git 2.31 or later."


class GitError(Failure):
    """Git could not read the repository. It says nothing about a file's content, so no one job takes the blame."""


def _run(directory: str, env: Mapping[str, str], *args: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["git", "-C", directory, *args], input=stdin, capture_output=True, env=env, check=False)
    except FileNotFoundError:
        raise failure("git", "git is not on PATH", _INSTALL) from None


def _complaint(process: subprocess.CompletedProcess[bytes]) -> str:
    lines = process.stderr.decode(errors="replace").strip().splitlines()
    for line in lines:
        if line.startswith("fatal: "):
            return line.removeprefix("fatal: ")
    if lines:
        return lines[-1]
    return f"exit {process.returncode}"


def _how_to_open(process: subprocess.CompletedProcess[bytes]) -> str:
    if command := re.search(r"git config --global --add safe\.directory .*", process.stderr.decode(errors="replace")):
        return f"Another user owns the checkout. Run nomad-ci as that user or, if you trust it, run `{command[0]}`."
    return "Run nomad-ci inside a git checkout. In a workflow, check the repository out first."


def split_records(output: bytes) -> list[str]:
    return output.decode("utf-8", "surrogateescape").split("\0")[:-1]


def join_records(paths: list[str]) -> bytes:
    return "".join(f"{path}\0" for path in paths).encode("utf-8", "surrogateescape")


class Repository:
    """A git checkout, and the commands that we run in it."""

    def __init__(self, directory: str = ".", env: Mapping[str, str] | None = None) -> None:
        if env is None:
            env = os.environ
        self.env = {**env, "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
        asked = ("--show-toplevel", "--git-dir", "--git-path", "index", "--git-path", "objects")
        found = _run(directory, self.env, "rev-parse", "--path-format=absolute", *asked, "--revs-only", "HEAD")
        if found.returncode:
            raise failure("git", f"git cannot open a repository here: {_complaint(found)}", _how_to_open(found))
        if found.stdout.startswith(b"--path-format"):  # it prints an option that it does not know
            version = _run(directory, self.env, "version").stdout.decode(errors="replace").strip()
            raise failure("git", f"{version} is too old", _INSTALL)
        self.root, self.git_dir, self.index_file, self.objects_dir, *head = os.fsdecode(found.stdout).splitlines()
        self.head = head[0] if head else None  # as it was when the repository was opened; None before the first commit
        self.attributes_file = f"{self.objects_dir}/../info/attributes"
        self._root_commit: str | None = None
        self.read_errors: list[Problem] = []  # kept, since some callers carry on without a file

    def run(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
        process = _run(self.root, {**self.env, **(env or {})}, *args, stdin=stdin)
        if process.returncode:
            raise GitError(Problem("git", f"git failed: {_complaint(process)}", "Check that `git status` works here."))
        return process.stdout

    def run_together(self, *commands: tuple[str, ...]) -> list[bytes]:
        from concurrent.futures import ThreadPoolExecutor  # a hook is spared it

        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda command: self.run(*command), commands))

    def ask(self, *args: str, env: Mapping[str, str] | None = None) -> str | None:
        """The command's output, or None if it fails: for commands whose failure is an answer too."""
        process = _run(self.root, {**self.env, **(env or {})}, *args)
        if process.returncode:
            return None
        return os.fsdecode(process.stdout).strip()

    def submodule(self, path: str) -> Self | None:
        directory = os.path.join(self.root, path)
        if not os.path.exists(os.path.join(directory, ".git")):
            return None
        # A hook's environment points at the outer repository.
        inner = type(self)(directory, {name: self.env[name] for name in self.env.keys() - _REPOSITORY_VARIABLES})
        inner.read_errors = self.read_errors
        return inner

    def smudge(self, oid: str, path: str) -> bytes | None:
        """A blob as a checkout at that path would hold it, or None if its filter fails."""
        process = _run(self.root, self.env, "cat-file", "--filters", f"--path={path}", oid)
        if process.returncode:
            return None
        return process.stdout

    def find_commit(self, revision: str) -> str | None:
        return self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")

    def commit(self, revision: str) -> str:
        if found := self.find_commit(revision):
            return found
        raise failure(
            "git",
            f"`{revision}` is not a commit in this repository",
            "Check the name, commit your work if there is no commit yet, or fetch it if this clone is shallow.",
        )

    def parents(self, commit: str) -> list[str]:
        """Read from the commit itself, since a shallow clone hides them from `rev-parse`."""
        header = self.run("cat-file", "commit", commit).partition(b"\n\n")[0].decode(errors="replace")
        return re.findall(r"^parent (\w+)$", header, re.MULTILINE)

    def commit_times(self, commit: str, most: int) -> list[tuple[str, int]]:
        """A commit and its first parents, as far back as this clone has them, each with its committer's time."""
        listing = self.ask("rev-list", "--first-parent", "--timestamp", f"--max-count={most}", commit, "--") or ""
        return [(name, int(seconds)) for seconds, name in map(str.split, listing.splitlines())]

    def subject(self, commit: str) -> str:
        """Empty for a commit that is not here."""
        return self.ask("log", "-1", "--no-show-signature", "--format=%s", "--end-of-options", commit, "--") or ""

    def remote_tip(self, branch: str) -> str | None:
        """The commit that a branch is at on `origin` now. None if it is gone, or `origin` does not answer."""
        listing = self.ask("ls-remote", "origin", f"refs/heads/{branch}")
        return listing.split()[0] if listing else None

    def merged(self, ours: str, theirs: str, base: str) -> str | None:
        """A new commit that merges the two, or None if they conflict. The checkout and its index stay as they are."""
        import tempfile  # a hook is spared it

        with tempfile.TemporaryDirectory() as folder:
            os.mkdir(f"{folder}/files")
            scratch = {"GIT_DIR": self.git_dir, "GIT_INDEX_FILE": f"{folder}/index", "GIT_WORK_TREE": f"{folder}/files"}
            whole = ("-C", f"{folder}/files", "-c", "core.sparseCheckout=false")
            self.run(*whole, "read-tree", ours, env=scratch)
            merge = _run(self.root, self.env | scratch, *whole, "merge-recursive", base, "--", ours, theirs)
            if merge.returncode == 1:
                return None
            if merge.returncode:
                raise failure("git", f"git cannot make a test merge: {_complaint(merge)}", "Update the branch.")
            tree = self.run(*whole, "write-tree", env=scratch).decode().strip()
        identity = ("-c", "user.name=nomad-ci", "-c", "user.email=nomad-ci")
        parents = ("-p", ours, "-p", theirs)
        return self.run(*identity, "commit-tree", "--no-gpg-sign", *parents, "-m", "Test merge", tree).decode().strip()

    def is_shallow(self) -> bool:
        return self.ask("rev-parse", "--is-shallow-repository") == "true"

    def fetch(self, *args: str) -> bool:
        quiet = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
        return self.ask("fetch", *quiet, *args) is not None

    def obtain(self, commit: str) -> bool:
        """Whether a commit is here, after fetching it if need be. A full clone stays full."""
        if not re.fullmatch(r"[0-9a-f]{40,64}", commit) or not commit.strip("0"):
            return False
        if self.find_commit(commit):
            return True
        if self.is_shallow():
            return self.fetch("--depth=1", "origin", commit)
        return self.fetch("origin", commit)

    def is_ancestor(self, older: str, newer: str) -> bool | None:
        """None when the history that would tell cannot be had."""
        if newer in self.parents(older):
            return False
        if self.is_shallow() or not self.obtain(newer):
            self.fetch_history(newer)
        if not self.find_commit(newer):
            return None
        if self.ask("merge-base", "--is-ancestor", older, newer) is not None:
            return True
        if self.is_shallow():
            return None
        return False

    def is_on_branch(self, commit: str, branch: str) -> bool:
        """The branch is `origin`'s, where that has it. A local one may have commits that were never pushed."""

        def leads_to(tip: str) -> bool:
            return commit == tip or bool(self.is_ancestor(commit, tip))

        tracked = self.find_commit(f"refs/remotes/origin/{branch}")
        if tracked and leads_to(tracked):
            return True
        if listing := self.ask("ls-remote", "origin", f"refs/heads/{branch}"):
            return leads_to(listing.split()[0])
        local = self.find_commit(f"refs/heads/{branch}")
        return not tracked and local is not None and leads_to(local)

    def fetch_history(self, commit: str) -> None:
        """Fetches what `origin` has that is not here. A shallow clone gets all that leads to the commit."""
        if not self.is_shallow():
            self.fetch("origin")
        elif not self.fetch("--unshallow", "origin", commit):
            self.fetch("--unshallow", "origin")
        self._root_commit = None

    @cached_property
    def origin_url(self) -> str:
        return self.ask("config", "--get", "remote.origin.url") or ""

    @property
    def origin_slug(self) -> str:
        return slug(self.origin_url)

    @property
    def root_commit(self) -> str:
        """The start of the first commit's ID. Empty in a shallow clone."""
        if self._root_commit is None:
            found = None if self.is_shallow() else self.ask("rev-list", "--first-parent", "--max-parents=0", "HEAD")
            self._root_commit = (found or "")[:12]
        return self._root_commit


def slug(url: str) -> str:
    """`owner/name`, whichever way the remote is written; never the credentials in it."""
    return "/".join(_path_in(url)[-2:])


def full_name(url: str) -> str:
    """As `slug`, with every group that the repository is in on its server."""
    is_on_a_server = re.match(r"\w+://[^/]|[^/:]{2,}:(?!//)", url)
    return "/".join(_path_in(url)) if is_on_a_server else slug(url)


def _path_in(url: str) -> list[str]:
    path = re.sub(r"^(\w+://[^/]*|[^/]*:)", "", url).rstrip("/").removesuffix(".git")
    return [part for part in path.split("/") if part]
