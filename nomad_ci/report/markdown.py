"""Reports for a pull request or a job summary. When space runs out, diffs shrink first and warnings last."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nomad_ci.problems import count_of, some_of
from nomad_ci.report import wording
from nomad_ci.report.escaping import cell, code, diff_block, html_code, inert, prose
from nomad_ci.report.wording import Notice
from nomad_ci.results import JobReport, Report, TextDiff

COMMENT_LIMIT = 65_536
_UNFOLDED_LINES = 40
_LONGEST_LINE = 400
_CAUSES_SHOWN = 3


@dataclass(frozen=True)
class _Detail:
    diff_lines: int | None = None  # for each job; None: all
    has_table: bool = True
    has_hints: bool = True
    message_length: int | None = None
    merges_by_code: bool = False
    most_names: int | None = None


_SHRINKING = (
    _Detail(),
    *(_Detail(lines) for lines in (400, 100, 30, 10, 4, 0)),
    _Detail(0, has_table=False),
    _Detail(0, has_table=False, has_hints=False),
    _Detail(0, has_table=False, has_hints=False, message_length=100),
    _Detail(0, has_table=False, has_hints=False, merges_by_code=True),
    *(_Detail(0, False, False, 100, True, names) for names in (1000, 300, 100, 20, 3)),
)


def comment_length(text: str) -> int:
    """GitHub may count a character outside the basic plane as two."""
    return len(text.encode("utf-16-le")) // 2


def render(
    report: Report, limit: int = COMMENT_LIMIT, *, more_at: str = "`nomad-ci plan`", in_bytes: bool = False
) -> str:
    """`more_at` is Markdown that says where to find what was left out."""
    text = ""
    for detail in _SHRINKING:
        blocks = list(_Page(report, detail).blocks())
        if detail != _Detail():
            blocks.append(f"Shortened to fit. For the whole report, see {more_at}.")
        text = inert("\n\n".join(blocks) + "\n")
        if (len(text.encode()) if in_bytes else comment_length(text)) <= limit:
            return text
    return text[: limit // 4]


class _Page:
    def __init__(self, report: Report, detail: _Detail) -> None:
        self._report, self._detail = report, detail
        self._names_envs = wording.names_envs(report)

    def blocks(self) -> Iterator[str]:
        report = self._report
        has_headline = report.kind in ("plan", "deploy", "diff")
        headline = f": {wording.headline(report)}" if has_headline else ""
        yield f"### Nomad {prose(wording.title(report))}{headline}"
        yield from self._alerts()
        own, backlog = ([job for job in report.jobs if job.backlog == is_backlog] for is_backlog in (False, True))
        if own:
            yield self._overview(own)
        if backlog:
            yield "**The deploy would also apply**, from outside this change:"
            yield self._overview(backlog)
        if self._detail.diff_lines != 0:
            yield from self._details()
        yield from map(prose, report.notes)
        if report.commit:
            yield f"<sub>nomad-ci, at commit {html_code(report.commit[:7])}</sub>"

    def _names(self, names: Iterable[str]) -> str:
        listed = list(map(code, names))
        return some_of(listed, self._detail.most_names or len(listed))

    def _alerts(self) -> Iterator[str]:
        found = wording.notices(self._report.problems)
        for severity, kind in (("error", "CAUTION"), ("warning", "WARNING")):
            notices = [notice for notice in found if notice.problem.severity == severity]
            lines = self._merged(notices) if self._detail.merges_by_code else map(self._alert, notices)
            if notices:
                yield "\n".join([f"> [!{kind}]", *(f"> - {line}" for line in lines)])

    def _alert(self, notice: Notice) -> str:
        problem, length = notice.problem, self._detail.message_length
        subject = code(notice.place) if notice.place else self._names(notice.jobs)
        message = problem.message if not length or len(problem.message) <= length else f"{problem.message[:length]}…"
        text = f"{subject}: {prose(message)}" if subject else prose(message[:1].upper() + message[1:])
        return f"{text.removesuffix('.')}. {prose(problem.hint)}" if self._detail.has_hints else text

    def _merged(self, notices: list[Notice]) -> Iterator[str]:
        by_code: dict[str, list[Notice]] = {}
        for notice in notices:
            by_code.setdefault(notice.problem.code, []).append(notice)
        for name, same in by_code.items():
            subjects = dict.fromkeys(subject for notice in same for subject in notice.jobs or [notice.place or ""])
            yield f"**{name}** (such as: {prose(same[0].problem.message[:200])}): {self._names(filter(None, subjects))}"

    def _label(self, job: JobReport) -> str:
        return f"{job.name} [{job.env}]" if self._names_envs else job.name

    def _overview(self, jobs: list[JobReport]) -> str:
        kind = self._report.kind
        if not self._detail.has_table:
            groups: dict[str, list[str]] = {}
            for job in jobs:
                word = (
                    job.effect.kind
                    if job.effect
                    else job.result or job.change or (job.standing and job.standing.health)
                )
                groups.setdefault(str(word or "jobs").replace("_", " "), []).append(self._label(job))
            return "\n".join(f"- **{prose(word)}**: {self._names(names)}" for word, names in groups.items())
        if kind == "status":
            rows = [[code(self._label(job)), *map(prose, wording.status_row(job)[1:])] for job in jobs]
            return _table(wording.STATUS_HEADINGS, rows)
        if kind not in ("plan", "deploy", "diff"):
            return _table(
                ["Job", "Jobspec", "Files"],
                [[code(self._label(job)), code(job.jobspec), self._names(job.files)] for job in jobs],
            )
        rows = [[code(self._label(job)), self._cause(job), prose(wording.outcome(job))] for job in jobs]
        return _table(["Job", "Cause", {"plan": "Effect", "deploy": "Result"}.get(kind, "Change")], rows)

    def _cause(self, job: JobReport) -> str:
        causes = some_of(map(code, job.because), _CAUSES_SHOWN)
        return (
            f"{job.change}: {causes}"
            if job.change in ("added", "removed") and causes and self._report.kind != "diff"
            else causes
        )

    def _details(self) -> Iterator[str]:
        shared = wording.shared_diffs(self._report.jobs)
        sections = [
            (f"{html_code(diff.title)}, read by {count_of(len(names), 'job')}", list(diff.lines))
            for diff, names in shared.items()
        ]
        for job in self._report.jobs:
            lines = [
                *_field_lines(job),
                *(line for diff in job.diffs if diff not in shared for line in _diff_lines(diff)),
            ]
            sections += [(html_code(self._label(job)), lines)] if lines else []
        is_short = sum(len(lines) for _, lines in sections) <= _UNFOLDED_LINES
        for summary, lines in sections:
            block = diff_block(self._shortened(lines))
            yield f"<details{' open' * is_short}><summary>{summary}</summary>\n\n{block}\n\n</details>"

    def _shortened(self, lines: list[str]) -> list[str]:
        most = self._detail.diff_lines
        if most is None:
            return lines
        kept = [line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…" for line in lines[:most]]
        return kept + [f"# {count_of(len(lines) - most, 'more line')}"] * (len(lines) > most)


def _field_lines(job: JobReport) -> Iterator[str]:
    for block, changes in itertools.groupby(job.fields, lambda change: change.block):
        yield f"# {block or 'job'}"
        yield from (
            wording.field_text(change).replace("~", "!", 1) if change.old and change.new else wording.field_text(change)
            for change in changes
        )


def _diff_lines(diff: TextDiff) -> list[str]:
    return [f"# {diff.title}", *diff.lines]


def _table(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(map(cell, row))} |" for row in (headings, ["---"] * len(headings), *rows))
