"""What a deploy can be held to: a saved plan, `--strict`, and a branch."""

import json

import pytest

from tests.helpers.jobspecs import batch, env, periodic, service

KEYED = {"top": 'variable "key" {}'}


def cron(name, number, **parts):
    return {f"{name}.nomad": periodic(name, task=env(EDITION=number), **parts)}


@pytest.fixture
def saved(tmp_path):
    return str(tmp_path / "my plän.json")


def test_only_what_the_plan_showed_is_deployed(any_site, saved):
    site = any_site
    names = ("same", "edited", "hotfixed", "unplanned", "gone", "goes_later")
    site.ship({path: text for name in names for path, text in cron(name, 1).items()})
    site.commit(cron("same", 2) | cron("edited", 2) | cron("hotfixed", 2) | {"gone.nomad": None})
    site.plan("--out", saved)
    site.run_by_hand(periodic("hotfixed", task=env(EDITION=1, HOTFIX=1)))
    site.commit(cron("edited", 3) | cron("unplanned", 2) | {"goes_later.nomad": None})

    run = site.deploy("--plan", saved, code=1)
    assert run.results == dict.fromkeys(names, "held") | {"same": "deployed", "gone": "stopped"}
    reasons = {
        problem["job"].partition("/")[2]: problem["message"] for problem in run.json["problems"] if problem["job"]
    }
    assert "edited in the cluster" in reasons["hotfixed"]
    assert "have changed since the plan" in reasons["edited"]
    assert site.job("hotfixed")["TaskGroups"][0]["Tasks"][0]["Env"]["HOTFIX"] == "1"

    site.plan("--out", saved)
    run = site.deploy("--plan", saved)
    assert set(run.results.values()) == {"deployed", "stopped"}
    assert "HOTFIX" in run.problem("drift")["message"]
    assert site.deploy("--plan", saved).jobs == {}
    assert site.deploy("--plan", saved, "same", "--force", code=1).results == {"same": "held"}


def test_an_old_plan_does_not_undo_what_was_deployed_since(site, saved):
    spec = periodic("cron", top='variable "tag" {}', task=env(TAG="var.tag"))
    site.ship({"cron.nomad": spec}, "--var", "tag=1")
    site.plan("--var", "tag=2", "--out", saved)
    assert site.deploy("--var", "tag=3", "--plan", saved, code=1).results == {"cron": "held"}
    site.deploy("--var", "tag=hotfix")
    run = site.deploy("--var", "tag=2", "--plan", saved, code=1)
    assert "values are not those of the plan" in run.problem("not-reviewed")["message"]


def test_a_count_a_token_and_a_rotated_secret_are_no_difference(site, saved):
    def web(number):
        scaling = "count = 0\nscaling {\nmin = 0\nmax = 5\n}"
        return {"web.nomad": service("web", group=scaling, task=env(EDITION=number, KEY="var.key"), **KEYED)}

    other = {"other.nomad": periodic("other", task=env(KEY="var.key"), **KEYED)}
    site.ship(web(1) | other, env={"NOMAD_VAR_key": "zq-first"})
    site.commit(web(2))
    site.plan("--out", saved, env={"NOMAD_VAR_key": "zq-first"})
    first = (site.root / saved).read_text()
    site.by_hand("job", "scale", "-detach", "web", "1")
    site.wait_until_stable("web")
    site.plan("--out", saved, env={"NOMAD_VAR_key": "zq-first"})
    assert (site.root / saved).read_text() == first
    assert "zq-" not in first
    site.by_hand("job", "scale", "-detach", "web", "2")
    site.wait_until_stable("web")
    run = site.deploy("--plan", saved, env={"NOMAD_VAR_key": "zq-second"})
    assert (run.results, run.codes) == ({"web": "deployed", "other": "deployed"}, ["stale-lock"])


def test_a_plan_that_cannot_be_used_changes_nothing(site, saved):
    config = '[envs.staging]\n[envs.prod]\n[jobs."a.nomad"]\nenvs = ["staging"]\n[jobs."b.nomad"]\nenvs = ["prod"]'
    site.commit(cron("a", 1) | cron("b", 1) | {"nomad-ci.toml": config})
    assert site.plan("--out", saved, code=2).codes == ["usage"]
    site.plan("--env", "staging", "--out", saved)
    text = (site.root / saved).read_text()
    assert "`staging`" in site.deploy("--env", "prod", "--plan", saved, code=2).problem("plan-file")["message"]
    for content, code in (
        (text[:-40], "plan-file"),
        (text.replace('"submit"', '"nothing"'), "plan-file"),
        ("[]", "plan-file"),
        (b"\xff\x00\x01", "plan-file"),
        ("[" * 100_000, "plan-file"),
        (None, "plan-file"),
        (json.dumps(json.loads(text) | {"nomad_ci_plan": 2}), "newer-format"),
    ):
        site.write({saved: content})
        run = site.deploy("--env", "staging", "--plan", saved, code=2)
        assert (run.codes, run.problem(code)["path"]) == ([code], saved)
    assert site.versions() == {}
    site.write({saved: "\ufeff" + text.replace("\n", "\r\n")})
    assert site.deploy("--env", "staging", "--plan", saved).results == {"a": "deployed"}


def test_strict_fails_for_as_long_as_anything_is_not_as_head_has_it(site):
    site.commit(cron("cron", 1) | {"migrate.nomad": batch("migrate")})
    site.deploy("--strict")
    site.status("--strict")
    site.commit({"migrate.nomad": batch("migrate", script="false")})
    assert site.status("--strict", code=1).codes == ["strict"]
    site.deploy("--strict", code=1)

    site.commit(cron("cron", 2))
    run = site.deploy("--strict", code=1)
    assert (run.results, run.problem("strict")["job"]) == (
        {"cron": "deployed", "migrate": "held"},
        f"{site.namespace}/migrate",
    )
    site.deploy()
    site.status("--strict", code=1)

    site.ship({"migrate.nomad": batch("migrate", script="true; true")}, "--strict")
    site.status("--strict")
    site.run_by_hand(periodic("cron"))
    assert site.status("--strict", code=1).codes == ["drift"]


def test_a_migration_that_was_adopted_as_done_passes_strict(site):
    site.run_by_hand(periodic("cron"))
    site.ship({"cron.nomad": periodic("cron"), "migrate.nomad": batch("migrate")}, "--strict")
    assert site.status("--strict").jobs["migrate"]["health"] == "unknown"


def test_strict_fails_a_run_for_an_older_commit(site):
    old = site.commit(cron("cron", 1))
    site.deploy()
    site.ship(cron("cron", 2))
    site.git("checkout", "-q", old)
    site.deploy()
    site.deploy("--strict", code=1)


def test_an_environment_with_a_branch_refuses_other_commits(site, tmp_path):
    config = f'project = "{site.project}"\n[envs.prod]\nbranch = "main"'
    site.commit(cron("cron", 1) | {"nomad-ci.toml": config})
    laptop = site.clone(tmp_path / "laptop")
    assert site.deploy(at=laptop).results == {"cron": "deployed"}

    laptop.commit(cron("cron", 2))
    problem = site.deploy(at=laptop, code=1).problem("wrong-branch")
    assert (problem["path"], problem["line"], site.versions()) == ("nomad-ci.toml", 3, {"cron": 0})
    assert laptop.ask("plan", env=site.token("plan")).jobs["cron"]["change"] == "changed"

    site.git("pull", "-q", laptop.root, "main")
    site.commit({"README.md": "the branch has moved on"})
    assert site.deploy(at=laptop).results == {"cron": "deployed"}
