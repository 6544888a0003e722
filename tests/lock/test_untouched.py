"""A commit that touches no job passes and leaves the lock alone. One that touches a job never does."""

import random
from pathlib import Path

import pytest

from nomad_ci.commands import quick_hook
from nomad_ci.lock import touched
from nomad_ci.lock.snapshot import Workspace
from tests.helpers.jobspecs import jobspec, reading

LOCK = "nomad-ci.lock"
COMMITTING = {"GIT_INDEX_FILE": ".git/index"}
CONFIG = """
include = ["*.nomad", "specs/*.txt", "image.hcl"]
[jobs."jobs/web.nomad"]
extra_files = ["extra/**/*.sql"]
"""
FILES = {
    "nomad-ci.toml": CONFIG,
    "jobs/web.nomad": reading('file("a.txt")'),
    "jobs/set.nomad": reading('join("", [for f in fileset("../conf", "*/*.yml") : file("../conf/${f}")])', name="set"),
    "jobs/maybe.nomad": reading('fileexists("opt/b.txt") ? file("opt/b.txt") : file("a.txt")', name="maybe"),
    "jobs/linked.nomad": reading('file("link")', name="linked"),
    "jobs/a.txt": "1",
    "jobs/link": Path("../data/one"),
    "data/one": "1",
    "data/two": "2",
    "conf/x/a.yml": "1",
    "conf/y": Path("../elsewhere"),
    "elsewhere/b.yml": "1",
    "extra/1.sql": "1",
    "image.hcl": 'source "x" {}\n',
    "README.md": "1",
    "docs/old.md": "1",
}


def hook(repo, files, code=0):
    repo.write(files).git("add", "-A")
    return repo.run("lock", "--hook", code=code, env=COMMITTING)


@pytest.fixture
def stale(repo):
    """A bot has edited a job, and run no hook."""
    repo.commit(FILES, lock=True)
    repo.commit({"jobs/a.txt": "by a bot"})
    return repo


@pytest.fixture
def is_quick(repo, monkeypatch):
    def ask():
        with monkeypatch.context() as patch:
            patch.chdir(repo.root)
            patch.setenv("GIT_INDEX_FILE", ".git/index")
            return quick_hook.touches_no_job()

    return ask


def test_commits_that_touch_no_job(stale):
    before = stale.read(LOCK)
    for files in (
        {"README.md": "2"},
        {},
        {"docs/new.md": "1", "docs/old.md": None, "data/two": "3"},
        {"image.hcl": 'source "y" {}\n'},
        {"nomad-ci.toml": CONFIG + "timeout = '5m'\n"},
        {".gitattributes": "*.png binary\n"},
        {"conf/README": "matches nothing", "docs/link": Path("new.md")},
    ):
        run = hook(stale, files)
        assert (run.out, run.err, stale.read(LOCK)) == ("", "", before), files
        stale.commit()
    assert "is out of date for maybe (jobs/a.txt), web (jobs/a.txt)." in stale.run("lock", "--hook", code=1).out
    stale.run("lock", "--check")


def test_commits_that_touch_a_job(stale, is_quick):
    for files, said in (
        ({"conf/z/new.yml": "1"}, "changes set (conf/z/new.yml)"),
        ({"conf/x/a.yml": None}, "changes set (conf/x/a.yml)"),
        ({"elsewhere/c.yml": "1"}, "changes set (elsewhere/c.yml)"),
        ({"jobs/opt/b.txt": "1"}, "changes maybe"),
        ({"jobs/opt": Path("../data"), "data/b.txt": "1"}, "changes maybe"),
        ({"data/one": "2"}, "changes linked (data/one)"),
        ({"jobs/link": Path("../data/two")}, "changes linked"),
        ({"extra/a/2.sql": "1"}, "changes web (extra/a/2.sql)"),
        ({"specs/new.txt": jobspec("new")}, "adds new"),
        ({"image.hcl": jobspec("image")}, "adds image"),
        ({"nomad-ci.toml": CONFIG + "namespace = 'x'\n"}, "adds web"),
        ({LOCK: "<<<<<<< ours\n"}, "The lock in git is corrupt or has a merge conflict."),
        ({LOCK: stale.read(LOCK) + "\n"}, "The lock in git is out of date for maybe"),
        ({LOCK: None}, "The lock in git is missing."),
    ):
        hook(stale, {})
        assert is_quick()
        assert said in hook(stale, files, code=1).out
        stale.git("reset", "-q", "--hard")
        stale.git("clean", "-qfd")


def test_a_job_that_a_bot_broke_stops_only_the_commits_that_touch_jobs(stale):
    stale.commit({"jobs/web.nomad": 'job "web" {'})
    assert hook(stale, {"README.md": "2"}).err == ""
    assert hook(stale, {"conf/README": "matches nothing", ".terraform.lock.hcl": ""}).err == ""
    assert "[syntax]" in hook(stale, {"jobs/a.txt": "2"}, code=2).err
    stale.git("reset", "-q", "--hard")
    for still_broken in ('job "web" { {', 'job "api" {'):
        assert "[syntax]" in hook(stale, {"jobs/web.nomad": still_broken}, code=2).err


