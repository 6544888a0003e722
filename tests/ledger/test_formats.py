import json
from typing import get_args

import msgspec
import pytest
from msgspec.structs import replace

from nomad_ci.core.limits import VARIABLE_BYTES
from nomad_ci.core.problems import Failure
from nomad_ci.core.shape import Shape
from nomad_ci.ledger import formats, transitions
from nomad_ci.ledger.entry import Attempt, Entry, Given, Intent, Record, Registration, Release, SpecDigest, State
from nomad_ci.ledger.formats import Header
from nomad_ci.ledger.owner import Owner
from nomad_ci.ledger.store import Ledger
from tests.helpers.memory_cluster import MemoryCluster

# An entry in format 1 has these parts, and each reads as the value after it.
OLD_SETTINGS = {
    "region": "eu",
    "namespace": "shop",
    "id": "web",
    "jobspec": "web.nomad",
    "repository": "acme/infra@root",
    "vars": {"tag": "2"},
    "stop_options": {"purge_on_destroy": True},
    "serial": 7,
}
BARE = Entry(state="pending", **{name: value for name, value in OLD_SETTINGS.items() if name != "vars"})

OLD_SOURCES = {
    "commit": "c0ffee",
    "fingerprint": "f1",
    "inputs": {"web.nomad": "i1"},
    "supplied": {"NOMAD_VAR_key": "s1", "NOMAD_VAR_token": "flag s2"},
    "run_key": {"trigger_files": "t1"},
    "shape": "periodic batch",
    "spec": "loose:1.11.3:exact",
    "public_spec": "p1",
    "revision": "r1",
}
UNSENT = Record(
    release=Release("c0ffee", {"tag": "2"}),
    fingerprint="f1",
    inputs={"web.nomad": "i1"},
    supplied={"NOMAD_VAR_key": Given("s1"), "NOMAD_VAR_token": Given("s2", is_override=True)},
    run_key={"trigger_files": "t1"},
    shape=Shape("batch", is_periodic=True),
    spec=SpecDigest("loose", "1.11.3", "exact"),
    public_spec="p1",
    revision="r1",
)

OLD_SENT = OLD_SOURCES | {"version": 3, "created": 10, "index": 40, "live": {"spec": "l1"}, "child": "web/periodic-1"}
SENT = replace(UNSENT, registration=Registration(3, 10, 40, {"spec": "l1"}), child="web/periodic-1")

HEALTHY = {"was_healthy": True}
OLD_INTENT = {"attempt": "a1", "began": 1700, "version": 3, "index": 40, "created": 10, "fingerprint": "f2"}
NEXT = replace(UNSENT, fingerprint="f2")


def old(state, fields):
    return OLD_SETTINGS | {"state": state} | fields


def read_old(state, fields):
    entry, number = formats.read_entry(json.dumps(old(state, fields)))
    assert number == 1
    return entry


CONVERSIONS = [
    ("pending", {}, None, None),
    (
        "submitting",
        OLD_SOURCES | {"attempt": "a1", "began": 1700, "last_job_change": 9, "is_forced": True, "must_launch": True},
        None,
        Attempt(UNSENT, "a1", is_forced=True, must_launch=True, intent=Intent(1700, last_job_change=9)),
    ),
    (
        "submitting",
        OLD_SOURCES | OLD_INTENT | HEALTHY | {"previous": old("deployed", OLD_SENT | HEALTHY)},
        SENT,
        Attempt(NEXT, "a1", intent=Intent(1700, 3, 40, old_state="deployed")),
    ),
    (
        "launching",
        OLD_SENT | HEALTHY | {"attempt": "a1", "must_launch": True, "launches": 4},
        Record(),
        Attempt(SENT, "a1", must_launch=True, earlier_launches=4),
    ),
    ("watching", OLD_SENT | {"attempt": "a1", "is_forced": True}, None, Attempt(SENT, "a1", is_forced=True)),
    ("awaiting_promotion", OLD_SENT | HEALTHY, Record(), Attempt(SENT)),
    ("deployed", OLD_SENT | HEALTHY, SENT, None),
    (
        "deployed",
        OLD_SENT | HEALTHY | {"live": {"spec": "differs"}},
        replace(SENT, registration=Registration(3, 10, 40, differed_at_adoption=True)),
        None,
    ),
    ("failed", OLD_SENT, None, Attempt(SENT)),
    ("failed", OLD_SENT | HEALTHY, Record(), Attempt(SENT)),
    ("unknown", OLD_SOURCES, None, Attempt(UNSENT)),
    ("dormant", OLD_SOURCES | HEALTHY, UNSENT, None),
    ("stopping", OLD_SENT | HEALTHY, Record(), Attempt(SENT)),
    ("released", OLD_SENT | HEALTHY, SENT, None),
]


