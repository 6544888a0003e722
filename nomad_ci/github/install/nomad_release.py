"""The nomad binary, from HashiCorp's releases or the runner's tool cache.

The cache holds the zip file, under its digest. So each use checks the very bytes that it unpacks, and an entry is one
file, which is either whole or absent.
"""

import contextlib
import errno
import hashlib
import http.client
import io
import json
import platform
import re
import shutil
import subprocess
import time
import urllib.error
import urllib.request
import zipfile
from collections.abc import Mapping
from pathlib import Path

from nomad_ci.core import disk
from nomad_ci.core.problems import failure
from nomad_ci.github.install import versions

_RELEASES = "https://releases.hashicorp.com"
_MIRROR_VARIABLE = "NOMAD_CI_RELEASES_URL"
_ARCHITECTURES = {"x86_64": "amd64", "amd64": "amd64", "aarch64": "arm64", "arm64": "arm64"}
_PAUSES = (1, 4)
_TIMEOUT_SECONDS = 30
_OWN_COPY = "put your own `nomad` on PATH in an earlier step"


def install(wanted: str, digests: str, folder: Path, environ: Mapping[str, str]) -> Path:
    """Puts the binary in `folder`. `wanted` and `digests` are the inputs `nomad-version` and `nomad-sha256`."""
    allowed, system = _allowed_digests(digests), _system()
    releases = _Releases(environ.get(_MIRROR_VARIABLE) or _RELEASES)
    version = versions.resolve(wanted, releases.versions)
    cache = Path(environ.get("RUNNER_TOOL_CACHE") or folder.parent, "nomad-ci", f"nomad_{version}_{system}")
    cached = _cached(cache, allowed)
    archive = cached or releases.archive(version, system, allowed)
    binary = _unpacked(archive, folder)
    _check_that_it_runs(binary)
    if not cached:
        with contextlib.suppress(OSError):  # a cache that cannot be written only costs the next run a download
            disk.replace_file(str(cache / f"{_sha256(archive)}.zip"), archive, durable=False)
    source = "the tool cache" if cached else releases.host
    print(f"Installed Nomad {version} for {system} from {source}. Its zip file's SHA-256 is {_sha256(archive)}.")
    return binary


def _allowed_digests(text: str) -> list[str]:
    digests = re.findall(r"[^\s,]+", text.lower())
    if not all(re.fullmatch(r"[0-9a-f]{64}", digest) for digest in digests):
        hint = "Give the 64 hexadecimal digits that the release's SHA256SUMS has for the zip file, without its name."
        raise failure("usage", f"the input `nomad-sha256` is `{text}`", hint)
    return digests


def _system() -> str:
    name, machine = platform.system().lower(), platform.machine().lower()
    if name not in ("linux", "darwin") or machine not in _ARCHITECTURES:
        hint = f"Use Linux or macOS on x64 or ARM64, or {_OWN_COPY}."
        raise failure("no-nomad", f"the Action cannot install Nomad for {name} on {machine}", hint)
    return f"{name}_{_ARCHITECTURES[machine]}"


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _cached(cache: Path, allowed: list[str]) -> bytes | None:
    with contextlib.suppress(OSError):
        for path in cache.glob("*.zip"):
            if (not allowed or path.stem in allowed) and _sha256(archive := path.read_bytes()) == path.stem:
                return archive
    return None


