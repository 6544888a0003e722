"""The log-in that `docker login` stored for a registry, in Docker's config or with a credential helper."""

import base64
import json
import os
import re
import subprocess
from dataclasses import dataclass, field
from typing import Any

from nomad_ci.checks.image_reference import DOCKER_HUB, canonical_host

_HUB_KEY = "https://index.docker.io/v1/"
_IDENTITY_TOKEN = "<token>"  # Docker's user name for a secret that is an OAuth refresh token
_HELPER_SECONDS = 10


@dataclass(frozen=True)
class Login:
    """A user's name and secret."""

    user: str = field(repr=False)
    secret: str = field(repr=False)

    @property
    def is_identity_token(self) -> bool:
        return self.user == _IDENTITY_TOKEN

    @property
    def basic(self) -> str:
        return "Basic " + base64.b64encode(f"{self.user}:{self.secret}".encode()).decode()


@dataclass(frozen=True)
class NoLogin:
    """Why there is none. It quotes nothing that could be a secret."""

    reason: str = "Docker's config has no log-in for it"


def login_for(registry: str) -> Login | NoLogin:
    folder = os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")
    try:
        with open(os.path.join(folder, "config.json"), "rb") as file:
            return _from_config(json.load(file), registry)
    except FileNotFoundError:
        return NoLogin()
    except (OSError, ValueError, AttributeError, TypeError):
        return NoLogin("Docker's config.json cannot be read")


def _from_config(config: dict[str, Any], registry: str) -> Login | NoLogin:
    if helper := _entry(config.get("credHelpers"), registry) or config.get("credsStore"):
        return _from_helper(f"docker-credential-{helper}", registry)
    entry = _entry(config.get("auths"), registry) or {}
    if entry.get("identitytoken"):
        return Login(_IDENTITY_TOKEN, entry["identitytoken"])
    if entry.get("auth"):
        user, _, secret = base64.b64decode(entry["auth"]).decode().partition(":")
        return Login(user, secret)
    if entry.get("username"):
        return Login(entry["username"], entry.get("password", ""))
    return NoLogin()


def _entry(by_address: dict[str, Any] | None, registry: str) -> Any:
    """A key is a host, or a URL on it."""
    for address, entry in (by_address or {}).items():
        if entry and canonical_host(re.sub(r"^https?://", "", address).partition("/")[0]) == registry:
            return entry
    return None


def _from_helper(program: str, registry: str) -> Login | NoLogin:
    address = _HUB_KEY if registry == DOCKER_HUB else registry
    try:
        process = subprocess.run([program, "get"], input=address.encode(), capture_output=True, timeout=_HELPER_SECONDS)
        if b"credentials not found" in process.stdout:
            return NoLogin()
        answer = json.loads(process.stdout)
        return Login(answer["Username"], answer["Secret"]) if answer["Secret"] else NoLogin()
    except FileNotFoundError:
        return NoLogin(f"Docker's credential helper `{program}` is not on PATH")
    except (OSError, subprocess.TimeoutExpired, ValueError, KeyError, TypeError):
        return NoLogin(f"Docker's credential helper `{program}` failed")
