"""Where nomad-ci itself comes from, for the hook and the workflow that `init` writes."""

import contextlib
import json
import os
import re
from dataclasses import dataclass
from importlib import metadata
from urllib.parse import unquote, urlsplit

from nomad_ci.git.repository import Repository, slug
from nomad_ci.problems import Failure, failure

_SHORTHAND = re.compile(r"[\w-]+/[\w.-]+")


@dataclass(frozen=True)
class Source:
    url: str
    revision: str

    @property
    def action(self) -> str | None:
        """What `uses:` takes. A folder on this machine has no such name."""
        is_hosted = re.match(r"(https?|ssh|git)://|[\w.-]+@[\w.-]+:", self.url)
        return f"{slug(self.url)}@{self.revision}" if is_hosted else None


def find_source(given: str | None) -> Source | None:
    return _parse(given) if given else _from_installation()


def _parse(text: str) -> Source:
    """URL, path or OWNER/NAME, each with an optional @REF."""
    address = text.removeprefix("git+")
    # An `@` before the path belongs to a user name.
    found = re.fullmatch(r"((?:\w+://[^/]*|[^/]*)/[^@]*|[^/@]*)@([^:]+)", address)
    is_pinned = found and not re.fullmatch(r"\w+://[^/]*", found[1])
    url, revision = found.groups() if found and is_pinned else (address, None)
    folder = unquote(urlsplit(url).path) if url.startswith("file://") else url
    if os.path.isdir(folder):
        return Source(url if folder != url else os.path.abspath(url), revision or Repository(folder).commit("HEAD"))
    url = _without_credentials(f"https://github.com/{url}" if _SHORTHAND.fullmatch(url) else url)
    installed = _from_installation()
    if revision := revision or (installed and installed.revision):
        return Source(url, revision)
    raise failure("usage", "--source names no version to pin", f"Add a tag or commit: --source {url}@REF")


def _without_credentials(url: str) -> str:
    return re.sub(r"^(https?://)[^/@]*@", r"\1", url)


def _from_installation() -> Source | None:
    """Installers record a git URL or a local folder in `direct_url.json`."""
    try:
        record = json.loads(metadata.distribution("nomad-ci").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return None
    if "vcs_info" in record:
        return Source(_without_credentials(record["url"]), record["vcs_info"]["commit_id"])
    with contextlib.suppress(Failure):
        if "dir_info" in record:
            checkout = Repository(unquote(urlsplit(record["url"]).path))
            if os.path.exists(os.path.join(checkout.root, ".pre-commit-hooks.yaml")):
                origin = checkout.ask("config", "--get", "remote.origin.url")
                return Source(_without_credentials(origin or checkout.root), checkout.commit("HEAD"))
    return None
