"""What a plan expects of a resource's change, and how a resource stands in a status."""

from collections.abc import Iterator
from dataclasses import replace

from nomad_ci.core.address import VOLUME_KINDS
from nomad_ci.core.problems import Problem, Severity, some_of, warning
from nomad_ci.core.results import Effect, FieldDiff, JobReport, Standing, TextDiff
from nomad_ci.plan import holding
from nomad_ci.plan.model import Action, Change, Outcome, Plan
from nomad_ci.plan.resources import values, warnings
from nomad_ci.plan.resources.decide import ResourceFacts
from nomad_ci.plan.resources.targets import take_resources
from nomad_ci.plan.world import World
from nomad_ci.resources.fields import Data
from nomad_ci.resources.protocol import MANAGEMENT

_WITHOUT_WRITING: dict[Action, Effect] = {
    "nothing": Effect("nothing", "no effect; the cluster already has it"),
    "adopt": Effect("adopted", "adopted as it is"),
    "follow": Effect("resumes", "waits for it to be ready"),
    "hold": Effect("held", "held"),
    "fail": Effect("fails", "fails"),
}


def predict(world: World, plan: Plan, change: Change[ResourceFacts]) -> Outcome:
    outcome = Outcome.of_waiting(change) if change.waits else Outcome("deployed")
    if change.action != "fail":
        fields, diffs = _differences(world, change)
        outcome = replace(outcome, fields=fields, diffs=diffs)
        outcome = outcome.with_problems(*warnings.of(change))
    if change.action == "submit":
        outcome = outcome.with_problems(*_caveats(world, plan, change.facts))
    return replace(outcome, effect=_effect(change), problems=values.scrubbed(change.facts.target, outcome.problems))


def _effect(change: Change[ResourceFacts]) -> Effect:
    facts, target = change.facts, change.facts.target
    if change.action != "submit":
        return _WITHOUT_WRITING[change.action]
    if facts.exists:
        return Effect("in_place", warnings.with_kept_copy("is updated in place", facts))
    words = "is registered" if target.driver.write(target.spec, None).registers else "is created"
    if not facts.is_seen:
        words += ", or adopted if it exists"
    return Effect("creates", words)


def _differences(world: World, change: Change[ResourceFacts]) -> tuple[tuple[FieldDiff, ...], tuple[TextDiff, ...]]:
    facts, target, settings = change.facts, change.facts.target, change.decision.settings
    if not facts.exists and (change.action == "submit" or not facts.has_existed):
        return values.outline(target)
    if not settings:
        return (), ()
    if not facts.live:
        return values.differences(target, _as_git_had_it(world, facts), settings, ())
    not_from_git = facts.live_edits if facts.has_existed else settings
    return values.differences(target, facts.live.data, settings, not_from_git)


def _as_git_had_it(world: World, facts: ResourceFacts) -> Data:
    """That stands for what the plan cannot read. It is empty if git no longer has it."""
    run, base, address = world.run, world.baseline.base, facts.target.address
    deployed = facts.entry.deployed if facts.entry else None
    old = base.resources.get(address) if base else None
    is_deployed = old is not None and deployed is not None and old.record.fingerprint == deployed.fingerprint
    if deployed and not is_deployed and run.workspace.repository.obtain(deployed.commit):
        snapshot = run.workspace.earlier(deployed.commit, run.head)
        old = take_resources(snapshot, run.env, run.runtime, {}).get(address) or old
    return old.spec.data if old else {}


def _caveats(world: World, plan: Plan, facts: ResourceFacts) -> Iterator[Problem]:
    """For a resource that is to be written."""
    target = facts.target
    if not facts.exists and target.address.kind in VOLUME_KINDS:
        # A volume that is made as another is released may be meant as the same one.
        released = [change.address.name for change in plan.removals if change.address.kind in VOLUME_KINDS]
        if released:
            message = f"this is a new volume, without the data of the {some_of(released)} that the change lets go of"
            yield warning("missing-volume", message, "To keep a volume's data, keep its name and namespace.")
    needs = target.driver.write(target.spec, facts.live).needs
    if needs == MANAGEMENT and world.lacks_management(target.address):
        unseen = ", so the plan could not read what the cluster has" if facts.read_denied else ""
        message = f"deploying it takes a management token, and this plan's is not one{unseen}"
        yield warning("not-checked", message, "Make sure that the deploy has one, or it fails with what needs it.")
    elif facts.read_denied:
        message = f"the plan could not read what the cluster has: {facts.read_denied.message}"
        yield warning("not-checked", message, f"{facts.read_denied.hint} The deploy needs {needs}.")


def status_row(world: World, change: Change[ResourceFacts], on_drift: Severity) -> JobReport:
    target, standing = change.facts.target, _standing(world, change.facts)
    problems = _status_problems(change, standing, on_drift, is_strict=world.run.options.strict)
    return replace(target.report(), standing=standing).with_problems(*values.scrubbed(target, problems))


def _standing(world: World, facts: ResourceFacts) -> Standing:
    target, entry, live = facts.target, facts.entry, facts.live
    standing = Standing(
        entry.latest.commit if entry else None,
        "unknown",
        None,
        pending=bool(target.resource.problems) or facts.is_edited,
        last_state=entry.state if entry else None,
        fingerprint=entry.latest.fingerprint if entry else None,
        paused=holding.as_shown(world.holds.pause_of(target.address, target.key)),
    )
    if not facts.is_seen:
        return standing
    if not live:
        return standing._replace(health="missing", drift="is missing" if facts.has_existed else None)
    standing = standing._replace(health=live.health)
    if entry and entry.deployed:
        standing = standing._replace(serving_commit=entry.deployed.commit)
    if facts.is_replaced:
        return standing._replace(drift="was replaced by another of its name")
    if entry and (labels := facts.live_edits):
        words = "differed from its spec when it was adopted" if entry.latest.differed_at_adoption else "was edited"
        fields = values.drifted(facts, labels) if world.run.named else ()
        standing = standing._replace(drift=f"{words}: {some_of(labels)}", drifted=fields)
    return standing


def _status_problems(
    change: Change[ResourceFacts], standing: Standing, on_drift: Severity, *, is_strict: bool
) -> Iterator[Problem]:
    facts, noun, commands = change.facts, change.noun, change.commands
    if change.action == "fail":
        yield from change.decision.problems
        return
    if change.decision.is_shared and facts.rival:
        commands = commands._replace(env=facts.rival.env)
    if standing.drift:
        hint = f"Put the change in the spec, or undo it with {commands.line('deploy', '--repair')}."
        if standing.health == "missing":
            hint = f"Restore it, or make it again, without any data, with {commands.line('deploy', '--repair')}."
        elif facts.is_replaced:
            hint = f"Check that it has the data, and accept it with {commands.line('deploy')}."
        yield Problem("drift", f"the {noun} {standing.drift}", hint, severity=on_drift)
    if facts.read_denied:
        message = f"its health and drift cannot be told: {facts.read_denied.message}"
        yield Problem("not-checked", message, facts.read_denied.hint, severity="error" if is_strict else "warning")
    elif is_strict and standing.pending:
        hint = f"{commands.line('plan')} says what is in the way."
        yield Problem("strict", f"the {noun} is not deployed as this commit has it", hint)
    elif is_strict and standing.health not in ("ready", "missing"):
        yield Problem("strict", f"the {noun} is {standing.health}", "Check its node and its plugin.")
