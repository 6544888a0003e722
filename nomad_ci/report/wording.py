"""The phrases and groupings that the text and Markdown reports share."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nomad_ci.core.address import NOUNS, display_name
from nomad_ci.core.problems import Problem, count_of, cut_short, some_of
from nomad_ci.core.results import (
    FAILURES,
    HIDDEN,
    UNPLACED,
    FieldDiff,
    Happening,
    JobReport,
    Report,
    Standing,
    TextDiff,
    ValueChange,
)

_MOST_HARMFUL_FIRST = (
    "behind", "stop", "one-shot", "undone", "placement", "missing-volume", "missing-variable", "preemption", "drift",
    "paused", "held",
)  # fmt: skip
_ROUTINE = (
    "not-checked",
    "stale-lock",
    "long-deadline",
    "nomad-warning",
    "unused-config",
    "history",
    "github",
    "webhook",
)
_EFFECT_WORDS = {
    "stops": "to stop", "runs_once": "to run once", "restarts": "to restart", "starts": "to start",
    "creates": "to create",
    "scales": "to scale", "in_place": "to update in place", "updates": "to update", "future_runs": "to register",
    "resumes": "to resume", "adopted": "to adopt", "released": "to release", "held": "held",
    "unplaced": "that cannot be placed", "fails": "failing", "nothing": "with no effect",
}  # fmt: skip
_STATE_WORDS = {
    "submitting": "cut short", "launching": "cut short", "watching": "under way", "dormant": "adopted",
    "awaiting_promotion": "awaiting promotion",
}  # fmt: skip

STATUS_HEADINGS = ["Job", "Type", "Serving", "Since", "Health", "Last tried", "Drift"]
HISTORY_HEADINGS = ["Time", "Commit", "Version", "Result", "Actor", "Variables", "Why", "Run"]
TIMELINE_HEADINGS = ["Time", "Environment", "Event", "Jobs", "Release", "Actor", "Why", "Run"]
NO_HISTORY = "No attempt has been recorded."
NO_TIMELINE = "Nothing has been recorded."
RECEIPTS = ("deploy", "rollback", "reject")  # the kinds of report that give each job a result


class Notice(NamedTuple):
    """One problem, with all the jobs that have it."""

    problem: Problem
    jobs: tuple[str, ...]

    @property
    def is_routine(self) -> bool:
        """Whether it says nothing of what the change does to the jobs."""
        return self.problem.severity == "warning" and self.problem.code in _ROUTINE

    @property
    def place(self) -> str | None:
        problem = self.problem
        if problem.path and problem.line:
            return f"{problem.path}:{problem.line}"
        if problem.path and not self.jobs:
            return problem.path
        return None


def notices(problems: Iterable[Problem]) -> list[Notice]:
    grouped: dict[object, list[Problem]] = {}
    for problem in problems:
        key: object = problem
        if problem.job and not problem.line:  # several jobs can have this same problem
            key = (problem.severity, problem.code, problem.message, problem.hint)
        grouped.setdefault(key, []).append(problem)
    found = [Notice(same[0], tuple(dict.fromkeys(item.job for item in same if item.job))) for same in grouped.values()]
    return sorted(found, key=lambda notice: (notice.problem.severity != "error", _harm(notice.problem)))


def _harm(problem: Problem) -> int:
    if problem.code in _MOST_HARMFUL_FIRST:
        return _MOST_HARMFUL_FIRST.index(problem.code)
    return len(_MOST_HARMFUL_FIRST)


def outages(report: Report) -> str | None:
    """What a reviewer must know before all else."""
    names = [f"`{job.name}`" for job in in_turn(report.jobs) if job.effect and job.effect.outage]
    return f"{some_of(names, 20)} will be down during this deploy." if names else None


def headline(report: Report) -> str:
    own = [row for row in report.jobs if not row.backlog]
    jobs, resources = [row for row in own if not row.is_resource], [row for row in own if row.is_resource]
    if report.kind == "plan":
        counts = {"job": _effect_counts(jobs, len(report.adopted)), "resource": _effect_counts(resources, 0)}
    else:
        counts = {"job": _result_counts(jobs), "resource": _result_counts(resources)}
    if report.kind in ("rollback", "reject"):
        counts["job"] = {"rolled back" if words == "deployed" else words: n for words, n in counts["job"].items()}
    clauses = [_listed(found, noun, names_each=bool(resources)) for noun, found in counts.items() if found]
    backlog = Counter("resource" if row.is_resource else "job" for row in report.jobs if row.backlog and row.is_touched)
    if backlog:
        others = " and ".join(count_of(number, noun) for noun, number in sorted(backlog.items()))
        return f"{'; '.join(clauses) or 'no job changes here'}, and {others} from outside this change"
    if clauses:
        return "; ".join(clauses)
    if any(problem.severity == "error" for problem in report.problems):
        return "failed"
    if report.kind == "deploy":
        return "nothing to deploy"
    return "no job changes"


def _listed(counts: Mapping[str, int], noun: str, *, names_each: bool) -> str:
    if len(counts) == 1 or names_each:
        return ", ".join(f"{count_of(number, noun)} {words}" for words, number in counts.items())
    return ", ".join(f"{number} {words}" for words, number in counts.items())


def _effect_counts(jobs: list[JobReport], adopted: int) -> dict[str, int]:
    kinds = Counter[str]("unplaced" if _is_unplaced(job) else job.effect.kind for job in jobs if job.effect)
    kinds["adopted"] += adopted
    return {words: kinds[kind] for kind, words in _EFFECT_WORDS.items() if kinds[kind]}


def _is_unplaced(job: JobReport) -> bool:
    return not job.is_resource and any(problem.code in UNPLACED for problem in job.problems)


def _result_counts(jobs: list[JobReport]) -> dict[str, int]:
    return dict(sorted(Counter(map(_result_words, jobs)).items()))


def _result_words(job: JobReport) -> str:
    return str(job.result or job.change).replace("_", " ")


def title(report: Report) -> str:
    if report.env in (None, "default"):
        return report.kind
    return f"{report.kind} for {report.env}"


def summary(report: Report) -> str:
    line = f"{title(report)}: {headline(report)}."
    return line[0].upper() + line[1:]


def headings(usual: list[str], rows: Iterable[JobReport]) -> list[str]:
    """A table's first heading is `Job` only if that is all that it lists."""
    if any(row.is_resource for row in rows):
        return ["Name", *usual[1:]]
    return usual


