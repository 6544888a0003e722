"""Adopting, updating, holding, repairing and owning resources, on a real agent."""

import json
from pathlib import Path

import pytest

from support.agent import eventually
from tests.helpers.jobspecs import env, periodic, service
from tests.helpers.resources import config, delete_host_volume, host_volume, host_volumes, mounting, pool, unique
from tests.helpers.servers import Proxy, serving

VOLUME, POOL = "volumes/data.hcl", "pools/pool.hcl"
ROLES = ("deploy", "deploy-host-volumes", "mount-host-volumes", "deploy-node-pools")


def deploy(site, *args, **options):
    return site.deploy(*args, env=site.token(*ROLES), **options)


def look(site, *args, **options):
    return site.ask(*args, env=site.token("plan", "plan-host-volumes", "plan-node-pools"), **options)


def test_an_edit_is_planned_and_made_in_place(any_site):
    site, name, space, policy = any_site, unique("pool"), unique("space"), unique("policy")
    files = {
        POOL: pool(name),
        "namespaces/a.hcl": f'name = "{space}"\n',
        f"policies/{policy}.hcl": 'node {\n  policy = "read"\n}\n',
    }
    base = site.commit(files | {"nomad-ci.toml": config("pools", "namespaces", "policies")}, lock=True)
    assert site.deploy(env=site.management).outcomes == dict.fromkeys(files, "deployed")
    site.agent.call("PUT", f"acl/policy/{policy}", site.get(f"acl/policy/{policy}") | {"Description": "by hand"})
    site.write(
        {POOL: pool(name, "two", 'meta {\napi_token = "s3cr3t-v4lue"\n}'), "namespaces/a.hcl": f'name="{space}" # same'}
    )
    site.replace(f"policies/{policy}.hcl", "read", "write").commit(lock=True)

    reader = site.token("plan", "plan-node-pools", "plan-namespaces")
    for plan in (site.plan(env=reader), site.plan("--base", base), site.ask("plan", "--offline", "--base", base)):
        assert list(plan.outcomes.values()) == ["in_place", "nothing", "in_place"]
        assert {field["name"]: (field["old"], field["new"]) for field in plan.resources[POOL]["fields"]} == {
            "description": ('"one"', '"two"'),
            "meta.api_token": (None, "(hidden)"),
            "meta.team": ('"a"', None),
        }
        assert '+  policy = "write"' in plan.resources[f"policies/{policy}.hcl"]["diffs"][0]["lines"]
    assert "takes a management token" in site.plan(env=reader).problem("not-checked")["message"]

    run = site.deploy(env=site.token("deploy", "deploy-node-pools", "plan-namespaces"), code=1)
    assert list(run.outcomes.values()) == ["failed", "unchanged", "deployed"]
    assert "takes a management token" in run.problem("forbidden")["message"]
    assert f"`nomad-ci deploy policies/{policy}.hcl`" in run.problem("forbidden")["hint"]
    assert site.get(f"node/pool/{name}")["Meta"] == {"api_token": "s3cr3t-v4lue"}
    assert "s3cr3t" not in str(site.ledger())
    assert site.deploy(env=site.management).outcomes == {f"policies/{policy}.hcl": "deployed"}
    live = site.get(f"acl/policy/{policy}")
    assert ("write" in live["Rules"], live["Description"]) == (True, "by hand")


