"""Diagnostics as values, and the one exception that carries them to the error boundary."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

# The user's own files or command line are at fault: exit 2.
InputCode = Literal[
    "usage",
    "git",
    "config",
    "unused-config",
    "syntax",
    "encoding",
    "templated",
    "evaluation",
    "limit",
    "missing-file",
    "uncommitted-file",
    "outside-repository",
    "unbounded-path",
    "empty-fileset",
    "runner-dependent",
    "fs-not-allowed",
    "unknown-identity",
    "duplicate-job",
    "invalid-resource",
    "duplicate-resource",
    "dependency",
    "newer-format",
    "no-nomad",
    "render",
    "invalid-job",
    "filtered-file",
    "missing-input",
    "setup",
    "plan-file",
    "status-file",
    "driver-config",
    "interpolation",
    "unknown-port",
    "missing-task-file",
    "template",
    "env-template",
    "no-vault",
    "resource-mismatch",
    "rule",
    "broken-rules",
]
# The state of the repository, the cluster or GitHub is at fault: exit 1.
StateCode = Literal[
    "stale-lock",
    "unformatted",
    "uncommitted-changes",
    "io",
    "unreachable",
    "forbidden",
    "nomad-refused",
    "nomad-warning",
    "damaged-ledger",
    "lease",
    "old-commit",
    "owned-elsewhere",
    "type-change",
    "held",
    "not-running",
    "blocked",
    "rollout-failed",
    "timed-out",
    "awaiting-promotion",
    "drift",
    "stop",
    "one-shot",
    "placement",
    "preemption",
    "long-deadline",
    "missing-volume",
    "missing-variable",
    "variable-key",
    "variable-access",
    "unknown-service",
    "service-in-use",
    "no-consul",
    "missing-image",
    "behind",
    "not-checked",
    "github",
    "paused",
    "no-rollback",
    "older-secret",
    "not-reviewed",
    "wrong-branch",
    "strict",
    "history",
    "no-effect",
    "old-nomad",
    "undone",
    "not-proved",
    "values",
    "webhook",
    "shared-namespace",
]
Code = InputCode | StateCode | Literal["bug"]
Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Problem:
    """An error or a warning for the user: what is wrong, where, and what to do about it."""

    code: Code
    message: str
    hint: str
    path: str | None = None
    line: int | None = None
    severity: Severity = "error"
    job: str | None = None

    @property
    def exit_code(self) -> int:
        if self.severity == "warning":
            return 0
        if self.code == "bug":
            return 3
        if self.code in get_args(InputCode):
            return 2
        return 1


class Failure(Exception):
    """The exception for work that cannot go on. Its problems say why."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems


def failure(code: Code, message: str, hint: str, path: str | None = None, line: int | None = None) -> Failure:
    return Failure(Problem(code, message, hint, path, line))


def warning(code: Code, message: str, hint: str, path: str | None = None, line: int | None = None) -> Problem:
    return Problem(code, message, hint, path, line, "warning")


def exit_code(problems: Iterable[Problem]) -> int:
    return max((problem.exit_code for problem in problems), default=0)


def suggestion(name: str, known: Iterable[str]) -> str:
    """'Did you mean…? ' for a near miss, or nothing."""
    import difflib

    close = difflib.get_close_matches(name, list(known), n=1)
    if not close:
        return ""
    return f"Did you mean `{close[0]}`? "


def count_of(number: int, noun: str) -> str:
    if number == 1:
        return f"{number} {noun}"
    return f"{number} {noun}s"


def some_of(names: Iterable[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    listed = list(names)
    shown = ", ".join(listed[:most])
    if len(listed) > most:
        return f"{shown} and {len(listed) - most} more"
    return shown


def line_at(source: str, offset: int) -> int:
    return source.count("\n", 0, offset) + 1


def cut_short(value: str, most: int = 80) -> str:
    return value if len(value) <= most else value[: most - 1] + "…"
