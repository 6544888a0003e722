"""`history`: some jobs' attempts, or without names the timeline of everything."""

import contextlib
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from nomad_ci.commands import names
from nomad_ci.commands.deployed import Deployed
from nomad_ci.commands.names import Candidate
from nomad_ci.core import order
from nomad_ci.core.address import Address
from nomad_ci.core.options import Options
from nomad_ci.core.problems import count_of, failure
from nomad_ci.core.results import Happening, JobReport, Report
from nomad_ci.explain import timeline
from nomad_ci.ledger.event import Event
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.plan import holding

_SECONDS = {"m": 60, "h": 3600, "d": 86_400, "w": 604_800}

Histories = list[tuple[Candidate, list[Event]]]


def history(workspace: Workspace, head: Snapshot, options: Options, cluster: Cluster) -> Report:
    since = _seconds_of(options.since) if options.since else 0
    envs = [Deployed(workspace, head, options, cluster, env) for env in names.environments(head.config, options.env)]
    found = [(deployed, _histories(deployed, options.jobs)) for deployed in envs]
    for name in options.jobs:
        if not any(names.matching(head, [job for job, _ in histories], name) for _, histories in found):
            envs[0].named(envs[0].jobs, [name])  # which says what is wrong with it

    rows, happenings = [], list[Happening]()
    for deployed, histories in found:
        env = deployed.run.env
        for job, events in histories:
            recent = [event for event in events if event.time >= since]
            happenings += [timeline.of_job(env, job.address.name, event) for event in recent if event.time]
            if options.jobs or job in deployed.jobs:
                rows.append(_row(job, env, recent))
        if not options.jobs:
            holds = deployed.ledger.history.of_holds(deployed.ledger.holds.current)
            happenings += [timeline.of_hold(env, event) for event in holds if event.time >= since]
    env_name = envs[0].run.env if len(envs) == 1 else None
    if options.jobs:
        return Report("history", tuple(rows), env=env_name)
    shown, left_out = timeline.merged(happenings, timeline.MOST_ROWS_SINCE if since else timeline.MOST_ROWS)
    notes = [f"This leaves out {count_of(left_out, 'earlier row')}. `--since` shows up to 1,000."] if left_out else []
    return Report("history", tuple(rows), notes=tuple(notes), env=env_name, timeline=tuple(shown))


def _histories(deployed: Deployed, typed: Sequence[str]) -> Histories:
    """A job that was stopped has left the ledger, but not the history."""
    ledger, head = deployed.ledger, deployed.run.head
    matches = {name: names.matching(head, deployed.jobs, name) for name in typed}
    jobs = sorted({job for found in matches.values() for job in found} if typed else deployed.jobs)
    events = order.side_by_side(lambda job: ledger.history.of(job.address, ledger.entries.get(job.address)), jobs)
    histories = list(zip(jobs, events, strict=True))
    unmatched = {name.rpartition("/")[2]: name for name, found in matches.items() if not found}
    if unmatched or not typed:
        for job_id, former in ledger.history.of_former_jobs(job.address for job in deployed.jobs):
            if not typed or job_id in unmatched:
                namespace = unmatched.get(job_id, "").rpartition("/")[0] or deployed.usual_namespace
                histories.append((Candidate(Address("", namespace, job_id), ""), former))
    return sorted(histories, key=lambda pair: pair[0].address.name)


def _row(job: Candidate, env: str, events: list[Event]) -> JobReport:
    address, shown = job.address, tuple(map(_as_shown, events))
    return JobReport(address.id, address.namespace, env, job.jobspec, instance=job.instance, history=shown)


def _as_shown(event: Event) -> dict[str, object]:
    return {
        "time": holding.moment(event.time) if event.time else None,
        "commit": event.commit or None,
        "actor": event.actor or None,
        "run_url": event.run_url or None,
        "vars": event.release.values,
        "result": event.result,
        "version": event.version,
        "rollback": event.origin_index > 0,
        "reason": event.reason or None,
        "cause": event.cause or None,
    }


def _seconds_of(text: str) -> float:
    if found := re.fullmatch(r"([0-9]{1,6})([mhdw])", text):
        return max(time.time() - int(found[1]) * _SECONDS[found[2]], 1)
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return max((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp(), 1)
    hint = "Give a length, such as `90m`, `12h`, `7d` or `2w`, or a date or time in UTC, such as `2026-01-31T18:00`."
    raise failure("usage", f"--since is `{text}`, which is neither a length of time nor a date", hint)
