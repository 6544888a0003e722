"""`policy`: every command works under just what it prints, and no more does."""

import pytest
import requests

from tests.helpers.jobspecs import env, periodic, service, template
from tests.helpers.resources import config, host_volume, mounting, pool, unique
from tests.helpers.tags import TAG, cron, stored

STAGING, PRODUCTION = ("--env", "staging"), ("--env", "production")


def token(site, *roles):
    """As the README has it: the policy is piped into the nomad binary."""
    names = []
    for role in roles:
        names.append(unique("policy"))
        site.by_hand("acl", "policy", "apply", names[-1], "-", input=site.run("policy", *role).out.encode())
    return {"NOMAD_TOKEN": site.agent.call("POST", "acl/token", {"Type": "client", "Policies": names})["SecretID"]}


def is_forbidden(site, variables, method, path, body=None, **query):
    with requests.Session() as session:
        session.trust_env = False
        headers = {"X-Nomad-Token": variables["NOMAD_TOKEN"]}
        url = f"{site.agent.address}/v1/{path}"
        return session.request(method, url, json=body, params=query, headers=headers).status_code == 403


def test_every_command_works_in_several_namespaces_with_volumes(site):
    volume, other = unique("data"), site.add_namespace()

    def web(edition):
        return {"web.nomad": service("web", update="canary = 1", group=mounting(volume), task=env(EDITION=edition))}

    files = {"volumes/data.hcl": host_volume(volume), "pools/a.hcl": pool(unique("pool"))}
    files |= {"nomad-ci.toml": config("volumes", "pools"), "old.nomad": periodic("old")}
    site.commit(files | web(1) | cron(job=f'namespace = "{other}"'), lock=True)
    plans, deploys = token(site, ["plan"]), token(site, ["deploy"])

    def run(*command, variables=deploys):
        found = site.ask(*command, env=variables)
        assert "forbidden" not in found.codes
        return found

    assert run("plan", variables=plans).outcomes["volumes/data.hcl"] == "creates"
    assert set(run("deploy").outcomes.values()) == {"deployed"}
    site.commit(web(2) | {"old.nomad": None}, lock=True)
    assert (run("plan", variables=plans).codes, run("deploy").results["web"]) == (["stop"], "awaiting_promotion")
    run("promote", "web")
    run("deploy", "cron", "--var", "tag=2", "--vars-only")
    for command in ("rollback cron", "pause --reason why --except web", "resume", "resume cron", "deploy web --force"):
        assert not {"history", "not-checked"} & set(run(*command.split()).codes)
    run("reject", "web")
    assert run("status", variables=plans).codes == []
    assert "stopped" in [row["event"] for row in run("history", variables=plans).json["timeline"]]


@pytest.fixture
def two(site):
    """Production is in the site's own namespace. The ledgers of both are in `default`."""
    site.commit(cron() | {"nomad-ci.toml": f'[envs.production]\n[envs.staging]\nnamespace = "{site.add_namespace()}"'})
    return site


def test_stagings_token_changes_nothing_of_productions_and_the_planning_token_nothing_at_all(two):
    site = two
    staging, plans = token(site, ["deploy", *STAGING]), token(site, ["plan"])
    production = token(site, ["deploy", *PRODUCTION], ["plan", *STAGING])
    site.ask("deploy", *STAGING, "--var", "tag=1", env=staging)
    site.ask("deploy", *PRODUCTION, "--from", "staging", env=production)
    site.ask("pause", *PRODUCTION, "--reason", "freeze", env=production)
    before, job = stored(site), site.job("cron")
    for variables in (staging, plans):
        for command in ("resume", "deploy cron --force", "pause cron --reason why"):
            assert "forbidden" in site.ask(*command.split(), *PRODUCTION, env=variables, code=1).codes
        for path in (path for path in before if "production" in path or variables is plans):
            assert is_forbidden(site, variables, "PUT", f"var/{path}", {"Items": {"a": "b"}})
            assert is_forbidden(site, variables, "DELETE", f"var/{path}")
        [claim] = site.get("vars", prefix="nomad-ci/owners/")
        assert is_forbidden(site, variables, "DELETE", f"var/{claim['Path']}", namespace=site.namespace)
        assert is_forbidden(site, variables, "POST", "jobs", {"Job": job}, namespace=site.namespace)
        assert is_forbidden(site, variables, "DELETE", "job/cron", namespace=site.namespace)
    assert (stored(site), site.job("cron")["Version"]) == (before, job["Version"])


def test_it_says_what_no_policy_can_do(repo, oldest_nomad):
    settings = 'project = "a/b"\n[envs.staging]\n[envs.production]\n' + config("namespaces")
    repo.write(cron() | {"nomad-ci.toml": settings, "namespaces/a.hcl": 'name = "a"'})
    assert repo.ask("policy", "deploy", *STAGING).codes == ["forbidden", "shared-namespace"]
    old = repo.run("policy", "plan", env={"PATH": f"{oldest_nomad.parent}:{repo.env['PATH']}"})
    assert ("plan-job" in old.out, "can also deploy" in old.err) == (False, True)
    broken = repo.write({"cron.nomad": f'{TAG}\njob "cron" {{'}).run("policy", "deploy", code=2)
    assert broken.out == ""


def test_a_volume_whose_name_no_policy_can_spell(site):
    site.commit({"cron.nomad": periodic("cron", group=mounting("pg_data.v2"))})
    assert site.ask("deploy", env=token(site, ["deploy"])).results == {"cron": "deployed"}


def test_its_tokens_can_tell_that_a_variable_is_missing_without_reading_any(site):
    site.commit({"web.nomad": service("web", task=template('"{{ nomadVar \\"nomad/jobs/web\\" }}"'))}, lock=True)
    plans = token(site, ["plan"])
    assert site.ask("plan", env=plans, code=1).codes == ["missing-variable"]
    assert site.ask("deploy", env=token(site, ["deploy"]), code=1).results == {"web": "failed"}
    site.agent.call("PUT", "var/nomad/jobs/web", {"Items": {"a": "b"}}, namespace=site.namespace)
    assert site.ask("plan", env=plans).codes == []
    assert is_forbidden(site, plans, "GET", "var/nomad/jobs/web", namespace=site.namespace)


def test_a_variable_that_a_rule_for_all_namespaces_hides_is_not_missing(site):
    site.commit({"web.nomad": service("web", task=template('"{{ nomadVar \\"nomad/jobs/web\\" }}"'))}, lock=True)
    site.agent.call("PUT", "var/nomad/jobs/web", {"Items": {"a": "b"}}, namespace=site.namespace)
    hiding = 'namespace "*" {\nvariables {\npath "nomad/jobs/*" {\ncapabilities = ["deny"]\n}\n}\n}'
    name = unique("policy")
    site.agent.call("POST", f"acl/policy/{name}", {"Name": name, "Rules": site.run("policy", "plan").out + hiding})
    created = site.agent.call("POST", "acl/token", {"Type": "client", "Policies": [name]})
    assert site.ask("plan", env={"NOMAD_TOKEN": created["SecretID"]}).codes == []
