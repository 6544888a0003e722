"""Reading blobs, which in a partial clone git may first have to fetch."""

import contextlib
import os
import subprocess
import threading
from collections import deque
from collections.abc import Mapping

from nomad_ci.core import limits
from nomad_ci.core.problems import Problem, failure
from nomad_ci.git.repository import GitError, Repository

_SECONDS_TO_EXIT = 5
_HINT = (
    "In a partial clone, check that `git fetch` works here, or clone without a filter or sparse checkout. "
    "Otherwise run `git fsck`."
)


class BlobReader:
    """One long-lived `git cat-file`, for any number of blobs. Not safe across threads, and of no use once closed."""

    def __init__(self, repository: Repository, env: Mapping[str, str]) -> None:
        self.is_closed = False
        self._repository = repository
        self._process = subprocess.Popen(
            ["git", "-C", repository.root, "cat-file", "--batch"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**repository.env, **env},
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._complaints = deque[bytes](maxlen=20)
        # Each fetch may print something, and git would block on a full pipe.
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            while chunk := os.read(stream.fileno(), 4096):
                self._complaints.append(chunk)

    def read(self, oid: str, path: str) -> bytes:
        try:
            self._requests.write(f"{oid}\n".encode())
            self._requests.flush()
        except OSError:
            raise self._error(oid, path) from None
        header = self._replies.readline()
        if not header.endswith(b"\n") or len(header.split()) != 3:
            raise self._error(oid, path)
        size = int(header.split()[2])
        if size > limits.FILE_BYTES:
            self.close()  # cheaper than reading past it
            raise failure(
                "limit",
                f"the file has {size:,} bytes; the limit is {limits.FILE_BYTES:,}",
                "Ship large files with an `artifact` block, or exclude this one if it is not a jobspec.",
                path,
            )
        content = self._replies.read(size + 1)
        if len(content) <= size:
            raise self._error(oid, path)
        return content[:-1]

    def _error(self, oid: str, path: str) -> GitError:
        """Lets git finish, so as to have all that it says."""
        with contextlib.suppress(OSError):
            self._requests.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_EXIT)
        self.close()
        self._listener.join(_SECONDS_TO_EXIT)
        problem = Problem("git", f"git cannot read this file: {self._cause(oid)}", _HINT, path)
        self._repository.read_errors.append(problem)
        return GitError(problem)

    def _cause(self, oid: str) -> str:
        lines = b"".join(self._complaints.copy()).decode(errors="replace").strip().splitlines()
        errors = [line.partition(": ")[2].rstrip(".") for line in lines if line.startswith(("fatal: ", "error: "))]
        if errors:
            return "; ".join(dict.fromkeys(errors))
        status = self._process.returncode
        if status < 0:
            return f"it was ended by signal {-status}"
        if lines:
            return lines[-1]
        if status:
            return f"it ended with exit code {status}"
        return f"it does not have the object {oid}"

    def close(self) -> None:
        self.is_closed = True
        self._process.kill()
        self._process.wait()
        self._replies.close()
        with contextlib.suppress(OSError):  # a request may still be in the buffer
            self._requests.close()
