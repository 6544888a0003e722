"""The job as it is sent to Nomad: the rendered one, plus what is kept from the live one."""

import re
from collections.abc import Callable
from typing import Any

from nomad_ci.nomad import edits
from nomad_ci.nomad.job import STAMP, JobData, NomadJob
from nomad_ci.plan.jobs import drift
from nomad_ci.render.showing import Redacted
from nomad_ci.render.target import JobTarget

_RANDOM_TEXT = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}")
_LONGEST_DERIVED = 128


def prepare(rendered: JobData, target: JobTarget, live: NomadJob | None, new_stamp: str | None = None) -> JobData:
    """Without a new stamp the live one is kept, since dropping it would restart the job."""
    job = edits.placed_at(rendered, target.address)
    if new_stamp:
        job = edits.stamped(job, new_stamp)
    elif live and live.meta.get(STAMP):
        job = edits.stamped(job, live.meta[STAMP])
    if not live:
        return job
    # Done here because Nomad's dry run ignores its own PreserveCounts, which is also all or nothing.
    if kept := drift.groups_with_kept_counts(NomadJob.of(job), target.options):
        job = edits.with_counts(job, {name: count for name, count in live.counts.items() if name in kept})
    if target.options.preserve_resources:
        job = edits.with_resources_of(job, live.data)
    return edits.with_meta_of(job, live.meta, target.options.preserve_meta)


def with_live_secrets(redacted: Redacted, live: NomadJob) -> JobData:
    """A redacted job with the live values in place of its placeholders, so that Nomad can do a dry run of it."""
    job: JobData = _merge(redacted.first, redacted.second, live.data, lambda ours, theirs: True)
    return job


def with_live_randomness(real: JobData, deterministic: JobData, live: NomadJob) -> JobData:
    """The real job with the live one's random values, where nothing but those differs."""

    def is_only_random(ours: Any, theirs: Any) -> bool:
        if not isinstance(ours, str) or not isinstance(theirs, str):
            return False
        if _RANDOM_TEXT.search(ours):
            return _RANDOM_TEXT.sub("", ours) == _RANDOM_TEXT.sub("", theirs)
        return len(ours) == len(theirs) <= _LONGEST_DERIVED

    job: JobData = _merge(real, deterministic, live.data, is_only_random)
    return job


def _merge(first: Any, second: Any, live: Any, accepts: Callable[[Any, Any], bool]) -> Any:
    """`first`, with the live value wherever it differs from `second` and `accepts` agrees."""
    if first == second or live is None:
        return first
    if isinstance(first, dict) and isinstance(second, dict) and isinstance(live, dict):
        return {key: _merge(value, second.get(key), live.get(key), accepts) for key, value in first.items()}
    if isinstance(first, list) and isinstance(second, list) and isinstance(live, list) and len(first) == len(second):
        return [_merge(item, second[at], _counterpart(item, at, live), accepts) for at, item in enumerate(first)]
    return live if accepts(first, live) else first


def _counterpart(item: Any, position: int, live: list[Any]) -> Any:
    """The live block with the same label, or else whatever is in the same position."""
    if isinstance(item, dict):
        for label in ("Name", "DestPath"):
            namesakes = [other for other in live if other.get(label) == item.get(label)]
            if item.get(label) and namesakes:
                return namesakes[0]
    return live[position] if position < len(live) else None
