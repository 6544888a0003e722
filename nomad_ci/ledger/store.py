"""The ledger in Nomad Variables: a header, and as many pages of entries as the jobs need."""

import contextlib
import re
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from nomad_ci.core.address import Address
from nomad_ci.core.digests import digest
from nomad_ci.core.hints import pasteable
from nomad_ci.core.limits import VARIABLE_BYTES
from nomad_ci.core.problems import Failure, Problem, failure, warning
from nomad_ci.ledger import formats, transitions
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.formats import FORMAT, Header
from nomad_ci.ledger.history import History
from nomad_ci.ledger.hold_store import Holds
from nomad_ci.ledger.owner import Owner
from nomad_ci.ledger.supplied import without_secrets
from nomad_ci.nomad.api import ClusterError, Place
from nomad_ci.nomad.cluster import Cluster, Conflict

Page = dict[str, str]  # entries as text, by key

_PAGE_FILL = 36_000  # leaves room for entries to grow where they are


def _key(address: Address) -> str:
    if address.is_resource:
        return digest(address, 16)
    return digest([address.region, address.namespace, address.id], 16)


def _size(page: Page) -> int:
    return sum(len(key) + len(text) for key, text in page.items())


def _require_fit(entry: Entry) -> None:
    size = len(formats.write_entry(entry))
    if size > VARIABLE_BYTES - 100:
        message = f"the ledger's entry for `{entry.id}` would have {size:,} bytes; the limit is {VARIABLE_BYTES:,}"
        raise failure("limit", message, "Pass large values in a file rather than with `--var`.", entry.jobspec)


def _page_for(pages: list[Page], key: str, text: str) -> int:
    """The page that the entry is on, if it still fits; or else the last one with room; or else a new one."""
    for number, page in enumerate(pages):
        if key in page and _size(page | {key: text}) <= VARIABLE_BYTES:
            return number
    for number in reversed(range(len(pages))):
        if _size(pages[number]) + len(text) <= _PAGE_FILL:
            return number
    return len(pages)


