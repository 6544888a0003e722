"""What a resource's change leaves undone, or undoes."""

from collections.abc import Iterable, Iterator

from nomad_ci.core.address import NOUNS, VOLUME_KINDS, display_name
from nomad_ci.core.problems import Problem, some_of, warning
from nomad_ci.plan.model import Change
from nomad_ci.plan.resources.decide import ResourceFacts
from nomad_ci.resources import acl_rules


def with_kept_copy(words: str, facts: ResourceFacts) -> str:
    """What is said of a write, and of the copy that comes with one which takes a policy from a job."""
    if job := facts.outgoing_job:
        return f"{words}; {job.name} keeps a copy until it is replaced"
    return words


def of(change: Change[ResourceFacts]) -> Iterator[Problem]:
    facts, target = change.facts, change.facts.target
    if facts.is_replaced:
        message = "this is not the volume that was deployed, but another of its name, which now counts as ours"
        yield warning("drift", message, "Check that it has the data.")
    if target.binds_a_stranger and change.action in ("submit", "adopt"):
        job = display_name(target.resource.namespace or "", target.resource.job)
        message = f"it is bound to the job `{job}`, which this environment does not have"
        yield warning("unused-config", message, "Check its `job` and `namespace` in nomad-ci.toml.")
    if change.action == "submit" and target.address.kind == "acl_policy":
        for name in acl_rules.unknown_capabilities(target.spec.data["Rules"]):
            message = f"the policy grants `{name}`, and Nomad refuses a capability that it does not know"
            yield warning("invalid-resource", message, "Check its name, unless it is new in your version of Nomad.")
    if change.action == "adopt":
        yield from _of_adoption(change.decision.settings, facts)
    elif change.action == "submit" and facts.exists:
        yield from _of_update(change.decision.settings, facts)
    elif change.action == "submit" and facts.has_existed and target.address.kind in VOLUME_KINDS:
        yield warning("missing-volume", "the volume was missing, and is made anew", "Restore any data that it had.")


def _of_adoption(settings: tuple[str, ...], facts: ResourceFacts) -> Iterator[Problem]:
    target = facts.target
    noun, repair = NOUNS[target.address.kind], target.commands.line("deploy", "--repair")
    if settings:
        message = f"the {noun} is adopted as it is, and differs from its spec in {_listed(settings)}"
        yield warning("drift", message, f"Correct the spec, or apply it with {repair}.")
    if target.secrets:
        message = f"Nomad does not show {_listed(target.secrets)}, so the {noun} may have other values than its spec"
        yield warning("not-checked", message, f"To send them, run {repair}.")


def _of_update(settings: tuple[str, ...], facts: ResourceFacts) -> Iterator[Problem]:
    if overwritten := [label for label in facts.live_edits if label in settings]:
        message = f"this overwrites what the cluster has for {_listed(overwritten)}, which is not from git"
        yield warning("drift", message, "To keep that, put it in the spec.")
    if caveat := facts.target.driver.write(facts.target.spec, facts.live).caveat:
        yield warning("no-effect", caveat, "Make that change by hand, on its node.")


def _listed(labels: Iterable[str]) -> str:
    return some_of(f"`{label}`" for label in labels)