def test_what_exists_is_adopted_as_it_is_and_drift_is_undone_only_on_request(site):
    name, volume = unique("pool"), unique("data")
    site.by_hand("volume", "create", "-", input=host_volume(volume).encode())
    site.agent.call("PUT", "node/pools", {"Name": name, "Description": "private words"})
    site.commit({"nomad-ci.toml": config("pools", "volumes"), POOL: pool(name), VOLUME: host_volume(volume)}, lock=True)
    before = (host_volumes(site, volume), site.get(f"node/pool/{name}"))
    plan = look(site, "plan")
    assert (plan.outcomes, "private" in plan.out) == ({POOL: "adopted", VOLUME: "adopted"}, False)
    run = deploy(site)
    assert run.outcomes == plan.outcomes
    assert "differs from its spec in `description`, `meta.team`" in run.problem("drift")["message"]
    assert (host_volumes(site, volume), site.get(f"node/pool/{name}")) == before
    assert deploy(site, "--strict", code=1).codes == ["strict"]

    status = look(site, "status", name, "--check", code=1).resources
    assert status[POOL]["drift"] == "differed from its spec when it was adopted: description, meta.team"
    assert status[POOL]["drifted"][0] == {"block": "", "name": "description", "git": '"one"', "live": "(hidden)"}
    assert deploy(site, POOL, "--repair").outcomes == {POOL: "deployed"}
    assert look(site, "status", "--strict").codes == []

    site.agent.call("PUT", "node/pools", {"Name": name, "Description": "one", "Meta": {"team": "b"}})
    site.commit({POOL: f"# a comment\n{pool(name)}"}, lock=True)
    assert deploy(site).outcomes == {POOL: "unchanged"}
    assert look(site, "status").resources[POOL]["drift"] == "was edited: meta.team"
    site.commit({POOL: pool(name, "two")}, lock=True)
    assert "overwrites what the cluster has for `meta.team`" in look(site, "plan").problem("drift")["message"]
    assert deploy(site).codes == ["drift"]
    # A token that cannot read it does not vouch for it.
    assert set(site.status("--strict", code=1).codes) == {"not-checked"}


def test_a_volume_is_never_replaced_or_made_again_unasked(site):
    name = unique("data")
    sizes = 'capacity_min = "1GiB"\ncapacity_max = "2GiB"\n'

    def web(edition):
        return {"web.nomad": service("web", group=mounting(name), task=env(EDITION=edition))}

    site.commit({"nomad-ci.toml": config("volumes"), VOLUME: host_volume(name), "other.nomad": periodic("other")})
    site.commit(web(1), lock=True)
    deploy(site)
    [first] = host_volumes(site, name)
    for edit, reason in ((sizes, "while it is in use"), ('node_pool = "other"\n', "cannot change `node_pool`")):
        site.commit({VOLUME: host_volume(name, edit)} | web(len(edit)), lock=True)
        assert look(site, "plan").outcomes == {VOLUME: "held", "web": "restarts"}
        run = deploy(site)
        assert run.outcomes == {VOLUME: "held", "web": "deployed"}
        assert reason in run.problem("held")["message"]

    site.agent.call("DELETE", "job/web", namespace=site.namespace)
    eventually(lambda: not host_volumes(site, name)[0].get("Allocations"), "the job to let go")
    site.commit({VOLUME: f'type = "host"\nname = "{name}"\n{sizes}'}, lock=True)
    assert deploy(site).outcomes == {VOLUME: "deployed"}
    [grown] = host_volumes(site, name)
    assert (grown["ID"], grown["RequestedCapacityMinBytes"]) == (first["ID"], 2**30)
    assert grown["RequestedCapabilities"] == first["RequestedCapabilities"]

    delete_host_volume(site, name)
    job = {"new.nomad": periodic("new", group=mounting(name)), "other.nomad": periodic("other", script="false")}
    site.commit({VOLUME: host_volume(name)} | job, lock=True)
    assert look(site, "status").resources[VOLUME]["health"] == "missing"
    assert deploy(site).outcomes == {VOLUME: "held", "new": "held", "other": "deployed"}
    assert (deploy(site, "new", code=1).outcomes, host_volumes(site, name)) == ({"new": "blocked"}, [])
    run = deploy(site, VOLUME, "--repair")
    assert (run.outcomes, run.codes) == ({VOLUME: "deployed"}, ["missing-volume"])
    assert deploy(site).outcomes == {"new": "deployed"}

    delete_host_volume(site, name)
    site.by_hand("volume", "create", "-detach", "-", input=host_volume(name).encode())
    assert look(site, "status").resources[VOLUME]["drift"] == "was replaced by another of its name"
    assert [deploy(site).codes, deploy(site).codes] == [["drift"], []]

    site.commit({VOLUME: None, "volumes/renamed.hcl": host_volume(f"{name}-2")}, lock=True)
    assert "without the data" in look(site, "plan").problem("missing-volume")["message"]


