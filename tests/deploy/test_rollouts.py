import signal

from support.agent import eventually
from tests.helpers.jobspecs import IMPATIENT, NO_RETRIES, env, jobspec, periodic, service
from tests.helpers.repository import finish

CRASH = "echo cannot bind >&2; exit 3"


def fragile(name="web", **parts):
    return service(name, pace=IMPATIENT, group=NO_RETRIES, **parts)


def test_an_automatic_revert_is_a_failure(any_site):
    site = any_site
    site.ship({"web.nomad": fragile(update="auto_revert = true")})
    site.commit({"web.nomad": fragile(update="auto_revert = true", script=CRASH)})
    run = site.deploy(code=1)
    assert run.results == {"web": "failed"}
    assert "rolling back" in run.problem("rollout-failed")["message"]
    assert "Exit Code: 3" in run.problem("rollout-failed")["message"]
    assert "| cannot bind" in run.err
    assert site.deploy().results == {"web": "held"}
    assert site.status().jobs["web"]["last_state"] == "failed"
    assert site.ship({"web.nomad": fragile(update="auto_revert = true")}) == {"web": "unchanged"}
    assert site.deploy().jobs == {}


def test_a_revert_after_a_failure_deploys(any_site):
    site = any_site
    site.ship({"web.nomad": fragile()})
    assert site.ship({"web.nomad": fragile(script=CRASH)}, code=1) == {"web": "failed"}
    assert site.ship({"web.nomad": fragile()}) == {"web": "deployed"}
    assert site.running("web")


def test_retry_gives_a_failed_service_a_new_rollout(site, tmp_path):
    assert site.ship({"web.nomad": fragile(script=f"test -e {tmp_path}/fixed && exec sleep 3600; exit 1")}, code=1) == {
        "web": "failed"
    }
    (tmp_path / "fixed").touch()
    assert site.deploy("--retry").results == {"web": "deployed"}


def test_manual_canaries_wait_for_promote_and_hold_dependents(any_site):
    site = any_site
    config = '[jobs."cdn.nomad"]\ndepends_on = ["web"]'
    site.ship({"web.nomad": service("web", update="canary = 1"), "nomad-ci.toml": config})
    old = site.running("web")
    edits = {"web.nomad": service("web", update="canary = 1", task=env(A=1)), "cdn.nomad": periodic("cdn")}
    for files in (edits, {}):
        assert site.ship(files) == {"web": "awaiting_promotion", "cdn": "held"}
    assert old < site.running("web")
    assert site.status().jobs["web"]["health"] == "awaiting promotion"
    assert site.ask("promote", "web", env=site.token("deploy")).results == {"web": "deployed"}
    assert site.deploy().results == {"cdn": "deployed"}
    assert site.ship(
        {
            "web.nomad": service("web", update="canary = 1", task=env(A=2)),
            "nomad-ci.toml": f"{config}\n[defaults]\npromote = true",
        }
    ) == {"web": "deployed"}


def test_an_unplaceable_job_times_out_with_the_reason_and_a_fix_deploys(any_site):
    site = any_site
    site.commit({"web.nomad": service("web", memory=10**6), "nomad-ci.toml": '[defaults]\ntimeout = "2s"'})
    assert "memory is exhausted" in site.deploy(code=1).problem("timed-out")["message"]
    assert site.ship({"web.nomad": service("web"), "nomad-ci.toml": ""}) == {"web": "deployed"}


def test_a_crashing_system_job_fails(any_site):
    source = jobspec(
        "agent",
        job='type = "system"',
        group=f"update {{\n{IMPATIENT}\n}}\n{NO_RETRIES.split('reschedule')[0]}",
        script=CRASH,
    )
    assert any_site.ship({"agent.nomad": source}, code=1) == {"agent": "failed"}


def test_the_next_run_takes_up_a_watch_that_timed_out(site):
    site.commit(
        {
            "web.nomad": service("web", pace='health_check = "task_states"\nmin_healthy_time = "4s"'),
            "nomad-ci.toml": '[defaults]\ntimeout = "100ms"',
        }
    )
    assert site.deploy(code=1).results == {"web": "timed_out"}
    assert site.ship({"nomad-ci.toml": ""}) == {"web": "deployed"}
    assert site.versions() == {"web": 0}


def test_ctrl_c_frees_the_lease_and_loses_nothing(site, tmp_path):
    site.commit({"a.nomad": site.counted("a", f"until [ -e {tmp_path}/go ]; do sleep 0.1; done")})
    process = site.start_deploy()
    eventually(lambda: site.runs("a"), "it to start")
    process.send_signal(signal.SIGINT)
    run = finish(process)
    assert run.code == 130
    assert "Traceback" not in run.err
    assert site.ledger_path("lease") not in site.ledger()
    (tmp_path / "go").touch()
    assert site.deploy().results == {"a": "deployed"}
    assert site.runs("a") == 1


def test_jobs_roll_out_side_by_side(site, tmp_path):
    def waits_for(other):
        return f"until [ -e {tmp_path}/{other}.runs ]; do sleep 0.1; done"

    assert site.ship({"a.nomad": site.counted("a", waits_for("b")), "b.nomad": site.counted("b", waits_for("a"))}) == {
        "a": "deployed",
        "b": "deployed",
    }


def test_fail_fast_and_max_parallel(site):
    site.commit({"a.nomad": site.counted("a", "exit 1"), "b.nomad": periodic("b")})
    assert site.deploy("--fail-fast", "--max-parallel", "1", code=1).results == {"a": "failed", "b": "blocked"}
    assert site.deploy().results == {"a": "held", "b": "deployed"}


def test_what_nomad_refused_is_tried_by_every_run(any_site):
    site = any_site
    site.ship({"a.nomad": periodic("a")})
    site.commit({"a.nomad": periodic("a", memory=2)})
    for _ in range(2):
        assert "minimum MemoryMB" in site.deploy(code=1).problem("nomad-refused")["message"]
    assert site.ship({"a.nomad": periodic("a")}) == {}


def test_an_unreadable_jobspec_blocks_only_its_dependents(site):
    files = {f"{name}.nomad": periodic(name) for name in ("db", "web", "other", "old")}
    site.ship(files | {"nomad-ci.toml": '[jobs."web.nomad"]\ndepends_on = ["db"]'})
    edits = {f"{name}.nomad": periodic(name, task=env(A=1)) for name in ("web", "other")}
    assert site.ship(edits | {"db.nomad": 'job "db" {', "old.nomad": None}, code=2) == {
        "db": "failed",
        "web": "blocked",
        "other": "deployed",
        "old": "held",
    }
    assert site.ship({"db.nomad": files["db.nomad"]}) == {"web": "deployed", "old": "stopped"}
