import json

import pytest

from tests.helpers.jobspecs import env, jobspec, periodic, reading, template

CONF = {"jobs/conf/a.yml": "a", "jobs/conf/b.yml": "b", "shared/c.yml": "c"}
A, B, C = CONF


def heredoc(text):
    return template(f"<<EOF\n{text}\nEOF")


def line_of(source, marker):
    return source[: source.index(marker)].count("\n") + 1


def rendered_x(run):
    return json.loads(run.out)["Job"]["TaskGroups"][0]["Tasks"][0]["Env"]["X"]


@pytest.mark.parametrize(
    ("local", "expression", "files"),
    [
        ("", 'file(abspath("./conf/a.yml"))', [A]),
        ("", 'filebase64(abspath("../shared/c.yml"))', [C]),
        ("", 'file(abspath("shared/c.yml"))', [C]),
        ("", 'fileexists(abspath("conf/a.yml")) ? "y" : "n"', [A]),
        ("", 'join(",", fileset(abspath("conf"), "*.yml"))', [A, B]),
        ("", 'try(file(abspath("nope")), file(abspath(abspath("conf/b.yml"))))', [B]),
        ("", 'file("${dirname(abspath("."))}/shared/c.yml")', [C]),
        ("", 'file(format("%s/a.yml", abspath("conf")))', [A]),
        ('dir = abspath("conf")\npath = "${local.dir}/a.yml"', "file(local.path)", [A]),
        ('c = { path = abspath("conf/a.yml"), name = "n" }', '"${local.c.name}${file(local.c.path)}"', [A]),
        ('all = [for f in fileset(".", "conf/*") : abspath(f)]', 'join("", [for p in local.all : file(p)])', [A, B]),
    ],
)
def test_abspath_may_name_a_file(repo, local, expression, files):
    repo.write(CONF | {"jobs/web.nomad": reading(expression, top=f"locals {{\n{local}\n}}")})
    assert repo.ask("list").jobs["web"]["files"] == files
    folder = "." if '("shared/' in expression else "jobs"
    by_nomad = repo.execute("nomad", "job", "run", "-output", repo.root / "jobs/web.nomad", cwd=folder)
    assert rendered_x(repo.run("render", "web")) == rendered_x(by_nomad)


def test_abspath_through_a_dynamic_block_and_a_run_time_variable(repo):
    top = 'variable "which" {}\nlocals {\npaths = { c = abspath("../shared/c.yml") }\n}'
    block = 'dynamic "template" {\nfor_each = local.paths\ncontent {\ndata = file(template.value)\n'
    block += 'destination = "local/${template.key}"\n}\n}\n'
    source = jobspec("web", top=top, task=block + env(X='file(abspath("conf/${var.which}.yml"))'))
    assert repo.write(CONF | {"jobs/web.nomad": source}).ask("list").jobs["web"]["files"] == [A, B, C]
    assert rendered_x(repo.run("render", "web", "--var", "which=b")) == "b"


@pytest.mark.parametrize(
    ("expression", "code"),
    [
        ("local.path", "runner-dependent"),
        ('"${file(local.path)} ${local.path}"', "runner-dependent"),
        ("local.c.path", "runner-dependent"),
        ("jsonencode(local.c)", "runner-dependent"),
        ("[for p in [local.path] : p][0]", "runner-dependent"),
        ('try(dirname(local.path), "")', "runner-dependent"),
        ('file(strlen(local.path) > 30 ? "conf/a.yml" : "conf/b.yml")', "runner-dependent"),
        ('fileexists(basename(abspath("..")))', "runner-dependent"),
        ('file(abspath("../../x"))', "outside-repository"),
        ('file("${dirname(abspath(".."))}/shared/c.yml")', "outside-repository"),
        ('file(abspath("nope"))', "missing-file"),
    ],
)
def test_abspath_that_depends_on_the_runner_is_refused(repo, expression, code):
    top = 'locals {\npath = abspath("conf/a.yml")\nc = { path = local.path }\n}'
    run = repo.write(CONF | {"jobs/web.nomad": reading(expression, top=top)}).ask("lock", code=2)
    assert code in run.codes
    assert "<checkout>" not in run.out


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.nomad.json", '{"Job": {"ID": "web", "TaskGroups": [],}}'),
        ("a.nomad.json", '{"TaskGroups": [{"Tasks": [{"CSIPluginConfig": {"ID": "x"}}]}], "ID": "web",}'),
        ("a.nomad.json", '{"job": {"web": {"group": {},}}}'),
        ("a.nomad.json", '{"job": [{"web": [{"group": {}}]}'),
        ("a.nomad.json", "{\"Job\": {'ID': 'web'}}"),
        ("a.hcl", jobspec("label", job='id = "web"', group="count = = 1")),
        ("a.hcl", jobspec("label", job='id = "w${"eb"}"', group="count = = 1")),
        ("a.job", jobspec("web").replace("job ", "jo ")),
    ],
)
def test_naming_a_job_that_cannot_be_read_gives_its_error(repo, name, source):
    repo.commit({"other.nomad": jobspec("other")})
    repo.write({name: source})
    assert "[syntax]" in repo.run("render", "web", code=2).err
    for command in (("plan", "--offline"), ("validate",)):
        run = repo.ask(*command, "web", code=2)
        assert run.problem("syntax")["path"] == name
        assert "there is no job" not in run.out


