"""Logging in with an OIDC token from a local issuer, through the auth method and binding rule that the docs give."""

import pytest

from tests.action.oidc_issuer import running_issuer
from tests.helpers.servers import Proxy, serving


@pytest.fixture
def issuer(fresh):
    with running_issuer(fresh.site) as (claims, variables):
        yield claims, variables | {"NOMAD_TOKEN": "", "INPUT_AUTH_METHOD": fresh.site.namespace}


def test_main_may_deploy_and_a_pull_request_may_only_plan(fresh, issuer):
    claims, variables = issuer
    step = fresh.run(fresh.push("0" * 40), env=variables)
    assert step.report.results == {"api": "deployed", "web": "deployed"}
    secrets = [line.removeprefix("::add-mask::") for line in step.out.splitlines() if line.startswith("::add-mask::")]
    assert [(step.out + step.err + step.summary + step.report.out).count(secret) for secret in secrets] == [1, 1]

    claims |= {"ref": "refs/pull/1/merge", "event_name": "pull_request"}
    event = fresh.on_branch({"web.yml": "workers: 8\n"})
    assert fresh.run(event, env=variables).report.effects == {"web": "future_runs"}
    # A pull request can edit its workflow, and pass for any event with the Action. It cannot with Nomad.
    assert fresh.run(fresh.push("0" * 40), env=variables, code=1).report.codes == ["forbidden"]


def test_only_the_listed_events_may_deploy_from_main(fresh, issuer):
    claims, variables = issuer
    push = fresh.push("0" * 40)
    for event in ("issue_comment", "workflow_run", "pull_request", "pull_request_target"):
        claims["event_name"] = event
        assert fresh.run(push, env=variables, code=1).report.codes == ["forbidden"]
    assert fresh.site.versions() == {}
    for event in ("workflow_dispatch", "schedule"):
        claims["event_name"] = event
        fresh.run(push, env=variables)
    assert fresh.site.versions() == {"api": 0, "web": 0}


def test_the_token_is_asked_for_again(fresh, issuer):
    _, variables = issuer
    address, path = variables["ACTIONS_ID_TOKEN_REQUEST_URL"].split("/token")
    faults = iter([(503, {"Retry-After": 0}, b"")])
    with serving(Proxy(address, lambda _, forward: next(faults, None) or forward())) as flaky:
        variables["ACTIONS_ID_TOKEN_REQUEST_URL"] = f"{flaky}/token{path}"
        assert fresh.run(fresh.push("0" * 40), env=variables).report.results == {"api": "deployed", "web": "deployed"}


def test_a_refused_log_in_says_what_to_check(fresh, issuer):
    claims, variables = issuer
    event = fresh.push("0" * 40)
    assert "id-token: write" in fresh.run(event, env=variables | {"ACTIONS_ID_TOKEN_REQUEST_URL": ""}, code=2).err
    assert (
        "audience" in fresh.run(event, env=variables, auth_audience="other", code=1).report.problem("forbidden")["hint"]
    )
    claims["repository_id"] = "999"
    assert (
        "no role or policy bindings matched"
        in fresh.run(event, env=variables, code=1).report.problem("forbidden")["message"]
    )
    assert fresh.site.versions() == {}


def test_a_merge_queue_may_only_plan(workflows, issuer):
    claims, variables = issuer
    base = workflows.site.git("rev-parse", "HEAD")
    claims |= {"ref": f"refs/heads/gh-readonly-queue/main/pr-1-{base}", "event_name": "merge_group"}
    event = ("merge_group", workflows.site.commit({"web.yml": "8"}, lock=True), {"merge_group": {"base_sha": base}})
    assert workflows.run(event, env=variables).report.effects == {"web": "future_runs"}
    assert workflows.run(workflows.push(base), env=variables, code=1).report.codes == ["forbidden"]
    claims["repository_id"] = "999"
    assert "forbidden" in workflows.run(event, env=variables, code=1).report.codes
