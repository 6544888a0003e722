"""What the docs show is what the product accepts."""

import json
import re
import shlex
import textwrap
from typing import get_args

import pytest
import yaml

from nomad_ci import __version__, schemas
from nomad_ci.commands.arguments import COMMANDS, build_parser
from nomad_ci.config import config_file
from nomad_ci.config.settings import OPTION_FIELDS
from nomad_ci.core.problems import Code
from nomad_ci.lock import file_format
from support import tools
from tests.helpers.repository import PROJECT

PAGES = {
    str(path.relative_to(PROJECT)): path.read_text()
    for path in (PROJECT / "README.md", *(PROJECT / "docs").rglob("*.md"))
}
CHANGELOG = (PROJECT / "CHANGELOG.md").read_text()
LINKING = PAGES | {"CHANGELOG.md": CHANGELOG}
SOURCE = "".join(path.read_text() for path in (PROJECT / "nomad_ci").rglob("*.py") if path.name != "problems.py")


def blocks(language):
    """Those that are indented under an item of a list count too."""
    fence = rf"(?ms)^ *```{language}\n(.*?)^ *```"
    found = [textwrap.dedent(block) for text in PAGES.values() for block in re.findall(fence, text)]
    assert found
    return found


def prose(text):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", text)


def anchors(text):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(text))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_commands_parse():
    lines = [line for block in blocks("sh") for line in block.splitlines() if line.startswith("nomad-ci ")]
    assert len(lines) > 10
    for line in lines:
        assert build_parser().parse_args(shlex.split(re.split(" [>|] ", line)[0], comments=True)[1:]).command


def test_config_and_locks_are_valid():
    for block in blocks("toml"):
        assert file_format.loads(block.encode()) if "version = 1" in block else config_file.parse(block)


def test_json_follows_the_schema():
    for block in blocks("json"):
        assert schemas.violations("output", json.loads(block)) == []


def test_workflows_lint_and_hooks_exist(repo):
    hooks = {hook["id"] for hook in yaml.safe_load((PROJECT / ".pre-commit-hooks.yaml").read_text())}
    for number, block in enumerate(blocks("yaml")):
        if block.startswith("repos:"):
            assert {hook["id"] for hook in yaml.safe_load(block)["repos"][-1]["hooks"]} <= hooks
        elif not block.startswith("# .gitlab-ci.yml"):  # test_guides.py runs that one
            repo.write({f".github/workflows/{number}.yml": block.replace("OWNER/nomad-ci@REF", "./nomad-ci")})
    run = repo.write({"nomad-ci/action.yml": (PROJECT / "action.yml").read_text()}).execute(tools.program("actionlint"))
    assert (run.code, run.out) == (0, "")


def test_every_problem_code_is_used_and_documented():
    codes = {name for group in get_args(Code) for name in get_args(group)}
    first_cells = re.findall(r"(?m)^\| (`[^|]+)\|", PAGES["docs/problems.md"])
    assert set(re.findall(r"`([\w-]+)`", "".join(first_cells))) == codes
    assert [code for code in codes if f'"{code}"' not in SOURCE] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_documented(command, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args([command, "--help"])
    flags = set(re.findall(r"(?m)^  (--[\w-]+)", capsys.readouterr().out))
    assert f"`{command}" in PAGES["docs/commands.md"]
    assert flags <= set(re.findall(r"--[\w-]+", PAGES["docs/commands.md"]))


def test_every_option_input_and_output_is_documented():
    action = yaml.safe_load((PROJECT / "action.yml").read_text())
    keys = json.loads((PROJECT / "nomad_ci/schemas/config.schema.json").read_text())["properties"]
    assert [key for key in keys if not re.search(rf"`\[?{key}\b", PAGES["docs/config.md"])] == []
    assert [field.name for field in OPTION_FIELDS if f"`{field.name}`" not in PAGES["docs/config.md"]] == []
    assert [
        name for name in (*action["inputs"], *action["outputs"]) if f"`{name}`" not in PAGES["docs/action.md"]
    ] == []


def test_links_and_named_files_exist():
    for page, text in LINKING.items():
        for target in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert ((PROJECT / page).parent / target).exists(), (page, target)
    for module in re.findall(r"`([\w/]+\.py)`", PAGES["docs/architecture.md"]):
        assert (PROJECT / "nomad_ci" / module).exists() or (PROJECT / module).exists(), module


def test_anchors_name_headings():
    links = [
        (page, target, anchor)
        for page, text in LINKING.items()
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", prose(text))
    ]
    assert len(links) > 50
    for page, target, anchor in links:
        linked = (PROJECT / page).parent / target if target else PROJECT / page
        assert anchor in anchors(linked.read_text()), (page, target, anchor)


def test_the_changelog_leads_with_this_version():
    assert re.search(r"(?m)^## (\S+)", CHANGELOG)[1] == __version__


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if page != "README.md" and f"]({page})" not in PAGES["README.md"]] == []
