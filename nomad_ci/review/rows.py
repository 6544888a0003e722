"""The first columns of a job's row in a report, as a plan and a deploy both have them."""

from dataclasses import replace

from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.lock.model import DEFAULT_NAMESPACE, Unreadable
from nomad_ci.plan.model import Removal, Update
from nomad_ci.render.target import Target
from nomad_ci.results import JobReport


def for_update(update: Update, target: Target) -> JobReport:
    return replace(target.report(), change=update.delta, because=update.because)


def for_removal(removal: Removal, env: str) -> JobReport:
    entry = removal.entry
    cause = CONFIG_FILE if removal.fate == "deselected" else entry.jobspec
    report = JobReport(entry.id, entry.namespace, env, entry.jobspec, change="removed", because=(cause,))
    return report.with_problems(removal.problem) if removal.problem else report


def for_unreadable(item: Unreadable) -> JobReport:
    namespace = item.job.address.namespace if item.job else DEFAULT_NAMESPACE
    report = JobReport(item.id, namespace, item.env, item.jobspec, change="changed", because=(item.jobspec,))
    return replace(report, problems=item.problems)
