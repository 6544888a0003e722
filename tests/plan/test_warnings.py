import pytest

from support.agent import running_agent
from tests.helpers.jobspecs import batch, env, periodic, service, template
from tests.helpers.servers import Proxy, is_write, serving
from tests.helpers.site import Site


def test_stops_and_one_shot_runs_come_first(site):
    site.ship({"a.nomad": periodic("a"), "old.nomad": periodic("old")})
    site.commit({"old.nomad": None, "setup.nomad": batch("setup")}, lock=True)
    lines = site.run("plan", env=site.token("plan")).out.splitlines()
    assert lines[0].startswith(f"warning: {site.namespace}/old: this stops the job")
    assert lines[2].startswith(f"warning: {site.namespace}/setup: this runs the job once")


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        (service("web", memory=10**6), "placement", "memory is exhausted on 1 node"),
        (
            service("web", job='constraint {\nattribute = "${node.class}"\nvalue = "gpu"\n}'),
            "placement",
            "= gpu` rules out 1 node",
        ),
        (service("web", job='datacenters = ["mars"]'), "placement", "no node is ready"),
        (service("web", group='volume "v" {\ntype = "host"\nsource = "data"\n}'), "missing-volume", "`data`"),
        (
            service("web", pace='healthy_deadline = "24h"\nprogress_deadline = "25h"'),
            "long-deadline",
            "`healthy_deadline` is 24h",
        ),
        (
            service("web", update="max_parallel = 5", group="count = 2"),
            "nomad-warning",
            "max parallel count is greater",
        ),
    ],
)
def test_hazards(site, source, code, words):
    site.commit({"web.nomad": source})
    assert words in site.plan().problem(code)["message"]


def test_a_missing_variable_is_found_with_list_alone(site):
    reads = '"{{ nomadVar \\"app/there\\" }} {{ nomadVar \\"app/gone\\" }}'
    reads += '{{ if nomadVarExists \\"app/maybe\\" }}{{ nomadVar \\"app/maybe\\" }}{{ end }}"'
    site.agent.call("PUT", "var/app/there", {"Items": {"a": "b"}}, namespace=site.namespace)
    site.commit({"web.nomad": service("web", task=template(reads))}, lock=True)
    token = site.token(
        "plan",
        edit=lambda rules: rules.replace("variables {", 'variables {\npath "app/*" {\ncapabilities = ["list"] }'),
    )
    run = site.plan(env=token, code=1)
    assert run.codes == ["missing-variable"]
    assert "`app/gone`" in run.problem("missing-variable")["message"]


def test_preemption(tmp_path, nomad):
    with running_agent(nomad, acls=True) as agent, Site.open(tmp_path, agent) as site:
        agent.call("PUT", "operator/scheduler/configuration", {"PreemptionConfig": {"ServiceSchedulerEnabled": True}})
        site.ship({"low.nomad": service("low", job="priority = 10", memory=40_000)})
        site.commit({"high.nomad": service("high", job="priority = 90", memory=40_000)})
        assert "1 allocation of `low`" in site.plan().problem("preemption")["message"]


@pytest.mark.parametrize(
    "after",
    [service("web"), periodic("web"), batch("web", job="parameterized {}")],
    ids=["type", "periodic", "parameterized"],
)
def test_a_change_that_nomad_would_refuse_fails_the_plan(site, after):
    site.ship({"web.nomad": batch("web")})
    site.commit({"web.nomad": after})
    assert "new ID" in site.plan(code=1).problem("type-change")["hint"]
    assert site.ask("plan", "--offline", "--base", "HEAD~", code=1).effects == {"web": "fails"}
    assert site.deploy(code=1).results == {"web": "failed"}
    assert site.versions() == {"web": 0}


def test_live_edits_show_as_drift_and_before_they_are_overwritten(any_site):
    site = any_site
    site.ship({"web.nomad": service("web", task=env(A=1))})
    site.run_by_hand(service("web", task=env(A=1, HOTFIX=1)))
    assert site.status().jobs["web"]["drift"] == 'was edited: group "g" task "t" env.HOTFIX'
    site.status("--check", code=1)
    site.commit({"web.nomad": service("web", task=env(A=2))})
    assert "env.HOTFIX" in site.plan().problem("drift")["message"]


