"""A job, its namespace, its volume and its policy, as one change."""

from pathlib import Path

from support.agent import eventually, running_agent
from tests.helpers.jobspecs import periodic, service, template
from tests.helpers.resources import config, host_volume, host_volumes, mounting, unique
from tests.helpers.servers import Proxy, is_write, serving
from tests.helpers.site import Site


def writes_of(site, *args):
    proxy = Proxy(site.agent.address)
    with serving(proxy) as address:
        run = site.deploy(*args, env=site.management | {"NOMAD_ADDR": address})
    paths = [request.path.partition("?")[0] for request in proxy.requests if is_write(request)]
    return run, [path for path in paths if not path.endswith("/lease")]


def test_one_merge_brings_all_up_and_deleting_all_leaves_the_data(site):
    space, volume, policy = unique("db"), unique("data"), unique("db")
    base = site.commit({"other.nomad": periodic("other")})
    site.deploy()
    # Only the policy lets the task read this variable, and the task does not start until it has.
    site.agent.call("PUT", "var/shared/db", {"Items": {"user": "app"}}, namespace=space)
    task = template('"{{ with nomadVar \\"shared/db\\" }}{{ .user }}{{ end }}"')
    rules = f'namespace "{space}" {{\n  variables {{\n    path "shared/*" {{ capabilities = ["read"] }}\n  }}\n}}\n'
    binding = f'[resources."policies/{policy}.hcl"]\njob = "db"\nnamespace = "{space}"\n'
    files = {
        "namespaces/db.hcl": f'name = "{space}"\ndescription = "Databases"\n',
        "volumes/data.hcl": host_volume(volume, f'namespace = "{space}"\n'),
        f"policies/{policy}.hcl": rules,
        "db.nomad": service("db", job=f'namespace = "{space}"', group=mounting(volume), task=task),
    }
    site.commit(files | {"nomad-ci.toml": config("namespaces", "volumes", "policies", more=binding)}, lock=True)
    created = dict.fromkeys(list(files)[:3], "creates") | {"db": "starts"}

    # The token of a pull request has no rights in the new namespace, so it cannot see that the variable is there.
    plan = site.plan("--base", base)
    assert (plan.outcomes, set(plan.codes)) == (created, {"not-checked", "missing-variable"})
    assert "takes it and the job to be new" in str(plan.json["problems"])
    assert plan.resources["volumes/data.hcl"]["effect"]["summary"] == "is created, or adopted if it exists"
    assert site.ask("plan", "--offline", "--base", base).outcomes == created
    plan = site.run("plan", "--base", base, "--format", "markdown", env=site.management).out
    assert f"has yet to make its namespace `{space}` and host volume `{volume}`" in plan
    assert "shared/db` does not" not in plan
    assert "### Nomad plan: 1 job to start; 3 resources to create" in plan
    rows = [line.split("`")[1] for line in plan.splitlines() if line.startswith("| `")]
    assert (rows[0], rows[-1]) == (f"namespace {space}", f"{space}/db")

    refused = site.deploy(code=1)
    assert (refused.outcomes["namespaces/db.hcl"], refused.codes.count("forbidden")) == ("failed", 2)
    assert list(refused.outcomes.values()).count("blocked") == 2

    site.namespaces.append(space)
    assert set(site.deploy(env=site.management).outcomes.values()) == {"deployed"}
    [live] = host_volumes(site, volume, space)
    assert (live["State"], len(live["Allocations"])) == ("ready", 1)
    assert site.get(f"acl/policy/{policy}")["JobACL"] == {"Namespace": space, "JobID": "db", "Group": "", "Task": ""}
    data = Path(live["HostPath"], "table")
    data.write_text("rows")

    run, writes = writes_of(site)
    assert (run.outcomes, run.codes, writes) == ({}, [], [])
    status = site.ask("status", "--strict", env=site.management)
    assert [row["health"] for row in status.resources.values()] == ["ready"] * 3
    # The everyday token cannot read the policy, and needs to no more.
    site.commit({"other.nomad": periodic("other", script="false")}, lock=True)
    assert site.deploy().outcomes == {"other": "deployed"}

    site.commit(dict.fromkeys(files) | {"nomad-ci.toml": ""}, lock=True)
    left = dict.fromkeys(list(files)[:3], "released")
    assert site.plan().outcomes == left | {"db": "stops"}
    run, writes = writes_of(site)
    assert run.outcomes == left | {"db": "stopped"}
    assert [path for path in writes if not path.startswith("/v1/var/nomad-ci/")] == ["/v1/job/db"]
    eventually(lambda: not host_volumes(site, volume, space)[0].get("Allocations"), "the job to let go")
    assert data.read_text() == "rows"
    assert site.get(f"namespace/{space}") and site.get(f"acl/policy/{policy}")
    assert site.get("vars", namespace=space, prefix="nomad-ci/") == []
    assert site.deploy().outcomes == {}


