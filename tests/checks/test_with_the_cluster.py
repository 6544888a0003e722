"""What only the cluster or the other jobs can tell, and what a finding does to a plan and a deploy."""

import pytest

from tests.helpers.jobspecs import env, periodic, service, template
from tests.helpers.resources import config, unique
from tests.helpers.tags import TAG, codes, live, stored

BROKEN = "{{ if true }}"


def with_text(text, name="web", build=service, **parts):
    return {f"{name}.nomad": build(name, task=template(f"<<EOT\n# settings\n{text}\nEOT"), **parts)}


def reading(path, key="user", **parts):
    return with_text(f'{{{{ with nomadVar "{path}" }}}}\n{{{{ .{key} }}}}{{{{ end }}}}', **parts)


def offering(name, job="api", **parts):
    return {f"{job}.nomad": service(job, group=f'service {{\nname = "{name}"\nprovider = "nomad"\n}}', **parts)}


def put(site, path):
    site.agent.call("PUT", f"var/{path}", {"Items": {"user": "zq-value"}}, namespace=site.namespace)


def line_of(site, problem):
    return site.read(problem["path"]).splitlines()[problem["line"] - 1]


def test_a_job_with_an_error_is_not_sent_and_the_others_deploy(site):
    site.ship(with_text("sound") | with_text("one", "other", periodic))
    serving = site.running("web")
    site.commit(with_text(BROKEN) | with_text("two", "other", periodic))
    planned, deployed = site.plan(code=2), site.deploy(code=2)
    assert (planned.effects["web"], deployed.results) == ("fails", {"web": "failed", "other": "deployed"})
    assert planned.problem("template") == deployed.problem("template")
    assert (line_of(site, deployed.problem("template")), site.running("web")) == (BROKEN, serving)
    assert site.plan("--offline", "--base", "HEAD~", code=2).problem("template") == planned.problem("template")


def test_only_what_a_change_brings_counts_and_a_rollback_is_never_refused(site):
    site.ship(with_text(BROKEN, build=periodic) | {"nomad-ci.toml": '[defaults]\nignore = ["template"]'})
    site.commit(with_text(f"\n{BROKEN}", build=periodic, memory=11) | {"nomad-ci.toml": ""})
    assert (codes(site.plan()), codes(site.deploy())) == ([], [])
    assert site.ask("validate", code=2).codes == ["template"]
    site.ship(with_text("sound", build=periodic))
    assert site.operate("rollback", "web").results == {"web": "deployed"}


def test_a_value_that_a_check_refuses_is_not_stored(site):
    site.ship({"cron.nomad": periodic("cron", top=TAG, task=env(TAG="var.tag") + template("var.tag"))})
    assert site.deploy("--var", "tag={{ zq", code=2).results == {"cron": "failed"}
    site.operate("pause", "--reason", "freeze")
    site.deploy("--var", "tag={{ zq", code=2)
    assert ("zq" in str(stored(site)), live(site)[0]) == (False, "git")


def test_a_missing_variable_is_an_error_only_where_that_is_certain(site):
    put(site, "nomad/jobs/web")
    site.commit(reading("nomad/jobs/web/h") | reading("nomad/jobs/cron", name="cron", build=periodic))
    assert codes(site.plan()) == ["variable-access"]
    run = site.plan(env=site.management, code=1)
    found = {problem["job"].partition("/")[2]: problem for problem in run.json["problems"] if problem["line"]}
    assert {name: problem["severity"] for name, problem in found.items()} == {"web": "error", "cron": "warning"}
    assert "Did you mean `nomad/jobs/web`?" in found["web"]["hint"]
    assert "nomadVar" in line_of(site, found["web"])
    assert site.deploy(env=site.management, code=1).results == {"web": "failed", "cron": "deployed"}


def test_a_variable_that_has_gone_keeps_a_restart_from_taking_the_job_down(site):
    put(site, "nomad/jobs/web")
    site.ship(reading("nomad/jobs/web"))
    site.agent.call("DELETE", "var/nomad/jobs/web", namespace=site.namespace)
    assert codes(site.deploy("web", "--force", env=site.management, code=1)) == ["missing-variable"]


