"""Nothing is stopped, lost or run because two features met."""

import signal

import pytest

from support.agent import eventually
from tests.helpers.jobspecs import env, periodic, service
from tests.helpers.repository import finish
from tests.helpers.resources import config, pool, unique
from tests.helpers.servers import Proxy, serving

WITH_DEFAULT = {"top": 'variable "pw" {\ndefault = "dev-only"\n}', "task": env(PW="var.pw")}
GIVEN = {"NOMAD_VAR_pw": "production"}


def password(site, name):
    return site.job(name)["TaskGroups"][0]["Tasks"][0]["Env"]["PW"]


def test_force_restarts_an_unchanged_job_without_its_secret_and_never_waives_it(site):
    files = {
        "web.nomad": service("web", **WITH_DEFAULT),
        "once.nomad": site.counted("once", **WITH_DEFAULT),
        "cron.nomad": site.counted("cron", build=periodic, **WITH_DEFAULT),
    }
    site.ship(files, env=GIVEN)
    before = site.running("web")
    assert site.plan("web", "--force").effects == {"web": "restarts"}
    run = site.deploy("web", "once", "cron", "--force", env={"NOMAD_VAR_pw": ""})  # as a workflow has an unset secret
    assert run.results == dict.fromkeys(("web", "once", "cron"), "deployed")
    assert before.isdisjoint(site.running("web"))
    assert (site.runs("once"), site.runs("cron")) == (2, 1)
    assert {password(site, name) for name in run.results} == {"production"}
    assert "production" not in site.get("job/web/submission", version=1)["Source"]
    assert site.deploy(env=GIVEN).jobs == {}

    # Nomad's copy of a one-shot job has the secret from before a rotation.
    site.deploy("once", env={"NOMAD_VAR_pw": "rotated"})
    assert site.deploy("once", "--force", code=2).results == {"once": "failed"}

    site.commit({"web.nomad": service("web", memory=11, **WITH_DEFAULT)})
    versions = site.versions()
    assert "--drop-var pw" in site.deploy("web", "--force", code=2).problem("missing-input")["hint"]
    assert site.versions() == versions
    assert site.deploy("web", "--drop-var", "pw").results == {"web": "deployed"}
    assert password(site, "web") == "dev-only"
    assert site.deploy("web").jobs == {}


def test_force_without_the_secret_undoes_an_edit_by_hand_but_cannot_remake_a_purged_job(site):
    site.ship({"cron.nomad": periodic("cron", **WITH_DEFAULT)}, env=GIVEN)
    site.by_hand("job", "stop", "-detach", "cron")
    assert site.deploy("cron", "--force").results == {"cron": "deployed"}
    assert (password(site, "cron"), site.job("cron")["Stop"]) == ("production", False)
    site.by_hand("job", "stop", "-purge", "-detach", "cron")
    assert site.deploy("cron", "--force", code=2).problem("missing-input")
    assert site.job("cron") is None


def test_a_pause_keeps_a_canary_from_being_promoted(site):
    def web(value):
        return {"web.nomad": service("web", update="canary = 1", task=env(A=value))}

    def is_promoted():
        return site.get("job/web/deployment")["TaskGroups"]["g"]["Promoted"]

    def cancel_at_the_promotion(request, forward):
        if "/deployment/promote/" not in request.path:
            return forward()
        process.send_signal(signal.SIGTERM)
        return None

    site.ship(web(1) | {"nomad-ci.toml": "[defaults]\npromote = true"})
    site.commit(web(2))
    with serving(Proxy(site.agent.address, cancel_at_the_promotion)) as address:
        process = site.start_deploy(env={"NOMAD_ADDR": address})
        assert finish(process).code == 130
    site.operate("pause", "--reason", "freeze")
    site.commit({"README.md": "words"})
    run = site.deploy()
    assert (run.results, run.codes.count("paused"), is_promoted()) == ({"web": "held"}, 1, False)
    site.operate("resume")
    assert site.deploy().results == {"web": "deployed"}
    eventually(is_promoted, "the promotion")


@pytest.mark.parametrize("settings", ["", "[defaults]\nderegister_on_destroy = false"], ids=["stopped", "released"])
def test_a_paused_job_whose_file_and_id_are_renamed_gets_no_second_copy(site, settings):
    site.ship({"web.nomad": periodic("web"), "keep.nomad": periodic("keep"), "nomad-ci.toml": settings})
    site.operate("pause", "web", "--reason", "incident")
    site.commit({"web.nomad": None, "shop.nomad": periodic("shop"), "keep.nomad": periodic("keep", memory=11)})
    assert site.plan().effects == {"web": "held", "shop": "held", "keep": "future_runs"}
    assert site.deploy().results == {"web": "held", "shop": "held", "keep": "deployed"}
    run = site.deploy("shop", "--force")
    assert "`nomad-ci resume web`" in run.problem("paused")["hint"]
    assert site.job("shop") is None
    site.operate("resume", "web")
    assert site.deploy().results == {"web": "released" if settings else "stopped", "shop": "deployed"}


def test_a_paused_job_that_is_only_excluded_holds_no_new_job(site):
    site.ship({"web.nomad": periodic("web")})
    site.operate("pause", "web", "--reason", "incident")
    results = site.ship({"nomad-ci.toml": 'exclude = ["web.nomad"]', "shop.nomad": periodic("shop")})
    assert results == {"web": "released", "shop": "deployed"}


