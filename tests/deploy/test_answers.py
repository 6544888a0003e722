"""Only Nomad's own answers are believed, and its refusals are passed on with their true cause."""

import collections
import itertools
import re
import threading
import time

import pytest

from support.agent import running_agent
from tests.helpers.jobspecs import env, periodic, service
from tests.helpers.repository import finish
from tests.helpers.servers import EVERY_FAULT, Proxy, is_write, serving
from tests.helpers.site import Site

FOREIGN = {
    "404": (404, {}, b"404 page not found"),
    "html": (200, {"Content-Type": "text/html"}, b"<html><title>Sign in</title></html>"),
    "502": (502, {}, b"<html><title>Bad Gateway</title></html>"),
}
LOOKALIKES = [
    (404, {}, b"variable not found"),
    (404, {"X-Nomad-Index": 1}, b"404 page not found"),
    (200, {}, b"{}"),
    (200, {}, b"null"),
    (200, {"X-Nomad-Index": 1}, b"{}"),
    (204, {}, b""),
    (403, {}, b"<html>Forbidden</html>"),
]
POLLED = re.compile(r"/(evaluations|allocations|deployments)\?")


def answering(site, chosen, answer):
    return serving(Proxy(site.agent.address, lambda request, forward: answer if chosen(request) else forward()))


@pytest.mark.parametrize("answer", [*FOREIGN.values(), *LOOKALIKES])
def test_a_header_that_only_seems_to_be_missing_changes_nothing(site, answer):
    site.ship({"a.nomad": periodic("a")})
    site.commit({"a.nomad": periodic("a", task=env(A=1))})
    before = site.ledger()
    with answering(site, lambda request: "/header" in request.path, answer) as address:
        assert site.deploy(env={"NOMAD_ADDR": address}, code=1).codes[0] == "unreachable"
    assert site.ledger() == before
    assert site.deploy().results == {"a": "deployed"}


def test_a_perfect_lie_about_the_header_is_caught_by_the_listing(site):
    site.ship({"a.nomad": periodic("a")})
    before, lie = site.ledger(), (404, {"X-Nomad-Index": 1}, b"variable not found")
    with answering(site, lambda request: "/header" in request.path, lie) as address:
        assert site.deploy(env={"NOMAD_ADDR": address}, code=1).codes[0] == "unreachable"
    assert site.ledger() == before


def test_the_pages_outlive_a_purged_header(site):
    site.ship({"done.nomad": site.counted("done"), "due.nomad": site.counted("due")})
    site.commit({"due.nomad": site.counted("due", task=env(A=1))})
    site.agent.call("DELETE", f"var/{site.ledger_path('header')}")
    assert site.deploy().results == {"done": "adopted", "due": "deployed"}
    assert (site.runs("done"), site.runs("due")) == (1, 2)


@pytest.mark.parametrize("method", ["GET", "DELETE"])
def test_a_stop_that_nomad_never_saw_is_made_by_the_next_run(site, method):
    site.ship({"keep.nomad": periodic("keep"), "old.nomad": periodic("old")})
    site.commit({"old.nomad": None})
    with answering(
        site, lambda request: request.method == method and "/job/old?" in request.path, FOREIGN["404"]
    ) as address:
        assert site.deploy(env={"NOMAD_ADDR": address}, code=1).results == {"old": "failed"}
    assert site.deploy().results == {"old": "stopped"}
    assert site.job("old")["Stop"]


