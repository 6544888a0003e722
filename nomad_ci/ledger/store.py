"""The ledger in Nomad Variables: a header, and as many pages of entries as the jobs need."""

import json
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from nomad_ci.address import Address
from nomad_ci.digests import digest
from nomad_ci.ledger import entry as entry_format
from nomad_ci.ledger.entry import Entry
from nomad_ci.nomad.api import Cluster, Conflict, Place
from nomad_ci.problems import Failure, failure

FORMAT = 1

_PAGE_LIMIT = 63_000  # Nomad allows 64 KiB
_PAGE_FILL = 36_000  # leaves room for entries to grow where they are
_BLANK_PAGE = {"format": str(FORMAT)}  # Nomad refuses a variable without items


@dataclass(frozen=True)
class Owner:
    project: str
    env: str

    @property
    def folder(self) -> str:
        """Variable paths allow few characters; the digest keeps apart names that differ in the others."""
        readable = (re.sub(r"[^A-Za-z0-9_-]", "-", name)[:36] for name in (self.project, self.env))
        return f"nomad-ci/ledgers/{'~'.join(readable)}~{digest([self.project, self.env], 8)}"


@dataclass(frozen=True)
class Header:
    commit: str = ""
    unadopted: tuple[str, ...] = ()  # jobspecs that were unreadable when the rest were adopted


def _key(job: Address) -> str:
    return digest(job[:3], 16)


def _size(items: Mapping[str, str]) -> int:
    return sum(len(key) + len(value) for key, value in items.items())


def _require_fit(entry: Entry) -> None:
    if (size := len(entry_format.dumps(entry))) > _PAGE_LIMIT - 100:
        message = f"the ledger's entry for `{entry.id}` would have {size:,} bytes; the limit is {_PAGE_LIMIT:,}"
        raise failure("limit", message, "Pass large values in a file rather than with --var.", entry.jobspec)


