"""The ledger's header and entries as text. There is one reader for each format, and a writer for the newest.

Each entry names its own format, so a ledger can be read at any point in a migration.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import msgspec

from nomad_ci.core.problems import failure
from nomad_ci.ledger import format_1, format_2
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.owner import Owner
from nomad_ci.ledger.packing import packed, unpacked

FORMAT = 3

_MOST_PAGES = 10_000


@dataclass(frozen=True)
class Header:
    """What the ledger says of its environment as a whole."""

    commit: str = ""  # the last that was deployed in full
    unadopted: tuple[str, ...] = ()  # jobspecs that were out of reach when the rest were adopted
    rolled_back_from: str = ""  # a later commit that was deployed in full before


def _read_format_3(data: object) -> Entry:
    return msgspec.convert(data, Entry)


_READERS: dict[int, Callable[[object], Entry]] = {1: format_1.read, 2: format_2.read, 3: _read_format_3}


def format_of(variable: Mapping[str, str]) -> int:
    """The format of a header or a page. Like the readers, it raises KeyError or ValueError for a damaged one."""
    return _known(int(variable["format"]))


def _known(number: int) -> int:
    if number > FORMAT:
        message = f"the ledger has format {number}, and this nomad-ci knows only formats up to {FORMAT}"
        raise failure("newer-format", message, "Upgrade nomad-ci. Nothing was changed.")
    if number not in _READERS:
        raise ValueError(f"there is no format {number}")
    return number


def read_header(items: Mapping[str, str]) -> tuple[Header, int]:
    """The header, and how many pages there are. Later formats only added items to it."""
    unadopted = msgspec.convert(json.loads(items["unadopted"]), tuple[str, ...])
    header = Header(items["commit"], unadopted, items.get("rolled_back_from", ""))
    pages = int(items["pages"])
    has_commits = all(re.fullmatch(r"([0-9a-f]{40,64})?", text) for text in (header.commit, header.rolled_back_from))
    if not has_commits or not 0 <= pages < _MOST_PAGES:
        raise ValueError("its commit or its count of pages is impossible")
    return header, pages


def write_header(header: Header, owner: Owner, pages: int) -> dict[str, str]:
    return {
        "format": str(FORMAT),
        "project": owner.project,
        "env": owner.env,
        "commit": header.commit,
        "rolled_back_from": header.rolled_back_from,
        "pages": str(pages),
        "unadopted": json.dumps(header.unadopted),
    }


def read_entry(text: str) -> tuple[Entry, int]:
    """The entry, and the format that it was in."""
    try:
        data = json.loads(unpacked(text))
        number = _known(msgspec.convert(data, _Marked).format)
        entry = _READERS[number](data)
    except RecursionError as error:
        raise ValueError(error) from None
    if entry.is_under_way and not entry.attempt:
        raise ValueError(f"it is {entry.state}, and has no attempt")
    return entry, number


def write_entry(entry: Entry) -> str:
    return packed(json.dumps({"format": FORMAT, **msgspec.to_builtins(entry)}, separators=(",", ":"), sort_keys=True))


class _Marked(msgspec.Struct):
    """An entry of any format. Those of the first had no mark."""

    format: int = 1
