"""Names that look secret, and hiding the values that follow them in text."""

import re

from nomad_ci.results import HIDDEN

_SECRET_WORDS = r"passw(?:or)?d|passphrase|secret|token|credential|apikey|privatekey|accesskey|authorization|authkey"
_SECRET_NAME = re.compile(
    rf"{_SECRET_WORDS}|(?:^|_)(?:pass|pwd|pw|psk|auth|salt|dsn|encrypt)$|(?:^|_)(?:pass|pwd)_|_key$"
)
_HARMLESS_ENDING = re.compile(
    r"_(?:file|path|dir|ttl|name|url|enabled|mb|length|type|timeout)$|(?:public|sort|cache)_key$"
)
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]{2,80}+)["']?[ \t]*+(?:=>|:=|[=:])[ \t]*+(?=[^\s{\[])""")
_SPACED = re.compile(r"""(?:^[ \t]*|(?<![\w-])--?|<)([\w.-]{2,80}+)(?:[ \t]++(?=[^\s=:{-])|>(?=[^<\s]))""")
_ONE_LINE_VARIABLE = re.compile(r"""\bvariable\s+"?([\w-]+)"?\s*\{\s*default\s*=\s*""")
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,200}:)[^/\s]{1,500}(?=@)")
_OPENING = re.compile(r"""\s*(?:variable\s+)?["']?([\w.-]+)["']?\s*(?::\s*[|>][-+]?|=\s*<<-?\w+|\{)\s*""")
_REFERENCE = re.compile(r"""["']?(?:\{\{[^}]*\}\}|\$\{[\w.]+\}|var\.\w+|\(hidden\))["',;]*\s*""")


def looks_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower().strip("_")
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_ENDING.search(words)


def mask_line(line: str) -> str:
    """Hides what follows a name that looks secret, unless it merely refers to a value kept elsewhere."""
    line = _URL_PASSWORD.sub(rf"\1{HIDDEN}", line)
    for pattern in (_ONE_LINE_VARIABLE, _ASSIGNMENT, _SPACED):
        for found in pattern.finditer(line):
            if looks_secret(found[1]) and not _REFERENCE.fullmatch(line, found.end()):
                return line[: found.end()] + HIDDEN
    return line


def mask_labels(field: str, jobspec: bytes) -> str:
    """The labels in a live field's name, such as a template's destination, can be made from a secret."""
    return re.sub(r'"(?:[^"\\]|\\.)*"', lambda label: label[0] if label[0].encode() in jobspec else HIDDEN, field)


def mask_lines(lines: list[str]) -> list[str]:
    """Also hides values that span lines: private keys, and what is indented under a name that looks secret."""
    masked = []
    is_in_key = False
    secret_indent = None  # of the line that opened a secret value, while we are inside that value
    for line in lines:
        indent, is_blank = len(line) - len(line.lstrip()), not line.strip()
        if "-----END" in line:
            is_in_key = False
        if secret_indent is not None and not is_blank and indent <= secret_indent:
            secret_indent = None
        is_inside = is_in_key or secret_indent is not None
        if is_inside and not is_blank:
            masked.append(line[:indent] + HIDDEN)
        else:
            masked.append(mask_line(line))
        if _opens_private_key(line):
            is_in_key = True
        if secret_indent is None and _opens_secret_value(line):
            secret_indent = indent
    return masked


def _opens_private_key(line: str) -> bool:
    return "-----BEGIN" in line and "PRIVATE" in line and "-----END" not in line


def _opens_secret_value(line: str) -> bool:
    is_plain_block = line.rstrip().endswith("{") and "variable" not in line
    opening = _OPENING.fullmatch(line)
    return opening is not None and not is_plain_block and looks_secret(opening[1])
