"""`rules` and `check_images`, as a user meets them in `validate`, `plan` and `deploy`."""

import os

import pytest

from support import tools
from tests.helpers.jobspecs import env, periodic
from tests.helpers.registry import push, running_registry
from tests.helpers.repository import PROJECT

MEMORY = (PROJECT / "examples/rules/memory.rego").read_text().replace('"production"', '"default"')
RULES = {"nomad-ci.toml": 'rules = ["policy"]\n', "policy/memory.rego": MEMORY}


@pytest.fixture(autouse=True)
def conftest_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{tools.program('conftest').parent}{os.pathsep}{os.environ['PATH']}")


def line_of(repo, problem):
    return " ".join(repo.read(problem["path"]).splitlines()[problem["line"] - 1].split())


def container(name, image):
    """It is only registered, and never runs."""
    return periodic(name, group=f'task "app" {{\ndriver = "docker"\nconfig {{\nimage = "{image}"\n}}\n}}')


def test_a_job_that_breaks_a_rule_is_not_sent_and_the_others_deploy(site):
    site.commit(RULES | {"big.nomad": periodic("big", memory=5000), "small.nomad": periodic("small")}, lock=True)
    for run in (site.ask("validate", code=2), site.plan(code=2), site.deploy(code=2)):
        problem = run.problem("rule")
        assert problem["message"].endswith("big: the task `t` asks for 5000 MB, and production allows 4096 MB")
        assert (problem["path"], line_of(site, problem)) == ("big.nomad", "memory = 5000")
    assert site.versions() == {"small": 0}


def test_ignore_cannot_silence_a_rule(repo):
    repo.write(RULES | {"big.nomad": periodic("big", memory=5000)})
    repo.write({"nomad-ci.toml": 'rules = ["policy"]\n[defaults]\nignore = ["rule"]\n'})
    assert "never one of `rules`" in repo.run("validate", code=2).err


def test_a_warning_stops_nothing_and_quotes_no_secret(site):
    task = env(GIVEN="var.db_password", API_TOKEN='"hunter2-Xq81zz"')
    echo = "package echo\nwarn contains json.marshal(input.job.TaskGroups[0].Tasks[0].Env)"
    jobspec = periodic("web", top='variable "db_password" {\ntype = string\n}', task=task)
    config = 'rules = ["policy"]\n'
    site.commit({"nomad-ci.toml": config, "policy/echo.rego": echo, "web.nomad": jobspec}, lock=True)
    problem = site.deploy(env={"NOMAD_VAR_db_password": "zq-given-81"}).problem("rule")
    assert problem["message"].endswith('web: {"API_TOKEN":"(hidden)","GIVEN":"(hidden)"}')
    assert line_of(site, problem) == 'job "web" {'
    assert site.versions() == {"web": 0}


def test_broken_rules_pass_no_job(site):
    site.commit(RULES | {"policy/b.rego": "package b\ndeny contains x", "web.nomad": periodic("web")}, lock=True)
    for run in (site.ask("validate", code=2), site.plan(code=2), site.deploy(code=2)):
        assert line_of(site, run.problem("broken-rules")) == "deny contains x"
    assert site.versions() == {}


@pytest.mark.parametrize(
    ("path", "text", "line"),
    [
        ("policy/b.rego", 'package b\r# No job passes\rdeny contains "no"\r', 1),
        ("policy/data.yaml", "limits:\n  memory:\xa04096\n", 2),
    ],
)
def test_an_invisible_slip_switches_no_rule_off(repo, path, text, line):
    repo.write(RULES | {path: text.encode(), "web.nomad": periodic("web")})
    problem = repo.ask("validate", code=2).problem("broken-rules")
    assert (problem["path"], problem["line"]) == (path, line)


def test_a_rule_that_fails_on_one_job_holds_only_that(site):
    rule = 'package b\ndeny contains "a" if to_number(input.job.ID) > 1'
    site.commit(RULES | {"policy/b.rego": rule, "web.nomad": periodic("web"), "1.nomad": periodic("1")}, lock=True)
    assert site.deploy(code=2).problem("broken-rules")["path"] == "policy/b.rego"
    assert site.versions() == {"1": 0}


def test_a_job_waits_for_its_image(site, tmp_path):
    site.env["DOCKER_CONFIG"] = str(tmp_path)
    with running_registry() as host:
        push(f"{host}/web:1")
        files = {"web.nomad": container("web", f"{host}/web:1"), "api.nomad": container("api", f"{host}/api:1")}
        site.commit(files | {"nomad-ci.toml": f'check_images = ["{host}"]'}, lock=True)
        for run in (site.ask("validate", code=1), site.plan(code=1), site.deploy(code=1)):
            assert line_of(site, run.problem("missing-image")) == f'image = "{host}/api:1"'
        assert site.versions() == {"web": 0}
    site.commit({"web.nomad": files["web.nomad"].replace("memory = 10", "memory = 11")}, lock=True)
    [warning] = [problem for problem in site.deploy().json["problems"] if problem["code"] == "not-checked"]
    assert f"`{host}/api:1`" in warning["message"]
    assert site.versions() == {"web": 1, "api": 0}


def test_a_registry_is_listed_by_its_host(repo):
    repo.write({"nomad-ci.toml": 'check_images = ["https://registry.test/acme"]'})
    assert "no https:// and no path" in repo.run("validate", code=2).err
