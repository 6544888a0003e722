"""Which files a job is found to read."""

import json
from pathlib import Path

import pytest

from tests.helpers.jobspecs import jobspec, reading

FILES = {
    "jobs/a.txt": "a", "jobs/conf/dev.yml": "d", "jobs/conf/prod.yml": "p", "jobs/conf/.hidden.yml": "h",
    "jobs/conf/deep/x.json": "{}", "jobs/list.txt": "conf/dev.yml\nconf/prod.yml\n", "common/my fíle.txt": "s",
    "jobs/index.yml": "files:\n  - a.txt\n",
}  # fmt: skip
DEV, PROD, HIDDEN, DEEP = "conf/dev.yml", "conf/prod.yml", "conf/.hidden.yml", "conf/deep/x.json"
OPEN = 'variable "env" {}'


def files_of(repo, *args):
    return [path.removeprefix("jobs/") for path in repo.ask("list", *args).jobs["web"]["files"]]


@pytest.mark.parametrize(
    ("top", "expression", "expected"),
    [
        ("", 'filebase64("./conf/../a.txt")', ["a.txt"]),
        ("", 'file("../common/my fíle.txt")', ["common/my fíle.txt"]),
        ('variables {\nenv = "dev"\n}', 'file("conf/${var.env}.yml")', [DEV]),
        ('locals {\na = "${local.b}.yml"\nb = "conf/prod"\n}', "file(local.a)", [PROD]),
        ('locals {\nunused = file("a.txt")\n}', '"x"', ["a.txt"]),
        ("", 'join("", [for f in fileset("conf", "**") : file("conf/${f}")])', [HIDDEN, DEEP, DEV, PROD]),
        ("", 'length(fileset(".", "conf/{dev,deep/*}.{yml,json}"))', [DEEP, DEV]),
        ("", 'fileexists("nope") ? file("nope") : file("a.txt")', ["a.txt"]),
        ("", 'fileexists("a.txt")', ["a.txt"]),
        ("", 'try(file("nope"), file("a.txt"))', ["a.txt"]),
        ("", 'join("", [for f in compact(split("\\n", file("list.txt"))) : file(f)])', [DEV, PROD, "list.txt"]),
        ("", 'file(yamldecode(file("index.yml")).files[0])', ["a.txt", "index.yml"]),
        ("", 'file([{ p = ["a.txt"] }].*.p[0][0])', ["a.txt"]),
        (OPEN, 'file("conf/${var.env}.yml")', [HIDDEN, DEV, PROD]),
        (OPEN, 'file(format("%s/x.json", var.env))', [DEEP]),
        (OPEN, 'file("${var.env}/a.txt")', ["a.txt"]),
        (OPEN, 'file(var.env == "x" ? "a.txt" : "conf/dev.yml")', ["a.txt", DEV]),
        (OPEN, 'file({ x = "a.txt", y = "conf/prod.yml" }[var.env])', ["a.txt", PROD]),
        (OPEN, 'join("", [for f in [for g in ["a.txt"] : g if var.env == g] : file(f)])', ["a.txt"]),
        (OPEN, 'length(fileset("conf/${var.env}", "*.json"))', [DEEP]),
        (OPEN, '"${cidrhost(var.env, 1)}${file("a.txt")}"', ["a.txt"]),
    ],
)
def test_finds_the_files(repo, top, expression, expected):
    repo.write(FILES | {"jobs/web.nomad": reading(expression, top=top)})
    assert files_of(repo) == expected


