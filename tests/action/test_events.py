import re

import pytest
import yaml

from support.agent import free_ports, running_agent
from tests.action.conftest import FILES, Workflows
from tests.helpers.jobspecs import env, periodic, reading
from tests.helpers.repository import PROJECT
from tests.helpers.resources import config, pool
from tests.helpers.site import Site

EDIT = {"web.yml": "workers: 8\n"}


@pytest.mark.parametrize("checkout", ["merge", "head", "head without a merge commit"])
def test_a_pull_request_shows_only_its_own_change(workflows, checkout):
    site = workflows.site
    workflows.on_branch(EDIT)
    site.commit({"api.nomad": periodic("api", task=env(A=1))})
    site.deploy()
    name, merge, payload = workflows.on_branch({"README.md": "x"}, lock=False)
    head = payload["pull_request"]["head"]["sha"]
    payload["pull_request"]["base"]["sha"] = site.git("rev-parse", "main") if "without" in checkout else "1" * 40
    step = workflows.run(
        (name, head if "without" in checkout else merge, payload), checkout=None if checkout == "merge" else head
    )
    assert step.outputs["jobs"] == '["web"]'


@pytest.mark.parametrize("who", ["fork", "deleted fork", "dependabot"])
def test_untrusted_pull_requests_get_the_offline_plan_in_the_summary(workflows, github, who):
    name, commit, payload = workflows.on_branch(EDIT)
    if who != "dependabot":
        payload["pull_request"]["head"]["repo"] = {"full_name": "other/infra"} if who == "fork" else None
    step = workflows.run((name, commit, payload), env={"GITHUB_ACTOR": f"{who}[bot]"}, auth_method="github")
    assert "Offline plan" in step.summary
    assert "+workers: 8" in step.summary
    assert github.requests == []


def test_an_unreachable_cluster_fails_the_plan_but_still_shows_the_diff(workflows, github):
    workflows.run(workflows.on_branch(EDIT), env={"NOMAD_ADDR": f"http://127.0.0.1:{free_ports(1)[0]}"}, code=1)
    assert "Cannot reach Nomad" in github.ours[0]
    assert "+workers: 8" in github.ours[0]


def test_problems_are_annotations_on_their_lines(workflows):
    step = workflows.run(
        workflows.on_branch({"a,b:c.nomad": reading('file("100%\\n::error::x")', name="new")}, lock=False), code=2
    )
    [annotation] = [line for line in step.out.splitlines() if line.lstrip().startswith("::")]
    assert annotation.startswith(
        "::error file=a%2Cb%3Ac.nomad,line=16,title=nomad-ci%3A missing-file::the job reads `100%25\\n::error::x`"
    )


def test_require_fresh_lock_blames_only_the_pull_request_that_caused_it(workflows):
    workflows.site.commit({"api.nomad": periodic("api", task=env(A=1))})
    assert workflows.run(
        workflows.on_branch({"README.md": "x"}, lock=False), require_fresh_lock="true"
    ).report.codes == ["stale-lock"]
    event = workflows.on_branch(EDIT, lock=False)
    assert workflows.run(event).outputs["jobs"] == '["web"]'
    assert workflows.run(event, require_fresh_lock="true", code=1).report.codes == ["stale-lock"]


def test_a_lock_can_be_stale_for_a_resource_alone(fresh):
    offline = {"NOMAD_ADDR": ""}
    fresh.site.commit({"nomad-ci.toml": config("pools"), "pools/a.hcl": pool("a")}, lock=True)
    event = fresh.on_branch({"pools/a.hcl": pool("a", "two")}, lock=False)
    assert fresh.run(event, command="lock", env=offline).outputs["changed"] == "true"
    fresh.site.commit({"api.nomad": periodic("api", task=env(A=1))}, lock=False)
    event = fresh.on_branch({"pools/a.hcl": pool("a", "three")}, lock=False)
    assert "stale-lock" in fresh.run(event, require_fresh_lock="true", env=offline, code=1).report.codes


def test_a_merge_group_plans_without_a_comment(workflows, github):
    base = workflows.site.git("rev-parse", "HEAD")
    step = workflows.run(("merge_group", workflows.site.commit(EDIT), {"merge_group": {"base_sha": base}}))
    assert (step.report.effects, github.requests) == ({"web": "future_runs"}, [])


