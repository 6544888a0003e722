"""Plans, receipts and reviews under GitHub's habits: lag, outages, re-runs, merge queues and private authorities."""

import re
import ssl

import pytest

from tests.helpers.github import TIME
from tests.helpers.jobspecs import batch, env, periodic
from tests.helpers.servers import serving

EDIT = {"web.yml": "workers: 8\n"}
REQUIRED = {"require_reviewed_plan": "true"}
RERUN = {"GITHUB_RUN_ATTEMPT": "2"}


def headlines(github, *pulls):
    return [re.search(r"### Nomad (.*)", body)[1] for pull in pulls for body in github.on(pull)]


def land(workflows, number, files, **options):
    workflows.run(workflows.on_branch(files, number=number, **options))
    return workflows.merge(number)


@pytest.mark.parametrize("method", ["merge", "rebase", "queue"])
def test_a_pull_request_that_its_commit_does_not_list_yet(workflows, github, method):
    site = workflows.site
    workflows.on_branch({"new.nomad": periodic("new")})
    workflows.run(workflows.on_branch(EDIT))
    if method == "rebase":
        before = site.git("rev-parse", "main")
        site.git("merge", "--ff-only", "topic")
        push = workflows.push(before)
        github.merged[push[1]] = [(1, TIME)]
    else:
        push = workflows.merge(1)
    github.listed_at, github.closed_at = 3600, 20 if method == "queue" else 0
    report = workflows.run(push, env=workflows.stopped_clock(), **REQUIRED).report
    assert (report.codes, headlines(github, 1)) == ([], ["deploy: 2 jobs deployed"])
    assert (github.clock() > 0) == (method == "queue")


def test_a_direct_push_is_not_kept_waiting_and_an_unknown_commit_is_no_fault(workflows, github):
    site = workflows.site
    _, deployed, _ = land(workflows, 1, EDIT)
    site.deploy()
    github.has_commit = lambda commit: commit != deployed
    site.commit({"web.yml": "workers: 9\n"}, lock=True)
    site.git("commit", "-q", "--amend", "-m", "Picked from elsewhere (#1)")
    report = workflows.run(workflows.push(deployed), env=workflows.stopped_clock()).report
    assert (report.results, report.codes, github.clock()) == ({"web": "deployed"}, [], 0)
    assert any(deployed in request.path for request in github.requests)


def test_an_outage_is_waited_out_or_else_named(workflows, github):
    push = land(workflows, 1, EDIT | {"new.nomad": periodic("new")})
    github.down_until = 3600
    report = workflows.run(push, env=workflows.stopped_clock(), code=1, **REQUIRED).report
    assert (report.results, set(report.codes)) == ({"web": "held", "new": "held"}, {"github"})
    assert "GitHub answered 502" in report.problem("github")["message"]
    assert "Run the workflow again" in report.problem("github")["hint"]
    github.down_until = 20
    report = workflows.run(push, env=workflows.stopped_clock() | RERUN, **REQUIRED).report
    assert (report.codes, headlines(github, 1)) == ([], ["deploy: 2 jobs deployed"])


@pytest.mark.parametrize("why", ["merge queue", "skipped runs"])
def test_each_pull_request_of_one_deploy_gets_its_own_results(workflows, github, tmp_path, why):
    before = workflows.site.git("rev-parse", "main")
    land(workflows, 1, {"setup.nomad": batch("setup", script=f"test -e {tmp_path}/ready")})
    land(workflows, 2, EDIT)
    for number in (3, 4):
        workflows.on_branch({"README.md": str(number)}, number=number)
        last = workflows.merge(number)
    push = workflows.push(before) if why == "merge queue" else last
    workflows.run(push, code=1)
    expected = ["deploy: 1 job failed", "deploy: 1 job deployed", "deploy: nothing to deploy"]
    assert (headlines(github, 1, 2, 4), github.on(3)) == (expected, [])
    assert ("setup" in github.on(4)[0], "same deploy covered" in github.on(4)[0]) == (False, True)

    (tmp_path / "ready").touch()
    if why == "merge queue":
        by_hand = ("workflow_dispatch", workflows.site.commit({"README.md": "later"}), {})
        workflows.run(by_hand, command="deploy", jobs="setup", retry="true")
    else:
        workflows.run(push, env=RERUN)
    assert headlines(github, 1, 2, 4) == ["deploy: 1 job deployed", *expected[1:]]


