"""The team's Rego, run by a real conftest."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from nomad_ci.checks import rego_functions
from nomad_ci.checks.rules import Rules
from nomad_ci.core import limits
from nomad_ci.core.problems import Failure
from nomad_ci.lock.snapshot import Workspace
from nomad_ci.render.public_data import Hidden
from support import tools
from tests.helpers.repository import PROJECT
from tests.helpers.servers import serving

EXAMPLES = {f"policy/{path.name}": path.read_text() for path in (PROJECT / "examples/rules").iterdir()}
TASK = ("group", "g", "task", "t")
HIDDEN = Hidden("(hidden)")
ECHO = "warn contains json.marshal(input)"


def job(**task):
    task = {"Name": "t", "Driver": "docker", "Config": {"image": "web:1"}, "Resources": None} | task
    return {"ID": "web", "Type": None, "TaskGroups": [{"Name": "g", "Count": None, "Tasks": [task]}]}


@pytest.fixture
def workspace(repo, monkeypatch):
    monkeypatch.setenv("PATH", f"{tools.program('conftest').parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(repo.root)
    with Workspace() as opened:
        yield opened


@pytest.fixture
def rules(repo, workspace):
    """Makes the rules of a working copy from files, or from one file's text less its first line."""

    def make(files, folders=("policy",)):
        if isinstance(files, str):
            files = {"policy/team.rego": f"package team\n{files}\n"}
        repo.write({"nomad-ci.toml": f"rules = {json.dumps(folders)}"} | files)
        return Rules(workspace.working_copy())

    return make


def judge(rules, data=None, env="production"):
    return rules.findings(data or job(), env, "jobs/web.nomad")


def broken(call, *args):
    with pytest.raises(Failure) as raised:
        call(*args)
    [problem] = raised.value.problems
    assert (problem.code, problem.severity) == ("broken-rules", "error")
    return problem


def test_no_rules_need_no_conftest(rules, monkeypatch):
    none = rules({}, ())
    monkeypatch.setenv("PATH", "")
    none.require_usable()
    assert judge(none) == []


def test_each_kind_of_rule_counts_in_any_package_and_folder(rules):
    files = {
        "policy/a.rego": 'package main\ndeny contains "a"\nwarn_soft contains input.jobspec',
        "policy/deep/b.rego": 'package x.y\n  violation contains {"msg": data.lib.word, "hint": "Do so."}',
        "policy/a_test.rego": 'package main\ndeny contains "only a test"',
        "o[t]her, a:b/c.rego": 'package lib\nword := "b"\ndeny_env contains input.env if input.env in data.closed',
        "o[t]her, a:b/data.yaml": "closed: [production]",
    }
    found = judge(rules(files, ("policy", "./o[t]her, a:b/")))
    assert [(item.severity, item.message, item.hint) for item in found] == [
        ("error", "a", "Change the job, or the rule. The rule is `main.deny`."),
        ("error", "b", "Do so. The rule is `x.y.violation`."),
        ("error", "production", "Change the job, or the rule. The rule is `lib.deny_env`."),
        ("warning", "jobs/web.nomad", "Change the job, or the rule. The rule is `main.warn_soft`."),
    ]
    assert {(item.code, item.field) for item in found} == {("rule", ())}


def test_a_commit_has_its_own_rules(repo, workspace):
    repo.commit({"nomad-ci.toml": 'rules = ["policy"]', "policy/a.rego": 'package a\ndeny contains "committed"'})
    repo.replace("policy/a.rego", "committed", "edited")
    assert [item.message for item in judge(Rules(workspace.at("HEAD")))] == ["committed"]
    assert [item.message for item in judge(Rules(workspace.working_copy()))] == ["edited"]


def test_jobs_are_judged_side_by_side(rules):
    named = rules("deny contains input.job.ID")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda name: judge(named, {"ID": name})[0].message, "abcd")) == list("abcd")


def test_a_rule_points_at_a_place(rules):
    places = [
        ({"group": "g", "task": "t", "setting": "template.0.data"}, (*TASK, "template", 0, "data")),
        ({"task": "t"}, TASK),
        ({"group": "g", "setting": "count"}, ("group", "g", "count")),
        ({"setting": "priority"}, ("priority",)),
        ({"task": "nobody", "group": 1, "setting": []}, ()),
    ]
    text = "\n".join(f"deny contains {json.dumps(place | {'msg': str(at)})}" for at, (place, _) in enumerate(places))
    fields = {int(item.message): item.field for item in judge(rules(text))}
    assert fields == dict(enumerate(field for _, field in places))