@pytest.mark.parametrize("before", ["0" * 40, "1" * 40], ids=["all zero", "vanished"])
def test_a_push_without_a_usable_before(fresh, before):
    assert fresh.run(fresh.push(before)).report.results == {"api": "deployed", "web": "deployed"}


def test_the_first_push_adopts_from_before(fresh):
    before = fresh.site.git("rev-parse", "HEAD")
    fresh.site.commit({"new.nomad": periodic("new")})
    step = fresh.run(fresh.push(before))
    assert (step.report.results, step.outputs["jobs"]) == (
        {"api": "adopted", "web": "adopted", "new": "deployed"},
        '["new"]',
    )


def test_other_branches_deploy_only_when_told_to(fresh):
    event = fresh.push("0" * 40, ref="refs/heads/topic")
    assert fresh.run(event).outputs["changed"] == "false"
    assert "NOMAD_ADDR" in fresh.run(event, command="deploy", env={"NOMAD_ADDR": ""}, code=2).err
    assert fresh.site.versions() == {}
    assert fresh.run(event, command="deploy").outputs["changed"] == "true"


def test_a_rerun_retries(workflows, tmp_path):
    site = workflows.site
    site.commit({"setup.nomad": site.counted("setup", f"test -e {tmp_path}/fixed")})
    event = workflows.push("0" * 40)
    workflows.run(event, code=1)
    (tmp_path / "fixed").touch()
    assert workflows.run(event).report.results == {"setup": "held"}
    assert workflows.run(event, env={"GITHUB_RUN_ATTEMPT": "2"}).report.results == {"setup": "deployed"}


def test_a_schedule_checks_for_drift(workflows):
    event = ("schedule", workflows.site.git("rev-parse", "HEAD"), {})
    assert workflows.run(event).outputs["changed"] == "false"
    workflows.site.by_hand("job", "stop", "-detach", "api")
    assert workflows.run(event, code=1).outputs["jobs"] == '["api"]'


def test_a_dispatch_runs_the_command(workflows):
    site = workflows.site
    commit = site.commit(
        {"api.nomad": periodic("api", top='variable "tag" {}', task=env(TAG="var.tag")), "web.nomad": None}
    )
    event = ("workflow_dispatch", commit, {})
    assert "`command`" in workflows.run(event, code=2).err
    assert "true or false" in workflows.run(event, command="deploy", force="yes", code=2).err
    step = workflows.run(
        event,
        command="deploy",
        jobs="api",
        vars="\napi:tag=$(id) 'x'\n",
        max_parallel="1",
        working_directory="../work",
        vars_only="false",
    )
    assert step.report.results == {"api": "deployed"}
    assert site.job("api")["TaskGroups"][0]["Tasks"][0]["Env"] == {"TAG": "$(id) 'x'"}
    assert workflows.run(event, command="promote", jobs="api").report.results == {"api": "unchanged"}
    assert list(workflows.run(event, command="validate").report.jobs) == ["api"]


def test_diff_feeds_a_matrix_without_a_cluster(workflows):
    assert workflows.run(workflows.on_branch(EDIT), command="diff", env={"NOMAD_ADDR": ""}).outputs["jobs"] == '["web"]'


def test_pull_request_target_is_refused(workflows, github):
    _, commit, payload = workflows.on_branch(EDIT)
    assert "refused" in workflows.run(("pull_request_target", commit, payload), command="plan", code=2).err
    assert github.requests == []


def test_nothing_changes_the_cluster_from_unmerged_code(workflows):
    site, token = workflows.site, workflows.site.token("deploy")
    main = site.git("rev-parse", "main")
    _, merge, payload = workflows.on_branch(EDIT)
    payload |= {"repository": {"default_branch": "main"}}
    before = site.ledger()

    def refusal(name, commit=merge, command="deploy", **fields):
        event = (name, commit, payload | fields)
        return workflows.run(event, env=token, command=command, jobs="web", reason="why", code=2).report.codes

    for command in ("deploy", "promote", "rollback", "reject", "pause", "resume"):
        assert refusal("pull_request", command=command) == ["usage"]
    for name in ("pull_request_review", "pull_request_review_comment", "merge_group", "issue_comment"):
        assert refusal(name) == ["usage"]
    assert refusal("pull_request", main) == ["usage"]
    assert refusal("workflow_run", workflow_run={"event": "pull_request"}) == ["usage"]
    assert refusal("push", ref="refs/heads/gh-readonly-queue/main/pr-1") == ["usage"]
    assert (site.versions(), site.ledger()) == ({"api": 0, "web": 0}, before)

    merged = workflows.merge(1)[1]
    site.commit({"README.md": "main has moved on"})
    assert workflows.run(("issue_comment", merged, payload), command="deploy").report.results == {"web": "deployed"}


