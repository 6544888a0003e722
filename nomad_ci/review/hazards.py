"""What could hurt: the warnings of a plan."""

import posixpath
import re
from collections.abc import Iterator

from nomad_ci.address import Address
from nomad_ci.config.settings import JobOptions
from nomad_ci.nomad import fields, specs
from nomad_ci.nomad.api import Cluster, ClusterError, Data, Place, tidy_message
from nomad_ci.nomad.binary import JobData
from nomad_ci.problems import Problem, count_of, some_of, warning

_NOMAD_VAR = re.compile(r'\bnomadVar\s+"([\w~/-]+)(?:@([\w-]+))?"')
_MISSING_VOLUME = re.compile(r"missing compatible host volumes|missing CSI Volume")

ONE_SHOT = warning("one-shot", "this runs the job once, as soon as it deploys", "Make sure that it is safe to run.")
STOP = warning("stop", "this stops the job", "To leave it running, keep its jobspec and exclude it in nomad-ci.toml.")


def placement_reason(metrics: Data) -> str:
    reasons = [
        f"{name} is exhausted on {count_of(nodes, 'node')}"
        for name, nodes in (metrics.get("DimensionExhausted") or {}).items()
    ]
    for kind in ("ConstraintFiltered", "ClassFiltered"):
        reasons += [
            f"`{name}` rules out {count_of(nodes, 'node')}" for name, nodes in (metrics.get(kind) or {}).items()
        ]
    reasons += [f"the quota on {name} is used up" for name in metrics.get("QuotaExhausted") or ()]
    return ", ".join(reasons) or "no node is ready in its datacenters and node pool"


def from_plan(plan: Data, job: JobData) -> Iterator[Problem]:
    updates = (plan.get("Annotations") or {}).get("DesiredTGUpdates") or {}
    for name, metrics in (plan.get("FailedTGAllocs") or {}).items():
        reason = placement_reason(metrics)
        if _MISSING_VOLUME.search(reason):
            volumes = [
                volume
                for group in specs.groups(job)
                if group["Name"] == name
                for volume in (group.get("Volumes") or {}).values()
            ]
            sources = " or ".join(f"`{volume['Source']}`" for volume in volumes)
            yield warning(
                "missing-volume",
                f"group `{name}` cannot be placed: no node has the volume {sources}",
                "Create it first.",
            )
        # A system job is meant to skip the nodes that its constraints rule out.
        elif (
            not specs.shape_of(job).startswith("sys")
            or metrics.get("NodesExhausted")
            or not any(updates.get(name, {}).values())
        ):
            yield warning(
                "placement", f"group `{name}` cannot be placed: {reason}", "Add capacity, or change what it asks for."
            )
    if preempted := (plan.get("Annotations") or {}).get("PreemptedAllocs"):
        victims = some_of(sorted({f"`{allocation['JobID']}`" for allocation in preempted}))
        message = f"placing the job evicts {count_of(len(preempted), 'allocation')} of {victims}"
        yield warning("preemption", message, "Add capacity, or lower its priority.")
    if plan.get("Warnings"):
        yield warning(
            "nomad-warning", f"Nomad warns: {tidy_message(plan['Warnings'])}", "The job is accepted all the same."
        )


def long_deadlines(job: JobData, options: JobOptions) -> Iterator[Problem]:
    updates = [block.get("Update") or {} for block in (job, *specs.groups(job))]
    deadlines = [
        (update.get(name) or 0, name) for update in updates for name in ("HealthyDeadline", "ProgressDeadline")
    ]
    over = [(length, name) for length, name in deadlines if length > options.timeout_seconds * 1e9]
    if over and not options.detach:
        length, name = min(over, key=lambda item: (item[1], -item[0]))
        message = (
            f"`{fields.jobspec_name(name)}` is {fields.duration(length)}, but a deploy waits only {options.timeout}"
        )
        yield warning(
            "long-deadline", message, "Raise the job's `timeout`, or a slow rollout is reported as timed out."
        )


def overwritten_edits(names: list[str]) -> Problem:
    what = f": {some_of(f'`{name}`' for name in names)}" if names else ""
    message = f"this overwrites changes that were made in the cluster{what}"
    return warning("drift", message, "To keep them, put them in the jobspec.")


def missing_variables(cluster: Cluster, address: Address, shown: JobData) -> Iterator[Problem]:
    """A task whose template reads a variable that does not exist waits for it for ever."""
    texts = [
        template.get("EmbeddedTmpl") or "" for _, task in specs.tasks(shown) for template in task.get("Templates") or ()
    ]
    read = {
        found.groups()
        for text in texts
        for found in _NOMAD_VAR.finditer(text)
        if f'nomadVarExists "{found[1]}' not in text
    }
    for path, namespace in sorted(read, key=str):
        if "nomad-ci-hidden" in path:
            continue
        try:
            if not _variable_exists(cluster, Place(address.region, namespace or address.namespace), path):
                yield warning(
                    "missing-variable",
                    f"a template reads the variable `{path}`, which does not exist",
                    "Create it first.",
                )
        except ClusterError as error:
            if not error.is_refusal:
                raise
            hint = 'Grant the planning token "list" on that path; it need not read it.'
            yield warning("not-checked", f"the token cannot see whether the variable `{path}` exists", hint)


def _variable_exists(cluster: Cluster, place: Place, path: str) -> bool:
    """Listing needs less than reading, but a list that is refused just looks empty."""
    nearby = cluster.variable_paths(place, posixpath.dirname(path) or path)
    return path in nearby or (not nearby and cluster.variable(place, path) is not None)
