"""The cluster's API, through python-nomad.

python-nomad's defaults are unsafe here: it skips TLS verification, lets its own namespace override a job's, and does
not quote IDs. Every request goes through `_send`, which sets those right.
"""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote

import requests
from nomad import api
from nomad.api.exceptions import BaseNomadException

from nomad_ci.address import Address
from nomad_ci.nomad.binary import JobData
from nomad_ci.nomad.connection import Connection
from nomad_ci.problems import Failure, Problem

Data = dict[str, Any]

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
    """`is_refusal`: Nomad said no, so the request certainly had no effect."""

    def __init__(self, problem: Problem, *, is_refusal: bool) -> None:
        super().__init__(problem)
        self.is_refusal = is_refusal


@dataclass(frozen=True)
class Place:
    region: str | None
    namespace: str | None


@dataclass(frozen=True)
class Variable:
    items: Mapping[str, str]
    index: int
    age_seconds: float = 0  # by the cluster's clocks


class Conflict(Exception):
    """Someone else changed the variable first."""


class Cluster:
    def __init__(self, connection: Connection, region: str | None = None) -> None:
        self.address = connection.address
        self._region = region
        self._has_token = bool(connection.token)
        # Built one by one, since `nomad.Nomad` would read a namespace and region from the environment.
        settings = {"address": connection.base_url, "token": connection.token, "session": connection.session}
        self._endpoints = {kind.ENDPOINT: kind(**settings, verify=True, timeout=TIMEOUT_SECONDS) for kind in _ENDPOINTS}

    @cached_property
    def region(self) -> str:
        """NOMAD_REGION, or else the agent's own. Neither request needs a capability."""
        if self._region:
            return self._region
        regions: list[str] = self._get(Place(None, None), "regions", needs="")
        if not isinstance(regions, list) or not regions:
            raise ClusterError(self._not_nomad(), is_refusal=True)
        if len(regions) > 1:
            leader = self._get(Place(None, None), "status/leader", needs="")
            regions = [name for name in regions if self._leader_of(name) == leader] or regions
        return regions[0]

    def _leader_of(self, region: str) -> object:
        try:
            return self._get(Place(region, None), "status/leader", needs="")
        except ClusterError:
            return None

    def job(self, job: Address) -> JobData | None:
        return self._read_job(job, "") or None

    def versions(self, job: Address) -> list[JobData]:
        return (self._read_job(job, "/versions") or {}).get("Versions") or []

    def submission(self, job: Address, version: int) -> Data:
        return self._read_job(job, "/submission", version=version) or {}

    def allocations(self, job: Address) -> list[Data]:
        return self._read_job(job, "/allocations") or []

    def evaluations(self, job: Address) -> list[Data]:
        return self._read_job(job, "/evaluations") or []

    def deployments(self, job: Address) -> list[Data]:
        return self._read_job(job, "/deployments") or []

    def evaluation(self, job: Address, evaluation_id: str) -> Data:
        return self._get(_place(job), f"evaluation/{evaluation_id}", needs="read-job") or {}

    def launches(self, job: Address) -> int:
        """How many children a periodic job has ever had."""
        return sum(((self._read_job(job, "/summary") or {}).get("Children") or {}).values())

    def last_job_change(self, absent: Address) -> int:
        """Asked about a job that it does not have, Nomad gives the index of the last change to any job."""
        return int(self._send("get", _place(absent), _job_path(absent), needs="read-job").headers["X-Nomad-Index"])

    def plan(self, job: Address, data: JobData, *, policy_override: bool = False) -> Data:
        body = {"Job": data, "Diff": True, "PolicyOverride": policy_override}
        needs = "plan-job (or submit-job)" + " and sentinel-override" * policy_override
        return dict(self._json(self._send("post", _place(job), _job_path(job, "/plan"), body, needs=needs)))

    def register(self, job: Address, data: JobData, index: int, submission: Data, *, policy_override: bool) -> None:
        """Safe to repeat: once it has worked, the index no longer matches."""
        body = {"Job": data, "EnforceIndex": True, "JobModifyIndex": index, "Submission": submission}
        needs = "submit-job" + " and sentinel-override" * policy_override
        if any(group.get("Volumes") for group in data.get("TaskGroups") or ()):
            needs += ", and the right to mount the job's volumes,"
        self._send("post", _place(job), "jobs", body | {"PolicyOverride": policy_override}, needs=needs)

    def launch(self, job: Address) -> str:
        """Starts one run of a periodic job. Not repeated, since each request would start another."""
        path = _job_path(job, "/periodic/force")
        return str(self._json(self._send("post", _place(job), path, needs="submit-job", repeatable=False))["EvalID"])

    def stop(self, job: Address, *, purge: bool = False) -> None:
        self._send("delete", _place(job), _job_path(job), needs="submit-job", purge=str(purge).lower())

    def promote(self, job: Address, deployment_id: str) -> None:
        body = {"DeploymentID": deployment_id, "All": True}
        self._send("post", _place(job), f"deployment/promote/{deployment_id}", body, needs="submit-job")

    def stderr_tail(self, job: Address, allocation_id: str, task: str) -> str:
        tail = {"task": task, "type": "stderr", "origin": "end", "offset": 4000, "plain": "true"}
        path = f"client/fs/logs/{allocation_id}"
        reply = self._send("get", _place(job), path, needs="read-logs", repeatable=False, **tail)
        return reply.content.decode(errors="replace") if reply.ok else ""

    def variable(self, place: Place, path: str) -> Variable | None:
        reply = self._send("get", place, f"var/{quote(path)}", needs=_on_variables("read", path))
        return self._variable(reply) if reply.ok else None

    def variable_paths(self, place: Place, prefix: str) -> list[str]:
        """Empty, not an error, where the token may not list."""
        return [
            item["Path"] for item in self._get(place, "vars", needs=_on_variables("list", prefix), prefix=prefix) or ()
        ]

    def put_variable(self, place: Place, path: str, items: Mapping[str, str], index: int) -> int:
        """Compare and set; index 0 creates. Returns the new index."""
        needs = _on_variables("write", path)
        reply = self._send("put", place, f"var/{path}", {"Items": items}, needs=needs, cas=index)
        stored = self._variable(reply)
        # A repeat conflicts with our own first try, if that one landed unseen.
        if reply.status_code == 409 and stored.items != items:
            raise Conflict
        return stored.index

    def delete_variable(self, place: Place, path: str, index: int) -> None:
        """Leaves a variable that has changed since."""
        self._send("delete", place, f"var/{path}", needs=_on_variables("destroy", path), cas=index)

    def log_in(self, auth_method: str, jwt: str) -> str:
        body = {"AuthMethodName": auth_method, "LoginToken": jwt}
        try:
            reply = self._send("post", Place(self._region, None), "acl/login", body, needs="")
        except ClusterError as error:
            if not error.is_refusal:
                raise
            hint = f"Check the auth method `{auth_method}`: its issuer, its audience and its binding rules."
            problem = Problem("forbidden", f"the log-in failed. {error.problems[0].message}", hint)
            raise ClusterError(problem, is_refusal=True) from None
        return str(self._json(reply)["SecretID"])

    def _variable(self, reply: requests.Response) -> Variable:
        data = self._json(reply)
        try:
            age = parsedate_to_datetime(reply.headers["Date"]).timestamp() - data["ModifyTime"] / 1e9
        except (KeyError, ValueError):
            age = 0
        return Variable(data.get("Items") or {}, data.get("ModifyIndex", 0), age)

    def _read_job(self, job: Address, suffix: str, **query: object) -> Any:
        return self._get(_place(job), _job_path(job, suffix), needs="read-job", **query)

    def _get(self, place: Place, path: str, *, needs: str, **query: Any) -> Any:
        reply = self._send("get", place, path, needs=needs, **query)
        return self._json(reply) if reply.ok else None

    def _json(self, reply: requests.Response) -> Any:
        try:
            return reply.json()
        except ValueError:
            raise ClusterError(self._not_nomad(), is_refusal=False) from None

    def _not_nomad(self) -> Problem:
        message = f"{self.address} does not answer as Nomad does"
        return Problem("unreachable", message, "Point NOMAD_ADDR at the agent's HTTP API, without /ui or /v1.")

    def _send(
        self,
        method: str,
        place: Place,
        path: str,
        body: object = None,
        *,
        needs: str,
        repeatable: Any = True,
        **query: Any,
    ) -> requests.Response:
        """Returns a success, a 404 to a read, or a conflict over a variable. All else is raised."""
        params = {"region": place.region, "namespace": place.namespace, **query}
        pauses = list(RETRY_PAUSES if repeatable else ())
        name = next(name for name in self._endpoints if f"{path}/".startswith(f"{name}/"))
        rest = path.removeprefix(name).split("/")[1:]
        is_first_try = True
        while True:
            try:
                reply: requests.Response = self._endpoints[name].request(*rest, method=method, params=params, json=body)
                return reply
            except BaseNomadException as error:
                cause = error.nomad_resp
            status = cause.status_code if isinstance(cause, requests.Response) else None
            if (status == 404 and method in ("get", "delete")) or (status == 409 and path.startswith("var/")):
                expected: requests.Response = cause
                return expected
            is_refusal = status is not None and status != 429 and (status < 500 or bool(_VERDICT.search(cause.text)))
            is_hopeless = isinstance(cause, requests.exceptions.SSLError | requests.TooManyRedirects)
            if is_refusal or is_hopeless or not pauses:
                problem = self._explain(cause, place, needs)
                raise ClusterError(problem, is_refusal=is_refusal and is_first_try)
            time.sleep(pauses.pop(0))
            is_first_try = False

    def _explain(self, cause: requests.Response | Exception, place: Place, needs: str) -> Problem:
        if isinstance(cause, Exception):
            return _unreachable(self.address, cause)
        text = tidy_message(cause.text)
        if cause.status_code in (401, 403) and needs:
            if not self._has_token:
                return Problem("forbidden", "the cluster has ACLs on, and no token was given", "Set NOMAD_TOKEN.")
            if re.search(r"token (not found|expired)|must be UUID", text, re.IGNORECASE):
                return Problem("forbidden", f"Nomad refused the token: {text}", "Set NOMAD_TOKEN to a valid secret ID.")
            hint = f"Check NOMAD_TOKEN, and grant its policy {needs} in the namespace `{place.namespace}`."
            return Problem("forbidden", f"Nomad refused the token: it lacks {needs}", hint)
        if "HTTP request to an HTTPS server" in text:
            return Problem("unreachable", f"{self.address} expects TLS", "Start NOMAD_ADDR with https://.")
        if cause.status_code in (429, 502, 503, 504):
            hint = "Check the cluster and anything in front of it, then run again."
            return Problem("unreachable", f"{self.address} answered {cause.status_code}: {text}", hint)
        hint = (
            "Correct what it names, then run again."
            if _VERDICT.search(cause.text) or cause.status_code < 500
            else "Check the cluster's health, then run again."
        )
        return Problem("nomad-refused", f"Nomad answered {cause.status_code}: {text}", hint)


