"""NOMAD_CI_WEBHOOK."""

import json
import signal
import threading

import pytest

from nomad_ci import schemas
from nomad_ci.commands import notify
from support.agent import eventually, free_ports
from tests.helpers.jobspecs import service
from tests.helpers.repository import finish
from tests.helpers.servers import serving
from tests.helpers.tags import cron

KEY = "zqT0ken"


@pytest.fixture
def posts(site):
    received = []
    with serving(lambda request: received.append(json.loads(request.body)) or (200, {}, b"ok")) as address:
        site.env |= {"NOMAD_CI_WEBHOOK": f"{address}/hooks/{KEY}", "NOMAD_CI_ACTOR": "ana"}
        yield received


def test_each_run_that_changes_something_or_fails_to_posts_once(site, posts):
    commit = site.commit(cron(), lock=True)
    report = site.deploy("--var", "tag=1", env={"NOMAD_CI_RUN_URL": "http://127.0.0.1/runs/7"}).json
    [post] = posts
    assert (schemas.violations("output", post), post["jobs"]) == ([], report["jobs"])
    assert post["text"].splitlines() == [
        f"nomad-ci deploy at {commit[:7]}, by ana: 1 job deployed",
        f"• {site.namespace}/cron: deployed (version 0, registered); tag (git's) → 1",
        "http://127.0.0.1/runs/7",
    ]

    site.deploy("--var", "tag=2")
    for command in (("rollback", "cron", "--reason", "slow"), ("pause", "--reason", "sale"), ("resume",)):
        site.operate(*command)
    site.deploy(env={"NOMAD_ADDR": f"http://127.0.0.1:{free_ports(1)[0]}"}, code=1)
    assert [post["text"].partition("\n")[0].partition(": ")[2] for post in posts[2:]] == [
        "1 job rolled back",
        "paused everything: sale",
        "resumed everything",
        "failed",
    ]
    assert "Reason: slow" in posts[2]["text"]

    posts.clear()
    for command in (("deploy",), ("plan",), ("status",), ("history",), ("resume",), ("deploy", "--var", "tag=2")):
        site.operate(*command)
    site.deploy("crno", code=2)
    assert posts == []


def test_users_text_mentions_no_one_and_links_nowhere(site, posts):
    site.commit(cron())
    site.operate("pause", "--reason", "@here <!channel> <@U1> [a](http://127.0.0.1/x) #ops ~town &lt;\nsecond")
    [post] = posts
    assert not any(sign in post["text"] for sign in ("@h", "<", ">", "](", "://", "#o", "~t", "\n", " &lt;\\"))


def test_an_interrupted_run_says_so(site, posts):
    site.commit({"web.nomad": service("web", pace='health_check = "task_states"\nmin_healthy_time = "200s"')})
    running = site.start_deploy()
    eventually(lambda: site.job("web"), "the job to be sent")
    running.send_signal(signal.SIGTERM)
    assert (finish(running).code, "interrupted" in posts[0]["text"]) == (130, True)


@pytest.mark.parametrize(("status", "tries"), [(500, 2), (302, 1), (404, 1), (None, 1)])
def test_a_webhook_that_fails_is_only_a_warning(site, status, tries):
    paths, released = [], threading.Event()

    def answer(request):
        paths.append(request.path)
        if status is None:
            released.wait(60)
        return status or 200, {"Location": "/elsewhere"}, request.path.encode()

    site.commit(cron(), lock=True)
    with serving(answer) as address:
        run = site.deploy(env={"NOMAD_CI_WEBHOOK": f"{address}/{KEY}"})
        released.set()
    assert (run.results, run.codes, paths) == ({"cron": "deployed"}, ["webhook"], [f"/{KEY}"] * tries)
    assert KEY not in run.out + run.err


@pytest.mark.parametrize("url", [f"{KEY}", f"http://127.0.0.1:99999/{KEY}", f"http://127.0.0.1:1/{KEY}"])
def test_a_url_that_leads_nowhere_is_not_quoted(url):
    fault = notify._post(url, b"{}")
    assert fault
    assert KEY not in fault


def test_an_answer_that_never_ends_is_not_waited_for(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(notify, "_MOST_SECONDS", 0.01)
    monkeypatch.setattr(notify, "_status_of_post", lambda url, body: released.wait() and 200)
    assert notify._post("unused", b"{}") == "it did not answer in time"
    released.set()
