"""Nomad's own validation of a job, with each complaint placed at a line of the jobspec."""

import re
from dataclasses import replace

from nomad_ci import disk
from nomad_ci.hcl.nodes import line_at
from nomad_ci.nomad.binary import Sources
from nomad_ci.problems import Failure, Problem, some_of, warning
from nomad_ci.render.rendering import Rendering, Unshowable

_SCOPE = re.compile(r"(Task group|Task) (\S+) validation failed:?")
_NOISE = re.compile(r"\d+ errors? occurred:|Job validation errors:")
_ABOUT_A_VALUE = re.compile(
    r"function (call|arg)|Invalid (index|operand|.*for_each)|Unsupported attr|Iteration|duration"
)
_SUBJECTS = {
    "memorymb": "memory", "memorymaxmb": "memory_max", "cpu": "cpu", "priority": "priority", "template": "template",
    "service": "service", "check": "check", "port": "port", "restart": "restart", "reschedule": "reschedule",
    "deadline": "update", "canary": "canary", "parallel": "max_parallel", "count": "count", "volume": "volume",
    "constraint": "constraint", "periodic": "periodic", "cron": "periodic", "log": "logs", "type": "type",
}  # fmt: skip


def validate(rendering: Rendering) -> list[Problem]:
    """Placeholders stand in for secrets that are not at hand, so this works on any machine."""
    if not rendering.lacking:
        try:
            if rendering.has_hidden_values:
                _ = rendering.real  # its errors come without secrets
            return rendering.scrubbed(_complaints(rendering, rendering.real_sources))
        except Failure as error:
            return list(error.problems)
    first, second = (_with_placeholders(rendering, is_numeric=is_numeric) for is_numeric in (False, True))
    if not first or not second:
        return []
    # What placeholders of both kinds provoke alike is the jobspec's fault, unless it could be about a value.
    common = [problem for problem in first if problem in second and problem.code != "not-checked"]
    if certain := [problem for problem in common if not _may_be_placeholder(problem, rendering)]:
        return certain
    hint = f"It was checked with placeholders for {some_of(f'`{name}`' for name in rendering.lacking)}."
    doubtful = [replace(problem, severity="warning", hint=hint) for problem in common]
    return doubtful or [warning("not-checked", "the job cannot be validated without its run-time values", hint)]


def _may_be_placeholder(problem: Problem, rendering: Rendering) -> bool:
    if found := re.search(r'attribute named "([\w-]+)"', problem.message):
        is_undeclared = found[1] not in rendering.target.job.variables
        return not (is_undeclared and f"var.{found[1]}".encode() in rendering.public_sources.text)
    return problem.code == "invalid-job" or _ABOUT_A_VALUE.search(problem.message) is not None


def _with_placeholders(rendering: Rendering, *, is_numeric: bool) -> list[Problem]:
    try:
        return _complaints(rendering, rendering.disguised_sources(0, is_numeric=is_numeric))
    except Unshowable:
        return [Problem("not-checked", "", "")]
    except Failure as error:
        return list(error.problems)


def _complaints(rendering: Rendering, sources: Sources) -> list[Problem]:
    source = disk.decode_leniently(rendering.public_sources.text)
    problems, scope = [], dict[str, str]()
    for line in rendering.binary.validate(sources):
        text = _NOISE.sub("", line).strip().removeprefix("*").strip()
        if found := _SCOPE.match(text):
            scope = {"group": found[2]} if found[1] == "Task group" else scope | {"task": found[2]}
            text = text[found.end() :].strip()
        if text and not text.endswith(":") and not text.startswith("Driver configuration not validated"):
            where = "".join(f'{kind} "{name}" ' for kind, name in scope.items()).strip()
            problem = Problem(
                "invalid-job", f"{where}: {text}" if where else text, "Correct the jobspec.", sources.jobspec
            )
            problems.append(replace(problem, line=line_at(source, _locate(source, scope, text))))
    return problems


def _locate(source: str, scope: dict[str, str], message: str) -> int:
    """Nomad names the group and task. Within those, a word of the message often names the setting."""
    position = 0
    for pattern in (r'job\s+"?', *(rf'{kind}\s+"?{re.escape(name)}\b' for kind, name in scope.items())):
        found = re.compile(rf"(?m)^[ \t]*{pattern}").search(source, position)
        position = found.start() if found else position
    following = re.compile(rf'\n[ \t]*({"task|group" if "task" in scope else "group"})\s+"').search(source, position)
    for setting in (_SUBJECTS[word] for word in re.findall(r"[a-z]+", message.lower()) if word in _SUBJECTS):
        if found := re.compile(rf"\b{setting}\s*[={{\"]").search(
            source, position, following.start() if following else len(source)
        ):
            return found.start()
    return position
