"""Which release a run wants for each job: the commit, and the --var values."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from nomad_ci.core.address import Address
from nomad_ci.core.hints import Commands
from nomad_ci.core.limits import VARIABLE_BYTES
from nomad_ci.core.problems import Failure, Problem, failure, some_of, suggestion
from nomad_ci.ledger.entry import Entries, Entry
from nomad_ci.ledger.supplied import ENV_PREFIX, condensed
from nomad_ci.lock.model import Job, Unreadable
from nomad_ci.plan.inventory import Inventory, take_inventory
from nomad_ci.plan.run import Run
from nomad_ci.plan.world import World
from nomad_ci.render.runtime import Override
from nomad_ci.render.target import JobTarget, make_target
from nomad_ci.secrecy import is_secret_variable


def at_head(world: World, entries: Entries) -> Inventory:
    """Every job at the run's commit."""
    run = world.run
    jobs = {address: _for_this_run(run, entry) for address, entry in entries.items()}
    promoted = run.source.values if run.source else {}
    return take_inventory(run.head, run.env, run.runtime, {**jobs, **world.resources}, promoted)


def _for_this_run(run: Run, entry: Entry) -> Entry:
    """Only a retry asks again for the values of a deploy that failed."""
    options = run.options_for(entry.key)
    if entry.has_failed and not entry.waiting and (options.retry or options.is_rerun):
        return structs.replace(entry, waiting=entry.latest.release)
    return entry


def without_sent_values(entries: Entries) -> Iterator[Entry]:
    """A renamed job's values wait under each of its IDs. A run may have died once it had sent them under one."""
    sent = defaultdict[str, list[dict[str, str]]](list)
    for entry in entries.values():
        if entry.is_known and not entry.waiting:
            sent[entry.key].append(entry.latest.vars)
    for entry in entries.values():
        if entry.waiting and entry.waiting.vars in sent[entry.key]:
            yield structs.replace(entry, waiting=None)


def unwatched_endings(world: World, inventory: Inventory, entries: Entries) -> Iterator[Entry]:
    """The rollouts that have ended unwatched, where that decides a job's next release. A deploy resumes the others."""
    for address, target in inventory.targets.items():
        entry = entries.get(address)
        if not entry or entry.state not in ("watching", "awaiting_promotion") or not world.run.covers(target.key):
            continue
        is_rotated = not target.absent and condensed(target.supplied) != entry.latest.supplied
        is_resumed = target.fingerprint == entry.latest.fingerprint and not is_rotated
        had_new_values = entry.latest.vars != (entry.deployed.vars if entry.deployed else {})
        if world.run.options.vars_only:
            decides = not is_resumed or entry.latest.commit != _served_commit(entry)
        else:
            decides = not is_resumed and had_new_values
        if decides:
            ended = world.as_it_ended(entry)
            if ended != entry:
                yield ended


def at_served_commits(world: World, inventory: Inventory, entries: Entries) -> Inventory:
    """For --vars-only: each job that the run covers stays at the commit that it serves."""
    run, kept, problems = world.run, {}, list[Problem]()
    by_key = {entry.key: entry for entry in entries.values()}
    for job in run.head.lock.everything:
        if job.env != run.env or job.key not in run.named:
            continue
        address = inventory.address_of(job.key)
        entry = entries.get(address)
        if not entry or not entry.is_known:
            entry = inventory.predecessors.get(address) or by_key.get(job.key)
        if not _served_commit(entry) and not run.options.jobs and not _overrides_for(run, job):
            continue  # --from covers every job, and one that is new has no values to change
        try:
            kept[job.key] = at_served_commit(world, job, entry, inventory.commands_for(address, job.key))
        except Failure as error:
            problems += [replace(problem, job=job.id) for problem in error.problems]
    if problems:
        raise Failure(*problems)
    if not kept:
        message = "--vars-only keeps jobs at the commits that they serve, and none of these has served one"
        raise failure("usage", message, f"Deploy them as git has them, with {_deploy_again(world, run.commands)}.")
    _refuse_undeclared(run, kept)
    others = {address: target for address, target in inventory.targets.items() if target.key not in kept}
    targets = others | {target.address: target for target in kept.values()}
    unreadable = {key: job for key, job in inventory.unreadable.items() if key not in kept}
    return replace(inventory, targets=targets, unreadable=unreadable, predecessors={})


