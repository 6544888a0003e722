"""A run is cut off, or answered with an error, before and after each of its writes in turn."""

import itertools
import json
import threading

import pytest

from support.agent import eventually
from tests.helpers.jobspecs import env, periodic, service
from tests.helpers.repository import finish
from tests.helpers.servers import EVERY_FAULT, Proxy, is_write, serving
from tests.helpers.site import Site

CONFIG = '[jobs."[mc]*.nomad"]\ntrigger_files = ["trigger"]\n[jobs."web.nomad"]\ndepends_on = ["migrate"]'
# A cut just before a write leaves what one just after the last does.
FAULTS = [("cut", True), (500, True), ("cut", False), (500, False), (429, False), (429, True)]


def deploy_with_fault(site, chosen, fault, after, command=("deploy",)):
    """`chosen(number, request)` picks the write. Returns whether the run got that far."""
    numbers, struck, process = itertools.count(), threading.Event(), None

    def interfere(request, forward):
        if struck.is_set() and fault == "cut":
            return None
        if not is_write(request) or struck.is_set() or not chosen(next(numbers), request):
            return forward()
        struck.set()
        if after:
            forward()
        return process.kill() if fault == "cut" else (fault, {}, b"injected")

    with serving(Proxy(site.agent.address, interfere)) as address:
        process = site.fork(*command, env=site.token("deploy") | {"NOMAD_ADDR": address})
        run = finish(process)
    assert run.code in ((-9, 0) if fault == "cut" else (0,)), run.out + run.err
    site.let_lease_lapse()
    return struck.is_set()


@pytest.mark.parametrize(("fault", "after"), FAULTS if EVERY_FAULT else FAULTS[:1])
def test_every_write_of_a_merge(site, fault, after):
    def merge(round):
        files = {"web.nomad": service("web", task=env(ROUND=round)), "trigger": str(round)}
        site.commit(files | {"old.nomad": periodic(f"old{round}")})

    site.write(
        {
            "migrate.nomad": site.counted("migrate"),
            "cron.nomad": site.counted("cron", build=periodic),
            "nomad-ci.toml": CONFIG,
        }
    )
    merge(0)
    site.deploy()
    for round in itertools.count(1):
        merge(round)
        was_struck = deploy_with_fault(site, lambda number, _, round=round: number == round - 1, fault, after)
        assert set(site.deploy().results.values()) <= {"deployed", "stopped"}
        eventually(lambda round=round: site.runs("cron") >= round, "the periodic job to run")
        assert (site.runs("migrate"), site.runs("cron")) == (round + 1, round)
        assert (site.job("web")["Version"], site.job("web")["Stable"]) == (round, True)
        assert (site.job(f"old{round - 1}")["Stop"], site.job(f"old{round}")["Stop"]) == (True, False)
        entries = [
            json.loads(text) for key, text in site.ledger()[site.ledger_path("page-0")].items() if key != "format"
        ]
        assert {entry["id"]: entry["state"] for entry in entries} == dict.fromkeys(
            ("web", "migrate", "cron", f"old{round}"), "deployed"
        )
        assert len(site.get("vars", prefix="nomad-ci/owners")) == 4
        if not was_struck:
            break
    assert round > 20


@pytest.mark.parametrize(("fault", "after"), FAULTS[:3] if EVERY_FAULT else FAULTS[:2])
def test_every_write_of_a_first_deploy(tmp_path, agent, fault, after):
    for write in itertools.count():
        with Site.open(tmp_path / str(write), agent) as site:
            site.commit({"setup.nomad": site.counted("setup"), "cron.nomad": periodic("cron")})
            was_struck = deploy_with_fault(site, lambda number, _, write=write: number == write, fault, after)
            assert set(site.deploy().results.values()) <= {"deployed"}
            assert (site.runs("setup"), site.versions()) == (1, {"setup": 0, "cron": 0})
        if not was_struck:
            break
    assert write > 10


