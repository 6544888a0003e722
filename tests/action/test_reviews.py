"""A merge is held against the plans on its pull requests, and the commands for a bad day run through the Action."""

import base64
import re
import zlib

import pytest

from tests.helpers.github import error
from tests.helpers.jobspecs import env, periodic, template
from tests.helpers.tags import cron, live

REQUIRED = {"require_reviewed_plan": "true"}
HOTFIXED = periodic("web", task=template('"workers: 4\\n"') + env(HOTFIX=1))


def reviewed(workflows, number, files, **options):
    workflows.run(workflows.on_branch(files, number=number), **options)
    return workflows.merge(number)


def by_hand(workflows, command, **inputs):
    return workflows.run(("workflow_dispatch", workflows.site.git("rev-parse", "main"), {}), command=command, **inputs)


@pytest.mark.parametrize("plan_env", [{}, {"NOMAD_ADDR": ""}], ids=["online", "offline"])
def test_a_deploy_that_makes_up_for_skipped_runs_counts_every_plan(fresh, plan_env):
    workflows = fresh
    by_hand(workflows, "deploy")
    reviewed(workflows, 1, {"web.yml": "workers: 5\n", "api.nomad": None, "new.nomad": periodic("new")}, env=plan_env)
    reviewed(workflows, 2, {"web.yml": "workers: 6\n"}, env=plan_env)
    push = reviewed(workflows, 3, {"new.nomad": periodic("new", task=env(A=1))}, env=plan_env)
    report = workflows.run(push, **REQUIRED).report
    assert (report.results, report.codes) == ({"web": "deployed", "new": "deployed", "api": "stopped"}, [])


def test_the_receipt_names_what_differs_from_the_plan(workflows, github):
    push = reviewed(workflows, 1, {"web.yml": "workers: 5\n"})
    workflows.site.run_by_hand(HOTFIXED)
    report = workflows.run(push).report
    assert (report.results, report.problem("not-reviewed")["severity"]) == ({"web": "deployed"}, "warning")
    assert "edited in the cluster since the plan" in github.ours[0]
    assert "HOTFIX" in github.ours[0]


def test_a_hotfix_since_the_plan_holds_that_job_until_someone_releases_it(workflows):
    site = workflows.site
    push = reviewed(workflows, 1, {"web.yml": "workers: 5\n", "new.nomad": periodic("new")})
    site.run_by_hand(HOTFIXED)
    report = workflows.run(push, code=1, **REQUIRED).report
    assert report.results == {"web": "held", "new": "deployed"}
    assert "`nomad-ci deploy web`" in report.problem("not-reviewed")["hint"]
    assert by_hand(workflows, "deploy", jobs="web").report.results == {"web": "deployed"}


def test_a_plan_that_is_missing_unreadable_or_someone_elses_holds_the_change(workflows, github):
    push = reviewed(workflows, 1, {"web.yml": "workers: 5\n"})
    [genuine] = github.ours

    def is_held():
        return workflows.run(push, code=1, **REQUIRED).report.results == {"web": "held"}

    github.comments.clear()
    github.add_comment("stranger", genuine)
    assert is_held()
    github.comments.clear()
    github.add_comment("github-actions[bot]", genuine.replace("saved=", "saved=AAAA"))
    assert is_held()
    github.comments.clear()
    github.add_comment("github-actions[bot]", genuine)
    github.interfere = lambda *_: error(403, "Resource not accessible by integration")
    assert is_held()
    github.interfere = lambda _, answer: answer()
    assert workflows.run(push, **REQUIRED).report.results == {"web": "deployed"}

    direct = workflows.site.commit({"web.yml": "workers: 9\n"}, lock=True)
    report = workflows.run(workflows.push(f"{direct}~1"), code=1, **REQUIRED).report
    assert report.results == {"web": "held"}