class Ledger:
    """Every write is a compare-and-set, so a run that has lost its lease cannot overwrite another's work."""

    def __init__(self, cluster: Cluster, namespace: str, owner: Owner) -> None:
        self.cluster, self.owner = cluster, owner
        self.place = Place(cluster.region, namespace)
        self.header: Header | None = None
        self.entries: dict[Address, Entry] = {}
        self.before_write: Callable[[], None] = lambda: None
        self._pages: list[dict[str, str]] = []
        self._indexes: dict[str, int] = {}
        self._guard = threading.RLock()
        self._waiting: dict[int, tuple[Entry, ...]] = {}  # by thread

    def load(self) -> None:
        stored = self.cluster.variable(self.place, self._path("header"))
        if stored is None:
            return
        self._indexes["header"] = stored.index
        try:
            if int(stored.items["format"]) > FORMAT:
                message = (
                    f"the ledger has format {stored.items['format']}, and this nomad-ci knows only format {FORMAT}"
                )
                raise failure("newer-format", message, "Upgrade nomad-ci. Nothing was changed.")
            header = Header(stored.items["commit"], tuple(json.loads(stored.items["unadopted"])))
            count = int(stored.items["pages"])
            if not re.fullmatch(r"([0-9a-f]{40,64})?", header.commit) or not 0 <= count < 10_000:
                raise ValueError("its commit or its count of pages is impossible")
        except (KeyError, ValueError, TypeError) as error:
            raise self._damaged("header", f"cannot be read ({error})") from None
        with ThreadPoolExecutor(4) as pool:
            self._pages = list(pool.map(self._load_page, range(count)))
        for number, page in enumerate(self._pages):
            for text in (text for key, text in page.items() if key not in _BLANK_PAGE):
                try:
                    entry = entry_format.loads(text)
                except (ValueError, RecursionError) as error:
                    raise self._damaged(f"page-{number}", f"holds an entry that cannot be read ({error})") from None
                if entry.serial >= self.entries.get(entry.address, entry).serial:
                    self.entries[entry.address] = entry
        self.header = header

    def _load_page(self, number: int) -> dict[str, str]:
        stored = self.cluster.variable(self.place, self._path(f"page-{number}"))
        if stored is None or not _BLANK_PAGE.items() <= stored.items.items():
            raise self._damaged(f"page-{number}", "is missing or overwritten")
        self._indexes[f"page-{number}"] = stored.index
        return dict(stored.items)

    def _damaged(self, name: str, fault: str) -> Failure:
        return failure(
            "damaged-ledger",
            f"the ledger's variable {self._path(name)} {fault}",
            f"Nothing was changed. Restore it, or run `nomad var purge -namespace={self.place.namespace} "
            f"{self._path('header')}` and the next deploy will adopt the cluster afresh.",
        )

    def write_header(self, header: Header) -> None:
        with self._guard:
            items = {"format": str(FORMAT), "project": self.owner.project, "env": self.owner.env}
            items |= {
                "commit": header.commit,
                "pages": str(len(self._pages)),
                "unadopted": json.dumps(header.unadopted),
            }
            self._write("header", items)
            self.header = header

    def record(self, *entries: Entry) -> None:
        """Returns once they are stored. Entries that wait for another's write to end share the next one."""
        for entry in entries:
            _require_fit(entry)
        us = threading.get_ident()
        self._waiting[us] = entries
        with self._guard:
            if us in self._waiting:
                batch = dict(self._waiting)
                del self._waiting[us]  # if the write fails, each of the others tries for itself
                self._store([entry for group in batch.values() for entry in group])
                for thread in batch.keys() - {us}:
                    del self._waiting[thread]

    def _store(self, entries: list[Entry]) -> None:
        pages = dict(enumerate(self._pages))
        numbered = [replace(entry, serial=self.entries.get(entry.address, entry).serial + 1) for entry in entries]
        homes = {_key(entry.address): self._put(pages, entry) for entry in numbered}
        # An entry that moves is written to its new page before it leaves the old one.
        self._write_pages({number: pages[number] for number in sorted(set(homes.values()))})
        self.entries |= {entry.address: entry for entry in numbered}
        self._remove(homes)

    def forget(self, job: Address) -> None:
        with self._guard:
            self._remove({_key(job): -1})
            self.entries.pop(job, None)

    def _put(self, pages: dict[int, dict[str, str]], entry: Entry) -> int:
        key, text = _key(entry.address), entry_format.dumps(entry)
        own: Iterable[int] = (
            n for n, page in pages.items() if key in page and _size(page | {key: text}) <= _PAGE_LIMIT
        )
        roomy = (n for n in reversed(pages) if _size(pages[n]) + len(text) <= _PAGE_FILL)
        number = next(iter(own), None)
        number = next(roomy, len(pages)) if number is None else number
        pages[number] = pages.get(number, _BLANK_PAGE) | {key: text}
        return number

    def _remove(self, homes: Mapping[str, int]) -> None:
        """Takes each key off every page but its home."""
        for number, page in enumerate(self._pages):
            if strays := {key for key in page.keys() & homes.keys() if homes[key] != number}:
                self._write_pages({number: {key: text for key, text in page.items() if key not in strays}})

    def _write_pages(self, pages: Mapping[int, dict[str, str]]) -> None:
        for number, page in pages.items():
            is_new = number == len(self._pages)
            self._write(f"page-{number}", page)
            self._pages[number : number + 1] = [page]
            if is_new and self.header:
                try:
                    self.write_header(self.header)
                except Failure:
                    self._pages.pop()  # no later run would read it
                    raise

    def _write(self, name: str, items: Mapping[str, str]) -> None:
        self.before_write()
        if name not in self._indexes and name != "header":  # a run that was cut short may have left this page
            leftover = self.cluster.variable(self.place, self._path(name))
            self._indexes[name] = leftover.index if leftover else 0
        try:
            self._indexes[name] = self.cluster.put_variable(
                self.place, self._path(name), items, self._indexes.get(name, 0)
            )
        except Conflict:
            message = "the ledger was changed by something else during this run"
            raise failure("lease", message, "Run the deploy again; it takes up where this one stopped.") from None

    def _path(self, name: str) -> str:
        return f"{self.owner.folder}/{name}"
