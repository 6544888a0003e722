"""`validate` gives each mistake in a template at its own file and line, and quotes no secret."""

import json

import pytest

from tests.helpers.jobspecs import jobspec

# The code, a text, and the index of the line that has the mistake. Most have a sound line much like it before.
TEXTS = {
    "no-end": ("template", "{{ if true }}\nA=1\n{{ end }}\n{{ if true }}\nB=2\n", 3),
    "function": ("template", 'A=upper\nB={{ env "B" }}\nC={{ env "C" | upper }}\nD=1\n', 2),
    "scope": ("template", "{{ with $a := 1 }}\nA={{ $a }}\n{{ end }}\nA={{ $a }}\nB=1\n", 3),
    "unclosed": ("template", 'A={{ env "A" }}\nB=1\nA={{ env "A" }\nC=1\n', 2),
    "env": ("env-template", "# PORT: 1\nA=1\nPORT: 1\nB=1\n", 2),
    "short": ("env-template", "A=x\nB=1\nx\nC=1\n", 2),
    "vault": ("no-vault", 'A=1\n{{ with secret "kv/a" }}\nB={{ .Data.b }}\n{{ end }}\n', 1),
}


def env_template(expression, destination="local/env"):
    return f'template {{\ndestination = "{destination}"\nenv = true\ndata = {expression}\n}}\n'


def line_of(source, words):
    return source[: source.index(words)].count("\n") + 1


def written(form, name, text, index):
    """The files, and the place of the text's line at `index`."""
    path, indented = f"{name}.nomad", "".join(f"    {line}" for line in text.splitlines(keepends=True))
    top, expression = {
        "heredoc": ("", f"<<EOT\n{text}EOT"),
        "indented": ("", f"<<-EOT\n{indented}    EOT"),
        "quoted": ("", json.dumps(text)),
        "file": ("", f'file("{name}.tpl")'),
        "local": (f"locals {{\ntext = <<EOT\n{text}EOT\n}}", "local.text"),
        "quoted-local": (f"locals {{\ntext = {json.dumps(text)}\n}}", "local.text"),
    }[form]
    source = jobspec(name, top=top, task=env_template('"A=1"', "local/first") + env_template(expression))
    if form == "file":
        return {path: source, f"{name}.tpl": text}, (f"{name}.tpl", index + 1)
    if form.startswith("quoted"):
        return {path: source}, (path, line_of(source, json.dumps(text)))
    return {path: source}, (path, line_of(source, "<<") + 1 + index)


@pytest.mark.parametrize(
    ("form", "newline"),
    [
        *((form, "\n") for form in ("heredoc", "indented", "quoted", "file", "local", "quoted-local")),
        *((form, "\r\n") for form in ("indented", "file", "local")),
    ],
)
def test_each_kind_of_finding_has_its_line(repo, form, newline):
    expected = []
    for name, (code, text, index) in TEXTS.items():
        files, place = written(form, name, text, index)
        repo.write({path: content.replace("\n", newline).encode() for path, content in files.items()})
        expected.append((*place, code))
    repo.commit()
    problems = repo.ask("validate", code=2).json["problems"]
    assert sorted((problem["path"], problem["line"], problem["code"]) for problem in problems) == sorted(expected)


def test_a_line_that_hcl_fills_in_part(repo):
    text = '<<EOT\nA={{ env "A" | toUpper }} upper\nB=${local.b}{{ env "B" | upper }}\nC=1\nEOT'
    source = jobspec("web", top='locals {\nb = "b"\n}', task=env_template(text))
    repo.commit({"web.nomad": source})
    assert repo.ask("validate", code=2).problem("template")["line"] == line_of(source, "B=$")


def test_a_vault_block_at_any_level_is_enough(repo):
    template = env_template(json.dumps(TEXTS["vault"][1]))
    for level in ("job", "group", "task"):
        parts = {"task": template}
        parts[level] = parts.get(level, "") + "vault {}\n"
        repo.write({f"{level}.nomad": jobspec(level, **parts)})
    repo.commit()
    assert repo.ask("validate").codes == []


def test_no_finding_quotes_a_secret(repo):
    texts = [
        "DB_PASSWORD=x7{{Zq9hunter}}k2\n",
        "DB_PASSWORD=x7{{$Zq9hunter}}k2\n",
        "DB_PASSWORD=x7{{Zq9hunter\n",
        "DB_PASSWORD=x7'Zq9hunter\n",
        "DB_PASSWORD: Zq9hunter\n",
        "DB_PASSWORD=\nZq9hunter\n",
        "URL=postgres://app:x7{{Zq9hunter}}k2@db/app\n",
    ]
    for number, text in enumerate(texts):
        repo.write({f"j{number}.nomad": jobspec(f"j{number}", task=env_template(json.dumps(text)))})
    top = 'variable "db_password" {\ntype = string\n}'
    repo.commit({"given.nomad": jobspec("given", top=top, task=env_template('"A=${var.db_password}"'))})
    run = repo.ask("validate", code=2, env={"NOMAD_VAR_db_password": "x7{{Zq9hunter}}"})
    assert len(run.codes) == len(texts)
    assert "hunter" not in run.out + run.err
