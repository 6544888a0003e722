"""The first columns of a resource's row, as a plan and a deploy both have them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from nomad_ci.address import NOUNS, VOLUME_KINDS, display_name
from nomad_ci.lock.diff import changed_inputs
from nomad_ci.plan.model import Provision, Release
from nomad_ci.plan.resources.decide import Situation
from nomad_ci.problems import Problem, some_of, warning
from nomad_ci.results import JobReport


def for_provision(situation: Situation, turn: int) -> JobReport:
    target, entry = situation.target, situation.entry
    row = replace(target.report(), turn=turn)
    if target.resource.problems:
        return replace(row, change="changed", because=(target.path,))
    row = replace(row, fingerprint=target.record.fingerprint)
    if not entry or not entry.deployed:
        return replace(row, change="added", because=(target.path,))
    because = changed_inputs(entry.deployed.inputs, target.record.inputs)
    return replace(row, change="changed" if because else "none", because=because)


def for_release(release: Release, env: str, turn: int) -> JobReport:
    entry = release.entry
    row = JobReport(entry.id, entry.namespace, env, entry.jobspec, kind=entry.kind)
    return replace(row, change="removed", because=(entry.jobspec,), turn=turn)


def with_kept_copy(words: str, situation: Situation) -> str:
    """What is said of a write, and of the copy that comes with one which takes a policy from a job."""
    if job := situation.outgoing_job:
        return f"{words}; {job.name} keeps a copy until it is replaced"
    return words


def warnings(provision: Provision, situation: Situation) -> Iterator[Problem]:
    """What the change leaves undone, or undoes."""
    target = situation.target
    if situation.is_replaced:
        message = "this is not the volume that was deployed, but another of its name, which now counts as ours"
        yield warning("drift", message, "Check that it has the data.")
    if target.binds_a_stranger and (provision.writes or provision.action == "adopt"):
        job = display_name(target.resource.namespace or "", target.resource.job)
        message = f"it is bound to the job `{job}`, which this environment does not have"
        yield warning("unused-config", message, "Check its `job` and `namespace` in nomad-ci.toml.")
    if provision.action == "adopt":
        yield from _of_adoption(provision, situation)
    elif provision.action == "update":
        yield from _of_update(provision, situation)
    elif provision.action == "create" and situation.has_existed and target.address.kind in VOLUME_KINDS:
        yield warning("missing-volume", "the volume was missing, and is made anew", "Restore any data that it had.")


def _of_adoption(provision: Provision, situation: Situation) -> Iterator[Problem]:
    target = situation.target
    noun, repair = NOUNS[target.address.kind], target.commands.line("deploy", "--repair")
    if provision.labels:
        message = f"the {noun} is adopted as it is, and differs from its spec in {_listed(provision.labels)}"
        yield warning("drift", message, f"Correct the spec, or apply it with {repair}.")
    if target.secrets:
        message = f"Nomad does not show {_listed(target.secrets)}, so the {noun} may have other values than its spec"
        yield warning("not-checked", message, f"To send them, run {repair}.")


def _of_update(provision: Provision, situation: Situation) -> Iterator[Problem]:
    if overwritten := [label for label in situation.live_edits if label in provision.labels]:
        message = f"this overwrites what the cluster has for {_listed(overwritten)}, which is not from git"
        yield warning("drift", message, "To keep that, put it in the spec.")
    if caveat := situation.target.driver.write(situation.target.spec, situation.live).caveat:
        yield warning("no-effect", caveat, "Make that change by hand, on its node.")


def _listed(labels: Iterable[str]) -> str:
    return some_of(f"`{label}`" for label in labels)
