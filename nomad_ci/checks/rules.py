"""The team's own rules: Rego from the folders that `rules` names, run on each job."""

import posixpath
import re
import threading
from collections.abc import Iterator
from typing import Any

from nomad_ci.checks.model import Field, Finding, tasks_of
from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.core import disk, globs
from nomad_ci.core.problems import Failure, Problem, Severity, failure, line_at
from nomad_ci.git.tree import Tree
from nomad_ci.lock.snapshot import Snapshot
from nomad_ci.nomad.job import JobData

_DATA_FILES = ("data.json", "data.yaml", "data.yml")
# The start of a rule that conftest asks for. A comment or a raw string is matched only so as to be passed over.
_HEAD = re.compile(
    r"""\#.*|"(?:[^"\\\n]|\\.)*"|`[^`]*`"""
    r"|^(?P<indent>[ \t]*)(?P<name>(?:deny|violation|warn)(?:_[a-zA-Z0-9]+)*)\b(?P<contains>\s+contains\b)?",
    re.MULTILINE,
)
_KEY_WITH_NO_BREAK_SPACE = re.compile(r"^[ -]*\w[\w./-]*:\xa0", re.MULTILINE)
_FORM = "`deny contains msg if { … }`"
# conftest takes a result that is not a message for a pass. This goes after each file, to tell us of one.
_GUARD = """
deny_nomadCiGuard contains {{"msg": "-", "nomad_ci_wordless": "{name}"}} if {{
    some nomad_ci_result in {name}
    nomad_ci_text := object.get({{"result": nomad_ci_result}}, ["result", "msg"], nomad_ci_result)
    false in [is_string(nomad_ci_text), nomad_ci_text != ""]
}}
"""


class Rules:
    """The rules of one commit or working copy. Rules that cannot be run raise `broken-rules`, and never pass a job."""

    def __init__(self, head: Snapshot) -> None:
        self._tree, self._folders = head.tree, head.config.rules
        self._guard = threading.Lock()
        self._loaded: dict[str, bytes] | tuple[Problem, ...] | None = None

    def require_usable(self) -> None:
        if self._folders:
            self._files()

    def findings(self, job: JobData, env: str, jobspec: str) -> list[Finding]:
        if not self._folders:
            return []
        from nomad_ci.checks import conftest_binary, rule_input

        document = {"job": rule_input.job_for_rules(job), "env": env, "jobspec": jobspec}
        found = []
        for package in conftest_binary.evaluate(self._files(), document, "this job"):
            found += [_finding(result, "error", job) for result in package.get("failures", ())]
            found += [_finding(result, "warning", job) for result in package.get("warnings", ())]
        return sorted(set(found), key=lambda finding: (finding.severity, str(finding.field), finding.message))

    def _files(self) -> dict[str, bytes]:
        """Read and compiled once, however many jobs ask."""
        with self._guard:
            if self._loaded is None:
                try:
                    self._loaded = self._load()
                except Failure as error:
                    self._loaded = error.problems
        if isinstance(self._loaded, tuple):
            raise Failure(*self._loaded)
        return self._loaded

    def _load(self) -> dict[str, bytes]:
        from nomad_ci.checks import conftest_binary

        by_folder = {folder: _read(self._tree, folder) for folder in self._folders}
        files = {path: content for inside in by_folder.values() for path, content in inside.items()}
        if any(path.endswith(".rego") for path in files):
            conftest_binary.require_compiles(files)
        names = {path: set(_rule_names(path, content)) for path, content in files.items()}
        for folder, inside in by_folder.items():
            if not any(names[path] for path in inside):
                message = f"`{folder}` has no `deny`, `violation` or `warn` rule, so it would pass every job"
                hint = f"Write one as {_FORM} in a .rego file there, or take the folder out of `rules`."
                raise failure("broken-rules", message, hint, CONFIG_FILE)
        guards = {path: "".join(_GUARD.format(name=name) for name in sorted(names[path])) for path in files}
        return {path: content + guards[path].encode() for path, content in files.items()}


def _read(tree: Tree, folder: str) -> dict[str, bytes]:
    """The Rego and data at any depth. Tests are left to `conftest verify`."""
    place = tree.resolve(folder)
    if place.kind != "folder":
        message = f"`rules` names `{folder}`, which is not a folder in the repository"
        raise failure("broken-rules", message, "Commit the folder, or correct its path from the root.", CONFIG_FILE)
    files = {}
    for name, file in tree.glob(posixpath.join(globs.escape(place.path), "**")).items():
        is_rego = name.endswith(".rego") and not name.endswith("_test.rego")
        if file.kind != "file":
            message = "this link leads to nothing in the repository, so rules may be missing"
            raise failure("broken-rules", message, "Commit what it points to in its place.", name)
        if is_rego or posixpath.basename(name) in _DATA_FILES:
            files[name] = tree.read(file.path)
            _refuse_invisible_slips(name, files[name])
    return files


def _refuse_invisible_slips(path: str, content: bytes) -> None:
    """Raises for what looks right in an editor, and would have a rule pass every job."""
    source = disk.decode_leniently(content)
    if path.endswith(".rego") and (slip := re.search(r"\r[^\r\n]", source)):
        message = "a line ends in CR alone, so a comment would swallow the rules after it"
        hint = "Save the file with LF or CRLF line endings."
    elif path.endswith((".yaml", ".yml")) and (slip := _KEY_WITH_NO_BREAK_SPACE.search(source)):
        message = "a no-break space follows this key, so YAML takes the whole line for text"
        hint = "Put a plain space after the colon. If the line is meant as text, quote it."
    else:
        return
    raise failure("broken-rules", message, hint, path, line_at(source, slip.start()))


def _rule_names(path: str, content: bytes) -> Iterator[str]:
    if not path.endswith(".rego"):
        return
    source = disk.decode_leniently(content)
    for head in _HEAD.finditer(source):
        if head["contains"]:
            yield head["name"]
        elif head["name"] and not head["indent"]:
            message = f"`{head['name']}` is not written as a set of messages, so it could pass every job"
            hint = f"Write it as `{head['name']} contains msg if {{ … }}`. If it is a helper, give it another name."
            raise failure("broken-rules", message, hint, path, line_at(source, head.start()))


def _finding(result: dict[str, Any], severity: Severity, job: JobData) -> Finding:
    details = result.get("metadata") or {}
    rule = str(details.get("query", "")).removeprefix("data.")
    if "nomad_ci_wordless" in details:
        rule = f"{rule.rpartition('.')[0]}.{details['nomad_ci_wordless']}"
        message = f"the rule `{rule}` gave a result that is not a message, so this job cannot pass"
        raise failure("broken-rules", message, 'Have it give a text, or `{"msg": "…"}`.', CONFIG_FILE)
    hint = str(details.get("hint") or "Change the job, or the rule.")
    return Finding("rule", result["msg"], f"{hint} The rule is `{rule}`.", _field(details, job), severity)


def _field(details: dict[str, Any], job: JobData) -> Field:
    """The place that a result names with `group`, `task` and `setting`. With none of them, the job itself."""
    group, setting = details.get("group"), details.get("setting")
    steps = setting.split(".") if isinstance(setting, str) else []
    inner: Field = tuple(int(step) if step.isdecimal() else step for step in steps)
    for task in tasks_of(job):
        if task.data["Name"] == details.get("task") and group in (None, task.group["Name"]):
            return (*task.field, *inner)
    if isinstance(group, str):
        return ("group", group, *inner)
    return inner