def test_a_job_that_cannot_be_read_is_charged_to_the_pull_request_that_broke_it(workflows, github):
    before = workflows.site.git("rev-parse", "main")
    for number, files in ((1, {"web.yml": None}), (2, {"api.nomad": periodic("api", task=env(A=1))})):
        workflows.on_branch(files, number=number, lock=False)
        workflows.merge(number)
    workflows.run(workflows.push(before), code=2)
    assert headlines(github, 1, 2) == ["deploy: 1 job failed", "deploy: 1 job deployed"]


def test_a_plan_that_is_run_again_is_against_the_base_as_it_is_now(workflows, github):
    site = workflows.site
    lines = "".join(f"key{number}: 0\n" for number in range(9))
    site.ship({"web.yml": lines})
    event = workflows.on_branch({"web.yml": lines.replace("key0: 0", "key0: 1")}, lock=False)
    workflows.run(event)
    site.ship({"web.yml": lines.replace("key8: 0", "key8: 1"), "new.nomad": periodic("new")})

    def sparse(clone):
        clone.git("fetch", "-q", "--depth=1", "origin", event[1])
        clone.git("sparse-checkout", "set", "--no-cone", "/*.nomad")
        clone.git("checkout", "-q", event[1])

    for prepare in (None, sparse):
        step = workflows.run(event, env=RERUN, prepare=prepare)
        assert step.report.effects == {"web": "future_runs"}
        assert re.findall(r"(?m)^[-+]key.*", github.ours[0]) == ["-key0: 0", "+key0: 1"]
        assert (step.checkout.git("rev-parse", "HEAD"), step.checkout.git("status", "--short")) == (event[1], "")

    push = workflows.merge(1)
    [reviewed] = github.ours
    workflows.run(event, env=RERUN | {"NOMAD_ADDR": ""})
    assert github.ours == [reviewed]
    assert workflows.run(push, **REQUIRED).report.results == {"web": "deployed"}


def test_a_plan_that_is_run_again_reads_what_the_base_has_gained_behind_a_filter(workflows):
    site = workflows.site
    site.encrypt("*.key").ship({"a.key": "one", "api.nomad": periodic("api", task=env(KEY='file("a.key")'))})
    event = workflows.on_branch(EDIT, lock=False)
    site.ship({"a.key": "two"})

    def unlocked(clone):
        clone.git("config", "filter.crypt.smudge", site.git("config", "filter.crypt.smudge"))
        clone.git("fetch", "-q", "--depth=1", "origin", event[1])
        clone.git("checkout", "-q", event[1])

    assert workflows.run(event, env=RERUN, prepare=unlocked).report.effects == {"web": "future_runs"}


def test_a_plan_that_is_run_again_names_a_new_conflict(workflows, github):
    event = workflows.on_branch(EDIT)
    workflows.run(event)
    workflows.site.commit({"web.yml": "workers: 9\n"})
    workflows.run(event, env=RERUN, code=2)
    assert "no longer merges cleanly into `main`" in github.ours[0]


def test_a_private_authority(workflows, github, tmp_path):
    site = workflows.site
    for command in (("ca", "create"), ("cert", "create", "-server")):
        assert site.execute("nomad", "tls", *command, cwd=tmp_path).code == 0
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "global-server-nomad.pem", tmp_path / "global-server-nomad-key.pem")
    event = workflows.on_branch(EDIT)
    with serving(github, tls) as github.address:
        assert "SSL_CERT_FILE" in workflows.run(event).report.problem("github")["hint"]
        for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
            assert workflows.run(event, env={variable: str(tmp_path / "nomad-agent-ca.pem")}).report.codes == []
    assert "+workers: 8" in github.ours[0]
