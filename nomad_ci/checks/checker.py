"""The one way into the checks, for `validate`, `plan` and `deploy`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from nomad_ci.checks.model import Check, Finding
from nomad_ci.core.problems import Code, Problem
from nomad_ci.core.results import HIDDEN
from nomad_ci.render.rendered import Rendered
from nomad_ci.secrecy import is_secret_setting, mask_line

# Those that need nothing but the job.
CHECKS: tuple[Check, ...] = ()

# These say that the job lacks something, which a condition on a secret may well supply.
_ABOUT_AN_ABSENCE: tuple[Code, ...] = ("interpolation", "unknown-port", "missing-task-file", "no-vault")


def findings(rendered: Rendered, further: Sequence[Check] = ()) -> list[Finding]:
    data, conditional = rendered.safe.data, rendered.safe.conditional
    if not data:
        return []
    found = []
    for check in (*CHECKS, *further):
        for finding in check(data):
            is_in_doubt = any(set(name.split(".")) <= set(finding.field) for name in conditional)
            if finding.code in _ABOUT_AN_ABSENCE and conditional:
                is_in_doubt = True
            if not is_in_doubt and finding.code not in rendered.target.options.ignore:
                found.append(finding)
    return found


def as_problems(rendered: Rendered, found: Iterable[Finding]) -> list[Problem]:
    """Each at its file and line, and with no secret in what it quotes."""
    found = list(found)
    if not found:
        return []
    from nomad_ci.checks.locate import Locator  # a sound job is spared the parser

    locator, problems = Locator(rendered.sources), []
    for finding in found:
        path, line = locator.place_of(finding)
        shown = _without_secrets(finding)
        problems.append(Problem(shown.code, shown.message, shown.hint, path, line, shown.severity))
    return list(dict.fromkeys(problems))


def _without_secrets(finding: Finding) -> Finding:
    """A committed password can hold `${` or `{{`, and so be the very mistake."""
    names = [step for step in finding.field if isinstance(step, str)]
    is_secret = bool(names) and is_secret_setting(names[-1], finding.text)
    masked = HIDDEN if is_secret else mask_line(finding.text)
    if masked == finding.text:
        return finding

    def hide(quoted: re.Match[str]) -> str:
        words = re.findall(r"\w+", quoted[1])
        return HIDDEN if any(word in finding.text and word not in masked for word in words) else quoted[0]

    message, hint = (re.sub(r"`([^`]*)`", hide, text) for text in (finding.message, finding.hint))
    return replace(finding, message=message, hint=hint)
