"""The workflow's OIDC token, which Nomad can exchange for one of its own."""

from collections.abc import Mapping

import requests

from nomad_ci.problems import failure

_TIMEOUT_SECONDS = 30


def identity_token(environ: Mapping[str, str], audience: str) -> str:
    url, bearer = (environ.get(f"ACTIONS_ID_TOKEN_REQUEST_{name}") for name in ("URL", "TOKEN"))
    if not url or not bearer:
        message = "`auth-method` is set, but this job may not ask for an OIDC token"
        raise failure("usage", message, "Add `id-token: write` to its `permissions`.")
    try:
        reply = requests.get(
            url, {"audience": audience}, headers={"Authorization": f"Bearer {bearer}"}, timeout=_TIMEOUT_SECONDS
        )
        reply.raise_for_status()
        return str(reply.json()["value"])
    except (requests.RequestException, KeyError, TypeError) as error:
        response = getattr(error, "response", None)
        why = type(error).__name__
        if response is not None:
            why = f"it answered {response.status_code}"
        raise failure("github", f"GitHub did not issue an OIDC token: {why}", "Run the workflow again.") from None
