"""How to reach the cluster, from the variables that Nomad's own CLI reads."""

import os
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

from nomad_ci.core.problems import failure

DEFAULT_ADDRESS = "http://127.0.0.1:4646"
MOST_CONNECTIONS = 20  # an agent allows 100 from one address


@dataclass(frozen=True)
class Connection:
    """An agent's address, with the session and token for calling it."""

    address: str  # as shown to people, without credentials
    base_url: str
    session: requests.Session
    token: str | None = field(repr=False)
    # Before 1.10, Nomad can check the submitter's own Consul and Vault tokens. It stores neither.
    consul_token: str | None = field(repr=False)
    vault_token: str | None = field(repr=False)


def connect(environ: Mapping[str, str]) -> Connection:
    """Dials nothing yet. An empty variable is an unset one."""
    settings = {name: value.strip() for name, value in environ.items() if name.startswith("NOMAD_") and value.strip()}
    address = settings.get("NOMAD_ADDR", DEFAULT_ADDRESS).rstrip("/")
    session = requests.Session()
    session.trust_env = False
    session.max_redirects = 0  # a redirect would carry the token elsewhere
    if not _is_address(address):
        raise failure("usage", "NOMAD_ADDR is not an address", "Write it as https://HOST:4646 or unix:///PATH.")
    url = urlsplit(address)
    if url.username:
        session.auth = (unquote(url.username), unquote(url.password or ""))
        address = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
    elif "NOMAD_HTTP_AUTH" in settings:
        user, _, password = settings["NOMAD_HTTP_AUTH"].partition(":")
        session.auth = (user, password)
    if url.scheme == "unix":
        session.mount("http://", _UnixAdapter(url.netloc + url.path))
    else:
        tls = _tls_settings(settings) if url.scheme == "https" else {}
        session.mount(f"{url.scheme}://", TlsAdapter(tls))
        if url.hostname not in ("localhost", "127.0.0.1", "::1"):
            session.proxies = dict(requests.utils.get_environ_proxies(address))
    token = settings.get("NOMAD_TOKEN")
    if token and not (token.isascii() and token.isprintable()):
        raise failure("usage", "NOMAD_TOKEN holds characters that no token has", "Set it to the token's secret ID.")
    base_url = "http://nomad" if url.scheme == "unix" else address
    consul_token = environ.get("CONSUL_HTTP_TOKEN", "").strip() or None
    vault_token = environ.get("VAULT_TOKEN", "").strip() or None
    return Connection(address, base_url, session, token, consul_token, vault_token)


def _is_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        if url.scheme in ("http", "https"):
            return bool(url.hostname) and url.port != 0
    except ValueError:
        return False
    return url.scheme == "unix"


def _tls_settings(settings: Mapping[str, str]) -> dict[str, Any]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    variable = "NOMAD_CACERT" if "NOMAD_CACERT" in settings else "NOMAD_CAPATH"
    try:
        if variable not in settings:
            context.load_default_certs()
            context.load_verify_locations(requests.utils.DEFAULT_CA_BUNDLE_PATH)
        elif variable == "NOMAD_CACERT":
            context.load_verify_locations(settings[variable])
        else:
            for name in os.listdir(settings[variable]):  # OpenSSL's own search wants hashed names
                context.load_verify_locations(os.path.join(settings[variable], name))
        variable = "NOMAD_CLIENT_CERT or NOMAD_CLIENT_KEY"
        if "NOMAD_CLIENT_CERT" in settings or "NOMAD_CLIENT_KEY" in settings:
            context.load_cert_chain(settings.get("NOMAD_CLIENT_CERT", ""), settings.get("NOMAD_CLIENT_KEY"), "")
    except OSError as error:
        hint = "It must be the path of PEM data, not the data itself."
        raise failure("usage", f"cannot load {variable}: {error.strerror}", hint) from None
    if settings.get("NOMAD_SKIP_VERIFY", "").lower() in ("1", "t", "true"):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    tls: dict[str, Any] = {"ssl_context": context, "cert_reqs": context.verify_mode}
    if "NOMAD_TLS_SERVER_NAME" in settings:
        tls["server_hostname"] = settings["NOMAD_TLS_SERVER_NAME"]
    return tls


class TlsAdapter(HTTPAdapter):
    """HTTP with our own TLS context, which decides everything whatever a caller passes as `verify`."""

    def __init__(self, tls: dict[str, Any]) -> None:
        self._tls = tls
        super().__init__(pool_maxsize=MOST_CONNECTIONS, pool_block=True)

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        return super().build_connection_pool_key_attributes(request, True)[0], self._tls

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        pass


class _UnixAdapter(HTTPAdapter):
    """HTTP over a unix socket."""

    def __init__(self, path: str) -> None:
        class UnixConnection(urllib3.connection.HTTPConnection):
            def _new_conn(self) -> socket.socket:
                channel = socket.socket(socket.AF_UNIX)
                try:
                    channel.connect(path)
                except OSError:
                    channel.close()
                    raise
                return channel

        class UnixPool(urllib3.HTTPConnectionPool):
            ConnectionCls = UnixConnection

        super().__init__(pool_maxsize=MOST_CONNECTIONS, pool_block=True)
        self.poolmanager.pool_classes_by_scheme = {"http": UnixPool}
