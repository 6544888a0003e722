"""Tells jobspecs from other files by a look at their content, without parsing them."""

import re

from nomad_ci import disk

_JOB_BLOCK = re.compile(
    r"""(?:^|\*/|\]\]|%\})[ \t]*job(?:[ \t]|/\*.*?\*/)*+
        (?:"(?P<quoted>[^"\n]*)"|(?<![a-z])(?P<bare>[^\W\d][\w-]*)[ \t]*\{|\[\[|\{\{|\$\{|")""",
    re.MULTILINE | re.VERBOSE,
)
_TASK_BLOCK = re.compile(r'^[ \t]*task[ \t]+"[^"\n]*"[ \t]*\{', re.MULTILINE)
_JSON_JOB = re.compile(r'"(?:job|taskgroups)"\s*:', re.IGNORECASE)
_NOMAD_SUFFIXES = (".nomad", ".nomad.hcl", ".nomad.json")


def is_json(source: str) -> bool:
    return re.match(r'\s*\{\s*["}]', source) is not None


def has_nomad_suffix(path: str) -> bool:
    return path.endswith(_NOMAD_SUFFIXES)


def may_hold_job(path: str, content: bytes) -> bool:
    source = _source(content)
    if is_json(source) or path.endswith(".nomad.json"):
        return _JSON_JOB.search(source) is not None
    if _JOB_BLOCK.search(source):
        return True
    return has_nomad_suffix(path) and _TASK_BLOCK.search(source) is not None


def apparent_id(path: str, content: bytes) -> str:
    """A name for a jobspec that cannot be read."""
    found = _JOB_BLOCK.search(_source(content))
    if not found:
        return path
    return found["quoted"] or found["bare"] or path


def _source(content: bytes) -> str:
    """A jobspec with CR line endings must be recognised in order to be refused."""
    return disk.decode_leniently(content).replace("\r", "\n")
