"""Whether a value is a secret, given what its name suggests."""

import re

from nomad_ci.secrecy.names import Hint

# A reference with a literal fallback is left out: the fallback is the secret.
_FALLBACK = r"""\bdefault\s++"[^"]|(?:OrDefault|\bor)\s++(?:"[^"]*+"|\([^()]*+\)|[.$][\w.]++)\s++"[^"]"""
_REFERENCE = (
    rf"""\{{\{{(?!-?\s*+["`])(?:(?!{_FALLBACK})[^{{}}])++\}}\}}"""
    r"""|\$?\$\{(?:[\w.\[\]"]++(?::?\?[^{}]*+|:?-)?|(?:meta|attr|node)\.[\w.-]++|NOMAD_[\w-]++|(?:env|file):[\w./]++)\}"""
    r"|\$\{\w++\([^{}]*\)\}|\$__\w++\{[^{}]*+\}|\$\((?!echo)[^()]++\)"
    r"|\$(?:[A-Z][A-Z0-9]*+(?:_[A-Z0-9]++)++|[A-Z]++|[a-z_]++|\d)(?!\w)"
    r"|%\(\w++\)s|%\{[^{}]*+\}|\{(?:env\.|\$)\w++\}|\((?:hidden|random)\)"
)
_REFERENCES = rf"(?i:(?:bearer|basic|token)\s+)?(?:(?:{_REFERENCE})[\s:,./_-]*+)++"
_EXPRESSION = (
    r"(?:var|local|data|each|module|process\.env)\.[a-z_A-Z][\w.]*+|(?:file|env|getenv|os\.getenv)\([^(),]*\)"
    r"|\w+\((?:var|local)\.[\w.]+\)|\w+\(file\([^()]*\)\)|os\.environ(?:/\w+|\[[^\]]*\])"
    r"|!(?:secret|env\w*|ENV|include) \S+|\*[a-z_-]+"
    r"|<[a-zA-Z _-]+>|(?:env|vault|file|op|ref\+\w+):(?://)?[\w/-]*[/_][\w/#.-]+|arn:aws:\S+"
)
_PATH = (
    r"(?:~|\.\.?|/?(?:secrets|local|alloc)|/(?:etc|run|var|opt|home|root|usr|srv|data|mnt|tmp|app|certs?|config|tls|ssl"
    r"|vault|consul|dev)|\$\{\w+\})(?:/[\w.${}-]++)++/?|[\w./-]+\.(?:pem|key|crt|json|txt|p12|jks|ya?ml|conf)"
)
_SWITCH = r"(?i:true|false|yes|no|on|off|null|nil|none|~|enabled|disabled|required|optional)|\[\s*\]|\{\s*\}|\*{3,}|"
_NEVER_SECRET = rf"{_SWITCH}|{_REFERENCES}|{_EXPRESSION}|{_PATH}"
_MODE_OR_AMOUNT = (
    r"-?\d{1,4}(?:\.\d+)?|(?:\d{1,6} ?(?:ms|[smhdwy]|min|[kKMG]i?[bB]?|(?:second|minute|hour|day)s?))++"
    r"|(?i:basic|bearer|digest|token|password|plain|login|md5|sha\d*|scram[\w-]*|bcrypt|argon2\w*|trust|peer|cert|ldap"
    r"|oidc|oauth2?|jwt|saml|m?tls|anonymous|auto|always|never|default|strict|internal|local|memory|file|include|omit)"
    r"|https?://[a-z0-9.:-]++[a-z/._-]*+"
)
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def is_secret_value(hint: Hint, value: str) -> bool:
    value = value.strip()
    if hint is Hint.NONE or re.fullmatch(_NEVER_SECRET, value):
        return False
    if hint is Hint.IF_RANDOM:
        return looks_random(value)
    return hint is Hint.SECRET or not re.fullmatch(_MODE_OR_AMOUNT, value)


def is_reference(value: str) -> bool:
    """Whether the text only stands for values that are kept elsewhere."""
    return bool(re.fullmatch(_REFERENCES, value))


def looks_random(value: str) -> bool:
    """Whether some part reads like generated text rather than like words."""
    runs = re.findall(r"[A-Za-z0-9+]{12,}", value)
    if not runs:
        return False
    return any(re.search(r"\d[A-Za-z]|[a-z][A-Z]{2}[a-z]?[A-Z]", run) for run in runs) or bool(re.search(_UUID, value))
