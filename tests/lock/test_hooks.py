"""The hooks, as pre-commit and prek install and run them."""

import pytest

from tests.helpers import hooks
from tests.helpers.hooks import commit
from tests.helpers.jobspecs import jobspec, reading
from tests.helpers.repository import Repo

LOCK = "nomad-ci.lock"
FILES = {"web.nomad": reading('file("a.txt")'), "a.txt": "1\n", "old.nomad": jobspec("old")}


@pytest.fixture(params=["pre-commit", "prek"])
def tool(request):
    return request.param


@pytest.fixture
def hooked(repo, published, tool):
    hooks.install(repo, published, tool)
    repo.commit(FILES, lock=True)
    return repo


def commit_twice(repo, *args):
    """The first try updates the lock and fails. Returns what it printed."""
    passed, output = commit(repo, *args)
    assert not passed
    assert "git add nomad-ci.lock" in output
    repo.git("add", LOCK)
    assert commit(repo, *args)[0]
    assert "stale-lock" not in repo.ask("diff", "--base", "HEAD", "--head", "HEAD").codes
    return output


def test_first_commit(repo, published, tool):
    hooks.install(repo, published, tool)
    repo.write(FILES).git("add", ".")
    assert not commit(repo)[0]
    assert "This commit adds old (old.nomad), web (web.nomad)." in commit_twice(repo)


def test_commit_all(hooked):
    assert "This commit changes web (a.txt)." in commit_twice(hooked.write({"a.txt": "2\n"}), "-a")


def test_deletion_only(hooked):
    hooked.git("rm", "-q", "old.nomad")
    assert "removes old" in commit_twice(hooked)


def test_partly_staged(hooked):
    hooked.write({"a.txt": "staged\n"}).git("add", "a.txt")
    commit_twice(hooked.write({"a.txt": "staged\nunstaged\n", "untracked.nomad": jobspec("draft")}))
    assert hooked.read("a.txt") == "staged\nunstaged\n"
    assert "draft" not in hooked.read(LOCK)


def test_a_file_that_was_never_added(hooked):
    before = hooked.read(LOCK)
    passed, output = commit(hooked.write({"web.nomad": reading('file("new.txt")'), "new.txt": "x"}), "-a")
    assert not passed
    assert "`new.txt`, which has not been added to git" in output
    assert hooked.read(LOCK) == before


def test_a_conflicted_lock(hooked):
    hooked.git("switch", "-qc", "other")
    hooked.commit({"a.txt": "theirs\n"}, lock=True)
    hooked.git("switch", "-q", "main")
    hooked.commit({"a.txt": "ours\n"}, lock=True)
    assert hooked.execute("git", "merge", "other").code == 1
    assert "<<<<<<<" in hooked.read(LOCK)
    hooked.write({"a.txt": "both\n"}).git("add", ".")
    commit_twice(hooked)


def test_a_linked_worktree(hooked, tmp_path):
    hooked.git("worktree", "add", "-q", tmp_path / "linked")
    before = hooked.read(LOCK)
    commit_twice(Repo(tmp_path / "linked", hooked.env).write({"a.txt": "2\n"}), "-a")
    assert hooked.read(LOCK) == before


def test_inside_a_submodule_and_reading_from_one(repo, published, tool, tmp_path):
    jobs = Repo.create(tmp_path / "jobs", repo.env)
    jobs.commit(FILES, lock=True)
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", jobs.root, "lib")
    inside = Repo(repo.root / "lib", repo.env)
    for each in (repo, inside):
        hooks.install(each, published, tool)
    repo.commit({"outer.nomad": reading('file("lib/a.txt")', name="outer")}, lock=True)
    assert "changes web (a.txt)" in commit_twice(inside.write({"a.txt": "2\n"}), "-a")
    assert "changes outer (lib/a.txt)" in commit_twice(repo, "-a")


def test_validate_and_fmt(repo, published, tool):
    hooks.install(repo, published, tool, hooks=("nomad-ci-fmt", "nomad-ci-validate"))
    packer = 'source   "x"   {\n}\n'
    repo.write({"web.job": jobspec("web", memory=2), "image.hcl": packer}).git("add", ".")
    passed, output = commit(repo)
    assert not passed
    assert "web.job: the jobspec was reformatted" in output
    assert "minimum MemoryMB" in output
    assert repo.read("image.hcl") == packer
    assert commit(repo.replace("web.job", "memory = 2", "memory = 20"), "-a")[0]


def test_fmt_check_writes_nothing(repo):
    source = jobspec("web").replace("job ", "job   ")
    assert repo.write({"web.nomad": source}).ask("fmt", "--check", code=1).codes == ["unformatted"]
    assert repo.read("web.nomad") == source
    repo.run("fmt", code=1)
    assert repo.ask("fmt", "--check").codes == []


def test_a_plain_git_hook_locks_only_what_is_staged(repo):
    repo.commit(FILES, lock=True)
    repo.write({"a.txt": "unstaged", "later.nomad": jobspec("later")}).git("add", "-N", "later.nomad")
    assert list(repo.ask("lock", "--hook", env={"GIT_INDEX_FILE": ".git/index"}).jobs) == ["old", "web"]


def test_a_template_and_the_file_that_it_reads(hooked):
    config = '[jobs."t.tftpl"]\ntemplate = "terraform"\nvars = { name = "t" }\n'
    source = reading('"${trimspace(file("b.txt"))}"', name="${name}")
    hooked.commit({"t.tftpl": source, "b.txt": "1\n", "nomad-ci.toml": config}, lock=True)
    assert "This commit changes t (b.txt)." in commit_twice(hooked.write({"b.txt": "2\n"}), "-a")
