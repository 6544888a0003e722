"""Where hidden values reach in a template: under which keys they stand, and which settings they decide on."""

from collections.abc import Callable, Collection, Iterator

from nomad_ci.hcl import nodes
from nomad_ci.hcl.terraform import file_functions, templates
from nomad_ci.hcl.values import Value
from nomad_ci.lock.template import Template
from nomad_ci.regexes import lazy_regex
from nomad_ci.render.steering import deciding_parts
from nomad_ci.secrecy import looks_secret

_STATEMENT = lazy_regex(r'(?m)^[ \t]*([\w-]+)[ \t]*[={"]')
_ASSIGNMENT = lazy_regex(r"([\w-]+)[ \t]*=(?!=)")
_BLOCK = lazy_regex(r"(?m)^[ \t]*([\w-]+)[ \t]*\{")
_HEREDOC = lazy_regex(r"(?ms)([\w-]+)[ \t]*=[^\n]*?<<-?([\w-]+)\r?\n.*?(?:^[ \t]*\2[ \t\r]*$|(\Z))")


def under_secret_keys(value: Value, change: Callable[[str], str], *, is_secret: bool = False) -> Value:
    """The value, with a change to each text that stands under a key such as `password`."""
    if isinstance(value, dict):
        members = {
            key: under_secret_keys(item, change, is_secret=is_secret or looks_secret(key))
            for key, item in value.items()
        }
        return type(value)(members)
    if isinstance(value, list):
        return type(value)(under_secret_keys(item, change, is_secret=is_secret) for item in value)
    return change(value) if is_secret and isinstance(value, str) and value else value


def texts_under_secret_keys(value: Value) -> list[str]:
    found: list[str] = []

    def note(text: str) -> str:
        found.append(text)
        return text

    under_secret_keys(value, note)
    return found


def steered_settings(template: Template, hidden: Collection[str], *, has_hidden_files: bool) -> Iterator[str]:
    """By name: those written inside a directive that a hidden value decides on, and the one that holds it."""

    def holds_hidden(part: nodes.Node) -> bool:
        if has_hidden_files and any(nodes.calls(part, file_functions.NAMES)):
            return True
        keys = [key for node in nodes.walk(part) for key in nodes.reference(node)[1]]
        return any(name in hidden for name in templates.free_names(part)) or any(map(looks_secret, keys))

    for node in nodes.walk(template.body):
        if not any(map(holds_hidden, deciding_parts(node))):
            continue
        inside = list(nodes.walk(node))
        for text in (part.value for part in inside if isinstance(part, nodes.Literal)):
            yield from _STATEMENT.findall(str(text))
        before = template.source[: min(part.offset for part in inside if isinstance(part, nodes.Name | nodes.Call))]
        yield from _holders(before, is_loop=isinstance(node, nodes.For))


def _holders(before: str, *, is_loop: bool) -> list[str]:
    """The setting or block that is still open where this text ends, inside a placeholder."""
    before = before[: max(before.rfind("${"), before.rfind("%{"), 0)]
    if heredocs := [found[1] for found in _HEREDOC.finditer(before) if found[3] is not None]:
        return heredocs
    for assignment in list(_ASSIGNMENT.finditer(before))[-1:]:
        value = before[assignment.end() :]
        if "\n" not in value or sum(map(value.count, "[({")) > sum(map(value.count, "])}")):
            return [assignment[1], *_STATEMENT.findall(before[before.rfind("\n") + 1 :])]
    if is_loop:  # it may give the keys of a block such as `env`
        return _BLOCK.findall(before)[-1:]
    return []
