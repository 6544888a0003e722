"""One deploy at a time, and never an older commit after a newer one."""

import threading
import time

import pytest

from nomad_ci.commands.runs import open_cluster
from nomad_ci.core.problems import Failure
from nomad_ci.ledger import lease
from nomad_ci.ledger.formats import Header
from nomad_ci.ledger.owner import Owner
from nomad_ci.ledger.store import Ledger
from tests.helpers.jobspecs import env, periodic
from tests.helpers.repository import finish
from tests.helpers.servers import Proxy, is_write, serving


def test_two_deploys_started_at_once_do_not_interleave(any_site):
    site = any_site
    site.commit({f"j{number}.nomad": site.counted(f"j{number}", "sleep 1") for number in range(3)})
    tokens, both_here = [site.token("deploy") for _ in range(2)], threading.Barrier(2)

    def start_together(request, forward):
        if request.path.startswith("/v1/regions"):
            both_here.wait(60)
        return forward()

    proxy = Proxy(site.agent.address, start_together)
    with serving(proxy) as address:
        runs = list(map(finish, [site.start_deploy(env=token | {"NOMAD_ADDR": address}) for token in tokens]))
    assert sorted((run.code, len(run.jobs), "Waiting for another run" in run.err) for run in runs) == [
        (0, 0, True),
        (0, 3, False),
    ]
    assert (
        len(
            {
                request.headers["X-Nomad-Token"]
                for request in proxy.requests
                if is_write(request) and "/lease" not in request.path
            }
        )
        == 1
    )
    assert [site.runs(f"j{number}") for number in range(3)] == [1, 1, 1]


def test_an_abandoned_lease_lapses(site):
    site.put_variable("lease", {"holder": "dead", "purpose": "commit 1234567", "seconds": "2"})
    site.commit({"a.nomad": periodic("a")})
    run = site.deploy()
    assert "Waiting for another run (commit 1234567)" in run.err
    assert run.results == {"a": "deployed"}


def test_a_lease_is_renewed_and_a_run_that_loses_it_stops_writing(site, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 3)
    ledger = Ledger(
        open_cluster({"NOMAD_ADDR": site.agent.address} | site.token("deploy")),
        "default",
        Owner(site.project, "default"),
    )
    with lease.Lease(ledger, "test", print).held():
        time.sleep(4)
        ledger.write_header(Header())
        site.put_variable("lease", {"holder": "another"})
        time.sleep(3)
        with pytest.raises(Failure, match="lost its lease"):
            ledger.write_header(Header("0" * 40))
    assert site.ledger()[site.ledger_path("lease")] == {"holder": "another"}


def test_an_old_run_does_nothing_even_in_a_shallow_clone(site, tmp_path):
    site.ship({"a.nomad": periodic("a"), "nomad-ci.toml": f'project = "{site.project}"'})
    old = site.clone(tmp_path / "old", "--depth=1")
    site.commit()
    site.ship({"a.nomad": periodic("a", task=env(A=1))})
    run = site.deploy(at=old)
    assert run.jobs == {}
    assert "a later commit" in run.problem("old-commit")["message"]
    assert site.deploy("--allow-rollback", at=old).results == {"a": "deployed"}
    assert site.deploy().results == {"a": "deployed"}


def test_a_force_push_wedges_nothing(site, tmp_path):
    site.commit({"nomad-ci.toml": f'project = "{site.project}"'})
    site.ship({"a.nomad": periodic("a")})
    site.write({"a.nomad": periodic("a", task=env(A=1))}).git("commit", "-qa", "--amend", "-m", "rewritten")
    site.git("reflog", "expire", "--expire=now", "--all")
    site.git("gc", "-q", "--prune=now")
    assert site.deploy(at=site.clone(tmp_path / "fresh", "--depth=1")).results == {"a": "deployed"}
