"""Asking a container registry whether it has an image. Every request goes through one check of its host."""

import contextlib
import ipaddress
import json
import os
import re
import ssl
import threading
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlencode, urljoin, urlsplit

import requests

from nomad_ci.checks.docker_login import Login, NoLogin, login_for
from nomad_ci.checks.image_reference import DOCKER_HUB, Reference, canonical_host
from nomad_ci.nomad.connection import TlsAdapter

SECONDS = 5  # to connect, and again to answer
HUB_API = "registry-1.docker.io"

_MOST_REDIRECTS = 3
_MOST_BYTES = 2**16
# A registry can call an image unknown if the client does not accept its kind, such as an index of platforms.
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.v1+prettyjws",
)
_TRY_AGAIN = "Run this again once the registry answers."


class NoAnswer(Exception):
    """The registry did not say. The texts are our own, since a server's or a library's could hold a credential."""

    def __init__(self, reason: str, hint: str) -> None:
        super().__init__(reason)
        self.reason, self.hint = reason, hint


class _Unreachable(NoAnswer):
    """It would be no different for another image."""


class _NoTls(_Unreachable):
    """The server does not speak TLS."""


class _Reply(NamedTuple):
    """A response, with no more of its body than a token or an error needs."""

    host: str
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def document(self) -> dict[str, Any]:
        with contextlib.suppress(ValueError):
            if isinstance(document := json.loads(self.body), dict):
                return document
        return {}

    @property
    def error_codes(self) -> set[str]:
        errors = self.document.get("errors")
        if not isinstance(errors, list):
            return set()
        return {str(error.get("code")) for error in errors if isinstance(error, dict)}


