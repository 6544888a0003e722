"""What a server fills in is no difference from the jobspec. These jobs fit no node, so nothing runs."""

import pytest

from nomad_ci.config.settings import JobOptions
from nomad_ci.ledger import digests
from nomad_ci.ledger.entry import Record
from nomad_ci.nomad import edits
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan.jobs import drift
from tests.helpers.jobspecs import jobspec

SPREAD = 'spread {\nattribute = "${node.class}"\n}\n'
GROUP = """
spread {
  attribute = "${meta.rack}"
  target "a" { percent = 50 }
}
scaling { max = 3 }
migrate { max_parallel = 2 }
network {
  mode = "bridge"
  port "http" {}
}
service {
  name = "${JOB}-api"
  port = "8080"
  tags = ["b", "a"]
  connect {
    sidecar_service {}
    sidecar_task {
      meta { team = "a" }
    }
  }
  check {
    type     = "http"
    path     = "/"
    interval = "10s"
    timeout  = "2s"
    expose   = true
  }
}
task "u" { driver = "raw_exec" }
"""
TASK = """
affinity {
  attribute = "${node.class}"
  value     = "a"
}
template {
  data          = "a"
  destination   = "local/a"
  change_mode   = "signal"
  change_signal = "sighup"
}
"""
RICH = jobspec(
    "web", job=f'datacenters = ["nowhere"]\nupdate {{ stagger = "5s" }}\n{SPREAD}', group=SPREAD + GROUP, task=TASK
)


def drift_after_adopting(site, live):
    site.run_by_hand(live)
    site.deploy("--base", site.commit({"web.nomad": RICH}))
    assert site.versions() == {"web": 0}
    return site.status().jobs["web"]["drift"]


def test_defaults_are_not_drift(any_site):
    assert not drift_after_adopting(any_site, RICH)


@pytest.mark.parametrize(
    ("old", "new"),
    [(SPREAD, SPREAD.replace("\n}", "\nweight = 70\n}")), ('team = "a"', 'team = "b"'), ("sighup", "sigusr1")],
    ids=["weight", "sidecar", "signal"],
)
def test_other_values_are_still_drift(any_site, old, new):
    assert drift_after_adopting(any_site, RICH.replace(old, new, 1))


def test_stop_then_start_is_not_drift(site):
    """Nomad adds the constraints for an identity and for a Consul partition each time that it is sent the job."""
    partition = 'consul {\npartition = "a"\n}\n'
    task = f'{TASK}{partition}identity {{\nname = "other"\naud = ["a"]\nttl = "1h"\n}}\n'
    group = GROUP.replace("scaling { max = 3 }", partition)
    source = jobspec("web", job='datacenters = ["nowhere"]', group=group, task=task)
    site.run_by_hand(source)
    site.deploy("--base", site.commit({"web.nomad": source}))
    first = site.job("web")
    for _ in range(2):
        site.by_hand("job", "stop", "-detach", "web")
        site.by_hand("job", "start", "-detach", "web")
    started = site.job("web")
    assert len(started["TaskGroups"][0]["Constraints"]) == len(first["TaskGroups"][0]["Constraints"]) + 4
    assert site.status("--check").jobs["web"]["drift"] is None

    # As 0.2.0 recorded a job that had the repeats already, and whose index has moved since.
    record = Record(registration=digests.registration_of(NomadJob.of(started)))
    assert drift.is_still(record, NomadJob.of(edits.without_repeats(started) | {"JobModifyIndex": 1}), JobOptions())

    started["TaskGroups"][0]["Constraints"].append({"LTarget": "${meta.rack}", "Operand": "=", "RTarget": "a"})
    site.agent.call("POST", "jobs", {"Job": started}, namespace=site.namespace)
    drifted = site.status("web").jobs["web"]["drifted"]
    assert sorted(field["name"].rpartition(".")[2] for field in drifted) == ["attribute", "operator", "value"]
