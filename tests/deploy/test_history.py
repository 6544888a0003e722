"""Each job's history: what it holds, how large it gets, and that a deploy never depends on it."""

import json
import random

from nomad_ci.commands.runs import open_cluster
from nomad_ci.ledger.entry import Entry, Release
from nomad_ci.ledger.event import Event
from nomad_ci.ledger.history import MOST_EVENTS, History
from nomad_ci.ledger.owner import Owner
from nomad_ci.nomad.api import Place
from tests.helpers.jobspecs import batch, env, periodic
from tests.helpers.servers import Proxy, is_write, serving

TAGGED = periodic("cron", top='variable "tag" {}\nvariable "key" {}', task=env(TAG="var.tag", KEY="var.key"))
SECRET = {"NOMAD_VAR_key": "zq-marked-secret"}


def attempts(site, name):
    return site.ask("history", name, env=site.token("plan")).jobs[name]["history"]


def history_variables(site):
    prefix = f"nomad-ci/history/{Owner(site.project, 'default').name}/"
    return [site.agent.call("GET", f"var/{item['Path']}") for item in site.agent.call("GET", "vars", prefix=prefix)]


def test_it_says_who_deployed_what_and_when(any_site):
    site = any_site
    first = site.commit({"cron.nomad": TAGGED, "setup.nomad": batch("setup")})
    site.deploy("--var", "tag=1", env=SECRET)
    second = site.commit({"setup.nomad": batch("setup", script="false")})
    workflow = {
        "GITHUB_ACTIONS": "true", "GITHUB_ACTOR": "a_[releaser]", "GITHUB_SERVER_URL": "https://git.example.com",
        "GITHUB_REPOSITORY": "acme/infra", "GITHUB_RUN_ID": "7",
    }  # fmt: skip
    site.deploy("--var", "tag=2", env=SECRET | workflow, code=1)

    newest, oldest = attempts(site, "cron")
    assert [(item["commit"], item["vars"], item["version"]) for item in (newest, oldest)] == [
        (second, {"tag": "2"}, 1),
        (first, {"tag": "1"}, 0),
    ]
    assert (newest["actor"], newest["run_url"]) == ("a_[releaser]", "https://git.example.com/acme/infra/actions/runs/7")
    assert (bool(oldest["actor"]), oldest["run_url"], oldest["time"] <= newest["time"]) == (True, None, True)
    assert [item["result"] for item in attempts(site, "setup")] == ["failed", "deployed"]
    assert site.get("job/cron/submission", version=1)["VariableFlags"]["nomad_ci_commit"] == second

    for style in ("text", "markdown"):
        shown = site.run("history", "--format", style, env=site.token("plan")).out
        assert shown.index(second[:7]) < shown.index(first[:7])
        assert "zq-marked" not in shown
    assert "zq-marked" not in json.dumps(history_variables(site))
    assert "`cron`" in site.ask("history", "corn", env=site.token("plan"), code=2).problem("usage")["hint"]


def test_a_stop_and_an_adoption_are_in_it(site):
    site.run_by_hand(periodic("cron"))
    assert site.ship({"cron.nomad": periodic("cron"), "keep.nomad": periodic("keep")})["cron"] == "adopted"
    site.ship({"cron.nomad": periodic("cron", task=env(A=1))})
    site.ship({"cron.nomad": None})
    assert attempts(site, "cron")[0]["result"] == "stopped"
    site.ship({"cron.nomad": periodic("cron", task=env(A=2))})
    assert [item["result"] for item in attempts(site, "cron")] == ["deployed", "stopped", "deployed", "adopted"]


def test_failing_to_write_it_never_fails_a_deploy(site):
    def refuse(request, forward):
        if is_write(request) and "/history/" in request.path:
            return 403, {}, b"Permission denied"
        return forward()

    site.commit({"cron.nomad": periodic("cron")})
    with serving(Proxy(site.agent.address, refuse)) as address:
        run = site.deploy(env={"NOMAD_ADDR": address})
    assert (run.results, run.problem("history")["severity"]) == ({"cron": "deployed"}, "warning")

    site.ship({"cron.nomad": periodic("cron", task=env(A=1))})
    [stored] = history_variables(site)
    for items in ({"format": "1", "events": "[{"}, {"format": "2", "events": "?"}):
        site.agent.call("PUT", f"var/{stored['Path']}", {"Items": items})
        site.commit({"cron.nomad": periodic("cron", task=env(A=f'"{items["format"]}!"'))})
        assert site.deploy().problem("history")["severity"] == "warning"
        assert history_variables(site)[0]["Items"] == items


def test_after_1000_deploys_it_is_bounded_and_still_has_a_way_back(site):
    """The last 100 all fail. Each is noted as a deploy notes it, in the real cluster and under the deploy policy."""
    cluster = open_cluster({"NOMAD_ADDR": site.agent.address} | site.token("deploy"))
    history = History(cluster, Place("global", "default"), Owner(site.project, "default"))
    entry = Entry(region="global", namespace=site.namespace, id="web", jobspec="web.nomad", state="pending")
    for number in range(1, 1001):
        result = "deployed" if number <= 900 else "failed"
        event = Event(number, result, Release(f"{number:040x}", {"tag": "x" * 900}), "someone", index=number)
        assert history.note(entry, event) == []
    kept = [event.index for event in history.of(entry.address, None)]
    assert kept == [*range(1000, 1000 - MOST_EVENTS, -1), 900, 899, 898]
    assert len(history_variables(site)) == 1

    for number in range(1001, 1005):
        release = Release(vars={"tag": random.Random(number).randbytes(12_000).hex()})
        assert history.note(entry, Event(number, "deployed", release, index=number)) == []
    assert [event.index for event in history.of(entry.address, None)] == [1004, 1003, 1002]


def test_status_gives_a_jobs_health_though_its_history_is_damaged(site):
    site.ship({"cron.nomad": periodic("cron")})
    [stored] = history_variables(site)
    site.agent.call("PUT", f"var/{stored['Path']}", {"Items": {"format": "2", "events": "{"}})
    run = site.status("cron")
    assert (run.jobs["cron"]["health"], run.problem("damaged-ledger")["severity"]) == ("scheduled", "warning")
