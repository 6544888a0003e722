import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace

from nomad_ci.commands.runs import open_cluster
from nomad_ci.ledger.entry import Entry, Release
from nomad_ci.ledger.formats import Header
from nomad_ci.ledger.owner import Owner
from nomad_ci.ledger.store import Ledger
from nomad_ci.lock import file_format
from support.agent import eventually
from tests.helpers.jobspecs import env, periodic, template
from tests.helpers.servers import Proxy, is_write, serving

VERSION_1 = Path(__file__).parents[1] / "data" / "version-1"
VERSION_2 = VERSION_1.with_name("version-2")


def open_ledger(site, project=None, address=None, env="default"):
    ledger = Ledger(
        open_cluster({"NOMAD_ADDR": address or site.agent.address} | site.token("deploy")),
        "default",
        Owner(project or site.project, env),
    )
    ledger.load()
    return ledger


@pytest.mark.parametrize(
    ("name", "items", "code", "exit_code"),
    [
        ("header", {"format": "4"}, "newer-format", 2),
        ("header", {"format": "1", "pages": "x"}, "damaged-ledger", 1),
        ("page-0", {"format": "1", "x": "{"}, "damaged-ledger", 1),
        ("page-0", {"format": "1", "x": '{"state": "deployed", "id": 3}'}, "damaged-ledger", 1),
        ("page-0", {"other": "x"}, "damaged-ledger", 1),
        ("page-0", None, "damaged-ledger", 1),
    ],
)
def test_a_damaged_or_newer_ledger_changes_nothing(site, name, items, code, exit_code):
    site.ship({"a.nomad": periodic("a")})
    site.commit({"a.nomad": periodic("a", task=env(A=1))})
    site.put_variable(name, items) if items else site.agent.call("DELETE", f"var/{site.ledger_path(name)}")
    before = site.ledger()
    assert site.deploy(code=exit_code).codes == [code]
    assert (site.ledger(), site.versions()) == (before, {"a": 0})
    site.agent.call("DELETE", f"var/{site.ledger_path('header')}")
    assert site.deploy().results == {"a": "deployed"}


def test_10000_jobs_fit_and_an_entry_can_outgrow_its_page(site):
    site.ship({"a.nomad": periodic("a", task=template('file("a.txt")')), "a.txt": "a"})
    ledger = open_ledger(site)
    [real] = ledger.entries.values()
    ledger.record(*(replace(real, id=f"job-{number}") for number in range(10_000)))
    ledger.record(replace(real, waiting=Release(vars={"large": "x" * 50_000})))
    reopened = open_ledger(site)
    assert reopened.entries == ledger.entries
    assert len(reopened.entries) == 10_001
    reopened.forget(real.address)
    assert real.address not in open_ledger(site).entries


@pytest.mark.parametrize(("refused", "writes"), [(None, 2), (2, 3)])
def test_entries_that_wait_share_a_write_but_not_its_failure(site, refused, writes):
    entries, page_writes = [Entry("global", "default", f"j{n}", f"{n}.nomad", "deployed") for n in range(6)], []

    def hold_the_first(request, forward):
        if is_write(request) and "/page-0" in request.path and b"nomad" in request.body.partition(b"Items")[2]:
            page_writes.append(request)
            if len(page_writes) == 1:
                eventually(lambda: len(ledger._waiting) == 5, "the others to queue up")
            if len(page_writes) == refused:
                return 403, {}, b"injected"
        return forward()

    with serving(Proxy(site.agent.address, hold_the_first)) as address, ThreadPoolExecutor(6) as pool:
        ledger = open_ledger(site, address=address)
        ledger.write_header(Header())
        records = [pool.submit(ledger.record, entries[0])]
        eventually(lambda: page_writes, "the first write")
        records += [pool.submit(ledger.record, entry) for entry in entries[1:]]
        stored = {entry.address for entry, record in zip(entries, records, strict=True) if not record.exception()}
    assert (len(page_writes), len(stored)) == (writes, 5 if refused else 6)
    assert open_ledger(site).entries.keys() == ledger.entries.keys() == stored


def test_a_var_that_fits_no_page_is_refused_before_anything_deploys(site):
    site.ship({"a.nomad": periodic("a", top='variable "v" {\ndefault = ""\n}'), "b.nomad": periodic("b")})
    site.commit({"b.nomad": periodic("b", task=env(A=1))})
    run = site.deploy("--var", f"v={'x' * 64_000}", code=2)
    assert (run.problem("limit")["path"], site.versions()) == ("a.nomad", {"a": 0, "b": 0})
    assert site.deploy().results == {"b": "deployed"}


def test_any_project_name_works_and_stays_apart(site):
    for project in (f"{site.project}.é @", f"{site.project}-é @", site.project * 20):
        ledger = open_ledger(site, project)
        assert ledger.header is None
        ledger.record(Entry("global", "default", "a", "a.nomad", "deployed"))
        ledger.write_header(Header())


