"""Keeping a receipt current. Its comment carries its rows, so that a later run can change some and keep the rest."""

import dataclasses
from collections.abc import Mapping

import msgspec

from nomad_ci.core.address import Kind
from nomad_ci.core.problems import Problem, cut_short
from nomad_ci.core.results import FAILURES, Delta, JobReport, Report, Result, ValueChange

_UNSETTLED: tuple[Result, ...] = ("failed", "timed_out", "blocked", "held", "awaiting_promotion")
_SUBMITTED: tuple[Result, ...] = ("deployed", "awaiting_promotion", "stopped")


class _Row(msgspec.Struct, omit_defaults=True):
    """One job of a receipt, as the comment holds it."""

    id: str
    namespace: str
    jobspec: str
    instance: str = ""
    change: Delta | None = None
    because: tuple[str, ...] = ()
    result: Result | None = None
    detail: str = ""
    problems: tuple[Problem, ...] = ()
    turn: int = 0
    fingerprint: str = ""
    url: str = ""
    cause_urls: Mapping[str, str] = {}
    kind: Kind = "job"
    values: tuple[ValueChange, ...] = ()


class _Receipt(msgspec.Struct):
    """A receipt as its comment holds it. `general` are the problems that belong to no job."""

    rows: list[_Row]
    general: tuple[Problem, ...] = ()
    since: str = ""  # if its deploy covered several pull requests, the commit that the first of them landed on


def write(report: Report, since: str = "") -> str:
    rows = [_Row(**{name: getattr(job, name) for name in _Row.__struct_fields__}) for job in report.jobs]
    for row in rows:  # a comment has little room, and shows no more than this
        row.values = tuple(map(_cut_short, row.values))
    return msgspec.json.encode(_Receipt(rows, report.general, since)).decode()


def _cut_short(change: ValueChange) -> ValueChange:
    old, new = (text and cut_short(text) for text in (change.old, change.new))
    return change._replace(old=old, new=new)


def covered_since(carried: str) -> str:
    receipt = _read(carried)
    return receipt.since if receipt else ""


def _has_failed(report: Report | _Receipt) -> bool:
    return any(problem.severity == "error" for problem in report.general)


def after_another_run(carried: str, later: Report) -> Report | None:
    """The receipt of a commit that is deployed again. None if the one that is there still holds."""
    earlier = _read(carried)
    if not earlier:  # a run that found nothing to do must not wipe out what the first one did
        return later if has_acted(later) else None
    rows = _rows(earlier, later)
    known = {job.name for job in rows}
    again = {job.name: job for job in later.jobs if job.result in (*FAILURES, "awaiting_promotion")}
    jobs = (
        *(again.get(row.name, row) for row in _amended(rows, later)),
        *(job for job in later.jobs if job.name not in known),
    )
    if jobs == rows and not _has_failed(earlier) and not _has_failed(later):
        return None
    warnings = [problem for problem in earlier.general if problem.severity == "warning"]
    return dataclasses.replace(later, jobs=jobs, general=tuple(dict.fromkeys([*later.general, *warnings])))


def after_later_run(carried: str, commit: str, later: Report) -> Report | None:
    """The receipt of an earlier commit. None if the one that is there still holds."""
    earlier = _read(carried)
    if not earlier:
        return None
    rows = _rows(earlier, later)
    jobs = _amended(rows, later)
    return None if jobs == rows else Report("deploy", jobs, earlier.general, env=later.env, commit=commit)


def has_acted(report: Report) -> bool:
    return any(job.is_touched or job.result == "deployed" for job in report.jobs)


def _read(carried: str) -> _Receipt | None:
    """None for a receipt that carries no rows which this release can read."""
    try:
        return msgspec.json.decode(carried, type=_Receipt)
    except msgspec.DecodeError:
        return None


def _rows(receipt: _Receipt, later: Report) -> tuple[JobReport, ...]:
    return tuple(JobReport(env=later.env or "", **msgspec.structs.asdict(row)) for row in receipt.rows)


def _amended(earlier: tuple[JobReport, ...], later: Report) -> tuple[JobReport, ...]:
    """A row changes only on news of the very version that it is about. A fix by a later commit is that commit's."""
    news = {(job.name, job.fingerprint): job for job in later.jobs}
    return tuple(_amended_row(job, news.get((job.name, job.fingerprint)), later) for job in earlier)


def _amended_row(row: JobReport, news: JobReport | None, later: Report) -> JobReport:
    if news and later.kind in ("rollback", "reject"):
        if news.result not in ("deployed", "held"):
            return row
        words = "rolled back" if later.kind == "rollback" else "rejected"
        return dataclasses.replace(row, result="held", detail=f"{words}: {news.detail}".rstrip(": "), problems=())
    if row.result not in _UNSETTLED:
        return row
    says_no_more = news is not None and news.result == "held" and row.result in ("failed", "held")
    if news and news.result != "unchanged" and not says_no_more:
        return dataclasses.replace(row, result=news.result, detail=news.detail, problems=news.problems)
    if row.fingerprint and later.succeeded.get(row.name) == row.fingerprint:
        return dataclasses.replace(row, result="deployed", detail="by a later run", problems=())
    is_replaced = any(job.name == row.name and job.result in _SUBMITTED for job in later.jobs)
    if is_replaced and row.result in ("awaiting_promotion", "timed_out"):
        return dataclasses.replace(row, result="held", detail=f"superseded by {(later.commit or '')[:7]}", problems=())
    return row
