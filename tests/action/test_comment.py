import time
from types import SimpleNamespace

import pytest

from nomad_ci.core.problems import Failure
from nomad_ci.github import comment, connection
from nomad_ci.github.event import Event
from tests.helpers.github import REPOSITORY, error
from tests.helpers.jobspecs import periodic

EDIT = {"web.yml": "workers: 8\n"}


@pytest.mark.parametrize("token", ["workflow", "app", "personal"])
def test_one_comment_edited_in_place_in_few_requests(workflows, github, token):
    for number in range(98):
        github.add_comment("reviewer", f"remark {number}")
    step = workflows.run(workflows.on_branch(EDIT), github_token=token)
    assert (step.outputs["changed"], step.outputs["jobs"]) == ("true", '["web"]')
    assert "+workers: 8" in step.summary
    assert len(github.requests) <= 6
    workflows.run(workflows.on_branch({"web.yml": "workers: 9\n"}), github_token=token)
    assert len(github.requests) <= 6
    [body] = github.ours
    assert "-workers: 4\n+workers: 9" in body


def test_is_found_on_any_page_and_never_in_anothers_comment(workflows, github):
    workflows.run(workflows.on_branch(EDIT))
    ours = github.comments.pop()
    for _ in range(250):
        github.add_comment("github-actions", ours["body"])
    github.comments.append(ours)
    workflows.run(workflows.on_branch({"web.yml": "workers: 9\n"}))
    assert [at for at, comment in enumerate(github.comments) if "workers: 9" in comment["body"]] == [250]


def test_none_for_a_pull_request_that_touches_no_job_and_a_correction_if_it_stops(workflows, github):
    assert workflows.run(workflows.on_branch({"README.md": "x"})).outputs["changed"] == "false"
    assert github.ours == []
    workflows.run(workflows.on_branch(EDIT))
    workflows.run(workflows.on_branch({"web.yml": "workers: 4\n"}))
    assert "no job changes" in github.ours[0]


@pytest.mark.parametrize("run_ids", [("9", "5"), ("1", "1")], ids=["by run", "by head"])
def test_an_older_run_does_not_overwrite(workflows, github, run_ids):
    older = workflows.on_branch(EDIT)
    workflows.run(workflows.on_branch({"web.yml": "workers: 9\n"}), env={"GITHUB_RUN_ID": run_ids[0]})
    workflows.run(older, env={"GITHUB_RUN_ID": run_ids[1]})
    assert "workers: 9" in github.ours[0]


def test_a_post_that_lands_but_fails_is_not_doubled(workflows, github):
    github.interfere = lambda request, answer: (
        (answer() and error(502, "Bad Gateway")) if request.path.endswith("/1/comments") else answer()
    )
    assert workflows.run(workflows.on_branch(EDIT)).report.codes == []
    assert len(github.ours) == 1


def test_doubles_from_simultaneous_runs_are_removed(workflows, github):
    event = workflows.on_branch(EDIT)
    workflows.run(event)
    github.add_comment("github-actions[bot]", github.ours[0])
    workflows.run(event)
    assert len(github.ours) == 1


def test_one_for_each_environment(fresh, github):
    site = fresh.site
    site.commit({"nomad-ci.toml": site.read("nomad-ci.toml") + "[envs.prod]\n[envs.prod-eu]\n"}, lock=True)
    event = fresh.on_branch(EDIT)
    fresh.run(event, env={"NOMAD_ADDR": ""})
    fresh.run(event, env={"NOMAD_ADDR": "", "INPUT_ENV": "prod"})
    assert [body.splitlines()[1].partition(":")[0] for body in github.ours] == [
        "### Nomad plan for prod",
        "### Nomad plan for prod-eu",
    ]


@pytest.mark.parametrize("limit", [65_536, 20_000])
def test_a_large_plan_fits_and_the_summary_has_all_of_it(workflows, github, limit):
    github.limit = limit
    step = workflows.run(
        workflows.on_branch({"web.yml": "".join(f"line {number}: {'x' * 60}\n" for number in range(3000))})
    )
    assert "the job summary" in github.ours[0]
    assert "line 2999" in step.summary


