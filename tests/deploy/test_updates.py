"""What a deploy registers, and what it leaves alone."""

import json

import pytest

from support.agent import eventually
from tests.helpers.jobspecs import QUICK, batch, env, jobspec, periodic, service, template
from tests.helpers.servers import Proxy, serving


def test_every_kind_of_job_deploys_once_and_updates_in_place(any_site):
    site = any_site
    shared = template('file("shared.yml")')
    files = {
        "service.nomad": service("service", task=shared),
        "system.nomad": jobspec("system", job='type = "system"', group=f"update {{\n{QUICK}\n}}", task=shared),
        "batch.nomad": site.counted("batch", task=shared),
        "sysbatch.nomad": site.counted("sysbatch", kind="sysbatch", task=shared),
        "periodic.nomad": site.counted("periodic", build=periodic, task=shared),
        "parameterized.nomad": site.counted("parameterized", job="parameterized {}", task=shared),
    }
    names = [name.removesuffix(".nomad") for name in files]
    assert site.ship(files | {"shared.yml": "1"}) == dict.fromkeys(names, "deployed")
    assert site.deploy().jobs == {}
    moved = {f"moved-{name}": f"# a comment\n{text}" for name, text in files.items()}
    assert site.ship(dict.fromkeys(files) | moved) == dict.fromkeys(names, "unchanged")
    assert site.versions() == dict.fromkeys(names, 0)
    assert site.ship({"shared.yml": "2"}) == dict.fromkeys(names, "deployed")
    assert site.versions() == dict.fromkeys(names, 1)
    assert [site.runs(name) for name in names[2:]] == [2, 2, 0, 0]
    assert not any(version["Stop"] for version in site.get("job/service/versions")["Versions"])


def test_a_skipped_run_is_made_up_for(site):
    site.ship({"a.nomad": periodic("a"), "b.nomad": periodic("b")})
    skipped = site.commit({"a.nomad": periodic("a", task=env(A=1))})
    assert site.ship({"b.nomad": periodic("b", task=env(A=1))}, "--base", skipped) == {"a": "deployed", "b": "deployed"}


def test_head_is_deployed_not_the_working_copy(site):
    site.commit({"a.nomad": periodic("a", task=template('file("a.txt")')), "a.txt": "committed"})
    assert "a.txt" in site.write({"a.txt": "draft"}).deploy().problem("uncommitted-changes")["message"]
    assert site.job("a")["TaskGroups"][0]["Tasks"][0]["Templates"][0]["EmbeddedTmpl"] == "committed"


def test_a_new_nomad_binary_reruns_nothing_and_misses_nothing(site, oldest_nomad):
    rich = 'network {\nport "http" {}\n}\nservice {\nprovider = "nomad"\nname = "x"\nport = "http"\n}'
    site.commit(
        {
            "job.nomad": site.counted("job", group=rich, task=template('"x"') + "logs {\nmax_files = 2\n}"),
            "zero.nomad": service("zero"),
        }
    )
    site.deploy(env={"PATH": f"{oldest_nomad.parent}:{site.env['PATH']}"})
    assert site.ship(
        {"job.nomad": "# a comment\n" + site.read("job.nomad"), "zero.nomad": service("zero", group="count = 0")}
    ) == {"job": "unchanged", "zero": "deployed"}
    assert site.runs("job") == 1


def test_live_counts_are_kept_for_groups_that_scale(any_site):
    site = any_site
    scaled = "count = 1\nscaling {\nmax = 9\n}"
    site.ship({"auto.nomad": service("auto", group=scaled), "fixed.nomad": service("fixed")})
    for name in ("auto", "fixed"):
        site.by_hand("job", "scale", "-detach", name, "3")
        eventually(lambda name=name: len(site.running(name)) == 3 and site.job(name)["Stable"], "it to scale")
    assert {name: job["drift"] for name, job in site.status().jobs.items()} == {
        "auto": None,
        "fixed": 'was edited: group "g" count',
    }
    site.commit(
        {"auto.nomad": service("auto", group=scaled, task=env(A=1)), "fixed.nomad": service("fixed", task=env(A=1))}
    )
    assert {name: job["effect"]["summary"] for name, job in site.plan().jobs.items()} == {
        "auto": "replaces 3 allocations, one at a time",
        "fixed": "replaces 1 allocation: it will be down; scales from 3 to 1 allocation",
    }
    assert {name: job["task_groups"][0]["count"] for name, job in site.deploy().jobs.items()} == {"auto": 3, "fixed": 1}
    assert site.job("auto")["TaskGroups"][0]["Scaling"]["Min"] == 1


