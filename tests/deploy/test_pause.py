"""`pause` and `resume`."""

from support.agent import eventually
from tests.helpers.jobspecs import env, periodic, service
from tests.helpers.repository import finish

REASON = "freeze <b>*now*</b> | ::error::x"


def jobs(number, *names):
    return {f"{name}.nomad": periodic(name, task=env(EDITION=number)) for name in names}


def test_a_paused_job_is_neither_deployed_nor_stopped(any_site):
    site = any_site
    site.ship(jobs(1, "a", "b", "c"))
    site.operate("pause", "a", "b.nomad", "--reason", REASON)
    assert site.ship(jobs(2, "a", "c") | {"b.nomad": None}) == {"a": "held", "b": "held", "c": "deployed"}
    assert site.deploy("a", "--force").results == {"a": "held"}
    assert site.deploy("--allow-removals", "--repair").results == {"a": "held", "b": "held"}
    assert (site.versions(), site.job("b")["Stop"]) == ({"a": 0, "b": 0, "c": 1}, False)

    paused = {name: job["paused"] for name, job in site.status().jobs.items()}
    assert (paused["a"]["reason"], paused["c"]) == (REASON, None)
    for words in paused["a"].values():
        assert words in site.plan().problem("paused")["message"]
    assert "<b>" not in site.run("plan", "--format", "markdown", env=site.token("plan")).out

    site.operate("resume", "a", "b")
    assert site.deploy().results == {"a": "deployed", "b": "stopped"}


def test_a_paused_environment_holds_new_jobs_and_still_allows_a_rollback(site):
    site.ship(jobs(1, "a", "b"))
    site.ship(jobs(2, "a"))
    site.operate("pause", "--reason", "incident")
    site.operate("pause", "b", "--reason", "its own")
    assert site.ship(jobs(3, "b", "new")) == {"b": "held", "new": "held"}
    assert site.operate("rollback", "a").results == {"a": "deployed"}
    assert sum("Still held" in note for note in site.operate("resume").json["notes"]) == 2
    assert site.deploy().results == {"a": "held", "b": "held", "new": "deployed"}


def test_a_pause_before_the_first_deploy_holds_it(site):
    site.commit(jobs(1, "a") | {"setup.nomad": site.counted("setup")})
    assert "has never deployed" in site.operate("pause", "--reason", "not yet").problem("paused")["message"]
    assert site.deploy().results == {"a": "held", "setup": "held"}
    site.operate("resume")
    assert (site.deploy().results, site.runs("setup")) == ({"a": "deployed", "setup": "deployed"}, 1)


def test_promote_still_works(site):
    site.ship({"web.nomad": service("web", update="canary = 1")})
    site.ship({"web.nomad": service("web", update="canary = 1", task=env(A=1))})
    site.operate("pause", "--reason", "freeze")
    assert site.operate("promote", "web").results == {"web": "deployed"}


def test_a_running_deploy_starts_nothing_more(site, tmp_path):
    gate = tmp_path / "gate"
    site.ship(jobs(1, "after", "old") | {"nomad-ci.toml": ""})
    slow = site.counted("slow", script=f"until [ -e {gate} ]; do sleep 0.1; done")
    config = '[jobs."after.nomad"]\ndepends_on = ["slow"]'
    site.commit(jobs(2, "after") | {"slow.nomad": slow, "old.nomad": None, "nomad-ci.toml": config})
    running = site.start_deploy()
    eventually(lambda: site.runs("slow"), "the first job to start")
    site.operate("pause", "--reason", "wait")
    gate.touch()
    assert finish(running).results == {"slow": "deployed", "after": "held", "old": "held"}
    assert (site.job("after")["Version"], site.job("old")["Stop"]) == (0, False)


def test_bad_input_changes_nothing(site):
    site.ship(jobs(1, "a"))
    for arguments in (("--reason", " "), ("--reason", "x" * 501), ("b", "--reason", "x")):
        assert site.operate("pause", *arguments, code=2).codes == ["usage"]
    assert "no hold" in site.operate("resume", "a").json["notes"][0]
    assert site.ship(jobs(2, "a")) == {"a": "deployed"}
