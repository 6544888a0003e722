"""The workflow's OIDC token, which Nomad can exchange for one of its own."""

import requests

from nomad_ci.core.problems import failure
from nomad_ci.github.connection import Connection, Refusal

_TIMEOUT_SECONDS = 30
_NOT_ISSUED = "no OIDC token was issued"


def identity_token(connection: Connection, audience: str) -> str:
    url, bearer = (connection.environ.get(f"ACTIONS_ID_TOKEN_REQUEST_{name}") for name in ("URL", "TOKEN"))
    if not url or not bearer:
        message = "`auth-method` is set, but this job may not ask for an OIDC token"
        raise failure("usage", message, "Add `id-token: write` to its `permissions`.")

    def ask() -> str:
        headers = {"Authorization": f"Bearer {bearer}"}
        reply = requests.get(
            url, {"audience": audience}, headers=headers, timeout=_TIMEOUT_SECONDS, verify=connection.authorities
        )
        if not reply.ok:
            raise Refusal(reply.status_code, reply.headers)
        try:
            return str(reply.json()["value"])
        except (KeyError, TypeError):
            raise failure("github", f"{_NOT_ISSUED}: GitHub's answer has none", "Run the workflow again.") from None

    return connection.persist(ask, otherwise=_NOT_ISSUED, permission="id-token: write")
