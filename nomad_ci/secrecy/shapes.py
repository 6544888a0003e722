"""Credentials that are known by their own form or by the command around them, under any name."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from nomad_ci.secrecy.line_search import LineSearch
from nomad_ci.secrecy.values import is_reference, looks_random

Span = tuple[int, int]


class _Shape(NamedTuple):
    """A form of credential. The pattern's last group to match is the secret."""

    cues: tuple[str, ...]  # the pattern is tried only on text that has one of these, in any case
    pattern: str
    confirms: Callable[[str], bool] = bool


def _is_unlike_a_word(text: str) -> bool:
    return not re.fullmatch(r"[A-Za-z][a-z._-]{0,15}\d{0,2}[,.]?", text)


def _is_unlike_a_user(text: str) -> bool:
    return not re.fullmatch(r"[a-z]{1,10}(?:[._-][a-z]{1,10})?|oauth2", text)


def _token(prefixes: str, body: str = r"[\w-]{16,}+") -> _Shape:
    starts = prefixes.split()
    pattern = rf"(?<![A-Za-z0-9_-])((?:{'|'.join(map(re.escape, starts))}){body})"
    return _Shape(tuple(start.lower() for start in starts), pattern, lambda token: bool(re.search(r"[A-Z\d]", token)))


_ARGUMENT = (
    r"""(?:"((?:[^"\\]|\\.)++)"(?![^\s;,)])|'((?:[^']|'')++)'(?![^\s;,)"])"""
    r"""|(["'].*|(?:\{\{[^{}]*+\}\}|\\.|\S)++))"""
)
_USER_AND_PASSWORD = rf"""(?:"[^\s:"]*+:((?:[^"\\]|\\.)++)|'[^\s:']*+:([^']++)|[^\s:]*+:{_ARGUMENT})"""
_USER = r"""(?:\{\{[^{}]*+\}\}|[^\s:/"\[])*+"""
_PASSWORD = r"""(?:(?!://|["'][,:}\]])\S)+"""
_PORT_AND_PATH = r"\d{2,5}(?=[/?])[^\s@]{0,300}?(?:/@|=[^\s@]{0,100}+@|@v?\d+\.\d+(?:\.\d+)?(?![\d.]))"

