"""Plans that were clean, or named the wrong cause, for a merge that then went wrong."""

import pytest

from tests.helpers.jobspecs import env, jobspec, periodic, service
from tests.helpers.resources import config, host_volume, mounting, unique
from tests.helpers.tags import codes

SINGLE = "single-node-single-writer"


def test_a_constraint_that_stops_a_system_job_everywhere(site):
    site.ship({"agent.nomad": jobspec("agent", job='type = "system"')})
    mistyped = 'constraint {\nattribute = "${attr.kernel.name}"\nvalue = "linx"\n}'
    site.commit({"agent.nomad": jobspec("agent", job=f'type = "system"\n{mistyped}')})
    assert "linx` rules out 1 node" in site.plan().problem("placement")["message"]


def test_a_system_job_for_a_datacenter_or_pool_without_nodes(any_site):
    any_site.agent.call("PUT", "node/pools", {"Name": "no-nodes"})
    any_site.ship({"running.nomad": jobspec("running", job='type = "system"')})
    any_site.commit(
        {
            "running.nomad": jobspec("running", job='type = "system"\ndatacenters = ["dc11"]'),
            "new.nomad": jobspec("new", job='type = "system"\nnode_pool = "no-nodes"'),
            "once.nomad": jobspec("once", job='type = "sysbatch"\ndatacenters = ["dc11"]'),
            "sound.nomad": jobspec("sound", job='type = "system"'),
            "later.nomad": periodic("later", kind="sysbatch"),
        }
    )
    jobs = any_site.plan().jobs
    is_unplaced = {name: "no node is ready in its" in job["effect"]["summary"] for name, job in jobs.items()}
    assert is_unplaced == {"running": True, "new": True, "once": True, "sound": False, "later": False}


def test_a_system_job_with_a_count_of_0_is_said_to_stop_only_where_it_does(any_site):
    any_site.ship({"agent.nomad": jobspec("agent", job='type = "system"')})
    any_site.commit({"agent.nomad": jobspec("agent", job='type = "system"', group="count = 0")})
    warnings = codes(any_site.plan())
    any_site.deploy()
    assert warnings == ([] if any_site.running("agent") else ["stop"])


def test_a_canary_that_needs_a_volume_with_one_writer(site):
    name = unique("data")
    volume, group = (text.replace("single-node-writer", SINGLE) for text in (host_volume(name), mounting(name)))
    files = {"volumes/data.hcl": volume, "nomad-ci.toml": config("volumes")}
    site.ship(files | {"db.nomad": service("db", group=group)}, env=site.management)
    site.commit({"db.nomad": service("db", group=group, update="canary = 1", task=env(NEW=1))})
    run = site.plan(env=site.management)
    assert (codes(run), "takes one writer" in run.problem("placement")["message"]) == (["placement"], True)


def test_a_new_volume_that_does_not_offer_the_jobs_access_mode(site):
    name = unique("data")
    files = {"volumes/data.hcl": host_volume(name), "nomad-ci.toml": config("volumes")}
    site.commit(files | {"db.nomad": service("db", group=mounting(name).replace("single-node-writer", SINGLE))})
    problem = site.plan(env=site.management, code=2).problem("resource-mismatch")
    assert SINGLE in site.read("db.nomad").splitlines()[problem["line"] - 1]
    assert site.ask("validate", code=2).problem("resource-mismatch")["line"] == problem["line"]

    site.commit({"nomad-ci.toml": '[defaults]\nignore = ["resource-mismatch"]\ntimeout = "2s"\n' + config("volumes")})
    assert site.deploy(env=site.management, code=1).results == {"db": "timed_out"}


def test_a_namespace_that_bans_its_jobs_driver(site):
    name = unique("space")
    spec = f'name = "{name}"\ncapabilities {{\ndisabled_task_drivers = ["raw_exec"]\n}}'
    files = {"namespaces/a.hcl": spec, "nomad-ci.toml": config("namespaces")}
    site.commit(files | {"web.nomad": periodic("web", job=f'namespace = "{name}"')})
    assert "does not allow the driver `raw_exec`" in site.plan(code=2).problem("resource-mismatch")["message"]


@pytest.mark.parametrize(
    ("rule", "line", "words"),
    [
        ('capabilities = ["read-jobs"]', 2, "Did you mean `read-job`?"),
        ('policy = "readonly"', 2, "Use one of"),
        ('variables {\npath "/shared/*" {\ncapabilities = ["read"]\n}\n}', 3, "Write `shared/*`."),
        ('variables {\npath "shared/*" {\ncapabilities = ["delete"]\n}\n}', 4, "destroy"),
    ],
)
def test_rules_of_a_policy_that_nomad_refuses(site, rule, line, words):
    rules = f'namespace "default" {{\n{rule}\n}}'
    site.write({"policies/a.hcl": rules, "nomad-ci.toml": config("policies")})
    problem = site.ask("lock", code=2).problem("invalid-resource")
    assert (problem["line"], words in problem["hint"]) == (line, True)
    assert site.execute("nomad", "acl", "policy", "apply", "a", "policies/a.hcl", env=site.management).code == 1


def test_a_capability_that_only_a_newer_nomad_could_have(site):
    rules = 'namespace "default" {\ncapabilities = ["teleport"]\n}'
    site.commit({f"policies/{unique('a')}.hcl": rules, "nomad-ci.toml": config("policies")})
    assert site.plan(env=site.management).problem("invalid-resource")["severity"] == "warning"


def test_a_branch_that_is_behind_its_base(repo):
    repo.commit({"web.nomad": periodic("web")}, lock=True)
    repo.git("branch", "topic")
    repo.commit({"api.nomad": periodic("api")}, lock=True)
    assert "behind" not in repo.ask("plan", "--offline", "--base", "topic").codes
    repo.git("switch", "-q", "topic")
    assert "behind `main`" in repo.ask("plan", "--offline", "--base", "main").problem("behind")["message"]


def test_a_renamed_group_is_a_restart_with_its_outage(site):
    site.ship({"web.nomad": service("web")})
    effect = site.replace("web.nomad", 'group "g"', 'group "h"').plan().jobs["web"]["effect"]
    assert (effect["kind"], effect["summary"].endswith("it will be down")) == ("restarts", True)


def test_a_bare_name_that_the_jobspec_declares(repo):
    repo.write({"web.nomad": service("web", top='variable "stage" {}', job='datacenters = ["${stage}"]')})
    problem = repo.ask("lock", code=2).problem("templated")
    assert problem["hint"].startswith("Did you mean `${var.stage}`?")
    assert "Terraform" not in problem["message"]


def test_a_periodic_jobs_next_launch(site):
    site.commit({"cron.nomad": periodic("cron")})
    assert site.plan().jobs["cron"]["effect"]["summary"].endswith("-01-01T00:00:00Z")


def test_a_first_deploy_of_a_job_that_already_runs_as_head_has_it(site):
    base = site.commit({"web.nomad": periodic("web")}, lock=True)
    site.commit({"web.nomad": periodic("web", memory=11)}, lock=True)
    site.run_by_hand(site.read("web.nomad"))
    assert site.plan("--base", base).codes == site.deploy("--base", base).codes == []
    assert site.status("--strict").codes == []
