"""Keeping an entry small however many run-time inputs its job has."""

from collections.abc import Mapping

from nomad_ci.core.digests import digest
from nomad_ci.ledger.entry import Given

ENV_PREFIX = "NOMAD_VAR_"
ALL_FILES = "run-time files"
ALL_SECRETS = f"{ENV_PREFIX}*"

# Another bound would make a stored record differ from the wanted one, and so end a hold or rerun a job.
_MOST_NAME_CHARACTERS = {ALL_FILES: 2000, ALL_SECRETS: 6000}


def condensed(supplied: Mapping[str, Given]) -> dict[str, Given]:
    """The same inputs, with one digest for the files, or for the secrets, if their names would take much room."""
    kept = dict(supplied)
    for group, most in _MOST_NAME_CHARACTERS.items():
        members = {name: given.digest for name, given in supplied.items() if group_of(name, given) == group}
        if sum(map(len, members)) > most:
            kept = {name: given for name, given in kept.items() if name not in members}
            kept[group] = Given(digest(members, 16), count=len(members))
    return kept


def group_of(name: str, given: Given) -> str | None:
    """The name under which an input may be condensed."""
    if not name.startswith(ENV_PREFIX):
        return ALL_FILES
    if given.is_override or given.digest in ("", "public"):
        return None
    return ALL_SECRETS


def has_same_names(first: Mapping[str, Given], second: Mapping[str, Given]) -> bool:
    return first.keys() == second.keys() and all(first[name].count == second[name].count for name in first)
