"""What could hurt: the warnings of a plan."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from nomad_ci.config.settings import JobOptions
from nomad_ci.core.address import Address
from nomad_ci.core.problems import Problem, some_of, warning
from nomad_ci.core.results import UNPLACED
from nomad_ci.explain.effects import RENDERS_THE_SAME
from nomad_ci.nomad import labels
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan.model import Outcome

ONE_SHOT = warning("one-shot", "this runs the job once, as soon as it deploys", "Make sure that it is safe to run.")
STOP = warning("stop", "this stops the job", "To leave it running, keep its jobspec and exclude it in nomad-ci.toml.")


def long_deadlines(job: NomadJob, options: JobOptions) -> Iterator[Problem]:
    if options.detach:
        return
    updates = [update for update in (job.update, *(group.update for group in job.groups)) if update]
    longest = {
        "healthy_deadline": max((update.healthy_deadline for update in updates), default=0),
        "progress_deadline": max((update.progress_deadline for update in updates), default=0),
    }
    for name, length in longest.items():
        if length > options.timeout_seconds * 1e9:
            message = f"`{name}` is {labels.duration(length)}, but a deploy waits only {options.timeout}"
            hint = "Raise the job's `timeout`, or a slow rollout is reported as timed out."
            yield warning("long-deadline", message, hint)
            return


def after_freeing_port(outcome: Outcome, holders: Iterable[Address]) -> Outcome:
    """The outcome of a job whose port will be free by the time that it is placed."""
    others = [problem for problem in outcome.problems if problem.code != "placement"]
    names = some_of(f"`{address.id}`" for address in holders)
    message = f"this stops {names} first, to free a static port, so nothing serves it until this job is up"
    return replace(outcome, problems=(*others, warning("stop", message, "Give it another port to avoid the gap.")))


def in_the_summary(outcome: Outcome) -> Outcome:
    """Has a job's effect itself say what would make it untrue."""
    effect = outcome.effect
    assert effect
    parts = [effect.summary]
    if unplaced := [problem.message for problem in outcome.problems if problem.code in UNPLACED]:
        takes_some_down = effect.restarts or effect.stops
        parts = [*unplaced, effect.summary] if takes_some_down else unplaced
    elif ineffective := [problem.message for problem in outcome.problems if problem.code == "no-effect"]:
        parts = ["no effect" if effect == RENDERS_THE_SAME else effect.summary, *ineffective]
    return replace(outcome, effect=effect._replace(summary="; ".join(parts)))


def scaled_to_zero(before: NomadJob, after: NomadJob) -> Iterator[Problem]:
    emptied = [name for name, count in before.counts.items() if count and not after.counts.get(name)]
    hint = "Nothing serves in its place. Make sure that this is meant."
    if emptied and not any(after.counts.values()):
        yield warning("stop", "this scales the job to 0, which stops all of its allocations", hint)
    elif emptied:
        yield warning("stop", f"this stops every allocation of {some_of(f'group `{name}`' for name in emptied)}", hint)


def unknown_settings(settings: Iterable[str]) -> Problem:
    names = some_of(f"`{name}`" for name in sorted(settings))
    message = f"the plan cannot tell what {names} will be, since a value that it lacks decides that"
    hint = (
        "Go by the diff of its files. If the variable is not secret, list it in `public_vars` and give it to the plan."
    )
    return warning("not-checked", message, hint)
