"""No change is lost, repeated or sent the wrong way."""

import json

import pytest

from support.agent import free_ports
from tests.helpers.jobspecs import env, periodic, service, template
from tests.helpers.servers import Proxy, serving

TAG = {"top": 'variables {\ntag = "1"\n}', "task": env(TAG="var.tag")}


def task_of(site, name):
    return site.job(name)["TaskGroups"][0]["Tasks"][0]


@pytest.mark.parametrize(("path", "flags"), [("vars.env", ()), ("vars.tag", ("--var", "tag=2")), ("workdir", ())])
def test_a_file_with_the_name_of_a_setting_still_counts(site, path, flags):
    source = periodic("a", top='variables {\nenv = ""\ntag = ""\n}', task=template(f'file("{path}")'))
    config = '[defaults]\nvars = { env = "prod" }\nworkdir = "."'
    site.ship({"jobs/a.nomad": source, path: "1", "nomad-ci.toml": config}, *flags)
    site.commit({path: "2"})
    assert site.plan().jobs["a"]["because"] == [path]
    assert site.deploy().results == {"a": "deployed"}
    assert task_of(site, "a")["Templates"][0]["EmbeddedTmpl"] == "2"


def test_triggers_of_one_id_in_two_namespaces_both_fire(site):
    namespaces = {"one.nomad": site.add_namespace(), "two.nomad": site.add_namespace()}

    def web(path, value):
        return {path: periodic("web", job=f'namespace = "{namespaces[path]}"', task=env(A=value))}

    config = '[jobs."smoke.nomad"]\ntrigger_jobs = ["one.nomad", "two.nomad"]'
    site.ship(
        web("one.nomad", 0) | web("two.nomad", 0) | {"smoke.nomad": site.counted("smoke"), "nomad-ci.toml": config}
    )
    site.ship(web("one.nomad", 1))
    site.ship(web("two.nomad", 1))
    assert site.runs("smoke") == 3
    site.ship({"nomad-ci.toml": config.replace('"one.nomad", "two.nomad"', '"two.nomad", "web"')})
    site.ship({"nomad-ci.toml": config.replace('"one.nomad", ', "")})
    assert site.runs("smoke") == 3


@pytest.mark.parametrize("others", [0, 450], ids=["from the ledger", "from git"])
def test_trigger_files_follow_their_content(site, others):
    def patterns(*names):
        return {"nomad-ci.toml": f"[defaults]\ntrigger_files = {json.dumps(names)}"}

    files = {"a.nomad": site.counted("a"), "sql/1.sql": "one", "seeds/1.csv": "seed"}
    site.ship(files | {f"sql/old/{number}.sql": str(number) for number in range(others)} | patterns("sql", "seeds"))
    for rearrangement in (
        patterns("seeds/*.csv", "sql/**"),
        {"sql/1.sql": None, "sql/first.sql": "one"},
        patterns("sql"),
        {"sql/first.sql": None},
    ):
        site.commit(rearrangement)
        assert set(site.plan().effects.values()) <= {"nothing"}
        site.deploy()
    assert site.runs("a") == 1
    assert site.ship({"sql/2.sql": "two"}) == {"a": "deployed"}
    assert site.runs("a") == 2


@pytest.mark.parametrize("depth", [(), ("--depth=1",)], ids=["full", "shallow"])
def test_an_older_commit_does_not_undo_a_deploy_by_name(site, tmp_path, depth):
    site.ship({"web.nomad": periodic("web", **TAG), "nomad-ci.toml": f'project = "{site.project}"'})
    old = site.clone(tmp_path / "old", *depth)
    site.ship({"web.nomad": periodic("web", memory=11, **TAG), "api.nomad": periodic("api")}, "web", "api")
    before = site.versions()
    assert site.deploy(at=old).results == {"web": "held", "api": "held"}
    for asked in (("web",), ("--var", "tag=2")):
        assert site.deploy(*asked, at=old, code=1).problem("old-commit")["severity"] == "error"
    assert (site.versions(), site.job("api")["Stop"]) == (before, False)
    assert site.deploy().jobs == {}
    assert site.deploy("--allow-rollback", at=old).results == {"web": "deployed", "api": "stopped"}


@pytest.mark.parametrize(
    "asked", [("web", "--var", "web:tag=2"), ("--var", "tag=2"), ("web", "--force"), ("--repair",)]
)
def test_a_request_that_a_later_merge_has_overtaken_fails(site, tmp_path, asked):
    site.ship({"web.nomad": periodic("web", **TAG), "nomad-ci.toml": f'project = "{site.project}"'})
    old = site.clone(tmp_path / "old")
    site.ship({"README.md": ""})
    assert site.deploy(*asked, at=old, code=1).codes[0] == "old-commit"


