"""One timeline of all that has happened to some environments: deploys, rollbacks, stops, pauses and resumes."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from nomad_ci.core.results import Happening
from nomad_ci.ledger.event import Event, HoldEvent
from nomad_ci.plan import holding

MOST_ROWS, MOST_ROWS_SINCE = 50, 1000

_ONE_RUN = timedelta(hours=1)  # a run from a laptop has no URL to tell it from the next


def of_job(env: str, name: str, event: Event) -> Happening:
    words = event.result.replace("_", " ")
    if event.origin_index:
        words = "rolled back" if event.is_healthy else f"rollback {words}"
    why = "; ".join(filter(None, [event.reason, event.cause]))
    when, values = holding.moment(event.time), event.release.values
    return Happening(
        when, env, words, (name,), event.actor or None, why or None, event.commit or None, values, event.run_url or None
    )


def of_hold(env: str, event: HoldEvent) -> Happening:
    when = holding.moment(event.time)
    return Happening(
        when, env, event.action, event.jobs, event.actor, event.reason or None, run_url=event.run_url or None
    )


def merged(happenings: Iterable[Happening], most: int) -> tuple[list[Happening], int]:
    """The newest rows, and how many more there are. What one run did alike to several jobs is one row."""
    rows: list[Happening] = []
    for happening in sorted(happenings, key=lambda happening: happening.time, reverse=True):
        if rows and _is_one_with(rows[-1], happening):
            rows[-1] = rows[-1]._replace(jobs=(*rows[-1].jobs, *happening.jobs))
        else:
            rows.append(happening)
    return [row._replace(jobs=tuple(sorted(row.jobs))) for row in rows[:most]], max(len(rows) - most, 0)


def _is_one_with(row: Happening, other: Happening) -> bool:
    is_alike = row._replace(time="", jobs=()) == other._replace(time="", jobs=())
    if not is_alike or not row.jobs or not other.jobs or other.jobs[0] in row.jobs:
        return False
    return datetime.fromisoformat(row.time) - datetime.fromisoformat(other.time) <= _ONE_RUN