def test_nested_dynamic_blocks(repo):
    blocks = """dynamic "service" {
      for_each = { one = ["dev"], two = ["prod"] }
      iterator = outer
      content {
        dynamic "check" {
          for_each = outer.value
          content { body = file("conf/${check.value}.yml") }
        }
      }
    }"""
    repo.write(FILES | {"jobs/web.nomad": jobspec("web", task=blocks)})
    assert files_of(repo) == [DEV, PROD]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ('var_files = ["a.hcl"]', DEV),
        ('var_files = ["a.hcl", "b.json"]', PROD),
        ('var_files = ["b.json"]\n[envs.default]\nvar_files = ["a.hcl"]', DEV),
        ('var_files = ["b.json"]\nvars = { env = "dev" }', DEV),
        (
            'vars = { env = "dev" }\n[jobs."*.nomad"]\nvars.env = "x"\n[jobs."jobs/web.nomad"]\nvars.env = "prod"',
            PROD,
        ),
    ],
)
@pytest.mark.parametrize(
    "save", [str.encode, lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()], ids=["plain", "windows"]
)
def test_variables_follow_nomads_precedence(repo, config, expected, save):
    files = {
        "a.hcl": 'env = "dev"\nundeclared = 1\n',
        "b.json": '{\n"env": "prod"}\n',
        "nomad-ci.toml": f"[defaults]\n{config}\n",
    }
    spec = reading('file("conf/${var.env}.yml")', top='variable "env" {\ndefault = "nope"\n}')
    repo.write(FILES | {name: save(text) for name, text in files.items()} | {"jobs/web.nomad": save(spec)})
    assert files_of(repo) == [expected]
    assert json.loads(repo.run("render", "web").out)["Job"]["TaskGroups"][0]["Tasks"][0]["Env"] == {"X": expected[5]}


def test_the_environment_never_enters_the_lock(repo):
    repo.write(FILES | {"jobs/web.nomad": reading('file("conf/${var.env}.yml")', top='variables {\nenv = "dev"\n}')})
    repo.run("lock")
    assert repo.run("lock", "--check", env={"NOMAD_VAR_env": "prod", "NOMAD_NAMESPACE": "x"}).code == 0


@pytest.mark.parametrize(
    ("top", "expression", "code", "words"),
    [
        ("", 'file("nope.txt")', "missing-file", "jobs/nope.txt"),
        ("", 'file("conf")', "missing-file", "folder"),
        ("", 'file("../nomad-ci.lock")', "missing-file", "input to itself"),
        ("", 'file("../../x")', "outside-repository", "../x"),
        ("", 'try(file("/etc/hostname"), "")', "outside-repository", "/etc/hostname"),
        ("", 'file("~/.netrc")', "outside-repository", ".netrc"),
        (OPEN, "file(var.env)", "unbounded-path", "nothing narrows"),
        (OPEN, 'file("conf/${var.env}.toml")', "unbounded-path", "conf/*.toml"),
        ("", "file(local.nope)", "evaluation", "no local `nope`"),
        ("", 'abspath(".")', "runner-dependent", "abspath"),
        ("", 'pathexpand("~/data")', "runner-dependent", "pathexpand"),
    ],
)
def test_what_cannot_be_locked_is_an_error_at_its_line(repo, top, expression, code, words):
    spec = reading(expression, top=top)
    problem = repo.write(FILES | {"jobs/web.nomad": spec}).ask("lock", code=2).problem(code)
    assert words in problem["message"]
    assert (problem["path"], problem["line"]) == ("jobs/web.nomad", spec[: spec.index("X =")].count("\n") + 1)
    assert not (repo.root / "nomad-ci.lock").exists()


def test_extra_files_bound_a_path(repo):
    repo.write(
        FILES
        | {
            "jobs/web.nomad": reading("file(var.env)", top=OPEN),
            "nomad-ci.toml": '[defaults]\nextra_files = ["jobs/conf/*.yml"]',
        }
    )
    assert files_of(repo) == [HIDDEN, DEV, PROD]


def test_home_says_what_the_tilde_means(repo):
    repo.write({"web.nomad": reading('pathexpand("~/data")'), "nomad-ci.toml": '[defaults]\nhome = "/home/nomad"'})
    assert '"/home/nomad/data"' in repo.run("render", "web").out


def test_allow_fs_forbids_reading(repo):
    repo.write(FILES | {"jobs/web.nomad": reading('file("a.txt")'), "nomad-ci.toml": "[defaults]\nallow_fs = false"})
    assert repo.ask("lock", code=2).codes == ["fs-not-allowed"]


