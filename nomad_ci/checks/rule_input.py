"""A job as the team's rules see it: with no secret, since a rule can quote any of it in a pull request."""

from typing import Any

from nomad_ci.core.results import HIDDEN
from nomad_ci.nomad.job import JobData
from nomad_ci.render.showing import masked_value, unmarked
from nomad_ci.secrecy import is_secret_setting

# The maps whose keys are the user's own, and so can say that a value is secret.
_FREE_FORM = {"Meta", "CanaryMeta", "Env", "Config", "Policy", "Header", "Options", "GetterOptions", "GetterHeaders"}


def job_for_rules(job: JobData) -> JobData:
    """What is not set is absent, because Rego takes a null for true, and most of its functions fail on one."""
    seen: JobData = _masked(job, "", is_free_form=False)
    # Most jobs leave these out, and a rule about services or counts would pass them all unseen.
    seen.setdefault("Type", "service")
    seen.setdefault("Priority", 50)
    for group in seen.get("TaskGroups", ()):
        group.setdefault("Count", group.get("Scaling", {}).get("Min", 1))
    return seen


def _masked(value: Any, name: str, *, is_free_form: bool) -> Any:
    if isinstance(value, dict):
        is_free_form = is_free_form or name in _FREE_FORM
        members = {key: member for key, member in value.items() if member is not None}
        return {unmarked(key): _masked(member, key, is_free_form=is_free_form) for key, member in members.items()}
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        return [_masked(item, name, is_free_form=is_free_form) for item in value]
    if is_free_form and is_secret_setting(name, str(value)):
        return [HIDDEN] * len(value) if isinstance(value, list) else HIDDEN
    return masked_value(value)
