"""Whether a rollback still holds a job."""

import contextlib
from dataclasses import replace
from typing import Literal

from nomad_ci.core.problems import Failure
from nomad_ci.ledger.entry import Entry, Record
from nomad_ci.ledger.holds import Pin
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.world import World
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.target import make_target

Verdict = Literal[
    "holds",
    "stays",  # this change is not what was rolled back, but a later one may be
    "ends",
]


def verdict(world: World, pin: Pin, rendered: Rendered, facts: JobFacts) -> Verdict:
    """It holds until someone changes what the job renders to, after the rollback."""
    target, entry, baseline = rendered.target, facts.entry, world.baseline
    if pin.covers(facts.wanted) or brings_values_back(world, pin, rendered):
        return "holds"
    if not entry:
        return "ends"
    if target.is_kept_at_its_commit:
        is_as_head = _is_as_head_has_it(world, rendered)
        return "ends" if is_as_head and target.has_new_values else "stays"
    if _has_new_values(pin, rendered, facts, entry) or not is_as_git_had_it(world, pin, rendered, facts):
        return "ends"
    # Where git has what is running, only values were rolled back.
    return "stays" if baseline.is_unchanged_since(entry.standing.commit, rendered, entry) else "holds"


def is_as_git_had_it(world: World, pin: Pin, rendered: Rendered, facts: JobFacts) -> bool:
    """What was in git at the moment of the rollback is no fix, whether or not it had been deployed."""
    target, entry = rendered.target, facts.entry
    with contextlib.suppress(Failure):  # this needs no earlier commit, which a force push may have dropped
        runtime = replace(world.run.runtime, overrides=())
        with_old_values = make_target(target.snapshot, target.job, runtime, entry, pin.release.vars)
        if pin.covers(Record(fingerprint=with_old_values.fingerprint, supplied=facts.wanted.supplied)):
            return True
    then = world.ancestry.as_of(pin.time, (pin.head, pin.release.commit)) or pin.head
    commits = dict.fromkeys(filter(None, (then, pin.release.commit)))
    return any(world.baseline.is_unchanged_since(commit, rendered, entry) for commit in commits)


def brings_values_back(world: World, pin: Pin, rendered: Rendered) -> bool:
    """Whether --from would take along the very values that were rolled back, which nobody has asked for again."""
    target = rendered.target
    if not world.run.source or not pin.to or not target.has_new_values:
        return False
    undone = {name: text for name, text in pin.release.vars.items() if pin.to.release.vars.get(name) != text}
    return bool(undone) and undone.items() <= target.release.vars.items()


def _has_new_values(pin: Pin, rendered: Rendered, facts: JobFacts, entry: Entry) -> bool:
    wanted, standing = facts.wanted.release, entry.standing.release
    # Those that --vars-only left waiting were not asked for along with what git has.
    is_asked_for = rendered.target.has_new_values or (entry.waiting and entry.waiting.commit != standing.commit)
    if is_asked_for and wanted.vars not in (standing.vars, pin.release.vars):
        return True
    if pin.release.environment and not rendered.target.absent and wanted.environment != pin.release.environment:
        return True
    may_be_a_secrets_fault = not pin.fingerprint
    return may_be_a_secrets_fault and facts.wanted.supplied != entry.latest.supplied


def _is_as_head_has_it(world: World, rendered: Rendered) -> bool:
    target, lock = rendered.target, world.run.head.lock
    job = lock.job(world.run.env, target.key)
    return job is not None and lock.inputs(job) == target.snapshot.lock.inputs(target.job)
