"""`rollback` and `reject`."""

import os
import shlex
import shutil

import pytest

from support.agent import eventually
from tests.helpers.jobspecs import IMPATIENT, NO_RETRIES, batch, env, periodic, service, template
from tests.helpers.repository import finish

KEYED = {"top": 'variable "key" {}'}


def edition(site, name):
    return site.job(name)["TaskGroups"][0]["Tasks"][0]["Env"]["EDITION"]


def cron(number, **parts):
    return {"cron.nomad": periodic("cron", task=env(EDITION=number), **parts)}


def web(number, **parts):
    return {"web.nomad": service("web", task=env(EDITION=number), **parts)}


def keyed(number):
    return {"cron.nomad": periodic("cron", task=env(EDITION=number, KEY="var.key"), **KEYED)}


@pytest.fixture
def laptop(tmp_path):
    """A PATH with git and no nomad."""
    (tmp_path / "laptop").mkdir()
    os.symlink(shutil.which("git"), tmp_path / "laptop/git")
    return {"PATH": str(tmp_path / "laptop")}


def test_a_failed_deploy_gives_the_command_and_the_job_then_stays_there(any_site, laptop):
    site = any_site
    good = site.commit(web(1) | {"migrate.nomad": site.counted("migrate")})
    site.deploy()
    bad = site.commit(web(2, script="exit 1", pace=IMPATIENT, group=NO_RETRIES))
    hint = site.deploy(code=1).problem("rollout-failed")["hint"]
    command = shlex.split(hint.rpartition("`nomad-ci ")[2].partition("`")[0])
    assert command == ["rollback", "web"]

    assert "`nomad-ci rollback web`" in site.deploy().problem("held")["hint"]

    back = site.operate(*command, env=laptop)
    assert (back.results, edition(site, "web"), len(site.running("web"))) == ({"web": "deployed"}, "1", 1)
    assert f"back to {good[:7]}" in back.jobs["web"]["detail"]
    standing = site.operate("status", env=laptop).jobs["web"]
    assert (standing["serving_commit"], standing["health"], standing["drift"]) == (good, "healthy (1/1)", None)
    history = site.operate("history").jobs["web"]["history"]
    assert [(item["commit"], item["result"], item["rollback"]) for item in history] == [
        (good, "deployed", True),
        (bad, "failed", False),
        (good, "deployed", False),
    ]

    versions = site.versions()
    for flags in ((), ("--retry",), ("--repair",)):
        assert site.ship({"README.md": repr(flags)}, *flags) == {"web": "held"}
    assert f"rolled back from {bad[:7]}" in site.plan().problem("held")["message"]
    assert (site.versions(), site.runs("migrate")) == (versions, 1)
    assert not any(version["Stop"] for version in site.get("job/web/versions")["Versions"])

    assert site.ship(web(3)) == {"web": "deployed"}
    assert (site.deploy().jobs, site.status("--strict").json["notes"]) == ({}, [])


def test_plans_and_deploys_afterwards_name_the_file_that_differs(site):
    site.ship({"cron.nomad": periodic("cron", task=template('file("cron.yml")')), "cron.yml": "a: 1\n"})
    site.ship({"cron.yml": "a: 2\n"})
    site.operate("rollback", "cron")
    assert site.plan().jobs["cron"]["because"] == ["cron.yml"]
    held = site.deploy().jobs["cron"]
    assert (held["result"], held["because"]) == ("held", ["cron.yml"])
    site.commit({"cron.yml": "a: 3\n"})
    fixed = site.deploy().jobs["cron"]
    assert (fixed["result"], fixed["because"]) == ("deployed", ["cron.yml"])


def test_it_keeps_live_counts_and_promotes_its_canaries(site, laptop):
    scaled = {"group": "scaling {\nmin = 1\nmax = 5\n}", "update": "canary = 1\nmax_parallel = 3"}
    site.ship(web(1, **scaled))
    assert site.ship(web(2, **scaled)) == {"web": "awaiting_promotion"}
    site.operate("promote", "web", env=laptop)
    site.by_hand("job", "scale", "-detach", "web", "2")
    site.wait_until_stable("web")
    assert site.operate("rollback", "web").results == {"web": "deployed"}
    assert (edition(site, "web"), site.job("web")["TaskGroups"][0]["Count"]) == ("1", 2)
    assert site.get("job/web/deployment")["TaskGroups"]["g"]["Promoted"]


