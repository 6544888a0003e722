"""Tells whether a jobspec that is not HCL2 is in the older HCL1."""

import re

_TOKEN = re.compile(
    r"""(?P<blank>\s+|\#[^\n]*|//[^\n]*|/\*.*?\*/)
    |(?P<heredoc><<-?(?P<marker>\w+)\r?\n(?:[^\n]*\n)*?[ \t]*(?P=marker)(?=\r?\n|\Z))
    |(?P<string>"(?:\$\{[^{}]*+\}|\\[abfnrtv\\"0-7xuU]|[^"\\\n])*+")
    |(?P<number>-?\d[\w.+-]*+)
    |(?P<name>[^\W\d][\w.-]*+)
    |(?P<sign>[{}\[\]=,])
    |(?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
# With a letter for each token, HCL1 is what these rules reduce to one item: `v` is a value, and `i` an item.
_LETTERS = {"heredoc": "v", "number": "v", "string": "s", "name": "n", "other": "?"}
_RULES = (
    (re.compile(r"\[(?:[svo],)*+[svo]?\]"), "v"),
    (re.compile(r"\{(?:i,?)*+\}"), "o"),
    (re.compile(r"[ns]=[svo]"), "i"),
    (re.compile(r"(?<=[i{,^])[ns]++o"), "i"),
)
_MOST_ROUNDS = 100  # each takes a level of nesting away


def is_jobspec(source: str) -> bool:
    letters = ["^"]
    for token in _TOKEN.finditer(source):
        kind = token.lastgroup or "other"
        if kind == "blank":
            continue
        if len(letters) == 1 and token[0].strip('"') != "job":
            return False
        if token[0] in ("true", "false"):
            letters.append("v")
        else:
            letters.append(_LETTERS.get(kind, token[0]))
    shape = "".join(letters)
    for _ in range(_MOST_ROUNDS):
        before = shape
        for rule, letter in _RULES:
            shape = rule.sub(letter, shape)
        if shape == before:
            break
    return shape == "^i"
