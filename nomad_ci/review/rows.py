"""The first columns of a job's row in a report, as a plan and a deploy both have them."""

from collections.abc import Mapping
from dataclasses import replace

from nomad_ci import links
from nomad_ci.address import Address
from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.lock.model import DEFAULT_NAMESPACE, Unreadable
from nomad_ci.plan.model import Removal, Update
from nomad_ci.plan.request import Request
from nomad_ci.render.target import Target
from nomad_ci.results import JobReport


def for_update(
    update: Update, target: Target, turns: Mapping[Address, int], changed_files: tuple[str, ...]
) -> JobReport:
    """`changed_files` take the place of the jobspec, which is blamed where the ledger cannot name them."""
    because, turn = update.because, turns.get(update.address, 0)
    if changed_files:
        others = [name for name in because if name != target.jobspec]
        because = tuple(dict.fromkeys([*others, *changed_files]))
    return replace(target.report(), change=update.delta, because=because, turn=turn, fingerprint=target.fingerprint)


def for_removal(removal: Removal, request: Request, turns: Mapping[Address, int]) -> JobReport:
    entry = removal.entry
    is_an_instance_alone = bool(entry.instance) and entry.jobspec in request.head.tree.entries
    cause = CONFIG_FILE if removal.fate == "deselected" or is_an_instance_alone else entry.jobspec
    report = replace(
        for_address(removal.address, entry.jobspec, entry.instance, request), turn=turns.get(removal.address, 0)
    )
    report = replace(report, change="removed", because=(cause,))
    return report.with_problems(removal.problem) if removal.problem else report


def for_address(address: Address, jobspec: str, instance: str, request: Request) -> JobReport:
    """For a job that HEAD need not have."""
    url = links.job_page(request.head.config.ui_url(request.env), address)
    return JobReport(address.id, address.namespace, request.env, jobspec, instance=instance, url=url)


def for_unreadable(item: Unreadable) -> JobReport:
    namespace = item.job.address.namespace if item.job else DEFAULT_NAMESPACE
    report = JobReport(item.id, namespace, item.env, item.jobspec, change="changed", because=(item.jobspec,))
    return replace(report, instance=item.instance, problems=item.problems)
