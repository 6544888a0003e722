"""Files that hold a job, but that the config does not select."""

import posixpath
import re
from collections.abc import Iterator

from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.core import disk
from nomad_ci.core.problems import Failure, Problem, line_at, warning
from nomad_ci.init.tables import exclusion_test
from nomad_ci.lock import discovery
from nomad_ci.lock.snapshot import Snapshot

_CUE = r'(^|[^[:alnum:]_])job[[:space:]]|"job"|"TaskGroups"'
# A page of prose, a script or a .tf file may quote a job, but starts in another way.
_OPENING = re.compile(
    r"""(?:\s++|(?:\#|//)[^\n]*+|/\*.*?\*/)*+
        (?:(?:job|variables?|locals)\b[^\n]*\{|job\s|\[\[|\{\s*["{%\#]|[$%]\{|<%|%\s)""",
    re.VERBOSE | re.DOTALL,
)
_PLACEHOLDER = re.compile(r"\[\[\s*[-.a-z]|\{%|\.(?:j2|jinja2?|tpl|tmpl|tftpl)$")


def find(snapshot: Snapshot, explained: set[str]) -> Iterator[Problem]:
    """A warning for each such file, except those in `explained`, which another message accounts for."""
    tree, config = snapshot.tree, snapshot.config
    is_excluded = exclusion_test(config)
    listed = tree.repository.ask("grep", "--untracked", "--no-color", "-lIzE", _CUE, "--", ":/") or ""
    paths = [path for path in listed.split("\0") if path in tree.entries and path not in explained]
    paths = [path for path in paths if not config.selects(path) and not is_excluded(path)]
    tree.prepare(paths)
    for path in paths:
        try:
            content = tree.read(path)
        except Failure:
            continue
        source = disk.decode_leniently(content)
        if _holds_job(path, content, source):
            yield _problem(path, source)


def _holds_job(path: str, content: bytes, source: str) -> bool:
    if path.endswith((".tf", ".tofu")) or not _OPENING.match(source):
        return False
    if discovery.is_json(source):
        return re.search(r'"(?:TaskGroups|task)"\s*:', source) is not None and discovery.may_hold_job(path, content)
    return discovery.may_hold_job(path, content)


def _problem(path: str, source: str) -> Problem:
    hint = f"If it is a plain jobspec, give it the suffix .nomad.hcl or add it to `include` in {CONFIG_FILE}."
    if discovery.is_json(source):
        hint = f"Give it the suffix .nomad.json, or add it to `include` in {CONFIG_FILE}."
    elif _PLACEHOLDER.search(source) or _PLACEHOLDER.search(path):
        hint = (
            'If it is a Terraform template, give it a [jobs."PATH"] table with `template = "terraform"`. '
            "If it is another tool's, commit that tool's output as a plain jobspec."
        )
    job = re.search(r'(?m)^[ \t]*job\s|"(?:job|TaskGroups)"', source)
    line = line_at(source, job.start()) if job else None
    message = f"the job in this file is skipped, because `{posixpath.basename(path)}` is not a jobspec's name"
    return warning("setup", message, hint, path, line)
