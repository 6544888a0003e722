"""0.2.0's own code stores a ledger, a history, holds, a plan file and a comment's plan. This code takes them up."""

import json
import re

from tests.deploy.test_ledger import open_ledger
from tests.helpers.jobspecs import env, periodic, service
from tests.helpers.resources import config, pool, unique
from tests.helpers.tags import cron, live, web

SECRET = {"NOMAD_VAR_password": "correct horse"}
TAGGED = {"top": 'variables {\ntag = "1"\n}', "task": env(TAG="var.tag")}
# Times, Nomad's indexes, and what the ledger has gained since.
VARYING = {"time", "index", "created", "origin_index", "began", "serial", "child", "run_commit", "head", "settings"}
VARYING |= {"failed_in_format_2", "cause"}


def commits(site):
    """Makes the story's two commits."""
    migrate = site.counted("migrate", top='variable "password" {}', task=env(PASSWORD="var.password"))
    settings = f'project = "{site.project}"\n[jobs."migrate.nomad"]\ntrigger_files = ["*.sql"]\n'
    files = {
        "migrate.nomad": migrate,
        "broken.nomad": site.counted("broken", "false"),
        "tagged.nomad": periodic("tagged", **TAGGED),
        "shop.nomad": service("shop"),
        "1.sql": "1",
        "pools/a.hcl": pool(unique("pool")),
        "nomad-ci.toml": settings + config("pools"),
    }
    first = site.commit(files, lock=True)
    return first, site.commit({"shop.nomad": service("shop", task=env(BAD=1))}, lock=True)


def play(site, first, second, code):
    def run(*args, **options):
        site.operate(*args, env=code | SECRET | site.management, **options)

    site.git("reset", "-q", "--hard", first)
    site.run("lock", "--check", env=code)
    run("deploy", "--var", "tagged:tag=2", code=1)
    site.git("reset", "-q", "--hard", second)
    run("deploy")
    run("rollback", "shop")
    run("pause", "tagged", "--reason", "incident")


def stored(site):
    """Each Variable of the site's project, less what varies from one run to the next."""

    def settled(value, name=""):
        if isinstance(value, str) and value.startswith(("{", "[")):
            return settled(json.loads(value))
        if isinstance(value, list):
            return [settled(item) for item in value]
        if isinstance(value, dict):
            varying = VARYING | ({"secrets"} if name == "registration" else set())
            return {key: settled(item, key) for key, item in value.items() if key not in varying}
        return value

    found = {}
    for namespace in ("default", site.namespace):
        for item in site.get("vars", prefix="nomad-ci/", namespace=namespace):
            items = site.get(f"var/{item['Path']}", namespace=namespace)["Items"]
            is_ours = site.namespace in item["Path"] or items.get("project") == site.project
            if is_ours and not re.fullmatch("nomad-ci/history/.*/holds", item["Path"]):  # 0.2.0 kept no past pauses
                found[namespace, item["Path"]] = settled(items)
    return found


def test_what_the_previous_release_stored_migrates_to_what_this_one_stores(site, previous_code):
    first, second = commits(site)
    play(site, first, second, previous_code)
    ledger = open_ledger(site, site.project)
    ledger.migrate()
    for address in ledger.entries:
        ledger.history.write_back(address)
    before = stored(site)
    assert {path.split("/")[1] for _, path in before} == {"ledgers", "history", "holds", "owners"}

    for namespace, path in before:
        site.agent.call("DELETE", f"var/{path}", namespace=namespace)
    for name in site.versions():
        site.by_hand("job", "stop", name)
        site.by_hand("job", "stop", "-purge", "-detach", name)
    site.by_hand("node", "pool", "delete", site.read("pools/a.hcl").split('"')[1])
    play(site, first, second, {})
    assert stored(site) == before


def has_all_of(ours, theirs):
    """Whether two JSON values are equal, apart from keys that ours has gained."""
    if isinstance(theirs, dict):
        return all(has_all_of(ours[key], value) for key, value in theirs.items())
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(has_all_of, ours, theirs))
    return ours == theirs


def test_an_upgrade_takes_up_all_that_the_previous_release_stored(fresh, previous_code, tmp_path):
    site, saved = fresh.site, str(tmp_path / "plan")
    play(site, *commits(site), previous_code)
    history = site.operate("history", env=previous_code).json
    versions = site.versions()

    assert has_all_of(site.operate("history").json, history)
    assert site.status().jobs["tagged"]["paused"]["reason"] == "incident"
    deployed = site.git("rev-parse", "HEAD")
    with_api = site.commit({"api.nomad": periodic("api", memory=11)}, lock=True)
    site.ask("plan", "--out", saved, env=previous_code | site.management)
    fresh.run(fresh.on_branch({"web.yml": "workers: 5\n"}), env=previous_code | site.management)

    site.git("reset", "-q", "--hard", deployed)
    assert site.deploy(env=SECRET | site.management).outcomes == {"broken": "held", "shop": "held"}
    assert (site.versions(), site.runs("migrate"), site.runs("broken")) == (versions, 1, 1)

    site.git("reset", "-q", "--hard", with_api)
    assert site.deploy("--plan", saved, env=SECRET | site.management).results["api"] == "deployed"

    merged = fresh.run(fresh.merge(1), env=SECRET | site.management, require_reviewed_plan="true")
    assert merged.report.results["web"] == "deployed"

    site.operate("resume", "tagged")
    site.ship({"tagged.nomad": periodic("tagged", memory=11, **TAGGED)}, "tagged")
    assert site.job("tagged")["TaskGroups"][0]["Tasks"][0]["Env"] == {"TAG": "2"}


def test_an_upgrade_keeps_each_tag_where_it_belongs_and_moves_nothing(site, previous_code):
    def old(*args, **options):
        site.operate(*args, env=previous_code | site.management, **options)

    names = ("plain", "paused", "undone", "refused")
    site.commit(web() | {name: text for job in names for name, text in cron(name=job).items()}, lock=True)
    old("deploy", "--var", "tag=1")
    old("pause", "paused", "--reason", "incident")
    old("deploy", "--var", "tag=2", "--var", "web:tag=bad", "--var", "refused:tag=1", code=1)
    old("rollback", "undone")
    reader = site.token("deploy", edit=lambda rules: re.sub(r'"submit-job",? ?', "", rules))
    site.operate("deploy", "refused", "--var", "tag=9", env=previous_code | reader, code=1)

    versions = site.versions()
    site.deploy()
    assert site.versions() == versions
    site.operate("resume", "paused")
    site.ship(web(2) | {name: text for job in names for name, text in cron(2, job).items()})
    tags = {name: live(site, name) for name in (*names, "web")}
    assert tags == dict.fromkeys(("plain", "paused"), ("2", "2")) | dict.fromkeys(
        ("undone", "refused", "web"), ("1", "2")
    )
    assert site.operate("status", env=previous_code, code=2).codes == ["newer-format"]