def test_what_is_not_set_is_absent_but_for_three_defaults(rules):
    data = job()
    data["TaskGroups"].append({"Name": "scaled", "Count": None, "Scaling": {"Min": 3}})
    assert json.loads(judge(rules(ECHO), data)[0].message)["job"] == {
        "ID": "web",
        "Type": "service",
        "Priority": 50,
        "TaskGroups": [
            {"Name": "g", "Count": 1, "Tasks": [{"Name": "t", "Driver": "docker", "Config": {"image": "web:1"}}]},
            {"Name": "scaled", "Count": 3, "Scaling": {"Min": 3}},
        ],
    }
    assert data["Type"] is None


def test_a_rule_sees_no_committed_secret(rules):
    secret = "hunter2-Xq81zz"
    data = job(
        Env={"DB_PASSWORD": secret, "URL": f"postgres://app:{secret}@db/app", "MODE": "fast", "KEY": HIDDEN},
        Config={"image": "web:1", "args": ["--password", secret, "-v"], "auth": [{"password": secret}]},
        Templates=[{"EmbeddedTmpl": f"port: 80\npassword: {secret}\n"}],
        Artifacts=[{"GetterOptions": {"aws_access_key_secret": secret}}],
        Services=[{"Checks": [{"Header": {"X-Api-Token": [secret]}}]}],
    )
    [echo] = judge(rules(ECHO), data)
    assert secret not in echo.message
    task = json.loads(echo.message)["job"]["TaskGroups"][0]["Tasks"][0]
    assert task["Env"] == {
        "DB_PASSWORD": HIDDEN,
        "URL": "postgres://app:(hidden)@db/app",
        "MODE": "fast",
        "KEY": HIDDEN,
    }
    assert (task["Config"]["image"], task["Config"]["args"]) == ("web:1", ["--password", HIDDEN, "-v"])
    assert task["Templates"] == [{"EmbeddedTmpl": "port: 80\npassword: (hidden)\n"}]


@pytest.mark.parametrize(
    ("text", "message", "hint"),
    [
        ("deny contains 1 2", "number cannot be used for rule name", "Fix the file"),
        ("deny contains msg if input.env", "var msg is unsafe", "Fix the file"),
        ('deny contains "a" if startwith("a", "b")', "`startwith` is not a function", "Did you mean `startswith`?"),
        ('deny[msg] if msg := "a"', "without 'contains'", "Rego 1.0"),
        ("deny if input.env", "`deny` is not written as a set", "`deny contains msg if"),
        ('warn_x := "a"', "`warn_x` is not written as a set", "`warn_x contains msg if"),
    ],
)
def test_rego_that_cannot_work_is_an_error_at_its_line(rules, text, message, hint):
    faulty = rules(text)
    problem = broken(faulty.require_usable)
    assert (problem.path, problem.line) == ("policy/team.rego", 2)
    assert message in problem.message and hint in problem.hint
    assert broken(judge, faulty) == problem


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        ({}, "nomad-ci.toml", "`policy`, which is not a folder"),
        ({"policy": "a file"}, "nomad-ci.toml", "`policy`, which is not a folder"),
        ({"policy/README.md": 'deny contains "a"'}, "nomad-ci.toml", "has no `deny`"),
        (
            {"policy/a.rego": 'package a\n# deny contains "a"\ndenyAll contains `\ndeny contains`'},
            "nomad-ci.toml",
            "no",
        ),
        (EXAMPLES | {"policy/data.yaml": ": ["}, "policy/data.yaml", "YAML"),
        (EXAMPLES | {"policy/more": PROJECT / "examples/rules"}, "policy/more", "leads to nothing in the repository"),
    ],
)
def test_a_folder_that_cannot_work_is_an_error(rules, files, path, message):
    problem = broken(rules(files).require_usable)
    assert problem.path == path and message in problem.message


def test_a_missing_conftest_is_an_error(rules, monkeypatch, tmp_path):
    sound = rules(EXAMPLES)
    monkeypatch.setattr("shutil.which", lambda name: None)
    assert "conftest is not on PATH" in broken(sound.require_usable).message


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ('deny contains "a" if to_number(input.env)', 2, 'to_number: strconv.ParseFloat: parsing "production"'),
        ('x := 1 if input.env\nx := 2 if input.env\ndeny contains "a" if x', 3, "multiple outputs"),
        ('deny contains {"message": "a"}', None, "no text in `msg`"),
        ('deny contains ["a"]', None, "`team.deny` gave a result that is not a message"),
        ('warn_x contains ""', None, "`team.warn_x` gave a result that is not a message"),
        ('deny contains {"msg": ""}', None, "`team.deny` gave a result that is not a message"),
    ],
)
def test_a_rule_that_fails_on_a_job_is_an_error(rules, text, line, message):
    faulty = rules(text)
    faulty.require_usable()
    problem = broken(judge, faulty)
    assert message in problem.message
    assert (problem.path, problem.line) == ("policy/team.rego" if line else "nomad-ci.toml", line)