def test_a_pull_request_without_a_token_gets_the_offline_plan(workflows, github):
    event = workflows.on_branch(EDIT)
    assert workflows.run(event, env={"NOMAD_TOKEN": ""}).report.codes == []
    assert all(words in github.ours[0] for words in ("+workers: 8", "Offline plan", "planning token"))
    expired = {"NOMAD_TOKEN": "00000000-0000-0000-0000-000000000001"}
    assert workflows.run(event, env=expired, code=1).report.codes == ["forbidden"]
    report = workflows.run(workflows.merge(1), require_reviewed_plan="true").report
    assert (report.results, report.codes) == ({"web": "deployed"}, [])


def test_a_cluster_without_acls_needs_no_token(nomad, github, tmp_path):
    with running_agent(nomad, acls=False) as agent, Site.open(tmp_path, agent) as site:
        site.ship(FILES | {"nomad-ci.toml": f'project = "{site.project}"\n'})
        workflows = Workflows(site, github, tmp_path)
        step = workflows.run(workflows.on_branch(EDIT), env={"NOMAD_TOKEN": ""})
        assert (step.report.effects, "Offline" in step.summary) == ({"web": "future_runs"}, False)


def test_a_file_that_cannot_be_written_fails_like_anything_else(workflows, github, tmp_path):
    event = workflows.on_branch(EDIT)
    workflows.run(event)
    step = workflows.run(event, out=str(tmp_path), code=1)
    assert (step.report.codes, step.outputs["changed"]) == (["io"], "false")
    assert all("Is a directory" in text for text in (step.summary, github.ours[0]))


def test_every_input_is_handed_over_and_none_is_put_in_a_script():
    action = yaml.safe_load((PROJECT / "action.yml").read_text())
    steps = action["runs"]["steps"]
    expected = {
        f"INPUT_{name.upper().replace('-', '_')}": f"${{{{ inputs.{name} }}}}"
        for name in action["inputs"]
        if not name.startswith("nomad-")
    }
    assert expected.items() <= steps[-1]["env"].items()
    assert not any("${{" in step.get("run", "") for step in steps)
    assert all(re.search(r"@[0-9a-f]{40}$", step["uses"]) for step in steps if "uses" in step)


def test_instances_of_a_template_go_through_each_mode(fresh, github):
    config = f'project = "{fresh.site.project}"\n[jobs."site.tftpl"]\ntemplate = "terraform"\nvar_files = ["v.hcl"]\n'
    config += "".join(f'instances.{name}.vars.name = "{name}"\n' for name in ("blog", "shop"))
    files = {"site.tftpl": periodic("${name}", task=env(A='"${text}"')), "v.hcl": 'text = trimspace(file("a.txt"))'}
    fresh.site.commit(files | {"a.txt": "one\n", "nomad-ci.toml": config}, lock=True)
    fresh.site.deploy()
    event = fresh.on_branch({"a.txt": "two\n"})
    assert {"blog", "shop"} <= set(fresh.run(event, command="validate").report.jobs)
    assert fresh.run(event, command="diff").outputs["jobs"] == '["blog", "shop"]'
    fresh.run(event)
    assert github.ours[0].count('! env.A: "one" → "two"') == 2
    push = fresh.merge(1)
    assert fresh.run(push).report.results == {"blog": "deployed", "shop": "deployed"}
    assert fresh.run(push, command="status").outputs["changed"] == "false"
    assert fresh.run(push, command="rollback", jobs="site.tftpl").report.results == dict.fromkeys(
        ("blog", "shop"), "deployed"
    )