_SHAPES = (
    _Shape(("@",), rf"://{_USER}:(?!{_PORT_AND_PATH})({_PASSWORD})@(?!sha\d+:)"),
    _Shape(("@",), r"""(?:https?|wss?|nats|rediss?)://([^\s:/@"?]++)(?::|:x-oauth-basic)?@""", _is_unlike_a_user),
    _Shape(("@",), r"""://([^\s:/@"?]++)(?::[^\s/@]*+)?@(?!sha\d+:)""", looks_random),
    _Shape(("@tcp", "@unix", "@("), r"(?<![\w.-])[\w.-]++:(?!//)(\S{1,200})@(?:tcp6?|unix)?\("),
    _Shape(("@",), r"(?<![\w./:@-])[\w.-]++:(?!//)([^\s,]{1,200})@(?!sha\d+:)[\w.-]++:\d{2,5}(?:/|$)"),
    _Shape(("jdbc:oracle",), r"jdbc:oracle:\w++:\w++/(\S{1,200})@"),
    _Shape(
        ("hooks.slack", "discord", "office.com", "telegram", "hc-ping"),
        r"(?:hooks\.slack\.com/\w+/|discord(?:app)?\.com/api/webhooks/|office\.com/webhook\w*/|api\.telegram\.org/bot"
        r"""|hc-ping\.com/)((?:\{\{[^{}]*+\}\}|[^\s"'])++)""",
    ),
    _Shape(("hook",), r"""/(?:web)?hooks?/([^\s"']++)""", looks_random),
    _Shape(("sig=", "signature=", "code="), r"""[?&](?:sig|(?:X-\w+-)?[sS]ignature|code)=([^\s"'&]++)""", looks_random),
    _Shape(("bearer ",), r"(?i:\bbearer) ([\w.~+/=-]{6,}+)", _is_unlike_a_word),
    _Shape(("basic ",), r"\bBasic ([A-Za-z0-9+/]{8,}+=*)", looks_random),
    _Shape(("curl",), rf"\bcurl\b.{{0,300}}?\s(?:-[a-zA-Z]{{0,8}}u\s*+|--(?:proxy-)?user[ =]){_USER_AND_PASSWORD}"),
    _Shape(("-u ", "--user "), rf"^\s*+(?:-u|--user) (?!\d++:|\$\(|(\w++):\1\b){_USER_AND_PASSWORD}"),
    _Shape((":5432:", ":*:"), r"^[\w.*-]++:(?:5432|\*):[\w*-]++:[\w*-]++:(.+)"),  # .pgpass
    _Shape(
        ("routing_key",), r"""(?i)routing_key["']?\s*+[:=]\s*+["']?([a-z0-9]{32})\b"""
    ),  # PagerDuty's, not a queue's
    _Shape(("mysql", "mariadb"), rf"\b(?:mysql|mariadb)[\w-]{{0,10}}(?=\s).{{0,200}}?\s-p(?=\S){_ARGUMENT}"),
    _Shape(("redis-cli",), rf"\bredis-cli\b.{{0,200}}?\s-a\s++{_ARGUMENT}"),
    _Shape(("sshpass", "login "), rf"\b(?:sshpass|docker login)\b.{{0,200}}?\s-p\s*+{_ARGUMENT}"),
    _Shape(("identified",), r"(?i)\bidentified (?:with \S{1,40} )?(?:by|as) (?:password )?(?=\\?['\"])" + _ARGUMENT),
    _Shape(("identified",), r"\bIDENTIFIED BY (?!PASSWORD|RANDOM)([^\s'\"]++)"),
    _Shape(("password",), r"(?:PASSWORD|(?i:\b(?:user|role)\b.{1,100}? password))[ (]++(?=')" + _ARGUMENT),
    _Shape(("password ",), rf"^[\s#]*+(?:machine|user) \S++ (?:login \S++ )?(?:insecure-)?password\s++{_ARGUMENT}"),
    _Shape(("stats auth",), r"\bstats auth\s++[^\s:]++:(.+)"),
    _Shape((" >",), r"^[\s#]*+user \S++ (?:on|off)\b[^>]*+(?<= )>(.+)"),
    _Shape(("private key",), r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----(?![\s\"',]*+$)(.+?)(?=-----END|$)"),
    _Shape(
        ("$2", "$1$", "$5$", "$6$", "$y$", "$apr1$", "$argon2", "$pbkdf2", "$scrypt", "$7$"),
        r"(\$\$?(?:2[abxy]|[1567y]|apr1|argon2\w{1,2}|pbkdf2[\w-]{0,10}|scrypt)\$[\w./+$=,-]{12,}+)",
    ),
    _token("{SHA} {SSHA} {SSHA512} SCRAM-SHA-256$ pbkdf2_sha256$ pbkdf2:sha256:", r"[\w./+$=:]{12,}+"),
    _token("eyJ", r"[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+"),
    _token("AKIA ASIA", r"[A-Z0-9]{12,}+"),
    _token("SG. hvs. hvb. hvr. ya29. dp.st.", r"[\w-]{16,}+[\w.-]*+"),
    _token("sk- hf_ npm_ key-", r"(?:[a-z0-9]{2,8}-){0,2}[A-Za-z0-9_]{20}(?<![A-Z_]{20})(?<![a-z_]{20})[\w-]*+"),
    _token("ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- glrt- gldt- glsa_ glc_ dckr_pat_ pypi-Ag dop_v1_ tskey-"),
    _token("xoxb- xoxp- xoxa- xoxs- xapp- sk_live_ sk_test_ rk_live_ whsec_ shpat_ AIza GOCSPX- AGE-SECRET-KEY-"),
    _token("LS0tLS1CRUdJTiBSU0EgUFJJVkFURS LS0tLS1CRUdJTiBQUklWQVRF", r"[\w+/=]++"),  # a private key in base64
)


def credential_spans(search: LineSearch) -> Iterator[tuple[int, Span]]:
    """Each credential with the number of its line."""
    for shape in _SHAPES:
        for number in search.numbers_with(shape.cues):
            for found in re.finditer(shape.pattern, search.lines[number]):
                group = found.lastindex or 0
                if shape.confirms(found[group]) and not is_reference(found[group]):
                    yield number, found.span(group)
