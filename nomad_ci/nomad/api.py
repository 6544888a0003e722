"""Requests to the cluster's HTTP API, through python-nomad: sending them, trying again, and explaining failures.

python-nomad's defaults are unsafe here: it skips TLS verification, lets its own namespace override a job's, and does
not quote IDs. Every request goes through `Api.send`, which sets those right.
"""

import json
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec
import requests
from nomad import api
from nomad.api.base import Requester
from nomad.api.exceptions import BaseNomadException

from nomad_ci.core.problems import Failure, Problem
from nomad_ci.core.results import HIDDEN
from nomad_ci.nomad import answers
from nomad_ci.nomad.connection import Connection

TIMEOUT_SECONDS = (10, 60)  # to connect, and to answer
RETRY_PAUSES = (0.2, 0.5, 1.5)
ELECTION_PAUSES = (*RETRY_PAUSES, 3, 5)  # a new leader takes some seconds


class _Storage(Requester):  # type: ignore[misc]
    """python-nomad has no class for Nomad's endpoints for storage."""

    ENDPOINT = "volume"


class _StorageList(_Storage):
    ENDPOINT = "volumes"


class _StoragePlugin(_Storage):
    ENDPOINT = "plugin"


class _Services(Requester):  # type: ignore[misc]
    """Nor has it one for Nomad's own services."""

    ENDPOINT = "services"


_ENDPOINTS = (
    _Services,
    _Storage,
    _StorageList,
    _StoragePlugin,
    api.Acl,
    api.Agent,
    api.Allocations,
    api.Deployment,
    api.Evaluation,
    api.Evaluations,
    api.Namespace,
    api.Namespaces,
    api.Node,
    api.Nodes,
    api.Job,
    api.Jobs,
    api.Regions,
    api.Variable,
    api.Variables,
    api.client.allocation,
    api.client.stream_logs,
    api.status.Leader,
)
_LISTS = ("allocations", "evaluations", "jobs", "nodes", "services", "vars", "versions", "volumes")
_SHORTEST_TOKEN = 8  # a shorter one, such as a dev server's `root`, is as likely to be a word of Nomad's own
_BAD_TOKEN = re.compile(r"token (not found|expired)|must be UUID", re.IGNORECASE)


class ClusterError(Failure):
    """A request that failed. `is_refusal` means that Nomad said no, so it certainly had no effect.

    `answer` is what Nomad said, to tell its refusals apart by. Only the problem is fit to show.
    """

    def __init__(self, problem: Problem, *, is_refusal: bool, answer: str = "") -> None:
        super().__init__(problem)
        self.problem, self.is_refusal, self.answer = problem, is_refusal, answer


class NeedsAnotherToken(Problem):
    """The problem of a request that takes a kind of token, which no grant in a namespace would stand for."""


@dataclass(frozen=True)
class Place:
    """The region and namespace that a request is for. None leaves it to the agent."""

    region: str | None = None
    namespace: str | None = None


@dataclass(frozen=True)
class Call:
    """One request. `needs` is the right that it takes, and `also_needs` any that this job calls for."""

    method: Literal["get", "put", "post", "delete"]
    place: Place
    path: str
    needs: str = ""
    body: object = None
    query: Mapping[str, object] = field(default_factory=dict)
    also_needs: Sequence[str] = ()
    is_repeatable: bool = True
    is_indexed: bool = True  # Nomad marks its answer with X-Nomad-Index

    @property
    def may_be_large(self) -> bool:
        """Whether it reads a list that grows with a job or the cluster, or a page of the ledger."""
        last = self.path.rpartition("/")[2]
        return self.method == "get" and (last in _LISTS or self.path.startswith("var/"))


