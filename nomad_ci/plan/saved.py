"""A plan as it is saved, in a file or a comment. It is a constraint on a later deploy, never a script for it.

It holds names, and digests of what is committed or public. Nothing in it is made from a secret.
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
from nomad_ci.ledger.entry import Entry, Stored
from nomad_ci.ledger.supplied import ENV_PREFIX
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.model import Change
from nomad_ci.plan.resources.decide import ResourceFacts
from nomad_ci.render.target import JobTarget

FORMAT = 1

_DIGEST_LENGTH = 12


class Step(Stored, frozen=True):
    """What a plan showed for one job or resource."""

    id: str
    jobspec: str  # the job's key
    action: Literal["nothing", "submit", "stop"]
    inputs: str = ""  # its committed files and --var values
    environment: Mapping[str, str] = {}  # each public NOMAD_VAR_* that the plan had
    before: tuple[str, ...] = ()  # the fingerprints that the change was shown against
    after: str = ""  # the one that it leads to
    exists: bool = False
    restamps: bool = False
    launches: bool = False
    purges: bool = False
    edited_index: int = 0  # of the live job, if the plan showed edits in it that would be overwritten
    edits: str = ""  # likewise for a resource, a digest of them


class SavedPlan(Stored, frozen=True, dict=True):
    """The steps of one plan, and what it was for. An offline plan may not know its project."""

    env: str
    project: str = ""
    commit: str = ""
    steps: tuple[Step, ...] = ()

    @cached_property
    def by_job(self) -> dict[tuple[str, str], Step]:
        return {(step.id, step.jobspec): step for step in self.steps}


def step_for(change: Change[Any], shown_against: JobTarget | None = None) -> Step:
    """`shown_against` is the version of a job that a plan's diff began from."""
    if isinstance(change.target, JobTarget):
        return _step_for_job(change, change.target, shown_against)
    if isinstance(change.facts, ResourceFacts):
        return _step_for_resource(change)
    return Step(change.address.id, change.target.key, "stop", purges=change.decision.purges)


def _step_for_job(change: Change[JobFacts], target: JobTarget, shown_against: JobTarget | None) -> Step:
    entry, live_state = change.entry, change.facts.live_state
    inputs = {name: value for name, value in target.inputs.items() if name in target.committed_input_names}
    before = [last_fingerprint(entry)]
    if shown_against:
        before.append(shown_against.fingerprint[:_DIGEST_LENGTH])
    is_unaccounted_for = change.facts.is_drifted or not (entry and entry.is_known)
    return Step(
        target.address.id,
        target.key,
        "submit" if change.action == "submit" else "nothing",
        digest(inputs, _DIGEST_LENGTH),
        {name: target.inputs[ENV_PREFIX + name] for name in target.public_environment},
        tuple(dict.fromkeys(before)),
        target.fingerprint[:_DIGEST_LENGTH],
        change.facts.exists,
        change.decision.restamps,
        change.decision.launches,
        edited_index=live_state.index if live_state and is_unaccounted_for else 0,
    )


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


def without_vars(target: JobTarget, entry: Entry) -> tuple[str, str]:
    """A step's `inputs`, and the fingerprint before it, for a plan that did not know the job's --var values."""
    locked = target.snapshot.lock.inputs(target.job, None)
    inputs = {name: digest([target.job.id, text], 16) for name, text in locked.items()}
    given = {f"vars.{name}" for name in entry.vars}
    before = {name: text for name, text in entry.latest.inputs.items() if name not in given}
    before |= {name: inputs[name] for name in given & inputs.keys()}
    return digest(inputs, _DIGEST_LENGTH), digest(before, _DIGEST_LENGTH)


def last_fingerprint(entry: Entry | None) -> str:
    return entry.latest.fingerprint[:_DIGEST_LENGTH] if entry and entry.is_known else ""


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