def tidy_message(text: str) -> str:
    """Nomad's nested lists of errors, as one line."""
    flat = re.sub(r"\d+ (?:errors?|warnings?)(?: occurred)?:|rpc error:|^\s*\* ", " ", text, flags=re.MULTILINE)
    lines = [" ".join(line.split()) for line in flat.splitlines() if line.strip()]
    return "; ".join(lines).replace(":;", ":")[:1000]


def _unreachable(address: str, error: Exception) -> Problem:
    reason: BaseException = error
    while deeper := reason.__cause__ or reason.__context__:
        reason = deeper
    detail = getattr(reason, "verify_message", None) or getattr(reason, "strerror", None) or str(reason)
    if isinstance(error, requests.TooManyRedirects):
        detail, hint = "it redirects", "Set NOMAD_ADDR to the final address."
    elif isinstance(error, requests.exceptions.SSLError) or "SSL" in detail:
        hint = "Check NOMAD_CACERT and NOMAD_TLS_SERVER_NAME; for mutual TLS, NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY."
    else:
        hint = "Check NOMAD_ADDR, and that this machine can reach it. `plan --offline` needs no cluster."
    return Problem("unreachable", f"cannot reach Nomad at {address}: {detail}", hint)


def _place(job: Address) -> Place:
    return Place(job.region, job.namespace)


def _job_path(job: Address, suffix: str = "") -> str:
    return f"job/{quote(job.id, safe='')}{suffix}"


def _on_variables(capability: str, path: str) -> str:
    return f'"{capability}" on the variables at {"nomad-ci/*" if path.startswith("nomad-ci/") else path}'
