"""What the ledger remembers about one job: its last attempt."""

import json
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, Literal, get_args

from nomad_ci.address import Address

State = Literal[
    "pending",  # nothing of ours has reached Nomad
    "submitting",  # about to register; it may or may not have happened
    "launching",  # likewise, for one run of a periodic job
    "watching",
    "awaiting_promotion",
    "deployed",
    "failed",
    "unknown",  # a one-shot job may have run, and Nomad no longer says
    "dormant",  # not running when it was adopted
    "stopping",
    "released",
]
UNSETTLED: tuple[State, ...] = ("pending", "submitting", "launching", "watching", "awaiting_promotion", "stopping")


@dataclass(frozen=True)
class Entry:
    region: str
    namespace: str
    id: str
    jobspec: str
    state: State
    commit: str = ""
    repository: str = ""
    shape: str = ""  # the job's type, and whether it is periodic or parameterized

    # What it was made from.
    fingerprint: str = ""
    inputs: Mapping[str, str] = field(default_factory=dict)
    supplied: Mapping[str, str] = field(default_factory=dict)  # salted digests of run-time inputs
    vars: Mapping[str, str] = field(default_factory=dict)  # each --var, which holds until it is replaced
    run_key: Mapping[str, str] = field(default_factory=dict)

    # What it rendered to.
    spec: str = ""
    public_spec: str = ""  # leaves secrets out; only for one-shot jobs that have any
    revision: str = ""  # changes only with the spec, for `trigger_jobs`

    # What Nomad made of it.
    version: int = -1
    created: int = 0  # tells a job from a later one of the same ID
    index: int = 0
    live: Mapping[str, str] = field(default_factory=dict)  # digests to find drift by
    was_healthy: bool = False
    child: str = ""

    # Needed after the jobspec and its config are gone.
    stop_options: Mapping[str, bool] = field(default_factory=dict)

    # Only while an attempt is under way.
    attempt: str = ""
    is_forced: bool = False
    must_launch: bool = False
    launches: int = 0
    began: int = 0
    last_job_change: int = 0
    previous: "Entry | None" = None

    serial: int = 0  # the later of two copies, should a move between pages be cut short

    @property
    def address(self) -> Address:
        return Address(self.region, self.namespace, self.id)


_DEFAULTS = {
    item.name: item.default if item.default_factory is MISSING else item.default_factory() for item in fields(Entry)
}


def _as_data(entry: Entry) -> dict[str, Any]:
    data = {name: value for name, value in vars(entry).items() if value != _DEFAULTS[name]}
    return data | ({"previous": _as_data(entry.previous)} if entry.previous else {})


def dumps(entry: Entry) -> str:
    return json.dumps(_as_data(entry), separators=(",", ":"), sort_keys=True)


def loads(text: str) -> Entry:
    """Raises ValueError for anything that `dumps` would not have written."""
    return _from_data(json.loads(text))


def _from_data(data: Any) -> Entry:
    if not isinstance(data, dict) or data.get("state") not in get_args(State):
        raise ValueError("it has no known state")
    for name, value in data.items():
        expected = dict if name == "previous" else str if _DEFAULTS.get(name) is MISSING else type(_DEFAULTS.get(name))
        if name not in _DEFAULTS or not isinstance(value, expected):
            raise ValueError(f"`{name}` is unknown, or of the wrong type")
    if missing := [name for name, default in _DEFAULTS.items() if default is MISSING and name not in data]:
        raise ValueError(f"`{missing[0]}` is missing")
    if "previous" in data:
        data["previous"] = _from_data(data["previous"])
    return Entry(**data)
