"""Digests of rendered jobs, and the kinds of job that behave differently."""

from collections.abc import Iterator

from nomad_ci.digests import digest
from nomad_ci.nomad.api import Data
from nomad_ci.nomad.binary import JobData
from nomad_ci.nomad.fields import flatten


def spec_digest(job: JobData, binary_version: str) -> str:
    """Exact for one version of the binary, with a looser part that holds across versions."""
    placed = job | {"Region": None, "Namespace": None}  # these are its address, not its spec
    loose, exact = (sorted(flatten(placed, keeps_zeros=keeps).items()) for keeps in (False, True))
    return f"{digest(loose, 20)}:{binary_version}:{digest(exact, 12)}"


def is_same_spec(first: str, second: str) -> bool:
    if not first or not second:
        return False
    is_same_binary = first.split(":")[1:2] == second.split(":")[1:2]
    return first == second if is_same_binary else revision_of(first) == revision_of(second)


def revision_of(spec: str) -> str:
    return spec.partition(":")[0]


def shape_of(job: JobData) -> str:
    """What Nomad refuses to change in an existing job."""
    words = ["periodic"] * (job.get("Periodic") is not None) + ["parameterized"] * (
        job.get("ParameterizedJob") is not None
    )
    return " ".join([*words, job.get("Type") or "service"])


def is_one_shot(shape: str) -> bool:
    return shape in ("batch", "sysbatch")


def is_template(shape: str) -> bool:
    """A periodic or parameterized job runs nothing itself; its children do."""
    return " " in shape


def groups(job: JobData) -> list[Data]:
    return job.get("TaskGroups") or []


def tasks(job: JobData) -> Iterator[tuple[Data, Data]]:
    return ((group, task) for group in groups(job) for task in group.get("Tasks") or ())
