"""What a plan or a deploy says of the jobs that it adopts: which differ from git, and which are not running."""

from collections.abc import Iterator, Sequence

from nomad_ci.core import order
from nomad_ci.core.problems import Problem, count_of, some_of, warning
from nomad_ci.ledger.entry import Entry
from nomad_ci.plan.inventory import Inventory
from nomad_ci.plan.jobs import live_edits
from nomad_ci.plan.model import Plan
from nomad_ci.plan.world import World
from nomad_ci.render.rendered import Rendered

MOST_NAMES = 20
WITHOUT_BASE = (
    "This first deploy has no `--base`, so it updates the running jobs that differ from git. The Action's leaves them "
    "as they are. To plan that one, add `--base` and the branch that you will merge into."
)


def note(names: Sequence[str], *, has_others: bool) -> str:
    """`has_others` says that more adopted jobs have rows of their own."""
    listed = some_of((f"`{name}`" for name in names), 5 * MOST_NAMES)
    counted = count_of(len(names), "more job" if has_others else "job")
    return f"The first deploy adopts {counted}, and starts or restarts none of them: {listed}."


def runs_as_head(entry: Entry, plan: Plan) -> bool:
    """Whether a job that differs from the base it is adopted at is already as HEAD has it, which is no drift."""
    return entry.address in plan.changes and plan.changes[entry.address].action == "follow"


def differing(entries: Sequence[Entry], inventory: Inventory) -> Iterator[Problem]:
    if different := [entry for entry in entries if entry.latest.differed_at_adoption]:
        message = f"adopted as they run, which is not as their jobspecs say: {_names(different)}"
        yield warning("drift", message, _how_to_align(inventory))


def in_a_plan(world: World, entries: Sequence[Entry], inventory: Inventory) -> Iterator[Problem]:
    """All the warnings for the jobs that a plan would adopt. Each that differs gets its own, with its fields."""

    def describe(entry: Entry) -> Problem:
        target, message = inventory.targets[entry.address], "the job is adopted as it runs, which is not as git has it"
        if live := world.live_job(entry.address):
            rendered = Rendered(target, world.run.binary)
            if fields := rendered.safe.drifted_fields(live_edits.unlike_git(rendered, live, target.options), live):
                message += f": {live_edits.in_words(fields)}"
        return Problem("drift", message, _how_to_align(inventory), target.jobspec, None, "warning", target.address.name)

    yield from order.side_by_side(describe, [entry for entry in entries if entry.latest.differed_at_adoption])
    yield from not_running(entries, inventory)
    yield from (unproven(entry, inventory) for entry in entries if entry.latest.is_unproven)
    yield from _not_compared(entries)


def _how_to_align(inventory: Inventory) -> str:
    repair = inventory.commands().line("deploy", "--repair")
    return f"A job's next change brings it in line with git. For all but batch jobs, so does {repair}."


def not_running(entries: Sequence[Entry], inventory: Inventory) -> Iterator[Problem]:
    known = [entry for entry in entries if entry.address in inventory.targets]
    done = [entry for entry in known if entry.latest.is_one_shot and not entry.has_never_run]
    if skipped := [entry for entry in done if entry.vars]:
        message = f"adopted as done, and so not run with this run's --var: {_names(skipped)}"
        yield warning("not-running", message, f"To run one, force it: {_forcing(skipped[0], inventory)}.")
    if dormant := [entry for entry in known if entry.state == "dormant" and not entry.has_never_run]:
        repair = inventory.commands().line("deploy", "--repair")
        hint = f"Edits to them are held. Start them all with {repair}, or one with {_forcing(dormant[0], inventory)}."
        if not_run := [entry for entry in known if entry.has_never_run]:
            names = [inventory.commands(inventory.targets[entry.address]).job or entry.id for entry in not_run]
            first = inventory.commands().line("deploy", *names[:MOST_NAMES], "--force")
            hint += f" First run the one-shot jobs, with {first}."
        yield warning("not-running", f"adopted, but not running: {_names(dormant)}", hint)


def _not_compared(entries: Sequence[Entry]) -> Iterator[Problem]:
    running = [entry for entry in entries if entry.state == "deployed" and entry.latest.registration]
    if unrendered := [entry for entry in running if not entry.latest.spec]:
        message = f"adopted without being compared with git, since this plan cannot render them: {_names(unrendered)}"
        yield warning("not-checked", message, "A deploy that has their secrets compares them.")


def unproven(entry: Entry, inventory: Inventory) -> Problem:
    message = f"`{entry.id}` is adopted as done, though Nomad does not show that it ran to its end"
    return warning("one-shot", message, f"If it has yet to run, use {_forcing(entry, inventory)}.")


def _forcing(entry: Entry, inventory: Inventory) -> str:
    return inventory.commands(inventory.targets[entry.address]).line("deploy", "--force")


def _names(entries: list[Entry]) -> str:
    return some_of(sorted(entry.id for entry in entries), MOST_NAMES)
