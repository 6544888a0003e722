"""A whole deploy of one environment, under its lease: make the plan, record it, and carry out each change."""

import contextlib
import threading
from dataclasses import replace
from typing import Any

from nomad_ci.core import order
from nomad_ci.core.address import Address
from nomad_ci.core.problems import Failure, Problem, failure, warning
from nomad_ci.core.results import FAILURES, Result
from nomad_ci.deploy import resources, waiting
from nomad_ci.deploy.context import Applier, Context, Listener, Progress
from nomad_ci.deploy.jobs import JobApplier, PromotionApplier, PromotionFacts
from nomad_ci.deploy.rollback import Rollback, RollbackApplier, RollbackFacts
from nomad_ci.deploy.stops import StopApplier
from nomad_ci.ledger import claims
from nomad_ci.ledger.entry import Entries
from nomad_ci.ledger.event import event_of
from nomad_ci.ledger.holds import HoldList
from nomad_ci.ledger.lease import Lease
from nomad_ci.ledger.store import Ledger
from nomad_ci.nomad.cluster import Overtaken
from nomad_ci.plan import blockers, strict
from nomad_ci.plan.inventory import take_inventory
from nomad_ci.plan.jobs.comparison import Comparison
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.jobs.removals import RemovalFacts
from nomad_ci.plan.loop import reconcile
from nomad_ci.plan.model import Adoptee, Blocker, Change, Decision, Outcome, Plan
from nomad_ci.plan.planner import make_plan
from nomad_ci.plan.resources.decide import ResourceFacts
from nomad_ci.plan.review import Review
from nomad_ci.plan.run import Run
from nomad_ci.plan.world import ClusterWorld, DeployWorld

_TRIES = 3  # an autoscaler, a person or Nomad's own revert can change a job between our look and our write


def deploy(run: Run, ledger: Ledger, progress: Progress, listener: Listener, review: Review | None = None) -> None:
    """Brings one environment to the run's commit."""
    lease = Lease(ledger, f"commit {run.origin.commit[:7]}", progress.announce)
    with lease.held():
        world = _fresh_world(run, ledger, listener)
        if _is_superseded(world, listener):
            return
        try:
            run.origin.learn_root(ledger.entries.values())
            plan = make_plan(world)
            ledger.migrate()
            _record(world, plan, listener)
            waiting.record_all(world, plan, review)
            deployer = Deployer(world, plan, progress, review)
            deployer.carry_out_all(listener, workers=run.options.max_parallel, fail_fast=run.options.fail_fast)
            listener.on_problems(*resources.remove_kept_copies(world, plan))
            if run.options.strict:
                listener.on_problems(*strict.shortfalls(world, plan, deployer.results))
        except Failure as error:  # what was done before it still belongs in the report
            listener.on_problems(*error.problems)


def promote(run: Run, ledger: Ledger, progress: Progress, listener: Listener) -> None:
    """Promotes the named jobs' canaries."""
    lease = Lease(ledger, f"commit {run.origin.commit[:7]}", progress.announce)
    with lease.held():
        world = _fresh_world(run, ledger, listener)
        ledger.migrate()
        inventory = take_inventory(run.head, run.env, run.runtime, ledger.entries)
        comparison = Comparison(run, inventory, ledger.entries, world.ancestry)
        changes: dict[Address, Change[Any]] = {}
        for key in run.named:
            target = inventory.by_key.get(key)
            if not target:
                listener.on_problems(*inventory.unreadable[key].problems)
                continue
            entry, commands = comparison.entry(target), inventory.commands(target)
            delta, because = comparison.causes(target, comparison.wanted(target))
            fingerprint = entry.latest.fingerprint if entry else ""
            change = Change(target, PromotionFacts(), Decision("resume"), commands, entry, delta, because, fingerprint)
            changes[target.address] = change
        plan = Plan(inventory, changes, dict.fromkeys(changes, ()))
        Deployer(world, plan, progress).carry_out_all(listener, workers=1)


def roll_back(rollback: Rollback, progress: Progress, listener: Listener) -> None:
    """Takes jobs back. Nothing is written until every one is known to have a version to go back to."""
    run, ledger = rollback.run, rollback.ledger
    changes = rollback.changes()
    lease = Lease(ledger, f"a rollback by {run.actor.name}", progress.announce)
    if rollback.rejects or lease.is_taken():  # so that a deploy which is watching the rollout lets go of it
        rollback.fail_rollouts(changes)
    with lease.held(unless=rollback.can_go_beside_a_deploy):
        world = _fresh_world(run, ledger, listener)
        # Where each goes stands, or two people who roll back at once would go back two versions.
        changes = [replace(change, entry=rollback.entry_of(change.address, change.commands)) for change in changes]
        ledger.migrate()
        rollback.hold(changes)
        by_address = {change.address: change for change in changes}
        plan = Plan(rollback.inventory, by_address, dict.fromkeys(by_address, ()), entries=dict(ledger.entries))
        deployer = Deployer(world, plan, progress)
        deployer.carry_out_all(listener, workers=len(changes))
    if not any(result in FAILURES for result in deployer.results.values()):
        ledger.holds.change(lambda holds: holds.with_pins_finished(by_address))


