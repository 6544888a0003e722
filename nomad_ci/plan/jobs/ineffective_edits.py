"""Edits that will not take effect, or not at once, though nothing in the jobspec shows why."""

from collections.abc import Collection, Iterator

from nomad_ci.core.hints import Commands, nomad_command
from nomad_ci.core.problems import Failure, Problem, some_of, warning
from nomad_ci.core.results import HIDDEN
from nomad_ci.ledger.supplied import ENV_PREFIX
from nomad_ci.nomad import defaults, edits, labels
from nomad_ci.nomad.fields import Key
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan.jobs import drift
from nomad_ci.render import showing
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.safe_job import SafeJob
from nomad_ci.render.target import JobTarget

# Nomad takes these in place, but a task that is running does not read them again.
_READ_AT_START = ("restart", "logs")


def by_live_job(before: NomadJob, new: Rendered, live: NomadJob | None) -> Iterator[Problem]:
    """The warnings for edits to what is kept from the live job. Without `live`, its sizes are not known."""
    wanted, options = new.safe.with_placeholders, new.target.options
    if not wanted:
        return
    if new.has_inputs:
        wanted = NomadJob.of(new.deterministic)
    yield from _counts_kept(before, wanted, live, new.target, new.safe)
    if options.preserve_resources and _has_edited_resources(before, wanted):
        message = "the edit to `resources` does not apply, since `preserve_resources` keeps the live ones"
        yield warning("no-effect", message, "To apply it, turn that option off for one deploy.")
    if edited := {name for name, text in wanted.meta.items() if before.meta.get(name) != text}:
        sent = NomadJob.of(edits.with_meta_of(wanted.data, live.meta if live else {}, options.preserve_meta))
        if any(sent.meta[name] != wanted.meta[name] for name in edited):
            message = "the edit to `meta` does not apply, since `preserve_meta` keeps the live value"
            yield warning("no-effect", message, "To apply it, take its key out of that option.")


def _counts_kept(
    before: NomadJob, wanted: NomadJob, live: NomadJob | None, target: JobTarget, view: SafeJob
) -> Iterator[Problem]:
    for name in drift.groups_with_kept_counts(wanted, target.options):
        key, count = (labels.NAMING.block("group", name), "count"), wanted.counts[name]
        is_edited = before.counts.get(name, count) != count and key in showing.fields_of(wanted.data)
        if is_edited and not (live and _count_after_deploy(wanted, live, name) == count):
            shown = view.show_as(key, count)
            yield _kept_count(target, name, shown, _count_after_deploy(wanted, live, name) if live else None)


def _has_edited_resources(old: NomadJob, new: NomadJob) -> bool:
    """Of a task that both have."""
    before, after = showing.fields_of(old.data), showing.fields_of(new.data)
    resources = [key for key in before | after if key[2:3] == ("resources",) and before.get(key) != after.get(key)]
    kept_tasks = {key[:2] for key in before} & {key[:2] for key in after}
    return any(key[:2] in kept_tasks for key in resources)


def _count_after_deploy(wanted: NomadJob, live: NomadJob, group: str) -> int:
    return NomadJob.of(edits.with_counts(wanted.data, live.counts)).counts[group]


def _kept_count(target: JobTarget, group: str, count: str, kept: int | None) -> Problem:
    what = "its live count" if kept is None else f"its live count of {kept}"
    message = f"the edit to `count` does not apply: group `{group}` keeps {what}"
    hint = "To have git decide the count, set `preserve_counts = false`."
    if count != HIDDEN:
        hint = f"To set it, run {nomad_command(target.address, 'job scale', target.address.id, group, count)}. {hint}"
    return warning("no-effect", message, hint)


def by_variables(old: Rendered, new: Rendered, commands: Commands) -> Iterator[Problem]:
    """A variable's value in git was edited, and one from outside git outranks it."""
    target, before, after = new.target, old.sources.public, new.sources.public
    outranking = [*target.overrides, *target.environment]
    is_edited = (before.text, before.var_files, old.target.job.vars) != (after.text, after.var_files, target.job.vars)
    if not outranking or not is_edited:
        return
    was, now = _committed_values(old.target, outranking), _committed_values(target, outranking)
    for name in (name for name in now if name in was and was[name] != now[name]):
        given = f"`{ENV_PREFIX}{name}`"
        hint = f"To use git's value, unset it and run {commands.line('deploy', '--drop-var', name)}."
        if name in target.overrides:
            given = f"`--var {name}={target.shown_overrides.get(name, HIDDEN)}`"
            scoped = f"{commands.job}:{name}"
            hint = f"To use git's value, run {commands.line('deploy', '--drop-var', scoped)}."
        yield warning("no-effect", f"the edit to `var.{name}` does not apply, since {given} overrides it", hint)


def _committed_values(target: JobTarget, names: Collection[str]) -> dict[str, str]:
    from nomad_ci.hcl import nodes, values
    from nomad_ci.lock.analysis import analyse_one
    from nomad_ci.lock.supplied import Supplied

    try:
        analysis = analyse_one(target.snapshot.tree, target.job, target.options, Supplied(files={}))
        found = {name: analysis.value(name) for name in names if name in analysis.declared}
    except (Failure, nodes.HclError):
        return {}
    return {name: repr(value) for name, value in found.items() if not values.is_open(value)}


def until_replaced(changed: Collection[Key], kept_groups: Collection[str], commands: Commands) -> Iterator[Problem]:
    """`kept_groups` are those whose allocations go on running."""
    kept = {labels.NAMING.block("group", name) for name in kept_groups}
    edited = {defaults.bare_name(key).partition(".")[0] for key in changed if key[0] in kept}
    if blocks := some_of(f"`{name}`" for name in _READ_AT_START if name in edited):
        message = f"the edit to {blocks} takes effect only as allocations are replaced; running tasks keep the old"
        yield warning(
            "no-effect", message, f"To replace them after the deploy, run {commands.line('deploy', '--force')}."
        )
