"""A cluster in memory, in place of `nomad_ci.nomad.cluster.Cluster`, for tests that need thousands of deploys.

It has one region, namespace and node, and each job has one task. All is kept as Nomad's JSON and read through the real
views. Nothing happens in it by itself: a run ends at once, or while `is_slow`, at the next `finish_runs`.
"""

import contextlib
from dataclasses import dataclass, field

from nomad_ci.core.problems import Problem
from nomad_ci.nomad import edits, view
from nomad_ci.nomad.allocation import Allocation
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.cluster import Cluster, Conflict, Overtaken, Submission, Variable
from nomad_ci.nomad.job import NomadJob
from nomad_ci.nomad.rollout import Deployment, Evaluation
from nomad_ci.nomad.scheduling import DryRun

FAILING_COMMAND = "/bin/false"


class Crash(BaseException):
    """The process that was using the cluster has died."""


@dataclass
class Cut:
    """A crash, just before or after a write of some kind, once `skipped` of that kind have gone through."""

    kind: str  # variable, register, launch, stop or promote
    skipped: int
    is_after: bool


@dataclass
class Event:
    """Something that the cluster did. The log of these outlasts garbage collection."""

    kind: str  # register, launch, stop or revert
    job_id: str
    data: dict
    outcome: str = "running"  # then succeeded, failed or cancelled


@dataclass
class StoredJob:
    versions: list = field(default_factory=list)  # oldest first
    sources: dict = field(default_factory=dict)  # by version
    allocations: list = field(default_factory=list)
    deployments: list = field(default_factory=list)
    launches: int = 0
    run: Event | None = None  # what started its last allocation

    @property
    def data(self):
        return self.versions[-1]

    @property
    def is_busy(self):
        """Whether a rollout or a run has yet to end."""
        return self.run is not None and self.run.outcome == "running"


