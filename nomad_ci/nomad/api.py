"""Requests to the cluster's HTTP API, through python-nomad: sending them, trying again, and explaining failures.

python-nomad's defaults are unsafe here: it skips TLS verification, lets its own namespace override a job's, and does
not quote IDs. Every request goes through `Api.send`, which sets those right.
"""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import requests
from nomad import api
from nomad.api.exceptions import BaseNomadException

from nomad_ci.nomad.connection import Connection
from nomad_ci.problems import Failure, Problem

TIMEOUT_SECONDS = (10, 60)  # to connect, and to answer
RETRY_PAUSES = (0.2, 0.5, 1.5)

_ENDPOINTS = (
    api.Acl,
    api.Deployment,
    api.Evaluation,
    api.Job,
    api.Jobs,
    api.Regions,
    api.Variable,
    api.Variables,
    api.client.stream_logs,
    api.status.Leader,
)
# Nomad answers 500 both when it is unwell and when it has refused a job for good.
_VERDICT = re.compile(
    r"errors? occurred|Enforcing job modify index|cannot update|nonexistent|non-tracked|No path to region", re.I
)


class ClusterError(Failure):
    """A request that failed. `is_refusal` means that Nomad said no, so it certainly had no effect."""

    def __init__(self, problem: Problem, *, is_refusal: bool) -> None:
        super().__init__(problem)
        self.problem = problem
        self.is_refusal = is_refusal


@dataclass(frozen=True)
class Place:
    """The region and namespace that a request is for. None leaves it to the agent."""

    region: str | None = None
    namespace: str | None = None


@dataclass(frozen=True)
class Call:
    """One request. `needs` is the right that it takes, for the message if it is refused."""

    method: Literal["get", "put", "post", "delete"]
    place: Place
    path: str
    needs: str = ""
    body: object = None
    query: Mapping[str, object] = field(default_factory=dict)
    is_repeatable: bool = True


class Api:
    """The way to one agent."""

    def __init__(self, connection: Connection) -> None:
        self.address = connection.address
        self._has_token = bool(connection.token)
        # Built one by one, since `nomad.Nomad` would read a namespace and region from the environment.
        settings = {"address": connection.base_url, "token": connection.token, "session": connection.session}
        self._endpoints = {kind.ENDPOINT: kind(**settings, verify=True, timeout=TIMEOUT_SECONDS) for kind in _ENDPOINTS}

    def send(self, call: Call) -> requests.Response:
        """Returns a success, a 404 to a read, or a conflict over a variable. All else is raised."""
        pauses = list(RETRY_PAUSES) if call.is_repeatable else []
        is_first_try = True
        while True:
            answer = self._try(call)
            if isinstance(answer, requests.Response) and _is_expected(call, answer):
                return answer
            is_refusal = _is_refusal(answer)
            is_hopeless = isinstance(answer, requests.exceptions.SSLError | requests.TooManyRedirects)
            if is_refusal or is_hopeless or not pauses:
                raise ClusterError(self._explain(call, answer), is_refusal=is_refusal and is_first_try)
            time.sleep(pauses.pop(0))
            is_first_try = False

    def _try(self, call: Call) -> requests.Response | Exception:
        endpoint = next(name for name in self._endpoints if f"{call.path}/".startswith(f"{name}/"))
        rest = call.path.removeprefix(endpoint).split("/")[1:]
        query = {"region": call.place.region, "namespace": call.place.namespace, **call.query}
        answer: requests.Response | Exception
        try:
            answer = self._endpoints[endpoint].request(*rest, method=call.method, params=query, json=call.body)
        except BaseNomadException as error:
            answer = error.nomad_resp
        return answer

    def not_nomad(self) -> ClusterError:
        message = f"{self.address} does not answer as Nomad does"
        hint = "Point NOMAD_ADDR at the agent's HTTP API, without /ui or /v1."
        return ClusterError(Problem("unreachable", message, hint), is_refusal=False)

    def _explain(self, call: Call, answer: requests.Response | Exception) -> Problem:
        if isinstance(answer, Exception):
            return _unreachable(self.address, answer)
        status, text = answer.status_code, tidy_message(answer.text)
        if status in (401, 403) and call.needs:
            return self._forbidden(call, text)
        if "HTTP request to an HTTPS server" in text:
            return Problem("unreachable", f"{self.address} expects TLS", "Start NOMAD_ADDR with https://.")
        if status in (429, 502, 503, 504):
            hint = "Check the cluster and anything in front of it, then run again."
            return Problem("unreachable", f"{self.address} answered {status}: {text}", hint)
        if _is_refusal(answer):
            hint = "Correct what it names, then run again."
        else:
            hint = "Check the cluster's health, then run again."
        return Problem("nomad-refused", f"Nomad answered {status}: {text}", hint)

    def _forbidden(self, call: Call, text: str) -> Problem:
        if not self._has_token:
            return Problem("forbidden", "the cluster has ACLs on, and no token was given", "Set NOMAD_TOKEN.")
        if re.search(r"token (not found|expired)|must be UUID", text, re.IGNORECASE):
            return Problem("forbidden", f"Nomad refused the token: {text}", "Set NOMAD_TOKEN to a valid secret ID.")
        hint = f"Check NOMAD_TOKEN, and grant its policy {call.needs} in the namespace `{call.place.namespace}`."
        return Problem("forbidden", f"Nomad refused the token: it lacks {call.needs}", hint)


def _is_expected(call: Call, reply: requests.Response) -> bool:
    if reply.status_code == 404:
        return call.method in ("get", "delete")
    if reply.status_code == 409:
        return call.path.startswith("var/")
    return reply.ok


def _is_refusal(answer: requests.Response | Exception) -> bool:
    if isinstance(answer, Exception) or answer.status_code == 429:
        return False
    return answer.status_code < 500 or _VERDICT.search(answer.text) is not None


def tidy_message(text: str) -> str:
    """Nomad's nested lists of errors, as one line."""
    flat = re.sub(r"\d+ (?:errors?|warnings?)(?: occurred)?:|rpc error:|^\s*\* ", " ", text, flags=re.MULTILINE)
    lines = [" ".join(line.split()) for line in flat.splitlines() if line.strip()]
    return "; ".join(lines).replace(":;", ":")[:1000]


def _unreachable(address: str, error: Exception) -> Problem:
    detail = _root_cause(error)
    if isinstance(error, requests.TooManyRedirects):
        detail, hint = "it redirects", "Set NOMAD_ADDR to the final address."
    elif isinstance(error, requests.exceptions.SSLError) or "SSL" in detail:
        hint = "Check NOMAD_CACERT and NOMAD_TLS_SERVER_NAME; for mutual TLS, NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY."
    else:
        hint = "Check NOMAD_ADDR, and that this machine can reach it. `plan --offline` needs no cluster."
    return Problem("unreachable", f"cannot reach Nomad at {address}: {detail}", hint)


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    for attribute in ("verify_message", "strerror"):
        if text := getattr(error, attribute, None):
            return str(text)
    return str(error)
