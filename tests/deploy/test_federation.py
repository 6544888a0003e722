"""Three servers, two clients and a second region. The tests share one cluster, and each leaves it whole."""

import pytest

from support.agent import eventually
from support.federation import SMALL_MB, running_federation
from tests.helpers.jobspecs import QUICK, env, jobspec, periodic, service
from tests.helpers.repository import finish
from tests.helpers.servers import Proxy, serving
from tests.helpers.site import Site

pytestmark = pytest.mark.xdist_group("federation")

IN_WEST = 'region = "west"'


@pytest.fixture(scope="module")
def federation(nomad):
    with running_federation(nomad) as running:
        yield running


@pytest.fixture
def site(tmp_path, federation):
    with Site.open(tmp_path, federation.large) as opened:
        federation.west.call("POST", f"namespace/{opened.namespace}", {"Name": opened.namespace})
        yield opened
        federation.restore()


def system(**parts):
    return jobspec("agent", job='type = "system"', group=f"update {{\n{QUICK}\n}}", **parts)


def test_a_leader_killed_in_mid_deploy_loses_and_repeats_nothing(site, federation, tmp_path):
    migrate = site.counted("migrate", f"until [ -e {tmp_path}/go ]; do sleep 0.1; done")
    config = '[jobs."web.nomad"]\ndepends_on = ["migrate"]'
    site.commit({"migrate.nomad": migrate, "web.nomad": service("web", group="count = 2"), "nomad-ci.toml": config})
    process = site.start_deploy()
    eventually(lambda: site.runs("migrate"), "the migration to start")
    federation.leader.kill()
    (tmp_path / "go").touch()
    assert finish(process).results == {"migrate": "deployed", "web": "deployed"}
    assert (site.runs("migrate"), len(site.running("web")), site.deploy().jobs) == (1, 2, {})


def test_a_sysbatch_job_that_is_killed_on_one_node_has_failed(site, federation):
    script = "test $${node.unique.name} = large || exec sleep 3600"
    site.commit({"a.nomad": site.counted("a", script, kind="sysbatch")})
    process = site.start_deploy()
    eventually(lambda: site.runs("a") == 2, "it to start on both nodes")
    with site.drained(federation.node_id(federation.small)):
        run = finish(process)
    assert run.results == {"a": "failed"}
    assert "only 1 of its 2 allocations" in run.problem("rollout-failed")["message"]


def test_a_drained_node_is_not_counted_against_a_job(site, federation):
    site.ship({"agent.nomad": system(), "web.nomad": service("web", group="count = 2")})

    def health():
        return {name: job["health"] for name, job in site.status().jobs.items()}

    assert health() == {"agent": "healthy (2/2)", "web": "healthy (2/2)"}
    with site.drained(federation.node_id(federation.small)):
        eventually(lambda: health() == {"agent": "healthy (1/1)", "web": "healthy (2/2)"}, "the drain")
        assert site.ship({"agent.nomad": system(task=env(A=1))}) == {"agent": "deployed"}


def test_a_system_job_that_no_longer_fits_a_node_has_failed(site):
    site.ship({"agent.nomad": system()})
    site.commit({"agent.nomad": system(memory=SMALL_MB + 1)})
    assert "memory is exhausted on 1 node" in site.plan().problem("placement")["message"]
    message = site.deploy(code=1).problem("rollout-failed")["message"]
    assert "1/2 running; group `g` cannot be placed: memory is exhausted" in message


def test_no_region_is_guessed(site, federation):
    site.ship({"a.nomad": site.counted("a")}, env={"NOMAD_ADDR": federation.west.address})
    for is_down in (lambda path: "region=" not in path, lambda path: "region=west" in path):

        def fail(request, forward, is_down=is_down):
            return (502, {}, b"") if "status/leader" in request.path and is_down(request.path) else forward()

        with serving(Proxy(federation.west.address, fail)) as address:
            assert site.deploy(env={"NOMAD_ADDR": address}, code=1).codes == ["unreachable"]
    assert (site.runs("a"), site.ledger()) == (1, {})


def test_another_region_starts_no_second_ledger(site, federation):
    site.ship({"a.nomad": site.counted("a")})
    site.collect("a")
    for elsewhere in ({"NOMAD_REGION": "west"}, {"NOMAD_ADDR": federation.west.address}):
        assert "NOMAD_REGION=east" in site.deploy(env=elsewhere, code=2).problem("usage")["hint"]
    assert site.deploy(env={"NOMAD_ADDR": federation.west.address, "NOMAD_REGION": "east"}).jobs == {}
    assert site.runs("a") == 1


def test_global_means_the_agents_own_region(site):
    site.commit({"a.nomad": periodic("a", job='region = "global"'), "b.nomad": periodic("b", job=IN_WEST)})
    assert {name: job["region"] for name, job in site.deploy().jobs.items()} == {"a": "east", "b": "west"}
    assert site.deploy(env={"NOMAD_REGION": "global"}).jobs == {}


def test_a_region_that_is_down_holds_up_only_its_own_jobs(site, federation):
    files = {"here.nomad": periodic("here"), "there.nomad": site.counted("there", job=IN_WEST)}
    site.commit(
        files | {"after.nomad": periodic("after"), "nomad-ci.toml": '[jobs."after.nomad"]\ndepends_on = ["there"]'}
    )
    federation.west.kill()
    planning = site.start("plan", "--format", "json")
    run = site.deploy(code=1)
    assert run.results == {"here": "deployed", "there": "failed", "after": "blocked"}
    assert "`west`" in run.problem("unreachable")["message"]
    assert finish(planning).effects["there"] == "fails"
    health = {name: job["health"] for name, job in site.status(code=1).jobs.items()}
    assert health == {"here": "scheduled", "there": "unknown", "after": "absent"}
    federation.restore()
    assert site.deploy().results == {"there": "deployed", "after": "deployed"}
    assert site.runs("there") == 1
