"""One deploy at a time for each environment. Nomad 1.6 has no locks, so this is a compare-and-set variable."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Iterator

from nomad_ci.core.problems import Failure, failure
from nomad_ci.ledger.store import Ledger
from nomad_ci.nomad.cluster import Conflict, Variable

LEASE_SECONDS = 30.0
LONGEST_WAIT_SECONDS = 2 * 3600


class Lease:
    """The right to deploy to an environment, renewed in the background for as long as it is held."""

    def __init__(self, ledger: Ledger, purpose: str, announce: Callable[[str], None]) -> None:
        self._cluster, self._place, self._path = ledger.cluster, ledger.place, f"{ledger.owner.folder}/lease"
        self._items = {"holder": secrets.token_hex(8), "purpose": purpose, "seconds": str(LEASE_SECONDS)}
        self._ledger, self._announce = ledger, announce
        self._index = 0
        self._valid_until = 0.0
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def is_taken(self) -> bool:
        return self._cluster.variable(self._place, self._path) is not None

    @contextlib.contextmanager
    def held(self, *, unless: Callable[[], bool] = lambda: False) -> Iterator[None]:
        """Waits for the lease. While another run has it, `unless` is asked whether to go on beside that one."""
        if not self._acquire(unless):
            yield
            return
        self._ledger.before_write = self._check
        self._renewer.start()
        try:
            yield
        finally:
            self._released.set()
            self._renewer.join()
            with contextlib.suppress(Failure):  # it lapses by itself
                self._cluster.delete_variable(self._place, self._path, self._index)

    def _acquire(self, unless: Callable[[], bool]) -> bool:
        began = unchanged_since = time.monotonic()
        last_seen = None
        while time.monotonic() - began < LONGEST_WAIT_SECONDS:
            held = self._cluster.variable(self._place, self._path)
            if held and not _has_lapsed(held, 0) and unless():
                return False
            if held and held.index != last_seen:
                if last_seen is None:
                    self._announce(f"Waiting for another run ({held.items.get('purpose', 'unnamed')}) to finish.")
                last_seen, unchanged_since = held.index, time.monotonic()
            if not held or _has_lapsed(held, time.monotonic() - unchanged_since):
                with contextlib.suppress(Conflict):
                    self._claim(held.index if held else 0)
                    return True
            time.sleep(LEASE_SECONDS / 60)
        message = f"another deploy has held this environment for {LONGEST_WAIT_SECONDS // 3600} hours"
        raise failure("lease", message, "Let it finish or cancel it, then run again.")

    def _check(self) -> None:
        if time.monotonic() > self._valid_until:
            message = "this run lost its lease on the environment, so another may be deploying"
            raise failure("lease", message, "Run the deploy again; it takes up where this one stopped.")

    def _claim(self, index: int) -> None:
        asked_at = time.monotonic()
        self._index = self._cluster.put_variable(self._place, self._path, self._items, index)
        self._valid_until = asked_at + LEASE_SECONDS

    def _keep_renewing(self) -> None:
        while not self._released.wait(LEASE_SECONDS / 5):
            try:
                self._claim(self._index)
            except Conflict:
                self._valid_until = 0
                return
            except Failure:
                continue


def _has_lapsed(held: Variable, watched_seconds: float) -> bool:
    """Our own clock decides. The cluster's may differ from server to server, so they count only with a wide margin."""
    try:
        seconds = min(float(held.items["seconds"]), 600)
    except (KeyError, ValueError):
        seconds = LEASE_SECONDS
    return watched_seconds > seconds or held.age_seconds > 4 * seconds