def test_a_rule_has_a_time_limit(rules, monkeypatch):
    slow = rules('n := numbers.range(1, 9999)\ndeny contains "a" if { some a in n; some b in n; a + b == 0 }')
    slow.require_usable()
    monkeypatch.setattr(limits, "RULES_SECONDS", 0.2)
    assert "did not finish" in broken(judge, slow).message


@pytest.mark.parametrize(
    "call",
    [
        'http.send({"method": "GET", "url": "ADDRESS"})',
        'json.match_schema({}, {"$ref": "ADDRESS"})',
        'json.verify_schema({"$ref": "ADDRESS"})',
        'net.lookup_ip_addr("127.0.0.1")',
        "opa.runtime()",
        'parse_config_file("capabilities.json")',
        'parse_config("jsonnet", "{}")',
    ],
)
def test_a_rule_reaches_nothing_outside(rules, call):
    asked = []
    with serving(asked.append) as address:
        problem = broken(judge, rules(f'deny contains "a" if {call.replace("ADDRESS", address)}'))
    assert f"`{call.partition('(')[0]}` is not a function that a rule may call" in problem.message
    assert "no network" in problem.hint
    assert (problem.line, asked) == (2, [])


def test_conftests_own_settings_have_no_say(rules, repo, monkeypatch):
    repo.write({"conftest.toml": "not toml", "policy/conftest.toml": "not toml"})
    monkeypatch.setenv("CONFTEST_COMBINE", "true")
    assert [item.message for item in judge(rules("deny contains input.env"))] == ["production"]


def test_the_allowed_functions_are_declared_as_conftest_has_them(tmp_path):
    calls = [f"{name}({', '.join(['input.x'] * arity)})" for name, arity in rego_functions.ARITIES.items()]
    (tmp_path / "a.rego").write_text("package a\n" + "\n".join(f"r{at} := {call}" for at, call in enumerate(calls)))
    command = [tools.program("conftest"), "test", "--policy=a.rego", "--parser=json", "-"]
    run = subprocess.run(command, input="{}", cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


def test_all_of_the_language_is_there(rules):
    text = """import rego.v1
# METADATA
# title: all
deny contains $"{rego.metadata.rule().title} of {input.job.ID}" if {
    some position, group in input.job.TaskGroups
    every task in group.Tasks { task.Name != "" }
    walk(group, [_, "docker"])
    print(position)
    [a, b] = [1, 2]
    {a + b} & {3} == {3} with input as {}
}"""
    assert [item.message for item in judge(rules(text))] == ["all of web"]


def test_the_examples(rules):
    floating = ["web", "web:latest", "registry.test:5000/web", "docker://registry.test/web:main"]
    fixed = ["web:1.2", "registry.test:5000/web:1", f"web:latest@sha256:{'0' * 64}", "${meta.image}", HIDDEN]
    fixed += [Hidden("web:(hidden)"), "oci-archive:local/web.tar"]
    cases = [
        *(({"Config": {"image": image}}, ("config", "image")) for image in floating),
        *(({"Config": {"image": image}}, None) for image in fixed),
        *(({"Config": {"privileged": value}}, ("config", "privileged")) for value in (True, "true")),
        *(({"Config": {"privileged": value}}, None) for value in (False, "false", HIDDEN)),
        ({"Driver": "qemu", "Config": {"image": "disk"}}, None),
        ({"Config": None}, None),
        ({"Resources": {"MemoryMB": 4097, "MemoryMaxMB": None}}, ("resources", "memory")),
        ({"Resources": {"MemoryMB": 4096, "MemoryMaxMB": 8192}}, ("resources", "memory_max")),
        ({"Resources": {"MemoryMB": HIDDEN}}, None),
    ]
    tasks = [{"Name": str(at), "Driver": "docker"} | task for at, (task, _) in enumerate(cases)]
    data, examples = {"TaskGroups": [{"Name": "g", "Tasks": tasks}]}, rules(EXAMPLES)
    expected = {("group", "g", "task", str(at), *setting) for at, (_, setting) in enumerate(cases) if setting}
    assert {item.field for item in judge(examples, data)} == expected
    assert {item.field for item in judge(examples, data, "staging")} == {
        field for field in expected if "resources" not in field
    }


def test_the_guides_rule(rules):
    [text] = re.findall(r"(?s)```rego\n(.*?)```", (PROJECT / "docs/guides/house-rules.md").read_text())
    assert [item.field for item in judge(rules({"policy/a.rego": text}))] == [("group", "g", "count")]