def test_preserve_counts_and_resources(site):
    site.ship(
        {"a.nomad": periodic("a"), "nomad-ci.toml": "[defaults]\npreserve_counts = true\npreserve_resources = true"}
    )
    site.run_by_hand(periodic("a", group="count = 4", memory=40))
    site.status("--check")
    site.ship({"a.nomad": periodic("a", task=env(A=1))})
    group = site.job("a")["TaskGroups"][0]
    assert (group["Count"], group["Tasks"][0]["Resources"]["MemoryMB"], group["Tasks"][0]["Env"]) == (4, 40, {"A": "1"})


def test_the_jobspec_outranks_the_config_which_outranks_the_environment(any_site):
    site = any_site
    own, configured = site.add_namespace(), site.add_namespace()
    config = f'[jobs."[ab].nomad"]\nnamespace = "{configured}"\n[envs.default]\nledger_namespace = "{own}"'
    site.ship(
        {
            "a.nomad": periodic("a", job=f'namespace = "{own}"'),
            "b.nomad": periodic("b"),
            "c.nomad": periodic("c"),
            "nomad-ci.toml": config,
        }
    )
    assert [[job["ID"] for job in site.get("jobs", namespace=name)] for name in (own, configured, site.namespace)] == [
        ["a"],
        ["b"],
        ["c"],
    ]
    assert site.get(f"var/{site.ledger_path('header')}", namespace=own)


def test_naming_the_region_it_is_already_in_changes_nothing(site):
    site.ship({"web.nomad": service("web")})
    assert site.ship({"web.nomad": service("web", job='region = "global"')}) == {"web": "unchanged"}


@pytest.mark.parametrize("name", ["a/b", "a.b", "a?b", "a#b", "é%2F"])
def test_ids_are_quoted(site, name):
    assert site.ship({"x.nomad": periodic(name), "a.nomad": periodic("a")})[name] == "deployed"
    assert site.ship({"x.nomad": None}) == {name: "stopped"}
    assert (site.job(name)["Stop"], site.job("a")["Stop"]) == (True, False)


def test_an_edit_never_starts_a_job_that_someone_stopped(any_site):
    site = any_site
    site.ship({f"{name}.nomad": service(name) for name in "abc"})
    for name in "abc":
        site.by_hand("job", "stop", "-detach", name)
    site.collect("c")
    assert site.ship({f"{name}.nomad": service(name, task=env(A=1)) for name in "abc"}) == dict.fromkeys("abc", "held")
    assert site.deploy("a", "--force").results == {"a": "deployed"}
    assert site.ship({"nomad-ci.toml": '[jobs."b.nomad"]\nrerun_if_dead = true'}) == {"b": "deployed", "c": "held"}
    assert site.deploy("--repair").results == {"c": "deployed"}


def test_repair_restores_drift_and_leaves_a_finished_batch_job(site):
    site.ship({"web.nomad": service("web"), "setup.nomad": site.counted("setup")})
    site.run_by_hand(service("web", task=env(HOTFIX=1)))
    site.collect("setup")
    assert site.deploy().jobs == {}
    assert site.deploy("--repair").results == {"web": "deployed"}
    assert site.status("--check").jobs["setup"]["health"] == "succeeded"
    assert site.runs("setup") == 1


def test_force_restarts_once_and_the_stamp_is_kept_afterwards(any_site):
    site = any_site
    site.ship({"web.nomad": service("web")})
    assert site.job("web")["Meta"] is None
    first = site.running("web")
    assert "names" in site.deploy("--force", code=2).problem("usage")["message"]
    site.deploy("web.nomad", "--force")
    second = site.running("web")
    assert first.isdisjoint(second)
    site.ship({"web.nomad": service("web", task='kill_timeout = "9s"')})
    assert site.running("web") == second


