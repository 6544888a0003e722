"""A comment is there whenever the merge would change the cluster, and it stays true."""

import re

from tests.helpers.jobspecs import batch, env, periodic, service

EDIT = {"web.yml": "workers: 8\n"}


def results(comment):
    receipt = comment.partition("<details><summary>The plan")[0]
    return dict(re.findall(r"(?m)^\| `\w+/(\w+)` \|.*\| (.*) \|$", receipt))


def test_a_change_from_outside_the_pull_request_gets_a_comment(workflows, github):
    workflows.site.commit(EDIT, lock=True)
    step = workflows.run(workflows.on_branch({"README.md": "x"}))
    assert (step.outputs["changed"], step.outputs["jobs"]) == ("true", '["web"]')
    [comment] = github.ours
    assert "no job changes here, and 1 job from outside this change" in comment


def test_the_adoption_pull_request_gets_a_comment(fresh, github):
    fresh.site.run_by_hand(periodic("api", task=env(HOTFIX=1)))
    step = fresh.run(fresh.on_branch({"README.md": "x"}))
    [comment] = github.ours
    assert step.outputs["changed"] == "false"
    assert all(words in comment for words in ("2 jobs to adopt", "env.HOTFIX", "not running: web"))


def test_links_and_the_head_commit(workflows, github):
    site = workflows.site
    config = f'project = "{site.project}"\n[envs.default]\nui_url = "https://nomad.example.com/ui/"\n'
    site.commit({"nomad-ci.toml": config, "gone.nomad": periodic("gone")}, lock=True)
    site.deploy()
    base = site.git("rev-parse", "HEAD")
    edited = periodic("api", task=env(A='file("a é (1).txt")'))
    step = workflows.run(workflows.on_branch({"api.nomad": edited, "a é (1).txt": "1", "gone.nomad": None}))
    repository = f"{github.address}/acme/infra"
    for text in (*github.ours, step.summary):
        assert f"[`a é (1).txt`](<{repository}/blob/{github.head}/a%20%C3%A9%20%281%29.txt>)" in text
        assert f"[`gone.nomad`](<{repository}/blob/{base}/gone.nomad>)" in text
        assert f"/api`](<https://nomad.example.com/ui/jobs/api@{site.namespace}>)" in text
        assert f"<code>{github.head[:7]}</code>, in [this run](<{repository}/actions/runs/1>)" in text


def test_a_second_run_that_succeeds_corrects_the_receipt_and_keeps_the_rest(workflows, github, tmp_path):
    config = f'project = "{workflows.site.project}"\n[jobs."web.nomad"]\ndepends_on = ["setup"]\n'
    files = {
        "setup.nomad": batch("setup", script=f"test -e {tmp_path}/ready"),
        "api.nomad": periodic("api", task=env(A=1)),
    }
    workflows.run(workflows.on_branch(EDIT | files | {"nomad-ci.toml": config}))
    push = workflows.merge(1)
    workflows.run(push, code=1)
    assert [re.match(r"\w+", text)[0] for text in results(github.ours[0]).values()] == ["deployed", "failed", "blocked"]
    (tmp_path / "ready").touch()
    workflows.run(push, env={"GITHUB_RUN_ATTEMPT": "2"})
    [comment] = github.ours
    assert {name: re.match(r"\w+", text)[0] for name, text in results(comment).items()} == dict.fromkeys(
        ("api", "setup", "web"), "deployed"
    )
    assert "failed" not in comment
    assert "+workers: 8" in comment


def test_a_promotion_and_a_rollback_from_a_later_commit_correct_the_receipt(workflows, github):
    site = workflows.site
    site.ship({"app.nomad": service("app", update="canary = 1")})
    workflows.run(workflows.on_branch({"app.nomad": service("app", update="canary = 1", task=env(A=1))}))
    workflows.run(workflows.merge(1))
    assert results(github.ours[0])["app"].startswith("awaiting promotion")
    by_hand = ("workflow_dispatch", site.commit({"README.md": "x"}), {})
    workflows.run(by_hand, command="promote", jobs="app")
    assert results(github.ours[0])["app"].startswith("deployed")
    assert "await" not in github.ours[0]
    workflows.run(by_hand, command="rollback", jobs="app")
    assert results(github.ours[0])["app"].startswith("held (rolled back: back to")


def test_an_early_failure_corrects_each_environments_comment(fresh, github):
    config = f'project = "{fresh.site.project}"\n[envs.staging]\n[envs.prod]\n'
    offline = {"NOMAD_ADDR": ""}
    fresh.site.commit({"nomad-ci.toml": config}, lock=True)
    fresh.run(fresh.on_branch(EDIT), env=offline)
    fresh.run(fresh.on_branch({"nomad-ci.toml": config + "bad = "}, lock=False), env=offline, code=2)
    assert [re.search(r"### (.*)", comment)[1] for comment in github.ours] == [
        "Nomad plan for staging: failed",
        "Nomad plan for prod: failed",
    ]
    fresh.run(fresh.on_branch({"nomad-ci.toml": config.replace("[envs.prod]\n", "")}), env=offline)
    assert "1 job to register" in github.ours[0]
    assert "no longer has this environment" in github.ours[1]
