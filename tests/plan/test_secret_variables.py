import json
import os

import pytest

from tests.helpers.jobspecs import env, periodic, reading


def declaring(settings):
    return reading("jsonencode(var.api_tokens)", top=f'variable "api_tokens" {{\n{settings}\n}}')


@pytest.mark.parametrize(
    ("settings", "value"),
    [
        ("type = list(string)", '["a","b"]'),
        ("type = set(string)", '[\n"b", # why\n"a",\n]'),
        ("type = list(string)", r'["q\"uote", "$${x}", "${1 + 1}", "é"]'),
        ("type = map(string)", '{a = "b", "c d" = 1}'),
        ("type = object({a = number, b = list(bool)})", '{"a": 1, "b": [true]}'),
        ('default = ["x"]', '["y"]'),
        ("type = number", "12.5"),
        ("type = bool", "true"),
        ("type = bool", "1 == 2"),
        ("default = null", "[1]"),
        ("default = null", '"quoted"'),
        ("", '["a"]'),
        ("type = string", 'a"b\\c ${x} %{y}\nz'),
    ],
)
def test_a_secret_var_is_taken_as_nomad_takes_it(repo, settings, value):
    repo.write({"web.nomad": declaring(settings)})
    by_nomad = repo.execute("nomad", "job", "run", "-output", f"-var=api_tokens={value}", "web.nomad")
    [expected] = [line.strip() for line in by_nomad.out.splitlines() if '"X":' in line]
    ours = repo.run("render", "web", "--var", f"api_tokens={value}")
    assert json.loads(ours.out)["Job"]["TaskGroups"][0]["Tasks"][0]["Env"] == json.loads(f"{{{expected}}}")


def test_a_password_needs_no_quotes(repo):
    repo.write({"web.nomad": declaring("default = null")})
    assert "hunter2" in repo.run("render", "web", "--var", "api_tokens=hunter2").out


@pytest.mark.parametrize(
    ("settings", "value"),
    [
        ("type = list(string)", "hunter2"),
        ("type = list(string)", '["hunter2"'),
        ("type = list(string)", '["hunter2"])\nother = (1'),
        ("type = map(string)", '["hunter2"]'),
        ("type = number", "hunter2"),
        ("type = bool", "hunter2"),
        (
            'type = list(string)\nvalidation {\ncondition = var.api_tokens == []\nerror_message = "No."\n}',
            '["hunter2"]',
        ),
    ],
)
def test_a_bad_secret_var_is_named_without_its_value_or_a_scratch_path(repo, settings, value):
    repo.write({"web.nomad": declaring(settings)})
    errors = {
        name: repo.run(name, "web", "--var", f"api_tokens={value}", code=2).err for name in ("render", "validate")
    }
    for error in errors.values():
        assert "--var api_tokens" in error
        assert "nomad-ci-" not in error
        assert "var-file" not in error
    assert "hunter2" not in errors["validate"]


def test_a_secret_list_outranks_var_files_and_stays_off_the_command_line(site, tmp_path):
    wrapper, log = tmp_path / "bin" / "nomad", tmp_path / "arguments"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec {site.agent.binary} "$@"\n')
    wrapper.chmod(0o755)
    top = 'variable "api_tokens" {\ntype = list(string)\n}'
    site.commit(
        {
            "web.nomad": periodic("web", top=top, task=env(X='join("+", var.api_tokens)')),
            "vars.hcl": 'api_tokens = ["old"]',
            "nomad-ci.toml": '[defaults]\nvar_files = ["vars.hcl"]',
        }
    )
    path = {"PATH": f"{wrapper.parent}{os.pathsep}{site.env['PATH']}"}
    run = site.deploy("--var", 'api_tokens=["hunter2","b"]', env=path)
    assert site.job("web")["TaskGroups"][0]["Tasks"][0]["Env"] == {"X": "hunter2+b"}
    assert "-output" in log.read_text()
    assert "hunter2" not in log.read_text() + run.out + str(site.ledger())


@pytest.mark.parametrize("command", ["render", "validate"])
def test_a_default_that_calls_a_function_is_nomads_error(repo, command):
    repo.write({"web.nomad": declaring('default = lower("A")')})
    assert "[render]" in repo.run(command, "web", "--var", "api_tokens=a", code=2).err
