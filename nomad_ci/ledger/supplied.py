"""Keeping an entry small however many run-time inputs its job has."""

from collections.abc import Mapping

import msgspec

from nomad_ci.digests import digest
from nomad_ci.ledger.entry import Given

ENV_PREFIX = "NOMAD_VAR_"
ALL_FILES = "run-time files"

_MOST_NAME_BYTES = 2000
_MOST_VAR_BYTES = 1000


def condensed(supplied: Mapping[str, Given]) -> dict[str, Given]:
    """The same inputs, with one digest for all the files if their names would take much room."""
    files = {name: given.digest for name, given in supplied.items() if not name.startswith(ENV_PREFIX)}
    if sum(map(len, files)) <= _MOST_NAME_BYTES:
        return dict(supplied)
    variables = {name: given for name, given in supplied.items() if name not in files}
    return variables | {ALL_FILES: Given(digest(files, 16), count=len(files))}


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


def by_name(variables: Mapping[str, str]) -> dict[str, str]:
    """A record's variables, whichever way each was given."""
    return {name.removeprefix(ENV_PREFIX): value for name, value in variables.items()}


def from_environment(variables: Mapping[str, str]) -> dict[str, str]:
    return by_name({name: value for name, value in variables.items() if name.startswith(ENV_PREFIX)})