@pytest.mark.parametrize("shift", range(len(FOREIGN) if EVERY_FAULT else 1))
def test_foreign_answers_at_each_request_in_turn(site, shift):
    """The kinds of answer take turns at every other request. With EVERY_FAULT, each request gets each kind.

    A write is passed on in every other round, so that the answer hides one that took effect as well.
    """

    def merge(round):
        site.commit(
            {"migrate.nomad": site.counted("migrate", task=env(ROUND=round)), "old.nomad": periodic(f"old{round}")}
        )

    def deploy_with_fault(number, passes_on):
        turns, polls, struck, guard = itertools.count(), collections.Counter(), [], threading.Lock()

        def interfere(request, forward):
            with guard:
                polls[request.path] += 1
                is_repeat = "/job/migrate" in request.path and polls[request.path] > (
                    1 if POLLED.search(request.path) else 4
                )
                if is_repeat or next(turns) != number:
                    return forward()
            struck.append(request)
            if passes_on:
                forward()
            return list(FOREIGN.values())[(number + shift) % len(FOREIGN)]

        with serving(Proxy(site.agent.address, interfere)) as address:
            run = finish(site.fork("deploy", env=site.token("deploy") | {"NOMAD_ADDR": address}))
        assert run.code in (0, 1), run.out + run.err
        site.let_lease_lapse()
        return struck[0] if struck else None

    site.write({"nomad-ci.toml": '[jobs."old.nomad"]\ndepends_on = ["migrate"]'})
    merge(0)
    site.deploy()
    number, passes_on = 0, False
    for round in itertools.count(1):
        merge(round)
        request = deploy_with_fault(number, passes_on)
        assert set(site.deploy().results.values()) <= {"deployed", "stopped"}, request
        assert (site.runs("migrate"), site.job("migrate")["Version"]) == (round + 1, round), request
        assert (site.job(f"old{round - 1}")["Stop"], site.job(f"old{round}")["Stop"]) == (True, False), request
        assert len(site.get("vars", prefix="nomad-ci/owners")) == 2, request
        if not request:
            break
        passes_on = is_write(request) and not passes_on
        if not passes_on:
            number += 1 if EVERY_FAULT else 2
    assert number > 35


@pytest.mark.parametrize(
    ("parts", "right"),
    [
        ({"task": 'csi_plugin {\nid = "p"\ntype = "node"\nmount_dir = "/csi"\n}'}, "csi-register-plugin"),
        ({"group": 'volume "v" {\ntype = "host"\nsource = "data"\n}'}, "mount-readwrite on the host volume `data`"),
    ],
)
def test_a_job_that_takes_a_further_right_is_refused_for_that_one(site, parts, right):
    site.commit({"a.nomad": service("a", **parts)})
    message = site.deploy(code=1).problem("forbidden")["message"]
    assert right in message
    assert "Permission denied" in message
    assert "submit-job" not in message


def test_an_expired_token_and_a_closed_cluster_are_named_as_such(tmp_path, nomad):
    with running_agent(nomad, acls=True) as agent, Site.open(tmp_path, agent) as site:
        site.commit({"a.nomad": periodic("a")})
        brief = agent.call(
            "POST", "acl/token", {"Type": "client", "Policies": [site.policy("deploy")], "ExpirationTTL": "1s"}
        )
        time.sleep(1.5)
        assert "expired" in site.deploy(env={"NOMAD_TOKEN": brief["SecretID"]}, code=1).problem("forbidden")["message"]
        agent.call("PUT", "operator/scheduler/configuration", {"RejectJobRegistration": True})
        problem = site.deploy(code=1).problem("forbidden")
        assert "Job registration, dispatch, and scale are disabled" in problem["message"]
        assert "reject-job-registration" in problem["hint"]


def test_a_missing_namespace_is_named_as_such(any_site):
    site = any_site
    site.commit({"a.nomad": periodic("a", job='namespace = "tpyo"')})
    assert "`tpyo` does not exist" in site.deploy(code=1).problem("forbidden")["message"]
    granted = site.token("deploy", edit=lambda rules: rules.replace('"default"', '"*"'))
    assert "nonexistent namespace" in site.deploy(env=granted, code=1).problem("nomad-refused")["message"]


def test_a_register_that_is_said_to_be_refused_but_arrived_is_not_sent_again(site):
    def lie(request, forward):
        reply = forward()
        return (400, {}, b"Bad Request") if request.path.startswith("/v1/jobs?") else reply

    site.commit({"a.nomad": site.counted("a")})
    with serving(Proxy(site.agent.address, lie)) as address:
        assert site.deploy(env={"NOMAD_ADDR": address}).results == {"a": "deployed"}
    assert (site.deploy().jobs, site.runs("a")) == ({}, 1)