def test_a_plan_has_no_false_error_about_a_new_volume_or_pool(site):
    volume, pool = unique("data"), unique("pool")
    site.ship({"web.nomad": service("web")})
    site.commit(
        {
            "nomad-ci.toml": config("volumes", "pools"),
            "volumes/data.hcl": host_volume(volume),
            "pools/new.hcl": f'node_pool "{pool}" {{}}\n',
            "web.nomad": service("web", group=mounting(volume)),
            "pooled.nomad": periodic("pooled", job=f'node_pool = "{pool}"'),
        },
        lock=True,
    )
    plan = site.plan(env=site.token("plan", "plan-host-volumes", "plan-node-pools"))
    assert plan.outcomes == {
        "web": "restarts",
        "pooled": "future_runs",
        "volumes/data.hcl": "creates",
        "pools/new.hcl": "creates",
    }
    said = {(problem["job"].rpartition("/")[2], problem["code"]) for problem in plan.json["problems"]}
    assert said == {("web", "not-checked"), ("pooled", "not-checked"), ("pooled", "placement")}
    token = site.token("deploy", "deploy-host-volumes", "mount-host-volumes", "deploy-node-pools")
    assert set(site.deploy(env=token).outcomes.values()) == {"deployed"}


def test_a_plan_has_no_false_error_about_what_an_edit_allows(site):
    space, volume = unique("space"), unique("data")
    site.namespaces.append(space)
    namespace = f'name = "{space}"\ncapabilities {{\n  enabled_task_drivers = ["docker"]\n}}\n'
    for_readers = host_volume(volume).replace("single-node-writer", "single-node-reader-only")
    site.commit({"nomad-ci.toml": config("namespaces", "volumes"), "namespaces/a": namespace, "volumes/a": for_readers})
    site.deploy(env=site.management)
    jobs = {"a.nomad": periodic("a", job=f'namespace = "{space}"'), "b.nomad": service("b", group=mounting(volume))}
    site.replace("namespaces/a", "docker", "raw_exec").commit(jobs | {"volumes/a": host_volume(volume)}, lock=True)
    plan = site.plan(env=site.management)
    assert [(problem["code"], problem["severity"]) for problem in plan.json["problems"]] == [
        ("nomad-refused", "warning")
    ]
    assert set(site.deploy(env=site.management).outcomes.values()) == {"deployed"}


def test_a_cluster_without_acls(tmp_path, nomad):
    with running_agent(nomad) as agent, Site.open(tmp_path, agent) as site:
        site.commit({"nomad-ci.toml": config("namespaces"), "namespaces/a": 'name = "a"'}, lock=True)
        assert site.plan().codes == []
        site.commit({"nomad-ci.toml": config("namespaces", "policies"), "policies/a": 'node { policy = "read" }'})
        run = site.deploy(code=1)
    assert run.outcomes == {"namespaces/a": "deployed", "policies/a": "failed"}
    assert "ACLs turned off" in run.problem("nomad-refused")["message"]
