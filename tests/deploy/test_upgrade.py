"""The first release's own code deploys, and this code takes over from it."""

import itertools
import json
import sys
import threading

import pytest
from msgspec.structs import replace

from nomad_ci.commands.runs import open_cluster
from nomad_ci.ledger.owner import Owner
from nomad_ci.ledger.store import Ledger
from tests.helpers.jobspecs import IMPATIENT, NO_RETRIES, env, periodic, service
from tests.helpers.repository import PROJECT, finish
from tests.helpers.servers import Proxy, serving

SECRET = {"NOMAD_VAR_password": "correct horse"}
CONFIG = '[jobs."{migrate,collected}.nomad"]\ntrigger_files = ["schema.sql"]\ntrigger_jobs = ["web"]'
STATES = {
    "web": "deployed",
    "rich": "deployed",
    "tagged": "deployed",
    "cron": "deployed",
    "migrate": "deployed",
    "collected": "deployed",
    "broken": "failed",
    "crashing": "failed",
    "canary": "awaiting_promotion",
    "sent-service": "submitting",
    "sent-batch": "submitting",
    "watched-service": "watching",
    "watched-batch": "watching",
}
IN_MID_ATTEMPT = [name for name, state in STATES.items() if state in ("submitting", "watching")]
STILL_WAITING = {"broken": "held", "crashing": "held", "canary": "awaiting_promotion"}


def stored_entries(site):
    pages = [items for path, items in site.ledger().items() if "/page-" in path]
    return [json.loads(text) for page in pages for key, text in page.items() if key != "format"]


def formats(site):
    """Those of the header, the pages and the entries."""
    of_variables = {int(items["format"]) for items in site.ledger().values()}
    return of_variables | {entry.get("format", 1) for entry in stored_entries(site)}


def all_that_ran(site):
    allocations = {(item["ID"], item["DesiredStatus"]) for item in site.get("allocations")}
    return site.versions(), allocations, {name: site.runs(name) for name in STATES}


def kill_in_mid_attempt(site, old_code):
    """Each job gets as far as its name says, and the deploy is killed once they all have."""
    process = None
    everyone = threading.Barrier(len(IN_MID_ATTEMPT), action=lambda: process.kill(), timeout=90)

    def interfere(request, forward):
        reply = forward()
        has_landed = request.path.startswith("/v1/jobs") and b'"sent-' in request.body
        is_watching = request.path.startswith("/v1/job/watched-") and "/evaluations" in request.path
        if has_landed or is_watching:
            everyone.wait()
            return None
        return reply

    with serving(Proxy(site.agent.address, interfere)) as address:
        process = site.start_deploy(env=old_code | SECRET | {"NOMAD_ADDR": address})
        assert finish(process).code == -9
    site.let_lease_lapse()


def leave_jobs_in_many_states(site, old_code):
    def ship(files, *args, code=0):
        site.write(files).run("lock", env=old_code)
        site.commit()
        token = site.token("deploy", edit=lambda rules: rules + '\nhost_volume "data" {\npolicy = "read"\n}\n')
        site.deploy(*args, env=old_code | SECRET | token, code=code)

    with_secret = {"top": 'variable "password" {}', "task": env(PASSWORD="var.password")}
    first = {
        "web.nomad": service("web"),
        "rich.nomad": (PROJECT / "tests/data/rich-job/rich.nomad").read_text(),
        "tagged.nomad": service("tagged", top='variable "tag" {\ndefault = "1"\n}', task=env(TAG="var.tag")),
        "cron.nomad": site.counted("cron", build=periodic),
        "collected.nomad": site.counted("collected", **with_secret),
        "canary.nomad": service("canary", update="canary = 1"),
        "sent-service.nomad": service("sent-service"),
        "schema.sql": "1",
        "nomad-ci.toml": CONFIG,
    }
    ship(first, "--var", "tagged:tag=2")
    site.collect("collected")
    second = {
        "migrate.nomad": site.counted("migrate", **with_secret),
        "broken.nomad": site.counted("broken", "false"),
        "crashing.nomad": service("crashing", script="false", pace=IMPATIENT, group=NO_RETRIES),
        "canary.nomad": service("canary", update="canary = 1", task=env(A=1)),
    }
    ship(second, code=1)
    third = {
        "sent-service.nomad": service("sent-service", task=env(A=1)),
        "sent-batch.nomad": site.counted("sent-batch"),
        "watched-service.nomad": service("watched-service"),
        "watched-batch.nomad": site.counted("watched-batch"),
    }
    site.write(third).run("lock", env=old_code)
    site.commit()
    kill_in_mid_attempt(site, old_code)
    for name in ("sent-service", "watched-service"):
        site.wait_until_stable(name)
    for name in ("sent-batch", "watched-batch"):
        site.wait_until_dead(name)


