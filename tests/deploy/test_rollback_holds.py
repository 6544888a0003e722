"""A rollback holds until a real fix, can be repeated, and takes back what the release brought."""

import itertools

import pytest

from support.agent import eventually
from tests.deploy.test_faults import deploy_with_fault
from tests.helpers.jobspecs import env, periodic, service, template
from tests.helpers.repository import finish
from tests.helpers.tags import TAG, codes, commands_in, cron, live, web

SLOW = 'health_check = "task_states"\nmin_healthy_time = "200s"'
SCALING = "scaling {\nmin = 0\nmax = 9\n}"


def count(site, name="web"):
    return site.job(name)["TaskGroups"][0]["Count"]


def test_a_tag_that_was_rolled_back_is_gone(site):
    spec = periodic("cron", top=TAG, task=env(TAG="var.tag") + template('file("cron.yml")'))
    site.ship({"cron.nomad": spec, "cron.yml": "a: 1\n"}, "--var", "tag=1")
    site.deploy("--var", "tag=2")
    assert site.operate("rollback", "cron").jobs["cron"]["values"][0]["new"] == "1"
    assert site.deploy("--strict").jobs == {}
    assert site.deploy("--var", "tag=2").results == {"cron": "held"}
    site.commit({"cron.yml": "a: 2\n"})
    assert (site.deploy().jobs["cron"]["because"], live(site)[0]) == (["cron.yml"], "1")


def test_what_git_had_at_the_rollback_is_no_fix(site):
    site.ship(cron(1))
    site.ship(cron("2"))
    site.commit(cron("2", memory=11))
    site.operate("rollback", "cron")
    assert (site.ship({"README.md": "words"}), live(site)) == ({"cron": "held"}, ("git", "1"))
    assert site.ship({"cron.nomad": "# words\n" + site.read("cron.nomad")}) == {"cron": "held"}
    assert site.ship(cron(3, memory=11)) == {"cron": "deployed"}


def test_a_rollback_from_a_stale_clone_holds_what_was_merged_before_it(site):
    site.ship(cron(1))
    stale = site.commit(cron(2))
    site.deploy()
    site.write(cron(2, memory=11)).git("commit", "-qam", "change", env={"GIT_COMMITTER_DATE": "2020-01-01T00:00:00Z"})
    site.git("switch", "-q", "--detach", stale)
    site.operate("rollback", "cron")
    site.git("switch", "-q", "main")
    assert site.deploy().results == {"cron": "held"}


def test_a_new_tag_alone_leaves_what_was_rolled_back_away(site):
    site.ship(cron(1))
    site.ship(cron(2))
    site.operate("rollback", "cron")
    site.deploy("--var", "tag=2", "--vars-only")
    assert (site.deploy().results, live(site)) == ({"cron": "held"}, ("2", "1"))
    site.operate("rollback", "cron")
    assert (site.deploy().results, live(site)) == ({"cron": "held"}, ("git", "1"))
    assert (codes(site.deploy("--var", "tag=3")), live(site)) == (["undone"], ("3", "2"))


def test_a_rollback_drops_a_value_that_waits(site):
    for tag in (1, 2):
        site.ship(cron(), "--var", f"tag={tag}")
    site.operate("pause", "--reason", "incident")
    site.deploy("--var", "tag=3")
    assert "`tag=3`" in site.operate("rollback", "cron").problem("values")["message"]
    site.operate("resume")
    assert (site.deploy().jobs, live(site)) == ({}, ("1", "1"))


def test_one_that_is_cut_short_at_any_write_and_run_again_goes_to_the_same_release(site):
    site.ship(cron(), "--var", "tag=oldest")
    for write in itertools.count():
        for tag in (f"good{write}", f"bad{write}"):
            site.deploy("--var", f"tag={tag}")
        # The last write marks it as finished, and only its report comes after that.
        if not deploy_with_fault(
            site, lambda number, _, write=write: number == write, "cut", False, ("rollback", "cron")
        ):
            break
        site.operate("rollback", "cron")
        assert live(site)[0] == f"good{write}"
    assert write > 5


def test_the_same_ci_run_again_goes_to_the_same_release(site):
    for number in (1, 2, 3):
        site.ship(cron(number))
    run = {"GITHUB_RUN_ID": "7", "GITHUB_REPOSITORY": "acme/infra"}
    for _ in range(2):
        site.operate("rollback", "cron", env=run)
        assert live(site)[1] == "2"
    site.operate("rollback", "cron", env=run | {"GITHUB_RUN_ID": "8"})
    assert live(site)[1] == "1"


