"""The ledger in Nomad Variables: a header, and as many pages of entries as the jobs need."""

import contextlib
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import msgspec
from msgspec.structs import replace

from nomad_ci.core.address import Address
from nomad_ci.core.digests import digest
from nomad_ci.core.hints import pasteable
from nomad_ci.core.limits import VARIABLE_BYTES
from nomad_ci.core.problems import Failure, Problem, failure, warning
from nomad_ci.ledger import format_2, formats
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.formats import FORMAT, Header
from nomad_ci.ledger.history import History
from nomad_ci.ledger.hold_store import Holds
from nomad_ci.ledger.owner import Owner
from nomad_ci.nomad.api import ClusterError, Place
from nomad_ci.nomad.cluster import Cluster, Conflict, Overtaken

Page = dict[str, str]  # entries as text, by key

_PAGE_FILL = 36_000  # leaves room for entries to grow where they are
_TRIES = 20
_OVERTAKEN = Problem(
    "lease",
    "the ledger was changed by something else during this run",
    "Run the deploy again; it takes up where this one stopped.",
)


def _key(address: Address) -> str:
    if address.is_resource:
        return digest(address, 16)
    return digest([address.region, address.namespace, address.id], 16)


def _size(page: Page) -> int:
    return sum(len(key) + len(text) for key, text in page.items())


def _fits(entry: Entry) -> bool:
    return len(formats.write_entry(entry)) <= VARIABLE_BYTES - 100


def _require_fit(entry: Entry) -> None:
    if not _fits(entry):
        message = f"the ledger's entry for `{entry.id}` would have more than {VARIABLE_BYTES:,} bytes"
        raise failure("limit", message, _how_to_shrink(entry), entry.jobspec)