def test_deploying_a_json_job_that_cannot_be_read_gives_its_error(site):
    site.commit({"a.nomad.json": '{"Job": {"ID": "web", "TaskGroups": [],}}'})
    run = site.deploy("web", code=2)
    assert (run.results, run.problem("syntax")["path"]) == ({"web": "failed"}, "a.nomad.json")


@pytest.mark.parametrize("name", ["a.hcl", "a.job", "a.nomad"])
@pytest.mark.parametrize("opening", ['jo "web" {', 'service "web" {', '"web" {', "job {", '# job "web" {', ""])
def test_a_locked_jobspec_that_no_longer_looks_like_one_is_an_error(repo, name, opening):
    repo.commit({name: jobspec("web"), "agent.hcl": "server {}"}, lock=True)
    lock = repo.read("nomad-ci.lock")
    repo.replace(name, 'job "web" {', opening)
    for command in (("lock", "--hook"), ("validate",)):
        run = repo.ask(*command, code=2)
        assert [(problem["code"], problem["path"]) for problem in run.json["problems"]] == [("syntax", name)]
    assert repo.read("nomad-ci.lock") == lock


def test_a_locked_json_jobspec_that_no_longer_looks_like_one_is_an_error(repo):
    repo.commit({"a.nomad.json": '{"job": {"web": {}}}'}, lock=True)
    assert "`web`" in repo.replace("a.nomad.json", "job", "jb").ask("lock", code=2).problem("syntax")["message"]


@pytest.mark.parametrize("content", ["", "# gone\n", f"/*{jobspec('web')}*/", 'variable "a" {}\n', "{}"])
def test_an_emptied_jobspec_leaves_the_lock(repo, content):
    repo.commit({"a.hcl": jobspec("web")}, lock=True)
    assert repo.write({"a.hcl": content}).ask("lock").jobs == {}


def test_a_typo_in_a_locked_jobspec_fails_the_deploy_and_stops_nothing(site):
    site.commit({"a.hcl": periodic("web"), "keep.hcl": periodic("keep")}, lock=True)
    site.deploy()
    site.replace("a.hcl", 'job "web"', 'task "web"').commit()
    assert site.deploy("--allow-removals", code=2).results == {"web": "failed"}
    assert not site.job("web")["Stop"]


@pytest.mark.parametrize(
    "text",
    [
        "{% include 'run.sh' %}",
        '{%- include "run.sh" -%}',
        "{% if debug %}set -x{% endif %}",
        "{% for host in hosts\n%}",
        "{{ app.port }}",
        "{{ port | default(80) }}",
        "{{ lookup('file', 'run.sh') }}",
        "{# managed elsewhere #}",
    ],
)
def test_jinja_in_a_tasks_template_is_a_warning(repo, text):
    source = jobspec("web", task=heredoc(f"#!/bin/sh\n{text}"))
    repo.write({"web.nomad": source})
    for command in ("lock", "lock", "validate"):
        problem = repo.ask(command, code=2 if command == "validate" and "{{" in text else 0).problem("templated")
        assert (problem["severity"], problem["line"]) == ("warning", line_of(source, text))
        assert "Jinja" in problem["message"]
    assert "Jinja" in repo.run("render", "web").err
    assert repo.write({"nomad-ci.toml": '[jobs."web.nomad"]\nplain = true'}).ask("lock", "--check").codes == []


@pytest.mark.parametrize("text", ["printf '{%s}' $${#list}", '{{ "{{ a.b }}" }}', "{{ .a.b | toJSON }}", "{%d} {#id}"])
def test_other_braces_in_a_tasks_template_are_no_warning(repo, text):
    assert repo.write({"web.nomad": jobspec("web", task=heredoc(text))}).ask("lock").codes == []


@pytest.mark.parametrize(
    ("source", "marker"),
    [
        (jobspec("web", group='  %{ for i in range(n) }\n  task "a" {}\n  %{ endfor }'), "%{ for"),
        (jobspec("web", group='count = 1\n  %{ for i in range(n) }\n  task "a" {}\n  %{ endfor }'), "%{ for"),
        (jobspec("web", group="count = 1\n\t%{~ if big ~}\n\t%{~ endif ~}"), "%{~ if"),
        (jobspec("web", job='datacenters = ["a", %{~ for d in all ~} "b" %{~ endfor ~}]'), "%{~ for"),
        (reading("\"${ f('x') }\""), "${ f("),
        (reading("\"${ lookup('env', 'X') }\""), "${ lookup("),
        (reading("\"${ hosts['db'] }\""), "${ hosts"),
        (reading('"${ name | upper }"'), "${ name"),
        (reading('"${ a if b else c }"'), "${ a if"),
    ],
)
def test_templates_that_do_not_parse_are_named(repo, source, marker):
    problem = repo.write({"web.nomad": source}).ask("lock", code=2).problem("templated")
    assert marker in problem["message"]
    assert problem["line"] == line_of(source, marker)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        (reading("\"${file('x')}\""), "double quotes"),
        (jobspec("web", task=heredoc("echo ${name:-'a'}")), "$${"),
        (jobspec("web", task=heredoc("  %{ for a in [1] }")), "Fix the HCL"),
    ],
)
def test_slips_in_a_plain_jobspec_stay_syntax_errors(repo, source, advice):
    assert advice in repo.write({"web.nomad": source}).ask("lock", code=2).problem("syntax")["hint"]
