"""ACL policies that are bound to a job or a namespace."""

import pytest

from tests.helpers.jobspecs import periodic
from tests.helpers.resources import config, unique

RULES = 'node {\n  policy = "read"\n}\n'


def bound_policy(name, job="web", more=""):
    table = f'[resources."policies/{name}.hcl"]\njob = "{job}"\n'
    return {"nomad-ci.toml": config("policies", more=table + more), f"policies/{name}.hcl": RULES}


def test_it_follows_its_job_into_the_jobspecs_namespace(site):
    name, own = unique("web"), site.add_namespace()
    site.commit(bound_policy(name, "wbe") | {"web.nomad": periodic("web", job=f'namespace = "{own}"')}, lock=True)
    assert "which this environment does not have" in site.plan().problem("unused-config")["message"]
    site.commit(bound_policy(name), lock=True)
    assert site.deploy(env=site.management).codes == []
    assert site.get(f"acl/policy/{name}")["JobACL"]["Namespace"] == own

    site.run_by_hand(periodic("web", job=f'namespace = "{own}"', script="false"))
    assert site.deploy("--repair").outcomes == {"web": "deployed"}  # with a token that cannot read the policy


def test_one_environment_never_takes_it_from_anothers_job(site):
    name, places = unique("web"), {"prod": site.namespace, "staging": site.add_namespace()}
    envs = "".join(f'[envs.{env}]\nnamespace = "{own}"\nledger_namespace = "{own}"\n' for env, own in places.items())
    site.commit(bound_policy(name, more=envs) | {"web.nomad": periodic("web")}, lock=True)
    site.deploy("--env", "prod", env=site.management)
    run = site.deploy("--env", "staging", env=site.management, code=1)
    assert (list(run.outcomes.values()), run.codes) == (["blocked", "failed"], ["owned-elsewhere", "blocked"])

    rebound = site.get(f"acl/policy/{name}") | {"JobACL": {"Namespace": "default", "JobID": "other"}}
    site.agent.call("PUT", f"acl/policy/{name}", rebound)
    site.replace(f"policies/{name}.hcl", "read", "write").commit(lock=True)
    assert "bound to another" in site.deploy("--env", "prod", env=site.management).problem("held")["message"]
    assert site.get(f"acl/policy/{name}")["JobACL"]["JobID"] == "other"


def rules_by_job(site, name):
    policies = [site.get(f"acl/policy/{item['Name']}") for item in site.get("acl/policies", prefix=name)]
    return {policy["JobACL"]["JobID"]: policy["Rules"] for policy in policies}


def test_a_renamed_job_keeps_its_policy_while_it_serves(site):
    name, wider = unique("web"), RULES.replace("read", "write")
    path = f"policies/{name}.hcl"
    site.commit(bound_policy(name) | {"web.nomad": periodic("web")}, lock=True)
    site.deploy(env=site.management)

    refused = periodic("shop", job='node_pool = "absent"')
    site.commit(bound_policy(name, "shop") | {"web.nomad": refused, path: wider}, lock=True)
    assert "web keeps a copy" in site.plan(code=1).resources[path]["effect"]["summary"]
    run = site.deploy(env=site.management, code=1)
    assert run.outcomes == {path: "deployed", "shop": "failed", "web": "held"}
    assert rules_by_job(site, name) == {"web": RULES, "shop": wider}

    site.commit({"web.nomad": periodic("shop")}, lock=True)
    assert site.deploy(env=site.management).outcomes == {"shop": "deployed", "web": "stopped"}
    assert rules_by_job(site, name) == {"shop": wider}


def test_a_renamed_group_keeps_its_policy_until_it_is_replaced(site):
    name = unique("web")

    def groups_after(group, job="", code=0):
        source = periodic("web", job=job).replace('group "g"', f'group "{group}"')
        site.commit(bound_policy(name, more=f'group = "{group}"\n') | {"web.nomad": source})
        site.deploy(env=site.management, code=code)
        return [policy["JobACL"]["Group"] for policy in site.get("acl/policies", prefix=name)]

    assert groups_after("old") == ["old"]
    assert groups_after("new", 'node_pool = "absent"', code=1) == ["new", "old"]
    assert groups_after("new") == ["new"]


def test_a_namespace_alone_binds_it_only_from_its_own_table(site):
    bound, unbound = unique("all"), unique("tokens")
    path = f"policies/{unbound}.hcl"

    def settings(pattern):
        namespace = f'namespace = "{site.namespace}"\n'
        return {
            "nomad-ci.toml": config("policies", more=f'[defaults]\n{namespace}[resources."{pattern}"]\n{namespace}')
        }

    files = {f"policies/{bound}.hcl": RULES, path: RULES, "web.nomad": periodic("web")}
    site.commit(files | settings("policies/all*"), lock=True)
    site.deploy(env=site.management)
    policy = site.get(f"acl/policy/{bound}")
    assert policy["JobACL"] == {"Namespace": site.namespace, "JobID": "", "Group": "", "Task": ""}
    assert policy["CreateIndex"] < site.job("web")["CreateIndex"]

    # The ledger now has what 0.2.0 left of a policy with `namespace` alone. No task gains its rights unasked.
    site.commit(settings("policies/*.hcl") | {"web.nomad": periodic("web", script="false")}, lock=True)
    plan = site.plan()
    assert [field["name"] for field in plan.resources[path]["fields"]] == ["workload.namespace"]
    assert plan.resources[path]["because"] == ["nomad-ci.toml"]
    assert "every task" in plan.problem("held")["message"]
    assert site.deploy().outcomes == {path: "held", "web": "deployed"}
    assert site.deploy("--repair", env=site.management).outcomes == {path: "held"}
    assert site.get(f"acl/policy/{unbound}")["JobACL"] is None
    assert site.deploy(path, "--repair", env=site.management).outcomes == {path: "deployed"}
    assert site.get(f"acl/policy/{unbound}")["JobACL"] == policy["JobACL"]


@pytest.mark.parametrize("any_site", ["oldest_agent"], indirect=True)
def test_an_older_nomad_cannot_bind_a_namespace(any_site):
    site, new, old = any_site, unique("new"), unique("old")
    site.commit({"nomad-ci.toml": config("policies"), f"policies/{old}.hcl": RULES})
    site.deploy(env=site.management)
    site.commit({"nomad-ci.toml": config("policies", more='namespace = "default"\n'), f"policies/{new}.hcl": RULES})
    run = site.deploy(env=site.management, code=1)
    assert run.outcomes == {f"policies/{new}.hcl": "failed", f"policies/{old}.hcl": "held"}
    assert all("needs Nomad 1.10.2" in run.problem(code)["message"] for code in ("old-nomad", "held"))
    assert site.get(f"acl/policy/{new}") is None
