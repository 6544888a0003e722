"""Tells jobspecs from other files by a look at their content, without parsing them."""

import re

from nomad_ci.core import disk
from nomad_ci.core.problems import Problem
from nomad_ci.lock.model import JobspecProblem

_JOB_BLOCK = re.compile(
    r"""(?:^|\*/|\]\]|%\})[ \t]*job(?:[ \t]|/\*.*?\*/)*+
        (?:"(?P<quoted>[^"\n]*)"|(?<![a-z])(?P<bare>[^\W\d][\w-]*)[ \t]*\{|\[\[|\{\{|\$\{|")""",
    re.MULTILINE | re.VERBOSE,
)
_TASK_BLOCK = re.compile(r'^[ \t]*task[ \t]+"[^"\n]*"[ \t]*\{', re.MULTILINE)
_NEARLY_JOB = r"(?i:\w?job\w?|\w?ob|j\w?b|jo\w?|j\wob|jo\wb|jbo|ojb)"
_MISSPELT_JOB = rf'(?m)^[ \t]*{_NEARLY_JOB}[ \t]+"([^"\n]*)"[ \t]*\{{'
_JSON_TOKEN = r'"((?:[^"\\\n]|\\.)*)"(\s*:)?|[{}]'
_JSON_JOB = re.compile(r'"(?:job|taskgroups)"\s*:', re.IGNORECASE)
_NOMAD_SUFFIXES = (".nomad", ".nomad.hcl", ".nomad.json")


def is_json(source: str) -> bool:
    return re.match(r'\s*\{\s*["}]', source) is not None


def has_nomad_suffix(path: str) -> bool:
    return path.endswith(_NOMAD_SUFFIXES)


def is_nearly_job(word: str) -> bool:
    """Whether it is `job` with one letter wrong, missing, extra or out of place."""
    return re.fullmatch(_NEARLY_JOB, word) is not None


def may_hold_job(path: str, content: bytes) -> bool:
    source = _source(content)
    if is_json(source) or path.endswith(".nomad.json"):
        return _JSON_JOB.search(source) is not None
    if _JOB_BLOCK.search(source):
        return True
    if not _TASK_BLOCK.search(source):
        return False
    return has_nomad_suffix(path) or re.search(_MISSPELT_JOB, source) is not None


def filtered_problem(path: str) -> Problem:
    message = "this jobspec is stored through a git filter, so its files cannot be found"
    fix = "Keep the jobspec in plain text and move its secrets to a filtered var file"
    return JobspecProblem("filtered-file", message, f"{fix}, or exclude it.", path, fix=f"{fix}.")


def apparent_id(path: str, content: bytes) -> str | None:
    """The ID that a jobspec which cannot be read seems to give."""
    source = _source(content)
    if is_json(source) or path.endswith(".json"):
        return _apparent_json_id(source)
    if found := _JOB_BLOCK.search(source):
        before_any_block = source[found.end() :].split("{")[:2]
        if written := re.search(r'(?m)^[ \t]*id[ \t]*=[ \t]*"([^"$\n]+)"', "".join(before_any_block)):
            return written[1]
        return found["quoted"] or found["bare"]
    if found := re.search(_MISSPELT_JOB, source):
        return found[1]
    return None


def _apparent_json_id(source: str) -> str | None:
    """The ID that JSON seems to give: in the API's the outermost `ID`, and in HCL's the key inside `job`."""
    if labelled := re.search(r'"job"[\s:\[]*\{\s*"([^"\n]+)"[\s:\[]*\{', source):
        return labelled[1]
    ids: dict[int, str] = {}
    depth, key = 0, ""
    for token in re.finditer(_JSON_TOKEN, source):
        text, colon = token.groups()
        if token[0] == "{":
            depth += 1
        elif token[0] == "}":
            depth -= 1
        elif not colon and key == "id":
            ids.setdefault(depth, text)
        key = text.lower() if colon else ""
    if not ids:
        return None
    return ids[min(ids)]


def _source(content: bytes) -> str:
    """A jobspec with CR line endings must be recognised in order to be refused."""
    return disk.decode_leniently(content).replace("\r", "\n")