def names_envs(report: Report) -> bool:
    return len({job.env for job in report.jobs}) > 1


def outcome(job: JobReport) -> str:
    if job.effect:
        summary = job.effect.summary
    elif job.detail and job.result in FAILURES:
        summary = f"{_result_words(job)}; {job.detail}"
    elif job.detail:
        summary = f"{_result_words(job)} ({job.detail})"
    else:
        summary = _result_words(job)
    return "; ".join([summary, *map(_value_text, job.values), *_images(job)])


def _value_text(change: ValueChange) -> str:
    old, new = ("(git's)" if text is None else cut_short(text) or '""' for text in (change.old, change.new))
    text = f"{change.name} {old} → {new}"
    if change.source:
        text += f", healthy in {change.source}"
    if change.since:
        text += f" since {change.since}"
    return text


def _images(job: JobReport) -> list[str]:
    found = []
    for change in job.fields:
        if change.name == "config.image" and change.new and change.old != change.new != HIDDEN:
            old, new = ("`" + value.strip('"') + "`" for value in (change.old or "", change.new))
            found.append(f"image {old} → {new}" if change.old else f"image {new}")
        elif change.name == "config.image" and change.new:
            found.append("a new image")
    return list(dict.fromkeys(found))


def in_turn(jobs: Iterable[JobReport]) -> list[JobReport]:
    """In the order of deploying."""
    return sorted(jobs, key=lambda job: job.turn)


def is_held_backlog(job: JobReport) -> bool:
    """Whether it is listed apart from the rest of the backlog, since the deploy would not apply it."""
    return job.backlog and job.effect is not None and job.effect.kind == "held"


