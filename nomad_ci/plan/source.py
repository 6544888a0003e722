"""`--from`: the environment that must have proved a job, before this one gets it."""

import contextlib
import threading
from collections.abc import Callable, Mapping

import msgspec

from nomad_ci.core.hints import Commands
from nomad_ci.core.once import computed_once
from nomad_ci.core.problems import Failure, Problem, cut_short
from nomad_ci.core.results import Standing
from nomad_ci.ledger.entry import Record, Release
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.render.runtime import Runtime
from nomad_ci.render.target import JobTarget, make_target

_GOOD_HEALTH = ("healthy", "succeeded", "scheduled", "ready")
_UNFINISHED = {
    "failed": "its last deploy failed",
    "unknown": "nobody knows whether its last run ended well",
    "awaiting_promotion": "it awaits promotion",
    "dormant": "it has not been started",
}


def is_good(health: str) -> bool:
    return health.startswith(_GOOD_HEALTH)


class Source:
    """How another environment's jobs and resources stand, by key.

    `recorded` is what its ledger says of every job. `look` adds health and drift, which takes requests, so it is asked
    only about what is to change here. A status file was `written_at` some time before.
    """

    def __init__(
        self,
        workspace: Workspace,
        head: Snapshot,
        env: str,
        recorded: Mapping[str, Standing],
        look: Callable[[str], Standing | None],
        written_at: float | None = None,
    ) -> None:
        self._written_at = written_at
        self.env, self.recorded, self._look = env, recorded, look
        self._workspace, self._head = workspace, head
        self._keys = {job.key for job in head.lock.everything if job.env == env}
        self._keys |= {resource.path for resource in head.lock.resources if resource.env == env}
        self._git = threading.Lock()

    def has(self, key: str) -> bool:
        """Whether HEAD gives that environment the job or resource too."""
        return key in self._keys

    def is_older_than(self, record: Record) -> bool:
        """An old file would take a job back to old values."""
        if self._written_at is None or not record.registration:
            return False
        return self._written_at < record.registration.time

    def has_yet_to_stop(self, key: str) -> bool:
        return key in self.recorded and not self.has(key)

    @computed_once
    def values(self) -> dict[str, Mapping[str, str]]:
        """The --var values of each job that was deployed there with success."""
        return {
            key: _release_of(standing).vars
            for key, standing in self.recorded.items()
            if standing.last_state == "deployed" and self.has(key)
        }

    def shortfall(self, target: JobTarget, given: set[str]) -> str | None:
        """Why the ledger there does not show the job as it is wanted here. `given` names this run's own --var flags."""
        standing = self.recorded.get(target.key)
        if not standing or standing.last_state != "deployed":
            return _unfinished(standing)
        release = _release_of(standing)
        if not any(self._is_as_in(snapshot, target.key, standing) for snapshot in (self._head, target.snapshot)):
            return f"it runs as {release.commit[:7]} had it, and has changed since"
        for name in sorted(given & target.release.vars.keys()):
            if release.vars.get(name) != target.release.vars[name]:
                there = f"`{name}={cut_short(release.vars[name])}`" if name in release.vars else f"git's `{name}`"
                return f"it runs with {there}, not `{cut_short(target.release.vars[name])}`"
        return None

    def fault(self, key: str, fingerprint: str = "", *, may_be_unknown: bool) -> str | None:
        """What is wrong with it there at this moment. A resource's spec must have the `fingerprint`, too.

        With `may_be_unknown`, the ledger's word is enough where its health cannot be seen.
        """
        standing = self._look(key)
        if not standing or standing.last_state != "deployed":
            return _unfinished(standing)
        if fingerprint and standing.fingerprint != fingerprint:
            return "it has changed since it was deployed"
        if standing.drift:
            return f"it {standing.drift}"
        if is_good(standing.health) or (may_be_unknown and standing.health == "unknown"):
            return None
        return f"its health is {standing.health}"

    def problem(self, reason: str, commands: Commands, noun: str = "job") -> Problem:
        status = commands._replace(env=self.env).line("status")
        message = f"the {noun} is held, as `{self.env}` has not proved it. There, {reason}"
        return Problem("not-proved", message, f"See {status}. Once all is well there, run this again.")

    def _is_as_in(self, snapshot: Snapshot, key: str, standing: Standing) -> bool:
        """The fingerprint spares most jobs a look at the commit that they were deployed from."""
        release, job = _release_of(standing), snapshot.lock.job(self.env, key)
        if not job:
            return False
        if release.commit == snapshot.tree.commit:
            return True
        with contextlib.suppress(Failure):
            runtime = Runtime("", environment=release.environment)
            if make_target(snapshot, job, runtime, None, release.vars).fingerprint == standing.fingerprint:
                return True
        with self._git:
            if not self._workspace.repository.obtain(release.commit):
                return False
            lock = self._workspace.earlier(release.commit, self._head).lock
        then = lock.job(self.env, key)
        return then is not None and lock.inputs(then) == snapshot.lock.inputs(job)


def _release_of(standing: Standing) -> Release:
    return msgspec.convert(standing.release or {}, Release)


def _unfinished(standing: Standing | None) -> str:
    if not standing or not standing.last_state:
        return "it has not been deployed"
    return _UNFINISHED.get(standing.last_state, "its last deploy has not ended")
