"""What a change does to a job's --var values, and the words for that. Pure."""

from collections.abc import Iterator, Mapping

from nomad_ci.core.hints import Commands
from nomad_ci.core.problems import Problem, cut_short, some_of, warning
from nomad_ci.core.results import ValueChange
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.holds import Pin
from nomad_ci.plan import holding
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.model import Change, Decision
from nomad_ci.plan.source import Source
from nomad_ci.render.target import JobTarget
from nomad_ci.secrecy import is_secret_variable


def between(old: Mapping[str, str], new: Mapping[str, str]) -> tuple[ValueChange, ...]:
    old, new = _public(old), _public(new)
    names = [name for name in sorted({*old, *new}) if old.get(name) != new.get(name)]
    return tuple(ValueChange(name, old.get(name), new.get(name)) for name in names)


def of_change(target: JobTarget, holder: Entry | None, source: Source | None) -> tuple[ValueChange, ...]:
    """`holder` is the entry that has the job's values now."""
    changes = []
    for change in between(holder.standing.vars if holder else {}, target.values):
        if source and change.new is not None and source.values.get(target.key, {}).get(change.name) == change.new:
            changes.append(change._replace(source=source.env, since=source.recorded[target.key].since))
        else:
            changes.append(change)
    return tuple(changes)


def warnings(change: Change[JobFacts], source: Source | None) -> Iterator[Problem]:
    """Those for a job that goes ahead with other values than a reader might expect."""
    entry, target, wanted = change.entry, change.job, change.wanted.release.vars
    if not entry or change.action not in ("submit", "follow"):
        return
    changed = {value.name for value in change.values}
    failed = [value for value in between(entry.latest.vars, entry.standing.vars) if value.name not in changed]
    if failed:
        tried, good = {value.name: value.old for value in failed}, {value.name: value.new for value in failed}
        message = f"it failed with {_listed(tried)}, so this deploy has the last good values: {_listed(good)}"
        yield warning(
            "values",
            message,
            f"To try that again, run {change.commands.line('deploy', '--vars-only', *_flags(tried))}.",
        )
    if unused := {name: text for name, text in entry.standing.release.vars.items() if name in change.wanted.kept_vars}:
        message = f"it no longer declares a variable that it was given, so it goes without {_listed(unused)}"
        yield warning("values", message, "If the variable was renamed, give the value under its new name.")
    if not source or not source.has(target.key):
        return
    if own := {name: text for name, text in wanted.items() if name not in source.values.get(target.key, {})}:
        drop = change.commands.line("deploy", "--vars-only", *_flags(dict.fromkeys(own)))
        message = f"it keeps its own {_listed(own)}, which `{source.env}` does not have"
        yield warning("values", message, f"To go by git, as that does, run {drop}.")


def when_maybe_renamed(target: JobTarget, lost: list[Entry], commands: Commands) -> Decision:
    values = {name: text for name, text in _public(lost[0].vars).items() if name in target.job.variables}
    names = some_of(f"`{entry.id}`" for entry in lost)
    message = f"the job is held: it may be {names} under a new name, and would then lose {_listed(values)}"
    keep, drop = commands.line("deploy", *_flags(values)), commands.line("deploy", *_flags(dict.fromkeys(values)))
    return Decision("hold", (warning("held", message, f"If it is, run {keep}. If it is a new job, run {drop}."),))


def when_records_are_missing(commands: Commands) -> Decision:
    message = "the job is held: it would change, and its last owner may have given it --var values that it would lose"
    hint = f"Give them here. To deploy it as git has it, run {commands.line('deploy', '--adopt', '--force')}."
    return Decision("hold", (warning("held", message, hint),))


def given_again(pin: Pin, commands: Commands) -> Problem:
    message = f"the job is held: it was {holding.describe_pin(pin)}, and this would bring that back"
    return warning("held", message, f"To deploy it after all, run {commands.line('resume')}, and then this again.")


def promoted_again(pin: Pin, source: Source, commands: Commands) -> Problem:
    message = f"the job is held: it was {holding.describe_pin(pin)}, and `{source.env}` still has those values"
    return warning(
        "held", message, f"Give it new ones there. To take these again, run {commands.line('resume')} first."
    )


def _public(values: Mapping[str, str]) -> dict[str, str]:
    return {name: text for name, text in values.items() if not is_secret_variable(name, text)}


def _listed(values: Mapping[str, str | None]) -> str:
    return some_of(
        f"git's `{name}`" if text is None else f"`{name}={cut_short(text)}`" for name, text in values.items()
    )


def _flags(values: Mapping[str, str | None]) -> list[str]:
    flags = []
    for name, text in values.items():
        flags += ["--drop-var", name] if text is None else ["--var", f"{name}={text}"]
    return flags
