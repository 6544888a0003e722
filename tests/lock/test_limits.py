"""Runaway input is refused with a message, under a cap on processor time and memory."""

import resource
from pathlib import Path

import pytest

from tests.helpers.jobspecs import reading


def capped():
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))


def doubling(first, step):
    return (
        "locals {\n"
        + f"v0 = {first}\n"
        + "".join(f"v{n + 1} = {step.replace('@', f'local.v{n}')}\n" for n in range(60))
        + "}"
    )


def test_a_large_heredoc_works(repo):
    text = '  some $text with "quotes" \\ and {{ .Braces }}\n' * 110_000
    repo.write({"a.txt": "a", "web.nomad": reading(f'<<-E\n{text}  ${{file("a.txt")}}\nE')})
    assert len(text) > 5_000_000
    assert repo.ask("list", preexec_fn=capped).jobs["web"]["files"] == ["a.txt"]


RUNAWAYS = {
    "brackets": ("", "[" * 10_000 + "]" * 10_000),
    "strings": ("", '"${' * 10_000 + "1" + '}"' * 10_000),
    "operators": ("", "1" + " + 1" * 10_000),
    "directives": ("", '"' + "%{ if true }" * 5000 + "%{ endif }" * 5000 + '"'),
    "tokens": ("", "[" + "1," * 500_000 + "]"),
    "setproduct": ("", "file(setproduct(range(999), range(999), range(999))[0][0])"),
    "loops": ("", '[for a in range(999) : [for b in range(999) : [for c in range(999) : fileexists("x")]]]'),
    "filesets": ("", '[for a in range(999) : [for b in range(999) : fileset(".", "**/${a}-${b}*")]]'),
    "pure loops": ("", 'file([for a in range(999) : [for b in range(999) : [for c in range(999) : "${a + b}x"]]][0])'),
    "string growth": (doubling('"xx"', '"${@}${@}"'), "file(local.v60)"),
    "list growth": (doubling("[1]", "[@, @]"), "file(jsonencode(local.v60))"),
    "number growth": (doubling("99", "@ * @"), "file(local.v60)"),
    "braces": ("", f'fileset(".", "{"{a,b}" * 40}")'),
    "file size": ("", f'"{"x" * 17 * 2**20}"'),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_is_refused(repo, name):
    top, expression = RUNAWAYS[name]
    run = repo.write({"web.nomad": reading(expression, top=top)}).ask("lock", code=2, preexec_fn=capped)
    assert run.problem("limit")["path"] == "web.nomad"


COSTLY_CALLS = {
    "YAML": 'yamldecode(file("large.yml"))',
    "fractions": "sum(flatten([for a in range(100) : [for b in range(1000) : 0.1]]))",
    "regexes": f'[for n in range(1000) : regexall("(a|aa)+[bc]$", "{"a" * 26}${{n}}b!")]',
}


@pytest.mark.parametrize("name", COSTLY_CALLS)
def test_a_costly_call_is_refused(repo, name):
    files = {
        "nomad-ci.toml": '[defaults]\nvar_files = ["web.tfvars"]\n',
        "web.nomad": reading("var.x", top='variable "x" {}'),
        "web.tfvars": f"x = {COSTLY_CALLS[name]}\n",
        "large.yml": "- a: b\n" * 1_500_000,
    }
    problem = repo.write(files).ask("lock", code=2, preexec_fn=capped).problem("limit")
    assert (problem["path"], "1,000,000 steps" in problem["message"]) == ("web.tfvars", True)


def test_deep_json_is_refused(repo):
    repo.write({"web.nomad.json": '{"job": ' + "[" * 10_000 + "]" * 10_000 + "}"})
    assert repo.ask("lock", code=2, preexec_fn=capped).codes == ["limit"]


def test_cyclic_locals_are_named(repo):
    repo.write({"web.nomad": reading("file(local.a)", top="locals {\na = local.b\nb = local.a\n}")})
    assert "a → b → a" in repo.ask("lock", code=2, preexec_fn=capped).problem("evaluation")["message"]


@pytest.mark.parametrize(
    ("links", "expression"),
    [
        ({"a": Path("b"), "b": Path("a")}, 'file("a")'),
        ({"d/up": Path(".."), "d/self": Path(".")}, 'fileset("d", "**")'),
    ],
)
def test_a_symlink_loop_is_named(repo, links, expression):
    repo.write(links | {"web.nomad": reading(expression)})
    assert "leads back to itself" in repo.ask("lock", code=2, preexec_fn=capped).problem("limit")["message"]


def test_too_many_glob_matches(repo):
    repo.write({f"d/{number}": "" for number in range(10_001)} | {"web.nomad": reading('length(fileset("d", "*"))')})
    assert "10,000 files" in repo.ask("lock", code=2, preexec_fn=capped).problem("limit")["message"]


def test_every_match_of_the_widest_glob_can_be_read(repo):
    files = {f"d/{number}": "" for number in range(10_000)}
    repo.write(files | {"web.nomad": reading('join("", [for name in fileset("d", "*") : file("d/${name}")])')})
    assert repo.ask("list", preexec_fn=capped).jobs["web"]["files"] == sorted(files)


def test_an_explosion_that_only_nomad_evaluates_is_stopped(repo):
    repo.write({"web.nomad": reading("length(setproduct(range(999), range(999), range(999)))")})
    assert repo.ask("validate", code=2).codes == ["limit"]


def test_a_full_disk_leaves_the_lock_whole(repo):
    repo.commit({"a.txt": "a", "web.nomad": reading('file("a.txt")')}, lock=True)
    before = repo.read("nomad-ci.lock")
    repo.commit({"a.txt": "b"})
    run = repo.ask(
        "lock",
        code=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        env={"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert run.problem("io")["path"] == "nomad-ci.lock"
    assert repo.read("nomad-ci.lock") == before
    assert repo.git("status", "--porcelain") == ""
