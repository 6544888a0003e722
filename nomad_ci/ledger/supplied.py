"""Keeping an entry small however many run-time inputs its job has."""

from collections.abc import Mapping

import msgspec

from nomad_ci.core.digests import digest
from nomad_ci.ledger.entry import Given
from nomad_ci.secrecy import is_secret_variable

ENV_PREFIX = "NOMAD_VAR_"
ALL_FILES = "run-time files"
ALL_SECRETS = f"{ENV_PREFIX}*"

_MOST_NAME_BYTES = {ALL_FILES: 2000, ALL_SECRETS: 6000}
_MOST_VAR_BYTES = 1000


def condensed(supplied: Mapping[str, Given]) -> dict[str, Given]:
    """The same inputs, with one digest for the files, or for the secrets, if their names would take much room."""
    kept = dict(supplied)
    for group, most_bytes in _MOST_NAME_BYTES.items():
        members = {name: given.digest for name, given in supplied.items() if group_of(name, given) == group}
        if sum(map(len, members)) > most_bytes:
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


def shortened(variables: Mapping[str, str]) -> dict[str, str]:
    """As many public variables as fit a record. Those that do not are cut short."""
    kept, room = {}, _MOST_VAR_BYTES
    for name, value in sorted(variables.items(), key=lambda item: len(item[1])):
        size = len(msgspec.json.encode({name: value}))
        if size > room:
            value = value[:10] + "…"
            size = len(msgspec.json.encode({name: value}))
        if size <= room:
            kept[name], room = value, room - size
    return dict(sorted(kept.items()))


def without_secrets(variables: Mapping[str, str]) -> dict[str, str]:
    """The first release stored any --var. The entry needs such a value until it is given again, and no copy does."""
    return {
        name: text for name, text in variables.items() if not is_secret_variable(name.removeprefix(ENV_PREFIX), text)
    }


def by_name(variables: Mapping[str, str]) -> dict[str, str]:
    """A record's variables, whichever way each was given."""
    return {name.removeprefix(ENV_PREFIX): value for name, value in variables.items()}


def from_environment(variables: Mapping[str, str]) -> dict[str, str]:
    return by_name({name: value for name, value in variables.items() if name.startswith(ENV_PREFIX)})
