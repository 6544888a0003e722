"""Keeping an entry small however many run-time files its job reads."""

from collections.abc import Mapping

from nomad_ci.digests import digest
from nomad_ci.ledger.entry import Given

ENV_PREFIX = "NOMAD_VAR_"
ALL_FILES = "run-time files"

_MOST_NAME_BYTES = 2000


def condensed(supplied: Mapping[str, Given]) -> dict[str, Given]:
    """The same inputs, with one digest for all the files if their names would take much room."""
    files = {name: given.digest for name, given in supplied.items() if not name.startswith(ENV_PREFIX)}
    if sum(map(len, files)) <= _MOST_NAME_BYTES:
        return dict(supplied)
    variables = {name: given for name, given in supplied.items() if name not in files}
    return variables | {ALL_FILES: Given(digest(files, 16), count=len(files))}


def has_same_names(first: Mapping[str, Given], second: Mapping[str, Given]) -> bool:
    return first.keys() == second.keys() and all(first[name].count == second[name].count for name in first)
