"""The verdicts on what is secret: a name, a setting, a value, a file, or parts of a text."""

import re
from functools import lru_cache
from pathlib import PurePosixPath

from nomad_ci.core.results import HIDDEN
from nomad_ci.secrecy.blocks import Scan
from nomad_ci.secrecy.encoded import decoded_runs
from nomad_ci.secrecy.line_search import LineSearch
from nomad_ci.secrecy.names import Hint, hint_among_secrets, hint_of
from nomad_ci.secrecy.shapes import Span, credential_spans
from nomad_ci.secrecy.values import is_secret_value

_SECRET_FILE = (
    r"id_(?:rsa|dsa|ecdsa|ed25519)[\w-]*|.*(?:htpasswd|pgpass|netrc|keyfile|keyring)|\.erlang\.cookie|.*key\.pem"
    r"|.*\.(?:key|p8|p12|pfx|ppk|jks|keystore|keytab|secret|token|password|pass)"
    r"|\.?(?:secrets?|credentials|passwords)\.(?:env|json|ya?ml|toml|ini|properties)"
)
_LONGEST_REMEMBERED = 10_000
_BARE_SUFFIXES = ("", ".txt", ".b64", ".pem")


@lru_cache(maxsize=8192)
def looks_secret(name: str) -> bool:
    """By the name alone, so it errs towards secret."""
    return hint_of(name) is not Hint.NONE and name.lower().strip("-") not in ("key", "keys")


def is_secret_setting(name: str, value: str) -> bool:
    """Whether the whole value must be hidden. If not, `mask_line` may still hide a part of it."""
    return is_secret_value(hint_of(name), value)


def is_secret_member(keys: tuple[str, ...], value: str) -> bool:
    """As `is_secret_setting`, for a value inside maps. `passwords` speaks for all below it, and `auth` for most."""
    *above, name = keys
    inherited = max(map(hint_of, above), default=Hint.NONE)
    if inherited is Hint.LIKELY:
        inherited = hint_among_secrets(name)
    return is_secret_value(max(inherited, hint_of(name)), value)


def holds_secret(value: str) -> bool:
    """Whether a value holds a credential, whatever its name."""
    if re.fullmatch(r"[a-z0-9.-]++:[\w.-]++(?:@sha256:\w++)?", value):  # an image, which may be called `token`
        return any(credential_spans(LineSearch([value])))
    return mask_line(value) != value


def is_secret_variable(name: str, text: str) -> bool:
    return looks_secret(name) or holds_secret(text)


def is_secret_file(path: str, content: bytes) -> bool:
    """Whether a file's name says that all of it is a secret, and its content does not say otherwise."""
    file = PurePosixPath(re.sub(r"\.(?:tpl|tmpl|ctmpl)$", "", path))
    is_named_secret = hint_of(file.stem) is Hint.SECRET or (file.parent.name == "secrets" and file.stem != "README")
    if not re.fullmatch(_SECRET_FILE, file.name.lower()) and not (file.suffix in _BARE_SUFFIXES and is_named_secret):
        return False
    text = content.decode(errors="replace")
    if "PRIVATE KEY" not in text and text.lstrip().startswith(("#!/", "-----BEGIN CERT", "-----BEGIN PUBLIC")):
        return False
    if not re.search(r"\{\{[^{}]*+\}\}", text):
        return bool(text.strip())
    return holds_secret(text) or any(map(_is_bare_literal, re.sub(r"\{\{[^{}]*+\}\}", "{{}}", text).splitlines()))


def _is_bare_literal(line: str) -> bool:
    """Whether a template's line is more than an action, a comment, punctuation or a named setting."""
    return "{{}}" not in line and not re.match(r"""\s*+(?:#|-----|\[|\W*+$|["\w.-]++\s*+(?:=[^=]|:\s|:$))""", line)


def mask_line(line: str) -> str:
    if len(line) > _LONGEST_REMEMBERED:
        return _masked(line)
    return _masked_once(line)


def _masked(text: str) -> str:
    return "\n".join(mask_lines(text.split("\n")))


_masked_once = lru_cache(maxsize=2048)(_masked)  # jobs have most of their values in common


def mask_lines(lines: list[str]) -> list[str]:
    """The same lines with each secret replaced, including those that span lines."""
    masked = list(lines)
    bare = [line.removesuffix("\r") for line in lines]
    for number, spans in Scan(bare).spans.items():
        masked[number] = _without(lines[number], spans)
    return masked


def holds_encoded_secret(text: str) -> bool:
    return any(mask_line(decoded) != decoded for _, decoded in decoded_runs(text))


def mask_encoded(text: str) -> str:
    """Hides what would be a secret once decoded, as `base64encode` of a config with a password is."""
    for run, decoded in decoded_runs(text):
        if mask_line(decoded) != decoded:
            text = text.replace(run, HIDDEN)
    return text


def _without(line: str, spans: list[Span]) -> str:
    pieces: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start > done or not pieces:
            pieces += [line[done:start], HIDDEN]
        done = max(done, end)
    return "".join(pieces) + line[done:]


def mask_labels(field: str, jobspec: bytes) -> str:
    """The labels in a live field's name, such as a template's destination, can be made from a secret."""
    return re.sub(r'"(?:[^"\\]|\\.)*"', lambda label: label[0] if label[0].encode() in jobspec else HIDDEN, field)
