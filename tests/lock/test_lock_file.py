"""The lock is a pure function of the tree, and merges cleanly."""

import os
import shutil
import tomllib

import pytest

from nomad_ci import schemas
from support import tools
from tests.helpers.jobspecs import jobspec, reading
from tests.helpers.repository import Repo

WEB = reading('join("", [for f in compact(split("\\n", file("list"))) : file(f)])')
FILES = {
    "web.nomad": WEB,
    "list": "a.txt\nb.txt\n",
    "a.txt": "a\n",
    "b.txt": "b\n",
    "api.nomad": reading('file("a.txt")', name="api"),
}
LOCK = "nomad-ci.lock"


def fresh_lock(repo):
    (repo.root / LOCK).unlink(missing_ok=True)
    repo.run("lock", env={"PYTHONHASHSEED": "random"})
    return repo.read(LOCK)


def test_digests_are_what_git_commits(repo):
    repo.commit(FILES, lock=True)
    data = tomllib.loads(repo.read(LOCK))
    assert schemas.violations("lock", data) == []
    assert data["files"] == {name: {"oid": repo.git("rev-parse", f"HEAD:{name}")} for name in FILES}


def test_needs_no_nomad_binary(repo, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    assert len(repo.write(FILES).ask("lock", env={"PATH": str(tmp_path / "bin")}).jobs) == 2


@pytest.mark.parametrize(
    "damage", [lambda data: data[:200], lambda data: data.replace(b"a.txt", b"b.txt"), lambda data: b"\xff\0"]
)
def test_is_the_same_with_a_cold_warm_or_corrupt_cache(repo, damage):
    repo.commit(FILES)
    cold = fresh_lock(repo)
    assert fresh_lock(repo) == cold
    cache = repo.root / ".git/nomad-ci/cache"
    cache.write_bytes(damage(cache.read_bytes()))
    assert fresh_lock(repo) == cold


def test_a_warm_cache_sees_a_list_of_files_change(repo):
    repo.commit(FILES, lock=True)
    assert repo.write({"list": "c.txt\n", "c.txt": "c"}).ask("list").jobs["web"]["files"] == ["c.txt", "list"]


def test_is_the_same_with_autocrlf(repo, tmp_path):
    repo.commit(FILES, lock=True)
    windows = repo.clone(tmp_path / "windows", "-c", "core.autocrlf=true")
    assert "\r\n" in windows.read("list")
    windows.run("lock", "--check")
    repo.write({"list": "b.txt\n"})
    windows.write({"list": "b.txt\r\n"})
    assert fresh_lock(windows) == fresh_lock(repo)


@pytest.mark.parametrize("salted", [False, True])
def test_is_the_same_locked_and_unlocked(repo, tmp_path, salted):
    spec = reading('"${file("secret.txt")}${file("${var.name}.txt")}"', top='variable "name" {}')
    repo.encrypt("secret.*", salted=salted).commit(
        {
            "web.nomad": spec,
            "secret.txt": "s",
            "secret.hcl": 'name = "a"',
            "a.txt": "a",
            "nomad-ci.toml": '[defaults]\nvar_files = ["secret.hcl"]',
        }
    )
    locked = repo.clone(tmp_path / "locked")
    assert locked.read("secret.txt") != "s"
    repo.write({"secret.txt": "s"})  # saved again, unchanged
    assert fresh_lock(locked) == fresh_lock(repo)
    assert "ciphertext" in locked.run("render", "web", code=2).err
    assert '"sa"' in repo.run("render", "web").out


def test_an_lfs_pointer_locks_the_same_but_is_not_rendered(repo, tmp_path):
    repo.env["PATH"] += f"{os.pathsep}{tools.program('git-lfs').parent}"
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "big.txt")
    repo.commit({"web.nomad": reading('file("big.txt")'), "big.txt": "large"})
    clone = repo.clone(tmp_path / "clone")
    assert clone.read("big.txt").startswith("version https://git-lfs")
    assert fresh_lock(clone) == fresh_lock(repo)
    assert "LFS pointer" in clone.run("render", "web", code=2).err
    clone.git("lfs", "install", "--local")
    assert "LFS pointer" in clone.run("render", "web", code=2).err
    clone.git("lfs", "pull")
    assert fresh_lock(clone) == fresh_lock(repo)
    assert '"large"' in clone.run("render", "web").out