OTHER_TASK = 'task "other" {\ndriver = "raw_exec"\nconfig {\ncommand = "/bin/true"\n}\n%s\n}'


@pytest.mark.parametrize(
    ("parts", "severity"),
    [
        ({"group": "count = 0"}, "warning"),
        ({"group": OTHER_TASK % "", "task": 'lifecycle {\nhook = "poststop"\n}'}, "warning"),
        ({"job": 'group "set-up" {\n%s\n}' % (OTHER_TASK % "identity {\nenv = true\n}")}, "warning"),
        ({"group": OTHER_TASK % ""}, "error"),
    ],
)
def test_a_variable_that_is_not_needed_yet_or_that_the_job_may_write_itself(site, parts, severity):
    reads = template('"{{ with nomadVar \\"nomad/jobs/web\\" }}{{ .user }}{{ end }}"')
    site.commit({"web.nomad": service("web", **parts | {"task": reads + parts.get("task", "")})})
    run = site.plan(env=site.management, code=int(severity == "error"))
    assert run.problem("missing-variable")["severity"] == severity


def test_a_key_that_the_variable_lacks(site):
    put(site, "nomad/jobs/web")
    site.commit(reading("nomad/jobs/web", "usr"))
    assert codes(site.plan()) == []
    run = site.plan(env=site.management)
    problem = run.problem("variable-key")
    assert (".usr" in line_of(site, problem), problem["hint"][:20]) == (True, "Did you mean `user`?")
    assert "zq-value" not in run.out


def test_the_right_to_read_a_variable(site):
    put(site, "shared/db")
    site.commit(reading("shared/db"))
    assert codes(site.plan()) == []
    assert site.plan(env=site.management, code=1).problem("variable-access")["severity"] == "error"

    rules = f'namespace "{site.namespace}" {{\nvariables {{\npath "shared/*" {{\ncapabilities = ["read"]\n}}\n}}\n}}'
    path = f"policies/{unique('policy')}.hcl"
    site.commit({path: rules, "nomad-ci.toml": config("policies", more='job = "other"')})
    assert "no policy in git" in site.plan().problem("variable-access")["message"]
    site.commit({"nomad-ci.toml": config("policies", more='job = "web"')})
    assert "variable-access" not in site.plan(env=site.management).codes
    assert site.deploy(env=site.management).results == {"web": "deployed"}


def test_a_secret_block_and_a_job_in_a_new_namespace(site):
    block = 'secret "db" {\nprovider = "nomad"\npath = "nomad/jobs/web"\n}'
    site.commit({"web.nomad": service("web", task=block)})
    assert "path =" in line_of(site, site.plan(env=site.management, code=1).problem("missing-variable"))
    new = unique("new")
    files = {"namespaces/new.hcl": f'name = "{new}"', "nomad-ci.toml": config("namespaces")}
    site.commit(files | reading("nomad/jobs/web", job=f'namespace = "{new}"'))
    assert f"`{new}`" in site.plan(env=site.management, code=1).problem("missing-variable")["message"]


def test_a_service_that_nobody_registers(site):
    def reader(name):
        return with_text(f'{{{{ range nomadService "{name}" }}}}{{{{ .Port }}}}{{{{ end }}}}', build=periodic)

    site.commit(offering("orders") | reader("orders"))
    assert codes(site.plan()) == codes(site.deploy()) == []
    site.commit(reader("order"))
    assert "Did you mean `orders`?" in site.plan().problem("unknown-service")["hint"]


def test_who_reads_a_service_that_is_going_away(site):
    reader = with_text('{{ range nomadService "orders" }}{{ .Port }}{{ end }}', build=periodic)
    base = site.commit(offering("orders") | reader)
    site.deploy()
    for change in (offering("order-api"), {"api.nomad": None}):
        site.commit(change)
        for flags in ((), ("--offline", "--base", base)):
            assert "`orders`, which is read by `web`" in site.plan(*flags).problem("service-in-use")["message"]
    site.commit(offering("orders", job="successor"))
    assert "service-in-use" not in site.plan().codes


def test_consul_where_there_is_none(site):
    site.commit(with_text('{{ key "app/config" }}'))
    assert codes(site.plan()) == []
    assert "key" in line_of(site, site.plan(env=site.management).problem("no-consul"))