def test_each_rollback_goes_further_and_resume_or_a_revert_ends_the_hold(site):
    for number in (1, 2, 3):
        site.ship(cron(number))
    for expected in ("2", "1"):
        site.operate("rollback", "cron")
        assert edition(site, "cron") == expected
    site.operate("rollback", "cron", "--to", site.git("rev-parse", "--short", "HEAD~1"))
    assert (edition(site, "cron"), site.deploy().results) == ("2", {"cron": "held"})
    site.operate("resume", "cron")
    site.operate("rollback", "cron")
    assert (edition(site, "cron"), site.deploy().results) == ("1", {"cron": "held"})
    site.operate("resume", "cron")
    assert (site.deploy().results, edition(site, "cron")) == ({"cron": "deployed"}, "3")

    site.operate("rollback", "cron", "--to", "HEAD~1")
    versions = site.versions()
    assert (site.ship(cron(2)), site.versions()) == ({}, versions)
    assert site.ship(cron(3)) == {"cron": "deployed"}


def test_it_needs_no_secret_and_says_when_it_brings_an_older_one_back(site, laptop):
    for number, key in ((1, "zq-first"), (2, "zq-second"), (3, "zq-second")):
        site.ship(keyed(number), env={"NOMAD_VAR_key": key})
    assert site.deploy(env=laptop, code=2).codes == ["no-nomad"]
    assert site.operate("rollback", "cron", env=laptop).codes == []
    older = site.operate("rollback", "cron", env=laptop)
    assert (older.codes, "zq-" in older.out + older.err) == (["older-secret"], False)
    assert site.job("cron")["TaskGroups"][0]["Tasks"][0]["Env"] == {"EDITION": "1", "KEY": "zq-first"}
    assert "zq-" not in str(site.get("job/cron/submission", version=site.job("cron")["Version"]))
    assert site.deploy(env={"NOMAD_VAR_key": "zq-second"}).results == {"cron": "held"}


def test_a_version_that_nomad_has_dropped_comes_from_git(site, tmp_path):
    spec = periodic(
        "cron",
        top='variable "tag" {}\nvariable "key" {}\nvariable "zone" {}',
        task=env(EDITION="var.tag", KEY="var.key", ZONE="var.zone") + template('file("notes.txt")'),
    )
    secret, commits = {"NOMAD_VAR_key": "zq-secret"}, []
    site.write({"nomad-ci.toml": f'project = "{site.project}"\n[defaults]\npublic_vars = ["zone"]'})
    for number in range(8):
        commits.append(site.commit({"cron.nomad": spec, "notes.txt": f"text {number}"}))
        site.deploy("--var", f"tag=v{number}", env=secret | {"NOMAD_VAR_zone": f"z{number}"})
    assert 0 not in [version["Version"] for version in site.get("job/cron/versions")["Versions"]]
    site.git("config", "uploadpack.allowAnySHA1InWant", "true")
    shallow = site.clone(tmp_path / "shallow", "--depth=1")
    command = ("rollback", "cron", "--to", commits[0])
    assert "`NOMAD_VAR_key`" in site.operate(*command, at=shallow, code=1).problem("no-rollback")["message"]
    assert site.operate(*command, at=shallow, env=secret).results == {"cron": "deployed"}
    task = site.job("cron")["TaskGroups"][0]["Tasks"][0]
    assert (task["Env"]["EDITION"], task["Templates"][0]["EmbeddedTmpl"]) == ("v0", "text 0")
    assert site.status().jobs["cron"]["vars"] == {"tag": "v0", "zone": "z0"}
    secret |= {"NOMAD_VAR_zone": "z7"}
    assert site.deploy(env=secret).results == {"cron": "held"}
    assert site.deploy("--var", "tag=v9", env=secret).results == {"cron": "deployed"}


def test_a_rotation_ends_the_hold_only_if_a_secret_can_have_been_the_fault(site):
    for number in (1, 2):
        site.ship(keyed(number), env={"NOMAD_VAR_key": "first"})
    site.operate("rollback", "cron")
    assert site.deploy(env={"NOMAD_VAR_key": "rotated"}).results == {"cron": "held"}
    site.ship(keyed(3), env={"NOMAD_VAR_key": "rotated"})
    site.deploy(env={"NOMAD_VAR_key": "mistyped"})
    site.operate("rollback", "cron")
    assert site.deploy(env={"NOMAD_VAR_key": "corrected"}).results == {"cron": "deployed"}


def test_to_a_commit_that_had_two_tags_goes_to_the_other_and_stays(site):
    site.commit({"cron.nomad": periodic("cron", top='variable "tag" {}', task=env(EDITION="var.tag"))})
    for tag in ("good", "bad"):
        site.deploy("--var", f"tag={tag}")
    for _ in range(2):
        site.operate("rollback", "cron", "--to", "HEAD")
        assert edition(site, "cron") == "good"