def test_a_var_for_a_job_that_is_not_named_is_refused(site):
    site.commit({"web.nomad": periodic("web", **TAG), "api.nomad": periodic("api", **TAG)})
    assert site.deploy("web", "--var", "api:tag=2", code=2).codes == ["usage"]


def test_going_back_runs_nothing_and_neither_does_going_forward_again(site):
    config = """
    [jobs."web.nomad"]
    depends_on = ["migrate"]
    [jobs."smoke.nomad"]
    trigger_jobs = ["web"]
    [jobs."cron.nomad"]
    trigger_files = ["sql"]
    """
    files = {name + ".nomad": site.counted(name) for name in ("migrate", "smoke")}
    files |= {"web.nomad": periodic("web"), "cron.nomad": site.counted("cron", build=periodic), "sql": "1"}
    first = site.commit(files | {"nomad-ci.toml": config})
    site.deploy()
    edits = {"migrate.nomad": site.counted("migrate", task=env(A=1)), "web.nomad": periodic("web", task=env(A=1))}
    site.ship(edits | {"sql": "2", "seed.nomad": site.counted("seed")})

    def runs():
        return [site.runs(name) for name in ("migrate", "smoke", "cron", "seed")]

    assert runs() == [2, 2, 1, 1]
    site.git("checkout", "-q", first)
    held = {"migrate": "held", "smoke": "held"}
    assert site.deploy("--allow-rollback").results == held | {"web": "deployed", "cron": "unchanged"}
    assert site.deploy().results.items() >= held.items()
    site.git("checkout", "-q", "main")
    assert site.deploy().results["web"] == "deployed"
    assert runs() == [2, 2, 1, 1]
    site.git("checkout", "-q", first)
    site.deploy("--allow-rollback")
    assert site.deploy("migrate", "--force").results == {"migrate": "deployed"}
    assert runs() == [3, 2, 1, 1]


def test_adopt_does_not_stop_what_another_project_has_taken(site):
    ours, theirs = {"nomad-ci.toml": ""}, {"nomad-ci.toml": f'project = "{site.project}-b"'}
    site.ship({"db.nomad": periodic("db"), "keep.nomad": periodic("keep")})
    site.run_by_hand(periodic("api"))
    site.ship(theirs | {"api.nomad": periodic("api")}, "db", "api", "--adopt")
    site.commit(ours | {"db.nomad": None})
    assert site.plan("--adopt").effects["db"] == "released"
    assert site.deploy("--adopt").results == {"db": "released", "api": "adopted"}
    assert not site.job("db")["Stop"]


@pytest.mark.parametrize("path", ["web.nomad", "moved.nomad"])
def test_a_renamed_job_with_a_static_port_needs_the_old_one_stopped_first(site, path):
    networks = site.get(f"node/{site.node_id()}")["NodeResources"]["NodeNetworks"]
    count = sum(len(network["Addresses"] or ()) for network in networks)  # each address has the port once
    network = f'count = {count}\nnetwork {{\nport "http" {{\nstatic = {free_ports(1)[0]}\n}}\n}}'
    site.ship({"web.nomad": service("web", group=network)})
    site.commit({"web.nomad": None} | {path: service("web2", group=network)})
    plan = site.plan()
    assert plan.effects == {"web2": "held", "web": "held"}
    assert "`nomad-ci deploy --allow-removals`" in plan.problem("blocked")["hint"]
    assert site.deploy(code=1).results == {"web2": "blocked", "web": "held"}
    plan = site.plan("--allow-removals")
    assert (plan.effects, "placement" in plan.codes) == ({"web2": "starts", "web": "stops"}, False)
    assert "stops `web` first" in plan.out
    if path == "moved.nomad":  # the old one is still there, so the new one would never be placed
        site.operate("pause", "web", "--reason", "incident")
        assert site.deploy("--allow-removals").results == {"web2": "held", "web": "held"}
        site.operate("resume", "web")
    else:
        may_not_stop = Proxy(site.agent.address, lambda request, forward: refuses_stops(request) or forward())
        with serving(may_not_stop) as address:
            run = site.deploy("--allow-removals", env={"NOMAD_ADDR": address}, code=1)
        assert run.results == {"web2": "blocked", "web": "failed"}
        assert "could not be stopped first" in run.problem("blocked")["message"]
    assert site.deploy("--allow-removals").results == {"web2": "deployed", "web": "stopped"}


