"""The lock hook's entry in the pre-commit config."""

import json
import os
import re

import yaml

from nomad_ci import disk
from nomad_ci.commands.setup.progress import Setup
from nomad_ci.commands.source import Source
from nomad_ci.problems import warning

PRE_COMMIT_FILE = ".pre-commit-config.yaml"


def add_hook(setup: Setup, source: Source | None) -> None:
    path = os.path.join(setup.root, PRE_COMMIT_FILE)
    existing = disk.read_if_present(path)
    if existing is None or b"nomad-ci-lock" in existing:
        setup.create(PRE_COMMIT_FILE, "repos:\n" + _hook_entry(source, "  "))
    elif extended := _with_hook(existing, source):
        disk.replace_file(os.path.realpath(path), extended)
        setup.notes.append(f"Added the hook to {PRE_COMMIT_FILE}.")
    else:
        hint = f"Add this to its `repos`: {json.dumps(yaml.safe_load(_hook_entry(source, ''))[0])}"
        setup.problems.append(
            warning("setup", "the hook cannot be added without rewriting the file", hint, PRE_COMMIT_FILE)
        )


def _hook_entry(source: Source | None, indent: str) -> str:
    if source:
        lines = [
            f"- repo: {json.dumps(source.url)}",
            f"  rev: {json.dumps(source.revision)}",
            "  hooks:",
            "    - id: nomad-ci-lock",
        ]
    else:
        settings = (
            "name: nomad-ci lock",
            "entry: nomad-ci lock --hook",
            "language: system",
            "always_run: true",
            "pass_filenames: false",
            "verbose: true",
        )
        lines = ["- repo: local", "  hooks:", "    - id: nomad-ci-lock", *(f"      {setting}" for setting in settings)]
    return "".join(f"{indent}{line}\n" for line in lines)


def _with_hook(existing: bytes, source: Source | None) -> bytes | None:
    """The file with our entry at the end of its `repos`, if that can be done by adding lines alone."""
    text = existing.decode(errors="surrogateescape")
    repos = re.search(r"(?m)^\ufeff?repos:.*\n(?:[ \t]*(?:#.*|\r)?\n)*( *)-(?s:.*?)(?=^\w|\Z)", text)
    if not repos:
        return None
    newline = "\r\n" if "\r\n" in text else "\n"
    entry = _hook_entry(source, repos[1])
    before = text[: repos.end()]
    if not before.endswith("\n"):
        before += newline
    extended = disk.encode(before + entry.replace("\n", newline) + text[repos.end() :])
    try:
        old = yaml.safe_load(existing)
        if yaml.safe_load(extended) == old | {"repos": old["repos"] + yaml.safe_load(entry)}:
            return extended
    except (yaml.YAMLError, TypeError, KeyError):
        pass
    return None
