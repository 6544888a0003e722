"""Nomad's own validation of a job, with each complaint placed at a line of the jobspec."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

from nomad_ci.checks import admission, complaints
from nomad_ci.core import disk
from nomad_ci.core.problems import Failure, Problem, line_at, some_of, warning
from nomad_ci.nomad.binary import Binary, Sources
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.scrubbing import scrubbed

_ABOUT_A_VALUE = re.compile(
    r"function (call|arg)|Invalid (index|operand|.*for_each)|Unsupported attr|Iteration|duration"
)
_SUBJECTS = {
    "memorymb": "memory", "memorymaxmb": "memory_max", "cpu": "cpu", "priority": "priority", "template": "template",
    "service": "service", "check": "check", "port": "port", "restart": "restart", "reschedule": "reschedule",
    "deadline": "update", "canary": "canary", "parallel": "max_parallel", "count": "count", "volume": "volume",
    "constraint": "constraint", "periodic": "periodic", "cron": "periodic", "log": "logs", "type": "type",
}  # fmt: skip


def validate(rendered: Rendered) -> list[Problem]:
    """Placeholders stand in for secrets that are not at hand, so this works on any machine."""
    if not rendered.has_inputs:
        return _validate_with_placeholders(rendered)
    try:
        if rendered.sources.has_hidden_values:
            _ = rendered.real  # its errors come without secrets
        return scrubbed(rendered, _complaints(rendered, rendered.sources.real))
    except Failure as error:
        return list(error.problems)


def _validate_with_placeholders(rendered: Rendered) -> list[Problem]:
    as_text, as_numbers = _provoked(rendered, is_numeric=False), _provoked(rendered, is_numeric=True)
    if as_text == [] or as_numbers == []:
        return []
    fitted = _provoked_by_samples(rendered)
    if fitted == []:
        return []
    # What placeholders of both kinds provoke alike is the jobspec's fault, unless it could be about a value.
    common = []
    if as_text and as_numbers:
        common = [problem for problem in as_text if problem in as_numbers]
    if certain := [problem for problem in common if not _may_be_placeholder(problem, rendered)]:
        return certain
    hint = f"It was checked with placeholders for {some_of(f'`{name}`' for name in rendered.sources.lacking)}."
    if fitted:
        common = fitted
    if not common:
        return [warning("not-checked", "the job cannot be validated without its run-time values", hint)]
    return [replace(problem, severity="warning", hint=hint) for problem in common]


def _provoked_by_samples(rendered: Rendered) -> list[Problem] | None:
    """What Nomad says where each placeholder has the form that its use needs. None if that does not show the cause."""
    from nomad_ci.checks import samples

    answers = []
    for chosen in samples.choices(rendered.sources.analysis.outline):
        for is_numeric in (False, True):
            answers.append(_provoked(rendered, is_numeric=is_numeric, samples=chosen))
            if not answers[-1]:
                return answers[-1]
    if not answers:
        return None
    first, *others = filter(None, answers)
    return [problem for problem in first if all(problem in other for other in others)] or None


def _may_be_placeholder(problem: Problem, rendered: Rendered) -> bool:
    if rendered.target.job.template and (problem.code != "render" or "Unsuitable value" in problem.message):
        return True  # a placeholder goes into the text as it is, where it may not fit
    if found := re.search(r'attribute named "([\w-]+)"', problem.message):
        is_declared = found[1] in rendered.target.job.variables
        return is_declared or f"var.{found[1]}".encode() not in rendered.sources.public.text
    return problem.code == "invalid-job" or _ABOUT_A_VALUE.search(problem.message) is not None


def _provoked(
    rendered: Rendered, *, is_numeric: bool, samples: Mapping[str, str] | None = None
) -> list[Problem] | None:
    """What Nomad says of the job with one kind of placeholder. None if placeholders cannot be used."""
    try:
        sources = rendered.with_placeholders(0, is_numeric=is_numeric, samples=samples)
        return _complaints(rendered, sources) if sources else None
    except Failure as error:
        return list(error.problems)


def _complaints(rendered: Rendered, sources: Sources) -> list[Problem]:
    source = disk.decode_leniently(sources.text if sources.template_lines else rendered.sources.public.text)
    problems = []
    for scope, text in complaints.read(_as_a_server_would_validate(rendered.binary, sources)):
        line_number = sources.true_line(line_at(source, _locate(source, scope, text)))
        if scope:
            where = " ".join(f'{kind} "{name}"' for kind, name in scope.items())
            text = f"{where}: {text}"
        problems.append(Problem("invalid-job", text, "Correct the jobspec.", sources.jobspec, line_number))
    return problems


def _as_a_server_would_validate(binary: Binary, sources: Sources) -> list[str]:
    lines = binary.validate(sources)
    if not lines:
        return []
    job = binary.render(sources)
    completed = admission.completed(job)
    if completed == job:
        return lines
    return binary.validate(Sources(sources.jobspec, json.dumps({"Job": completed}).encode(), is_api_json=True))


def _locate(source: str, scope: dict[str, str], message: str) -> int:
    """Nomad names the group and task. Within those, a word of the message often names the setting."""
    start, end = _span_of(source, scope)
    for word in re.findall(r"[a-z]+", message.lower()):
        if word not in _SUBJECTS:
            continue
        if found := re.compile(rf"\b{_SUBJECTS[word]}\s*[={{\"]").search(source, start, end):
            return found.start()
    return start


def _span_of(source: str, scope: dict[str, str]) -> tuple[int, int]:
    start = 0
    for opening in (r'job\s+"?', *(rf'{kind}\s+"?{re.escape(name)}["\s{{]' for kind, name in scope.items())):
        if found := re.compile(rf"(?m)^[ \t]*{opening}").search(source, start):
            start = found.start()
    siblings = "task|group" if "task" in scope else "group"
    following = re.compile(rf'\n[ \t]*({siblings})\s+"').search(source, start)
    return start, following.start() if following else len(source)
