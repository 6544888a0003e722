"""The one way into the checks, for `validate`, `plan` and `deploy`."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from nomad_ci.checks import driver_config, interpolation, ports, task_files, template_checks, validation
from nomad_ci.checks.images import Images, images_of
from nomad_ci.checks.model import Check, Finding
from nomad_ci.checks.resources import ResourceCheck
from nomad_ci.checks.rules import Rules
from nomad_ci.core.address import VOLUME_KINDS, configured_kind
from nomad_ci.core.once import computed_once
from nomad_ci.core.problems import Code, Failure, Problem, warning
from nomad_ci.core.results import HIDDEN
from nomad_ci.lock.model import Resource
from nomad_ci.lock.resources import read_spec
from nomad_ci.lock.snapshot import Snapshot
from nomad_ci.nomad import edits
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.runtime import Runtime
from nomad_ci.render.target import JobTarget
from nomad_ci.resources.protocol import Spec
from nomad_ci.secrecy import is_secret_setting, mask_line

# Those that need nothing but the job.
CHECKS: tuple[Check, ...] = (
    driver_config.check,
    interpolation.check,
    ports.check,
    task_files.check,
    template_checks.syntax,
    template_checks.env_lines,
    template_checks.vault,
)

# These say that the job lacks something, which a condition on a secret may well supply.
_ABOUT_AN_ABSENCE: tuple[Code, ...] = ("interpolation", "unknown-port", "missing-task-file", "no-vault")
_RULES_NOT_RUN = warning(
    "rule",
    "the rules were not run on this job, since it cannot be rendered without showing its run-time values",
    "If a variable is not secret, list it in `public_vars`.",
)


class Checker:
    """The checks for the jobs of one commit."""

    def __init__(self, head: Snapshot, runtime: Runtime) -> None:
        self._head, self._runtime = head, runtime
        self._rules, self._images = Rules(head), Images(head.config.check_images)

    def require_usable_rules(self) -> None:
        """Rules that cannot be run are an error even where no job changes, or they would pass into the next change."""
        self._rules.require_usable()

    def problems(
        self,
        rendered: Rendered,
        *,
        validates: bool,
        further: Sequence[Check] = (),
        last_good: Callable[[], Rendered | None] = lambda: None,
    ) -> list[Problem]:
        """What is wrong with a job, less what was already so in its `last_good` version.

        With `validates`, the binary does what a server has not. `further` are the checks that need a cluster.
        """
        problems = validation.validate(rendered) if validates else []
        data = rendered.safe.data
        if any(problem.code == "render" and problem.severity == "error" for problem in problems):
            return problems
        if not data:
            return [*problems, _RULES_NOT_RUN] if self._head.config.rules else problems
        ignored = rendered.target.options.ignore
        found = [finding for finding in self._findings(rendered, further) if finding.code not in ignored]
        asks_for_images = bool(self._head.config.check_images) and "missing-image" not in ignored
        before = last_good() if found or asks_for_images else None
        if before and found:
            with contextlib.suppress(Failure):  # a rule that fails on the old job must not block what mends it
                old = Counter(map(_identity, self._findings(before, further)))
                found = [finding for finding in found if _is_new(finding, old)]
        if asks_for_images:
            found += self._images.findings(data, images_of(before.safe.data or {}) if before else ())
        return [*problems, *_as_problems(rendered, found)]

    def _findings(self, rendered: Rendered, further: Sequence[Check]) -> list[Finding]:
        target, data, conditional = rendered.target, rendered.safe.data, rendered.safe.conditional
        if not data:
            return []
        found = []
        checks: list[Check] = [*CHECKS, ResourceCheck(self._specs_for(target)), *further]
        for check in checks:
            found += [finding for finding in check(data) if not _is_in_doubt(finding, conditional)]
        for finding in self._rules.findings(edits.placed_at(data, target.address), target.job.env, target.jobspec):
            found.append(replace(finding, severity="warning") if _is_in_doubt(finding, conditional) else finding)
        return found

    def _specs_for(self, target: JobTarget) -> list[tuple[str, Spec]]:
        """Those of the job's namespace, and of the volumes in it."""
        specs = []
        for resource, spec in self._specs:
            address = resource.address_in(self._runtime.region, self._runtime.namespace)
            namespace = address.id if address.kind == "namespace" else address.namespace
            is_within_reach = address.kind == "namespace" or address.region == target.address.region
            if resource.env == target.job.env and namespace == target.address.namespace and is_within_reach:
                specs.append((resource.path, spec))
        return specs

    @computed_once
    def _specs(self) -> list[tuple[Resource, Spec]]:
        listed = [item for item in self._head.lock.resources if item.kind in ("namespace", *VOLUME_KINDS)]
        sound = [item for item in listed if not item.problems]
        return [(item, read_spec(self._head.tree, item, configured_kind(item.kind))) for item in sound]


def _is_in_doubt(finding: Finding, conditional: Collection[str]) -> bool:
    """Whether a condition on a secret could make it untrue."""
    if conditional and finding.code in _ABOUT_AN_ABSENCE:
        return True
    return any(set(name.split(".")) <= set(finding.field) for name in conditional)


def _identity(finding: Finding) -> tuple[object, ...]:
    """The same for one mistake in two versions of a job, though blocks and lines have moved."""
    return finding.code, finding.message, *(step for step in finding.field if isinstance(step, str))


def _is_new(finding: Finding, old: Counter[tuple[object, ...]]) -> bool:
    """Each old one excuses one new one. A Variable that has gone since would stop the new tasks all the same."""
    old[_identity(finding)] -= 1
    return old[_identity(finding)] < 0 or finding.code == "missing-variable"


def _as_problems(rendered: Rendered, found: Iterable[Finding]) -> list[Problem]:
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
