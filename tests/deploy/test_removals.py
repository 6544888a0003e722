import pytest

from tests.helpers.jobspecs import periodic, service

KEEP = {"keep.nomad": periodic("keep")}


def test_only_our_own_deleted_job_stops(any_site):
    site = any_site
    site.run_by_hand(periodic("old-unrelated"))
    site.ship(KEEP | {"old.nomad": site.counted("old", "sleep 3600", build=periodic)})
    site.by_hand("job", "periodic", "force", "-detach", "old")
    assert site.ship({"old.nomad": None}) == {"old": "stopped"}
    assert [job["ID"] for job in site.get("jobs") if job["Stop"]] == ["old"]
    assert site.deploy().jobs == {}
    assert site.ship({"old.nomad": periodic("old")}) == {"old": "deployed"}


@pytest.mark.parametrize("path", ["web.nomad", "moved.nomad"])
def test_the_old_job_stops_only_after_its_replacement_is_healthy(site, path):
    site.ship(KEEP | {"web.nomad": service("web")})
    stuck = {"web.nomad": None} | {path: service("web2", memory=10**6), "nomad-ci.toml": '[defaults]\ntimeout = "1s"'}
    assert site.ship(stuck, code=1) == {"web2": "timed_out", "web": "held"}
    assert site.running("web")
    assert site.ship({path: service("web2"), "nomad-ci.toml": ""}) == {"web2": "deployed", "web": "stopped"}


@pytest.mark.parametrize(
    ("before", "edits"),
    [
        ("", {"nomad-ci.toml": 'exclude = ["a.nomad"]'}),
        ("", {"nomad-ci.toml": '[jobs."a.nomad"]\nenvs = []'}),
        ('[jobs."a.nomad"]\nderegister_on_destroy = false', {"a.nomad": None, "nomad-ci.toml": ""}),
        ("[defaults]\nderegister_on_id_change = false", {"a.nomad": periodic("a2")}),
    ],
)
def test_released_jobs_keep_running(site, before, edits):
    site.ship(KEEP | {"a.nomad": periodic("a")})
    site.ship({"nomad-ci.toml": before})
    site.commit(edits)
    assert site.plan().effects["a"] == "released"
    assert site.deploy().results["a"] == "released"
    assert not site.job("a")["Stop"]
    assert site.deploy().jobs == {}


def test_a_released_one_shot_does_not_run_again_when_it_returns(site):
    site.ship(KEEP | {"a.nomad": site.counted("a")})
    site.ship({"nomad-ci.toml": 'exclude = ["a.nomad"]'})
    site.collect("a")
    site.ship({"nomad-ci.toml": ""})
    assert site.runs("a") == 1


def test_purge_on_destroy(site):
    site.ship(KEEP | {"web.nomad": service("web"), "nomad-ci.toml": "[defaults]\npurge_on_destroy = true"})
    assert site.ship({"web.nomad": None}) == {"web": "stopped"}
    assert site.job("web") is None


@pytest.mark.parametrize(
    ("count", "others", "content", "words"),
    [(6, KEEP, None, "more than 5"), (1, {}, None, "no job would remain"), (1, KEEP, "# gone for now", "holds no job")],
)
def test_suspicious_stops_are_held(site, count, others, content, words):
    names = [f"j{number}" for number in range(count)]
    site.ship(others | {f"{name}.nomad": periodic(name) for name in names})
    site.commit({f"{name}.nomad": content for name in names})
    for _ in range(2):
        assert words in site.deploy().problem("held")["message"]
    assert site.deploy("--allow-removals").results == dict.fromkeys(names, "stopped")


def test_a_changed_nomad_namespace_stops_nothing(site):
    site.ship({"a.nomad": periodic("a")})
    run = site.deploy(env={"NOMAD_NAMESPACE": site.add_namespace()})
    assert "NOMAD_NAMESPACE" in run.problem("held")["message"]
    assert not site.job("a")["Stop"]


def test_naming_jobs_stops_nothing_and_does_not_move_the_commit(site):
    first = site.commit(KEEP | {"a.nomad": periodic("a")})
    site.deploy()
    assert site.ship({"a.nomad": None, "b.nomad": periodic("b")}, "b") == {"b": "deployed"}
    assert site.ledger()[site.ledger_path("header")]["commit"] == first


def test_detach_does_not_let_a_stop_run_ahead_of_its_replacement(site):
    site.ship({"web.nomad": periodic("web"), "nomad-ci.toml": '[defaults]\ndetach = true\ntimeout = "1s"'})
    assert site.ship({"web.nomad": service("web2", memory=10**6)}, code=1) == {"web2": "timed_out", "web": "held"}


def test_a_job_that_moved_while_held_is_still_released_by_its_new_path(site):
    site.ship(KEEP | {"a.nomad": periodic("a")})
    site.by_hand("job", "stop", "a")
    assert site.ship({"a.nomad": None, "b.nomad": periodic("a", memory=11)}) == {"a": "held"}
    assert site.ship({"nomad-ci.toml": 'exclude = ["b.nomad"]'}) == {"a": "released"}


def test_the_plan_holds_a_stop_that_the_deploy_will_hold(site):
    site.ship(KEEP | {"old.nomad": periodic("old"), "new.nomad": site.counted("new", "exit 1")}, code=1)
    site.commit({"old.nomad": None})
    assert site.plan().effects == site.deploy().results == {"new": "held", "old": "held"}