def is_folded(job: JobReport) -> bool:
    """Whether a change has no effect on it, and there is no more to say."""
    return job.effect is not None and job.effect.kind == "nothing" and not (job.problems or job.fields or job.diffs)


def field_text(change: FieldDiff) -> str:
    if change.old is None:
        return f"+ {change.name}: {change.new}"
    if change.new is None:
        return f"- {change.name}: {change.old}"
    return f"~ {change.name}: {change.old} → {change.new}"


def shared_diffs(jobs: Iterable[JobReport]) -> dict[TextDiff, list[str]]:
    """Diffs of files that several jobs read, so that each is shown once."""
    readers: dict[TextDiff, list[str]] = {}
    for job in jobs:
        for diff in job.diffs:
            if diff.title in job.files or diff.title in job.because:
                readers.setdefault(diff, []).append(job.name)
    return {diff: names for diff, names in readers.items() if len(names) > 1}


def status_row(job: JobReport) -> list[str]:
    standing, attributes = job.standing, job.attributes or {}
    assert standing
    serving = "-"
    if standing.serving_commit:
        serving = " ".join([standing.serving_commit[:7], *_assignments(standing.vars)])
    name, kind, drift = job.name, attributes.get("type") or "-", standing.drift or "none"
    if job.is_resource:
        name, kind = display_name(job.namespace, job.id), NOUNS[job.kind]
    return [name, kind, serving, standing.since or "-", standing.health, _last_tried(standing), drift]


def _last_tried(standing: Standing) -> str:
    waiting = [f"{_value_text(change)} waits" for change in standing.waiting]
    if not standing.last_state:
        return ", ".join(["never", *waiting])
    words = [f"{(standing.commit or '')[:7]} {_STATE_WORDS.get(standing.last_state, standing.last_state)}".strip()]
    if standing.pending:
        words.append("behind")
    if standing.paused:
        words.append("paused")
    return ", ".join([*words, *waiting])


def drift_lines(job: JobReport) -> list[str]:
    fields = job.standing.drifted if job.standing else ()
    return [f"{field.label}: git has {field.git or 'none'}, live is {field.live or 'unset'}" for field in fields]


def history_rows(job: JobReport) -> list[list[str]]:
    rows = []
    for event in job.history or ():
        result = event["result"].replace("_", " ")
        if event["rollback"]:
            result += " (rollback)"
        version = "-" if event["version"] is None else str(event["version"])
        commit, variables = (event["commit"] or "-")[:7], " ".join(_assignments(event["vars"]))
        why = "; ".join(filter(None, [event["reason"], event["cause"]]))
        actor, run_url = event["actor"] or "-", event["run_url"] or ""
        rows.append([event["time"] or "-", commit, version, result, actor, variables, cut_short(why, 160), run_url])
    return rows


def timeline_row(happening: Happening, *, names_env: bool) -> list[str]:
    release = " ".join(filter(None, [(happening.commit or "")[:7], *_assignments(happening.vars)]))
    jobs, env = some_of(happening.jobs) or "(all)", happening.env if names_env else ""
    why, run_url = cut_short(happening.why or "", 160), happening.run_url or ""
    return [happening.time, env, happening.event, jobs, release, happening.actor or "-", why, run_url]


def trouble_lines(job: JobReport) -> list[str]:
    """Why a job of a status is not well, and why its last deploy failed."""
    lines = []
    if job.standing and job.standing.cause:
        lines.append(f"now: {job.standing.cause}")
    if job.standing and (failure := job.standing.last_failure):
        who = f", by {failure['actor']}" if failure["actor"] else ""
        run = f", in {failure['run_url']}" if failure["run_url"] else ""
        cause = failure["cause"] or "its cause was not recorded"
        lines.append(f"{(failure['commit'] or '')[:7]} failed at {failure['time']}{who}{run}: {cause}")
    return lines


def _assignments(variables: Mapping[str, str]) -> list[str]:
    return [f"{name}={cut_short(value)}" for name, value in variables.items()]