def test_there_is_a_conversion_for_every_state():
    assert {state for state, *_ in CONVERSIONS} == set(get_args(State))


@pytest.mark.parametrize(("state", "fields", "deployed", "attempt"), CONVERSIONS, ids=[row[0] for row in CONVERSIONS])
def test_an_entry_in_format_1_converts(state, fields, deployed, attempt):
    entry = read_old(state, fields)
    expected = replace(BARE, state=state, deployed=deployed, attempt=attempt, named_at=fields.get("commit", ""))
    assert replace(entry, waiting=None) == expected
    assert entry.vars == {"tag": "2"}
    assert entry.was_healthy == fields.get("was_healthy", False)
    assert formats.read_entry(formats.write_entry(entry)) == (entry, 3)


@pytest.mark.parametrize("state", ["deployed", "dormant", "released", "failed", "watching", "awaiting_promotion"])
def test_an_old_submission_that_never_arrived_goes_back_to_what_it_replaced(state):
    previous = old(state, OLD_SENT | HEALTHY)
    submitting = read_old("submitting", OLD_SOURCES | OLD_INTENT | HEALTHY | {"previous": previous})
    assert transitions.never_sent(submitting) == read_old(state, OLD_SENT | HEALTHY)


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("service", Shape("service")),
        ("sysbatch", Shape("sysbatch")),
        ("parameterized batch", Shape("batch", is_parameterized=True)),
        ("periodic parameterized batch", Shape("batch", is_periodic=True, is_parameterized=True)),
    ],
)
def test_an_old_shape_converts(text, shape):
    assert read_old("deployed", {"shape": text}).latest.shape == shape


# Ledgers hold text like these two. A new field may join the second, and nothing in either may change.
FORMAT_2 = """{
  "attempt": {
    "earlier_launches": 4, "id": "a2",
    "intent": {
      "began": 1700, "last_job_change": 9, "old_attempt": {"id": "a1", "record": {"commit": "bad"}},
      "old_index": 40, "old_state": "failed", "old_version": 3
    },
    "is_forced": true, "must_launch": true, "record": {"commit": "new"}
  },
  "deployed": {
    "child": "web/periodic-1", "commit": "c0ffee", "fingerprint": "f1", "has_partial_run_key": true,
    "inputs": {"web.nomad": "i1"}, "is_unproven": true, "nomad_id": "v1", "origin_index": 30, "public_spec": "p1",
    "registration": {
      "created": 10, "differed_at_adoption": true, "digests": {"spec": "l1"}, "index": 40, "secrets": "s0",
      "time": 1600, "version": 3
    },
    "revision": "r1", "run_commit": "ran", "run_key": {"trigger_files": "t1"}, "secrets": "s3",
    "shape": ["batch", true, false],
    "spec": ["loose", "1.11.3", "exact"],
    "supplied": {"NOMAD_VAR_key": ["s1", false, 1], "NOMAD_VAR_token": ["s2", true, 1]},
    "trigger_contents": ["0123456789"], "vars": {"tag": "2"}
  },
  "format": 2, "id": "web", "instance": "blog", "jobspec": "web.nomad", "kind": "jobspec", "named_at": "new",
  "namespace": "shop", "region": "eu",
  "repository": "acme/infra@root", "serial": 7, "state": "submitting", "stop_options": {"purge_on_destroy": true},
  "vars": {"tag": "2"}
}"""
FORMAT_2_ENTRY = replace(
    BARE,
    state="submitting",
    kind="jobspec",
    instance="blog",
    deployed=replace(
        SENT,
        registration=replace(SENT.registration, differed_at_adoption=True, time=1600, secrets="s0"),
        run_commit="ran",
        secrets="s3",
        origin_index=30,
        nomad_id="v1",
        trigger_contents=("0123456789",),
        has_partial_run_key=True,
        is_unproven=True,
    ),
    named_at="new",
    waiting=Release(vars={"tag": "2"}),  # the attempt before this one had none
    attempt=Attempt(
        Record(Release("new")),
        "a2",
        is_forced=True,
        must_launch=True,
        earlier_launches=4,
        intent=Intent(1700, 3, 40, 9, "failed", Attempt(Record(Release("bad")), "a1")),
    ),
)

