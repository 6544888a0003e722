"""What all requests to GitHub share: the authorities that they trust, and how they are tried again."""

import os
import re
import ssl
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import requests

from nomad_ci.core.problems import Failure, failure

T = TypeVar("T")

_PAUSES = (1, 2, 4, 8, 16)
_RATE_LIMIT_PAUSE = 60  # what GitHub asks for where it names no time
_PATIENCE_SECONDS = 90  # for all the pauses of a run
_RUN_AGAIN = "Run the workflow again once GitHub answers."


class Refusal(Exception):
    """An answer from GitHub that is not a success."""

    def __init__(self, status: int, headers: Mapping[str, str], message: str = "") -> None:
        super().__init__(status)
        self.status, self.message = status, message
        self._headers = {name.lower(): value for name, value in headers.items()}

    @property
    def is_rate_limit(self) -> bool:
        """A secondary limit can come as a 403 that only its words tell from a missing permission."""
        return self.status == 429 or bool(re.search(r"rate limit|abuse detection", self.message, re.IGNORECASE))

    @property
    def is_temporary(self) -> bool:
        return self.pause(0) is not None

    def pause(self, default: float) -> float | None:
        """The seconds to wait before another try. None if one would not help."""
        headers = self._headers
        if headers.get("retry-after", "").isdecimal():
            return float(headers["retry-after"])
        if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
            return max(float(headers["x-ratelimit-reset"]) - time.time(), default)
        if self.is_rate_limit:
            return _RATE_LIMIT_PAUSE
        if self.status >= 500:
            return default
        return None


class Connection:
    """One run's way to GitHub. All its waits come out of one allowance, so an outage cannot stall a deploy."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ
        self._patience: float = _PATIENCE_SECONDS

    @cached_property
    def authorities(self) -> str:
        """The path of a bundle of what requests trusts, and what the system or SSL_CERT_FILE adds to that."""
        environ = self.environ
        sources = (
            requests.utils.DEFAULT_CA_BUNDLE_PATH,
            environ.get("REQUESTS_CA_BUNDLE") or environ.get("CURL_CA_BUNDLE"),
            ssl.get_default_verify_paths().cafile,
        )
        files = [Path(source) for source in sources if source and os.path.isfile(source)]
        descriptor, path = tempfile.mkstemp(".pem", "nomad-ci-", environ.get("RUNNER_TEMP") or None)
        with open(descriptor, "wb") as bundle:
            bundle.write(b"\n".join(file.read_bytes() for file in files))
        return path

    def persist(self, work: Callable[[], T], *, otherwise: str, permission: str) -> T:
        """Does the work, again if GitHub fails for a while. `otherwise` begins the message if it never succeeds."""
        pauses = iter(_PAUSES)
        while True:
            try:
                return work()
            except (Refusal, requests.RequestException) as error:
                pause = _pause_after(error, next(pauses, None))
                if pause is None or not self.wait(pause):
                    raise _explained(error, otherwise, permission) from None

    def wait(self, seconds: float) -> bool:
        """False, and at once, if the run has no time left for it."""
        if seconds > self._patience:
            return False
        self._patience -= seconds
        time.sleep(seconds)
        return True


def _pause_after(error: Exception, default: float | None) -> float | None:
    if default is None or isinstance(error, requests.exceptions.SSLError):
        return None
    if isinstance(error, Refusal):
        return error.pause(default)
    return default


def _explained(error: Exception, otherwise: str, permission: str) -> Failure:
    if isinstance(error, requests.exceptions.SSLError):
        hint = "If a private authority signed its certificate, name that authority's file in SSL_CERT_FILE."
        return failure("github", f"{otherwise}: no trusted connection to GitHub could be made", hint)
    if not isinstance(error, Refusal):
        return failure("github", f"{otherwise}: GitHub cannot be reached ({type(error).__name__})", _RUN_AGAIN)
    hint = _RUN_AGAIN
    if error.is_rate_limit:
        hint = "The token has reached one of GitHub's rate limits. Run the workflow again later."
    elif not error.is_temporary:
        hint = f"Check that the job has `{permission}`."
    return failure("github", f"{otherwise}: GitHub answered {error.status} {error.message}".strip(), hint)