def test_a_var_holds_until_it_is_replaced_or_dropped(site):
    def tag(name):
        return site.job(name)["TaskGroups"][0]["Tasks"][0]["Env"]["TAG"]

    jobs = {
        f"{name}.nomad": periodic(name, top='variables {\ntag = "default"\n}', task=env(TAG="var.tag")) for name in "ab"
    }
    site.ship(jobs, "--var", "a:tag=one=1", "--var", "tag=all")
    assert (tag("a"), tag("b")) == ("one=1", "all")
    assert site.deploy().jobs == {}
    site.ship({"a.nomad": jobs["a.nomad"].replace("memory = 10", "memory = 11")})
    assert tag("a") == "one=1"
    assert site.plan("--var", "a:tag=two").jobs["a"]["fields"][0] == {
        "block": 'group "g" task "t"',
        "name": "env.TAG",
        "old": '"one=1"',
        "new": '"two"',
    }
    assert site.deploy("--drop-var", "b:tag").jobs["b"]["because"] == ["vars.tag"]
    assert tag("b") == "default"
    assert "Did you mean `tag`?" in site.deploy("--var", "tga=1", code=2).problem("usage")["hint"]


def test_run_time_inputs_count_and_may_not_go_missing(site):
    source = periodic("a", top='variables {\nkey = "default"\n}', task=env(A="var.key", B='try(file("key.pem"), "")'))
    site.commit(
        {
            "a.nomad": source,
            "nomad-ci.toml": '[defaults]\nruntime_files = ["key.pem"]',
            ".gitignore": "*.pem",
            "key.pem": "1",
        }
    )
    site.deploy(env={"NOMAD_VAR_key": "1"})
    assert site.deploy(env={"NOMAD_VAR_key": "2", "NOMAD_VAR_unrelated": "x"}).jobs["a"]["because"] == ["NOMAD_VAR_key"]
    assert site.write({"key.pem": "2"}).deploy(env={"NOMAD_VAR_key": "2"}).jobs["a"]["because"] == ["key.pem"]
    for missing in ({}, {"NOMAD_VAR_key": ""}):
        assert "NOMAD_VAR_key" in site.deploy(env=missing, code=2).problem("missing-input")["message"]
    assert (
        "key.pem"
        in site.write({"key.pem": None}).deploy(env={"NOMAD_VAR_key": "2"}, code=2).problem("missing-input")["message"]
    )
    assert site.plan().jobs == {}
    assert site.versions() == {"a": 2}
    hint = site.deploy(code=2).problem("missing-input")["hint"]
    assert "`nomad-ci deploy a --drop-var key --drop-var key.pem`" in hint
    assert site.deploy("a", "--drop-var", "key", "--drop-var", "key.pem").results == {"a": "deployed"}
    assert site.job("a")["TaskGroups"][0]["Tasks"][0]["Env"] == {"A": "default", "B": ""}
    assert site.deploy().jobs == {}


def test_a_run_time_value_can_choose_files_and_a_namespace(site):
    other = site.add_namespace()
    source = service(
        "a",
        top='variables {\nenv = "dev"\n}\nvariable "ns" {}',
        job="namespace = var.ns",
        task=template('file("${var.env}.yml")'),
    )
    values = {"NOMAD_VAR_env": "prod", "NOMAD_VAR_ns": other}
    site.ship({"a.nomad": source, "dev.yml": "d", "prod.yml": "1"}, env=values)
    assert site.ship({"prod.yml": "2"}, env=values) == {"a": "deployed"}
    assert site.job("a", namespace=other)["TaskGroups"][0]["Tasks"][0]["Templates"][0]["EmbeddedTmpl"] == "2"
    assert site.status().jobs["a"]["namespace"] == other