def at_served_commit(world: World, job: Job | Unreadable, entry: Entry | None, commands: Commands) -> JobTarget:
    """One of HEAD's jobs, as the commit that it serves has it, with this run's values."""
    run, commit = world.run, _served_commit(entry)

    def hint() -> str:
        deploy = _deploy_again(world, commands._replace(job=job.id or job.key))
        return f"Deploy it as git has it, with {deploy}. In the Action, set `vars-only: false`."

    if not entry or not commit:
        raise failure("usage", "--vars-only keeps a job at the commit that it serves, and it has served none", hint())
    found = world.baseline.job_at(commit, entry.address, entry.key)
    if not found:
        message = f"--vars-only keeps the job at {commit[:7]}, which cannot be fetched or read"
        raise failure("git", message, f"Fetch that commit. Or: {hint()}")
    overrides = tuple(replace(override, job=None) for override in _overrides_for(run, job))
    runtime = replace(run.runtime, overrides=overrides, region=entry.region, namespace=entry.namespace)
    promoted = run.source.values.get(job.key) if run.source else None
    target = make_target(*found, runtime, entry, _for_this_run(run, entry).vars, promoted)
    if target.address != entry.address:
        raise failure("usage", f"these values would make it another job, `{target.address.name}`", hint())
    return replace(target, key_at_head=job.key)


def _served_commit(entry: Entry | None) -> str:
    """A one-shot job goes by its last run, whatever became of that, so that no old migration runs."""
    if not entry or not entry.is_known:
        return ""
    if entry.latest.is_one_shot or entry.latest.origin_index:
        return entry.latest.commit
    return entry.deployed.commit if entry.deployed else ""


def _overrides_for(run: Run, job: Job | Unreadable) -> list[Override]:
    return [override for override in run.runtime.overrides if override.is_for(job)]


def _refuse_undeclared(run: Run, kept: dict[str, JobTarget]) -> None:
    jobs = {job.key: job for job in run.head.lock.everything if job.env == run.env}
    for override in run.runtime.overrides:
        served = [target.job for key, target in kept.items() if override.is_for(jobs[key])]
        if not any(replace(override, job=None).applies_to(job) for job in served):
            message = f"none of these jobs declares `{override.name}` at the commit that it serves"
            guess = suggestion(override.name, {name for job in served for name in job.variables})
            raise failure("usage", message, f"{guess}If git has only just declared it, deploy that first.")


def refuse_large_values(inventory: Inventory) -> None:
    for target in inventory.targets.values():
        if target.has_new_values and sum(len(text.encode()) for text in target.values.values()) > VARIABLE_BYTES:
            message = f"the --var values of `{target.address.id}` have more than {VARIABLE_BYTES:,} bytes"
            raise failure("limit", message, "Pass large values in a file rather than with `--var`.", target.jobspec)


def refuse_partial_values(world: World, inventory: Inventory) -> None:
    """Refuses new values for a job if one that it depends on would get new values too, and was not named."""
    run = world.run
    if not run.named or run.options.force:
        return
    pending = [inventory.address_of(key) for key in run.named if key in inventory.by_key]
    seen: set[Address] = set()
    while pending:
        earlier = set(inventory.prerequisites[pending.pop()]) - seen
        seen |= earlier
        pending += earlier
    targets = [inventory.targets[address] for address in sorted(seen & inventory.targets.keys())]
    left_out = [target for target in targets if target.has_new_values and not run.covers(target.key)]
    if not left_out:
        return
    names = [inventory.commands(target).job or target.key for target in left_out]
    jobs = [*names, *(run.options.jobs or run.named)]
    both = _deploy_again(world, run.commands, jobs, vars_only=run.options.vars_only)
    message = (
        f"these values are for {some_of(f'`{name}`' for name in names)} too, which must go first and was not named"
    )
    raise failure("usage", message, f"Nothing was changed. Name them all, as in {both}.")


def _deploy_again(world: World, commands: Commands, jobs: Sequence[str] = (), *, vars_only: bool = False) -> str:
    """A command with this run's values. A secret is only named, as is what was taken for one before."""
    run, known_secrets = world.run, set[str]()
    for entry in list(world.entries.values()):
        known_secrets |= {name for name, given in entry.latest.supplied.items() if given.is_override}
    flags = ["--from", run.options.from_] if run.options.from_ else []
    secrets = []
    for override in run.runtime.overrides:
        scoped = f"{override.job}:{override.name}" if override.job else override.name
        if override.value is None:
            flags += ["--drop-var", scoped]
        elif ENV_PREFIX + override.name in known_secrets or is_secret_variable(override.name, override.value):
            secrets.append(f"`{scoped}`")
        else:
            flags += ["--var", f"{scoped}={override.value}"]
    if vars_only:
        flags.append("--vars-only")
    line = commands.line("deploy", *jobs, *flags)
    return f"{line}, and give it {some_of(secrets)} again" if secrets else line
