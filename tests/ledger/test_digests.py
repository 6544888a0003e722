"""The expected digests were computed by the first release. If one moves, an upgrade restarts jobs: never update them.

The job is `rich.nomad`, as Nomad 1.11.3 rendered it and then stored it.
"""

import json

from nomad_ci.ledger import digests
from nomad_ci.ledger.entry import SpecDigest
from nomad_ci.nomad import labels
from nomad_ci.nomad.job import NomadJob
from tests.helpers.repository import PROJECT

RENDERED = json.loads((PROJECT / "tests/data/rich-job/rendered.json").read_text())
STORED = json.loads((PROJECT / "tests/data/rich-job/stored.json").read_text())
SPEC = SpecDigest("ab5a5e7c49b75422e899", "1.11.3", "75dba61b546c")
LIVE = {
    "spec": "fbb524bd0e57",
    "resources": "e2d07535931b",
    'count group "spare"': "aac7bed602cd",
    'count group "web"': "aca1d121b8a8",
}


def stored_digests():
    return digests.spec_digest(RENDERED, "1.11.3"), digests.registration_of(NomadJob.of(STORED)).digests


def test_digests_are_those_of_the_first_release():
    assert stored_digests() == (SPEC, LIVE)


def test_digests_do_not_depend_on_display_labels(monkeypatch):
    """The labels are changed in place, so that anything which shares them sees the change."""
    shown = labels.fields_of(RENDERED)
    for name in {*labels.NAMING.irregular, *RENDERED}:
        monkeypatch.setitem(labels.NAMING.irregular, name, f"new {name}")
    for name, text in list(vars(labels.NAMING).items()):
        if isinstance(text, str):
            monkeypatch.setitem(vars(labels.NAMING), name, f"new {text}")
    assert labels.fields_of(RENDERED).keys().isdisjoint(shown)
    assert stored_digests() == (SPEC, LIVE)