FORMAT_3 = """{
  "attempt": {
    "earlier_launches": 4, "failed_in_format_2": true, "id": "a2",
    "intent": {
      "began": 1700, "last_job_change": 9, "old_attempt": {"id": "a1", "record": {"release": {"commit": "bad"}}},
      "old_index": 40, "old_state": "failed", "old_version": 3
    },
    "is_forced": true, "must_launch": true, "record": {"release": {"commit": "new"}}
  },
  "deployed": {
    "child": "web/periodic-1", "failed_commit": "bad", "fingerprint": "f1", "has_partial_run_key": true,
    "inputs": {"web.nomad": "i1"}, "is_unproven": true, "kept_vars": {"old": "1"}, "nomad_id": "v1",
    "origin_index": 30, "public_spec": "p1",
    "registration": {
      "created": 10, "differed_at_adoption": true, "digests": {"spec": "l1"}, "index": 40, "secrets": "s0",
      "time": 1600, "version": 3
    },
    "release": {"commit": "c0ffee", "environment": {"zone": "a"}, "vars": {"tag": "2"}},
    "revision": "r1", "run_commit": "ran", "run_key": {"trigger_files": "t1"}, "secrets": "s3",
    "shape": ["batch", true, false],
    "spec": ["loose", "1.11.3", "exact"],
    "supplied": {"NOMAD_VAR_key": ["s1", false, 1], "NOMAD_VAR_token": ["s2", true, 1]},
    "trigger_contents": ["0123456789"]
  },
  "format": 3, "id": "web", "instance": "blog", "jobspec": "web.nomad", "kind": "jobspec", "named_at": "new",
  "namespace": "shop", "region": "eu",
  "repository": "acme/infra@root", "serial": 7, "state": "submitting", "stop_options": {"purge_on_destroy": true},
  "waiting": {"commit": "new", "vars": {"tag": "3"}}
}"""
FORMAT_3_ENTRY = replace(
    FORMAT_2_ENTRY,
    deployed=replace(
        FORMAT_2_ENTRY.deployed,
        release=Release("c0ffee", {"tag": "2"}, {"zone": "a"}),
        kept_vars={"old": "1"},
        failed_commit="bad",
    ),
    attempt=replace(FORMAT_2_ENTRY.attempt, failed_in_format_2=True),
    waiting=Release("new", {"tag": "3"}),
)


def test_format_2_opens_whole():
    assert formats.read_entry(FORMAT_2) == (FORMAT_2_ENTRY, 2)


def test_values_that_format_2_had_stored_and_not_sent_wait():
    entry, _ = formats.read_entry(json.dumps(json.loads(FORMAT_2) | {"vars": {"tag": "3"}}))
    assert entry == replace(FORMAT_2_ENTRY, waiting=Release(vars={"tag": "3"}))


def test_format_3_is_as_it_was_first_written():
    text = "".join(FORMAT_3.split())
    assert formats.read_entry(text) == (FORMAT_3_ENTRY, 3)
    assert formats.write_entry(FORMAT_3_ENTRY) == text


def test_the_entry_in_format_3_sets_every_field():
    deployed, attempt = FORMAT_3_ENTRY.deployed, FORMAT_3_ENTRY.attempt
    for part in (FORMAT_3_ENTRY, deployed, deployed.release, deployed.registration, attempt, attempt.intent):
        assert msgspec.to_builtins(part).keys() == set(part.__struct_fields__)


@pytest.mark.parametrize(("text", "read"), [(FORMAT_2, (FORMAT_2_ENTRY, 2)), (FORMAT_3, (FORMAT_3_ENTRY, 3))])
def test_a_field_that_is_not_known_is_ignored(text, read):
    data = json.loads(text)
    for part in (data, data["deployed"], data["deployed"]["registration"], data["attempt"], data["attempt"]["intent"]):
        part["from_a_later_release"] = {"any": ["thing"]}
    assert formats.read_entry(json.dumps(data)) == read


def test_an_entry_with_a_long_value_in_several_records_fits_a_variable():
    record = Record(Release("c0ffee", {"config": "".join(map(str, range(8000)))}))
    entry = replace(BARE, state="failed", deployed=record, attempt=Attempt(record), waiting=record.release)
    text = formats.write_entry(entry)
    assert len(text) < VARIABLE_BYTES
    assert formats.read_entry(text) == (entry, 3)


@pytest.mark.parametrize(
    "page",
    [{"format": "4", "key": "not even JSON"}, {"format": "3", "key": '{"format": 4, "state": "novel"}'}],
    ids=["page", "entry"],
)
def test_format_4_is_newer_and_not_damaged(page):
    cluster, owner = MemoryCluster(), Owner("acme/infra", "default")
    ledger = Ledger(cluster, "default", owner)
    cluster.put_variable(ledger.place, f"{owner.folder}/header", formats.write_header(Header(), owner, 1), 0)
    cluster.put_variable(ledger.place, f"{owner.folder}/page-0", page, 0)
    with pytest.raises(Failure) as refusal:
        ledger.load()
    assert [problem.code for problem in refusal.value.problems] == ["newer-format"]
