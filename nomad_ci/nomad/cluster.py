"""All that we ask of a cluster, with typed answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
import requests

from nomad_ci.address import Address
from nomad_ci.nomad import view
from nomad_ci.nomad.api import Api, Call, ClusterError, Place
from nomad_ci.nomad.connection import Connection
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.nomad.rollout import Allocation, Deployment, Evaluation
from nomad_ci.nomad.scheduling import DryRun
from nomad_ci.nomad.view import View
from nomad_ci.problems import Problem

T = TypeVar("T")


class Conflict(Exception):
    """Someone else changed the variable first."""


class Overtaken(ClusterError):
    """Nomad refused a job because someone else changed it first."""


@dataclass(frozen=True)
class Variable:
    """A Nomad Variable as it was read."""

    items: Mapping[str, str]
    index: int
    age_seconds: float = 0  # by the cluster's clocks


class Submission(View, frozen=True):
    """The source that Nomad keeps with a version of a job, for its UI."""

    source: str = ""
    format: str = ""
    variable_flags: Mapping[str, str] = {}


class _StoredVariable(View, frozen=True):
    path: str = ""
    items: Mapping[str, str] = {}
    modify_index: int = 0
    modify_time: int = 0


class _Summary(View, frozen=True):
    children: Mapping[str, int] = {}


class _Launch(View, frozen=True):
    eval_id: str


class _Token(View, frozen=True):
    secret_id: str


class Cluster:
    """A cluster, through one of its agents. Any method can raise `ClusterError`."""

    def __init__(self, connection: Connection, region: str | None = None) -> None:
        self._api = Api(connection)
        self._region = region

    @cached_property
    def region(self) -> str:
        """NOMAD_REGION, or else the agent's own. Neither request needs a capability."""
        if self._region:
            return self._region
        regions = self._ask(Call("get", Place(), "regions"), list[str])
        if not regions:
            raise self._api.not_nomad()
        if len(regions) > 1:
            leader = self._ask(Call("get", Place(), "status/leader"), str)
            for region in regions:
                if self._leader_of(region) == leader:
                    return region
        return regions[0]

    def _leader_of(self, region: str) -> str | None:
        try:
            return self._ask(Call("get", Place(region), "status/leader"), str)
        except ClusterError:
            return None

    def job(self, job: Address) -> NomadJob | None:
        data = self._json(self._api.send(_reading(job)))
        return self._as_job(data) if data else None

    def versions(self, job: Address) -> list[NomadJob]:
        data = self._json(self._api.send(_reading(job, "/versions"))) or {}
        return [self._as_job(version) for version in data.get("Versions") or ()]

    def submission(self, job: Address, version: int) -> Submission:
        return self._ask(_reading(job, "/submission", version=version), Submission) or Submission()

    def allocations(self, job: Address) -> list[Allocation]:
        return self._ask(_reading(job, "/allocations"), list[Allocation]) or []

    def evaluations(self, job: Address) -> list[Evaluation]:
        return self._ask(_reading(job, "/evaluations"), list[Evaluation]) or []

    def deployments(self, job: Address) -> list[Deployment]:
        return self._ask(_reading(job, "/deployments"), list[Deployment]) or []

    def count_launches(self, job: Address) -> int:
        """How many children a periodic job has ever had."""
        summary = self._ask(_reading(job, "/summary"), _Summary)
        return sum(summary.children.values()) if summary else 0

    def last_job_change(self, absent: Address) -> int:
        """Asked about a job that it does not have, Nomad gives the index of the last change to any job."""
        return int(self._api.send(_reading(absent)).headers["X-Nomad-Index"])

    def dry_run(self, job: Address, data: JobData, *, policy_override: bool) -> DryRun:
        needs = "plan-job (or submit-job)"
        if policy_override:
            needs += " and sentinel-override"
        body = {"Job": data, "Diff": True, "PolicyOverride": policy_override}
        return self._require(Call("post", _place(job), _job_path(job, "/plan"), needs, body), DryRun)

    def register(self, job: Address, data: JobData, index: int, source: Submission, *, policy_override: bool) -> None:
        """Safe to repeat: once it has worked, the index no longer matches."""
        needs = "submit-job"
        if policy_override:
            needs += " and sentinel-override"
        if any(group.volumes for group in NomadJob.of(data).groups):
            needs += ", and the right to mount the job's volumes,"
        body = {
            "Job": data,
            "EnforceIndex": True,
            "JobModifyIndex": index,
            "Submission": msgspec.to_builtins(source),
            "PolicyOverride": policy_override,
        }
        try:
            self._api.send(Call("post", _place(job), "jobs", needs, body))
        except ClusterError as error:
            if error.is_refusal and "Enforcing job modify index" in error.problem.message:
                raise Overtaken(error.problem, is_refusal=True) from None
            raise

    def launch(self, job: Address) -> str:
        """Starts one run of a periodic job, and returns its ID. Not repeated, since each request starts another."""
        call = Call("post", _place(job), _job_path(job, "/periodic/force"), "submit-job", is_repeatable=False)
        evaluation_id = self._require(call, _Launch).eval_id
        evaluation = self._ask(Call("get", _place(job), f"evaluation/{evaluation_id}", "read-job"), Evaluation)
        return evaluation.job_id if evaluation else ""

    def stop(self, job: Address, *, purge: bool = False) -> None:
        self._api.send(Call("delete", _place(job), _job_path(job), "submit-job", query={"purge": str(purge).lower()}))

    def promote(self, job: Address, deployment_id: str) -> None:
        body = {"DeploymentID": deployment_id, "All": True}
        self._api.send(Call("post", _place(job), f"deployment/promote/{deployment_id}", "submit-job", body))

    def stderr_tail(self, job: Address, allocation_id: str, task: str) -> str:
        query = {"task": task, "type": "stderr", "origin": "end", "offset": 4000, "plain": "true"}
        call = Call(
            "get", _place(job), f"client/fs/logs/{allocation_id}", "read-logs", query=query, is_repeatable=False
        )
        reply = self._api.send(call)
        return reply.content.decode(errors="replace") if reply.ok else ""

    def variable(self, place: Place, path: str) -> Variable | None:
        reply = self._api.send(Call("get", place, f"var/{quote(path)}", _on_variables("read", path)))
        if not reply.ok:
            return None
        stored = self._as_view(self._json(reply), _StoredVariable)
        return Variable(stored.items, stored.modify_index, _age_seconds(stored, reply))

    def variable_paths(self, place: Place, prefix: str) -> list[str]:
        """Empty, not an error, where the token may not list."""
        call = Call("get", place, "vars", _on_variables("list", prefix), query={"prefix": prefix})
        return [stored.path for stored in self._ask(call, list[_StoredVariable]) or ()]

    def put_variable(self, place: Place, path: str, items: Mapping[str, str], index: int) -> int:
        """Compare and set; index 0 creates. Returns the new index."""
        call = Call("put", place, f"var/{path}", _on_variables("write", path), {"Items": items}, {"cas": index})
        reply = self._api.send(call)
        stored = self._as_view(self._json(reply), _StoredVariable)
        # A repeat conflicts with our own first try, if that one landed unseen.
        if reply.status_code == 409 and stored.items != items:
            raise Conflict
        return stored.modify_index

    def delete_variable(self, place: Place, path: str, index: int) -> None:
        """Leaves a variable that has changed since."""
        self._api.send(Call("delete", place, f"var/{path}", _on_variables("destroy", path), query={"cas": index}))

    def log_in(self, auth_method: str, jwt: str) -> str:
        body = {"AuthMethodName": auth_method, "LoginToken": jwt}
        try:
            return self._require(Call("post", Place(self._region), "acl/login", body=body), _Token).secret_id
        except ClusterError as error:
            if not error.is_refusal:
                raise
            hint = f"Check the auth method `{auth_method}`: its issuer, its audience and its binding rules."
            problem = Problem("forbidden", f"the log-in failed. {error.problem.message}", hint)
            raise ClusterError(problem, is_refusal=True) from None

    def _ask(self, call: Call, kind: type[T]) -> T | None:
        """None for something that is not there."""
        data = self._json(self._api.send(call))
        return None if data is None else self._as_view(data, kind)

    def _require(self, call: Call, kind: type[T]) -> T:
        return self._as_view(self._json(self._api.send(call)), kind)

    def _json(self, reply: requests.Response) -> Any:
        if reply.status_code == 404:
            return None
        try:
            return reply.json()
        except ValueError:
            raise self._api.not_nomad() from None

    def _as_view(self, data: object, kind: type[T]) -> T:
        try:
            return view.read(data, kind)
        except msgspec.ValidationError:
            raise self._api.not_nomad() from None

    def _as_job(self, data: JobData) -> NomadJob:
        return msgspec.structs.replace(self._as_view(data, NomadJob), data=data)


def _age_seconds(stored: _StoredVariable, reply: requests.Response) -> float:
    try:
        now = parsedate_to_datetime(reply.headers["Date"]).timestamp()
    except (KeyError, ValueError):
        return 0
    return now - stored.modify_time / 1e9


def _place(job: Address) -> Place:
    return Place(job.region, job.namespace)


def _job_path(job: Address, suffix: str = "") -> str:
    return f"job/{quote(job.id, safe='')}{suffix}"


def _reading(job: Address, suffix: str = "", **query: object) -> Call:
    return Call("get", _place(job), _job_path(job, suffix), "read-job", query=query)


def _on_variables(capability: str, path: str) -> str:
    if path.startswith("nomad-ci/"):
        path = "nomad-ci/*"
    return f'"{capability}" on the variables at {path}'
