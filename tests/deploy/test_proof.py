"""`deployed` and `healthy` are said only of a job that has all that it asks for."""

import json

import pytest

from support.agent import eventually
from tests.helpers.jobspecs import IMPATIENT, NO_RETRIES, QUICK, batch, env, jobspec, periodic, service
from tests.helpers.repository import finish
from tests.helpers.servers import Proxy, serving

NO_RESTARTS = NO_RETRIES.split("reschedule")[0]
POLITE = "trap 'exit 0' INT TERM; sleep 3600 & wait"
GATED = '[jobs."web.nomad"]\ndepends_on = ["migrate"]'


def task(name, script="exec sleep 3600", more=""):
    config = f'config {{\ncommand = "/bin/sh"\nargs = ["-c", "{script}"]\n}}'
    return f'task "{name}" {{\ndriver = "raw_exec"\n{config}\nresources {{\nmemory = 10\n}}\n{more}\n}}\n'


def lifecycle(hook, sidecar="false"):
    return f'lifecycle {{\nhook = "{hook}"\nsidecar = {sidecar}\n}}'


def group(name, *parts):
    return f'group "{name}" {{\n' + "\n".join(parts) + "\n}\n"


def allocations(site, name, status):
    return [item for item in site.get(f"job/{name}/allocations") if item["ClientStatus"] == status]


@pytest.mark.parametrize("count", [1, 2])
def test_a_run_that_a_drain_kills_has_failed_even_if_it_exits_with_0(site, count):
    script = f"test $NOMAD_ALLOC_INDEX = 1 || {{ {POLITE}; }}"
    migrate = site.counted("migrate", script, group=f"count = {count}")
    site.commit({"migrate.nomad": migrate, "web.nomad": periodic("web"), "nomad-ci.toml": GATED})
    process = site.start_deploy()
    eventually(
        lambda: site.runs("migrate") == count and len(allocations(site, "migrate", "complete")) == count - 1, "it"
    )
    with site.drained(site.node_id()):
        run = finish(process)
    assert (run.code, run.results) == (1, {"migrate": "failed", "web": "blocked"})
    assert "being migrated" in run.problem("rollout-failed")["message"]
    assert site.status().jobs["migrate"]["health"] == "failed"


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("ClientDescription", "allocation exceeded max_run_duration"),
        ("ClientDescription", "something new"),
        ("ClientStatus", "suspended"),
        ("TaskStates", None),
    ],
)
def test_an_ending_that_we_do_not_know_is_no_success(site, field, value):
    def alter(request, forward):
        status, headers, body = forward()
        if "/allocations" not in request.path:
            return status, headers, body
        return status, headers, [item | {field: value} for item in json.loads(body)]

    site.commit({"migrate.nomad": batch("migrate")})
    with serving(Proxy(site.agent.address, alter)) as address:
        run = site.deploy(env={"NOMAD_ADDR": address}, code=1)
    assert run.results == {"migrate": "failed"}
    assert field != "ClientDescription" or value in run.problem("rollout-failed")["message"]


def test_tasks_that_are_meant_to_end_or_to_be_killed_do_not_count_against_a_job(any_site):
    helpers = task("before", "true", lifecycle("prestart")) + task("after", "true", lifecycle("poststop"))
    helpers += task("side", more=lifecycle("prestart", "true")) + task("greet", "true", lifecycle("poststart"))
    files = {
        "run.nomad": batch("run", group=helpers, script="sleep 2"),
        "led.nomad": batch("led", group=task("follower"), task="leader = true", script="sleep 1"),
        "web.nomad": service("web", group=helpers, update="max_parallel = 0"),
    }
    assert any_site.ship(files) == dict.fromkeys(("run", "led", "web"), "deployed")
    health = {name: job["health"] for name, job in any_site.status().jobs.items()}
    assert health == {"run": "succeeded", "led": "succeeded", "web": "healthy (1/1)"}


@pytest.mark.parametrize("kind", ["service", "system"])
@pytest.mark.parametrize("more", ["", lifecycle("poststart", "true")], ids=["main", "sidecar"])
def test_without_a_deployment_a_job_is_judged_by_its_tasks(any_site, kind, more):
    site = any_site
    slow_restarts = 'restart {\nattempts = 5\ndelay = "1m"\ninterval = "1h"\n}'
    parts = f"update {{\nmax_parallel = 0\n}}\n{slow_restarts}\n{task('crasher', 'exit 9', more)}"
    site.commit(
        {"a.nomad": jobspec("a", job=f'type = "{kind}"', group=parts), "nomad-ci.toml": '[defaults]\ntimeout = "8s"'}
    )
    assert "task `crasher`" in site.deploy(code=1).problem("timed-out")["message"]
    assert site.status().jobs["a"]["health"] == "degraded (0/1)"


def test_a_task_that_has_given_up_fails_a_job_without_a_deployment(site):
    source = service("a", update="max_parallel = 0", group=NO_RETRIES + "\n" + task("crasher", "exit 9"))
    site.commit({"a.nomad": source})
    assert "Exit Code: 9" in site.deploy(code=1).problem("rollout-failed")["message"]


