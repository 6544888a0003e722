"""`policy`: the least ACL policy with which a token can plan, or deploy."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator

from nomad_ci.commands import names, runs, values
from nomad_ci.core import order
from nomad_ci.core.address import DEFAULT_NAMESPACE, NOUNS
from nomad_ci.core.options import Options
from nomad_ci.core.problems import Failure, Problem, some_of, warning
from nomad_ci.core.results import Report
from nomad_ci.ledger import claims
from nomad_ci.ledger.owner import Owner
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.binary import Binary
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan.inventory import Inventory, take_inventory
from nomad_ci.plan.resources.targets import ResourceTarget
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.target import JobTarget

_PLAN_JOB_SINCE = (1, 11, 2)


class _Policy:
    """The rights that one role needs, gathered rule by rule. A rule is a block's kind and its label."""

    def __init__(self, *, deploys: bool, has_plan_job: bool) -> None:
        self._deploys = deploys
        self._on_jobs = ["read-job", "plan-job" if has_plan_job else "submit-job"]
        self._on_records = ["read"]
        if deploys:
            self._on_jobs, self._on_records = ["read-job", "submit-job", "read-logs"], ["read", "write", "destroy"]
        self._capabilities = defaultdict[tuple[str, str], set[str]](set)
        self._variables = defaultdict[str, dict[str, list[str]]](dict)  # by namespace, and then by path
        self._reads_plugins = False

    def allow_records(self, owner: Owner, namespace: str) -> None:
        for path in (f"{owner.folder}/*", f"{owner.history_folder}/*", owner.holds_path):
            self._variables[namespace][path] = self._on_records

    def allow_job(self, target: JobTarget, job: NomadJob | None) -> None:
        namespace = target.address.namespace
        rights = self._capabilities["namespace", namespace]
        rights.update(self._on_jobs)
        self._variables[namespace][f"{claims.FOLDER}/*"] = self._on_records
        self._variables[namespace]["*"] = ["list"]  # for the check that a task's Variables exist; it shows no values
        if target.options.policy_override:
            rights.add("sentinel-override")
        if not job or not self._deploys:
            return
        for volume in (volume for group in job.groups for volume in group.volumes.values()):
            if volume.type == "csi":
                rights.add("csi-mount-volume")
                self._reads_plugins = True
            else:
                right = "mount-readonly" if volume.read_only else "mount-readwrite"
                self._capabilities["host_volume", _label_for(volume.source)].add(right)
        if any(task.csi_plugin is not None for task in job.tasks):
            rights.add("csi-register-plugin")

    def allow_resource(self, target: ResourceTarget) -> None:
        address = target.address
        self._variables[address.namespace or DEFAULT_NAMESPACE][claims.path_of(address)] = self._on_records
        match address.kind:
            case "namespace":  # any right in it lets a token see it
                self._capabilities["namespace", address.id].add("read-job")
            case "node_pool":
                self._capabilities["node_pool", address.id].update(["read", "write"] if self._deploys else ["read"])
            case "host_volume":
                rights = self._capabilities["namespace", address.namespace]
                rights.add("host-volume-read")
                if self._deploys:
                    registers = target.driver.write(target.spec, None).registers
                    rights.add("host-volume-register" if registers else "host-volume-create")
            case "csi_volume":
                rights = self._capabilities["namespace", address.namespace]
                rights.update(["csi-read-volume", "csi-write-volume"] if self._deploys else ["csi-read-volume"])
                self._reads_plugins |= self._deploys

    def lines(self) -> Iterator[str]:
        for kind, label in sorted({*self._capabilities, *(("namespace", name) for name in self._variables)}):
            yield from ("", f"{kind} {json.dumps(label, ensure_ascii=False)} {{")
            if capabilities := self._capabilities[kind, label]:
                yield f"  capabilities = {json.dumps(sorted(capabilities))}"
            if kind == "namespace" and self._variables[label]:
                yield "  variables {"
                for path, rights in sorted(self._variables[label].items()):
                    yield from (
                        f"    path {json.dumps(path)} {{",
                        f"      capabilities = {json.dumps(rights)}",
                        "    }",
                    )
                yield "  }"
            yield "}"
        if self._reads_plugins:
            yield from ("", "plugin {", '  policy = "read"', "}")


