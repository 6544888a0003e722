"""What someone on call is told: which check fails, which run failed, and why."""

import sys

from nomad_ci.nomad.allocation import CheckResult
from support.agent import eventually
from tests.helpers.jobspecs import NO_RETRIES, env, periodic, service
from tests.helpers.tags import web

BY_CHECKS = 'min_healthy_time = "100ms"\nhealthy_deadline = "8s"\nprogress_deadline = "9s"'
PATIENT = 'min_healthy_time = "100ms"'


def served(folder, path, pace):
    """A web server for a folder, with a check of one path."""
    check = f'check {{\nname = "alive"\ntype = "http"\npath = "{path}"\ninterval = "1s"\ntimeout = "1s"\n}}'
    group = (
        f'network {{\nport "http" {{}}\n}}\nservice {{\nport = "http"\nprovider = "nomad"\n{check}\n}}\n{NO_RETRIES}'
    )
    script = f"exec {sys.executable} -m http.server -b $NOMAD_IP_http -d {folder} $NOMAD_PORT_http"
    return {"web.nomad": service("web", group=group, script=script, pace=pace, memory=100)}


def test_a_rollout_that_fails_a_check_names_the_check_and_its_answer(site, tmp_path):
    site.commit(served(tmp_path, "/wrong", BY_CHECKS))
    message = site.deploy(code=1).problem("rollout-failed")["message"]
    assert "the check `alive` gets HTTP 404" in message
    assert "min_healthy_time" not in message


def test_a_check_that_begins_to_fail_later(site, tmp_path):
    (tmp_path / "ok").touch()
    commit = site.commit(served(tmp_path, "/ok", PATIENT))
    site.deploy()
    assert site.status("--strict").jobs["web"]["health"] == "healthy (1/1)"
    (tmp_path / "ok").unlink()
    eventually(lambda: site.status().jobs["web"]["health"] == "degraded (0/1)", "the check to fail")
    run = site.status("--strict", code=1)
    assert (run.jobs["web"]["cause"], run.jobs["web"]["serving_commit"]) == ("the check `alive` gets HTTP 404", commit)
    assert "HTTP 404" in run.problem("strict")["message"]


def test_a_periodic_job_whose_last_run_failed(site):
    site.ship({"cron.nomad": periodic("cron", script="exit 3")})
    assert site.status("--strict").jobs["cron"]["health"] == "scheduled"
    site.by_hand("job", "periodic", "force", "-detach", "cron")
    eventually(lambda: site.status().jobs["cron"]["health"] == "failed last run", "the run to fail")
    assert "Exit Code: 3" in site.status("--strict", code=1).jobs["cron"]["cause"]
    site.ship({"cron.nomad": periodic("cron", task=env(FIXED=1))})
    assert site.status("--strict").jobs["cron"]["health"] == "scheduled"


def test_status_says_that_it_cannot_see_consuls_checks(site):
    check = 'check {\ntype = "tcp"\ninterval = "1s"\ntimeout = "1s"\n}'
    group = f'count = 0\nnetwork {{\nport "http" {{}}\n}}\nservice {{\nport = "http"\n{check}\n}}'
    site.ship({"web.nomad": service("web", group=group)})
    [note] = site.status().json["notes"]
    assert "not those in Consul" in note


def test_status_gives_the_last_failures_cause_and_its_run(site):
    site.ship(web(1))
    bad = site.commit(web("bad"))
    site.deploy(env={"NOMAD_CI_ACTOR": "pipeline", "NOMAD_CI_RUN_URL": "http://127.0.0.1/runs/7"}, code=1)
    site.operate("rollback", "web")
    failure = site.status("web").jobs["web"]["last_failure"]
    assert (failure["commit"], failure["actor"], failure["run_url"]) == (bad, "pipeline", "http://127.0.0.1/runs/7")
    assert "Exit Code: 1" in failure["cause"]
    assert "in http://127.0.0.1/runs/7: " in site.run("status", "web", env=site.token("plan")).out
    site.ship(web(3))
    assert site.status("web").jobs["web"]["last_failure"] is None


def test_a_check_that_gets_no_answer_does_not_quote_its_url():
    result = CheckResult(check="alive", output='nomad: Get "http://127.0.0.1:80/up/zq-from-vault": EOF')
    assert str(result) == "the check `alive` fails: EOF"
