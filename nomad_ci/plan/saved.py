"""A plan as it is saved, in a file or a comment. It is a constraint on a later deploy, never a script for it.

It holds names, public values, and digests of what is committed or public. Nothing in it is made from a secret.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from nomad_ci.core.digests import digest
from nomad_ci.core.hints import Commands
from nomad_ci.core.problems import Failure, failure
from nomad_ci.ledger.entry import Entry, Release, Stored
from nomad_ci.ledger.supplied import ENV_PREFIX
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.model import Change
from nomad_ci.plan.resources.decide import ResourceFacts
from nomad_ci.plan.world import World
from nomad_ci.render.target import JobTarget

FORMAT = 1

_DIGEST_LENGTH = 12


class Step(Stored, frozen=True):
    """What a plan showed for one job or resource."""

    id: str
    jobspec: str  # the job's key
    action: Literal["nothing", "submit", "stop"]
    inputs: str = ""  # its committed files and settings; where it has no `release`, its --var values too
    environment: Mapping[str, str] = {}  # each public NOMAD_VAR_* that the plan had
    before: tuple[str, ...] = ()  # the fingerprints that the change was shown against
    after: str = ""  # the one that it leads to
    exists: bool = False
    restamps: bool = False
    launches: bool = False
    purges: bool = False
    edited_index: int = 0  # of the live job, if the plan showed edits in it that would be overwritten
    edits: str = ""  # likewise for a resource, a digest of them
    region: str = ""  # this and the next are empty where the plan could not know
    namespace: str = ""
    release: Release | None = None
    replaced: Mapping[str, str | None] = {}  # the old value of each --var that it changes

    @property
    def values(self) -> set[tuple[str, str | None, str | None]]:
        """The name, the old value and the new one of each --var that it changes."""
        new = self.release.vars if self.release else {}
        return {(name, old, new.get(name)) for name, old in self.replaced.items()}


class SavedPlan(Stored, frozen=True, dict=True):
    """The steps of one plan, and what it was for. An offline plan may not know its project."""

    env: str
    project: str = ""
    commit: str = ""
    steps: tuple[Step, ...] = ()

    @cached_property
    def by_job(self) -> dict[tuple[str, str], Step]:
        return {(step.id, step.jobspec): step for step in self.steps}


def step_for(world: World, change: Change[Any], shown_against: JobTarget | None = None) -> Step:
    """`shown_against` is the version of a job that a plan's diff began from."""
    if isinstance(change.target, JobTarget):
        step = _step_for_job(change, change.target, shown_against)
    elif isinstance(change.facts, ResourceFacts):
        step = _step_for_resource(change)
    else:
        step = Step(change.address.id, change.target.key, "stop", purges=change.decision.purges)
    region, namespace = world.place_of(change.address)
    return replace(step, region=region, namespace=namespace)


def _step_for_job(change: Change[JobFacts], target: JobTarget, shown_against: JobTarget | None) -> Step:
    entry, live_state = change.entry, change.facts.live_state
    inputs = _without_values(target.inputs, target.values, target)
    before = _last_fingerprints(entry, target)
    if shown_against:
        old_inputs = _without_values(shown_against.inputs, shown_against.values, shown_against)
        before += [shown_against.fingerprint[:_DIGEST_LENGTH], digest(old_inputs, _DIGEST_LENGTH)]
    is_unaccounted_for = change.facts.is_drifted or not (entry and entry.is_known)
    return Step(
        target.address.id,
        target.key,
        "submit" if change.action == "submit" else "nothing",
        committed_digest(inputs, target),
        {name: target.inputs[ENV_PREFIX + name] for name in target.public_environment},
        tuple(dict.fromkeys(before)),
        digest(inputs, _DIGEST_LENGTH),
        change.facts.exists,
        change.decision.restamps,
        change.decision.launches,
        edited_index=live_state.index if live_state and is_unaccounted_for else 0,
        release=Release(target.release.commit, target.release.vars),
        replaced={value.name: value.old for value in change.values},
    )