def _how_to_shrink(entry: Entry) -> str:
    """Advice on its largest part. Its files are never the cause, since their names take a bounded room."""
    if entry.address.is_resource:
        return "Give it fewer settings: the entry has a digest of each."
    records = [record for record in (entry.deployed, entry.latest) if record]
    parts = {
        "Pass large values in a file rather than with `--var`.": [
            entry.waiting,
            *((record.release, record.kept_vars) for record in records),
        ],
        "Name fewer jobs in `trigger_jobs`.": [record.run_key for record in records],
        "Split the job into several that have fewer groups.": [record.registration for record in records],
    }
    return max(parts, key=lambda hint: len(msgspec.json.encode(parts[hint])))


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

    Every write is a compare-and-set. A rollback may write beside a deploy, so one that conflicts is made again on
    what is there now, unless the other run has changed the very same entry. Then it raises `Overtaken`.
    """

    def __init__(self, cluster: Cluster, namespace: str, owner: Owner) -> None:
        self.cluster, self.namespace, self.owner = cluster, namespace, owner
        self.place = Place(cluster.region, namespace)
        self.history = History(cluster, self.place, owner)
        self.holds = Holds(cluster, self.place, owner, self.history)
        self.header: Header | None = None
        self.entries: dict[Address, Entry] = {}  # of jobs
        self.resources: dict[Address, Entry] = {}
        self.before_write: Callable[[], None] = lambda: None
        self.warnings: list[Problem] = []
        self._header_format = FORMAT
        self._unsound: set[int] = set()  # pages that were recovered only in part
        self._outdated: set[Address] = set()  # entries with a copy in an older format
        self._overtaken: set[Address] = set()  # entries that another run has changed, unknown to our caller
        self._pages: list[Page] = []
        self._indexes: dict[str, int] = {}
        self._guard = threading.RLock()
        self._waiting: dict[int, tuple[Entry, ...]] = {}  # by thread

    @property
    def is_migrated(self) -> bool:
        return self.header is not None and self._header_format == FORMAT

    def load(self) -> None:
        """Reads a ledger of any known format, and writes nothing."""
        self.holds.load()
        self._load_entries()
        for address in sorted(self._outdated & self.entries.keys()):
            if self.entries[address].waiting:
                with contextlib.suppress(Failure):  # a history that cannot be read tells nothing
                    events = self.history.of(address, None)
                    self.entries[address] = format_2.without_tried_values(self.entries[address], events)

    def _load_entries(self) -> None:
        for shelf in (self.entries, self.resources):
            shelf.clear()
        for remembered in (self.warnings, self._indexes, self._outdated, self._overtaken, self._unsound, self._pages):
            remembered.clear()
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
                self._load_entries()  # a first deploy wrote it a moment ago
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

    def _take_in(self, entry: Entry, entry_format: int) -> None:
        if entry_format < FORMAT:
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
            try:
                for number in sorted(self._unsound):
                    self._write_page(number, self._pages[number])
            except Conflict:
                raise Failure(_OVERTAKEN) from None
            self._unsound.clear()
            outdated = [self._shelf(address)[address] for address in sorted(self._outdated)]
            for entry in outdated:
                if entry.latest.kept_vars:  # a secret, of which its history has copies until it is rewritten
                    self.history.write_back(entry.address)
            self.holds.write_back()
            self.record(*filter(_fits, outdated))
            self._outdated.clear()

    def write_header(self, header: Header) -> None:
        with self._guard:
            replaced = self.header
            for _ in self._tries():
                if self.header != replaced:
                    break
                with contextlib.suppress(Conflict):
                    self._write_header(header, len(self._pages))
                    return
            raise Failure(_OVERTAKEN)

    def record(self, *entries: Entry) -> None:
        """Returns once they are stored. Entries that wait for another's write to end share the next one."""
        for entry in entries:
            _require_fit(entry)
        us = threading.get_ident()
        self._waiting[us] = entries
        with self._guard:
            if self._waiting.pop(us, None) is None:
                return
            for _ in self._tries():
                self._refuse_if_overtaken({entry.address for entry in entries})
                # If the write fails, each of the others tries for itself.
                sharing = {thread: group for thread, group in dict(self._waiting).items() if self._may_write(group)}
                with contextlib.suppress(Conflict):
                    self._store([*entries, *(entry for group in sharing.values() for entry in group)])
                    for thread in sharing:
                        del self._waiting[thread]
                    return

    def forget(self, address: Address) -> None:
        with self._guard:
            for _ in self._tries():
                self._refuse_if_overtaken({address})
                with contextlib.suppress(Conflict):
                    self._remove_strays({_key(address): None})
                    self._shelf(address).pop(address, None)
                    return

    def _tries(self) -> Iterator[None]:
        """The tries of a write, each after the first on the ledger as it is by then."""
        for _ in range(_TRIES):
            yield
            self._catch_up()
        raise Failure(_OVERTAKEN)

    def _catch_up(self) -> None:
        """Takes in what another run has written. Other threads are reading the entries, so they are never emptied."""
        fresh = Ledger(self.cluster, self.namespace, self.owner)
        fresh._load_entries()
        for ours, theirs in ((self.entries, fresh.entries), (self.resources, fresh.resources)):
            for address in [*ours, *theirs.keys() - ours.keys()]:
                if address not in theirs:
                    del ours[address]
                elif address not in ours or theirs[address].serial != ours[address].serial:
                    ours[address] = theirs[address]
                else:
                    continue
                self._overtaken.add(address)
        self.header, self._pages, self._indexes = fresh.header, fresh._pages, fresh._indexes

    def _may_write(self, entries: Iterable[Entry]) -> bool:
        return self._overtaken.isdisjoint(entry.address for entry in entries)

    def _refuse_if_overtaken(self, addresses: set[Address]) -> None:
        if self._overtaken & addresses:
            self._overtaken -= addresses
            raise Overtaken(_OVERTAKEN, is_refusal=True)

    def _store(self, entries: list[Entry]) -> None:
        numbered = []
        for entry in entries:
            stored = self._shelf(entry.address).get(entry.address, entry)
            numbered.append(replace(entry, serial=stored.serial + 1))
        pages, homes = list(self._pages), {}
        by_page = defaultdict[int, list[Entry]](list)
        for entry in numbered:
            key, text = _key(entry.address), formats.write_entry(entry)
            homes[key] = number = _page_for(pages, key, text)
            if number == len(pages):
                pages.append({})
            pages[number] = pages[number] | {key: text}
            by_page[number].append(entry)
        # An entry that moves is written to its new page before it leaves the old one.
        for number, written in sorted(by_page.items()):
            self._write_page(number, pages[number])
            for entry in written:
                self._shelf(entry.address)[entry.address] = entry
        self._remove_strays(homes)

    def _remove_strays(self, homes: Mapping[str, int | None]) -> None:
        """Takes each key off every page but its home."""
        for number, page in enumerate(self._pages):
            strays = {key for key in page.keys() & homes.keys() if homes[key] != number}
            if strays:
                self._write_page(number, {key: text for key, text in page.items() if key not in strays})

    def _write_page(self, number: int, page: Page) -> None:
        if number == len(self._pages):
            self._add_page()
        self._write(f"page-{number}", {"format": str(FORMAT), **page})
        self._pages[number] = page

    def _add_page(self) -> None:
        """A page gets entries only once the header counts it, so one beyond that count is safe to overwrite."""
        name = f"page-{len(self._pages)}"
        leftover = self.cluster.variable(self.place, self._path(name))  # of a run that was cut short
        self._indexes[name] = leftover.index if leftover else 0
        if self.header:
            stored = self.cluster.variable(self.place, self._path("header")) if leftover else None
            if stored and stored.index != self._indexes["header"]:  # another run has just added it
                raise Conflict
            self._write(name, {"format": str(FORMAT)})
            self._write_header(self.header, len(self._pages) + 1)
        self._pages.append({})

    def _write_header(self, header: Header, pages: int) -> None:
        self._write("header", formats.write_header(header, self.owner, pages))
        self.header, self._header_format = header, FORMAT

    def _write(self, name: str, items: Mapping[str, str]) -> None:
        self.before_write()
        index = self._indexes.get(name, 0)
        self._indexes[name] = self.cluster.put_variable(self.place, self._path(name), items, index)

    def _path(self, name: str) -> str:
        return f"{self.owner.folder}/{name}"