class Ledger:
    """One environment's entries, in memory and in the cluster.

    Every write is a compare-and-set, so a run that has lost its lease cannot overwrite another's work.
    """

    def __init__(self, cluster: Cluster, namespace: str, owner: Owner) -> None:
        self.cluster, self.owner = cluster, owner
        self.place = Place(cluster.region, namespace)
        self.holds, self.history = Holds(cluster, self.place, owner), History(cluster, self.place, owner)
        self.header: Header | None = None
        self.entries: dict[Address, Entry] = {}  # of jobs
        self.resources: dict[Address, Entry] = {}
        self.before_write: Callable[[], None] = lambda: None
        self.warnings: list[Problem] = []
        self._header_format = FORMAT
        self._unsound: set[int] = set()  # pages that were recovered only in part
        self._outdated: set[Address] = set()  # entries with a copy in an older format, or with a copied secret
        self._pages: list[Page] = []
        self._indexes: dict[str, int] = {}
        self._guard = threading.RLock()
        self._waiting: dict[int, tuple[Entry, ...]] = {}  # by thread

    def load(self) -> None:
        """Reads a ledger of any known format, and writes nothing."""
        for shelf in (self.entries, self.resources):
            shelf.clear()
        for remembered in (self.warnings, self._indexes, self._outdated, self._unsound, self._pages):
            remembered.clear()
        self.holds.load()
        stored = self.cluster.variable(self.place, self._path("header"))
        if stored is None:
            self._refuse_if_kept_elsewhere()
            self._recover_pages()
            return
        self._indexes["header"] = stored.index
        try:
            self._header_format = formats.format_of(stored.items)
            header, count = formats.read_header(stored.items)
        except (KeyError, ValueError) as error:
            raise self._damaged("header", f"cannot be read ({error})") from None
        with ThreadPoolExecutor(4) as pool:
            self._pages = list(pool.map(self._load_page, range(count)))
        for number, page in enumerate(self._pages):
            for text in page.values():
                self._load_entry(number, text)
        self.header = header

    def _refuse_if_kept_elsewhere(self) -> None:
        """A second ledger would run every one-shot job again."""
        for region in self.cluster.regions:
            if region == self.place.region:
                continue
            try:
                header = self.cluster.variable(Place(region, self.place.namespace), self._path("header"))
            except ClusterError as error:
                message = f"the region `{region}` could not be searched for this ledger: {error.problem.message}"
                hint = "If this environment was deployed from there before, set NOMAD_REGION to that region."
                self.warnings.append(warning("not-checked", message, hint))
                continue
            if header:
                message = (
                    f"this environment's ledger is in the region `{region}`, and this run is in `{self.place.region}`"
                )
                hint = f"Set NOMAD_REGION={region}. To deploy to both regions, give each an environment of its own."
                raise failure("usage", message, hint)

    def _recover_pages(self) -> None:
        """Pages without a header were left by a first deploy that was cut short, or by a purge. They are still true."""
        paths = self.cluster.variable_paths(self.place, self._path(""))
        names = [path.removeprefix(self._path("")) for path in paths]
        if "header" in names:
            if self.cluster.variable(self.place, self._path("header")):
                self.load()  # a first deploy wrote it a moment ago
                return
            message = f"Nomad lists the ledger's variable {self._path('header')}, yet it is said not to exist"
            raise failure("unreachable", message, "Check anything in front of the cluster, then run again.")
        numbers = [int(name.removeprefix("page-")) for name in names if re.fullmatch(r"page-\d{1,4}", name)]
        self._pages = [self._recover_page(number) for number in range(max(numbers, default=-1) + 1)]

    def _recover_page(self, number: int) -> Page:
        stored = self.cluster.variable(self.place, self._path(f"page-{number}"))
        self._indexes[f"page-{number}"] = stored.index if stored else 0
        items = dict(stored.items) if stored else {}
        page = {}
        for key, text in items.items():
            with contextlib.suppress(ValueError):
                self._take_in(*formats.read_entry(text))
                page[key] = text
        if items != {"format": str(FORMAT), **page}:
            self._unsound.add(number)
        return page

    def _load_page(self, number: int) -> Page:
        stored = self.cluster.variable(self.place, self._path(f"page-{number}"))
        if stored is None:
            raise self._damaged(f"page-{number}", "is missing or overwritten")
        try:
            formats.format_of(stored.items)
        except (KeyError, ValueError):
            raise self._damaged(f"page-{number}", "is missing or overwritten") from None
        self._indexes[f"page-{number}"] = stored.index
        return {key: text for key, text in stored.items.items() if key != "format"}

    def _load_entry(self, page_number: int, text: str) -> None:
        try:
            self._take_in(*formats.read_entry(text))
        except ValueError as error:
            raise self._damaged(f"page-{page_number}", f"holds an entry that cannot be read ({error})") from None

    def _take_in(self, stored: Entry, entry_format: int) -> None:
        entry = transitions.without_copied_secrets(stored)
        if entry_format < FORMAT or entry != stored:
            self._outdated.add(entry.address)
        other_copy = self._shelf(entry.address).get(entry.address)
        if not other_copy or entry.serial >= other_copy.serial:
            self._shelf(entry.address)[entry.address] = entry

    def _shelf(self, address: Address) -> dict[Address, Entry]:
        return self.resources if address.is_resource else self.entries

    def _damaged(self, name: str, fault: str) -> Failure:
        place = (f"-region={self.place.region}", f"-namespace={self.place.namespace}")
        purge = pasteable("nomad", "var", "purge", *place, self._path("header"))
        hint = f"Nothing was changed. Restore it, or run {purge} and the next deploy adopts what it cannot read."
        return failure("damaged-ledger", f"the ledger's variable {self._path(name)} {fault}", hint)

    def migrate(self) -> None:
        """Rewrites the ledger in the newest format. If that is cut short, it still reads, and the next run goes on.

        The header goes first, so that an older release refuses the ledger before it can meet a newer entry.
        """
        with self._guard:
            if self.header and self._header_format < FORMAT:
                self.write_header(self.header)
            for number in sorted(self._unsound):
                self._write_page(number, self._pages[number])
            self._unsound.clear()
            self._erase_copied_secrets()
            self._store([self.entries[address] for address in sorted(self._outdated)])
            self._outdated.clear()

    def _erase_copied_secrets(self) -> None:
        """History and holds leave them out as they are read, so writing those back is enough."""
        for address, entry in self.entries.items():
            if entry.vars != without_secrets(entry.vars):
                self.history.write_back(address)
        self.holds.write_back()

    def write_header(self, header: Header) -> None:
        with self._guard:
            self._write("header", formats.write_header(header, self.owner, len(self._pages)))
            self.header, self._header_format = header, FORMAT

    def record(self, *entries: Entry) -> None:
        """Returns once they are stored. Entries that wait for another's write to end share the next one."""
        for entry in entries:
            _require_fit(entry)
        us = threading.get_ident()
        self._waiting[us] = entries
        with self._guard:
            if us not in self._waiting:
                return
            batch = dict(self._waiting)
            del self._waiting[us]  # if the write fails, each of the others tries for itself
            self._store([entry for group in batch.values() for entry in group])
            for thread in batch.keys() - {us}:
                del self._waiting[thread]

    def forget(self, address: Address) -> None:
        with self._guard:
            self._remove_strays({_key(address): None})
            self._shelf(address).pop(address, None)

    def _store(self, entries: list[Entry]) -> None:
        numbered = []
        for entry in entries:
            stored = self._shelf(entry.address).get(entry.address, entry)
            numbered.append(replace(entry, serial=stored.serial + 1))
        pages, homes = list(self._pages), {}
        for entry in numbered:
            key, text = _key(entry.address), formats.write_entry(entry)
            homes[key] = number = _page_for(pages, key, text)
            if number == len(pages):
                pages.append({})
            pages[number] = pages[number] | {key: text}
        # An entry that moves is written to its new page before it leaves the old one.
        for number in sorted(set(homes.values())):
            self._write_page(number, pages[number])
        for entry in numbered:
            self._shelf(entry.address)[entry.address] = entry
        self._remove_strays(homes)

    def _remove_strays(self, homes: Mapping[str, int | None]) -> None:
        """Takes each key off every page but its home."""
        for number, page in enumerate(self._pages):
            strays = {key for key in page.keys() & homes.keys() if homes[key] != number}
            if strays:
                self._write_page(number, {key: text for key, text in page.items() if key not in strays})

    def _write_page(self, number: int, page: Page) -> None:
        name = f"page-{number}"
        if name not in self._indexes:  # a run that was cut short may have left this page
            leftover = self.cluster.variable(self.place, self._path(name))
            self._indexes[name] = leftover.index if leftover else 0
        self._write(name, {"format": str(FORMAT), **page})
        if number < len(self._pages):
            self._pages[number] = page
            return
        self._pages.append(page)
        if self.header:
            try:
                self.write_header(self.header)
            except Failure:
                self._pages.pop()  # no later run would read it
                raise

    def _write(self, name: str, items: Mapping[str, str]) -> None:
        self.before_write()
        index = self._indexes.get(name, 0)
        try:
            self._indexes[name] = self.cluster.put_variable(self.place, self._path(name), items, index)
        except Conflict:
            message = "the ledger was changed by something else during this run"
            raise failure("lease", message, "Run the deploy again; it takes up where this one stopped.") from None

    def _path(self, name: str) -> str:
        return f"{self.owner.folder}/{name}"