def test_dropped_kill_settings_in_a_job_that_was_a_terraform_template(site):
    prestart = (
        'task "format" {\ndriver = "raw_exec"\nlifecycle {\nhook = "prestart"\n}\nconfig {\ncommand = "/bin/true"\n}\n}'
    )
    pace = 'health_check = "task_states"\nmin_healthy_time = "100ms"\nhealthy_deadline = "24h"\nprogress_deadline = "0"'
    kill = 'kill_signal = "SIGTERM"\nkill_timeout = "30s"\n'
    kafka = service(
        "kafka",
        pace=pace,
        group=f"count = 3\n{prestart}",
        task=kill + template('"${broker_config}"\nchange_mode = "noop"'),
    )
    assert (
        "Terraform template" in site.write({"kafka.nomad": kafka}).ask("lock", code=2).problem("templated")["message"]
    )
    site.ship(
        {"kafka.nomad": kafka.replace('"${broker_config}"', 'file("broker.properties")'), "broker.properties": "a=1\n"}
    )
    text = site.replace("kafka.nomad", kill, "").run("plan", env=site.token("plan")).out
    assert "kill_timeout: 30s → 5s (default)" in text
    assert 'kill_signal: "SIGTERM" → "SIGINT" (default)' in text
    assert "updates 3 allocations in place" in text
    assert "`healthy_deadline` is 24h, but a deploy waits only 15m" in text
    effect = site.write({"broker.properties": "a=2\n"}).plan().jobs["kafka"]["effect"]
    assert effect["summary"] == "replaces 3 allocations, one at a time"


def test_the_backlog_is_told_apart_from_the_change_under_review(site):
    site.ship({"a.nomad": periodic("a"), "b.nomad": periodic("b"), "c.nomad": periodic("c")})
    base = site.commit({"a.nomad": periodic("a", task=env(A=1))})
    site.commit({"b.nomad": periodic("b", task=env(B=1))})
    jobs = site.plan("--base", base).jobs
    assert {name: (job["backlog"], job["fields"][0]["name"]) for name, job in jobs.items()} == {
        "a": (True, "env.A"),
        "b": (False, "env.B"),
    }


def test_a_first_plan_compares_with_the_live_job_and_writes_nothing(site):
    site.run_by_hand(service("web", task=env(A='"live-only"')))
    site.wait_until_stable("web")
    site.commit({"web.nomad": service("web", task=env(A=2))})
    proxy = Proxy(site.agent.address)
    with serving(proxy) as address:
        job = site.plan(env={"NOMAD_ADDR": address}).jobs["web"]
    assert [(field["name"], field["old"], field["new"]) for field in job["fields"]] == [("env.A", "(hidden)", '"2"')]
    assert job["effect"]["restarts"] == 1
    assert not any(map(is_write, proxy.requests))


def test_offline_and_validate_dial_nothing(repo):
    repo.commit({"web.nomad": service("web", top='variable "key" {}', task=env(A=1, B="var.key"))})
    repo.replace("web.nomad", "A = 1", "A = 2")
    seen = []
    with serving(seen.append) as address:
        run = repo.ask("plan", "--offline", env={"NOMAD_ADDR": address})
        repo.run("validate", env={"NOMAD_ADDR": address})
    assert seen == []
    assert run.jobs["web"]["fields"][0]["new"] == '"2"'
    assert "Not checked" in run.json["notes"][0]


@pytest.mark.parametrize(
    ("source", "code", "marker"),
    [
        (service("web", memory=2), "invalid-job", "memory = 2"),
        (service("web", update="canary = -1"), "invalid-job", "canary"),
        (service("web", group="cuont = 2"), "render", "cuont"),
        (service("web", top='variable "key" {}', group="cuont = 2", task=env(A="var.key")), "render", "cuont"),
    ],
)
def test_validate_places_errors_at_their_line(repo, source, code, marker):
    problem = repo.write({"jobs/web.nomad": source}).ask("validate", code=2).problem(code)
    assert (problem["path"], problem["line"]) == ("jobs/web.nomad", source[: source.index(marker)].count("\n") + 1)