def test_pauses_and_saved_plans_hold_a_resource_and_the_jobs_that_need_it(site):
    name = unique("pool")
    files = {POOL: pool(name), "a.nomad": periodic("a", job=f'node_pool = "{name}"'), "b.nomad": periodic("b")}
    site.commit(files | {"nomad-ci.toml": config("pools")}, lock=True)
    site.operate("pause", name, "--reason", "not yet")
    assert look(site, "status").resources[POOL]["paused"]["reason"] == "not yet"
    assert deploy(site).outcomes == {POOL: "held", "a": "held", "b": "deployed"}
    site.operate("resume", POOL)

    saved = str(site.root.parent / "plan")
    look(site, "plan", "--out", saved)
    site.commit({POOL: pool(name, "two")}, lock=True)
    run = deploy(site, "--plan", saved, code=1)
    assert (run.outcomes, site.get(f"node/pool/{name}")) == ({POOL: "held", "a": "blocked"}, None)
    look(site, "plan", "--out", saved)
    assert deploy(site, "--plan", saved).outcomes == {POOL: "deployed", "a": "deployed"}

    site.commit({POOL: pool(name, "three")}, lock=True)
    look(site, "plan", "--out", saved)
    site.agent.call("PUT", "node/pools", {"Name": name, "Description": "by hand"})
    assert "edits in the cluster" in deploy(site, "--plan", saved, code=1).problem("not-reviewed")["message"]


def test_environments_share_a_pool_but_no_volume_and_projects_share_nothing(site):
    name, volume = unique("pool"), unique("data")
    files = {POOL: pool(name), VOLUME: host_volume(volume)}
    site.commit(files | {"nomad-ci.toml": config("pools", "volumes", more="[envs.a]\n[envs.b]\n")}, lock=True)
    deploy(site, "--env", "a")
    run = deploy(site, "--env", "b", code=1)
    assert (run.outcomes, run.codes) == ({POOL: "adopted", VOLUME: "failed"}, ["owned-elsewhere"])
    site.commit({POOL: pool(name, "two"), VOLUME: None}, lock=True)
    assert deploy(site, "--env", "b").outcomes == {POOL: "held"}
    assert deploy(site, "--env", "a").outcomes == {POOL: "deployed", VOLUME: "released"}
    assert deploy(site, "--env", "b", "--strict").outcomes == {POOL: "unchanged"}
    site.agent.call("PUT", "node/pools", {"Name": name})
    for run in (look(site, "status", "--env", "b"), deploy(site, "--env", "b", "--repair")):
        assert f"`nomad-ci deploy {POOL} --repair --env a`" in str(run.json["problems"])

    site.commit({"nomad-ci.toml": f'project = "{unique("other")}"\n{config("pools")}'}, lock=True)
    assert deploy(site, code=1).codes == ["owned-elsewhere"]
    assert deploy(site, "--adopt").outcomes == {POOL: "adopted"}


FAULTS = {
    "a mistyped key": (lambda name: {VOLUME: host_volume(name).replace("plugin_id", "plugin_di")}, "invalid-resource"),
    "a slip in the syntax": (lambda name: {VOLUME: host_volume(name, "parameters {")}, "invalid-resource"),
    "the wrong kind": (lambda name: {"pools/data.hcl": host_volume(name)}, "invalid-resource"),
    "a duplicate": (lambda name: {VOLUME: host_volume(name), "volumes/b": host_volume(name)}, "duplicate-resource"),
}


