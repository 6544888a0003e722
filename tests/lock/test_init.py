import pytest
import yaml

from nomad_ci.commands.source import find_source
from tests.helpers.jobspecs import jobspec, reading

SOURCE = ("--source", "https://git.example/tools/nomad-ci.git@v1")
WORKFLOW, HOOKS = ".github/workflows/nomad-ci.yml", ".pre-commit-config.yaml"


def test_a_messy_repository_ends_up_with_a_true_lock(repo):
    repo.write(
        {
            "good.nomad": jobspec("good"),
            "sub/twin.nomad": jobspec("innocent"),
            "twin.nomad": jobspec("twin"),
            "old/[twin].nomad": jobspec("twin"),
            'le"vant.nomad': reading('"[[ .x ]]"', name="levant"),
            "broken.nomad": 'job "broken" {',
            "missing.nomad": reading('file("nope")', name="missing"),
        }
    )
    assert sorted(repo.ask("init", *SOURCE).codes) == ["duplicate-job", "missing-file", "syntax", "templated"]
    assert sorted(repo.ask("lock", "--check").jobs) == ["good", "innocent"]
    assert "# this looks like a Levant template" in repo.read("nomad-ci.toml")
    assert "uses: tools/nomad-ci@v1" in repo.read(WORKFLOW)
    assert yaml.safe_load(repo.read(HOOKS))["repos"] == [
        {"repo": "https://git.example/tools/nomad-ci.git", "rev": "v1", "hooks": [{"id": "nomad-ci-lock"}]}
    ]


def test_overwrites_nothing(repo):
    mine = {"nomad-ci.toml": "# mine\n", WORKFLOW: "# mine\n", HOOKS: "repos: []\n"}
    assert repo.write(mine | {"a.nomad": jobspec("a")}).ask("init", *SOURCE).codes == ["setup"]
    assert {name: repo.read(name) for name in mine} == mine


@pytest.mark.parametrize(
    "existing",
    [
        "# mine\nrepos:\n-   repo: meta\n    hooks: [{id: identity}]",
        "repos:\r\n  # mine\r\n  - repo: meta\r\n    hooks: []\r\nci:\r\n  skip: []\r\n",
    ],
)
def test_adds_the_hook_to_an_existing_config_once(repo, existing):
    repo.write({HOOKS: existing}).run("init", *SOURCE)
    repo.run("init", *SOURCE)
    assert [entry["repo"] for entry in yaml.safe_load(repo.read(HOOKS))["repos"]] == [
        "meta",
        "https://git.example/tools/nomad-ci.git",
    ]
    assert set(existing.splitlines()) <= set(repo.read(HOOKS).splitlines())


def test_the_workflow_follows_the_default_branch(repo):
    repo.git("switch", "-qc", "trunk")
    repo.run("init", *SOURCE)
    assert 'branches: ["trunk"]' in repo.read(WORKFLOW)


@pytest.mark.parametrize(
    ("given", "url", "action"),
    [
        ("acme/nomad-ci@v1", "https://github.com/acme/nomad-ci", "acme/nomad-ci@v1"),
        ("git+https://me:hunter2@git.example/acme/ci@release/1", "https://git.example/acme/ci", "acme/ci@release/1"),
        ("git@git.example:acme/ci.git@abc", "git@git.example:acme/ci.git", "acme/ci@abc"),
    ],
)
def test_forms_of_source(given, url, action):
    source = find_source(given)
    assert (source.url, source.action) == (url, action)


def test_says_what_it_skipped_and_what_a_deploy_will_need(repo):
    run = repo.write({"a.nomad.tpl": jobspec("a"), "b.nomad": jobspec("b", top='variable "region" {}')}).ask(
        "init", *SOURCE
    )
    assert "a.nomad.tpl" in run.problem("setup")["message"]
    assert "region" in run.problem("missing-input")["message"]