def test_it_undoes_a_count_that_git_changed_and_keeps_one_that_it_did_not(site):
    site.ship({"web.nomad": service("web", group="count = 2")})
    site.ship({"web.nomad": service("web", group="count = 0")})
    site.operate("rollback", "web")
    assert (count(site), len(site.running("web"))) == (2, 2)
    site.ship({"web.nomad": service("web", group="count = 2", job="meta {\na = 1\n}")})
    site.by_hand("job", "scale", "-detach", "web", "1")
    assert "keeps its live count of 1" in site.operate("rollback", "web").problem("drift")["message"]
    assert count(site) == 1


def test_it_keeps_what_the_options_preserve(site):
    site.ship(cron(1) | {"nomad-ci.toml": "[defaults]\npreserve_resources = true"})
    site.ship(cron(2))
    site.run_by_hand(cron(2, memory=64)["cron.nomad"])
    site.operate("rollback", "cron")
    assert (live(site)[1], site.job("cron")["TaskGroups"][0]["Tasks"][0]["Resources"]["MemoryMB"]) == ("1", 64)


def test_it_needs_no_secret_after_many_scalings(site):
    def keyed(edition):
        task = env(TAG="var.key", EDITION=edition)
        return {"web.nomad": service("web", top='variable "key" {}', group=f"count = 0\n{SCALING}", task=task)}

    site.ship(keyed(1), env={"NOMAD_VAR_key": "zq"})
    for number in (1, 0, 1, 0, 1, 0):
        site.by_hand("job", "scale", "web", str(number))
    site.ship(keyed(2), env={"NOMAD_VAR_key": "zq"})
    assert 0 not in [version["Version"] for version in site.get("job/web/versions")["Versions"]]
    assert (codes(site.operate("rollback", "web")), live(site, "web")) == ([], ("zq", "1"))


def test_a_long_value_comes_back_from_git_whole(site):
    long = "a b " * 500
    first = site.commit(cron(0))
    site.deploy("--var", f"tag={long}")
    for number in range(1, 8):
        site.ship(cron(number), "--var", f"tag={number}")
    site.operate("rollback", "cron", "--to", first)
    assert live(site) == (long, "0")
    site.ship(cron(9))
    assert live(site) == (long, "9")


def test_all_of_150_instances_go_back(site):
    spec = periodic("site", top=f'{TAG}\nvariable "name" {{}}', job="id = var.name", task=env(TAG="var.tag"))
    tables = [f'[jobs."site.nomad".instances.i{number}]\nvars = {{ name = "i{number}" }}\n' for number in range(150)]
    site.ship({"site.nomad": spec, "nomad-ci.toml": "".join(tables)}, "--var", "tag=1")
    site.deploy("--var", "tag=2")
    run = {"GITHUB_RUN_ID": "12345678901", "GITHUB_REPOSITORY": "acme/infrastructure"}
    assert list(site.operate("rollback", "site.nomad", env=run).results.values()) == ["deployed"] * 150
    assert live(site, "i149")[0] == "1"


def test_a_repair_restores_the_release_that_it_went_back_to(site):
    site.ship(cron(0))
    site.ship(cron(1), "--var", "tag=1")
    site.ship(cron(2), "--var", "tag=2")
    site.operate("rollback", "cron")
    site.by_hand("job", "stop", "-detach", "cron")
    [repair] = commands_in(site.status().problem("drift")["hint"])
    assert site.operate(*repair).results == {"cron": "deployed"}
    assert (site.job("cron")["Stop"], live(site), site.deploy().results) == (False, ("1", "1"), {"cron": "held"})
    site.operate("rollback", "cron")
    assert live(site) == ("git", "0")


@pytest.mark.parametrize("rolled_back", ["cron", "web"])
def test_it_does_not_wait_for_a_deploy_that_watches_another_job(site, rolled_back):
    site.ship(web(1) | cron(1) | {"slow.nomad": service("slow")})
    site.ship(cron(2))
    site.commit(web(2) | {"slow.nomad": service("slow", pace=SLOW, task=env(NEW=1))})
    watching = site.start_deploy()
    eventually(lambda: site.get("job/slow/deployment")["JobVersion"] == 1, "the slow rollout to begin")
    eventually(lambda: site.status().jobs["web"]["last_state"] == "deployed" and live(site, "web")[1] == "2", "web")
    assert site.operate("rollback", rolled_back).results == {rolled_back: "deployed"}
    assert (watching.poll(), live(site, rolled_back)[1]) == (None, "1")
    site.operate("reject", "slow")
    assert finish(watching).results == {"web": "deployed", "slow": "failed"}
    assert site.deploy().results == {rolled_back: "held", "slow": "held"}
