import pytest
import yaml

from nomad_ci.init.proposal import is_hcl1_jobspec
from nomad_ci.init.source import find_source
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
    hooks = [{"id": "nomad-ci-lock"}, {"id": "nomad-ci-validate"}]
    assert yaml.safe_load(repo.read(HOOKS))["repos"] == [
        {"repo": "https://git.example/tools/nomad-ci.git", "rev": "v1", "hooks": hooks}
    ]


def test_the_workflow_keeps_the_deploy_token_from_pull_requests(repo):
    repo.run("init", *SOURCE)
    jobs = yaml.safe_load(repo.read(WORKFLOW))["jobs"].values()
    assert [(job["if"], job.get("environment"), job["steps"][-1]["env"]["NOMAD_TOKEN"]) for job in jobs] == [
        ("github.event_name != 'push'", None, "${{ secrets.NOMAD_PLAN_TOKEN }}"),
        ("github.event_name == 'push'", "production", "${{ secrets.NOMAD_TOKEN }}"),
    ]
    assert repo.read(WORKFLOW).count("uses: tools/nomad-ci@v1") == 2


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


@pytest.mark.parametrize(
    ("refs", "expected"),
    [
        (["remotes/origin/main", "remotes/origin/set-up"], "main"),
        (["remotes/origin/master", "heads/main"], "master"),
        (["remotes/origin/live"], "live"),
        (["heads/main"], "main"),
        ([], "set-up"),
    ],
)
def test_the_default_branch_without_origin_head(repo, refs, expected):
    repo.git("switch", "-qc", "set-up")
    repo.commit()
    for ref in refs:
        repo.git("update-ref", f"refs/{ref}", "HEAD")
    repo.run("init")
    assert f'branches: ["{expected}"]' in repo.read(WORKFLOW)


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


def test_each_exclusion_keeps_its_line_and_its_fix(repo):
    files = {
        "old.nomad": 'job "old" {\n  meta {\n    "a.b" = "c"\n  }\n}\n',
        "slip.nomad": 'job "slip" {\n  type = = "batch"\n}\n',
        "site.nomad": jobspec("site", top='variable "name" {}', job="id = var.name"),
    }
    run = repo.write(files).ask("init", *SOURCE)
    said = {problem["path"]: problem for problem in run.json["problems"]}
    assert {path: problem["line"] for path, problem in said.items()} == {
        "old.nomad": 3,
        "slip.nomad": 2,
        "site.nomad": 3,
    }
    assert [path for path, problem in said.items() if "only as HCL1" in problem["message"]] == ["old.nomad"]
    assert ".instances.NAME]" in said["site.nomad"]["hint"]
    assert '(line 2)\n  # Fix: Fix the HCL.\n  "slip.nomad",' in repo.read("nomad-ci.toml")
    assert "Found 0 jobs. Left out: 3 jobspecs excluded." in run.json["notes"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('# old\njob "a" {\n  env { a.b = 1, "c" = true }\n  args = ["${a "b"}", 0x1f,]\n}', True),
        ('job "a"\n{\n  "task" "t" {\n    data = <<EOF\n${a:-b}\nEOF\n  }\n}', True),
        ('job "a" {\n  count = var.n\n}', False),
        ('job "a" {\n  args = ["a" "b"]\n}', False),
        ('job "a" {\n  group "g" {\n}', False),
        ('variable "a" {}\njob "a" {}', False),
    ],
)
def test_telling_hcl1(source, expected):
    assert is_hcl1_jobspec(source) == expected


def test_a_job_under_any_other_suffix_is_reported_but_a_quoted_one_is_not(repo):
    job = jobspec("a")
    files = {"a.conf": f"# web\n{job}", "deploy/Nomadfile": "\ufeff" + job.lstrip(), "a.json": '{"TaskGroups": []}'}
    quoting = {"README.md": f"# Jobs\n```hcl\n{job}```\n", "run.sh": f"#!/bin/sh\nnomad run - <<EOF\n{job}EOF\n"}
    run = repo.write(files | quoting).ask("init", *SOURCE)
    assert {problem["path"]: problem["line"] for problem in run.json["problems"]} == {
        "a.conf": 3,
        "deploy/Nomadfile": 1,
        "a.json": 1,
    }


def test_it_ends_with_the_next_steps_after_its_warnings(repo):
    repo.write({"a.nomad": 'job "a" {'})
    out = repo.execute("sh", "-c", '"$@" 2>&1', "sh", *repo.command, "init", *SOURCE).out
    assert out.index("warning:") < out.index("Found 0 jobs") < out.index("Next:")


def test_a_variable_with_no_value_is_named_with_its_jobs(repo):
    repo.write({f"{name}.nomad": 'variable "fqdn" {}\n' + jobspec(name) for name in ("web", "api")})
    assert repo.ask("init", *SOURCE).problem("missing-input")["message"].endswith("1 variable: fqdn (for api, web)")