def test_a_filter_that_changes_what_a_job_reads(repo, is_quick):
    files = {"web.nomad": reading('file("d/${trimspace(file("name"))}")'), "name": "a", "d/a": "1", "d/b": "2"}
    repo.commit(files, lock=True)
    assert "changes web" in hook(repo, {".gitattributes": "name filter=crypt\n"}, code=1).out
    repo.git("reset", "-q", "--hard")
    hook(repo, {"d/b": "3"})
    assert is_quick()
    repo.write({".git/info/attributes": "name filter=crypt\n"})
    assert "changes web (d/b)" in hook(repo, {}, code=1).out


def test_a_resource_counts_as_a_job_does(repo, is_quick):
    config = '[resources."spaces/*.json"]\nkind = "namespace"\n'
    repo.write({"nomad-ci.toml": config, "web.nomad": jobspec("web"), "spaces/a.json": '{"Name": "a"}'})
    repo.write({"spaces/b.json": Path("../real"), "real": '{"Name": "b"}'})
    assert repo.run("lock").out == "Wrote nomad-ci.lock (1 job, 2 resources).\n"
    assert [item["name"] for item in repo.ask("lock").json["resources"]] == ["a", "b"]
    repo.commit()
    for files, said in (
        ({"real": '{"Name": "b", "Description": "x"}'}, "changes namespace b (real)"),
        ({"spaces/c.json": '{"Name": "c"}'}, "adds namespace c (spaces/c.json)"),
        ({"spaces/a.json": None}, "removes namespace a (spaces/a.json)"),
    ):
        assert is_quick()
        assert hook(repo, files, code=1).out == f"This commit {said}.\n"
        repo.commit()


def test_a_merge_that_takes_its_jobs_and_lock_from_one_side(stale):
    stale.git("switch", "-qc", "docs", "HEAD~")
    stale.commit({"README.md": "2"})
    stale.git("merge", "-q", "--no-commit", "main")
    assert hook(stale, {}).out == ""
    assert "changes linked" in hook(stale, {"data/one": "2"}, code=1).out


def test_the_watch_list_is_trusted_only_for_the_files_that_it_was_drawn_from(stale, is_quick):
    hook(stale, {})
    stale.commit({"jobs/web.nomad": reading('file("../README.md")')})
    assert "changes web (README.md)" in hook(stale, {"README.md": "2"}, code=1).out
    stale.commit()
    saved = stale.root / ".git/nomad-ci/watch-list"
    whole = saved.read_bytes()
    assert is_quick()
    for damaged in (b"", whole[:-9], whole.replace(b"README", b"READYOU"), b"1" + whole):
        saved.write_bytes(damaged)
        assert not is_quick()


def test_an_earlier_commit_is_read_rightly_though_files_were_staged_meanwhile(stale):
    stale.write({"jobs/a.txt": "staged"}).git("add", "-A")
    with Workspace(str(stale.root)) as workspace:
        head = workspace.working_copy()
        stale.git("reset", "-q")
        stale.write({"new.md": "1"}).git("add", "new.md")
        assert workspace.earlier("HEAD", head).lock_text == workspace.at("HEAD").lock_text


def test_the_fast_path_imports_next_to_nothing(stale):
    hook(stale, {"README.md": "2"})
    run = stale.run("lock", "--hook", "--stage", env=COMMITTING | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in run.err.splitlines()}
    assert "nomad_ci.lock.watch_list" in loaded
    assert loaded.isdisjoint({"argparse", "dataclasses", "json", "nomad_ci.core.problems"})


def test_random_commits_pass_quickly_only_if_the_lock_is_the_same(repo, is_quick):
    chance = random.Random(1)
    folders = [
        "",
        "jobs/",
        "jobs/opt/",
        "conf/x/",
        "conf/n/",
        "data/",
        "elsewhere/",
        "extra/",
        "specs/",
        "docs/",
        "a/b/",
    ]
    names = ["a.txt", "b.txt", "a.yml", "one", "1.sql", "n.nomad", "notes.md"]
    repo.commit(FILES, lock=True)

    def true_lock():
        with Workspace(str(repo.root)) as workspace:
            snapshot = workspace.working_copy("staged")
            touched.watch(snapshot)
            return snapshot.lock_text, snapshot.lock.problems

    before, passed = true_lock(), 0
    for step in range(60):
        path = chance.choice(folders) + chance.choice(names)
        content = chance.choice([str(step), str(step), jobspec(f"j{step}"), Path("../data")])
        repo.write({path: None} if (repo.root / path).is_symlink() or (repo.root / path).exists() else {path: content})
        repo.git("add", "-A")
        was_quick, after = is_quick(), true_lock()
        assert not was_quick or after == before, path
        repo.git("commit", "-qm", "change")
        before, passed = after, passed + was_quick
    assert 5 < passed < 55