class MemoryCluster:
    region = "global"
    regions = (region,)

    def __init__(self, namespace="default"):
        self.namespace, self.future_namespaces = namespace, set()
        self.jobs, self.variables, self.log = {}, {}, []
        self.index = self._last_job_change = 1
        self.heal()

    def for_one_environment(self):
        return self

    # Faults

    def heal(self):
        self.is_slow, self.unreachable, self.cut, self._has_crashed = False, None, None, False

    @contextlib.contextmanager
    def _writing(self, kind):
        cut = self.cut if self.cut and self.cut.kind == kind else None
        is_struck = cut is not None and cut.skipped == 0
        if cut:
            cut.skipped -= 1
        if self._has_crashed or (is_struck and not cut.is_after):
            self._crash()
        self.index += 1
        yield
        if is_struck:
            self._crash()

    def _crash(self):
        self._has_crashed = True
        raise Crash

    def _find(self, address):
        if address.id == self.unreachable:
            raise ClusterError(Problem("unreachable", "no answer", "Try again."), is_refusal=False)
        return self.jobs.get(address.id) or StoredJob()

    # What nomad-ci reads

    is_down = Cluster.is_down

    def outage_of(self, region):
        return None

    def job(self, address):
        stored = self._find(address)
        return NomadJob.of(dict(stored.data)) if stored.versions else None

    def versions(self, address):
        return [NomadJob.of(dict(data)) for data in reversed(self._find(address).versions)]

    def submission(self, address, version):
        return self._find(address).sources.get(version, Submission())

    def allocations(self, address):
        return view.read(self._find(address).allocations, list[Allocation])

    def deployments(self, address):
        return view.read(self._find(address).deployments, list[Deployment])

    def evaluations(self, address):
        versions = self._find(address).versions
        done = [{"Status": "complete", "JobID": address.id, "ModifyIndex": data["JobModifyIndex"]} for data in versions]
        return view.read(done, list[Evaluation])

    def evaluation(self, address, evaluation_id):
        return Evaluation("complete", job_id=evaluation_id)

    def latest_child(self, address):
        return next((job_id for job_id in reversed(self.jobs) if job_id.startswith(f"{address.id}/periodic-")), None)

    def unfinished_children(self, address):
        return []

    def count_launches(self, address):
        return self._find(address).launches

    def last_job_change(self, absent):
        return self._last_job_change

    def stderr_tail(self, address, allocation_id, task):
        return "it went wrong\n"

    def dry_run(self, address, data, *, policy_override):
        stored = self._find(address)
        if not stored.versions or stored.data["Stop"]:
            diff, step = "Added", "Place"
        elif _is_same(data, stored.data):
            diff, step = "None", "Ignore"
        else:
            diff, step = "Edited", "DestructiveUpdate"
        steps = {_group(data)["Name"]: {step: 1}}
        return view.read({"Diff": {"Type": diff}, "Annotations": {"DesiredTGUpdates": steps}}, DryRun)

    def variable(self, place, path):
        return self.variables.get(path)

    def variable_paths(self, place, prefix):
        return [path for path in self.variables if path.startswith(prefix)]

    # What nomad-ci writes

    def put_variable(self, place, path, items, index):
        with self._writing("variable"):
            if index != (self.variables[path].index if path in self.variables else 0):
                raise Conflict
            # So old that the lease of a run which crashed has lapsed.
            self.variables[path] = Variable(dict(items), self.index, age_seconds=86_400)
        return self.variables[path].index

    def delete_variable(self, place, path, index):
        with self._writing("variable"):
            if path in self.variables and self.variables[path].index == index:
                del self.variables[path]

    def register(self, address, data, index, source, *, policy_override):
        stored = self._find(address)
        with self._writing("register"):
            if index != (stored.data["JobModifyIndex"] if stored.versions else 0):
                raise Overtaken(Problem("nomad-refused", "Enforcing job modify index", ""), is_refusal=True)
            self.run(data, source)

    def launch(self, address):
        parent = self._find(address)
        with self._writing("launch"):
            if not parent.versions or parent.data["Stop"]:
                raise ClusterError(Problem("nomad-refused", "can't force run non-tracked job", ""), is_refusal=True)
            parent.launches += 1
            child = {"ID": f"{address.id}/periodic-{self.index}", "ParentID": address.id, "Periodic": None}
            self._start(self._add_version(parent.data | child), Event("launch", address.id, parent.data))
        return child["ID"]

    def stop(self, address, *, purge=False):
        stored = self._find(address)
        with self._writing("stop"):
            self._end_run(stored)
            self._add_version(stored.data, Stop=True, Status="dead")
            self.log.append(Event("stop", address.id, stored.data, "succeeded"))
            if purge:
                del self.jobs[address.id]

    def promote(self, address, deployment_id):
        stored = self._find(address)
        with self._writing("promote"):
            _progress(stored)["Promoted"] = True
            self._finish(stored)

    # What people and Nomad itself do

    def run(self, data, source=None):
        """As `nomad job run`, which ignores a job that it already has."""
        data = data | {"Region": self.region, "Namespace": self.namespace}
        stored = self.jobs.get(data["ID"])
        if stored and not stored.data["Stop"] and _is_same(data, stored.data):
            return
        stored, event = self._add_version(data), Event("register", data["ID"], data)
        if source:
            stored.sources[stored.data["Version"]] = source
        if data.get("Periodic"):
            event.outcome = "succeeded"
            self.log.append(event)
        else:
            self._start(stored, event)

    def finish_runs(self):
        for stored in self.jobs.values():
            if stored.is_busy:
                self._finish(stored)

    def collect_garbage(self):
        for job_id, stored in list(self.jobs.items()):
            if stored.data["Status"] == "dead":
                self._touch(stored)
                del self.jobs[job_id]

    def _touch(self, stored, **fields):
        self.index += 1
        self._last_job_change = self.index
        stored.data.update(fields, ModifyIndex=self.index)

    def _add_version(self, data, **fields):
        stored = self.jobs.setdefault(data["ID"], StoredJob())
        self.index += 1
        created = stored.data["CreateIndex"] if stored.versions else self.index
        indexes = {"Version": len(stored.versions), "CreateIndex": created, "JobModifyIndex": self.index}
        stored.versions.append(data | indexes | {"Stop": False, "Stable": False, "Status": "running"})
        self._touch(stored, **fields)
        return stored

    def _start(self, stored, event):
        self._end_run(stored)
        self.log.append(event)
        stored.run = event
        data, group = stored.data, _group(stored.data)
        common = {"JobID": data["ID"], "JobVersion": data["Version"], "CreateIndex": self.index}
        task = {"State": "running", "Failed": False, "Restarts": 0, "Events": [{"Type": "Started"}]}
        allocation = {
            "ID": f"allocation-{self.index}",
            "Name": f"{data['ID']}.{group['Name']}[0]",
            "NodeID": "node-1",
            "JobType": data["Type"],
            "TaskGroup": group["Name"],
            "DesiredStatus": "run",
            "ClientStatus": "running",
            "ClientDescription": "Tasks are running",
            "TaskStates": {group["Tasks"][0]["Name"]: task},
        }
        stored.allocations.append(common | allocation)
        if data["Type"] == "service":
            is_an_update = len(stored.versions) > 1 and not stored.versions[-2]["Stop"]
            canaries = group["Update"].get("Canary", 0) if is_an_update else 0
            groups = {group["Name"]: {"DesiredTotal": 1, "DesiredCanaries": canaries, "HealthyAllocs": 0}}
            deployment = {"ID": f"deployment-{self.index}", "Status": "running", "TaskGroups": groups}
            stored.deployments.append(common | deployment)
        if not self.is_slow:
            self._finish(stored)

    def _end_run(self, stored):
        """For a job that is stopped or replaced."""
        if stored.is_busy:
            stored.run.outcome = "cancelled"
            if stored.deployments:
                stored.deployments[-1].update(Status="cancelled", StatusDescription="Cancelled due to newer version")
        for allocation in stored.allocations:
            if allocation["ClientStatus"] == "running":
                allocation["DesiredStatus"] = "stop"
                _terminate(allocation, exit_code=130, has_failed=False)

    def _finish(self, stored):
        fails = _group(stored.data)["Tasks"][0]["Config"]["command"] == FAILING_COMMAND
        if stored.data["Type"] == "batch":
            _terminate(stored.allocations[-1], exit_code=int(fails), has_failed=fails)
            stored.run.outcome = "failed" if fails else "succeeded"
            self._touch(stored, Status="dead")
        elif fails:
            self._fail_rollout(stored)
        else:
            progress = _progress(stored)
            progress["HealthyAllocs"] = 1
            stored.allocations[-1]["DeploymentStatus"] = {"Healthy": True}
            if not progress["DesiredCanaries"] or progress.get("Promoted"):
                stored.deployments[-1].update(Status="successful", StatusDescription="Deployment completed")
                stored.run.outcome = "succeeded"
                self._touch(stored, Stable=True)

    def _fail_rollout(self, stored):
        _terminate(stored.allocations[-1], exit_code=1, has_failed=True)
        stored.deployments[-1].update(Status="failed", StatusDescription="Failed due to unhealthy allocations")
        stored.run.outcome = "failed"
        stable = [data for data in stored.versions if data["Stable"]]
        if stable and _group(stored.data)["Update"].get("AutoRevert"):
            self._start(self._add_version(stable[-1]), Event("revert", stored.data["ID"], stable[-1]))


def _group(data):
    return data["TaskGroups"][0]


def _progress(stored):
    return stored.deployments[-1]["TaskGroups"][_group(stored.data)["Name"]]


def _is_same(data, other):
    return edits.without_bookkeeping(data) == edits.without_bookkeeping(other)


def _terminate(allocation, *, exit_code, has_failed):
    if has_failed:
        allocation.update(ClientStatus="failed", ClientDescription="Failed tasks")
    else:
        allocation.update(ClientStatus="complete", ClientDescription="All tasks have completed")
    for task in allocation["TaskStates"].values():
        task.update(State="dead", Failed=has_failed)
        details = {"exit_code": str(exit_code)}
        task["Events"].append(
            {
                "Type": "Terminated",
                "ExitCode": exit_code,
                "Details": details,
                "DisplayMessage": f"Exit Code: {exit_code}",
            }
        )
