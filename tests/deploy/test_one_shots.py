from support.agent import eventually
from tests.helpers.jobspecs import env, periodic, service
from tests.helpers.repository import finish


def test_runs_once_even_after_nomad_forgets_it(any_site):
    site = any_site
    site.ship({"setup.nomad": site.counted("setup")})
    site.collect("setup")
    assert site.plan().jobs == site.deploy().jobs == {}
    assert site.ship({"setup.nomad": site.counted("setup", top="# a comment")}) == {"setup": "unchanged"}
    assert site.runs("setup") == 1
    assert site.ship({"setup.nomad": site.counted("setup", task=env(A=1))}) == {"setup": "deployed"}
    assert site.runs("setup") == 2


def test_trigger_files(any_site):
    site = any_site
    config = '[defaults]\ntrigger_files = ["sql/*.sql"]'
    site.ship(
        {
            "migrate.nomad": site.counted("migrate"),
            "cron.nomad": site.counted("cron", build=periodic),
            "sql/1.sql": "",
            "nomad-ci.toml": config,
        }
    )
    assert (site.runs("migrate"), site.runs("cron")) == (1, 0)
    site.commit({"sql/2.sql": ""})
    assert site.plan().effects == {"migrate": "runs_once", "cron": "runs_once"}
    assert site.deploy().jobs["migrate"]["because"] == ["sql/2.sql"]
    assert (site.runs("migrate"), site.runs("cron"), site.versions()["cron"]) == (2, 1, 0)
    site.ship({"nomad-ci.toml": ""})
    assert (site.runs("migrate"), site.runs("cron")) == (2, 1)


def test_trigger_jobs_follow_the_spec_not_the_text(site):
    site.ship(
        {
            "web.nomad": service("web"),
            "smoke.nomad": site.counted("smoke"),
            "nomad-ci.toml": '[jobs."smoke.nomad"]\ntrigger_jobs = ["web"]',
        }
    )
    assert site.ship({"web.nomad": service("web", top="# a comment")}) == {"web": "unchanged"}
    site.commit({"web.nomad": service("web", task=env(A=1))})
    assert site.plan("--base", "HEAD~").effects == {"web": "restarts", "smoke": "runs_once"}
    assert site.ask("plan", "--offline", "--base", "HEAD~").effects == {"web": "updates", "smoke": "runs_once"}
    site.deploy("web")
    assert site.deploy().jobs["smoke"]["because"] == ["trigger_jobs.web"]
    assert site.deploy().jobs == {}
    assert site.runs("smoke") == 2


def test_always_runs_once_for_each_commit(site):
    site.ship({"a.nomad": site.counted("a"), "nomad-ci.toml": "[defaults]\nalways = true"})
    site.deploy()
    assert site.runs("a") == 1
    site.ship()
    assert site.runs("a") == 2


def test_rerun_if_dead_and_force(site):
    site.ship(
        {
            "a.nomad": site.counted("a"),
            "b.nomad": site.counted("b"),
            "nomad-ci.toml": '[jobs."a.nomad"]\nrerun_if_dead = true',
        }
    )
    assert site.deploy().results == {"a": "deployed"}
    assert site.deploy("b", "--force").results == {"b": "deployed"}
    assert (site.runs("a"), site.runs("b")) == (2, 2)


def test_a_finished_dependency_that_would_rerun_does_not_block_a_named_job(site):
    config = '[jobs."a.nomad"]\nrerun_if_dead = true\n[jobs."b.nomad"]\ndepends_on = ["a"]'
    site.ship({"a.nomad": site.counted("a"), "b.nomad": periodic("b"), "nomad-ci.toml": config})
    assert site.ship({"b.nomad": periodic("b", task=env(A=1))}, "b") == {"b": "deployed"}
    assert site.runs("a") == 1


