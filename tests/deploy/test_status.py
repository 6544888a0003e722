"""What is serving, apart from what was last tried; and drift, field by field."""

from support.agent import eventually
from tests.helpers.jobspecs import IMPATIENT, NO_RETRIES, env, periodic, service


def test_a_job_that_reverted_by_itself_reads_apart_from_one_that_is_down(site):
    def jobs(script):
        parts = {"script": script, "pace": IMPATIENT, "group": NO_RETRIES, "top": 'variable "tag" {}'}
        return {
            "reverts.nomad": service("reverts", update="auto_revert = true", task=env(TAG="var.tag"), **parts),
            "down.nomad": service("down", task=env(TAG="var.tag"), **parts),
        }

    good = site.commit(jobs("exec sleep 3600"))
    site.deploy("--var", "tag=1")
    since = site.status().jobs["reverts"]["since"]
    bad = site.commit(jobs("exit 1"))
    saved = str(site.root.parent / "plan.json")
    site.plan("--var", "tag=2", "--out", saved)
    site.deploy("--var", "tag=2", code=1)
    eventually(lambda: site.status("reverts").jobs["reverts"]["health"].startswith("healthy"), "Nomad's revert")
    keys = ("serving_commit", "vars", "since", "health", "commit", "last_state")
    found = {name: [job[key] for key in keys] for name, job in site.status().jobs.items()}
    assert found["reverts"] == [good, {"tag": "1"}, since, "healthy (1/1)", bad, "failed"]
    assert (found["down"][0], found["down"][4:]) == (None, [bad, "failed"])
    # On a busy machine, Nomad can call the rollout healthy before it sees the task exit.
    assert found["down"][3] in ("failed", "degraded (0/1)")

    # To a saved plan, Nomad's revert is not an edit.
    assert site.deploy("reverts", "--retry", "--plan", saved, code=1).results == {"reverts": "failed"}
    eventually(lambda: site.status("reverts").jobs["reverts"]["health"].startswith("healthy"), "the second revert")
    version = site.job("reverts")["Version"]
    assert site.operate("rollback", "reverts").results == {"reverts": "deployed"}
    assert site.job("reverts")["Version"] == version


def test_a_job_that_deployed_well_and_then_went_down_serves_nothing(site, tmp_path):
    script = f"until [ -e {tmp_path}/crash ]; do sleep 0.1; done; exit 1"
    site.ship({"web.nomad": service("web", group=NO_RETRIES, script=script)})
    assert site.status("--strict").jobs["web"]["serving_commit"]
    (tmp_path / "crash").touch()
    eventually(lambda: not site.running("web"), "it to crash")
    standing = site.status("--strict", code=1).jobs["web"]
    assert (standing["serving_commit"], standing["health"]) == (None, "degraded (0/1)")


def test_a_rollout_that_someone_failed_does_not_fail_the_next_merge(site):
    site.ship({"web.nomad": service("web", update="canary = 1")})
    theirs = site.commit({"web.nomad": service("web", update="canary = 1", task=env(A=1))})
    site.deploy()
    site.by_hand("deployment", "fail", "-detach", site.get("job/web/deployment")["ID"])
    assert site.status().jobs["web"]["last_state"] == "failed"
    assert site.ship({"cron.nomad": periodic("cron")}) == {"cron": "deployed", "web": "held"}
    newest = site.operate("history", "web").jobs["web"]["history"][0]
    assert (newest["commit"], newest["result"]) == (theirs, "failed")


def test_drift_names_each_field_with_what_git_says(any_site):
    site = any_site
    secret = {"NOMAD_VAR_key": "zq-ours"}
    site.ship({"cron.nomad": periodic("cron", top='variable "key" {}', task=env(MODE='"a"', K="var.key"))}, env=secret)
    site.run_by_hand(periodic("cron", memory=64, task=env(MODE='"zq-theirs"', K='"zq-other"')))
    fields = {item["name"]: (item["git"], item["live"]) for item in site.status("cron").jobs["cron"]["drifted"]}
    assert fields == {
        "resources.memory": ("10", "64"),
        "env.MODE": ('"a"', "(hidden)"),
        "env.K": ("(hidden)", "(hidden)"),
    }
    for style in ("text", "markdown"):
        shown = site.run("status", "cron", "--format", style, env=site.token("plan"))
        assert ("64" in shown.out, "zq-" in shown.out + shown.err) == (True, False)
    repaired = site.deploy("--repair", env=secret)
    assert ("memory" in repaired.problem("drift")["message"], "zq-" in repaired.out) == (True, False)
