"""A report as one short message for Slack or Mattermost. Nothing in it can mention anyone, or be a link."""

import re

from nomad_ci.core.problems import count_of, cut_short, some_of
from nomad_ci.core.results import Report
from nomad_ci.report import wording
from nomad_ci.report.escaping import PLAIN_URL, printable

_MOST_JOBS, _MOST_ERRORS, _LONGEST_LINE = 15, 3, 300
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_ACTIVE = re.compile(r"[@#~](?=\w)|\](?=[(\[:])|:(?=//)|(?<=www)\.")  # a zero-width space after each disarms it


def render(command: str, report: Report) -> str:
    where = "" if report.env in (None, "default") else f" in {report.env}"
    at = f" at {report.commit[:7]}" if report.commit and command == "deploy" else ""
    lines = [f"nomad-ci {command}{where}{at}, by {report.actor}: {_headline(report)}"]
    if report.reason:
        lines.append(f"Reason: {report.reason}")
    rows = [job for job in wording.in_turn(report.jobs) if job.result != "unchanged"]
    rows.sort(key=lambda job: job.result == "deployed")
    lines += [f"• {job.name}: {wording.outcome(job)}" for job in rows[:_MOST_JOBS]]
    if len(rows) > _MOST_JOBS:
        lines.append(f"• and {count_of(len(rows) - _MOST_JOBS, 'more job')}")
    errors = [notice for notice in wording.notices(report.problems) if notice.problem.severity == "error"]
    for notice in errors[:_MOST_ERRORS]:
        subject = f"{some_of(notice.jobs)}: " if notice.jobs else ""
        lines.append(f"Error: {subject}{notice.problem.message}")
    text = "\n".join(map(_as_text, lines))
    return f"{text}\n{report.run_url}" if PLAIN_URL.fullmatch(report.run_url) and "@" not in report.run_url else text


def _headline(report: Report) -> str:
    if report.timeline:
        [happening] = report.timeline
        words = f"{happening.event} {some_of(happening.jobs) or 'everything'}"
        return f"{words}: {happening.why}" if happening.why else words
    if report.kind == "error" and report.notes:
        return report.notes[0]
    return wording.headline(report)


def _as_text(line: str) -> str:
    return _ACTIVE.sub("\\g<0>\u200b", printable(cut_short(line, _LONGEST_LINE))).translate(_ENTITIES)
