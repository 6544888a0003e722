"""`deploy --strict`: whatever is not deployed as HEAD has it is an error, so that a pipeline stops there."""

from collections.abc import Iterator, Mapping

from nomad_ci.core.address import NOUNS, Address
from nomad_ci.core.problems import Problem
from nomad_ci.core.results import FAILURES, Result
from nomad_ci.ledger.entry import Entry
from nomad_ci.plan.model import Plan
from nomad_ci.plan.world import World


def shortfalls(world: World, plan: Plan, results: Mapping[Address, Result]) -> Iterator[Problem]:
    """The errors for what falls short. One that has failed in this run has its error already."""
    targets, entries = plan.inventory.targets, {**world.entries, **world.resources}
    covered = [address for address, target in targets.items() if world.run.covers(target.key)]
    for node in sorted({*covered, *results}, key=lambda node: (node.is_resource, node)):
        why = _shortfall(results.get(node), entries.get(node))
        if not why and results.get(node) == "deployed" and plan.changes[node].decision.is_rolled_back:
            why = "was rolled back"
        if not why:
            continue
        wanted = "with these values" if world.run.options.vars_only else "as this commit has it"
        message = f"the {NOUNS[node.kind]} is not deployed {wanted}: it {why}"
        if node.is_resource:
            change = plan.changes[node]
            yield Problem("strict", message, f"See {change.commands.line('status')}.", change.target.key)
        else:
            commands = plan.inventory.commands(targets.get(node))
            yield Problem("strict", message, f"See {commands.line('status')}.", job=node.name)


def _shortfall(result: Result | None, entry: Entry | None) -> str | None:
    if result in FAILURES:
        return None
    if result == "held":
        return "is held"
    if result == "awaiting_promotion":
        return "awaits promotion"
    if not entry or entry.state == "released":
        return None
    if entry.state == "dormant":
        return "was not running when it was adopted"
    if entry.latest.differed_at_adoption:
        return "differed from its spec when it was adopted"
    return None