def with_two_jobs(name, files):
    jobs = {"db.nomad": periodic("db", group=mounting(name)), "web.nomad": periodic("web")}
    others = {"volumes/other.hcl": host_volume(f"{name}-other"), POOL: pool(name)}
    everything = {"nomad-ci.toml": config("volumes", "pools"), **jobs, **others, **files}
    return {path: text for path, text in everything.items() if text}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_spec_holds_up_only_what_needs_it(site, fault):
    name, (make, code) = unique("data"), FAULTS[fault]
    site.commit(with_two_jobs(name, make(name)))
    good = dict.fromkeys(("web", POOL, "volumes/other.hcl"), "deployed")
    assert look(site, "plan", code=2).outcomes.items() >= {"db": "held", "web": "future_runs"}.items()
    run = deploy(site, code=2)
    assert run.outcomes == good | {"db": "blocked"} | dict.fromkeys(make(name), "failed")
    assert (run.problem(code)["path"] in make(name), host_volumes(site, name)) == (True, [])


def test_a_spec_that_breaks_is_not_taken_for_removed(site):
    name = unique("data")
    site.commit({"nomad-ci.toml": config("volumes"), VOLUME: host_volume(name)})
    deploy(site)
    site.commit({VOLUME: "???", "db.nomad": periodic("db", group=mounting(name))})
    assert deploy(site, code=2).outcomes == {VOLUME: "failed", "db": "blocked"}
    for files in ({VOLUME: Path("../nowhere")}, {VOLUME: None, "volumes/moved.hcl": "???"}):
        site.commit(files)
        assert "released" not in deploy(site, code=2).outcomes.values()


def test_a_first_deploy_applies_what_changed_since_its_base_and_makes_nothing(site):
    name = unique("data")
    site.agent.call("PUT", "node/pools", {"Name": name, "Description": "one", "Meta": {"team": "a"}})
    base = site.commit({"nomad-ci.toml": config("pools", "volumes"), POOL: pool(name), VOLUME: host_volume(name)})
    site.commit({POOL: pool(name, "two")}, lock=True)
    assert look(site, "plan", "--base", base).outcomes == {POOL: "in_place", VOLUME: "held"}
    assert deploy(site, "--base", base).outcomes == {POOL: "deployed", VOLUME: "held"}
    assert (deploy(site).outcomes, host_volumes(site, name)) == ({VOLUME: "held"}, [])
    assert deploy(site, "--repair", "--strict").outcomes == {VOLUME: "deployed"}


def test_taking_a_key_out_brings_its_default_back(site):
    name = unique("pool")
    site.commit({"nomad-ci.toml": config("pools"), POOL: pool(name, more='node_identity_ttl = "1h"')})
    deploy(site)
    site.commit({POOL: pool(name, more="")})
    assert deploy(site).outcomes == {POOL: "deployed"}
    assert site.get(f"node/pool/{name}")["NodeIdentityTTL"] == 24 * 3600 * 10**9


def test_a_token_without_the_right_fails_that_resource_alone(site):
    name = unique("data")
    site.commit(with_two_jobs(name, {VOLUME: host_volume(name), "volumes/other.hcl": None}), lock=True)
    assert "host-volume-read" in site.plan().problem("not-checked")["message"]
    for further, lacking in (((), "host-volume-read"), (("plan-host-volumes",), "host-volume-create")):
        run = site.deploy(env=site.token("deploy", "deploy-node-pools", *further), code=1)
        assert (run.outcomes[VOLUME], run.outcomes["db"]) == ("failed", "blocked")
        assert lacking in run.problem("forbidden")["message"]
    assert (site.versions(), site.get(f"node/pool/{name}")["Name"]) == ({"web": 0}, name)
    assert deploy(site).outcomes == {VOLUME: "deployed", "db": "deployed"}


