"""What to do with jobs that the ledger has and HEAD does not."""

from collections.abc import Collection
from dataclasses import replace

from nomad_ci.address import Address
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.holds import HoldList
from nomad_ci.lock.model import DEFAULT_REGION
from nomad_ci.plan import holding
from nomad_ci.plan.comparison import Comparison
from nomad_ci.plan.inventory import Entries, Inventory
from nomad_ci.plan.model import Fate, Removal
from nomad_ci.plan.request import Request
from nomad_ci.plan.settings import STOP_DEFAULTS, stop_options
from nomad_ci.problems import some_of, warning
from nomad_ci.render.target import Target

MOST_STOPS = 5


def find(inventory: Inventory, entries: Entries) -> list[Removal]:
    """Each as the config asks for it, before any guard."""
    removals = []
    for address, entry in sorted(entries.items()):
        if address in inventory.targets or entry.key in inventory.unreadable:
            continue
        fate = _fate(inventory, entry)
        if entry.state != "released" or fate == "deleted":
            removals.append(_as_configured(inventory, entry, fate))
    return removals


def _fate(inventory: Inventory, entry: Entry) -> Fate:
    config, jobspec = inventory.snapshot.config, entry.jobspec
    if successor := inventory.by_key.get(entry.key):
        return "renamed" if _says_where_it_moved(successor, entry) else "displaced"
    if inventory.snapshot.tree.resolve(jobspec).kind != "file":
        return "deleted"
    if inventory.leaves_out(jobspec, entry.instance):
        return "deselected"
    return "emptied" if entry.instance in config.instances(jobspec) else "deleted"


def _says_where_it_moved(successor: Target, entry: Entry) -> bool:
    job, address = successor.job, successor.address
    if job.region not in (None, DEFAULT_REGION) and address.region != entry.region:
        return True
    if job.namespace and address.namespace != entry.namespace:
        return True
    return address.id != entry.id


def _as_configured(inventory: Inventory, entry: Entry, fate: Fate) -> Removal:
    # Its table in the config may have gone with it, so either the old or the new setting can spare it.
    now = stop_options(inventory.options_of(entry))
    options = {**STOP_DEFAULTS, **entry.stop_options, **now}
    release = Removal(entry, fate, "release", purges=options["purge_on_destroy"])
    if fate == "deselected" or entry.state in ("pending", "released"):
        return release
    option = "deregister_on_id_change" if release.has_successor else "deregister_on_destroy"
    return replace(release, action="stop") if options[option] else release


def guarded(comparison: Comparison) -> list[Removal]:
    """The removals of this run, with each stop that may be an accident held."""
    request, inventory = comparison.request, comparison.inventory
    if request.named:
        return []
    removals = []
    for removal in find(inventory, comparison.entries):
        entry = removal.entry
        if comparison.is_superseded(entry):
            reason = f"it was deployed from a later commit, {entry.named_at[:7]}"
            hint = f"To go back to this commit, run {inventory.commands().line('deploy', '--allow-rollback')}."
            removals.append(held(removal, reason, hint))
        # A one-shot job that is forgotten on the way back would run again on the way forward.
        elif not (entry.latest.is_one_shot and comparison.ancestry.is_going_back(entry)):
            removals.append(removal)
    stops = sum(removal.action == "stop" for removal in removals)
    return [_guard(comparison, removal, stops) for removal in removals]


def _guard(comparison: Comparison, removal: Removal, stops: int) -> Removal:
    request, inventory = comparison.request, comparison.inventory
    if removal.action != "stop":
        return removal
    if inventory.unreadable:
        reason = f"{some_of(inventory.unreadable, 2)} cannot be read, and may define it"
        return held(removal, reason, "Fix that first.")
    if request.switches.allow_removals:
        return removal
    suspicion = _suspicion(comparison, removal, stops)
    return held(removal, suspicion, _how_to_allow(inventory)) if suspicion else removal


def _suspicion(comparison: Comparison, removal: Removal, stops: int) -> str | None:
    request, inventory = comparison.request, comparison.inventory
    if removal.fate == "emptied":
        return "its jobspec is still there but holds no job"
    if removal.fate == "displaced":
        return "only NOMAD_NAMESPACE, NOMAD_REGION, a variable or a default says where it now belongs"
    if not removal.entry.repository:
        return "its jobspec was deleted before nomad-ci first deployed"
    is_ours = request.origin.has_deployed([removal.entry])
    if is_ours is None:
        return "this shallow clone cannot fetch the history that would show that it deployed the job"
    if not is_ours:
        return "it was deployed from another repository"
    if comparison.runs_hotfix(removal.entry):
        return f"it was deployed by name from {removal.entry.named_at[:7]}, which has not been merged"
    if not inventory.targets:
        return "no job would remain"
    if stops > MOST_STOPS:
        return f"more than {MOST_STOPS} jobs would stop at once"
    return None


def unless_paused(removal: Removal, inventory: Inventory, holds: HoldList) -> Removal:
    pause = holds.pause_of(removal.address, removal.entry.key)
    if not pause or removal.action == "hold" or removal.fate == "deselected":
        return removal
    if removal.action == "release" and not pause.address:  # a freeze keeps the cluster as it is, and so does this
        return removal
    return replace(
        removal, action="hold", problem=holding.paused(pause, inventory.commands()._replace(job=removal.entry.id))
    )


class StopGate:
    """The last word on each stop, once the rollouts are over.

    A deploy gives it the ledger as that stands. A plan adds the jobs that it expects to have succeeded by then.
    """

    def __init__(
        self, request: Request, inventory: Inventory, entries: Entries, succeeding: Collection[Address] = ()
    ) -> None:
        self._inventory, self._allows_removals = inventory, request.switches.allow_removals
        self._deployed = {*succeeding, *(address for address, entry in entries.items() if entry.state == "deployed")}
        once_healthy = {*succeeding, *(address for address, entry in entries.items() if entry.was_healthy)}
        self._never_healthy = [address.id for address in inventory.targets if address not in once_healthy]

    def pass_through(self, removal: Removal) -> Removal:
        """Holds a stop until its replacement is healthy. For a deleted jobspec, any new job could be that."""
        if removal.action != "stop":
            return removal
        if removal.has_successor:
            if self._inventory.address_of(removal.entry.key) not in self._deployed:
                reason = "its replacement is not healthy yet"
                return held(removal, reason, "It stops in the deploy in which that succeeds.")
        elif self._never_healthy and not self._allows_removals:
            reason = f"{some_of(self._never_healthy, 3)}, which may replace it, has never been healthy"
            return held(removal, reason, _how_to_allow(self._inventory))
        return removal


def _how_to_allow(inventory: Inventory) -> str:
    return f"If that is what you want, run {inventory.commands().line('deploy', '--allow-removals')}."


def held(removal: Removal, reason: str, hint: str) -> Removal:
    return replace(removal, action="hold", problem=warning("held", f"the stop is held, because {reason}", hint))