def test_a_revert_in_git_afterwards_reruns_nothing(site):
    config = {"nomad-ci.toml": '[jobs."after.nomad"]\ntrigger_jobs = ["web"]', "after.nomad": site.counted("after")}
    site.ship(web(1, group="count = 2") | config)
    site.commit(web(2, script="exit 1", pace=IMPATIENT, group=f"count = 1\n{NO_RETRIES}"))
    site.deploy(code=1)
    assert site.operate("rollback", "web").codes == []
    assert site.job("web")["TaskGroups"][0]["Count"] == 2
    assert (site.deploy().results["web"], site.runs("after")) == ("held", 1)
    site.ship(web(1, group="count = 2"), "--strict")
    assert (site.job("web")["TaskGroups"][0]["Count"], site.runs("after")) == (2, 1)


def test_a_version_that_was_promoted_in_nomad_is_a_way_back(site):
    site.ship(web(1, update="canary = 1"))
    assert site.ship(web(2, update="canary = 1")) == {"web": "awaiting_promotion"}
    site.by_hand("job", "promote", "-detach", "web")
    site.wait_until_stable("web")
    site.ship(web(3, update="canary = 1"))
    site.operate("reject", "web")
    assert edition(site, "web") == "2"


def test_what_has_no_way_back_is_refused_and_nothing_changes(site):
    site.ship(cron(1) | {"setup.nomad": batch("setup"), "other.nomad": periodic("other")})
    site.ship({"setup.nomad": batch("setup", task=env(A=1)), "other.nomad": periodic("other", task=env(A=1))})
    never_deployed = site.commit({"other.nomad": periodic("other", task=env(A=2)), "new.nomad": periodic("new")})
    before = site.versions(), site.get("vars", prefix="nomad-ci/", namespace="*")
    for command, words in (
        (("rollback", "cron"), "no earlier healthy version"),
        (("rollback", "other", "cron"), "no earlier healthy version"),
        (("rollback", "setup"), "would run it again"),
        (("rollback", "new"), "has not been deployed"),
        (("rollback", "other", "--to", "0123abc"), "no healthy version from `0123abc`"),
        (("rollback", "other", "--to=--upload-pack=x"), "no healthy version from"),
        (("rollback", "other", "--to", never_deployed), "no healthy version from"),
        (("reject", "other"), "no rollout of the job is under way"),
    ):
        assert words in site.operate(*command, code=1).problem("no-rollback")["message"], command
    assert site.operate("rollback", "ohter", code=2).codes == ["usage"]
    assert site.ask("rollback", "other", env=site.token("plan"), code=1).codes == ["forbidden"]
    assert (site.versions(), site.get("vars", prefix="nomad-ci/", namespace="*")) == before


def test_a_version_from_before_nomad_ci_is_a_way_back(site):
    site.run_by_hand(web(1)["web.nomad"])
    site.wait_until_stable("web")
    assert site.ship(web(2)) == {"web": "deployed"}
    assert (site.operate("rollback", "web").results, edition(site, "web")) == ({"web": "deployed"}, "1")


def test_reject_ends_waiting_canaries_and_leaves_what_serves(any_site):
    site = any_site
    good = site.commit(web(1, update="canary = 1"))
    site.deploy()
    serving = site.running("web")
    assert site.ship(web(2, update="canary = 1")) == {"web": "awaiting_promotion"}
    assert site.status().jobs["web"]["serving_commit"] == good
    assert site.operate("reject", "web").results == {"web": "deployed"}
    eventually(lambda: site.running("web") == serving, "only the first allocation to be left")
    assert (edition(site, "web"), site.ship({"README.md": "x"})) == ("1", {"web": "held"})
    assert [item["result"] for item in site.operate("history").jobs["web"]["history"]] == [
        "deployed",
        "failed",
        "deployed",
    ]


def test_reject_does_not_wait_for_the_deploy_that_is_watching(site):
    site.ship(web(1))
    site.commit(web(2, pace='health_check = "task_states"\nmin_healthy_time = "200s"'))
    watching = site.start_deploy()
    eventually(lambda: site.get("job/web/deployment")["JobVersion"] == 1, "the rollout to begin")
    assert site.operate("reject", "web").results == {"web": "deployed"}
    assert (finish(watching).results, edition(site, "web")) == ({"web": "failed"}, "1")