@pytest.mark.parametrize("count", [2, 402], ids=["few", "too many to store"])
def test_a_trigger_that_goes_and_comes_back_runs_nothing(site, count):
    config = '[jobs."migrate.nomad"]\ntrigger_files = ["sql/*"]\ntrigger_jobs = ["web"]'
    files = {f"sql/{number}.sql": str(number) for number in range(count)}
    site.ship(files | {"migrate.nomad": site.counted("migrate"), "web.nomad": periodic("web"), "nomad-ci.toml": config})
    for away, back in (({"sql/1.sql": None}, {"sql/1.sql": "1"}), ({"nomad-ci.toml": ""}, {"nomad-ci.toml": config})):
        assert site.ship(away) == {"migrate": "unchanged"}
        assert site.status("--strict").jobs["migrate"]["pending"] is False
        assert site.ship(back) == {"migrate": "unchanged"}
    assert site.runs("migrate") == 1
    assert site.ship({"sql/1.sql": "other"}) == {"migrate": "deployed"}


def test_a_first_deploy_on_an_empty_cluster_does_not_count_a_migration_as_done(site):
    files = {"migrate.nomad": site.counted("migrate"), "web.nomad": service("web"), "cron.nomad": periodic("cron")}
    base = site.commit(files | {"nomad-ci.toml": '[jobs."web.nomad"]\ndepends_on = ["migrate"]'})
    site.commit()
    assert site.deploy("--base", base).results == {"migrate": "held", "web": "adopted", "cron": "adopted"}
    assert site.status().jobs["migrate"]["health"] == "not run"
    assert site.plan("--repair").effects == {"migrate": "held", "web": "held", "cron": "future_runs"}
    assert site.deploy("web", "--repair", code=1).results == {"web": "blocked"}
    run = site.deploy("--repair", "--strict", code=1)
    assert run.results == {"migrate": "held", "web": "held", "cron": "deployed"}
    assert "`nomad-ci deploy migrate --force`" in run.problem("held")["hint"]
    assert "strict" in site.status("migrate", "--strict", code=1).codes
    assert (site.runs("migrate"), site.job("web")) == (0, None)

    site.deploy("migrate", "--force")
    assert site.deploy("--repair", "--strict").results == {"web": "deployed"}
    assert site.runs("migrate") == 1


def test_a_migration_whose_service_never_ran_is_not_done_until_someone_says_so(site):
    site.run_by_hand(periodic("other"))
    files = {f"{name}.nomad": periodic(name) for name in ("other", "web")}
    files |= {f"{name}.nomad": site.counted(name) for name in ("migrate", "collected")}
    config = '[jobs."web.nomad"]\ndepends_on = ["migrate"]\n[jobs."other.nomad"]\ndepends_on = ["collected"]'
    results = site.ship(files | {"nomad-ci.toml": config})
    assert (results["migrate"], results["collected"]) == ("held", "adopted")
    assert site.deploy("migrate", "--adopt").results == {"migrate": "adopted"}
    assert site.deploy("--repair", "--strict").results == {"web": "deployed"}
    assert (site.runs("migrate"), site.runs("collected")) == (0, 0)


def test_a_merge_that_does_not_touch_a_hotfix_leaves_it(site):
    fix = {"web.nomad": periodic("web", task=env(FIX=1))}
    site.ship({"web.nomad": periodic("web"), "other.nomad": periodic("other")})
    site.git("switch", "-q", "-c", "hotfix")
    site.ship(fix | {"relief.nomad": periodic("relief")}, "web", "relief")
    site.git("switch", "-q", "main")
    for memory in (11, 12):
        site.commit({"other.nomad": periodic("other", memory=memory)})
        assert site.plan().effects == {"web": "held", "relief": "held", "other": "future_runs"}
        run = site.deploy()
        assert run.results == {"web": "held", "relief": "held", "other": "deployed"}
    assert "has not been merged" in run.problem("held")["message"]

    assert site.ship(fix | {"relief.nomad": periodic("relief")}) == {}  # as a squash merge has it
    assert site.ship({"web.nomad": periodic("web")}) == {"web": "deployed"}


def test_a_paused_resource_whose_file_and_name_are_renamed_gets_no_second_copy(site):
    old, new = unique("pool"), unique("pool")
    site.ship({"pools/old.hcl": pool(old), "nomad-ci.toml": config("pools")}, env=site.management)
    site.operate("pause", old, "--reason", "incident")
    site.commit({"pools/old.hcl": None, "pools/new.hcl": pool(new)})
    assert site.deploy(env=site.management).outcomes["pools/new.hcl"] == "held"
    site.operate("resume", old)
    assert site.deploy(env=site.management).outcomes == {"pools/new.hcl": "deployed"}


def test_a_plan_that_could_not_know_a_deployed_tag_still_stands(site, tmp_path):
    def web(memory):
        return {"web.nomad": periodic("web", top='variables {\ntag = "1"\n}', task=env(TAG="var.tag"), memory=memory)}

    base, saved = site.commit(web(10)), str(tmp_path / "plan")
    site.deploy("--var", "tag=2")
    site.commit(web(11))
    site.run("plan", "--offline", "--base", base, "--out", saved)
    assert site.deploy("--plan", saved).results == {"web": "deployed"}
    site.commit(web(12))
    assert site.deploy("--plan", saved, code=1).results == {"web": "held"}
