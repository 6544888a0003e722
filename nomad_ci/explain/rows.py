"""A change and its outcome as a row of a report, for a plan and a deploy alike."""

from dataclasses import replace
from typing import Any

from nomad_ci.core.address import DEFAULT_NAMESPACE
from nomad_ci.core.results import JobReport
from nomad_ci.lock.model import Unreadable
from nomad_ci.plan.model import Change, Outcome


def row_for(change: Change[Any], outcome: Outcome, turn: int) -> JobReport:
    row = replace(
        change.target.report(),
        change=change.delta,
        because=change.because,
        values=change.values,
        fingerprint=change.fingerprint,
        turn=turn,
        effect=outcome.effect,
        fields=outcome.fields,
        diffs=outcome.diffs,
        detail=outcome.detail,
    )
    return row.with_problems(*outcome.problems)


def row_for_unreadable(item: Unreadable) -> JobReport:
    namespace = item.job.address.namespace if item.job else DEFAULT_NAMESPACE
    report = JobReport(item.id, namespace, item.env, item.jobspec, change="changed", because=(item.jobspec,))
    return replace(report, instance=item.instance, problems=item.problems)
