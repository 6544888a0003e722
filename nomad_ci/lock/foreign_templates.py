"""Recognises a jobspec that is really a template for another tool. Nomad would run many with the gaps unfilled."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nomad_ci.hcl import nodes, reach
from nomad_ci.hcl.functions.nomad_dialect import FUNCTIONS
from nomad_ci.hcl.nodes import Attribute, Block, Node

_GO_ACTION = re.compile(
    r"""\[\[-?[ \t]*(?:\.[A-Za-z_]|\$\w+[ \t]*:=
        |(?:var|meta|template|define|if|range|with|or|env|consulKey\w*|fileContents|timeNow\w*)[ \t]+["($.\w])
        [^\n]*?\]\]""",
    re.VERBOSE,
)
_PACK_ACTION = re.compile(r'\[\[-?\s*(?:(?:var|meta|template) "|.*(?:\.my\.|\.nomad_pack\.|\(var "))')
_JINJA = re.compile(
    r"\{%-?\s*(?:if|for|set|raw|include|import|from|macro|block|extends)\b[^\n]*?%\}"
    r"|\{\{-?\s*(?P<name>[A-Za-z_]\w*)(?:\.\w+|\[[^\]\n]+\])*\s*(?:\|[^}\n]*)?\}\}"
)
_GO_WORDS = {"end", "else", "break", "continue", "nil", "true", "false", "json", "timestamp", "now"}
_JINJA_TAG = re.compile(
    r"\{%[-+]?\s*(?P<word>include|import|from|extends|if|elif|for|set|macro|call|block|filter|with|do"
    r"|end(?:if|for|set|macro|call|block|filter|with))\b"
)
# Neither `{{ a.b }}`, `{{ a['b'] }}` nor `{{ a | f(b) }}` is likely in Nomad's own templates.
_JINJA_VALUE = re.compile(r"\{\{-?\s*(?P<word>[a-z]\w*)(?:\.[a-z_]|\[|\s*\|\s*\w+\(|\(\s*['\")])")
_JINJA_COMMENT = re.compile(r"(?<![${])\{#-? [^\n]*? -?#\}")
_ESCAPED_BRACES = re.compile(r'\{\{-?\s*["`]')
_READS_A_FILE = ("include", "import", "from", "extends")
_DIRECTIVE = re.compile(r"%\{~?\s*(?:for|if|else|endfor|endif)\b[^\n]*?(?:\}|$)")
_INTERPOLATION = re.compile(r"(?<!\$)\$\{([^{}\n]*)\}")
# What Python's expressions have and HCL's lack: single quotes in a call or an index, filters, and `a if b else c`.
_PYTHON_SYNTAX = re.compile(r"""\s*[\w.]+(?:[(\[][^"]*'|(?:\([^)]*\))?\s*\|\s*[a-z]|\s+if\s.*\selse\s)""")
_TERRAFORM_LOOP = re.compile(r"%\{~?\s*(?:for|if)\b")
_NOMAD_ROOTS = re.compile(r"var|local|attr|meta|node|env|device|secret|NOMAD_\w+")


class Sign(NamedTuple):
    """Text that shows a jobspec to be a template, and the tool that it is for."""

    tool: str
    text: str
    offset: int


def _without_comments(source: str) -> str:
    return re.sub(r"(?m)^[ \t]*(?:#|//).*", lambda comment: " " * len(comment[0]), source)


def _go_tool(source: str) -> str:
    return "nomad-pack" if _PACK_ACTION.search(source) else "Levant"


def _line_around(source: str, offset: int) -> tuple[int, int]:
    start = source.rfind("\n", 0, offset) + 1
    end = source.find("\n", offset)
    if end < 0:
        end = len(source)
    return start, end


def _jinja_marks(text: str) -> Iterator[re.Match[str]]:
    return (found for found in _JINJA.finditer(text) if found["name"] not in _GO_WORDS)


def sign_in_unparsable(source: str, offset: int) -> Sign | None:
    """Braces are blamed only on the line that failed to parse, since a task's own templates are full of them."""
    start, end = _line_around(source, offset)
    if action := _blamed_go_action(source, start, end):
        return Sign(_go_tool(action.string), action[0], action.start())
    if found := re.compile(r"\{\{.*?\}\}|\{[%#].*?[%#]\}").search(source, start, end):
        is_go = re.match(r"\{\{-?\s*(?:[.$]|\w+ +[\"$.(])", found[0])
        if is_go and '"' in source[start : found.start()]:
            return None
        return Sign("Jinja", found[0], found.start())
    found = re.compile(r"[$%]\{[^}]*\}").match(source, offset, end)
    # `${var.x}` without quotes is a slip in a plain jobspec.
    if found and not found[0].startswith(("${var.", "${local.")) and not _is_in_string(source, offset):
        return Sign("Terraform", found[0], offset)
    directive = _DIRECTIVE.search(source, start, end)
    if directive and not _is_in_string(source, directive.start()):
        return Sign("Terraform", directive[0], directive.start())
    return _python_interpolation(source, start, end, offset)


def _is_in_string(source: str, offset: int) -> bool:
    """Whether an offset is in a string or a heredoc, told from the text of a file that does not parse."""
    start, _ = _line_around(source, offset)
    if source.count('"', start, offset) % 2:
        return True
    marker = None
    for line in source[:start].splitlines():
        if marker is None:
            if opening := re.search(r"<<-?([\w-]+)\s*$", line):
                marker = opening[1]
        elif line.strip() == marker:
            marker = None
    return marker is not None


def _python_interpolation(source: str, start: int, end: int, offset: int) -> Sign | None:
    for found in _INTERPOLATION.finditer(source, start, end):
        is_blamed = found.start() <= offset < found.end()
        if is_blamed and _PYTHON_SYNTAX.match(found[1]) and not _is_nomads_own(found[1]):
            return Sign("Jinja or Mako", found[0], found.start())
    return None


def _is_nomads_own(expression: str) -> bool:
    """Whether an expression starts as Nomad's do. `file('a')` and `var.ports['a']` are slips in a plain jobspec."""
    name = re.split(r"\W", expression.strip())[0]
    if name == "lookup":  # Ansible's takes the name of a plugin first, where Nomad's takes a map
        return not re.match(r"\s*lookup\(\s*'", expression)
    return name in ("var", "local", "try", "can") or name in FUNCTIONS or name in nodes.OUTSIDE_FUNCTIONS


def _blamed_go_action(source: str, start: int, end: int) -> re.Match[str] | None:
    """The `[[ … ]]` on the line that failed, or else the first in the file."""
    first = _GO_ACTION.search(_without_comments(source))
    if not first:
        return None
    on_line = re.compile(r"\[\[.*?(?:\]\]|$)").search(source, start, end)
    if not on_line and "left_delimiter" in source:  # a task's template may have chosen these brackets
        return None
    if on_line and _GO_ACTION.match(on_line[0]):
        return on_line
    return first


def sign_in(source: str, file: Block) -> Sign | None:
    """Errs towards "plain": text that a task's own tools will read is judged only on strong evidence."""
    if "[[" in source or "{{" in source or "{%" in source:
        for block, attribute, text in _texts(file):
            if sign := _placeholder(source, block, attribute, text):
                return sign
    if "${" in source or "%{" in source:
        return _terraform_sign(source, file)
    return None


def weak_sign_in(source: str, file: Block) -> Sign | None:
    """Jinja in text that a task will read. The task may run Jinja itself, so this is worth only a warning."""
    if "{%" not in source and "{{" not in source and "{#" not in source:
        return None
    has_own_delimiters = "left_delimiter" in source
    for block, attribute, text in _texts(file):
        if mark := _jinja_in_payload(text, has_own_delimiters):
            start = attribute.offset if attribute else block.offset
            return Sign("Jinja", _abridged(mark), max(source.find(mark[0], start), start))
    return None


def _jinja_in_payload(text: str, has_own_delimiters: bool) -> re.Match[str] | None:
    """A jobspec that keeps `{{` for the task's own use is likely to mean Jinja's other tags for it too."""
    if has_own_delimiters:
        return next((tag for tag in _JINJA_TAG.finditer(text) if tag["word"] in _READS_A_FILE), None)
    if mark := _JINJA_TAG.search(text) or _JINJA_COMMENT.search(text):
        return mark
    if _ESCAPED_BRACES.search(text):
        return None
    return _JINJA_VALUE.search(text)


def _abridged(mark: re.Match[str]) -> str:
    """The start of a Jinja tag, without the rest, which could hold a secret."""
    if mark.re is _JINJA_TAG:
        return f"{{% {mark['word']} … %}}"
    if mark.re is _JINJA_VALUE:
        return f"{{{{ {mark['word']}… }}}}"
    return "{# … #}"


def _texts(block: Block) -> Iterator[tuple[Block, Attribute | None, str]]:
    for label in block.labels:
        yield block, None, label
    for item in block.body:
        if isinstance(item, Block):
            yield from _texts(item)
        else:
            for node in nodes.walk(item):
                if isinstance(node, nodes.Literal) and isinstance(node.value, str):
                    yield block, item, node.value


def _placeholder(source: str, block: Block, attribute: Attribute | None, text: str) -> Sign | None:
    def located(tool: str, found: re.Match[str]) -> Sign:
        start = attribute.offset if attribute else block.offset
        return Sign(tool, found[0], max(source.find(found[0], start), start))

    has_own_delimiters = "left_delimiter" in source
    is_payload = _is_payload(block, attribute, text, has_own_delimiters)
    if is_payload and has_own_delimiters:
        return None
    if action := _GO_ACTION.search(text):
        return located(_go_tool(source), action)
    for found in _jinja_marks(text):
        if _is_jinja(found, text, is_payload):
            return located("Jinja", found)
    return None


def _is_payload(block: Block, attribute: Attribute | None, text: str, has_own_delimiters: bool) -> bool:
    """Whether the text could be the content of a task's own template."""
    if "\n" in text:
        return True
    if attribute and attribute.name == "data":
        return True
    return has_own_delimiters and block.kind in ("variable", "variables", "locals")


def _is_jinja(mark: re.Match[str], text: str, is_payload: bool) -> bool:
    name = mark["name"] or ""
    if is_payload:
        return _is_foreign_function(name, text) or "raw" in mark[0].split()
    # Traefik, Docker and shells have braces of their own, without the spaces or underscores of Jinja's.
    return "_" in name or " " in mark[0]


def _is_foreign_function(name: str, text: str) -> bool:
    """Whether Nomad's template engine lacks such a function, and nothing in the text escapes it."""
    return "_" in name and not name.startswith("sprig_") and not _ESCAPED_BRACES.search(text)


def _free_names(node: Node, bound: frozenset[str]) -> Iterator[tuple[nodes.Name, bool]]:
    """Each name that nothing defines, and whether it stands alone, without attributes."""
    if isinstance(node, Block) and node.kind == "dynamic" and node.labels:
        bound |= {reach.iterator_name(node)}
    elif isinstance(node, nodes.For):
        bound |= set(node.bindings(None, None))
    elif isinstance(node, nodes.Call) and node.name == "convert":
        node = nodes.Tuple(node.arguments[:1])
    for child in nodes.children(node):
        if not isinstance(child, nodes.Name):
            yield from _free_names(child, bound)
        elif child.name not in bound:
            has_steps = isinstance(node, nodes.Traversal) and child is node.start
            yield child, not has_steps


def _terraform_sign(source: str, file: Block) -> Sign | None:
    names: list[tuple[nodes.Name, bool]] = []
    for job in file.blocks("job"):
        names += _free_names(job, frozenset())
    # Terraform would itself have failed on one of Nomad's names inside `${}`.
    if any(_NOMAD_ROOTS.fullmatch(name.name) and source.endswith("${", 0, name.offset) for name, _ in names):
        return None
    for name, is_alone in names:
        if placeholder := _terraform_placeholder(source, name, is_alone):
            return Sign("Terraform", placeholder, name.offset)
    return None


def _terraform_placeholder(source: str, name: nodes.Name, is_alone: bool) -> str | None:
    """The text to blame, if this undefined name is one for Terraform to fill in."""
    if name.name == "path" and not is_alone:
        return "${path.module}"
    if _NOMAD_ROOTS.fullmatch(name.name) or not name.name.islower() or _could_be_environment(source, name.name):
        return None
    start, end = _line_around(source, name.offset)
    line = source[start:end].strip()
    before = source[start : name.offset]
    if _TERRAFORM_LOOP.search(line) and "%{" in before:
        return line
    if is_alone and "${" in before and _reads_as_placeholder(line, name.name):
        return f"${{{name.name}}}"
    return None


def _reads_as_placeholder(line: str, name: str) -> bool:
    """Whether `${name}` is in an argument with no shell variables, or is a whole line or a whole value."""
    is_argument = re.match(r'[\w"-]+\s*=\s*[\["]|"', line)
    if is_argument and not re.search(r"\$\w", line):
        return True
    if line == f"${{{name}}}":
        return True
    return "_" in name and re.search(r'[=:]\s*"?\$\{\w+\}"?$', line) is not None


def _could_be_environment(source: str, name: str) -> bool:
    """A bare `${name}` is also how a plain jobspec refers to a variable of the task or of its script."""
    assignments = re.finditer(
        rf'(?<![\w${{]){re.escape(name)}"?[ \t]*=(.*)|\b(?:for|read|read -r|set) \$?{re.escape(name)}\b', source
    )
    if name.endswith("_proxy") or any(f"${{{name}}}" not in (found[1] or "") for found in assignments):
        return True
    return bool(re.search(r"\benv\s*=\s*true", source) and re.search(r"\bfile\s*\(|\{\{-?\s*range\b", source))