def _unpacked(archive: bytes, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    binary = folder / "nomad"
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as files, files.open("nomad") as packed, binary.open("wb") as file:
            shutil.copyfileobj(packed, file, 2**20)
    except (zipfile.BadZipFile, KeyError):
        hint = f"Check {_MIRROR_VARIABLE}, or {_OWN_COPY}."
        raise failure("no-nomad", "the release is not a zip file with `nomad` in it", hint) from None
    binary.chmod(0o755)
    return binary


def _check_that_it_runs(binary: Path) -> None:
    try:
        subprocess.run([binary, "version"], env={"CHECKPOINT_DISABLE": "1"}, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        if getattr(error, "errno", None) == errno.ETXTBSY:  # another thread's new process still has the file open
            return
        said = getattr(error, "stderr", b"").decode(errors="replace").strip() or error
        hint = f"On Linux it needs glibc, which Alpine lacks. Use another image, or {_OWN_COPY}."
        raise failure("no-nomad", f"HashiCorp's build of Nomad does not run here: {said}", hint) from None


class _Releases:
    """HashiCorp's release server, or a mirror with the same layout."""

    def __init__(self, address: str) -> None:
        found = re.fullmatch(r"https?://([^/@\s]+)(/\S*)?", address)
        if not found:  # not quoted, since it may hold a password
            hint = "Write it as https://HOST or https://HOST/PATH, without a user or password."
            raise failure("usage", f"{_MIRROR_VARIABLE} is not an address that can be used", hint)
        self.host, self._address = found[1], f"{address.rstrip('/')}/nomad"

    def versions(self) -> list[str]:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            return list(json.loads(self._fetch("index.json") or b"")["versions"])
        raise failure("no-nomad", f"{self.host} gives no list of Nomad's versions", "Give `nomad-version` in full.")

    def archive(self, version: str, system: str, allowed: list[str]) -> bytes:
        name = f"nomad_{version}_{system}.zip"
        digest = self._published_digest(version, name)
        if allowed and digest not in allowed:
            hint = (
                "If you changed `nomad-version` or the kind of runner, update `nomad-sha256` from a source that you "
                "trust. Otherwise the release has been altered: do not use it."
            )
            raise failure("no-nomad", f"{self.host} lists {digest} for {name}, which is not in `nomad-sha256`", hint)
        archive = self._fetch(f"{version}/{name}")
        if archive is None:
            raise failure("no-nomad", f"{self.host} lists {name}, but does not have it", f"Add it, or {_OWN_COPY}.")
        if _sha256(archive) != digest:
            message = f"{name} from {self.host} has the SHA-256 {_sha256(archive)}, but SHA256SUMS says {digest}"
            hint = "Nothing was installed. Run the workflow again; if it recurs, check the proxy or mirror."
            raise failure("no-nomad", message, hint)
        return archive

    def _published_digest(self, version: str, name: str) -> str:
        sums = self._fetch(f"{version}/nomad_{version}_SHA256SUMS")
        if sums is None:
            hint = "Set `nomad-version` to a released version, such as the one that your cluster runs."
            raise failure("no-nomad", f"{self.host} has no Nomad {version}", hint)
        found = re.search(rf"(?m)^([0-9a-f]{{64}}) [ *]{re.escape(name)}\r?$", sums.decode(errors="replace"))
        if not found:
            hint = f"Choose another `nomad-version`, or {_OWN_COPY}."
            raise failure("no-nomad", f"the SHA256SUMS from {self.host} does not list {name}", hint)
        return found[1]

    def _fetch(self, path: str) -> bytes | None:
        """None if there is no such file."""
        pauses = list(_PAUSES)
        while True:
            try:
                with urllib.request.urlopen(f"{self._address}/{path}", timeout=_TIMEOUT_SECONDS) as reply:
                    return bytes(reply.read())
            except urllib.error.HTTPError as error:
                if error.code == 404:
                    return None
                why, may_pass = f"it answered {error.code}", error.code >= 500 or error.code == 429
            except http.client.IncompleteRead:
                why, may_pass = "the download was cut short", True
            except (OSError, http.client.HTTPException) as error:
                why, may_pass = str(getattr(error, "reason", error)), True
            if not may_pass or not pauses:
                hint = (
                    f"Run the workflow again. If the runner cannot reach it, name a mirror in {_MIRROR_VARIABLE}. "
                    "If a proxy's certificate is refused, name its authority in SSL_CERT_FILE."
                )
                raise failure("unreachable", f"cannot fetch nomad/{path} from {self.host}: {why}", hint)
            time.sleep(pauses.pop(0))
