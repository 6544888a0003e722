"""Reports for a terminal or a log."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import TextIO

from nomad_ci.core.problems import Problem, count_of, some_of
from nomad_ci.core.results import JobReport, Report, TextDiff
from nomad_ci.report import wording
from nomad_ci.report.escaping import inert, printable

_STYLES = {"bold": "1", "faint": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}
_SIGNS = {"added": "+", "changed": "~", "removed": "-", "none": "="}
_SIGN_STYLES = {"+": "green", "-": "red", "~": "yellow", "@": "cyan"}
_SEVERITY_STYLES = {"error": "red", "warning": "yellow"}
_RESULT_STYLES = {
    "failed": "red",
    "timed_out": "red",
    "blocked": "red",
    "held": "yellow",
    "awaiting_promotion": "yellow",
}


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


class Text:
    """A writer of reports and problems as plain text, with or without colour."""

    def __init__(self, *, colour: bool) -> None:
        self._colour = colour

    def paint(self, text: str, style: str | None = None) -> str:
        shown = printable(text)
        if self._colour and style:
            return f"\x1b[{_STYLES[style]}m{shown}\x1b[0m"
        return shown

    def problems(self, problems: Iterable[Problem]) -> str:
        return _joined(self._notice_lines(wording.notices(problems)))

    def report(self, report: Report) -> str:
        """A plan has its warnings in it. All other problems are left to `problems`."""
        match report.kind:
            case "plan":
                lines = self._plan(report)
            case "list":
                lines = self._listing(report)
            case "status":
                lines = self._status(report)
            case "history" if report.timeline is not None:
                lines = self._timeline(report)
            case "history":
                lines = self._history(report)
            case "diff" | "deploy" | "rollback" | "reject":
                lines = self._changes(report)
            case _:
                lines = iter(())
        return _joined([*lines, *map(self.paint, report.notes)])

    def _notice_lines(self, notices: Iterable[wording.Notice]) -> Iterator[str]:
        for notice in notices:
            problem = notice.problem
            severity = self.paint(f"{problem.severity}:", _SEVERITY_STYLES[problem.severity])
            message = problem.message
            if subject := notice.place or ", ".join(notice.jobs):
                message = f"{subject}: {message}"
            yield f"{severity} {self.paint(message)} {self.paint(f'[{problem.code}]', 'faint')}"
            yield f"  {self.paint('hint:', 'cyan')} {self.paint(problem.hint)}"

    def _name(self, job: JobReport, report: Report) -> str:
        name = self.paint(job.name, "bold")
        if report.env is None and job.env != "default":
            return f"{name} [{job.env}]"
        return name

    def _listing(self, report: Report) -> Iterator[str]:
        for job in report.jobs:
            yield f"{self._name(job, report)}  {self.paint(job.key)}"
            for path in job.files:
                yield f"  {self.paint(path)}"

    def _heading(self, job: JobReport, report: Report) -> Iterator[str]:
        sign = _SIGNS[job.change or "none"]
        outcome = self.paint(wording.outcome(job), _RESULT_STYLES.get(job.result or ""))
        yield f"{self.paint(sign, _SIGN_STYLES.get(sign))} {self._name(job, report)}: {outcome}"
        if job.because:
            yield f"    {self.paint('because of', 'faint')} {self.paint(some_of(job.because, 20))}"

    def _changes(self, report: Report) -> Iterator[str]:
        for job in wording.in_turn(report.jobs):
            yield from self._heading(job, report)
        if report.jobs or not any(problem.severity == "error" for problem in report.problems):
            yield self.paint(wording.summary(report), "bold")

    def _plan(self, report: Report) -> Iterator[str]:
        warnings = [notice for notice in wording.notices(report.problems) if notice.problem.severity == "warning"]
        if at_stake := [notice for notice in warnings if not notice.is_routine]:
            yield from self._notice_lines(at_stake)
            yield ""
        shared = wording.shared_diffs(report.jobs)
        with_rows = [job for job in report.jobs if not wording.is_folded(job)]
        with_rows.sort(key=lambda job: (job.backlog, wording.is_held_backlog(job), job.turn))
        for heading, jobs in itertools.groupby(with_rows, _section):
            if heading:
                yield self.paint(heading, "bold")
                yield ""
            for job in jobs:
                yield from self._heading(job, report)
                yield from self._fields(job)
                for diff in job.diffs:
                    if diff in shared:
                        yield f"    {self.paint(diff.title)}: see below"
                    else:
                        yield from self._diff(diff)
                yield ""
        for diff, names in shared.items():
            yield self.paint(f"Read by {count_of(len(names), 'job')}: {some_of(names)}", "bold")
            yield from self._diff(diff)
            yield ""
        if folded := [self._name(job, report) for job in report.jobs if wording.is_folded(job)]:
            yield f"No effect on {', '.join(folded)}."
            yield ""
        if routine := [notice for notice in warnings if notice.is_routine]:
            yield from self._notice_lines(routine)
            yield ""
        yield self.paint(wording.summary(report), "bold")
        if outages := wording.outages(report):
            yield self.paint(outages, "red")

    def _fields(self, job: JobReport) -> Iterator[str]:
        for block, changes in itertools.groupby(job.fields, lambda change: change.block):
            indent = "    "
            if block:
                yield indent + self.paint(block)
                indent += "  "
            for line in map(wording.field_text, changes):
                yield indent + self.paint(line, _SIGN_STYLES[line[0]])

    def _diff(self, diff: TextDiff) -> Iterator[str]:
        yield f"    {self.paint(diff.title)}"
        for line in diff.lines:
            yield f"    | {self.paint(line, _SIGN_STYLES.get(line[0]))}"

    def _status(self, report: Report) -> Iterator[str]:
        rows = [wording.status_row(job) for job in report.jobs]
        for row, job in zip(rows, report.jobs, strict=True):
            if wording.names_envs(report):
                row[0] += f" [{job.env}]"
        heading, *lines = _columns(wording.headings(wording.STATUS_HEADINGS, report.jobs), rows)
        yield self.paint(heading, "bold")
        for line, job in zip(lines, report.jobs, strict=True):
            yield self.paint(line, "yellow" if job.standing and job.standing.drift else None)
            yield from (
                f"    {self.paint(field)}" for field in (*wording.trouble_lines(job), *wording.drift_lines(job))
            )

    def _timeline(self, report: Report) -> Iterator[str]:
        rows = [wording.timeline_row(happening, names_env=report.env is None) for happening in report.timeline or ()]
        if not rows:
            yield wording.NO_TIMELINE
            return
        heading, *lines = _columns(wording.TIMELINE_HEADINGS, rows)
        yield self.paint(heading, "bold")
        yield from lines

    def _history(self, report: Report) -> Iterator[str]:
        for job in report.jobs:
            yield self._name(job, report)
            if not job.history:
                yield f"  {wording.NO_HISTORY}"
                continue
            heading, *lines = _columns(wording.HISTORY_HEADINGS, wording.history_rows(job))
            yield f"  {self.paint(heading, 'faint')}"
            yield from (f"  {line}" for line in lines)


def _section(job: JobReport) -> str:
    if wording.is_held_backlog(job):
        return "The deploy would go on holding, from outside this change:"
    return "The deploy would also apply, from outside this change:" if job.backlog else ""


def _columns(headings: list[str], rows: list[list[str]]) -> list[str]:
    """A column with nothing in it is left out."""
    table = [[heading.upper() for heading in headings], *([printable(text) for text in row] for row in rows)]
    columns = [column for column in zip(*table, strict=True) if any(column[1:]) or not rows]
    padded = [[text.ljust(max(map(len, column))) for text in column] for column in columns]
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def _joined(lines: Iterable[str]) -> str:
    return inert("".join(f"{line}\n" for line in lines))
