"""What the ledger remembers about one job. These classes, as JSON, are format 3 of an entry.

A field with a default can be added without raising the format, as long as a release that ignores it does no harm.
No field can be renamed or moved.
"""

from collections.abc import Mapping
from typing import Literal

import msgspec

from nomad_ci.core.address import Address, Kind, key_of
from nomad_ci.core.shape import Shape

State = Literal[
    "pending",  # nothing of ours has reached Nomad
    "submitting",  # about to register; it may or may not have happened
    "launching",  # likewise, for one run of a periodic job
    "watching",  # Nomad has it, and the outcome is not known yet
    "awaiting_promotion",
    "deployed",
    "failed",
    "unknown",  # a one-shot job may have run, and Nomad no longer says
    "dormant",  # not running, or never run, when it was adopted
    "stopping",
    "released",  # no longer ours, and remembered in case it comes back
]


class Stored(msgspec.Struct, frozen=True, omit_defaults=True):
    """A value that the ledger holds."""


class SpecDigest(Stored, frozen=True, array_like=True):
    """A digest of a rendered job, in two strengths."""

    portable: str  # holds across versions of the nomad binary
    binary_version: str
    exact: str

    def is_same(self, other: "SpecDigest | None") -> bool:
        if other is None:
            return False
        if self.binary_version == other.binary_version:
            return self == other
        return self.portable == other.portable


class Given(Stored, frozen=True, array_like=True):
    """A run-time input that must be supplied to every deploy."""

    digest: str  # salted; empty for an empty value
    is_override: bool = False  # it came by --var, and so outranked the var files
    count: int = 1  # how many files it stands for


class Registration(Stored, frozen=True):
    """The version of a job that Nomad made from what we sent."""

    version: int = 0
    created: int = 0  # tells a job from a later one of the same ID
    index: int = 0
    digests: Mapping[str, str] = {}  # to find drift by
    differed_at_adoption: bool = False
    time: int = 0
    secrets: str = ""  # for a one-shot job, the digest of those that it was sent with


class Release(Stored, frozen=True):
    """What one job is made from: a commit, and the public values given to it."""

    commit: str = ""
    vars: Mapping[str, str] = {}  # each --var, which is the job's until it is replaced or dropped
    environment: Mapping[str, str] = {}  # each public NOMAD_VAR_*, which every deploy must give again

    @property
    def values(self) -> dict[str, str]:
        """All of them, whichever way each was given."""
        return dict(sorted({**self.environment, **self.vars}.items()))


class Record(Stored, frozen=True):
    """One release of a job: what that was made of, what it rendered to, and what Nomad made of that."""

    release: Release = Release()
    fingerprint: str = ""
    inputs: Mapping[str, str] = {}  # the parts of the fingerprint, to say which of them changed
    supplied: Mapping[str, Given] = {}
    run_key: Mapping[str, str] = {}  # the state of each of its triggers, when it last ran
    run_commit: str = ""  # the commit that had that state, if `commit` has another
    trigger_contents: tuple[str, ...] | None = None  # object IDs, cut short; None if there are too many
    has_partial_run_key: bool = False  # it came from format 1, and may lack a trigger

    shape: Shape | None = None
    spec: SpecDigest | None = None
    public_spec: str = ""  # leaves secrets out; only for one-shot jobs that have any
    revision: str = ""  # changes only with the spec, for `trigger_jobs`

    registration: Registration | None = None
    child: str = ""  # the run of a periodic job that we launched
    is_unproven: bool = False  # it counts as done, though nothing showed that it was

    # The job's --var values that are no part of the release: those that its commit does not declare, in case a later
    # one does, and any secret that the first release stored, until it is given again.
    kept_vars: Mapping[str, str] = {}
    secrets: str = ""  # one digest of them all, to tell whether going back changes any
    origin_index: int = 0  # for a rollback, the index of the version that it brought back
    failed_commit: str = ""  # a later one that had failed when this went out with --vars-only, and so stays away
    nomad_id: str = ""  # the one that Nomad gave a host volume

    @property
    def commit(self) -> str:
        return self.release.commit

    @property
    def vars(self) -> dict[str, str]:
        """All the --var values that a later deploy inherits from it."""
        return {**self.kept_vars, **self.release.vars}

    @property
    def is_one_shot(self) -> bool:
        return self.shape is not None and self.shape.is_one_shot

    @property
    def differed_at_adoption(self) -> bool:
        return self.registration is not None and self.registration.differed_at_adoption


