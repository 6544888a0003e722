"""What is hidden in committed text, measured on the corpus in tests/data/secrecy."""

import re
from typing import NamedTuple

import pytest

from nomad_ci.core.results import HIDDEN
from nomad_ci.secrecy import holds_secret, is_secret_file, is_secret_setting, looks_secret, mask_line, mask_lines
from tests.helpers.repository import PROJECT

CORPUS = PROJECT / "tests/data/secrecy"
PARTS = ("tuning", "held-out")


class Case(NamedTuple):
    file: str
    marked: str

    @property
    def title(self):
        return f"{self.file}: {self.marked.splitlines()[0]}"

    @property
    def text(self):
        return re.sub("[«»¦]", "", self.marked)

    @property
    def is_secret(self):
        return "«" in self.marked


def cases(part):
    return [
        Case(f"{part}/{path.stem}", marked)
        for path in sorted((CORPUS / part).glob("*.txt"))
        for marked in path.read_text(encoding="utf-8").strip("\n").split("\n\n")
    ]


def shows_a_secret(marked, masked):
    """Whether any character that is marked on a line is outside what was hidden."""
    marked = marked.replace("¦", "")
    shown = re.fullmatch(
        ".*".join(f"({re.escape(piece)})" for piece in masked.split(HIDDEN)), re.sub("[«»]", "", marked)
    )
    shown_positions = {at for group in range(1, shown.lastindex + 1) for at in range(*shown.span(group))}
    return any(
        not shown_positions.isdisjoint(range(secret.start() - 2 * count, secret.end() - 2 * count - 2))
        for count, secret in enumerate(re.finditer("«.*?»", marked))
    )


def is_wrong(case, mask=mask_lines):
    lines = case.text.split("\n")
    if case.is_secret:
        return any(shows_a_secret(*pair) for pair in zip(case.marked.split("\n"), mask(lines), strict=True))
    return mask(lines) != lines


def error_rate(judged):
    wrong = sum(map(is_wrong, judged))
    return f"{wrong} of {len(judged)} ({wrong / len(judged):.0%})"


def test_exactly_the_known_cases_are_judged_wrongly():
    wrong = [case.title for part in PARTS for case in cases(part) if is_wrong(case)]
    assert wrong == (CORPUS / "wrong.txt").read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("part", PARTS)
def test_the_docs_give_the_measured_error_rates(part):
    shown = error_rate([case for case in cases(part) if case.is_secret])
    hidden = error_rate([case for case in cases(part) if not case.is_secret])
    assert f"| nomad-ci | {part} | {shown} | {hidden} |" in (PROJECT / "docs/security.md").read_text()


@pytest.mark.parametrize("part", PARTS)
def test_line_ends_and_masking_twice_change_nothing(part):
    for case in cases(part):
        masked = mask_lines(case.text.split("\n"))
        assert mask_lines([f"{line}\r" for line in case.text.split("\n")]) == [f"{line}\r" for line in masked]
        assert mask_lines(masked) == masked


@pytest.mark.parametrize(
    "marked",
    [
        "postgres://app:«a/b@c#d?e%2F»@db/app",
        "postgres://app:«1234/ab»@db/app",
        "redis://:«pw»@cache",
        "https://«S3CRET»@example.com/a.git",
        "requirepass «x»",
        "proxy_set_header X-Api-Key «x»;",
        "- name: DB_PASSWORD\n  value: «x»\n- name: MODE\n  value: fast",
        "- name: MODE\n  value: fast\n- value: «x»\n  name: DB_PASSWORD",
        "password:\n  «x»\nport: 1",
        'secret = <<EOT\n«x»\nEOT\nport = "1"',
        '{"user": "a", "password": "«x»", "pin": «1234», "port": 1}',
        "Server=db;Password=«x y»;Encrypt=true",
        "https://example.com/?token=«x»&page=2",
        "run --password «x» --port 1",
        'password = «"a" + "b"»',
        "password=«true,love»",
        "password: (hidden)",
        "ssh://git@host docker://img@sha256:ab12 https://host/@user",
    ],
)
def test_only_the_secret_is_hidden(marked):
    assert mask_line(re.sub("[«»]", "", marked)) == re.sub("«.*?»", HIDDEN, marked)


def test_names():
    secret = "api_tokens secrets PGPASSWORD dbpass --password masterauth slack_webhook_url db_password_2 sentry_dsn"
    harmless = "proxy_pass fastcgi_pass server_tokens max_tokens routing_key token_endpoint PasswordAuthentication"
    assert [name for name in secret.split() if not looks_secret(name)] == []
    assert [name for name in harmless.split() if looks_secret(name)] == []


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("DB_PASSWORD", "x", True),
        ("DB_PASSWORD", "1234", True),
        ("DB_PASSWORD", "/k3Jx+9a/Qz", True),
        ("DB_PASSWORD", "${A}literal", True),
        ("PASSWORD_AUTH", "false", False),
        ("VAULT_TOKEN", "${NOMAD_X}", False),
        ("TLS_KEY", "/secrets/tls.key", False),
        ("MODE", "x", False),
    ],
)
def test_settings(name, value, expected):
    assert is_secret_setting(name, value) is expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("postgres://a:b@db/app", True),
        ("a:b@tcp(db)/app", True),
        ("host=db password=b", True),
        ("-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY-----", True),
        ("ghp_" + "a1B2" * 5, True),
        ("postgres://app@db/app", False),
        ("registry.example.com:5000/team/token:1.2@sha256:" + "ab12" * 16, False),
        ("vault-token:1.2", False),
        ("auth:v2", False),
        ("ab12" * 10, False),
        ("123e4567-e89b-12d3-a456-426614174000", False),
    ],
)
def test_values(value, expected):
    assert holds_secret(value) is expected


@pytest.mark.parametrize(
    ("path", "content", "expected"),
    [
        ("db_password", b"x", True),
        ("secrets/api-token.txt", b"x", True),
        ("tls.key", b"\xff\0", True),
        ("ssh/id_rsa", b"x", True),
        (".htpasswd", b'{{ key "users" }}\nbob:x\n', True),
        ("id_rsa.pub", b"x", False),
        ("reset_password.sh", b"x", False),
        ("reset_password", b"#!/bin/sh\n", False),
        ("token-service.yml", b"a: 1", False),
        ("db_password.tpl", b'{{ with secret "kv/x" }}\n{{ .Data.password }}\n{{ end }}\n', False),
    ],
)
def test_files(path, content, expected):
    assert is_secret_file(path, content) is expected