def committed_digest(inputs: Mapping[str, str], target: JobTarget) -> str:
    """A digest of a job's inputs, less those that a plan without its NOMAD_VAR_* would lack."""
    run_time = target.inputs.keys() - target.committed_input_names
    return digest({name: text for name, text in inputs.items() if name not in run_time}, _DIGEST_LENGTH)


def _without_values(inputs: Mapping[str, str], values: Iterable[str], target: JobTarget) -> dict[str, str]:
    """Inputs as they would be without these --var values, since a tag may come between a plan and its deploy."""
    given = {f"vars.{name}" for name in values}
    kept = {name: text for name, text in inputs.items() if name not in given}
    locked = target.snapshot.lock.inputs(target.job, None) if given else {}
    return kept | {name: digest([target.job.id, locked[name]], 16) for name in given & locked.keys()}


def _last_fingerprints(entry: Entry | None, target: JobTarget) -> list[str]:
    """That of the last attempt, and the same without its --var values."""
    if not entry or not entry.is_known:
        return [""]
    last = entry.latest
    fingerprints = [last.fingerprint[:_DIGEST_LENGTH]]
    if last.inputs:
        fingerprints.append(digest(_without_values(last.inputs, last.vars, target), _DIGEST_LENGTH))
    return fingerprints


def _step_for_resource(change: Change[ResourceFacts]) -> Step:
    facts, target = change.facts, change.facts.target
    found = target.digests_of(facts.live.data) if facts.live else {}
    edits = {label: found.get(label) for label in facts.live_edits}
    return Step(
        target.address.id,
        target.key,
        "submit" if change.action == "submit" else "nothing",
        change.fingerprint[:_DIGEST_LENGTH],
        exists=facts.exists,
        edits=digest(edits, _DIGEST_LENGTH) if edits else "",
    )


def with_combined(steps: Iterable[Step | None]) -> Iterator[Step | None]:
    """One job's steps, newest first. Where one began as an earlier one ended, the two were also shown as a whole."""
    later: list[Step] = []
    for step in steps:
        yield step
        if step and step.action != "stop":
            combined = [_in_one(step, other) for other in later if step.after in other.before]
            yield from combined
            later = list({(item.after, item.before): item for item in (*later, step, *combined)}.values())


def _in_one(first: Step, second: Step) -> Step:
    return replace(
        second,
        action="submit" if first.action == "submit" else second.action,
        before=first.before,
        exists=first.exists,
        restamps=first.restamps or second.restamps,
        launches=first.launches or second.launches,
    )


def write(plan: SavedPlan) -> str:
    content = msgspec.to_builtins(plan)
    return json.dumps({"nomad_ci_plan": FORMAT, **content, "checksum": digest(content)}, indent=2) + "\n"


def read(text: bytes, path: str, commands: Commands | None = None) -> SavedPlan:
    commands = commands or Commands()
    try:
        content = msgspec.convert(json.loads(text), dict[str, object])
        number = msgspec.convert(content.pop("nomad_ci_plan", None), int)
        if number > FORMAT:
            message = f"the plan has format {number}, and this nomad-ci knows only format {FORMAT}"
            raise failure("newer-format", message, "Upgrade nomad-ci. Nothing was changed.", path)
        checksum = content.pop("checksum", None)
        if checksum != digest(content):
            raise _damaged("it was altered after it was written", path, commands)
        return msgspec.convert(content, SavedPlan)
    except json.JSONDecodeError as error:
        raise _damaged("it is cut short, or is not JSON", path, commands, error.lineno) from None
    except (ValueError, RecursionError):
        raise _damaged("it is not a saved plan", path, commands) from None


def _damaged(why: str, path: str, commands: Commands, line: int | None = None) -> Failure:
    return failure(
        "plan-file",
        f"the plan cannot be used: {why}",
        f"Make it again with {commands.line('plan', '--out', path)}.",
        path,
        line,
    )