def test_a_rotated_secret_reruns_no_finished_job_but_restarts_a_service(site):
    parts = {"top": 'variable "key" {}', "task": env(KEY="jsondecode(var.key)")}
    site.ship(
        {"setup.nomad": site.counted("setup", **parts), "web.nomad": service("web", **parts)},
        env={"NOMAD_VAR_key": "1"},
    )
    assert site.deploy(env={"NOMAD_VAR_key": "2"}).results == {"setup": "unchanged", "web": "deployed"}
    assert (
        site.ship({"setup.nomad": "# a comment\n" + site.read("setup.nomad")}, env={"NOMAD_VAR_key": "3"})["setup"]
        == "unchanged"
    )
    assert site.runs("setup") == 1
    assert (
        site.ship({"setup.nomad": site.counted("setup", memory=11, **parts)}, env={"NOMAD_VAR_key": "4"})["setup"]
        == "deployed"
    )


def test_a_running_job_is_waited_for_not_killed(site, tmp_path):
    script = f"until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo run >> {tmp_path}/finished.runs"
    site.commit({"a.nomad": site.counted("a", script), "nomad-ci.toml": '[defaults]\ntimeout = "1s"'})
    assert site.deploy(code=1).results == {"a": "timed_out"}
    site.commit({"a.nomad": site.counted("a", script, task=env(A=1))})
    assert "would kill it" in site.deploy(code=1).problem("timed-out")["message"]
    site.commit({"nomad-ci.toml": ""})
    process = site.start_deploy()
    assert "waiting for its current run" in process.stderr.readline()
    (tmp_path / "go").touch()
    assert finish(process).results == {"a": "deployed"}
    assert (site.runs("a"), site.runs("finished")) == (2, 2)


def test_a_failed_one_shot_gates_its_dependents_until_it_succeeds(any_site, tmp_path):
    site = any_site
    config = '[jobs."web.nomad"]\ndepends_on = ["migrate"]\n[jobs."cdn.nomad"]\ndepends_on = ["web.nomad"]'
    migrate = site.counted("migrate", f"echo no such table >&2; test -e {tmp_path}/fixed || exit 7")
    site.commit(
        {
            "migrate.nomad": migrate,
            "web.nomad": periodic("web", top='variables {\ntag = "0"\n}', task=env(A="var.tag")),
            "cdn.nomad": periodic("cdn"),
            "other.nomad": periodic("other"),
            "nomad-ci.toml": config,
        }
    )
    run = site.deploy("--var", "tag=1", code=1)
    assert run.results == {"migrate": "failed", "web": "blocked", "cdn": "blocked", "other": "deployed"}
    assert "Exit Code: 7" in run.problem("rollout-failed")["message"]
    assert "| no such table" in run.err
    assert "no such table" not in run.out
    assert site.deploy(code=1).results == {"migrate": "held", "web": "blocked", "cdn": "blocked"}
    (tmp_path / "fixed").touch()
    assert site.deploy("--retry").results == dict.fromkeys(("migrate", "web", "cdn"), "deployed")
    assert site.runs("migrate") == 2
    assert site.job("web")["TaskGroups"][0]["Tasks"][0]["Env"] == {"A": "1"}


def test_naming_a_job_does_not_skip_its_gate(site):
    site.commit(
        {
            "migrate.nomad": site.counted("migrate"),
            "web.nomad": periodic("web"),
            "nomad-ci.toml": '[jobs."web.nomad"]\ndepends_on = ["migrate"]',
        }
    )
    assert site.deploy("web", code=1).results == {"web": "blocked"}
    assert site.deploy("web", "migrate").results == {"web": "deployed", "migrate": "deployed"}


def test_a_cycle_applies_nothing(site):
    site.commit(
        {"a.nomad": periodic("a"), "b.nomad": periodic("b"), "nomad-ci.toml": '[defaults]\ndepends_on = ["a", "b"]'}
    )
    assert "dependency" in site.deploy(code=2).codes
    assert site.versions() == {}


def test_detach_does_not_wait(site):
    assert site.ship({"a.nomad": site.counted("a", "sleep 3600"), "nomad-ci.toml": "[defaults]\ndetach = true"}) == {
        "a": "deployed"
    }
    assert eventually(lambda: site.running("a"), "it to start")


def test_a_disabled_periodic_job_is_not_launched(site):
    disabled = periodic("a").replace("crons", "enabled = false\ncrons")
    site.ship({"a.nomad": disabled, "nomad-ci.toml": "[defaults]\nalways = true"})
    assert site.ship() == {"a": "unchanged"}
