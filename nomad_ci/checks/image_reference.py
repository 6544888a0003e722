"""The name of a container image, read as Docker reads it."""

import re
from typing import NamedTuple

DOCKER_HUB = "docker.io"

_PART = r"[a-z0-9]++(?:(?:[.]|__?|-++)[a-z0-9]++)*+"
_NAME = re.compile(
    rf"(?P<repository>{_PART}(?:/{_PART})*+)(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>\w+:[0-9a-f]{{32,}}))?",
    re.ASCII,
)


class Reference(NamedTuple):
    """An image in full. `version` is its digest if it has one, or else its tag."""

    registry: str
    repository: str
    version: str


def canonical_host(host: str) -> str:
    """One spelling for each registry."""
    host = host.lower().removesuffix(":443")
    if host in ("index.docker.io", "registry-1.docker.io"):
        return DOCKER_HUB
    return host


def names_registry(image: str) -> bool:
    first, slash, _ = image.partition("/")
    return bool(slash) and bool(re.search(r"[.:A-Z]|^localhost$", first))


def registry_of(image: str) -> str:
    return canonical_host(image.partition("/")[0]) if names_registry(image) else DOCKER_HUB


def parse(image: str) -> Reference | None:
    """None if it is not a valid name."""
    name = _NAME.fullmatch(image.partition("/")[2] if names_registry(image) else image)
    if not name:
        return None
    registry, repository = registry_of(image), name["repository"]
    if registry == DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    return Reference(registry, repository, name["digest"] or name["tag"] or "latest")
