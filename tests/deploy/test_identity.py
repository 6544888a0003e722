"""A ledger is found by its project's name, and only the repository that wrote it may use it."""

import pytest

from tests.helpers.jobspecs import env, periodic
from tests.helpers.repository import Repo

KEEP = {"keep.nomad": periodic("keep")}


def published(site, folder, path, files):
    """A repository whose `origin` is a bare one at this path."""
    repo, remote = Repo.create(folder / "work" / path, site.env), folder / path
    repo.git("init", "-q", "--bare", "-b", "main", remote)
    repo.git("remote", "add", "origin", remote.as_uri())
    push(repo, files)
    push(repo, {})
    return repo


def push(repo, files, *options):
    repo.commit(files)
    repo.git("push", "-q", *options, "origin", "HEAD:main")


def checkout(repo, folder):
    """As a workflow has it."""
    repo.git("clone", "-q", "--depth=1", repo.git("remote", "get-url", "origin"), folder)
    return Repo(folder, repo.env)


@pytest.mark.parametrize("release", ["this", "previous"])
def test_a_namesake_moves_nothing_and_the_ledger_is_still_found(site, tmp_path, release, previous_code):
    site.project = f"{site.namespace}/infra"
    shop = published(site, tmp_path, f"shop/{site.project}", KEEP | {"shop.nomad": periodic("shop")})
    data = published(site, tmp_path, f"data/{site.project}", {"data.nomad": periodic("data")})
    site.deploy(at=checkout(shop, tmp_path / "first"), env=previous_code if release == "previous" else {})
    ledger = site.ledger()

    for command in ("deploy", "plan", "status", "rollback shop", "pause --reason why"):
        run = site.operate(*command.split(), at=data, code=1)
        assert "shares no commit with this one" in run.problem("owned-elsewhere")["message"]
    assert site.deploy(at=checkout(data, tmp_path / "shallow"), code=1).codes == ["owned-elsewhere"]
    assert (site.ledger(), site.versions()) == (ledger, {"keep": 0, "shop": 0})

    push(data, {"nomad-ci.toml": f'project = "data/{site.project}"'})
    assert site.deploy(at=data).results == {"data": "deployed"}
    push(shop, {})
    push(shop, {"shop.nomad": None})
    assert site.deploy(at=checkout(shop, tmp_path / "later")).results == {"shop": "stopped"}


def test_a_force_push_that_drops_every_deployed_commit_keeps_the_ledger(site, tmp_path):
    site.project = f"{site.namespace}/infra"
    repo = published(site, tmp_path, site.project, KEEP)
    push(repo, {"a.nomad": periodic("a")})
    site.deploy(at=checkout(repo, tmp_path / "first"))
    repo.git("reset", "-q", "--hard", "HEAD~")
    push(repo, {"b.nomad": periodic("b")}, "--force")
    repo.git("-C", tmp_path / site.project, "gc", "-q", "--prune=now")
    assert site.deploy(at=checkout(repo, tmp_path / "second")).results == {"a": "stopped", "b": "deployed"}


def test_a_rewritten_history_is_taken_up_with_adopt_and_stops_nothing(site, tmp_path):
    site.ship(KEEP | {"a.nomad": periodic("a")})
    copy = Repo.create(tmp_path / "copy", site.env)
    copy.commit(KEEP | {"b.nomad": periodic("b"), "nomad-ci.toml": f'project = "{site.project}"'})
    assert "`nomad-ci deploy --adopt`" in site.deploy(at=copy, code=1).problem("owned-elsewhere")["hint"]
    assert site.deploy("--adopt", at=copy).results == {"a": "held", "b": "deployed"}
    assert "another repository" in site.deploy(at=copy).problem("held")["message"]
    assert site.deploy().results == {"b": "held"}
    assert site.versions() == {"keep": 0, "a": 0, "b": 0}


def test_a_shallow_clone_that_cannot_fetch_deploys_and_holds_a_stop_that_it_cannot_vouch_for(site, tmp_path):
    site.ship(KEEP | {"a.nomad": periodic("a")})
    site.commit()
    site.commit({"a.nomad": None, "keep.nomad": periodic("keep", task=env(A=1))})
    shallow = site.clone(tmp_path / "shallow", "--depth=1")
    shallow.git("remote", "set-url", "origin", tmp_path / site.project)
    run = site.deploy(at=shallow)
    assert run.results == {"keep": "deployed", "a": "held"}
    assert "this shallow clone" in run.problem("held")["message"]


@pytest.mark.parametrize(
    ("url", "has_lock", "project"),
    [
        ("git@git.example:acme/shop/platform/infra.git", False, "acme/shop/platform/infra"),
        ("https://user:pw@git.example/acme/data/platform/infra", False, "acme/data/platform/infra"),
        ("https://git.example/acme/data/platform/infra", True, "platform/infra"),
        ("file:///srv/git/acme/infra.git", False, "acme/infra"),
    ],
)
def test_init_names_a_new_project_in_full(repo, url, has_lock, project):
    repo.git("remote", "add", "origin", url)
    repo.commit(KEEP, lock=has_lock)
    repo.run("init", "--source", "acme/nomad-ci@v1")
    assert f'project = "{project}"' in repo.read("nomad-ci.toml")