def test_branches_that_edit_different_files_of_one_job_merge_into_a_true_lock(repo):
    repo.commit(FILES, lock=True)
    repo.git("switch", "-qc", "other")
    repo.commit({"a.txt": "A"}, lock=True)
    repo.git("switch", "-q", "main")
    repo.commit({"b.txt": "B"}, lock=True)
    repo.git("merge", "-q", "--no-edit", "other")
    assert repo.ask("lock", "--check").codes == []


def test_check_names_what_is_stale_and_writes_nothing(repo):
    repo.commit(FILES, lock=True)
    before = repo.read(LOCK), repo.git("count-objects")
    assert "web (b.txt)" in repo.write({"b.txt": "B"}).ask("lock", "--check", code=1).problem("stale-lock")["message"]
    assert (repo.read(LOCK), repo.git("count-objects")) == before


@pytest.mark.parametrize("content", ["<<<<<<< HEAD\n", "version = 1\njobs = 3\n", b"\xff\xfe\0", ""])
def test_a_corrupt_lock_is_rewritten(repo, content):
    true_lock = fresh_lock(repo.write(FILES))
    assert "corrupt" in repo.write({LOCK: content}).run("lock", "--check", code=1).err
    repo.run("lock")
    assert repo.read(LOCK) == true_lock


def test_a_newer_lock_is_left_alone(repo):
    assert repo.write(FILES | {LOCK: "version = 2\n"}).ask("lock", code=2).codes == ["newer-format"]
    assert repo.read(LOCK) == "version = 2\n"


def test_is_never_an_input_to_itself(repo):
    repo.commit({"web.nomad": reading('length(fileset(".", "*"))')}, lock=True)
    assert repo.ask("lock", "--check").jobs["web"]["files"] == ["web.nomad"]


def test_odd_names_survive(repo):
    name = 'q"uo\\te\t.txt'
    repo.commit({"dé jà/web.nomad": reading('length(fileset(".", "*.txt"))'), f"dé jà/{name}": "x"}, lock=True)
    assert f"dé jà/{name}" in tomllib.loads(repo.read(LOCK))["files"]


def test_diff_does_not_trust_a_stale_lock(repo):
    base = repo.commit(FILES, lock=True)
    repo.commit({"b.txt": "edited by a bot"})
    run = repo.ask("diff", "--base", base, "--head", "HEAD")
    assert {name: job["because"] for name, job in run.jobs.items()} == {"web": ["b.txt"]}
    assert run.problem("stale-lock")["severity"] == "warning"


def test_diff_matches_jobs_by_address(repo):
    repo.commit({"a.nomad": jobspec("a"), "b.nomad": jobspec("b"), "c.nomad": jobspec("c"), "d.nomad": jobspec("d")})
    repo.write({"a.nomad": None, "moved/a.nomad": jobspec("a"), "b.nomad": jobspec("b2"), "c.nomad": 'job "c" {'})
    changes = {name: job["change"] for name, job in repo.ask("diff", "--base", "HEAD", code=2).jobs.items()}
    assert changes == {"a": "changed", "b": "removed", "b2": "added"}


def test_reads_from_a_submodule(repo, tmp_path):
    shared = Repo.create(tmp_path / "shared", repo.env)
    shared.commit({"a.txt": "1", "b.txt": "1", "other.nomad": jobspec("other")})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", shared.root, "lib")
    repo.commit({"web.nomad": reading('file("lib/a.txt")')}, lock=True)
    inside = Repo(repo.root / "lib", repo.env)
    inside.commit({"b.txt": "2"})
    assert repo.ask("diff", "--base", "HEAD").jobs == {}
    inside.commit({"a.txt": "2"})
    assert {name: job["because"] for name, job in repo.ask("diff", "--base", "HEAD").jobs.items()} == {
        "web": ["lib/a.txt"]
    }
    assert "git submodule update" in repo.clone(tmp_path / "bare").run("lock", code=2).err
