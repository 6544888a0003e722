"""The reader for entries in format 1, which kept only the last attempt, in one flat table."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from nomad_ci.core.shape import Shape
from nomad_ci.ledger.entry import Attempt, Entry, Given, Intent, Record, Registration, Release, SpecDigest, State
from nomad_ci.ledger.format_2 import split_secrets
from nomad_ci.ledger.supplied import condensed

_OVERRIDE_MARK = "flag "
_DIFFERED_AT_ADOPTION = {"spec": "differs"}


class _Flat(msgspec.Struct, forbid_unknown_fields=True):
    """An entry as format 1 has it."""

    region: str
    namespace: str
    id: str
    jobspec: str
    state: State
    commit: str = ""
    repository: str = ""
    shape: str = ""
    fingerprint: str = ""
    inputs: Mapping[str, str] = {}
    supplied: Mapping[str, str] = {}
    vars: Mapping[str, str] = {}
    run_key: Mapping[str, str] = {}
    spec: str = ""
    public_spec: str = ""
    revision: str = ""
    version: int = -1  # while submitting, this and `index` are those of the job that it replaces
    created: int = 0
    index: int = 0
    live: Mapping[str, str] = {}
    was_healthy: bool = False
    child: str = ""
    stop_options: Mapping[str, bool] = {}
    attempt: str = ""
    is_forced: bool = False
    must_launch: bool = False
    launches: int = 0
    began: int = 0
    last_job_change: int = 0
    previous: "_Flat | None" = None
    serial: int = 0


def read(data: object) -> Entry:
    return _entry(msgspec.convert(data, _Flat))


def _entry(flat: _Flat) -> Entry:
    entry = Entry(
        flat.region,
        flat.namespace,
        flat.id,
        flat.jobspec,
        flat.state,
        repository=flat.repository,
        stop_options=flat.stop_options,
        named_at=flat.commit,  # format 1 did not say whether that deploy named the job
        serial=flat.serial,
    )
    sent = flat.previous.vars if flat.previous else {}
    if flat.state in ("pending", "submitting") and flat.vars != sent:
        entry = replace(entry, waiting=Release(vars=flat.vars))
    if flat.state == "pending":
        return entry
    if flat.state in ("deployed", "dormant", "released"):
        return replace(entry, deployed=_record(flat))
    if flat.state == "submitting":
        return _submitting(entry, flat)
    # Format 1 noted that something had once succeeded, but not what.
    return replace(entry, deployed=Record() if flat.was_healthy else None, attempt=_attempt(flat))


def _submitting(entry: Entry, flat: _Flat) -> Entry:
    intent = Intent(flat.began, flat.version, flat.index, flat.last_job_change)
    if flat.previous:
        previous = _entry(flat.previous)
        intent = replace(intent, old_state=previous.state, old_attempt=previous.attempt)
        entry = replace(entry, deployed=previous.deployed)
    return replace(entry, attempt=replace(_attempt(flat), intent=intent))


def _attempt(flat: _Flat) -> Attempt:
    return Attempt(_record(flat), flat.attempt, flat.is_forced, flat.must_launch, flat.launches)


def _record(flat: _Flat) -> Record:
    public, secret = split_secrets(flat.vars)
    return Record(
        release=Release(flat.commit, public),
        fingerprint=flat.fingerprint,
        inputs=flat.inputs,
        supplied=condensed({name: _given(text) for name, text in flat.supplied.items()}),
        run_key=flat.run_key,
        has_partial_run_key=any(name.startswith("trigger_jobs.") for name in flat.run_key),
        shape=_shape(flat.shape),
        spec=_spec(flat.spec),
        public_spec=flat.public_spec,
        revision=flat.revision,
        registration=_registration(flat),
        child=flat.child,
        kept_vars=secret,
    )


def _given(text: str) -> Given:
    return Given(text.removeprefix(_OVERRIDE_MARK), is_override=text.startswith(_OVERRIDE_MARK))


def _shape(text: str) -> Shape | None:
    if not text:
        return None
    words = text.split(" ")
    return Shape(words[-1], "periodic" in words, "parameterized" in words)


def _spec(text: str) -> SpecDigest | None:
    if not text:
        return None
    portable, binary_version, exact = text.split(":")
    return SpecDigest(portable, binary_version, exact)


def _registration(flat: _Flat) -> Registration | None:
    if flat.version < 0 or flat.state == "submitting":
        return None
    if flat.live == _DIFFERED_AT_ADOPTION:
        return Registration(flat.version, flat.created, flat.index, differed_at_adoption=True)
    return Registration(flat.version, flat.created, flat.index, flat.live)