def _label_for(source: str) -> str:
    """The narrowest pattern for a host volume. Nomad refuses a policy whose label has a `_` or a `.`, as names may."""
    if "nomad-ci-hidden" in source:
        return "*"
    return re.sub(r"[^a-zA-Z0-9-]+", "*", source)


def run(options: Options) -> Report:
    with Workspace() as workspace:
        return _policy_for(workspace.working_copy(), options)


def _policy_for(head: Snapshot, options: Options) -> Report:
    envs, binary, runtime = names.environments(head.config, options.env), Binary(), values.make_runtime((), None)
    inventories = {env: take_inventory(head, env, runtime, {}) for env in head.config.envs}
    _require_readable([inventories[env] for env in envs])
    policy = _Policy(deploys=options.role == "deploy", has_plan_job=binary.release >= _PLAN_JOB_SINCE)
    project, problems = runs.project_of(head), list[Problem]()
    for env in envs:
        inventory = inventories[env]
        policy.allow_records(Owner(project, env), head.config.ledger_namespace(env))
        targets = list(inventory.targets.values())
        jobs = order.side_by_side(lambda target: Rendered(target, binary).safe.with_placeholders, targets)
        for target, job in zip(targets, jobs, strict=True):
            policy.allow_job(target, job)
        for resource in inventory.resources.values():
            policy.allow_resource(resource)
        if options.role == "deploy":
            problems += _shortcomings(inventory, [target for target, job in zip(targets, jobs, strict=True) if not job])
    if options.role == "plan" and binary.release < _PLAN_JOB_SINCE:
        message = f"Nomad {binary.version} has no `plan-job`, so a token that can plan can also deploy"
        problems.append(warning("old-nomad", message, "Give pull requests no token, or upgrade the cluster to 1.11.2."))
    if options.role == "deploy" and options.env:
        problems += _shared_namespaces(inventories, options.env)
    heading = f"# To {options.role} {json.dumps(project)}: {', '.join(envs)}. Written by nomad-ci policy."
    return Report("policy", general=tuple(problems), notes=(heading, *policy.lines()), env=options.env)


def _require_readable(inventories: list[Inventory]) -> None:
    """A policy that left a job out would fail only at its deploy."""
    problems = []
    for inventory in inventories:
        problems += [problem for job in inventory.unreadable.values() for problem in job.problems]
        problems += [problem for target in inventory.resources.values() for problem in target.resource.problems]
    if problems:
        raise Failure(*problems)


def _shortcomings(inventory: Inventory, unrendered: list[JobTarget]) -> Iterator[Problem]:
    if unrendered:
        message = f"{some_of(f'`{target.address.id}`' for target in unrendered)} cannot be rendered here"
        yield warning("not-checked", f"{message}, so the policy has no rights for any volumes", "Add those by hand.")
    kinds = {NOUNS[node.kind] for node in inventory.resources if node.kind in ("namespace", "acl_policy")}
    for noun in sorted(kinds):
        message = f"no policy lets a token write a resource of the kind {noun}, and `{inventory.env}` has one"
        yield warning("forbidden", message, "Deploy a change to it with a management token, by its path.")


def _shared_namespaces(inventories: dict[str, Inventory], env: str) -> Iterator[Problem]:
    def namespaces(inventory: Inventory) -> set[str]:
        return {address.namespace for address in inventory.targets}

    for other, inventory in inventories.items():
        if other != env and (shared := namespaces(inventory) & namespaces(inventories[env])):
            message = f"`{other}` has jobs in {some_of(f'`{name}`' for name in sorted(shared))} too"
            hint = (
                "On one cluster this token could change them. Keep each environment's jobs in a `namespace` of its own."
            )
            yield warning("shared-namespace", message, hint)
