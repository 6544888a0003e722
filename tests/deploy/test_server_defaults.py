"""What a server fills in is no difference from the jobspec. These jobs fit no node, so nothing runs."""

import pytest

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
