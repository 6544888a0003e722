"""A whole deploy of one environment, under its lease."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from nomad_ci import order
from nomad_ci.address import Address
from nomad_ci.deploy import apply, provide, strict
from nomad_ci.deploy.apply import Applier
from nomad_ci.deploy.context import Context, JobContext, outcome_of
from nomad_ci.deploy.progress import Progress
from nomad_ci.deploy.receipt import Receipt
from nomad_ci.deploy.retire import retire
from nomad_ci.deploy.reviewed import Review
from nomad_ci.ledger import claims
from nomad_ci.ledger.lease import Lease
from nomad_ci.ledger.store import Ledger
from nomad_ci.plan import removals, walk
from nomad_ci.plan.ancestry import Ancestry
from nomad_ci.plan.baseline import Baseline
from nomad_ci.plan.comparison import Comparison
from nomad_ci.plan.inventory import Inventory, take_inventory
from nomad_ci.plan.model import Adoptee, Groundwork, Obstacle, Plan, Provision, Removal, Update
from nomad_ci.plan.observe import Observer
from nomad_ci.plan.planner import Planner
from nomad_ci.plan.request import Request
from nomad_ci.problems import Failure, Problem, warning
from nomad_ci.render.renders import Render
from nomad_ci.render.target import Target
from nomad_ci.results import Outcome, Report
from nomad_ci.review import rows
from nomad_ci.review.resources import rows as resource_rows
from nomad_ci.review.resources import values as resource_values


@dataclass(frozen=True)
class Conduct:
    """How a deploy goes about its work."""

    max_parallel: int = 10
    fail_fast: bool = False
    is_strict: bool = False
    review: Review | None = None


class Deployer:
    """One run of `deploy` or `promote`."""

    def __init__(self, request: Request, ledger: Ledger, progress: Progress, conduct: Conduct) -> None:
        self._request, self._ledger, self._conduct = request, ledger, conduct
        self._context = Context(ledger, progress, threading.Event(), request.actor)
        self._receipt = Receipt(request, self._context)
        self._history = Baseline(replace(request, base=None), ledger.entries)  # what each job was made from
        self._turns: dict[Address, int] = {}

    def deploy(self) -> Report:
        with self._lease():
            if not self._is_superseded():
                try:
                    self._deploy()
                except Failure as error:  # what was done before it still belongs in the report
                    self._receipt.problems += error.problems
        return self._receipt.report()

    def promote(self) -> Report:
        request = self._request
        with self._lease():
            self._ledger.migrate()
            inventory = take_inventory(request.head, request.env, request.runtime, self._ledger.entries)
            for key in request.named:
                self._promote(inventory, key)
        return self._receipt.report()

    @contextlib.contextmanager
    def _lease(self) -> Iterator[None]:
        purpose = f"commit {self._request.origin.commit[:7]}"
        with Lease(self._ledger, purpose, self._context.progress.announce):
            self._request.load(self._ledger)
            self._receipt.begin()
            yield

    def _is_superseded(self) -> bool:
        request, header = self._request, self._ledger.header
        if request.switches.allow_rollback or not header:
            return False
        is_later = Ancestry(request, header, fetches=True).is_later(header.commit)
        deployed, problems = header.commit[:7], self._receipt.problems
        if is_later:
            message = f"nothing was deployed: a later commit, {deployed}, already has been"
            go_back = request.commands.line("deploy", *request.named, "--allow-rollback")
            hint = f"Run this from that commit. To go back to this one, run {go_back}."
            is_error = request.asks_for_more or self._conduct.is_strict
            problems.append(Problem("old-commit", message, hint, severity="error" if is_error else "warning"))
        elif is_later is None:
            message = f"the last deployed commit, {deployed}, cannot be fetched, so this one is taken to be newer"
            problems.append(warning("old-commit", message, "That is expected after a force push."))
        return bool(is_later)

    def _deploy(self) -> None:
        ledger = self._ledger
        ledger.migrate()
        self._request.origin.learn_root(ledger.entries.values())
        if review := self._conduct.review:
            # A first deploy covers one merge: the commit that it is for.
            last_deployed = (
                ledger.header.commit if ledger.header and ledger.header.commit else self._request.origin.commit
            )
            self._conduct = replace(self._conduct, review=replace(review, last_deployed=last_deployed))
        planner = Planner(self._request, ledger)
        self._lay(planner.groundwork, planner.inventory)
        # From here on, each look is at the ledger as this run leaves it, not as the plan expected it to be.
        comparison = Comparison(self._request, planner.inventory, ledger.entries, planner.ancestry)
        try:
            self._carry_out(planner, comparison)
        finally:
            self._receipt.warn_of_unproven(ledger.entries, planner.inventory)
        if self._conduct.is_strict:
            self._receipt.problems += strict.shortfalls(comparison, self._receipt.results)
            self._receipt.problems += strict.of_resources(planner.resources, self._request, self._receipt.results)

    def _lay(self, groundwork: Groundwork, inventory: Inventory) -> None:
        ledger = self._ledger

        def claim(adoptee: Adoptee) -> None:
            commands = inventory.commands(inventory.targets.get(adoptee.entry.address))
            claims.take(ledger.cluster, adoptee.claim, ledger.owner, commands)

        recovered = [] if ledger.header else [entry for entry in ledger.entries.values() if entry.is_known]
        ledger.record(*groundwork.settled)
        order.side_by_side(claim, groundwork.adoptees)
        adopted = [adoptee.entry for adoptee in groundwork.adoptees]
        ledger.record(*adopted, *groundwork.resources)
        self._receipt.add_adopted([*recovered, *adopted], inventory)
        # The commit moves before any job does, so that an older run cannot follow one that was cut short.
        if ledger.header != groundwork.header:
            ledger.write_header(groundwork.header)
        ledger.record(*groundwork.settings)

    def _carry_out(self, planner: Planner, comparison: Comparison) -> None:
        plan = planner.plan()
        inventory, entries = comparison.inventory, self._ledger.entries
        workers, halt = self._conduct.max_parallel, self._context.halt
        for item in plan.unreadable:
            if self._request.covers(item.key):
                self._receipt.add_unreadable(inventory.address_of(item.key), item)
        self._turns = walk.turns(plan)
        stops_follow = bool(removals.find(inventory, entries))
        waiting = {removal.address: removal for removal in plan.removals}

        def update(change: Update, obstacle: Obstacle | None) -> Outcome:
            obstacle = obstacle or self._fail_fast_obstacle()
            if not obstacle and change.address in plan.clashes and self._would_go_ahead(comparison, change):
                for holder in plan.clashes[change.address].holders:
                    if removal := waiting.pop(holder, None):
                        self._remove(comparison, removal)
            return self._update(comparison, change, obstacle, plan.warnings[change.address], stops_follow=stops_follow)

        walk.walk(plan, entries, walk.Handlers(update, partial(self._provide, planner, plan)), workers, halt)
        # The other stops come last, so that replacements are up first.
        gate = removals.StopGate(self._request, inventory, entries)
        gated = map(gate.pass_through, waiting.values())
        order.side_by_side(lambda removal: self._remove(comparison, removal), gated, workers, halt)
        self._receipt.problems += provide.remove_kept_copies(self._context, comparison, planner.sights.values())
        for release in plan.releases:
            row = resource_rows.for_release(release, self._request.env, self._turns[release.entry.address])
            outcome = outcome_of(partial(provide.release, self._context, release))
            self._receipt.add_resource(release.entry.address, row, outcome)

    def _provide(self, planner: Planner, plan: Plan, change: Provision, obstacle: Obstacle | None) -> Obstacle | None:
        sight = planner.sights[change.address]
        target, obstacle = sight.situation.target, obstacle or self._fail_fast_obstacle()
        results = self._receipt.results
        plugin_jobs = [address for address in plan.prerequisites[change.address] if not address.is_resource]
        plugin_is_new = any(results.get(address) == "deployed" for address in plugin_jobs)
        provider = provide.Provider(self._context, self._request, planner.resources, sight, self._conduct.review)
        outcome = outcome_of(lambda: provider.provide(obstacle, plugin_is_new=plugin_is_new))
        problems = tuple(map(provider.with_command, outcome.problems))
        outcome = outcome._replace(problems=resource_values.scrubbed(target, problems))
        row = resource_rows.for_provision(sight.situation, self._turns.get(change.address, 0))
        self._receipt.add_resource(change.address, row, outcome)
        return walk.obstacle_of(provider.provision, target.address, target.path, outcome)

    def _update(
        self,
        comparison: Comparison,
        update: Update,
        obstacle: Obstacle | None,
        warnings: tuple[Problem, ...],
        *,
        stops_follow: bool,
    ) -> Outcome:
        target = comparison.inventory.targets[update.address]
        job, render = self._job_context(comparison.inventory, target)
        changed_files = self._history.changed_files(render, comparison.entry(target))  # before the entry moves on
        applier = Applier(job, render, comparison, self._history, update, self._conduct.review)
        outcome = job.outcome_of(lambda: applier.apply(obstacle, stops_follow=stops_follow))
        if outcome.result not in ("held", "blocked"):
            outcome = outcome._replace(problems=(*outcome.problems, *warnings))
        if outcome.result == "held" and target.secret_overrides:
            message = "its secret --var was dropped, since the job is held and such values are not stored"
            outcome = outcome._replace(
                problems=(*outcome.problems, Problem("held", message, "Pass it again next time."))
            )
        row = rows.for_update(applier.update, target, self._turns, changed_files)
        self._receipt.add(update.address, row, outcome, render, job.watch.last_seen)
        return outcome

    def _would_go_ahead(self, comparison: Comparison, update: Update) -> bool:
        """Nothing is stopped to make way for a job that would then be held."""
        target, review = comparison.inventory.targets[update.address], self._conduct.review
        self._ledger.holds.load()
        seen = Observer(comparison, self._ledger).look_at(Render(target, self._request.binary))
        if seen.update.decision.action == "submit" and review and review.is_binding:
            commands = comparison.inventory.commands(target)
            return not review.of_update(self._ledger.cluster, seen, target, comparison.entry(target), commands)
        return seen.update.decision.action in ("submit", "resume")

    def _fail_fast_obstacle(self) -> Obstacle | None:
        if failed := self._fast_failure():
            message = f"the job was skipped, since `{failed}` failed and --fail-fast is on"
            return Obstacle(Problem("blocked", message, self._how_to_go_on))
        return None

    def _job_context(self, inventory: Inventory, target: Target) -> tuple[JobContext, Render]:
        render, commands = Render(target, self._request.binary), inventory.commands(target)
        return JobContext(self._context, target.address, target.options, commands, render), render

    def _remove(self, comparison: Comparison, removal: Removal) -> None:
        request = self._request
        options = comparison.inventory.options_of(removal.entry)
        job = JobContext(self._context, removal.address, options, comparison.inventory.commands(), None)

        def carry_out() -> Outcome:
            checked = self._after_last_look(comparison.inventory, removal)
            outcome = retire(job, Observer(comparison, self._ledger), checked, request.origin.commit)
            if checked.problem and checked.problem != removal.problem:
                return outcome._replace(problems=(*outcome.problems, checked.problem))
            return outcome

        self._receipt.add(removal.address, rows.for_removal(removal, request, self._turns), job.outcome_of(carry_out))

    def _after_last_look(self, inventory: Inventory, removal: Removal) -> Removal:
        """What can hold a stop even after the plan has passed it."""
        if removal.action != "stop":
            return removal
        if failed := self._fast_failure():
            return removals.held(removal, f"`{failed}` failed and --fail-fast is on", self._how_to_go_on)
        removal = removals.unless_paused(removal, inventory, self._ledger.holds.load())
        review = self._conduct.review
        if removal.stops and review and (difference := review.of_stop(removal, inventory.commands())):
            return replace(removal, action="hold" if review.is_binding else "stop", problem=difference)
        return removal

    @property
    def _how_to_go_on(self) -> str:
        return f"To go on, run {self._request.commands.line('deploy', *self._request.named)}."

    def _fast_failure(self) -> str | None:
        return self._receipt.first_failure if self._conduct.fail_fast else None

    def _promote(self, inventory: Inventory, key: str) -> None:
        target = inventory.by_key.get(key)
        if not target:
            self._receipt.problems += inventory.unreadable[key].problems
            return
        ancestry = Ancestry(self._request, self._ledger.header, fetches=False)
        comparison = Comparison(self._request, inventory, self._ledger.entries, ancestry)
        delta, because = comparison.causes(target, comparison.wanted(target))
        job, render = self._job_context(inventory, target)
        entry = comparison.entry(target)
        row = replace(
            target.report(), change=delta, because=because, fingerprint=entry.latest.fingerprint if entry else ""
        )
        self._receipt.add(target.address, row, job.outcome_of(lambda: apply.promote(job)), render)