def refuses_stops(request):
    return (403, {}, b"Permission denied") if (request.method, request.path[:8]) == ("DELETE", "/v1/job/") else None


def test_an_entry_stays_small_however_many_run_time_files_its_job_reads(site):
    names = [f"certificates/of-a-rather-long-host-name-{number}.pem" for number in range(600)]
    reads = template('join("", [for name in fileset(".", "certificates/*") : file(name)])')
    config = '[defaults]\nruntime_files = ["certificates/*"]'
    files = {"a.nomad": periodic("a", task=reads), "b.nomad": site.counted("b", task=reads), "nomad-ci.toml": config}
    site.ship(files | {".gitignore": "certificates"} | dict.fromkeys(names, "1"))
    assert site.write({names[7]: "2"}).deploy().results == {"a": "deployed", "b": "unchanged"}
    assert len(json.dumps(site.ledger())) < 4000
    assert site.write({names[7]: None}).deploy(code=2).codes.count("missing-input") == 2


def test_an_entry_stays_small_however_many_secrets_its_job_takes(site):
    names = [f"a_rather_long_name_for_secret_number_{number}" for number in range(600)]
    parts = {
        "top": "".join(f'variable "{name}" {{\ndefault = "unset"\n}}\n' for name in names),
        "task": env(A=f"var.{names[7]}"),
    }
    secrets, seventh = {f"NOMAD_VAR_{name}": "zq-first" for name in names}, f"NOMAD_VAR_{names[7]}"
    site.ship({"a.nomad": periodic("a", **parts), "b.nomad": site.counted("b", **parts)}, env=secrets)
    secrets[seventh] = "zq-second"
    assert site.deploy(env=secrets).results == {"a": "deployed", "b": "unchanged"}
    assert len(json.dumps(site.ledger())) < 4000
    assert (site.deploy(env=secrets).jobs, site.plan().jobs, site.status("--strict").codes) == ({}, {}, [])
    for lost in (None, ""):
        assert site.deploy(env=secrets | {seventh: lost}, code=2).codes.count("missing-input") == 2
    assert (task_of(site, "a")["Env"], site.runs("b")) == ({"A": "zq-second"}, 1)


def start_as_the_ui_does(site, name):
    """Returns None where Nomad refuses the stored source."""
    site.by_hand("job", "stop", "-detach", name)
    source = site.get(f"job/{name}/submission", version=str(site.job(name)["Version"]))
    if source["Format"] != "json":
        reply = site.agent.session.post(f"{site.agent.address}/v1/jobs/parse", json={"JobHCL": source["Source"]})
        assert not reply.ok
        return None
    site.agent.call("POST", "jobs", {"Job": json.loads(source["Source"])})
    return site.job(name)


def test_the_uis_start_gives_the_job_that_was_deployed(any_site):
    site = any_site
    source = periodic("a", top='variables {\nenv = "dev"\n}', task=env(ENV="var.env") + template('file("a.txt")'))
    site.ship(
        {
            "a.nomad": source,
            "a.txt": "text",
            "v.hcl": 'env = "prod"',
            "nomad-ci.toml": '[defaults]\nvar_files = ["v.hcl"]',
        }
    )
    deployed = site.job("a")
    assert start_as_the_ui_does(site, "a")["TaskGroups"] == deployed["TaskGroups"]
    assert site.status("--check").jobs["a"]["drift"] is None


@pytest.mark.parametrize(
    "task",
    [
        env(A="var.key"),
        env(A='var.key == "S3CRET" ? "x" : "y"'),
        env(DB_PASSWORD='"S3CRET"'),
        template('"token: S3CRET"'),
    ],
    ids=["run-time", "steering", "named", "in text"],
)
def test_the_uis_start_refuses_a_job_that_needs_a_secret(site, task):
    site.ship(
        {"a.nomad": periodic("a", top='variables {\nkey = "default"\n}', task=task)}, env={"NOMAD_VAR_key": "S3CRET"}
    )
    assert "S3CRET" not in json.dumps(site.get("job/a/submission", version="0"))
    assert start_as_the_ui_does(site, "a") is None


def test_a_hint_names_its_job_and_environment(site):
    config = f'[envs.prod]\n[envs.staging]\nnamespace = "{site.add_namespace()}"'
    site.commit({"a.nomad": site.counted("a", "exit 1"), "nomad-ci.toml": config})
    hint = site.deploy("--env", "prod", code=1).problem("rollout-failed")["hint"]
    assert "`nomad-ci deploy a --retry --env prod`" in hint
