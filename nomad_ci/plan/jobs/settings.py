"""The parts of an entry that must outlast a run even if the job is not deployed in it."""

from msgspec.structs import replace

from nomad_ci.config.settings import JobOptions
from nomad_ci.ledger import transitions
from nomad_ci.ledger.entry import Entry
from nomad_ci.plan.jobs.comparison import Comparison
from nomad_ci.plan.run import Run
from nomad_ci.render.target import JobTarget

_STOP_OPTIONS = ("deregister_on_destroy", "deregister_on_id_change", "purge_on_destroy")
STOP_DEFAULTS: dict[str, bool] = {name: getattr(JobOptions(), name) for name in _STOP_OPTIONS}


def stop_options(options: JobOptions) -> dict[str, bool]:
    """Those that differ from their defaults."""
    return {name: not default for name, default in STOP_DEFAULTS.items() if getattr(options, name) != default}


def with_settings(entry: Entry | None, target: JobTarget, run: Run) -> Entry:
    if entry and target.is_kept_at_its_commit:
        return entry
    return replace(
        entry or transitions.first_seen(target.address, target.jobspec),
        jobspec=target.jobspec,
        instance=target.job.instance,
        repository=run.origin.name_for(entry),
        stop_options=stop_options(target.options),
        named_at=run.origin.commit if target.key in run.named else "",
    )


def changed_settings(comparison: Comparison) -> list[Entry]:
    updated: list[Entry] = []
    if comparison.run.options.vars_only:
        return updated
    for target in comparison.inventory.targets.values():
        entry = comparison.entry(target)
        if entry and (new := _brought_up_to_date(comparison, entry, target)) != entry:
            updated.append(new)
    return updated


def _brought_up_to_date(comparison: Comparison, entry: Entry, target: JobTarget) -> Entry:
    run = comparison.run
    entry = comparison.triggers.with_whole_run_key(entry, target)
    if not run.covers(target.key) or comparison.ancestry.is_superseded(entry):
        return entry
    updated = with_settings(entry, target, run)
    if comparison.ancestry.is_ahead(entry) or comparison.runs_hotfix(entry):  # until the job itself has moved
        updated = replace(updated, named_at=entry.named_at)
    return updated