@pytest.mark.parametrize("any_site", ["oldest_agent"], indirect=True)
def test_a_cluster_that_is_too_old_for_host_volumes(any_site):
    site, name = any_site, unique("data")
    jobs = with_two_jobs(name, {VOLUME: host_volume(name), "volumes/other.hcl": None})
    site.commit(jobs | {"db.nomad": periodic("db", group=f'volume "v" {{\ntype = "host"\nsource = "{name}"\n}}')})
    assert "need Nomad 1.10" in site.plan(env=site.management, code=1).problem("old-nomad")["message"]
    run = site.deploy(env=site.management, code=1)
    assert run.outcomes == {VOLUME: "failed", "db": "blocked", "web": "deployed", POOL: "deployed"}


def test_a_registered_volume_keeps_its_capacity(site, tmp_path):
    name = unique("data")
    spec = f'type = "host"\nname = "{name}"\nnode_id = "{site.node_id()}"\nhost_path = "{tmp_path}"\n'
    site.commit({"nomad-ci.toml": config("volumes"), VOLUME: f'{spec}capacity = "1GiB"\n'})
    site.deploy(env=site.management)
    site.commit({VOLUME: f'{spec}parameters {{ tier = "fast" }}\n'})
    assert site.deploy(env=site.management).outcomes == {VOLUME: "deployed"}
    assert host_volumes(site, name)[0]["CapacityBytes"] == 2**30


def test_a_namespace_of_a_newer_nomad(site):
    """The proxy stores the namespace, since no agent that we can run has Enterprise's keys or those of 2.0.3."""
    name, path = site.namespace, "namespaces/a.hcl"
    stored = site.get(f"namespace/{name}")
    stored |= {"NodePoolConfiguration": {"Default": "default", "Allowed": None, "Newer": 1}, "Newest": ["a"]}

    def keep(request, forward):
        if request.path.startswith("/v1/namespace?"):
            indexes = {"CreateIndex": stored["CreateIndex"]}
            stored.clear()
            stored.update(json.loads(request.body) | indexes)
        elif not request.path.startswith(f"/v1/namespace/{name}"):
            return forward()
        return 200, {"X-Nomad-Index": "1"}, stored

    def ship(more):
        site.commit({"nomad-ci.toml": config("namespaces"), path: f'name = "{name}"\n{more}'})
        return site.deploy(env=site.management | {"NOMAD_ADDR": address}).outcomes[path]

    with serving(Proxy(site.agent.address, keep)) as address:
        assert ship("") == "adopted"
        assert ship("node_pool_config {\nallowed = []\n}\n") == "deployed"
        assert (stored["NodePoolConfiguration"], stored["Newest"]) == ({"Allowed": [], "Newer": 1}, ["a"])
        assert ship('required_extra_claims {\na = "${job.id}"\n}\noptional_extra_claims {\nb = "c"\n}\n') == "deployed"
    assert (stored["RequiredExtraClaims"], stored["OptionalExtraClaims"]) == ({"a": "${job.id}"}, {"b": "c"})
    assert "Allowed" not in stored["NodePoolConfiguration"]


def test_each_environment_is_planned_by_itself(site):
    """`a` takes a namespace that its token cannot see to be new. `b` has a job there, which is not new."""
    blind, space = site.token("plan"), site.add_namespace()
    envs = f'[envs.a]\n[envs.b]\nnamespace = "{space}"\n[jobs."web.nomad"]\nenvs = ["b"]\n'
    files = {"nomad-ci.toml": config("namespaces", more=f'envs = ["a"]\n{envs}'), "web.nomad": periodic("web")}
    site.commit(files | {"namespaces/a.hcl": f'name = "{space}"\n'}, lock=True)
    site.deploy("--env", "b")
    site.commit({"web.nomad": periodic("web", script="false")}, lock=True)
    alone, both = site.plan("--env", "b", env=blind, code=1), site.plan(env=blind, code=1)
    assert both.problem("forbidden") == alone.problem("forbidden")