class Deployer:
    """What carries out a plan's changes in the cluster. `results` are those of the changes that have ended."""

    def __init__(self, world: ClusterWorld, plan: Plan, progress: Progress, review: Review | None = None) -> None:
        self._world, self._plan, self._review = world, plan, review
        self.results: dict[Address, Result] = {}
        self._context = Context(world, plan, progress, threading.Event(), self.results)

    @property
    def entries(self) -> Entries:
        return self._world.entries

    def carry_out_all(self, listener: Listener, *, workers: int, fail_fast: bool = False) -> None:
        run, halt = self._world.run, self._context.halt
        reconcile(run, self._plan, self, listener.on_outcome, workers=workers, fail_fast=fail_fast, halt=halt)

    def carry_out(self, planned: Change[Any], blocker: Blocker | None) -> tuple[Change[Any], Outcome]:
        """Looks again, since the plan may be minutes old, and then applies what it finds."""
        applier, change = self._applier_for(planned), planned
        try:
            for _ in range(_TRIES):
                with contextlib.suppress(Overtaken):
                    change = self._decide_again(applier, planned, blocker)
                    outcome = applier.apply(change)
                    break
            else:
                message = f"the {change.noun} kept changing in the cluster during the deploy"
                raise failure("nomad-refused", message, "Run again once it is quiet.")
            if not change.waits and outcome.result != "held":
                outcome = outcome.with_problems(*change.warnings)
        except Failure as error:  # one change's failure is its outcome, but the loss of the lease ends the run
            code = error.problems[0].code
            if code == "lease":
                raise
            outcome = Outcome("timed_out" if code == "timed-out" else "failed", problems=error.problems)
        self.results[change.target.node] = outcome.result
        self._context.progress.finish(change.address.name, outcome.result.replace("_", " "))
        return change, applier.finish(outcome)

    def would_go_ahead(self, planned: Change[Any]) -> bool:
        return self._decide_again(self._applier_for(planned), planned, None).action in ("submit", "resume")

    def _decide_again(self, applier: Applier, planned: Change[Any], blocker: Blocker | None) -> Change[Any]:
        change = applier.look_again(planned, is_blocked=blocker is not None)
        change = blockers.behind(change, blocker, self._world.run)
        if self._review:
            change = self._review.checked(self._world, change)
        return change

    def _applier_for(self, change: Change[Any]) -> Applier:
        match change.facts:
            case JobFacts():
                return JobApplier(self._context, change)
            case PromotionFacts():
                return PromotionApplier(self._context, change)
            case RollbackFacts():
                return RollbackApplier(self._context, change)
            case ResourceFacts():
                return resources.ResourceApplier(self._context, change)
            case RemovalFacts() if change.address.is_resource:
                return resources.ReleaseApplier(self._context)
            case RemovalFacts():
                return StopApplier(self._context, change)
        raise TypeError(f"nothing applies a change with {type(change.facts).__name__}")


def _fresh_world(run: Run, ledger: Ledger, listener: Listener) -> ClusterWorld:
    """The world as it is once the wait for the lease is over."""
    run.origin.load(ledger, run.commands, adopts=run.options.adopt)
    world = DeployWorld(run, ledger)
    listener.on_start(world)
    return world


def _is_superseded(world: ClusterWorld, listener: Listener) -> bool:
    """Whether a later commit has been deployed already."""
    run, header = world.run, world.header
    if run.options.allow_rollback or run.options.vars_only or not header:
        return False
    is_later, deployed = world.ancestry.is_later(header.commit), header.commit[:7]
    if is_later:
        message = f"nothing was deployed: a later commit, {deployed}, already has been"
        go_back = run.commands.line("deploy", *run.named, "--allow-rollback")
        hint = f"Run this from that commit. To go back to this one, run {go_back}."
        is_error = run.asks_for_more or run.options.strict
        listener.on_problems(Problem("old-commit", message, hint, severity="error" if is_error else "warning"))
    elif is_later is None:
        message = f"the last deployed commit, {deployed}, cannot be fetched, so this one is taken to be newer"
        listener.on_problems(warning("old-commit", message, "That is expected after a force push."))
    return bool(is_later)


def _record(world: ClusterWorld, plan: Plan, listener: Listener) -> None:
    """Writes the plan's updates to the ledger."""
    ledger, updates, inventory = world.ledger, plan.ledger_updates, plan.inventory

    def claim(adoptee: Adoptee) -> None:
        commands = inventory.commands(inventory.targets.get(adoptee.entry.address))
        claims.take(ledger.cluster, adoptee.claim, ledger.owner, commands)

    def copy_history(adoptee: Adoptee) -> None:
        if adoptee.former_ledger:
            ledger.history.copy_from(Ledger(ledger.cluster, *adoptee.former_ledger).history, adoptee.entry.address)

    for entry in updates.settled:
        if entry.state in ("deployed", "failed") and not ledger.entries[entry.address].is_in_doubt:
            event = event_of(entry.latest, "deployed" if entry.state == "deployed" else "failed", world.run.actor)
            listener.on_problems(*ledger.history.note(ledger.entries[entry.address], event))
    ledger.record(*updates.settled)
    if updates.holds != HoldList():
        ledger.holds.change(lambda holds: holds.with_all(updates.holds))
    # Once a claim is ours, nothing shows whose the job was. So what comes from another ledger is stored first.
    order.side_by_side(copy_history, updates.adoptees)
    ledger.record(*(adoptee.entry for adoptee in updates.adoptees if adoptee.former_ledger))
    order.side_by_side(claim, updates.adoptees)
    ledger.record(*(adoptee.entry for adoptee in updates.adoptees if not adoptee.former_ledger), *updates.resources)
    listener.on_plan(plan)
    # The commit moves before any job does, so that an older run cannot follow one that was cut short.
    if ledger.header != updates.header:
        ledger.write_header(updates.header)
    ledger.record(*updates.settings)
