"""Recognises a jobspec that is really a template for another tool. Nomad would run many with the gaps unfilled."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from nomad_ci.hcl import nodes, reach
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
_TERRAFORM_LOOP = re.compile(r"%\{~?\s*(?:for|if)\b")
_NOMAD_ROOTS = re.compile(r"var|local|attr|meta|node|env|device|secret|NOMAD_\w+")


@dataclass(frozen=True)
class Sign:
    tool: str
    text: str
    offset: int


def _without_comments(source: str) -> str:
    return re.sub(r"(?m)^[ \t]*(?:#|//).*", lambda comment: " " * len(comment[0]), source)


def _go_sign(found: re.Match[str]) -> Sign:
    return Sign("nomad-pack" if _PACK_ACTION.search(found.string) else "Levant", found[0], found.start())


def _jinja_marks(text: str) -> Iterator[re.Match[str]]:
    return (found for found in _JINJA.finditer(text) if found["name"] not in _GO_WORDS)


def sign_in_unparsable(source: str, offset: int) -> Sign | None:
    """Braces are blamed only on the line that failed to parse, since a task's own templates are full of them."""
    start, end = source.rfind("\n", 0, offset) + 1, source.find("\n", offset)
    end = len(source) if end < 0 else end
    action = re.compile(r"\[\[.*?(?:\]\]|$)").search(source, start, end)
    if (found := _GO_ACTION.search(_without_comments(source))) and (action or "left_delimiter" not in source):
        return _go_sign(action if action and _GO_ACTION.match(action[0]) else found)
    if found := re.compile(r"\{\{.*?\}\}|\{[%#].*?[%#]\}").search(source, start, end):
        is_go = re.match(r"\{\{-?\s*(?:[.$]|\w+ +[\"$.(])", found[0])
        return None if is_go and '"' in source[start : found.start()] else Sign("Jinja", found[0], found.start())
    if found := re.compile(r"[$%]\{[^}]*\}").match(source, offset, end):
        # `${var.x}` without quotes is a slip in a plain jobspec.
        return None if re.match(r"\$\{(?:var|local)\.", found[0]) else Sign("Terraform", found[0], offset)
    return None


def sign_in(source: str, file: Block) -> Sign | None:
    """Errs towards "plain": text that a task's own tools will read is judged only on strong evidence."""
    if "[[" in source or "{{" in source or "{%" in source:
        for block, attribute, text in _texts(file):
            if sign := _placeholder(source, block, attribute, text):
                return sign
    return _terraform_sign(source, file) if "${" in source or "%{" in source else None


def _texts(block: Block) -> Iterator[tuple[Block, Attribute | None, str]]:
    yield from ((block, None, label) for label in block.labels)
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

    is_payload = (
        "\n" in text
        or (block.kind in ("variable", "variables", "locals") and "left_delimiter" in source)
        or (attribute is not None and attribute.name == "data")
    )
    has_own_delimiters = "left_delimiter" in source
    if not (is_payload and has_own_delimiters) and (action := _GO_ACTION.search(text)):
        return located("nomad-pack" if _PACK_ACTION.search(source) else "Levant", action)
    for found in _jinja_marks(text):
        name = found["name"] or ""
        if not is_payload:
            # Traefik, Docker and shells have braces of their own, without the spaces or underscores of Jinja's.
            if "_" in name or " " in found[0]:
                return located("Jinja", found)
        elif not has_own_delimiters and (_is_foreign_function(name, text) or "raw" in found[0].split()):
            return located("Jinja", found)
    return None


def _is_foreign_function(name: str, text: str) -> bool:
    """Nomad's template engine has no such function, and nothing in the text escapes it."""
    return "_" in name and not name.startswith("sprig_") and not re.search(r'\{\{-?\s*["`]', text)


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
            yield child, not (isinstance(node, nodes.Traversal) and child is node.start)


def _terraform_sign(source: str, file: Block) -> Sign | None:
    names = [
        found
        for block in file.body
        if isinstance(block, Block) and block.kind == "job"
        for found in _free_names(block, frozenset())
    ]
    # Terraform would itself have failed on one of Nomad's names inside `${}`.
    if any(_NOMAD_ROOTS.fullmatch(name.name) and source.endswith("${", 0, name.offset) for name, _ in names):
        return None
    for name, is_alone in names:
        start, end = source.rfind("\n", 0, name.offset) + 1, source.find("\n", name.offset)
        line = source[start : end if end >= 0 else None].strip()
        if name.name == "path" and not is_alone:
            return Sign("Terraform", "${path.module}", name.offset)
        if _NOMAD_ROOTS.fullmatch(name.name) or not name.name.islower() or _could_be_environment(source, name.name):
            continue
        if _TERRAFORM_LOOP.search(line) and "%{" in source[start : name.offset]:
            return Sign("Terraform", line, name.offset)
        is_argument = re.match(r'[\w"-]+\s*=\s*[\["]|"', line) and not re.search(r"\$\w", line)
        fills_a_line = line == f"${{{name.name}}}" or ("_" in name.name and re.search(r'[=:]\s*"?\$\{\w+\}"?$', line))
        if is_alone and (is_argument or fills_a_line) and "${" in source[start : name.offset]:
            return Sign("Terraform", f"${{{name.name}}}", name.offset)
    return None


def _could_be_environment(source: str, name: str) -> bool:
    """A bare `${name}` is also how a plain jobspec refers to a variable of the task or of its script."""
    assignments = re.finditer(
        rf'(?<![\w${{]){re.escape(name)}"?[ \t]*=(.*)|\b(?:for|read|read -r|set) \$?{re.escape(name)}\b', source
    )
    if name.endswith("_proxy") or any(f"${{{name}}}" not in (found[1] or "") for found in assignments):
        return True
    return bool(re.search(r"\benv\s*=\s*true", source) and re.search(r"\bfile\s*\(|\{\{-?\s*range\b", source))