class Api:
    """The way to one agent."""

    def __init__(self, connection: Connection) -> None:
        self.address = connection.address
        self._has_token = bool(connection.token)
        tokens = (connection.token, connection.consul_token, connection.vault_token)
        self._tokens = [token for token in tokens if token and len(token) >= _SHORTEST_TOKEN]
        # Built one by one, since `nomad.Nomad` would read a namespace and region from the environment.
        settings = {"address": connection.base_url, "token": connection.token, "session": connection.session}
        self._endpoints = {kind.ENDPOINT: kind(**settings, verify=True, timeout=TIMEOUT_SECONDS) for kind in _ENDPOINTS}
        self._regions_down: set[str | None] = set()  # waited for in vain, and so not waited for again

    def send(self, call: Call) -> requests.Response:
        """Returns Nomad's own answer: a success, a 404 to a read, or a conflict over a variable. All else is raised."""
        tries = 0
        while True:
            answer, kind = self._try(call)
            if isinstance(answer, requests.Response) and _is_expected(call, kind):
                self._regions_down.discard(call.place.region)
                return answer
            pauses = self._pauses(call, answer, kind)
            if tries >= len(pauses):
                if kind == "electing" and pauses:
                    self._regions_down.add(call.place.region)
                # After a first try with no answer, a refusal may be of the repeat alone.
                is_refusal = kind in ("denied", "refused") and tries == 0
                problem = self._without_tokens(self._explain(call, answer, kind))
                words = answer.text if isinstance(answer, requests.Response) else ""
                raise ClusterError(problem, is_refusal=is_refusal, answer=words)
            time.sleep(pauses[tries])
            tries += 1

    def _without_tokens(self, problem: Problem) -> Problem:
        """Nomad passes on the words of Vault and Consul, which may quote the token that they refuse."""
        message = problem.message
        for token in self._tokens:
            message = message.replace(token, HIDDEN)
        return replace(problem, message=message)

    def _try(self, call: Call) -> tuple[requests.Response | Exception, answers.Kind | None]:
        endpoint = next(name for name in self._endpoints if f"{call.path}/".startswith(f"{name}/"))
        rest = call.path.removeprefix(endpoint).split("/")[1:]
        query = {"region": call.place.region, "namespace": call.place.namespace, **call.query}
        # Compressing small answers, and the echoes of our writes, would double the agent's work in a wide deploy.
        headers = {} if call.may_be_large else {"Accept-Encoding": "identity"}
        try:
            answer = self._endpoints[endpoint].request(
                *rest, method=call.method, params=query, json=call.body, headers=headers
            )
        except BaseNomadException as error:
            answer = error.nomad_resp
        if isinstance(answer, Exception):
            return answer, None
        return answer, answers.classify(answer, is_indexed=call.is_indexed)

    def _pauses(self, call: Call, answer: requests.Response | Exception, kind: answers.Kind | None) -> Sequence[float]:
        """The waits between tries, for as many as are worth making."""
        is_hopeless = isinstance(answer, requests.exceptions.SSLError | requests.TooManyRedirects)
        if not call.is_repeatable or is_hopeless:
            return ()
        if kind == "electing":
            return () if call.place.region in self._regions_down else ELECTION_PAUSES
        return RETRY_PAUSES if kind in (None, "busy", "error") else ()

    def json_of(self, reply: requests.Response, kind: Any = Any) -> Any:
        """Raises if the body is not JSON of that kind."""
        try:
            return msgspec.json.decode(reply.content, type=kind)
        except ValueError:
            raise self.not_nomad(reply) from None

    def not_nomad(self, reply: requests.Response) -> ClusterError:
        return ClusterError(self._foreign(reply), is_refusal=False)

    def _foreign(self, reply: requests.Response) -> Problem:
        said = f"{reply.status_code} {answers.words_of(reply)[:100]}" if not reply.ok else str(reply.status_code)
        message = f"{self.address} gave an answer that is not Nomad's ({said.strip()})"
        hint = (
            "Point NOMAD_ADDR at the agent's HTTP API, without /ui or /v1. "
            "Check any proxy in front of it, which must pass the X-Nomad headers on, then run again."
        )
        return Problem("unreachable", message, hint)

    def _explain(self, call: Call, answer: requests.Response | Exception, kind: answers.Kind | None) -> Problem:
        if isinstance(answer, Exception):
            return _unreachable(self.address, answer)
        status, words = answer.status_code, answers.words_of(answer)
        if "HTTP request to an HTTPS server" in words:
            return Problem("unreachable", f"{self.address} expects TLS", "Start NOMAD_ADDR with https://.")
        if "ACL support disabled" in words:
            hint = "Turn them on, or leave policies and `auth-method` out for this cluster."
            return Problem("nomad-refused", "the cluster has ACLs turned off", hint)
        match kind:
            case "denied":
                return self._explain_denial(call, words)
            case "refused":
                return Problem(
                    "nomad-refused", f"Nomad answered {status}: {words}", "Correct what it names, then run again."
                )
            case "error":
                hint = "Check the cluster's health, then run again."
                return Problem("nomad-refused", f"Nomad answered {status}: {words}", hint)
            case "electing":
                servers = f"the servers of the region `{call.place.region}`" if call.place.region else "its servers"
                hint = "Check the region's name and its servers with `nomad server members`, then run again."
                return Problem("unreachable", f"Nomad cannot reach {servers}: {words}", hint)
            case "busy":
                hint = "Check the cluster and anything in front of it, then run again."
                return Problem("unreachable", f"{self.address} answered {status}: {words}", hint)
        return self._foreign(answer)

    def _explain_denial(self, call: Call, words: str) -> Problem:
        """Nomad often says only "Permission denied", so the other causes are ruled out before a right is blamed."""
        if "are disabled" in words:
            hint = "To let it take jobs again: `nomad operator scheduler set-config -reject-job-registration=false`."
            return Problem("forbidden", f"Nomad refused the job: {words}", hint)
        if not call.needs:
            return Problem("forbidden", f"Nomad answered: {words}", "Check NOMAD_TOKEN.")
        if not self._has_token:
            return Problem(
                "forbidden", f"the cluster has ACLs on, and no token was given ({words})", "Set NOMAD_TOKEN."
            )
        if fault := self._token_fault(call.place, words):
            hint = "Set NOMAD_TOKEN to a valid secret ID. A token from a log-in must outlast the deploy."
            return Problem("forbidden", f"Nomad refused the token: {fault}", hint)
        namespace = call.place.namespace
        if namespace is None:
            message = f"Nomad refused the token ({words}): this takes {call.needs}"
            return NeedsAnotherToken("forbidden", message, "Run it with such a token in NOMAD_TOKEN.")
        if self._is_out_of_sight(call.place):
            message = f"the namespace `{namespace}` does not exist, or the token has no rights in it ({words})"
            hint = f"Check its name. If it is right, create it, and grant the token's policy {call.needs} there."
            return Problem("forbidden", message, hint)
        if call.also_needs:
            message = f"Nomad refused the job ({words}): it takes {' and '.join(call.also_needs)}"
            return Problem("forbidden", message, f"Grant that to the token's policy, beside {call.needs}.")
        hint = f"Check NOMAD_TOKEN, and grant its policy {call.needs} in the namespace `{namespace}`."
        return Problem("forbidden", f"Nomad refused the token ({words}): it lacks {call.needs}", hint)

    def _token_fault(self, place: Place, words: str) -> str | None:
        if _BAD_TOKEN.search(words):
            return words
        answer, kind = self._try(Call("get", Place(place.region), "acl/token/self"))
        if isinstance(answer, Exception) or kind != "denied":
            return None
        if _BAD_TOKEN.search(answer.text):
            return answers.words_of(answer)
        return f"it has expired, or is not known in this region ({words})"  # a valid token can always read itself

    def _is_out_of_sight(self, place: Place) -> bool:
        """Nomad lists the namespaces in which a token has any right."""
        answer, kind = self._try(Call("get", Place(place.region), "namespaces", query={"prefix": place.namespace}))
        if isinstance(answer, Exception) or kind != "data":
            return False
        return json.dumps(place.namespace) not in answer.text


def _is_expected(call: Call, kind: answers.Kind | None) -> bool:
    if kind == "absent":
        return call.method == "get"
    if kind == "conflict":
        return call.path.startswith("var/")
    return kind == "data"


def _unreachable(address: str, error: Exception) -> Problem:
    detail = _root_cause(error)
    if isinstance(error, requests.TooManyRedirects):
        detail, hint = "it redirects", "Set NOMAD_ADDR to the final address."
    elif isinstance(error, requests.exceptions.SSLError) or "SSL" in detail:
        hint = "Check NOMAD_CACERT and NOMAD_TLS_SERVER_NAME; for mutual TLS, NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY."
    else:
        hint = "Check NOMAD_ADDR, and that this machine can reach it. `nomad-ci plan --offline` needs no cluster."
    return Problem("unreachable", f"cannot reach Nomad at {address}: {detail}", hint)


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    for attribute in ("verify_message", "strerror"):
        if text := getattr(error, attribute, None):
            return str(text)
    return str(error)