def register_again_by_hand(site, name):
    """Stamps the job, which gives it a new version and the same settings, so that only its digests can clear it."""
    job = site.job(name)
    stamped = job | {"Meta": (job["Meta"] or {}) | {"nomad_ci_run": "by hand"}}
    site.agent.call("POST", "jobs", {"Job": stamped}, namespace=site.namespace)
    assert site.job(name)["JobModifyIndex"] != job["JobModifyIndex"]


def test_an_upgrade_restarts_and_reruns_nothing(site, old_code):
    leave_jobs_in_many_states(site, old_code)
    assert {entry["id"]: entry["state"] for entry in stored_entries(site)} == STATES
    assert formats(site) == {1}
    old_ledger, before = site.ledger(), all_that_ran(site)
    ran_once = {name for name, count in before[2].items() if count == 1}
    assert ran_once == {"migrate", "collected", "broken", "sent-batch", "watched-batch"}

    # Reading takes no right to write, and migrates nothing.
    site.run("lock", "--check")
    expected = dict.fromkeys([*IN_MID_ATTEMPT, "canary"], "resumes") | {"broken": "held", "crashing": "held"}
    assert site.plan().effects == expected
    status = site.status().jobs
    assert status.keys() == STATES.keys()
    assert [name for name, job in status.items() if job["drift"]] == []
    assert site.ledger() == old_ledger

    assert site.deploy(env=SECRET).results == dict.fromkeys(IN_MID_ATTEMPT, "deployed") | STILL_WAITING
    assert formats(site) == {3}
    assert all_that_ran(site) == before

    # Each job is now rendered, and held against the digests that the old code stored.
    comments = {f"{name}.nomad": "# a comment\n" + site.read(f"{name}.nomad") for name in STATES}
    rotated = {"NOMAD_VAR_password": "battery staple"}
    assert site.ship(comments, env=rotated) == dict.fromkeys(STATES, "unchanged") | STILL_WAITING
    assert all_that_ran(site) == before

    for name in ("rich", "cron"):
        register_again_by_hand(site, name)
    assert [name for name, job in site.status().jobs.items() if job["drift"]] == []

    assert site.ask("promote", "canary", env=site.token("deploy")).results == {"canary": "deployed"}
    assert site.job("canary")["Version"] == before[0]["canary"]

    site.commit({"web.nomad": service("web", task=env(A=1))})
    new_ledger, versions = site.ledger(), site.versions()
    assert site.plan(env=old_code, code=2).codes == ["newer-format"]
    assert site.deploy(env=old_code | rotated, code=2).codes == ["newer-format"]
    assert (site.ledger(), site.versions()) == (new_ledger, versions)

    # The triggers that the old code stored still fire.
    assert site.deploy(env=rotated).results["web"] == "deployed"
    assert (site.runs("migrate"), site.runs("collected")) == (2, 2)