class Intent(Stored, frozen=True):
    """What is noted before a job is registered, from which a later run can tell whether it arrived."""

    began: int = 0
    old_version: int = -1  # of the job that it replaces, if there is one
    old_index: int = 0
    last_job_change: int = 0  # in the whole cluster; only for a one-shot job that is absent
    old_state: State = "pending"  # with `old_attempt`, what the entry goes back to if it did not arrive
    old_attempt: "Attempt | None" = None


class Attempt(Stored, frozen=True):
    """A deploy of one job that is under way, or that ended without success."""

    record: Record
    id: str = ""
    is_forced: bool = False
    must_launch: bool = False
    earlier_launches: int = 0
    intent: Intent | None = None  # only while submitting
    failed_in_format_2: bool = False  # so only a change replaces it, or an upgrade would restart the job


class Entry(Stored, frozen=True):
    """One job or resource in the ledger. Only `ledger/transitions.py` changes its `state`, `deployed` and `attempt`."""

    region: str
    namespace: str
    id: str
    jobspec: str
    state: State
    kind: Kind = "job"
    instance: str = ""

    # These outlast the run that set them, and the jobspec and its config too.
    repository: str = ""
    stop_options: Mapping[str, bool] = {}
    named_at: str = ""  # the commit of a deploy that named it, until one of the whole environment catches up

    deployed: Record | None = None  # the last that succeeded or was adopted
    attempt: Attempt | None = None  # what has been tried since
    waiting: Release | None = None  # one with new --var values, which has been asked for and not yet sent

    serial: int = 0  # marks the later of two copies, should a move between pages be cut short

    @property
    def key(self) -> str:
        return key_of(self.jobspec, self.instance)

    @property
    def address(self) -> Address:
        return Address(self.region, self.namespace, self.id, self.kind)

    @property
    def latest(self) -> Record:
        """What was last tried, whether or not it succeeded."""
        if self.attempt:
            return self.attempt.record
        return self.deployed or Record()

    @property
    def standing(self) -> Record:
        """The record whose values are the job's. Those of a deploy that failed belong to that attempt alone.

        A one-shot job keeps them, so that no old migration runs, and so does one that has no others to go back to.
        """
        record = self.latest
        if not self.has_failed or record.is_one_shot or record.origin_index:
            return record
        return self.deployed if self.deployed and self.deployed.commit else record

    @property
    def vars(self) -> dict[str, str]:
        """The --var values of a deploy that gives none."""
        if self.waiting:
            return {**self.standing.kept_vars, **self.waiting.vars}
        return self.standing.vars

    @property
    def was_healthy(self) -> bool:
        return self.deployed is not None

    @property
    def is_known(self) -> bool:
        """Whether it describes something that Nomad was given, and has not been told to stop."""
        return self.state not in ("pending", "stopping")

    @property
    def has_never_run(self) -> bool:
        """Whether it is a one-shot job that was adopted with no sign that it, or what follows it, had ever run."""
        return self.state == "dormant" and self.latest.is_one_shot

    @property
    def is_in_doubt(self) -> bool:
        return self.state in ("submitting", "launching")

    @property
    def is_rolling_back(self) -> bool:
        return self.is_under_way and self.latest.origin_index > 0

    @property
    def is_under_way(self) -> bool:
        return self.is_in_doubt or self.state in ("watching", "awaiting_promotion")

    @property
    def has_failed(self) -> bool:
        return self.state in ("failed", "unknown")

    @property
    def must_launch(self) -> bool:
        return self.attempt is not None and self.attempt.must_launch


Entries = Mapping[Address, Entry]