def test_a_run_that_nomad_has_forgotten_is_held_not_repeated(any_site):
    site = any_site
    site.commit({"setup.nomad": site.counted("setup")})
    assert deploy_with_fault(site, lambda _, request: request.path.startswith("/v1/jobs"), "cut", after=True)
    site.collect("setup")
    assert "no longer knows" in site.deploy().problem("held")["message"]
    assert site.runs("setup") == 1
    assert site.deploy("--retry").results == {"setup": "deployed"}


def test_adoption_that_is_cut_short_starts_again(site):
    site.run_by_hand(periodic("cron"))
    site.commit({"cron.nomad": periodic("cron"), "setup.nomad": site.counted("setup")})
    assert deploy_with_fault(site, lambda _, request: "/header" in request.path, "cut", after=False)
    assert site.deploy().results == {"cron": "adopted", "setup": "adopted"}
    assert site.runs("setup") == 0


# Its writes come one at a time, so a cut before one leaves what a cut after the last did.
@pytest.mark.parametrize("after", [True, False] if EVERY_FAULT else [True])
@pytest.mark.parametrize("command", ["rollback", "reject"] if EVERY_FAULT else ["rollback"])
def test_every_write_of_going_back(site, command, after):
    """Wherever it is cut, the same command again ends at the last healthy version, and no deploy undoes that."""
    if command == "reject":
        build, parts = service, {"update": "canary = 1"}
    else:
        build, parts = periodic, {}

    def edition():
        return site.job("web")["TaskGroups"][0]["Tasks"][0]["Env"]["ROUND"]

    good = site.commit({"web.nomad": build("web", task=env(ROUND=0), **parts)})
    site.deploy()
    for round in itertools.count(1):
        site.ship({"web.nomad": build("web", task=env(ROUND=round), **parts)})
        was_struck = deploy_with_fault(
            site, lambda number, _, round=round: number == round - 1, "cut", after, (command, "web")
        )
        if edition() == "0":
            assert site.deploy().results["web"] in ("held", "deployed")
            assert edition() == "0"
        site.operate(command, "web")
        standing = site.status().jobs["web"]
        assert (edition(), standing["serving_commit"], standing["last_state"]) == ("0", good, "deployed")
        assert site.deploy().results == {"web": "held"}
        if not was_struck:
            break
    assert round > 7


def test_a_rollback_of_two_jobs_that_is_cut_short_takes_neither_too_far(site):
    for number in (1, 2, 3):
        site.ship({f"{name}.nomad": periodic(name, task=env(ROUND=number)) for name in "ab"})

    def cut_off_b(request, forward):
        is_b = (
            request.path.startswith("/v1/jobs") and is_write(request) and json.loads(request.body)["Job"]["ID"] == "b"
        )
        return (403, {}, b"Permission denied") if is_b else forward()

    with serving(Proxy(site.agent.address, cut_off_b)) as address:
        run = site.operate("rollback", "a", "b", env={"NOMAD_ADDR": address}, code=1)
    assert run.results == {"a": "deployed", "b": "failed"}
    site.operate("rollback", "a", "b")
    assert [site.job(name)["TaskGroups"][0]["Tasks"][0]["Env"]["ROUND"] for name in "ab"] == ["2", "2"]


@pytest.mark.parametrize(("fault", "after"), [("cut", False), ("cut", True), (429, False), (500, True)])
def test_a_pause_is_one_write(site, fault, after):
    site.ship({"cron.nomad": periodic("cron")})
    site.commit({"cron.nomad": periodic("cron", task=env(A=1))})
    command = ("pause", "--reason", "freeze")
    assert deploy_with_fault(site, lambda number, _: number == 0, fault, after, command)
    assert site.deploy().results == {"cron": "held" if after or fault != "cut" else "deployed"}
    # The second and last is its line in the timeline.
    again = ("pause", "--reason", "again")
    assert deploy_with_fault(site, lambda number, _: number == 1, fault, after, again)
    assert site.status().jobs["cron"]["paused"]["reason"] == "again"
    assert not deploy_with_fault(site, lambda number, _: number == 2, fault, after, again)