def test_an_uncommitted_var_file(site):
    config = '[defaults]\nvar_files = ["local.hcl"]\nruntime_files = ["local.hcl"]'
    site.commit(
        {
            "a.nomad": periodic("a", top='variable "x" {}', task=env(X="var.x")),
            "nomad-ci.toml": config,
            ".gitignore": "local.hcl",
        }
    )
    assert "local.hcl" in site.deploy(code=2).problem("missing-input")["message"]
    assert site.write({"local.hcl": 'x = "1"'}).deploy().results == {"a": "deployed"}
    assert site.write({"local.hcl": 'x = "2"'}).deploy().results == {"a": "deployed"}


def test_an_edit_in_the_cluster_between_look_and_write_is_not_clobbered_blindly(site):
    scaled = "scaling {\nmin = 1\nmax = 9\n}"
    site.ship({"a.nomad": periodic("a", group=scaled)})
    site.commit({"a.nomad": periodic("a", group=scaled, task=env(A=1))})

    def scale_first(request, forward):
        if request.path.startswith("/v1/jobs?") and site.job("a")["Version"] == 0:
            site.run_by_hand(periodic("a", group=f"count = 5\n{scaled}"))
        return forward()

    with serving(Proxy(site.agent.address, scale_first)) as address:
        assert site.deploy(env={"NOMAD_ADDR": address}).jobs["a"]["task_groups"][0]["count"] == 5


def test_the_outputs_of_terraforms_resource(site):
    site.commit(
        {
            "web.nomad": service(
                "web", job='datacenters = ["dc1"]', group='meta {\nteam = "a${1}"\n}', task='meta {\ntier = "x"\n}'
            ),
            "cron.nomad": periodic("cron"),
        }
    )
    jobs, live = site.deploy().jobs, site.job("web")
    web = jobs["web"]
    assert (web["name"], web["region"], web["type"], web["status"], web["datacenters"]) == (
        "web",
        "global",
        "service",
        "running",
        ["dc1"],
    )
    assert (web["modify_index"], web["deployment_status"], set(web["allocation_ids"])) == (
        live["JobModifyIndex"],
        "successful",
        site.running("web"),
    )
    assert web["deployment_id"] == site.get("job/web/deployment")["ID"]
    assert web["task_groups"][0]["meta"] == {"team": "a1"}
    assert web["task_groups"][0]["tasks"] == [
        {"name": "t", "driver": "raw_exec", "meta": {"tier": "x"}, "volume_mounts": []}
    ]
    assert jobs["cron"]["periodic_config"]["spec"] == "0 0 1 1 *"


def test_consul_and_vault_tokens_and_the_policy_override_are_sent(site):
    site.commit(
        {"a.nomad": batch("a", task='vault {\nrole = "a"\n}'), "nomad-ci.toml": "[defaults]\npolicy_override = true"}
    )
    proxy = Proxy(site.agent.address)
    with serving(proxy) as address:
        run = site.deploy(env={"NOMAD_ADDR": address, "VAULT_TOKEN": "v", "CONSUL_HTTP_TOKEN": "c"}, code=1)
    [sent] = [json.loads(request.body) for request in proxy.requests if request.path.startswith("/v1/jobs?")]
    assert (sent["Job"]["VaultToken"], sent["Job"]["ConsulToken"], sent["PolicyOverride"], sent["EnforceIndex"]) == (
        "v",
        "c",
        True,
        True,
    )
    assert "Vault" in run.problem("nomad-refused")["message"]  # this agent has none


def test_a_var_outlasts_an_unreadable_jobspec_and_a_release(site):
    source = periodic("a", top='variables {\ntag = "1"\n}', task=env(TAG="var.tag"))
    site.ship({"a.nomad": source}, "--var", "tag=2")
    site.ship({"a.nomad": 'job "a" {'}, "--var", "tag=3", code=2)
    assert site.ship({"a.nomad": source}) == {}
    site.ship({"nomad-ci.toml": 'exclude = ["a.nomad"]'})
    site.ship({"nomad-ci.toml": ""})
    assert site.job("a")["TaskGroups"][0]["Tasks"][0]["Env"] == {"TAG": "2"}
