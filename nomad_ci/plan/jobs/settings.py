"""The parts of an entry that must outlast a run even if the job is not deployed in it."""

from msgspec.structs import replace

from nomad_ci.config.settings import JobOptions
from nomad_ci.ledger import transitions
from nomad_ci.ledger.entry import Entry
from nomad_ci.plan.jobs.comparison import Comparison
from nomad_ci.plan.run import Run
from nomad_ci.render.target import JobTarget
from nomad_ci.secrecy import is_secret_variable

_STOP_OPTIONS = ("deregister_on_destroy", "deregister_on_id_change", "purge_on_destroy")
STOP_DEFAULTS: dict[str, bool] = {name: getattr(JobOptions(), name) for name in _STOP_OPTIONS}


def stop_options(options: JobOptions) -> dict[str, bool]:
    """Those that differ from their defaults."""
    return {name: not default for name, default in STOP_DEFAULTS.items() if getattr(options, name) != default}


def with_settings(entry: Entry | None, target: JobTarget, run: Run) -> Entry:
    return replace(
        entry or transitions.first_seen(target.address, target.jobspec),
        jobspec=target.jobspec,
        instance=target.job.instance,
        repository=run.origin.name_for(entry),
        vars=target.public_overrides,
        stop_options=stop_options(target.options),
        named_at=run.origin.commit if target.key in run.named else "",
    )


def changed_settings(comparison: Comparison) -> list[Entry]:
    run, inventory, entries = comparison.run, comparison.inventory, comparison.entries
    updated = []
    for target in inventory.targets.values():
        if entry := entries.get(target.address):
            updated.append(_brought_up_to_date(comparison, entry, target))
        elif target.public_overrides and run.covers(target.key):
            updated.append(with_settings(None, target, run))
    for entry in entries.values():
        if entry.key in inventory.unreadable and entry.address not in inventory.targets:
            updated.append(_with_vars_for_later(run, entry))
    return [entry for entry in updated if entry != entries.get(entry.address)]


def _brought_up_to_date(comparison: Comparison, entry: Entry, target: JobTarget) -> Entry:
    run = comparison.run
    entry = comparison.triggers.with_whole_run_key(entry, target)
    if not run.covers(target.key) or comparison.ancestry.is_superseded(entry):
        return entry
    updated = with_settings(entry, target, run)
    if comparison.ancestry.is_ahead(entry) or comparison.runs_hotfix(entry):  # until the job itself has moved
        updated = replace(updated, named_at=entry.named_at)
    return updated


def _with_vars_for_later(run: Run, entry: Entry) -> Entry:
    """A --var for a job that cannot be read now applies once it can."""
    values = dict(entry.vars)
    for override in run.runtime.overrides:
        is_for_this_job = override.job in (None, entry.id, entry.jobspec, entry.key)
        if is_for_this_job and override.value is not None and not is_secret_variable(override.name, override.value):
            values[override.name] = override.value
    return replace(entry, vars=values)