def test_the_plan_in_a_comment_holds_no_secret(workflows, github):
    secret = {"NOMAD_VAR_key": "zq-marked-secret"}
    spec = periodic("keyed", top='variable "key" {}', task=env(KEY="var.key"))
    push = reviewed(workflows, 1, {"keyed.nomad": spec}, env=secret)
    carried = zlib.decompress(base64.b64decode(re.search(r"saved=(\S+) -->$", github.ours[0])[1])).decode()
    assert ("keyed" in carried, "zq-" in carried) == (True, False)
    step = workflows.run(push, env={"NOMAD_VAR_key": "zq-rotated"}, **REQUIRED)
    assert (step.report.results, "zq-" in github.ours[0] + step.summary) == ({"keyed": "deployed"}, False)


def test_each_command_and_flag_is_an_input(workflows, tmp_path):
    site, saved = workflows.site, str(tmp_path / "plan.json")
    first = site.git("rev-parse", "HEAD")
    site.commit({"web.yml": "workers: 5\n"}, lock=True)
    by_hand(workflows, "plan", out=saved)
    site.commit({"new.nomad": periodic("new")}, lock=True)
    assert by_hand(workflows, "deploy", plan=saved, code=1).report.results == {"web": "deployed", "new": "held"}
    by_hand(workflows, "status", strict="true", code=1)

    back = by_hand(workflows, "rollback", jobs="web", to=first)
    assert (back.outputs["jobs"], first[:7] in back.summary) == ('["web"]', True)
    assert len(by_hand(workflows, "history", jobs="web").report.jobs["web"]["history"]) == 3
    assert by_hand(workflows, "reject", jobs="api", code=1).report.codes == ["no-rollback"]
    assert by_hand(workflows, "pause", code=2).report.codes == ["usage"]
    paused = by_hand(workflows, "pause", reason="a\n::error::b <i>", env={"GITHUB_ACTOR": "on-call"})
    assert ("<i>" in paused.summary, "\n::error::" in paused.out + paused.err) == (False, False)
    assert set(by_hand(workflows, "deploy", strict="true", code=1).report.results.values()) == {"held"}
    by_hand(workflows, "resume")
    by_hand(workflows, "resume", jobs="web")
    assert set(by_hand(workflows, "deploy", strict="true").report.results.values()) == {"deployed"}


def test_an_environments_branch_holds_in_a_shallow_checkout(workflows):
    site = workflows.site
    config = f'project = "{site.project}"\n[envs.default]\nbranch = "main"\n'
    before = site.git("rev-parse", "HEAD")
    site.commit({"nomad-ci.toml": config, "web.yml": "workers: 5\n"}, lock=True)
    push = workflows.push(before)
    site.commit({"README.md": "the branch has moved on"})
    assert workflows.run(push).report.results == {"web": "deployed"}

    site.git("switch", "-qc", "side")
    dispatch = ("workflow_dispatch", site.commit({"web.yml": "workers: 6\n"}, lock=True), {})
    assert workflows.run(dispatch, command="deploy", code=1).report.codes == ["wrong-branch"]


def test_values_alone_are_the_default_of_any_run_but_a_push(workflows):
    site = workflows.site
    site.commit(cron(), lock=True)
    site.deploy()
    before = site.git("rev-parse", "HEAD")
    site.commit(cron(2), lock=True)
    by_hand(workflows, "deploy", vars="tag=2")
    assert live(site) == ("2", "1")
    workflows.run(workflows.push(before), vars="tag=3")
    assert live(site) == ("3", "2")
    site.commit(cron(3), lock=True)
    by_hand(workflows, "deploy", vars="tag=4", vars_only="false")
    assert live(site) == ("4", "3")


@pytest.mark.parametrize("plan_env", [{}, {"NOMAD_ADDR": ""}], ids=["online", "offline"])
def test_a_tag_between_review_and_merge_is_no_difference(workflows, plan_env):
    site = workflows.site
    site.commit(cron(), lock=True)
    site.deploy("--var", "tag=1")
    workflows.run(workflows.on_branch(cron(2)), env=plan_env)
    by_hand(workflows, "deploy", vars="tag=2")
    report = workflows.run(workflows.merge(1), **REQUIRED).report
    assert (report.results, report.codes, live(site)) == ({"cron": "deployed"}, [], ("2", "2"))
