"""The job as it is sent to Nomad: the rendered one, plus what is kept from the live one."""

import json
import re
from collections.abc import Callable
from typing import Any

from nomad_ci.address import Address
from nomad_ci.config.settings import JobOptions
from nomad_ci.nomad import specs
from nomad_ci.nomad.binary import JobData
from nomad_ci.nomad.fields import STAMP
from nomad_ci.plan import drift

_RANDOM_TEXT = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}")
_LONGEST_DERIVED = 128


def prepare(rendered: JobData, address: Address, live: JobData | None, options: JobOptions, stamp: str = "") -> JobData:
    """Without a new `stamp` the live one is kept, since dropping it would restart the job."""
    job: JobData = json.loads(json.dumps(rendered))
    job |= {"Region": address.region, "Namespace": address.namespace, "ID": address.id}
    if stamp := stamp or ((live or {}).get("Meta") or {}).get(STAMP, ""):
        job["Meta"] = (job.get("Meta") or {}) | {STAMP: stamp}
    if live:
        _keep_sizes(job, live, options)
    return job


def _keep_sizes(job: JobData, live: JobData, options: JobOptions) -> None:
    """Done here because Nomad's plan ignores its own PreserveCounts, which is also all or nothing."""
    counts = {group["Name"]: group["Count"] for group in specs.groups(live)}
    for group in (group for group in drift.preserved_groups(job, options) if group["Name"] in counts):
        count = counts[group["Name"]]
        if scaling := group.get("Scaling"):
            # The least allowed follows the jobspec's count, and must not follow the live one up.
            if scaling.get("Min") is None:
                scaling["Min"] = 1 if group.get("Count") is None else group["Count"]
            count = max(scaling["Min"], min(count, count if scaling.get("Max") is None else scaling["Max"]))
        group["Count"] = count
    if options.preserve_resources:
        resources = {(group["Name"], task["Name"]): task["Resources"] for group, task in specs.tasks(live)}
        for group, task in specs.tasks(job):
            task["Resources"] = resources.get((group["Name"], task["Name"]), task.get("Resources"))


def with_live_secrets(first: JobData, second: JobData, live: JobData) -> JobData:
    """A render with placeholders, with the live values in their place, so that Nomad can plan it."""
    job: JobData = _merge(first, second, live, lambda ours, theirs: True)
    return job


def with_live_randomness(real: JobData, steady: JobData, live: JobData) -> JobData:
    """The real job with the live one's random values, where nothing but those differs."""

    def is_only_random(ours: Any, theirs: Any) -> bool:
        if not isinstance(ours, str) or not isinstance(theirs, str):
            return False
        if _RANDOM_TEXT.search(ours):
            return _RANDOM_TEXT.sub("", ours) == _RANDOM_TEXT.sub("", theirs)
        return len(ours) == len(theirs) <= _LONGEST_DERIVED

    job: JobData = _merge(real, steady, live, is_only_random)
    return job


def _merge(first: Any, second: Any, live: Any, accepts: Callable[[Any, Any], bool]) -> Any:
    if first == second or live is None:
        return first
    if isinstance(first, dict) and isinstance(second, dict) and isinstance(live, dict):
        return {key: _merge(value, second.get(key), live.get(key), accepts) for key, value in first.items()}
    if isinstance(first, list) and isinstance(second, list) and isinstance(live, list) and len(first) == len(second):
        return [_merge(item, second[at], _counterpart(item, at, live), accepts) for at, item in enumerate(first)]
    return live if accepts(first, live) else first


def _counterpart(item: Any, position: int, live: list[Any]) -> Any:
    for label in ("Name", "DestPath") if isinstance(item, dict) else ():
        if item.get(label) and (named := [other for other in live if other.get(label) == item[label]]):
            return named[0]
    return live[position] if position < len(live) else None