def test_healthy_canaries_do_not_hide_a_group_that_fails(site):
    def source(round, script):
        worker = group("worker", f"update {{\n{IMPATIENT}\n}}", NO_RETRIES, task("t", script))
        return service("web", update="canary = 1", task=env(ROUND=round), job=worker)

    site.ship({"web.nomad": source(1, "exec sleep 3600")})
    assert site.ship({"web.nomad": source(2, "exit 1")}, code=1) == {"web": "failed"}


def test_a_system_group_that_failed_and_was_collected_is_missed_and_repaired(any_site, tmp_path):
    site, update = any_site, f"update {{\n{QUICK}\n}}"
    fragile = task("t", f"until [ -e {tmp_path}/crash ]; do sleep 0.1; done; exit 1")
    site.ship(
        {"a.nomad": jobspec("a", job='type = "system"\n' + group("other", update, NO_RESTARTS, fragile), group=update)}
    )
    assert site.status().jobs["a"]["health"] == "healthy (2/2)"
    (tmp_path / "crash").touch()
    eventually(lambda: allocations(site, "a", "failed"), "it to crash")
    survivor = site.running("a")
    eventually(lambda: site.agent.call("PUT", "system/gc") or not allocations(site, "a", "failed"), "a collection")
    (tmp_path / "crash").unlink()
    assert site.status().jobs["a"]["health"] == "degraded (1/2)"
    assert site.deploy("--repair").results == {"a": "deployed"}
    assert site.status().jobs["a"]["health"] == "healthy (2/2)"
    assert survivor < site.running("a")


def test_a_service_that_nomad_has_given_up_on_is_repaired(site, tmp_path):
    script = f"until [ -e {tmp_path}/crash ]; do sleep 0.1; done; exit 1"
    site.ship({"a.nomad": service("a", group=NO_RETRIES, script=script)})
    (tmp_path / "crash").touch()
    eventually(lambda: allocations(site, "a", "failed"), "it to crash")
    (tmp_path / "crash").unlink()
    assert site.status().jobs["a"]["health"] == "degraded (0/1)"
    assert site.deploy("--repair").results == {"a": "deployed"}
    assert site.running("a")


def test_an_edit_that_nomad_would_take_in_place_still_runs_a_sysbatch_job(any_site):
    site = any_site
    files = {"migrate.nomad": site.counted("migrate", kind="sysbatch"), "web.nomad": periodic("web")}
    site.ship(files | {"nomad-ci.toml": GATED})
    edited = site.counted("migrate", kind="sysbatch", job="priority = 60")
    site.commit({"migrate.nomad": edited, "web.nomad": periodic("web", task=env(A=1))})
    assert site.plan().effects["migrate"] == "runs_once"
    assert site.deploy().results == {"migrate": "deployed", "web": "deployed"}
    assert site.runs("migrate") == 2


def test_a_sysbatch_job_that_no_node_takes_has_failed(site):
    site.commit({"a.nomad": batch("a", kind="sysbatch", job='datacenters = ["mars"]')})
    assert "did not run" in site.deploy(code=1).problem("rollout-failed")["message"]


def test_a_launch_whose_deploy_died_is_still_seen_to_its_end(site):
    files = {"cron.nomad": site.counted("cron", "sleep 1; exit 4", build=periodic), "sql": "1"}
    site.ship(files | {"nomad-ci.toml": '[defaults]\ntrigger_files = ["sql"]'})
    site.commit({"sql": "2"})

    def lose_the_answer(request, forward):
        reply = forward()
        return None if "/periodic/force" in request.path else reply

    with serving(Proxy(site.agent.address, lose_the_answer)) as address:
        assert "Exit Code: 4" in site.deploy(env={"NOMAD_ADDR": address}, code=1).problem("rollout-failed")["message"]
    assert site.runs("cron") == 1


def test_each_one_shot_job_that_is_adopted_without_evidence_is_named(site):
    files = {
        f"{name}.nomad": site.counted(name, script)
        for name, script in (("good", "true"), ("bad", "false"), ("never", "true"))
    }
    base = site.commit(files)
    for name in ("good", "bad"):
        site.run_by_hand(files[f"{name}.nomad"])
        site.wait_until_dead(name)
    problems = [problem for problem in site.deploy("--base", base).json["problems"] if problem["code"] == "one-shot"]
    assert [problem["hint"].partition("`")[2] for problem in problems] == [
        "nomad-ci deploy bad --force`.",
        "nomad-ci deploy never --force`.",
    ]
    health = {name: job["health"] for name, job in site.status().jobs.items()}
    assert health == {"good": "succeeded", "bad": "failed", "never": "unknown"}
    assert site.deploy("never", "--force").results == {"never": "deployed"}
    site.collect("never")
    assert site.status().jobs["never"]["health"] == "succeeded"