class Registry:
    """One registry, for one run. It asks no host but the `listed` ones, and may be used side by side."""

    def __init__(self, host: str, listed: Collection[str]) -> None:
        self._host, self._listed = host, listed
        self._address = f"https://{HUB_API if host == DOCKER_HUB else host}"
        self._outage: NoAnswer | None = None
        self._guard = threading.Lock()
        self._known_login: Login | NoLogin | None = None

    def has(self, image: Reference) -> bool:
        """Raises `NoAnswer` unless the registry itself says yes or no."""
        if self._outage:
            raise NoAnswer(self._outage.reason, self._outage.hint)
        try:
            return self._has(image)
        except _Unreachable as error:
            self._outage = error  # so that a run waits once, and not once for each image
            raise

    def _has(self, image: Reference) -> bool:
        # Docker Hub counts a GET as a pull, and a HEAD as nothing.
        reply, authorization = self._manifest("HEAD", image, None), None
        if reply.status == 401 and reply.host == self._host:
            authorization = self._authorization(reply.headers.get("WWW-Authenticate", ""), image)
            reply = self._manifest("HEAD", image, authorization)
        if reply.status in (404, 405):  # only the body tells a registry's 404 from a proxy's
            reply = self._manifest("GET", image, authorization)
        if reply.status == 200 and "json" in reply.headers.get("Content-Type", ""):
            return True
        if reply.status == 404 and reply.error_codes & {"MANIFEST_UNKNOWN", "NAME_UNKNOWN", "NOT_FOUND"}:
            is_stranger = authorization and isinstance(self._login, NoLogin)
            if is_stranger and "MANIFEST_UNKNOWN" not in reply.error_codes:  # the repository may only be private
                raise self._refusal()
            return False
        raise self._unexpected(reply)

    def _manifest(self, method: str, image: Reference, authorization: str | None) -> _Reply:
        path, address = f"/v2/{image.repository}/manifests/{image.version}", self._address
        try:
            return self._follow(method, address + path, authorization)
        except _NoTls:
            if not _is_loopback(address):
                raise
        self._address = address.replace("https:", "http:")
        return self._follow(method, self._address + path, authorization)

    @property
    def _login(self) -> Login | NoLogin:
        """Looked up only if the registry asks for one, since a helper can be slow or prompt."""
        with self._guard:
            self._known_login = self._known_login or login_for(self._host)
            return self._known_login

    def _authorization(self, challenge: str, image: Reference) -> str:
        login = self._login
        settings = {name.lower(): quoted or bare for name, quoted, bare in _settings_of(challenge)}
        if challenge.lower().startswith("bearer") and "realm" in settings:
            query = {"service": settings.get("service", ""), "scope": f"repository:{image.repository}:pull"}
            return f"Bearer {self._token(settings['realm'], query, login)}"
        if challenge.lower().startswith("basic") and isinstance(login, Login):
            return login.basic
        raise self._refusal()

    def _token(self, realm: str, query: dict[str, str], login: Login | NoLogin) -> str:
        self._require_listed(realm, "has its log-ins at")
        if isinstance(login, Login) and login.is_identity_token:
            form = query | {"grant_type": "refresh_token", "refresh_token": login.secret, "client_id": "nomad-ci"}
            reply = self._send("POST", realm, None, form)
        else:
            url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}"
            reply = self._follow("GET", url, login.basic if isinstance(login, Login) else None)
        token = reply.document.get("token") or reply.document.get("access_token")
        if reply.status != 200 or not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
            raise self._unexpected(reply)
        return token

    def _follow(self, method: str, url: str, authorization: str | None) -> _Reply:
        for _ in range(_MOST_REDIRECTS + 1):
            reply = self._send(method, url, authorization)
            if reply.status not in (301, 302, 303, 307, 308) or "Location" not in reply.headers:
                break
            url = urljoin(url, reply.headers["Location"])
            if _host_of(url) != reply.host:
                authorization = None
        return reply

    def _send(self, method: str, url: str, authorization: str | None, form: dict[str, str] | None = None) -> _Reply:
        host = self._require_listed(url, "redirects to")
        headers = {"Accept": ", ".join((*_MANIFEST_TYPES, "application/json")), "User-Agent": "nomad-ci"}
        if authorization:
            headers["Authorization"] = authorization
        with requests.Session() as session:
            session.trust_env = False  # or it would send what .netrc holds
            session.mount("https://", TlsAdapter({"ssl_context": self._tls, "cert_reqs": ssl.CERT_REQUIRED}))
            if not _is_loopback(url):
                session.proxies = dict(requests.utils.get_environ_proxies(url))
            try:
                with session.request(
                    method, url, headers=headers, data=form, timeout=SECONDS, allow_redirects=False, stream=True
                ) as response:
                    body = b""
                    for chunk in response.iter_content(_MOST_BYTES):
                        body += chunk
                        if len(body) >= _MOST_BYTES:
                            break
                    return _Reply(host, response.status_code, response.headers, body)
            except (requests.RequestException, ValueError) as error:
                raise _explained(error, host) from None

    def _require_listed(self, url: str, relation: str) -> str:
        host = _host_of(url)
        if not host:
            raise NoAnswer(f"`{self._host}` {relation} something that is not a plain address", _TRY_AGAIN)
        if host not in self._listed:
            reason = f"`{self._host}` {relation} `{host}`, and only the hosts in `check_images` are asked"
            raise NoAnswer(reason, f'If you trust that host, add `"{host}"` to `check_images`.')
        if urlsplit(url).scheme != "https" and not _is_loopback(url):
            reason = f"`{self._host}` {relation} `{host}` over plain HTTP, which is used only for loopback"
            raise NoAnswer(reason, "Have the registry give its HTTPS address.")
        return host

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """Trusts what requests does, and what the system, SSL_CERT_FILE or REQUESTS_CA_BUNDLE adds to that."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_default_certs()
        named = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
        for bundle in filter(None, (requests.utils.DEFAULT_CA_BUNDLE_PATH, named)):
            with contextlib.suppress(OSError):
                context.load_verify_locations(bundle)
        return context

    def _unexpected(self, reply: _Reply) -> NoAnswer:
        if reply.status in (401, 403) and (reply.host == self._host or self._known_login):
            return self._refusal()
        if reply.status == 429 or reply.status >= 500:
            return NoAnswer(f"`{reply.host}` answered {reply.status}", _TRY_AGAIN)
        reason = f"`{reply.host}` answered {reply.status}, but not as a registry does"
        return NoAnswer(reason, "See whether a proxy answers in its place.")

    def _refusal(self) -> NoAnswer:
        """Most registries say the same of a repository that is private and of one that does not exist."""
        login = self._login
        hint = f"Check the image's name, and run `docker login {self._host}` first, as a user who may pull it."
        if isinstance(login, NoLogin):
            return NoAnswer(f"`{self._host}` will not say without a log-in, and {login.reason}", hint)
        return NoAnswer(f"`{self._host}` will not say with the log-in in Docker's config", hint)


def _settings_of(challenge: str) -> list[tuple[str, str, str]]:
    return re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]*))', challenge)


def _host_of(url: str) -> str | None:
    """None for anything that two parsers could read as different hosts, such as an address with a user in it."""
    plain = re.match(r"https?://((?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d+)?)(?:[/?]|\Z)", url, re.ASCII)
    return canonical_host(plain[1]) if plain else None


def _is_loopback(url: str) -> bool:
    try:
        name = urlsplit(url).hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _explained(error: Exception, host: str) -> NoAnswer:
    if isinstance(error, requests.Timeout):
        return _Unreachable(f"`{host}` did not answer in {SECONDS} seconds", _TRY_AGAIN)
    if not isinstance(error, requests.exceptions.SSLError):
        return _Unreachable(f"`{host}` cannot be reached", _TRY_AGAIN)
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        hint = "If a private authority signed its certificate, name that authority's file in SSL_CERT_FILE."
        return _Unreachable(f"the certificate of `{host}` is not trusted", hint)
    hint = "Serve the registry over HTTPS, or take it out of `check_images`. Plain HTTP is used only for loopback."
    return _NoTls(f"no HTTPS connection to `{host}` could be made", hint)