def test_an_ignored_file_needs_runtime_files(repo):
    repo.write({"web.nomad": reading('file("key.pem")'), "key.pem": "k", ".gitignore": "*.pem"})
    assert "git ignores" in repo.ask("lock", code=2).problem("uncommitted-file")["message"]
    repo.write({"nomad-ci.toml": '[defaults]\nruntime_files = ["key.pem"]'}).run("lock")
    repo.write({"key.pem": None}).run("lock", "--check")
    assert files_of(repo) == []


@pytest.mark.parametrize("expression", ['file("common/my fíle.txt")', 'length(fileset("common", "*"))'])
def test_the_root_is_the_workdir_when_only_it_resolves(repo, expression):
    repo.write(FILES | {"jobs/web.nomad": reading(expression)})
    assert files_of(repo) == ["common/my fíle.txt"]
    repo.run("validate")


def test_a_fileset_that_matches_nothing_warns(repo):
    assert repo.write({"web.nomad": reading('length(fileset(".", "*.tpl"))')}).ask("lock").codes == ["empty-fileset"]


@pytest.mark.parametrize(
    "expression", ['fileexists("new.tpl")', 'length(fileset(".", "*.tpl"))', 'try(file("new.tpl"), "")']
)
def test_a_file_that_appears_changes_the_job(repo, expression):
    repo.commit({"web.nomad": reading(expression)}, lock=True)
    assert repo.write({"new.tpl": ""}).ask("diff", "--base", "HEAD").jobs["web"]["because"] == ["new.tpl"]


def test_symlinks_are_followed_and_are_inputs_themselves(repo):
    links = {"jobs/one": Path("../common/a"), "jobs/two": Path("../common/b"), "jobs/folder": Path("../common")}
    spec = reading('"${file("one")}${file("two")}${file("folder/a")}"')
    repo.commit({"common/a": "A", "common/b": "B", "jobs/web.nomad": spec} | links, lock=True)
    assert files_of(repo) == ["common/a", "common/b"]
    repo.write({"jobs/one": Path("../common/b"), "jobs/two": Path("../common/a")})
    assert repo.ask("diff", "--base", "HEAD").jobs["web"]["because"] == ["jobs/one", "jobs/two"]
    assert '"BAA"' in repo.run("render", "web").out


def test_a_symlink_out_of_the_repository_is_an_error(repo):
    repo.write({"web.nomad": reading('file("link")'), "link": Path("/etc/hostname")})
    assert repo.ask("lock", code=2).codes == ["outside-repository"]


def test_hcl_json(repo):
    template = {
        "for_each": "${var.names}",
        "iterator": "it",
        "content": {"data": '${file("conf/${it.value}.yml")}', "destination": "x"},
    }
    document = {
        "variable": {"names": {"type": "set(string)", "default": ["prod", "dev"]}},
        "job": {"web": {"namespace": "apps", "group": {"g": {"task": {"t": {"dynamic": {"template": template}}}}}}},
    }
    repo.write(FILES | {"jobs/web.nomad.json": "\n" + json.dumps(document, indent=2)})
    assert files_of(repo) == [DEV, PROD]
    assert json.loads(repo.run("render", "web").out)["Job"]["Namespace"] == "apps"


@pytest.mark.parametrize("wrap", [lambda job: job, lambda job: {"Job": job}], ids=["bare", "wrapped"])
def test_api_json(repo, wrap):
    job = {"ID": "web", "Namespace": "apps", "TaskGroups": [{"Name": "g", "Meta": {"a": '${file("nope")}'}}]}
    listed = repo.write({"web.nomad.json": json.dumps(wrap(job))}).ask("list").jobs["web"]
    assert (listed["namespace"], listed["files"]) == ("apps", [])
    assert json.loads(repo.run("render", "web").out)["Job"]["TaskGroups"][0]["Name"] == "g"


def test_list_takes_paths_from_the_current_folder(repo):
    repo.write(FILES | {"jobs/web.nomad": reading('file("conf/dev.yml")'), "other.nomad": jobspec("other")})
    assert list(repo.ask("list", "dev.yml", cwd="jobs/conf").jobs) == ["web"]
    assert list(repo.ask("list", "jobs/conf").jobs) == ["web"]
    assert repo.ask("list", "jobs/a.txt").jobs == {}
