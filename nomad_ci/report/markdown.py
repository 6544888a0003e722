"""Reports for a pull request or a job summary. When space runs out, diffs shrink first and warnings last."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nomad_ci.core.problems import count_of, some_of
from nomad_ci.core.results import JobReport, Report, TextDiff
from nomad_ci.report import wording
from nomad_ci.report.escaping import PLAIN_URL, cell, code, diff_block, html_code, inert, prose
from nomad_ci.report.wording import Notice

COMMENT_LIMIT = 65_536
_UNFOLDED_LINES = 40
_LONGEST_LINE = 400
_CAUSES_SHOWN = 3


@dataclass(frozen=True)
class _Detail:
    """How much a page shows. Each level in `_SHRINKING` is tried in turn, until the page fits."""

    diff_lines: int | None = None  # for each job; None: all
    has_table: bool = True
    has_hints: bool = True
    message_length: int | None = None
    merges_by_code: bool = False
    most_names: int | None = None
    has_links: bool = True


_SHRINKING = (
    _Detail(),
    *(_Detail(lines) for lines in (400, 100, 30)),
    *(_Detail(lines, has_links=False) for lines in (30, 10, 4, 0)),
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
    is_far_too_long = any(len(diff.lines) > limit for job in report.jobs for diff in job.diffs)
    for detail in _SHRINKING[1:] if is_far_too_long else _SHRINKING:
        blocks = list(_Page(report, detail).blocks())
        if detail != _Detail():
            blocks.append(f"Shortened to fit. For the whole report, see {more_at}.")
        text = inert("\n\n".join(blocks) + "\n")
        length = len(text.encode()) if in_bytes else comment_length(text)
        if length <= limit:
            return text
    return text[: limit // 4]


class _Page:
    """A report as blocks of Markdown, at one level of detail."""

    def __init__(self, report: Report, detail: _Detail) -> None:
        self._report, self._detail = report, detail
        self._names_envs = wording.names_envs(report)

    def blocks(self) -> Iterator[str]:
        report = self._report
        heading = f"### Nomad {prose(wording.title(report))}"
        if report.kind in ("plan", "diff", *wording.RECEIPTS):
            heading += f": {wording.headline(report)}"
        yield heading
        is_for_review = report.kind in ("plan", *wording.RECEIPTS)
        notices = wording.notices(report.problems)
        routine = [notice for notice in notices if notice.is_routine and is_for_review]
        yield from self._alerts([notice for notice in notices if notice not in routine])
        if report.kind == "history" and report.timeline is not None:
            yield self._timeline()
            yield from map(prose, report.notes)
            return
        with_rows = [job for job in wording.in_turn(report.jobs) if not wording.is_folded(job)]
        own = [job for job in with_rows if not job.backlog]
        backlog = [job for job in with_rows if job.backlog and not wording.is_held_backlog(job)]
        if own:
            yield self._overview(own)
        if folded := [self._label(job) for job in report.jobs if wording.is_folded(job)]:
            yield f"No effect on {self._names(folded)}."
        if backlog:
            yield "**The deploy would also apply**, from outside this change:"
            yield self._overview(backlog)
        if held := [job for job in with_rows if wording.is_held_backlog(job)]:
            yield "**The deploy would go on holding**, from outside this change:"
            yield self._overview(held)
        if self._detail.diff_lines != 0:
            yield from self._details()
        if is_for_review:
            yield from self._folded(routine)
        else:
            yield from map(prose, report.notes)
        if report.commit:
            run = f", in {_link('this run', report.run_url)}" if report.run_url else ""
            yield f"<sub>nomad-ci, at commit {html_code(report.commit[:7])}{run}</sub>"

    def _names(self, names: Iterable[str]) -> str:
        listed = list(map(code, names))
        return some_of(listed, self._detail.most_names or len(listed))

    def _alerts(self, found: list[Notice]) -> Iterator[str]:
        for severity, kind in (("error", "CAUTION"), ("warning", "WARNING")):
            lines = self._lines([notice for notice in found if notice.problem.severity == severity])
            if severity == "warning" and (outages := wording.outages(self._report)):
                lines.insert(0, f"**{prose(outages)}**")
            if lines:
                yield "\n".join([f"> [!{kind}]", *(f"> - {line}" for line in lines)])

    def _folded(self, routine: list[Notice]) -> Iterator[str]:
        if lines := [*map(prose, self._report.notes), *self._lines(routine)]:
            items = "\n".join(f"- {line}" for line in lines)
            yield f"<details><summary>{count_of(len(lines), 'note')}</summary>\n\n{items}\n\n</details>"

    def _lines(self, notices: list[Notice]) -> list[str]:
        return list(self._merged(notices) if self._detail.merges_by_code else map(self._alert, notices))

    def _timeline(self) -> str:
        names_env = self._report.env is None
        rows = [wording.timeline_row(happening, names_env=names_env) for happening in self._report.timeline or ()]
        if not rows:
            return wording.NO_TIMELINE
        table = [wording.TIMELINE_HEADINGS, *([*map(prose, row[:-1]), _run_link(row[-1])] for row in rows)]
        headings, *cells = (row if names_env else [row[0], *row[2:]] for row in table)
        return _table(headings, cells[: self._detail.diff_lines or None])

    def _alert(self, notice: Notice) -> str:
        message = notice.problem.message
        if self._detail.message_length:
            message = _cut(message, self._detail.message_length)
        if notice.place:
            text = f"{code(notice.place)}: {prose(message)}"
        elif notice.jobs:
            text = f"{self._names(notice.jobs)}: {prose(message)}"
        else:
            text = prose(message[:1].upper() + message[1:])
        if not self._detail.has_hints:
            return text
        return f"{text.removesuffix('.')}. {prose(notice.problem.hint)}"

    def _merged(self, notices: list[Notice]) -> Iterator[str]:
        by_code: dict[str, list[Notice]] = {}
        for notice in notices:
            by_code.setdefault(notice.problem.code, []).append(notice)
        for name, same in by_code.items():
            subjects: list[str] = []
            for notice in same:
                if notice.jobs:
                    subjects += notice.jobs
                elif notice.place:
                    subjects.append(notice.place)
            example = prose(same[0].problem.message[:200])
            yield f"**{name}** (such as: {example}): {self._names(dict.fromkeys(subjects))}"

    def _label(self, job: JobReport) -> str:
        if self._names_envs:
            return f"{job.name} [{job.env}]"
        return job.name

    def _linked(self, text: str, url: str | None) -> str:
        return _link(code(text), url) if url and self._detail.has_links else code(text)

    def _job_cell(self, job: JobReport) -> str:
        is_yet_to_exist = self._report.kind == "plan" and job.change == "added"
        return self._linked(self._label(job), None if is_yet_to_exist else job.url)

    def _overview(self, jobs: list[JobReport]) -> str:
        kind = self._report.kind
        if not self._detail.has_table:
            return self._grouped_names(jobs)
        if kind == "status":
            rows = [[self._job_cell(job), *map(prose, wording.status_row(job)[1:])] for job in jobs]
            return _table(wording.headings(wording.STATUS_HEADINGS, jobs), rows)
        if kind == "history":
            return "\n\n".join(map(self._history, jobs))
        if kind in ("rollback", "reject"):
            return _table(["Job", "Result"], [[self._job_cell(job), prose(wording.outcome(job))] for job in jobs])
        if kind not in ("plan", "deploy", "diff"):
            rows = [[code(self._label(job)), code(job.key), self._names(job.files)] for job in jobs]
            return _table(wording.headings(["Job", "Jobspec", "Files"], jobs), rows)
        rows = [[self._job_cell(job), self._cause(job), prose(wording.outcome(job))] for job in jobs]
        last = {"plan": "Effect", "deploy": "Result"}.get(kind, "Change")
        return _table(wording.headings(["Job", "Cause", last], jobs), rows)

    def _history(self, job: JobReport) -> str:
        rows = [[*map(prose, row[:-1]), _run_link(row[-1])] for row in wording.history_rows(job)]
        table = _table(wording.HISTORY_HEADINGS, rows) if rows else wording.NO_HISTORY
        return f"#### {code(self._label(job))}\n\n{table}"

    def _grouped_names(self, jobs: list[JobReport]) -> str:
        groups: dict[str, list[str]] = {}
        for job in jobs:
            groups.setdefault(_group_of(job).replace("_", " "), []).append(self._label(job))
        return "\n".join(f"- **{prose(word)}**: {self._names(names)}" for word, names in groups.items())

    def _cause(self, job: JobReport) -> str:
        causes = some_of((self._linked(cause, job.cause_urls.get(cause)) for cause in job.because), _CAUSES_SHOWN)
        if job.change in ("added", "removed") and causes and self._report.kind != "diff":
            return f"{job.change}: {causes}"
        return causes

    def _details(self) -> Iterator[str]:
        shared = wording.shared_diffs(self._report.jobs)
        sections = [
            (f"{html_code(diff.title)}, read by {count_of(len(names), 'job')}", list(diff.lines))
            for diff, names in shared.items()
        ]
        for job in wording.in_turn(self._report.jobs):
            lines = [
                *_field_lines(job),
                *(f"! {line}" for line in (*wording.trouble_lines(job), *wording.drift_lines(job))),
            ]
            for diff in job.diffs:
                if diff not in shared:
                    lines += _diff_lines(diff)
            if lines:
                sections.append((html_code(self._label(job)), lines))
        is_short = sum(len(lines) for _, lines in sections) <= _UNFOLDED_LINES
        opening = "<details open>" if is_short else "<details>"
        for summary, lines in sections:
            block = diff_block(self._shortened(lines))
            yield f"{opening}<summary>{summary}</summary>\n\n{block}\n\n</details>"

    def _shortened(self, lines: list[str]) -> list[str]:
        most = self._detail.diff_lines
        if most is None:
            return lines
        kept = [_cut(line, _LONGEST_LINE) for line in lines[:most]]
        if len(lines) > most:
            kept.append(f"# {count_of(len(lines) - most, 'more line')}")
        return kept


def _link(markdown: str, url: str) -> str:
    return f"[{markdown}](<{url}>)" if PLAIN_URL.fullmatch(url) else markdown


def _run_link(url: str) -> str:
    return _link("run", url) if PLAIN_URL.fullmatch(url) else prose(url)


def _cut(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    return f"{text[:length]}…"


def _group_of(job: JobReport) -> str:
    if job.effect:
        return job.effect.kind
    if job.result:
        return job.result
    if job.change:
        return job.change
    if job.standing and job.standing.health:
        return job.standing.health
    return "jobs"


def _field_lines(job: JobReport) -> Iterator[str]:
    for block, changes in itertools.groupby(job.fields, lambda change: change.block):
        if not job.is_resource:
            yield f"# {block or 'job'}"
        for change in changes:
            line = wording.field_text(change)
            if change.old and change.new:
                line = line.replace("~", "!", 1)  # the sign that GitHub colours as a change
            yield line


def _diff_lines(diff: TextDiff) -> list[str]:
    return [f"# {diff.title}", *diff.lines]


def _table(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(map(cell, row))} |" for row in (headings, ["---"] * len(headings), *rows))