def test_the_triggers_that_the_old_code_stored_follow_content(site, old_code):
    namespaces = {"one.nomad": site.add_namespace(), "two.nomad": site.add_namespace()}

    def web(path, value):
        return {path: periodic("web", job=f'namespace = "{namespaces[path]}"', task=env(A=value))}

    config = '[jobs."smoke.nomad"]\ntrigger_jobs = ["web"]\ntrigger_files = ["a.sql", "b.sql"]'
    files = {"smoke.nomad": site.counted("smoke"), "a.sql": "a", "b.sql": "b", "nomad-ci.toml": config}
    site.ship(files | web("one.nomad", 1) | web("two.nomad", 2), env=old_code)
    site.commit({"nomad-ci.toml": config.replace(', "b.sql"', "")})
    assert site.plan().effects == {"smoke": "nothing"}
    assert site.deploy().results == {"smoke": "unchanged"}
    assert site.ship(web("one.nomad", 3))["smoke"] == "deployed"
    assert site.runs("smoke") == 2


OPEN_OLD_LEDGER = """
import os, sys
from dataclasses import replace
from nomad_ci.nomad import connection, entry
from nomad_ci.nomad.api import Cluster
from nomad_ci.nomad.ledger import Ledger, Owner, _size
from nomad_ci.problems import Failure

ledger = Ledger(Cluster(connection.connect(os.environ)), "default", Owner(sys.argv[1], "default"))
try:
    ledger.load()
except Failure as error:
    print(error.problems[0].code)
    sys.exit()
"""
FILL_OLD_LEDGER = """
[real] = ledger.entries.values()
ledger.record(*(replace(real, id=f"job-{number}") for number in range(200)))
ledger.record(replace(real, vars={"large": "x" * (62_900 - _size(ledger._pages[0]))}))
"""
LIST_OLD_LEDGER = "print(sorted(map(entry.dumps, ledger.entries.values())))"


class Cut(Exception):
    pass


def migrate_until(ledger, write, after):
    """Returns whether the migration got as far as that write."""
    numbers, put = itertools.count(), ledger.cluster.put_variable

    def put_or_cut(*arguments):
        if next(numbers) != write:
            return put(*arguments)
        if after:
            put(*arguments)
        raise Cut

    ledger.cluster.put_variable = put_or_cut
    try:
        ledger.migrate()
    except Cut:
        return True
    return False


@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
def test_a_migration_can_be_cut_short_at_any_write(site, old_code, after):
    token = site.token("deploy")

    def with_old_ledger(script):
        run = site.execute(sys.executable, "-c", OPEN_OLD_LEDGER + script, site.project, env=old_code | token)
        assert run.code == 0, run.err
        return run.out.strip()

    def opened():
        ledger = Ledger(open_cluster(site.env | token), "default", Owner(site.project, "default"))
        ledger.load()
        return ledger

    def contents(ledger):
        return ledger.header, {address: replace(entry, serial=0) for address, entry in ledger.entries.items()}

    def restore(variables):
        for path in site.ledger():
            site.agent.call("DELETE", f"var/{path}")
        for path, items in variables.items():
            site.agent.call("PUT", f"var/{path}", {"Items": items})

    site.ship({"a.nomad": periodic("a")}, env=old_code)
    with_old_ledger(FILL_OLD_LEDGER)
    original, expected, as_the_old_code_reads_it = site.ledger(), contents(opened()), with_old_ledger(LIST_OLD_LEDGER)
    assert len(expected[1]) == 201
    assert len(original) > 3

    for write in itertools.count():
        restore(original)
        was_cut = migrate_until(opened(), write, after)
        assert contents(opened()) == expected
        is_untouched = site.ledger() == original
        assert with_old_ledger(LIST_OLD_LEDGER) == (as_the_old_code_reads_it if is_untouched else "newer-format")
        opened().migrate()
        assert contents(opened()) == expected
        assert (formats(site), len(stored_entries(site))) == ({3}, 201)
        if not was_cut:
            break
    first_page = site.ledger_path("page-0")
    assert site.ledger()[first_page].keys() < original[first_page].keys(), "no entry had to move"
    assert write > len(original)
