"""The history, the holds and the plan file as stored. A new field may join these texts, and nothing may change."""

import pytest
from msgspec.structs import replace

from nomad_ci.core.address import Address
from nomad_ci.core.problems import Failure
from nomad_ci.ledger.entry import Release, SpecDigest
from nomad_ci.ledger.event import Event
from nomad_ci.ledger.holds import HoldList, Pause, Pin
from nomad_ci.ledger.owner import Owner
from nomad_ci.ledger.store import Ledger
from nomad_ci.plan import saved
from nomad_ci.plan.saved import SavedPlan, Step
from tests.helpers.memory_cluster import MemoryCluster

WEB = Address("eu", "shop", "web")
HISTORY_PATH = "nomad-ci/history/acme-infra~prod~6ed585e5/65729b577b320a78"
HOLDS_PATH = "nomad-ci/holds/acme-infra~prod~6ed585e5"

EVENT_TEXT = """{
  "time": 1700, "result": "deployed", "commit": "c0ffee", "actor": "a", "run_url": "u", "vars": {"tag": "2"},
  "version": 3, "index": 40, "origin_index": 30, "child": "c", "fingerprint": "f1", "spec": "p1", "secrets": "s1",
  "is_unproven": true
}"""
EVENT = Event(1700, "deployed", Release("c0ffee", {"tag": "2"}), "a", "u", 3, 40, 30, "c", "f1", "p1", "s1", True)

HOLDS_TEXT = """{
  "pauses": [
    {"actor": "a", "time": 1700, "reason": "all"},
    {"actor": "b", "time": 1701, "reason": "one", "address": ["eu", "shop", "web", "job"], "jobspec": "web.nomad"}
  ],
  "pins": [{
    "address": ["eu", "shop", "web", "job"], "actor": "a", "time": 1702, "commit": "bad", "inputs": "i1",
    "spec": ["loose", "1.11.3", "exact"], "to": EVENT, "fingerprint": "f2"
  }]
}""".replace("EVENT", EVENT_TEXT)
HOLDS = HoldList(
    (Pause("a", 1700, "all"), Pause("b", 1701, "one", WEB, "web.nomad")),
    (Pin(WEB, "a", 1702, Release("bad"), "i1", SpecDigest("loose", "1.11.3", "exact"), EVENT, "f2"),),
)

EVENT_TEXT_2 = """{
  "time": 1700, "result": "deployed", "release": {"commit": "c0ffee", "vars": {"tag": "2"}}, "actor": "a",
  "run_url": "u", "version": 3, "index": 40, "origin_index": 30, "child": "c", "fingerprint": "f1", "spec": "p1",
  "secrets": "s1", "is_unproven": true, "settings": "l1"
}"""
EVENT_2 = replace(EVENT, settings="l1")

HOLDS_TEXT_2 = """{
  "pins": [{
    "address": ["eu", "shop", "web", "job"], "actor": "a", "time": 1702, "release": {"commit": "bad"}, "inputs": "i1",
    "spec": ["loose", "1.11.3", "exact"], "to": EVENT, "fingerprint": "f2", "head": "h", "run_url": "u",
    "is_unfinished": true
  }]
}""".replace("EVENT", EVENT_TEXT_2)
HOLDS_2 = HoldList(pins=(replace(HOLDS.pins[0], to=EVENT_2, head="h", run_url="u", is_unfinished=True),))

PLAN_TEXT = b"""{
  "nomad_ci_plan": 1, "env": "prod", "project": "acme/infra", "commit": "c0ffee",
  "steps": [{
    "id": "web", "jobspec": "web.nomad", "action": "submit", "inputs": "i1", "environment": {"zone": "z1"},
    "before": ["f1"], "after": "f2", "exists": true, "restamps": true, "launches": true, "purges": true,
    "edited_index": 40
  }],
  "checksum": "7c713613f9b98943e1bf891d"
}"""
STEP = Step("web", "web.nomad", "submit", "i1", {"zone": "z1"}, ("f1",), "f2", True, True, True, True, 40)


def ledger_with(path, items):
    cluster = MemoryCluster()
    cluster.put_variable(None, path, items, 0)
    return Ledger(cluster, "default", Owner("acme/infra", "prod"))


@pytest.mark.parametrize(("number", "text", "event"), [("1", EVENT_TEXT, EVENT), ("2", EVENT_TEXT_2, EVENT_2)])
def test_a_history_opens_whole(number, text, event):
    ledger = ledger_with(HISTORY_PATH, {"format": number, "job": "web", "events": f"[{text}]"})
    assert ledger.history.of(WEB, None) == [event]


@pytest.mark.parametrize(("number", "text", "holds"), [("1", HOLDS_TEXT, HOLDS), ("2", HOLDS_TEXT_2, HOLDS_2)])
def test_holds_open_whole(number, text, holds):
    assert ledger_with(HOLDS_PATH, {"format": number, "holds": text}).holds.load() == holds


def test_a_plan_file_opens_whole():
    assert saved.read(PLAN_TEXT, "plan") == SavedPlan("prod", "acme/infra", "c0ffee", (STEP,))


@pytest.mark.parametrize(
    ("items", "code"),
    [({"format": "3", "holds": "{}"}, "newer-format"), ({"format": "1", "holds": "{"}, "damaged-ledger")],
)
def test_holds_that_cannot_be_read_are_not_taken_for_none(items, code):
    with pytest.raises(Failure) as raised:
        ledger_with(HOLDS_PATH, items).load()
    assert raised.value.problems[0].code == code