def test_one_change_in_1000_jobs_renders_one_job_and_makes_few_requests(site, tmp_path):
    jobs = {
        f"jobs/{number}.nomad": periodic(f"j{number}", task=template(f'file("{number}.txt")')) for number in range(1000)
    }
    staging = site.add_namespace()
    site.write({"nomad-ci.toml": f'[envs.production]\n[envs.staging]\nnamespace = "{staging}"'})
    site.commit(jobs | {f"jobs/{number}.txt": "1" for number in range(1000)})
    site.deploy("--max-parallel", "4", "--env", "production")
    spy = tmp_path / "bin" / "nomad"
    spy.parent.mkdir()
    spy.write_text(f'#!/bin/sh\necho "$1" >> {tmp_path}/calls\nexec {site.agent.binary} "$@"\n')
    spy.chmod(0o755)
    proxy = Proxy(site.agent.address)
    with serving(proxy) as address:
        variables = {"NOMAD_ADDR": address, "PATH": f"{spy.parent}{os.pathsep}{site.env['PATH']}"}
        assert site.ship({"jobs/7.txt": "2"}, "--env", "production", env=variables) == {"j7": "deployed"}
    assert (tmp_path / "calls").read_text().split().count("job") == 1
    assert len(proxy.requests) <= 100

    # Only staging's ledger is asked about the other jobs, so a copy spares a second first deploy.
    theirs, ours = (open_ledger(site, env=name) for name in ("staging", "production"))
    theirs.record(*(replace(entry, namespace=staging) for entry in ours.entries.values() if entry.id != "j7"))
    theirs.write_header(ours.header)
    site.ship({"jobs/7.txt": "3"}, "j7", "--env", "staging")
    proxy = Proxy(site.agent.address)
    with serving(proxy) as address:
        promoted = site.deploy("--env", "production", "--from", "staging", env={"NOMAD_ADDR": address})
    assert promoted.results == {"j7": "deployed"}
    assert len(proxy.requests) <= 100


def restore(site, release, *stored):
    """Brings back a repository and the variables that a release wrote, and checks that its lock still holds."""
    written = (release / "repository" / "nomad-ci.lock").read_bytes()
    assert file_format.dumps(file_format.loads(written)) == written
    paths = [path for path in (release / "repository").rglob("*") if path.is_file()]
    site.commit({str(path.relative_to(release / "repository")): path.read_bytes() for path in paths})
    site.run("lock", "--check")
    # The commits that the ledger names were not kept, so this is a shallow clone of that repository.
    site.write({".git/shallow": site.git("rev-parse", "HEAD") + "\n"})
    for name in stored:
        for path, items in json.loads((release / name).read_text()).items():
            site.agent.call("PUT", f"var/{path}", {"Items": items})


def test_all_that_version_2_stored_opens_whole(site):
    """These were written by release 0.2.0. Never regenerate them."""
    restore(site, VERSION_2, "ledger.json", "history.json")
    site.env["NOMAD_NAMESPACE"] = "default"
    site.by_hand("volume", "create", "volume.hcl")
    site.by_hand("namespace", "apply", "namespace.hcl")
    site.by_hand("acl", "policy", "apply", "-namespace=default", "-job=v2-cron", "v2-policy", "v2-policy.hcl")
    site.agent.call("PUT", "node/pools", {"Name": "v2-pool", "Description": "first"})
    ledger = open_ledger(site, "fixtures/version-2")
    states = {entry.id: entry.state for entry in (*ledger.entries.values(), *ledger.resources.values())}
    names = ("setup", "cron", "blog", "shop", "data", "space", "pool", "policy")
    assert states == {f"v2-{name}": "deployed" for name in names} | {"v2-broken": "failed"}
    assert [pause.reason for pause in ledger.holds.current.pauses] == ["stock-taking"]
    history = site.operate("history", "v2-cron").jobs["v2-cron"]["history"]
    assert [(event["version"], event["vars"], event["rollback"]) for event in history] == [
        (2, {"tag": "1"}, True),
        (1, {"tag": "2"}, False),
        (0, {"tag": "1"}, False),
    ]
    # Only what the plan file has goes ahead: nothing else restarts or runs again, and the rollback still holds.
    run = site.deploy("--plan", str(VERSION_2 / "plan.json"), env=site.management | {"NOMAD_VAR_key": "fixture"})
    done = {"v2-later": "deployed", "pool.hcl": "deployed", "volume.hcl": "unchanged"}  # which has a new ID here
    assert run.outcomes == done | {"v2-broken": "held", "v2-cron": "held"}
    assert "rolled back from" in str(run.json["problems"])


def test_a_version_1_lock_and_ledger_open_whole(site):
    """These were written by the first release. Never regenerate them."""
    restore(site, VERSION_1, "ledger.json")
    ledger = open_ledger(site, "fixtures/version-1")
    assert {entry.id: entry.state for entry in ledger.entries.values()} == {
        "setup": "deployed",
        "broken": "failed",
        "cron": "deployed",
    }
    # The same digests mean that an upgrade neither reruns nor restarts anything.
    values = {"NOMAD_NAMESPACE": "default", "NOMAD_VAR_key": "fixture"}
    assert site.deploy(env=values).results == {"broken": "held"}
    assert site.ship({"setup.nomad": "# a comment\n" + site.read("setup.nomad")}, env=values) == {
        "setup": "unchanged",
        "broken": "held",
    }