def test_a_short_rate_limit_is_waited_out_and_a_long_one_is_not(workflows, github):
    event, limited = workflows.on_branch(EDIT), iter([error(403, "secondary rate limit", retry_after=1)])
    github.interfere = lambda request, answer: next(limited, None) or answer()
    workflows.run(event)
    assert len(github.ours) == 1
    github.interfere = lambda *_: error(
        403, "API rate limit exceeded", x_ratelimit_remaining=0, x_ratelimit_reset=int(time.time()) + 3000
    )
    assert "rate limit" in workflows.run(event).report.problem("github")["message"]
    assert len(github.requests) == 1


@pytest.mark.parametrize(
    ("status", "path"), [(403, "/user"), (403, "/graphql"), (403, "/1/comments"), (429, "/1/comments")]
)
def test_a_secondary_rate_limit_that_names_no_time_gets_one_minute_and_is_then_named(
    github, monkeypatch, tmp_path, status, path
):
    pauses = []
    monkeypatch.setattr(connection, "time", SimpleNamespace(sleep=pauses.append))
    refusal = error(status, "You have exceeded a secondary rate limit.", x_ratelimit_remaining=900)
    event = Event("pull_request", {}, {"GITHUB_API_URL": f"{github.address}/api/v3", "GITHUB_REPOSITORY": REPOSITORY})

    def is_refused(request):
        return request.path.partition("?")[0].endswith(path)

    def post(text):
        comment.Comments(event, connection.Connection({"RUNNER_TEMP": tmp_path}), "app").post_plan(
            1, "default", lambda _: text, "", creates=True
        )

    github.add_comment("deployer[bot]", "<!-- nomad-ci env=default kind=plan run=0 head= -->\nfirst")
    github.interfere = lambda request, answer: refusal if is_refused(request) and not pauses else answer()
    post("second")
    assert (pauses, ["second" in body for body in github.ours]) == ([60], [True])
    github.interfere = lambda request, answer: refusal if is_refused(request) else answer()
    with pytest.raises(Failure) as raised:
        post("third")
    assert pauses == [60, 60]
    assert raised.value.problems[0].hint.startswith("The token has reached one of GitHub's rate limits")


def test_a_token_that_may_not_comment_leaves_the_summary(workflows, github):
    github.interfere = lambda request, answer: (
        answer() if request.method == "GET" else error(403, "Resource not accessible")
    )
    step = workflows.run(workflows.on_branch(EDIT))
    assert "pull-requests: write" in step.report.problem("github")["hint"]
    assert "+workers: 8" in step.summary


@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_becomes_the_receipt(workflows, github, method):
    site = workflows.site
    workflows.on_branch({"new.nomad": periodic("new")})
    plan = workflows.on_branch(EDIT)
    workflows.run(plan)
    before = site.commit({"README.md": "x"})
    site.git(
        *{
            "merge": ("merge", "--no-edit", "topic"),
            "squash": ("merge", "--squash", "topic"),
            "rebase": ("cherry-pick", "main..topic"),
        }[method]
    )
    if method == "squash":
        site.commit()
    push = workflows.push(before)
    github.merged[push[1]] = [(7, None), (1, "2026-01-01T00:00:00Z")]
    assert workflows.run(push).report.results == {"new": "deployed", "web": "deployed"}
    [receipt] = github.ours
    assert "Nomad deploy: 2 jobs deployed" in receipt
    assert "+workers: 8" in receipt
    workflows.run(push, env={"GITHUB_RUN_ATTEMPT": "2"})
    workflows.run(plan)
    assert github.ours == [receipt]


@pytest.mark.parametrize(
    "fault",
    [lambda *_: error(500, "Server Error"), lambda *_: None, lambda *_: (200, {}, b"<html>")],
    ids=["500", "hang-up", "nonsense"],
)
def test_a_fault_at_github_never_changes_a_deploy(workflows, github, fault):
    before = workflows.site.git("rev-parse", "HEAD")
    workflows.site.commit(EDIT, lock=True)
    github.interfere = fault
    report = workflows.run(workflows.push(before), env=workflows.stopped_clock()).report
    assert (report.results, set(report.codes)) == ({"web": "deployed"}, {"github"})
    assert github.clock() <= 90


def test_a_plan_that_cannot_be_made_replaces_the_last_one(workflows, github):
    workflows.run(workflows.on_branch(EDIT))
    workflows.run(workflows.on_branch({"nomad-ci.toml": "["}, lock=False), code=2)
    assert "Nomad plan: failed" in github.ours[0]
