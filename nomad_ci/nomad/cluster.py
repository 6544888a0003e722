"""All that we ask of a cluster, with typed answers."""

import contextlib
import copy
import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import TypeVar
from urllib.parse import quote

import msgspec
import requests

from nomad_ci.core.address import DEFAULT_REGION, Address
from nomad_ci.core.problems import Failure, Problem
from nomad_ci.nomad import edits, view
from nomad_ci.nomad.allocation import Allocation, CheckResult
from nomad_ci.nomad.api import Api, Call, ClusterError, Place
from nomad_ci.nomad.connection import Connection
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.nomad.rollout import Deployment, Evaluation
from nomad_ci.nomad.scheduling import DryRun
from nomad_ci.nomad.view import View

T = TypeVar("T")

_FOR_OVERRIDE = "sentinel-override, for `policy_override`"


class Conflict(Exception):
    """Someone else changed the variable first."""


class Overtaken(ClusterError):
    """A write was refused because someone else changed the job, or its entry, first."""


class NoVaultToken(ClusterError):
    """Nomad refused a job that uses Vault, because the run has no token for Vault."""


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
    path: str
    items: Mapping[str, str] = {}
    modify_index: int = 0
    modify_time: int = 0


class _Summary(View, frozen=True):
    children: Mapping[str, int] = {}


class _OfJob(View, frozen=True):
    """An allocation or an evaluation."""

    job_id: str


class _Accepted(View, frozen=True):
    """The answer to a write that the scheduler may have to act on."""

    eval_id: str


class _Versions(View, frozen=True):
    versions: tuple[object, ...]


class _Token(View, frozen=True):
    secret_id: str


