import ast
import dataclasses
import importlib
import shutil
import sys

import pytest

from nomad_ci.commands.arguments import COMMANDS, build_parser
from tests.helpers.jobspecs import reading
from tests.helpers.repository import PROJECT

PACKAGE = PROJECT / "nomad_ci"
LAYERS = [
    "git",
    "config",
    "secrecy",
    "hcl",
    "resources",
    "lock",
    "terraform",
    "nomad",
    "ledger",
    "render",
    "plan",
    "review",
    "deploy",
    "report",
    "github",
    "commands",
    "cli",
    "__main__",
]
SOLE_IMPORTERS = {
    "hcl2": "hcl/grammar.py",
    "lark": "hcl/grammar.py",
    "nomad": "nomad/api.py",
    "github": "github/comment.py",
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer(name):
    """The modules at the top of the package are the lowest layer."""
    return LAYERS.index(name) if name in LAYERS else -1


def test_imports_point_one_way():
    wrong = [
        (str(path.relative_to(PACKAGE)), name)
        for path in PACKAGE.rglob("*.py")
        for name in imports(path)
        if name.startswith("nomad_ci.")
        and layer(name.split(".")[1]) > layer(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert wrong == []


@pytest.mark.parametrize("library", SOLE_IMPORTERS)
def test_each_library_has_one_importer(library):
    importers = {
        str(path.relative_to(PACKAGE))
        for path in PACKAGE.rglob("*.py")
        for name in imports(path)
        if name.split(".")[0] == library
    }
    assert sorted(importers) == SOLE_IMPORTERS[library].split()


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_imports_by_itself(repo, command):
    """Most tests run with every module loaded, which would hide a cycle."""
    run = repo.execute(sys.executable, "-c", f"from nomad_ci.commands.{command} import run")
    assert (run.code, run.err) == (0, "")


def test_a_hook_that_parses_imports_nothing_slow_but_the_parser(repo):
    repo.commit({"web.nomad": reading('"a"')}, lock=True)
    repo.write({"web.nomad": reading('"b"')})
    run = repo.run("lock", "--hook", code=1, env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in run.err.splitlines()}
    assert "lark" in loaded
    assert loaded.isdisjoint({"hcl2", "regex._regex", "shtab", "jsonschema", "yaml", "msgspec"})


def test_a_warm_hook_imports_nothing_slow(repo):
    repo.commit({"web.nomad": reading('file("a.txt")'), "a.txt": "1", "nomad-ci.toml": 'project = "a/b"'}, lock=True)
    run = repo.write({"a.txt": "2"}).run("lock", "--hook", code=1, env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in run.err.splitlines()}
    assert "nomad_ci.lock.build" in loaded
    assert loaded.isdisjoint({"hcl2", "jsonschema", "requests", "github", "yaml", "tomllib"})
    assert "msgspec" not in loaded


@pytest.mark.parametrize("command", COMMANDS)
def test_every_argument_reaches_its_command(command):
    needed = {"diff": ["--base", "HEAD"], "pause": ["--reason", "why"], "completion": ["bash"]}.get(command, [])
    if command in ("render", "promote", "rollback", "reject"):
        needed = ["web"]
    arguments = vars(build_parser().parse_args([command, *needed])).keys() - {"command", "format", "env"}
    options = importlib.import_module(f"nomad_ci.commands.{command}").Options
    assert arguments <= {option.name for option in dataclasses.fields(options)}


@pytest.mark.parametrize("module", ["plan.model", "plan.decide", "plan.removals", "plan.walk", "ledger.transitions"])
def test_the_decision_imports_no_network_library(repo, module):
    loaded = repo.execute(sys.executable, "-c", f"import sys, nomad_ci.{module}; print(*sys.modules)").out.split()
    assert f"nomad_ci.{module}" in loaded
    assert {"nomad", "requests", "urllib3", "github", "http"}.isdisjoint(loaded)


def test_only_the_transitions_change_an_entrys_state():
    writers = {
        str(path.relative_to(PACKAGE))
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and not ast.unparse(node).startswith("replace(health,")
        if any(keyword.arg in ("state", "deployed", "attempt") for keyword in node.keywords)
    }
    assert writers == {"ledger/transitions.py", "ledger/format_1.py"}


def test_an_edit_to_any_part_of_the_package_empties_the_cache(repo, tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "copy" / "nomad_ci", ignore=shutil.ignore_patterns("__pycache__"))
    repo.commit({"web.nomad": reading('"a"')})

    def parses():
        run = repo.run("lock", env={"PYTHONPATH": str(tmp_path / "copy"), "PYTHONPROFILEIMPORTTIME": "1"})
        return "nomad_ci.hcl.parse" in run.err

    assert [parses(), parses()] == [True, False]
    (tmp_path / "copy/nomad_ci/new/deeper").mkdir(parents=True)
    (tmp_path / "copy/nomad_ci/new/deeper/module.py").touch()
    assert [parses(), parses()] == [True, False]
