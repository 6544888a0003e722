"""What to do with jobs that the ledger has and HEAD does not, and the guards on stopping them."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.core.address import DEFAULT_REGION, Address
from nomad_ci.core.problems import some_of, warning
from nomad_ci.ledger.entry import Entries, Entry
from nomad_ci.plan.inventory import Inventory
from nomad_ci.plan.jobs.comparison import Comparison
from nomad_ci.plan.jobs.settings import STOP_DEFAULTS, stop_options
from nomad_ci.plan.model import Change, Decision, FormerTarget
from nomad_ci.plan.run import Run
from nomad_ci.render.target import JobTarget

MOST_STOPS = 5

# What became of the jobspec of a job that HEAD does not have.
Fate = Literal[
    "deleted",  # or the instance was
    "renamed",  # it now defines a job with another address
    "displaced",  # likewise, without saying so, as when NOMAD_NAMESPACE changes
    "deselected",
    "emptied",
]


@dataclass(frozen=True)
class RemovalFacts:
    """A job or resource that the ledger has and HEAD does not."""

    entry: Entry
    fate: Fate = "deleted"

    @property
    def has_successor(self) -> bool:
        return self.fate in ("renamed", "displaced")


Removal = Change[RemovalFacts]


def find(run: Run, inventory: Inventory, entries: Entries) -> list[Removal]:
    """Each as the config asks for it, before any guard."""
    removals = []
    for address, entry in sorted(entries.items()):
        if address in inventory.targets or inventory.may_have(entry):
            continue
        facts = RemovalFacts(entry, _fate(inventory, entry))
        if entry.state == "released" and facts.fate != "deleted":
            continue
        is_an_instance_alone = bool(entry.instance) and entry.jobspec in run.head.tree.entries
        cause = CONFIG_FILE if facts.fate == "deselected" or is_an_instance_alone else entry.jobspec
        target, decision = FormerTarget.of(run, entry), _as_configured(inventory, facts)
        removals.append(
            Change(target, facts, decision, run.commands._replace(job=entry.id), entry, "removed", (cause,))
        )
    return removals


def _fate(inventory: Inventory, entry: Entry) -> Fate:
    if successor := inventory.by_key.get(entry.key):
        return "renamed" if _says_where_it_moved(successor, entry) else "displaced"
    if inventory.snapshot.tree.resolve(entry.jobspec).kind != "file":
        return "deleted"
    if inventory.leaves_out(entry.jobspec, entry.instance):
        return "deselected"
    return "emptied" if entry.instance in inventory.snapshot.config.instances(entry.jobspec) else "deleted"


def _says_where_it_moved(successor: JobTarget, entry: Entry) -> bool:
    job, address = successor.job, successor.address
    if job.region not in (None, DEFAULT_REGION) and address.region != entry.region:
        return True
    if job.namespace and address.namespace != entry.namespace:
        return True
    return address.id != entry.id


def _as_configured(inventory: Inventory, facts: RemovalFacts) -> Decision:
    entry = facts.entry
    if facts.fate == "deselected" or entry.state in ("pending", "released"):
        return Decision("release")
    # Its table in the config may have gone with it, so either the old or the new setting can spare it.
    options = {**STOP_DEFAULTS, **entry.stop_options, **stop_options(inventory.options_of(entry))}
    if not options["deregister_on_id_change" if facts.has_successor else "deregister_on_destroy"]:
        return Decision("release")
    return Decision("stop", purges=options["purge_on_destroy"])


def guarded(comparison: Comparison) -> list[Removal]:
    """The removals of this run, with each stop that may be an accident held."""
    run, inventory = comparison.run, comparison.inventory
    if run.named:
        return []
    removals = []
    for removal in find(run, inventory, comparison.entries):
        entry = removal.facts.entry
        if comparison.ancestry.is_superseded(entry):
            reason = f"it was deployed from a later commit, {entry.named_at[:7]}"
            hint = f"To go back to this commit, run {run.commands.line('deploy', '--allow-rollback')}."
            removals.append(_held(removal, reason, hint))
        # A one-shot job that is forgotten on the way back would run again on the way forward.
        elif not (entry.latest.is_one_shot and comparison.ancestry.is_going_back(entry)):
            removals.append(removal)
    stops = sum(removal.action == "stop" for removal in removals)
    return [_guard(comparison, removal, stops) for removal in removals]


def _guard(comparison: Comparison, removal: Removal, stops: int) -> Removal:
    run, inventory = comparison.run, comparison.inventory
    unreadable = [key for key, job in inventory.unreadable.items() if not job.is_only_out_of_order]
    for address, lost in comparison.possible_renames.items():
        if removal.facts.entry in lost:  # its entry has the values
            return _held(removal, f"`{address.id}`, which may replace it, is held", "It goes once that is deployed.")
    if removal.action != "stop":
        return removal
    if run.source and run.source.has_yet_to_stop(removal.target.key):
        return removal.instead("hold", run.source.problem("it has not been stopped", run.commands, "stop"))
    if unreadable:
        return _held(removal, f"{some_of(unreadable, 2)} cannot be read, and may define it", "Fix that first.")
    if run.options.allow_removals:
        return removal
    if suspicion := _suspicion(comparison, removal.facts, stops):
        return _held(removal, suspicion, _how_to_allow(run))
    return removal


def _suspicion(comparison: Comparison, facts: RemovalFacts, stops: int) -> str | None:
    entry = facts.entry
    if facts.fate == "emptied":
        return "its jobspec is still there but holds no job"
    if facts.fate == "displaced":
        return "only NOMAD_NAMESPACE, NOMAD_REGION, a variable or a default says where it now belongs"
    if not entry.repository:
        return "its jobspec was deleted before nomad-ci first deployed"
    is_ours = comparison.run.origin.has_deployed([entry])
    if is_ours is None:
        return "this shallow clone cannot fetch the history that would show that it deployed the job"
    if not is_ours:
        return "it was deployed from another repository"
    if comparison.runs_hotfix(entry):
        return f"it was deployed by name from {entry.named_at[:7]}, which has not been merged"
    if not comparison.inventory.targets:
        return "no job would remain"
    if stops > MOST_STOPS:
        return f"more than {MOST_STOPS} jobs would stop at once"
    return None


class StopGate:
    """The last word on each stop, once the rollouts are over. `succeeded` are the jobs that this run leaves up."""

    def __init__(self, run: Run, inventory: Inventory, entries: Entries, succeeded: Collection[Address]) -> None:
        self._run, self._inventory = run, inventory
        self._deployed = {*succeeded, *(address for address, entry in entries.items() if entry.state == "deployed")}
        once_healthy = {*succeeded, *(address for address, entry in entries.items() if entry.was_healthy)}
        self._never_healthy = [address.id for address in inventory.targets if address not in once_healthy]

    def pass_through(self, removal: Removal) -> Removal:
        """Holds a stop until its replacement is healthy. For a deleted jobspec, any new job could be that."""
        if removal.action != "stop":
            return removal
        if removal.facts.has_successor:
            if self._inventory.address_of(removal.target.key) not in self._deployed:
                reason = "its replacement is not healthy yet"
                return _held(removal, reason, "It stops in the deploy in which that succeeds.")
        elif self._never_healthy and not self._run.options.allow_removals:
            reason = f"{some_of(self._never_healthy, 3)}, which may replace it, has never been healthy"
            return _held(removal, reason, _how_to_allow(self._run))
        return removal


def _how_to_allow(run: Run) -> str:
    return f"If that is what you want, run {run.commands.line('deploy', '--allow-removals')}."


def _held(removal: Removal, reason: str, hint: str) -> Removal:
    return removal.instead("hold", warning("held", f"the stop is held, because {reason}", hint))
