import ast
import graphlib
import re
import shutil
import sys

import pytest
import yaml

from nomad_ci.commands.arguments import COMMANDS
from nomad_ci.core.options import spellings
from nomad_ci.render.rendered import Rendered
from tests.helpers.jobspecs import reading
from tests.helpers.repository import PROJECT

PACKAGE = PROJECT / "nomad_ci"
# What each package may import, besides `core` and whatever those may import.
MAY_IMPORT = {
    **dict.fromkeys(("core", "schemas", "git", "secrecy", "hcl", "report"), ()),
    "config": ("schemas",),
    "terraform": ("hcl",),
    "resources": ("hcl",),
    "lock": ("git", "config", "secrecy", "terraform", "resources"),
    "nomad": ("resources",),
    "ledger": ("nomad", "secrecy"),
    "render": ("lock", "ledger"),
    "checks": ("render",),
    "plan": ("checks",),
    "explain": ("plan",),
    "deploy": ("plan",),
    "github": ("report", "plan"),
    "init": ("lock", "report"),
    "commands": ("explain", "deploy", "github", "init"),
    "cli": ("commands",),
    "__main__": ("cli",),
}
ACTIONS_OWN_INPUTS = {
    "command",
    "env",
    "working-directory",
    "github-token",
    "auth-method",
    "auth-audience",
    "nomad-version",
    "nomad-sha256",
    "require-fresh-lock",
    "require-reviewed-plan",
}
SOLE_IMPORTERS = {
    "hcl2": "hcl/parse.py",
    "lark": "checks/gotemplate/parse.py hcl/parse.py",
    "nomad": "nomad/api.py",
    "github": "github/comment.py",
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def within_reach(package):
    return {package, "core", "__version__"}.union(*map(within_reach, MAY_IMPORT.get(package, ())))


def test_imports_point_one_way():
    wrong = [
        (str(path.relative_to(PACKAGE)), name)
        for path in PACKAGE.rglob("*.py")
        for name in imports(path)
        if name.startswith("nomad_ci.")
        and name.split(".")[1] not in within_reach(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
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


@pytest.mark.parametrize("module", sorted({command.module for command in COMMANDS.values()}))
def test_each_command_imports_by_itself(repo, module):
    """Most tests run with every module loaded, which would hide a cycle."""
    run = repo.execute(sys.executable, "-c", f"from nomad_ci.commands.{module} import run")
    assert (run.code, run.err) == (0, "")


def test_a_hook_that_parses_imports_nothing_slow_but_the_parser(repo):
    repo.commit({"web.nomad": reading('"a"')}, lock=True)
    repo.write({"web.nomad": reading('"b"')})
    run = repo.run("lock", "--hook", code=1, env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in run.err.splitlines()}
    assert "hcl2" in loaded
    assert loaded.isdisjoint({"nomad_ci.init.importer.evaluator", "shtab", "jsonschema", "yaml", "msgspec"})


def test_a_warm_hook_imports_nothing_slow(repo):
    repo.commit({"web.nomad": reading('file("a.txt")'), "a.txt": "1", "nomad-ci.toml": 'project = "a/b"'}, lock=True)
    run = repo.write({"a.txt": "2"}).run("lock", "--hook", code=1, env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in run.err.splitlines()}
    assert "nomad_ci.lock.build" in loaded
    assert loaded.isdisjoint({"hcl2", "jsonschema", "requests", "github", "yaml", "tomllib"})
    assert "msgspec" not in loaded


def test_validate_imports_no_client_for_the_cluster(repo):
    run = repo.write({"web.nomad": reading('"a"')}).run("validate", env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in run.err.splitlines()}
    assert "nomad_ci.checks.checker" in loaded
    assert "requests" not in loaded


def test_every_option_has_a_command_and_is_read():
    source = "".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    for option in spellings():
        assert option.help
        assert option.help.keys() <= COMMANDS.keys()
        assert re.search(rf"options(_for\(.*\))?\.{option.name}\b", source), option.name


def test_the_action_has_the_inputs_of_the_table():
    action = yaml.safe_load((PROJECT / "action.yml").read_text())
    passed_on = action["runs"]["steps"][-1]["env"]
    options = [option for option in spellings() if option.input]
    for option in options:
        default = "" if option.default in (None, ()) else str(option.default).lower()
        if option.input == "vars-only":  # its default goes by the event
            default = ""
        assert action["inputs"][option.input].get("default", "") == default, option.input
        assert passed_on[f"INPUT_{option.input.upper().replace('-', '_')}"] == f"${{{{ inputs.{option.input} }}}}"
    assert action["inputs"].keys() - {option.input for option in options} == ACTIONS_OWN_INPUTS


def test_nothing_that_explains_can_reach_a_real_job():
    """They get a `SafeJob`. These are the fields of `Rendered` that hold secrets."""
    touched = {
        (str(path.relative_to(PACKAGE)), node.attr)
        for package in ("explain", "report", "github")
        for path in (PACKAGE / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and node.attr in ("real", "deterministic")
    }
    assert touched == set()
    assert {"real", "deterministic"} <= set(dir(Rendered))


@pytest.mark.parametrize(
    "module", ["plan.model", "plan.jobs.decide", "plan.jobs.removals", "plan.loop", "ledger.transitions"]
)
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


def test_no_two_modules_of_the_lock_or_below_it_import_each_other():
    """Imports inside a function or for types alone count too."""
    files = [
        path
        for name in ("git", "config", "hcl", "terraform", "lock", "init")
        for path in (PACKAGE / name).rglob("*.py")
    ]
    modules = {".".join(path.relative_to(PROJECT).with_suffix("").parts): path for path in files}
    graph = {
        module: {part for name in imports(path) for part in (name, name.rpartition(".")[0]) if part in modules}
        for module, path in modules.items()
    }
    assert "nomad_ci.lock.analysis" in graph["nomad_ci.lock.batch"]
    graphlib.TopologicalSorter(graph).prepare()  # raises on a cycle