class Cluster:
    """A cluster, through one of its agents. Any method can raise `ClusterError`."""

    def __init__(self, connection: Connection, region: str | None = None) -> None:
        self.api = Api(connection)
        self._connection = connection
        # A plan's token may have no rights in a namespace that is yet to be made, so nothing is asked about these.
        self.future_namespaces: set[str] = set()
        self._region = region
        self._outages: dict[str, Problem | None] = {}
        self._guard = threading.Lock()

    def for_one_environment(self) -> "Cluster":
        """The same cluster, without what another environment's plan takes to be so."""
        cluster = copy.copy(self)
        cluster.future_namespaces = set()
        return cluster

    @cached_property
    def regions(self) -> list[str]:
        """This and `own_region` need no capability."""
        reply = self.api.send(Call("get", Place(), "regions", is_indexed=False))
        regions = self._read(reply, list[str])
        if not regions:
            raise self.api.not_nomad(reply)
        return regions

    @cached_property
    def own_region(self) -> str:
        """The agent's region: the one whose leader is the agent's leader."""
        if len(self.regions) == 1:
            return self.regions[0]
        leader = self._leader_of(None, waits=True)
        for region in self.regions:
            with contextlib.suppress(ClusterError):  # another region may be down
                if leader and self._leader_of(region, waits=False) == leader:
                    return region
        message = f"cannot tell which of the regions {', '.join(self.regions)} the agent is in"
        problem = Problem("unreachable", message, "Set NOMAD_REGION, or run again once the region has a leader.")
        raise ClusterError(problem, is_refusal=False)

    @property
    def region(self) -> str:
        """NOMAD_REGION, or else the agent's own. To Nomad, `global` also means the agent's own."""
        if self._region and self._region != DEFAULT_REGION:
            return self._region
        return self.own_region

    def _leader_of(self, region: str | None, *, waits: bool) -> str:
        return self._require(Call("get", Place(region), "status/leader", is_repeatable=waits, is_indexed=False), str)

    def outage_of(self, region: str) -> Problem | None:
        """Why a region other than ours cannot be used, if it cannot. The first answer holds for the whole run."""
        if region == self.region:
            return None
        with self._guard:
            if region not in self._outages:
                try:
                    self._leader_of(region, waits=True)
                    self._outages[region] = None
                except ClusterError as error:
                    self._outages[region] = error.problem
            return self._outages[region]

    def is_down(self, error: Failure, address: Address) -> bool:
        """Whether the error means that the whole cluster is out of reach, as opposed to another region."""
        return address.region == self.region and isinstance(error, ClusterError) and error.problem.code == "unreachable"

    def job(self, job: Address) -> NomadJob | None:
        if job.namespace in self.future_namespaces:
            return None
        reply = self.api.send(_reading(job))
        if not reply.ok:
            return None
        return self._as_job(reply, self.api.json_of(reply))

    def versions(self, job: Address) -> list[NomadJob]:
        reply = self.api.send(_reading(job, "/versions"))
        if not reply.ok:
            return []
        self._read(reply, _Versions)
        return [self._as_job(reply, data) for data in self.api.json_of(reply)["Versions"]]

    def submission(self, job: Address, version: int) -> Submission:
        return self._ask(_reading(job, "/submission", version=version), Submission) or Submission()

    def allocations(self, job: Address) -> list[Allocation]:
        return self._require(_reading(job, "/allocations"), list[Allocation])

    def evaluations(self, job: Address) -> list[Evaluation]:
        return self._require(_reading(job, "/evaluations"), list[Evaluation])

    def deployments(self, job: Address) -> list[Deployment]:
        return self._require(_reading(job, "/deployments"), list[Deployment])

    def count_launches(self, job: Address) -> int:
        """How many children a periodic job has ever had."""
        summary = self._ask(_reading(job, "/summary"), _Summary)
        return sum(summary.children.values()) if summary else 0

    def unfinished_children(self, job: Address) -> list[str]:
        """The IDs of the runs of a periodic or parameterized job that are going, or waiting for room."""
        children = f"JobID contains {json.dumps(f'{job.id}/', ensure_ascii=False)}"
        conditions = {
            "allocations": '(ClientStatus == "running" or ClientStatus == "pending") and DesiredStatus == "run"',
            "evaluations": '(Status == "blocked" or Status == "pending")',
        }
        found = set()
        for path, condition in conditions.items():
            call = Call("get", _place(job), path, "read-job", query={"filter": f"{children} and {condition}"})
            found |= {item.job_id for item in self._require(call, list[_OfJob])}
        return sorted(name for name in found if name.startswith((f"{job.id}/periodic-", f"{job.id}/dispatch-")))

    def last_job_change(self, absent: Address) -> int:
        """Asked about a job that it does not have, Nomad gives the index of the last change to any job."""
        return int(self.api.send(_reading(absent)).headers["X-Nomad-Index"])

    def dry_run(self, job: Address, data: JobData, *, policy_override: bool) -> DryRun:
        """Consul's token is left out: a dry run does not check it, and would show it in its diff as a change."""
        body = {"Job": self._with_vault_token(data), "Diff": True, "PolicyOverride": policy_override}
        also_needs = [_FOR_OVERRIDE] if policy_override else []
        call = Call(
            "post", _place(job), _job_path(job, "/plan"), "plan-job (or submit-job)", body, also_needs=also_needs
        )
        return self._send_job(call, DryRun)

    def register(self, job: Address, data: JobData, index: int, source: Submission, *, policy_override: bool) -> None:
        """Safe to repeat: once it has worked, the index no longer matches."""
        sent = self._with_vault_token(data)
        if self._connection.consul_token:
            sent = sent | {"ConsulToken": self._connection.consul_token}
        body = {
            "Job": sent,
            "EnforceIndex": True,
            "JobModifyIndex": index,
            "Submission": msgspec.to_builtins(source),
            "PolicyOverride": policy_override,
        }
        also_needs = _further_rights(NomadJob.of(data), policy_override=policy_override)
        self._send_job(Call("post", _place(job), "jobs", "submit-job", body, also_needs=also_needs), _Accepted)

    def _with_vault_token(self, data: JobData) -> JobData:
        token = self._connection.vault_token
        if token and any(task.vault is not None for task in NomadJob.of(data).tasks):
            return data | {"VaultToken": token}
        return data

    def _send_job(self, call: Call, kind: type[T]) -> T:
        """Tells apart the refusals that are not for a fault in the job."""
        try:
            return self._require(call, kind)
        except ClusterError as error:
            if error.is_refusal and "Enforcing job modify index" in error.answer:
                raise Overtaken(error.problem, is_refusal=True) from None
            if "missing Vault token" in error.answer:
                message = "the cluster takes a job that uses Vault only with a Vault token, and none was given"
                problem = Problem("forbidden", message, "Set VAULT_TOKEN to one that has the job's Vault policies.")
                raise NoVaultToken(problem, is_refusal=True) from None
            raise

    def launch(self, job: Address) -> str:
        """Starts one run of a periodic job, and returns its evaluation. Not repeated: each request starts another."""
        call = Call("post", _place(job), _job_path(job, "/periodic/force"), "submit-job", is_repeatable=False)
        return self._require(call, _Accepted).eval_id

    def evaluation(self, job: Address, evaluation_id: str) -> Evaluation | None:
        return self._ask(Call("get", _place(job), f"evaluation/{evaluation_id}", "read-job"), Evaluation)

    def latest_child(self, job: Address) -> str | None:
        """The ID of a periodic job's last run. Evaluations give it without the right to list jobs."""
        prefix = f"{job.id}/periodic-"
        query = {"filter": f"JobID contains {json.dumps(prefix, ensure_ascii=False)}"}
        found = self._require(Call("get", _place(job), "evaluations", "read-job", query=query), list[Evaluation])
        return max((item.job_id for item in found if item.job_id.startswith(prefix)), default=None)

    def stop(self, job: Address, *, purge: bool = False) -> None:
        query = {"purge": str(purge).lower()}
        self._require(Call("delete", _place(job), _job_path(job), "submit-job", query=query), _Accepted)

    def promote(self, job: Address, deployment_id: str) -> None:
        body = {"DeploymentID": deployment_id, "All": True}
        self._require(Call("post", _place(job), f"deployment/promote/{deployment_id}", "submit-job", body), _Accepted)

    def fail(self, job: Address, deployment_id: str) -> None:
        self._require(Call("post", _place(job), f"deployment/fail/{deployment_id}", "submit-job"), _Accepted)

    def check_results(self, job: Address, allocation_id: str) -> list[CheckResult]:
        path = f"client/allocation/{allocation_id}/checks"
        call = Call("get", _place(job), path, "read-job", is_repeatable=False, is_indexed=False)
        return list(self._require(call, dict[str, CheckResult]).values())

    def stderr_tail(self, job: Address, allocation_id: str, task: str) -> str:
        query = {"task": task, "type": "stderr", "origin": "end", "offset": 4000, "plain": "true"}
        path = f"client/fs/logs/{allocation_id}"
        call = Call("get", _place(job), path, "read-logs", query=query, is_repeatable=False, is_indexed=False)
        return self.api.send(call).content.decode(errors="replace")

    def variable(self, place: Place, path: str) -> Variable | None:
        if place.namespace in self.future_namespaces:
            return None
        reply = self.api.send(Call("get", place, f"var/{quote(path)}", _on_variables("read", path)))
        if not reply.ok:
            return None
        stored = self._read(reply, _StoredVariable)
        return Variable(stored.items, stored.modify_index, _age_seconds(stored, reply))

    def variable_paths(self, place: Place, prefix: str) -> list[str]:
        """Empty, not an error, where the token may not list."""
        call = Call("get", place, "vars", _on_variables("list", prefix), query={"prefix": prefix})
        return [stored.path for stored in self._require(call, list[_StoredVariable])]

    def put_variable(self, place: Place, path: str, items: Mapping[str, str], index: int) -> int:
        """Compare and set; index 0 creates. Returns the new index."""
        call = Call("put", place, f"var/{path}", _on_variables("write", path), {"Items": items}, {"cas": index})
        reply = self.api.send(call)
        stored = self._read(reply, _StoredVariable)
        # A repeat conflicts with our own first try, if that one landed unseen.
        if reply.status_code == 409 and stored.items != items:
            raise Conflict
        return stored.modify_index

    def delete_variable(self, place: Place, path: str, index: int) -> None:
        """Leaves a variable that has changed since."""
        self.api.send(Call("delete", place, f"var/{path}", _on_variables("destroy", path), query={"cas": index}))

    def log_in(self, auth_method: str, jwt: str) -> str:
        body = {"AuthMethodName": auth_method, "LoginToken": jwt}
        place = Place(None if self._region == DEFAULT_REGION else self._region)
        try:
            return self._require(Call("post", place, "acl/login", body=body, is_indexed=False), _Token).secret_id
        except ClusterError as error:
            if not error.is_refusal:
                raise
            hint = f"Check the auth method `{auth_method}`: its issuer, its audience and its binding rules."
            problem = Problem("forbidden", f"the log-in failed. {error.problem.message}", hint)
            raise ClusterError(problem, is_refusal=True) from None

    def _ask(self, call: Call, kind: type[T]) -> T | None:
        """None where Nomad says that there is no such thing."""
        reply = self.api.send(call)
        return self._read(reply, kind) if reply.ok else None

    def _require(self, call: Call, kind: type[T]) -> T:
        return self._read(self.api.send(call), kind)

    def _read(self, reply: requests.Response, kind: type[T]) -> T:
        try:
            return view.read(self.api.json_of(reply), kind)
        except ValueError:
            raise self.api.not_nomad(reply) from None

    def _as_job(self, reply: requests.Response, data: JobData) -> NomadJob:
        try:
            job = NomadJob.of(data)
        except ValueError:
            raise self.api.not_nomad(reply) from None
        return msgspec.structs.replace(job, data=edits.without_repeats(data))


def _age_seconds(stored: _StoredVariable, reply: requests.Response) -> float:
    try:
        now = parsedate_to_datetime(reply.headers["Date"]).timestamp()
    except (KeyError, ValueError):
        return 0
    return now - stored.modify_time / 1e9


def _further_rights(job: NomadJob, *, policy_override: bool) -> list[str]:
    """What registering this job takes, beyond the right to submit jobs."""
    rights = []
    for volume in (volume for group in job.groups for volume in group.volumes.values()):
        if volume.type == "csi":
            rights.append("csi-mount-volume and a `plugin` policy of read, for its CSI volumes")
        else:
            access = "mount-readonly" if volume.read_only else "mount-readwrite"
            rights.append(f"{access} on the host volume `{volume.source}`")
    if any(task.csi_plugin is not None for task in job.tasks):
        rights.append("csi-register-plugin, for its `csi_plugin` block")
    if policy_override:
        rights.append(_FOR_OVERRIDE)
    return list(dict.fromkeys(rights))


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
