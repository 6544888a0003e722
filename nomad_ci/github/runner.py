"""Talking to the Actions runner: inputs, outputs, the job summary and annotations."""

import os
import secrets
import tempfile
from collections.abc import Iterable, Mapping

from nomad_ci.core.problems import Problem, failure
from nomad_ci.report import wording
from nomad_ci.report.escaping import printable

SUMMARY_BYTES = 1_000_000  # the runner drops a summary over 1 MiB
_MOST_ANNOTATIONS = 10  # of each severity, as the runner allows


def text_input(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()


def flag_input(name: str) -> bool:
    value = text_input(name).lower()
    if value not in ("", "true", "false"):
        raise failure("usage", f"the input `{name}` is `{value}`", "Set it to true or false.")
    return value == "true"


def list_input(name: str) -> list[str]:
    return [line.strip() for line in text_input(name).splitlines() if line.strip()]


def _append(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with open(path, "a", encoding="utf-8") as file:
            file.write(text)


def set_outputs(outputs: Mapping[str, str]) -> None:
    for name, value in outputs.items():
        if "\n" in value:
            delimiter = secrets.token_hex(16)
            _append("GITHUB_OUTPUT", f"{name}<<{delimiter}\n{value}\n{delimiter}\n")
        else:
            _append("GITHUB_OUTPUT", f"{name}={value}\n")


def add_to_path(folder: str) -> None:
    """For the job's later steps."""
    _append("GITHUB_PATH", f"{folder}\n")


def add_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", markdown)


def save_report(text: str) -> str:
    descriptor, path = tempfile.mkstemp(".json", "nomad-ci-", os.environ.get("RUNNER_TEMP") or None)
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
    return path


def _escaped(text: str) -> str:
    return printable(text).replace("%", "%25").replace("##[", "##\\[")


def _escaped_property(value: object) -> str:
    return _escaped(str(value)).replace(":", "%3A").replace(",", "%2C")


def mask(secret: str) -> None:
    print(f"::add-mask::{_escaped(secret)}", flush=True)


def annotate(problems: Iterable[Problem]) -> None:
    found = wording.notices(problems)
    for severity in ("error", "warning"):
        notices = [notice for notice in found if notice.problem.severity == severity]
        for notice in notices[:_MOST_ANNOTATIONS]:
            print(_annotation(notice))


def _annotation(notice: wording.Notice) -> str:
    problem = notice.problem
    properties = {"file": problem.path, "line": problem.line, "title": f"nomad-ci: {problem.code}"}
    written = ",".join(f"{name}={_escaped_property(value)}" for name, value in properties.items() if value)
    message = problem.message
    if notice.jobs:
        message = f"{', '.join(notice.jobs)}: {message}"
    return f"::{problem.severity} {written}::{_escaped(message)}%0A{_escaped(problem.hint)}"