def test_validate_does_not_call_nothing_valid(repo):
    repo.write({"web.nomad": service("web"), "README.md": ""})
    assert repo.run("validate", "README.md").out.startswith("No job to validate.")


@pytest.mark.parametrize(
    ("parts", "code"), [({"group": "cuont = 1"}, "render"), ({"task": env(A="var.nope")}, "render")]
)
def test_a_fault_that_no_secret_could_mend_fails_an_offline_plan(repo, parts, code):
    repo.commit({"web.nomad": service("web", top='variable "key" {}')})
    repo.write({"web.nomad": service("web", top='variable "key" {}', **parts)})
    assert repo.ask("plan", "--offline", code=2).problem(code)["line"]


def test_an_edit_that_placeholders_come_through_is_not_called_nothing(site):
    site.ship({"a.nomad": batch("a", top='variable "key" {}', task=env(A="var.key"))}, env={"NOMAD_VAR_key": "a b"})
    assert site.write({"a.nomad": "# why\n" + site.read("a.nomad")}).plan().effects == {"a": "nothing"}
    planned = site.replace("a.nomad", "= var.key", "= urlencode(var.key)").plan().jobs["a"]
    assert planned["effect"]["kind"] == "runs_once"
    assert "+A = urlencode(var.key)" in planned["diffs"][0]["lines"]


def test_a_plan_without_secrets_still_predicts_and_is_silent_on_other_jobs(site):
    def web(port, task=""):
        return service("web", top='variable "key" {}', task=template(f'"key=${{var.key}}\\nport={port}\\n"') + task)

    site.ship(
        {"web.nomad": web(1), "other.nomad": periodic("other", top='variable "key" {}')}, env={"NOMAD_VAR_key": "k"}
    )
    assert site.write({"web.nomad": web(2)}).plan("--base", "HEAD").effects == {"web": "restarts"}
    run = site.write({"web.nomad": web(1, 'kill_timeout = "9s"')}).plan("--base", "HEAD")
    assert run.effects == {"web": "in_place"}
    assert "other" not in run.out


def test_an_offline_plan_warns_of_an_invalid_job(repo):
    repo.commit({"web.nomad": service("web")})
    assert (
        "MemoryMB"
        in repo.write({"web.nomad": service("web", memory=2)})
        .ask("plan", "--offline")
        .problem("invalid-job")["message"]
    )


def test_a_new_job_with_a_var_starts_in_an_offline_plan(repo):
    repo.commit({"other.nomad": periodic("other")})
    repo.write({"web.nomad": service("web", top='variables {\ntag = "1"\n}', task=env(TAG="var.tag"))})
    assert repo.ask("plan", "--offline", "--var", "tag=2").effects == {"web": "starts"}


def test_the_plan_and_the_deploy_adopt_alike(site):
    site.run_by_hand(periodic("cron"))
    site.commit({"cron.nomad": periodic("cron"), "setup.nomad": site.counted("setup"), "later.nomad": 'job "later" {'})
    site.deploy(code=2)
    site.commit({"setup.nomad": None, "later.nomad": site.counted("setup", task=env(A=1))})
    assert site.plan().effects == {"setup": "runs_once"}
    assert site.deploy().results == {"setup": "deployed"}
    assert site.runs("setup") == 1


def test_status_says_how_to_start_a_job_that_was_stopped_by_hand(site):
    site.ship({"a.nomad": periodic("a")})
    site.by_hand("job", "stop", "-detach", f"-namespace={site.namespace}", "a")
    hint = site.status().problem("drift")["hint"]
    assert hint.startswith("Start it again with")
    site.operate(*hint.split("`")[1].split()[1:])
    assert not site.job("a")["Stop"]
