"""The public JSON. Keys are only ever added; `output.schema.json` describes them."""

import json
from typing import Any

from nomad_ci.core.address import VOLUME_KINDS, configured_kind
from nomad_ci.core.problems import Problem
from nomad_ci.core.results import JobReport, Report

VERSION = 1


def render(report: Report) -> str:
    resources = [row for row in report.jobs if row.is_resource]
    document = {
        "version": VERSION,
        "jobs": [_job(job, report) for job in report.jobs if not job.is_resource],
        "resources": [_resource(row, report) for row in resources],
        "problems": [_problem(problem, {row.name for row in resources}) for problem in report.problems],
        "notes": list(report.notes),
    }
    if report.project:
        document |= {"project": report.project, "time": report.time}
    return dumps(document)


def dumps(document: object) -> str:
    # The same JSON, without the sequence that an Actions runner would obey.
    return json.dumps(document, indent=2).replace("##[", "#\\u0023[") + "\n"


def _problem(problem: Problem, resource_names: set[str]) -> dict[str, Any]:
    fields = ("severity", "code", "message", "path", "line", "hint", "job")
    data = {name: getattr(problem, name) for name in fields}
    if problem.job:
        data["message"] = f"{problem.job}: {problem.message}"
    if problem.job in resource_names:
        data["job"] = None
    return data


def _job(job: JobReport, report: Report) -> dict[str, Any]:
    data: dict[str, Any] = {name: getattr(job, name) for name in ("id", "namespace", "env", "jobspec", "files")}
    return data | {"instance": job.instance or None} | _findings(job, report)


def _resource(row: JobReport, report: Report) -> dict[str, Any]:
    is_known = row.kind != "spec"
    data: dict[str, Any] = {
        "kind": configured_kind(row.kind) if is_known else None,
        "type": row.kind.removesuffix("_volume") if row.kind in VOLUME_KINDS else None,
        "name": row.id if is_known else None,
        "namespace": row.namespace or None,
        "env": row.env,
        "path": row.jobspec,
    }
    return data | _findings(row, report)


def _findings(job: JobReport, report: Report) -> dict[str, Any]:
    data: dict[str, Any] = {}
    if job.change:
        data |= {"change": job.change, "because": job.because}
    if job.change and not job.is_resource and report.kind not in ("diff", "lock"):
        data["values"] = [change._asdict() for change in job.values]
    if report.kind == "plan":
        data["effect"] = job.effect._asdict() if job.effect else None
        data["fields"] = [change._asdict() for change in job.fields]
        data["diffs"] = [diff._asdict() for diff in job.diffs]
        data["backlog"] = job.backlog
    if job.result:
        data |= {"result": job.result, "detail": job.detail}
    if job.standing:
        data |= job.standing._asdict() | {"drifted": [field._asdict() for field in job.standing.drifted]}
        data["waiting"] = [change._asdict() for change in job.standing.waiting]
    if job.history is not None:
        data["history"] = job.history
    if job.attributes:
        data.update(job.attributes)
    return data
