"""Where nomad-ci itself comes from, for the hook and the workflow that `init` writes."""

import contextlib
import json
import os
import re
from dataclasses import dataclass
from importlib import metadata
from urllib.parse import unquote, urlsplit

from nomad_ci.core.problems import Failure, failure
from nomad_ci.git.repository import Repository, slug

_SHORTHAND = re.compile(r"[\w-]+/[\w.-]+")


@dataclass(frozen=True)
class Source:
    """A git repository that holds nomad-ci, and the revision to pin."""

    url: str
    revision: str

    @property
    def action(self) -> str | None:
        """What `uses:` takes. A folder on this machine has no such name."""
        is_hosted = re.match(r"(https?|ssh|git)://|[\w.-]+@[\w.-]+:", self.url)
        if not is_hosted:
            return None
        return f"{slug(self.url)}@{self.revision}"


def find_source(given: str | None) -> Source | None:
    if given:
        return _parse(given)
    return _from_installation()


def _parse(text: str) -> Source:
    """URL, path or OWNER/NAME, each with an optional @REF."""
    url, revision = _split_revision(text.removeprefix("git+"))
    is_file_url = url.startswith("file://")
    folder = url
    if is_file_url:
        folder = unquote(urlsplit(url).path)
    if os.path.isdir(folder):
        if not is_file_url:
            url = os.path.abspath(url)
        return Source(url, revision or Repository(folder).commit("HEAD"))
    if _SHORTHAND.fullmatch(url):
        url = f"https://github.com/{url}"
    url = _without_credentials(url)
    installed = _from_installation()
    if revision:
        return Source(url, revision)
    if installed and installed.revision:
        return Source(url, installed.revision)
    raise failure("usage", "--source names no version to pin", f"Add a tag or commit: `--source {url}@REF`.")


def _split_revision(text: str) -> tuple[str, str | None]:
    found = re.fullmatch(r"((?:\w+://[^/]*|[^/]*)/[^@]*|[^/@]*)@([^:]+)", text)
    # An `@` before the path belongs to a user name.
    if not found or re.fullmatch(r"\w+://[^/]*", found[1]):
        return text, None
    return found[1], found[2]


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
