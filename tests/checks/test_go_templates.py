"""The checks on templates, and what templates read and set, with no Nomad."""

import subprocess
import sys
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nomad_ci.checks import templates
from nomad_ci.core import limits
from nomad_ci.render.public_data import Hidden
from tests.helpers.go_templates import DEBRIS, block, findings, random_env_template, random_template
from tests.helpers.repository import PROJECT

# In each, `‸` stands before the mistake.
ERRORS = {
    "a\n{{ ‸if 1 }}b": "`if` has no `end`",
    "{{ range . }}\n  {{ ‸if 1 }}\n{{ end }}": "`if` has no `end`",
    "{{ ‸range . }}\n  {{ if 1 }}\n  {{ end }}": "`range` has no `end`",
    '‸{{ env "A" }\n{{ 1 }}': "`{{` is never closed",
    '‸{{ env "A"\nB={{ 1 }}': "`{{` is never closed",
    "{{ ‸end }}": "`end` belongs to no",
    "{{ if 1 }}{{ else }}{{ ‸else }}{{ end }}": "second `else`",
    "{{ with 1 }}{{ else ‸if 1 }}{{ end }}": "`else if` cannot continue `with`",
    "{{ if 1 }}{{ else ‸1 }}{{ end }}": "`else` takes no value",
    "{{ if 1 }}{{ end ‸if }}": "`end` takes no value",
    '{{ if 1 }}{{ ‸define "a" }}{{ end }}{{ end }}': "`define` stands inside `if`",
    "{{ template ‸a }}": "no name in quotes",
    '{{ template ‸"a" }}': "nothing defines",
    '{{ define "a" }}1{{ end }}{{ define ‸"a" }}2{{ end }}': "the same name",
    "{{ ‸break }}": "outside any `range`",
    "{{ ‸}}": "is empty",
    "{{ if ‸}}{{ end }}": "`if` has no value",
    "{{ print ‸(1 }}": "`(` is never closed",
    "{{ 1‸) }}": "closes nothing",
    '{{ env‸("A") }}': "no space between",
    '{{ nomadVar "a"‸.b }}': "a field follows a constant",
    '{{ print "a"‸, "b" }}': "stray `,`",
    '{{ .a | ‸"b" }}': "cannot be called",
    "{{ .a |‸| .b }}": "no command before",
    "{{ if .a ‸== 1 }}{{ end }}": "`eq $a $b`",
    "{{ .a‸-b }}": "`index",
    "{{‸-print }}": "trim marker",
    '{{ env ‸\\"A\\" }}': "no backslash",
    '{{ ‸"a }}': "never closed",
    '{{ "a‸\\d" }}': "escapes",
    "{{ env ‸'AB' }}": "double quotes",
    "{{ ‸089 }}": "number",
    "{{ ‸/* a */}}": "does not start at",
    "{{/* a ‸*/ }}": "does not end at",
    "{{ $port := 1 }}{{ ‸$prot }}": "Did you mean `$port`?",
    "{{ if 1 }}{{ $a := 1 }}{{ end }}{{ ‸$a }}": "outside the block",
    '{{ $a := 1 }}{{ define "d" }}{{ ‸$a }}{{ end }}': "not declared",
    "{{ ‸$a = 1 }}": "no value yet",
    "{{ with $a‸, $b := . }}{{ end }}": "only `range`",
    "{{ 1 | ‸upper }}": "Did you mean `toUpper`?",
    "{{ 1 | ‸default 2 }}": "Did you mean `sprig_default`?",
    "{{ 1 | ‸toJson }}": "Did you mean `toJSON`?",
    '{{ ‸nomadSerivce "a" }}': "Did you mean `nomadService`?",
    "{{ ‸DB_HOST }}": '`env "DB_HOST"`',
    "{{ ‸$labels.instance }} {{ $value | humanize }}": 'for Prometheus: set `left_delimiter = "[["`',
    "[[a]] {{ ‸$value }}": '`left_delimiter = "<%"`',
    "{% if a %}{{ ‸name }}{% endif %}": "for Jinja",
    '"legendFormat": "{{‸instance}}"': "for Grafana",
    '{{ template ‸"slack.default.title" . }}': "for Alertmanager",
}
WARNINGS = {
    "{{ ‸brandNew 1 }}": "unless a newer one has it",
    "{{ 1 | ‸sha512Hex }}": "unless a newer one has it",
    "{{ ‸sprig_now }}": "gone from newer",
    '{{ ‸plugin "a" }}': "denied by default",
    "{{ if 1 }}{{ $a := 1 }}{{ else }}{{ ‸$a }}{{ end }}": "whenever the template gets there",
    '{{ with ‸secret "a" }}{{ end }}{{ secret "b" }}': "no `vault` block",
}
ENV_ERRORS = {
    "A=1\n  ‸PORT: 5432\n": "Write `PORT=…`",
    '‸PORT: {{ env "A" }}': "Write `PORT=…`",
    "A={{ 1 }}\n‸word": "does not start with `NAME=`",
    "‸my-name=1": "has `-`",
    "‸=1": "no name",
    "‸A=it's": "`'` that is never closed",
    '‸A="\\d"': "starts no escape",
    '‸A="\\ud83d"': "starts no escape",
    "‸A=1\t# b": "a tab",
}
ENV_WARNINGS = {"{{ if . }}\n‸word\n{{ end }}": "whenever", "{{ with . }}‸PORT: {{ . }}{{ end }}": "whenever"}


@pytest.mark.parametrize(
    ("marked", "words", "severity", "is_env"),
    [
        (marked, words, severity, is_env)
        for cases, severity, is_env in [
            (ERRORS, "error", False),
            (WARNINGS, "warning", False),
            (ENV_ERRORS, "error", True),
            (ENV_WARNINGS, "warning", True),
        ]
        for marked, words in cases.items()
    ],
)
def test_a_mistake_is_found_where_it_is(marked, words, severity, is_env):
    text = marked.replace("‸", "")
    [finding] = findings(block(text, Envvars=is_env))
    assert (finding.severity, finding.text, finding.offset) == (severity, text, marked.index("‸"))
    assert words in f"{finding.message} {finding.hint}"
    assert findings(block(Hidden(text), Envvars=is_env)) == []


@pytest.mark.parametrize(
    "text",
    [
        'A="{{ env "A" }}"\n{{ env "B" }}\nC{{ 1 }}=2',
        "{{ if . }}A{{ end }}{{ if . }}=1{{ end }}",
        "A={{ range . }}\n{{- . }},\n{{- end }}",
        'A="a{{ if . }}b"{{ else }}c"{{ end }}',
        "# it's {{ 1 }}\r\nexport A = 'b' # it's\r\n",
    ],
)
def test_sound_env_lines(text):
    assert findings(block(text, Envvars=True)) == []


def test_other_delimiters_make_braces_plain_text():
    assert findings(block('{{ $labels.a }} [[ env "A" ]]', "[[", "]]")) == []
    assert findings(block("{{ if }}", Hidden("(hidden)"))) == []


def test_a_vault_block_is_enough():
    assert findings(block('{{ secret "a" }}'), Vault={}) == []


def test_generated_sound_templates_have_no_finding():
    random = Random(0)
    assert [found for _ in range(300) for found in findings(random_template(random, 0))] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{{ "a" | key }}{{ env ("b") }}{{ key (print "c") }}', [("key", "a", True), ("env", "b", True)]),
        (
            '{{ nomadService 1 "id" "a" }}{{ "d" | keyOrDefault "b" }}',
            [("nomadService", "a", True), ("keyOrDefault", "b", True)],
        ),
        (
            '{{ if key "a" }}{{ key "b" }}{{ else if key "c" }}{{ end }}',
            [("key", "a", True), ("key", "b", False), ("key", "c", False)],
        ),
        ('{{ or (key "a") (key "b") }}', [("key", "a", True), ("key", "b", False)]),
        ('{{ range ls "a" }}{{ key "b" }}{{ end }}', [("ls", "a", True), ("key", "b", False)]),
        ('{{ define "d" }}{{ key "a" }}{{ end }}', [("key", "a", False)]),
        ('{{ define "d" }}{{ key "a" }}{{ template "d" }}{{ end }}{{ template "d" }}', [("key", "a", True)]),
        ('{{ key "a" }}{{ if }}', []),
        (Hidden('{{ key "a" }}(hidden){{ key "b/(hidden)" }}'), [("key", "a", True)]),
    ],
)
def test_reads(text, expected):
    found = templates.reads(block(text))
    assert [(read.function, read.argument, read.is_certain) for read in found] == expected
    assert all(text.startswith(f'"{read.argument}"', read.offset) for read in found)


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ('{{ with nomadVar "p" }}{{ .a }}{{ .b.Value | toJSON }}{{ index . "c-d" }}{{ .Keys }}{{ end }}', "a b c-d"),
        ('{{ $v := nomadVar "p" }}{{ $v.a }}{{ with nomadVar "q" }}{{ $v.b }}{{ .c }}{{ end }}', "a b"),
        ('{{ (nomadVar "p").a }}', "a"),
        ('{{ with nomadVar "p" }}{{ if .a }}{{ .a }}{{ end }}{{ or .b 1 }}{{ .c | sprig_default 1 }}{{ end }}', ""),
        ('{{ with nomadVar "p" }}{{ range .Tuples }}{{ .K }}{{ end }}{{ $a := .a }}{{ else }}{{ .b }}{{ end }}', ""),
        ('{{ range $k, $v := nomadVar "p" }}{{ $v.Value }}{{ .Key }}{{ end }}', ""),
        ('{{ $v := nomadVar "p" }}{{ if 1 }}{{ $v = . }}{{ end }}{{ $v.a }}', ""),
    ],
)
def test_the_keys_of_a_variable(text, keys):
    found = templates.reads(block(text))[0].keys
    assert [key for key, _ in found] == keys.split()
    assert all(text.startswith(key, offset + 1) for key, offset in found)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("A=1\n# B=2\nexport C = 3", {"A", "C"}),
        ("{{ with . }}\nA={{ .a }}\n{{ else }}B=1{{ end }}\n{{ $c := 1 }}C=", {"A", "B", "C"}),
        ("{{ if . }}A{{ else }}B{{ end }}=1", {"A", "B"}),
        ("A={{ range . }}{{ . }},{{ end }}\nB=1", {"A", "B"}),
        (Hidden("A=(hidden)"), {"A"}),
        ("{{ range . }}{{ .K }}={{ .V }}\n{{ end }}", None),
        ("A_{{ 1 }}=1", None),
        ('A=1{{ "\\nB=2" }}', None),
        ("A={{ range . }}B=1\n{{ end }}", None),
        ("A={{ if }}", None),
        (Hidden("A=1\n(hidden)"), None),
        (Hidden("A(hidden)=1"), None),
    ],
)
def test_environment_keys(text, names):
    assert templates.environment_keys(block(text, Envvars=True)) == names


def test_a_source_may_set_anything():
    assert templates.environment_keys({"SourcePath": "local/a", "Envvars": True}) is None


def exercise(template):
    for finding in findings(template):
        assert 0 <= finding.offset <= len(finding.text)
        assert finding.message.count("`") % 2 == finding.hint.count("`") % 2 == 0
    templates.reads(template)
    templates.environment_keys(template)


def test_damaged_templates_never_crash():
    random = Random(1)
    for _ in range(1000):
        exercise(random_template(random, random.randint(1, 4)) | {"Envvars": True})
        exercise(random_env_template(random, random.randrange(8)))


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([*DEBRIS, *["{{", "}}"] * 15]) | st.text(max_size=2), max_size=12),
    st.sampled_from(["{{", "-", " ", "a", '"']),
    st.sampled_from(["}}", "-", " ", "a", ")", "="]),
)
def test_any_text_and_delimiters_never_crash(parts, left, right):
    exercise(block(left + "".join(parts) + right, left, right, Envvars=True))


def nested(depth):
    return ["{{ if 1 }}" * depth + "{{ end }}" * depth, "{{ " + "(" * depth + "1" + ")" * depth + " }}"]


def test_limits():
    for text in nested(limits.GO_TEMPLATE_NESTING):
        assert findings(block(text, Envvars=True)) == []
    long = ["{{ 1 }}" + " " * limits.GO_TEMPLATE_CHARACTERS, "{{1}}" * limits.GO_TEMPLATE_TOKENS]
    for text in (*nested(limits.GO_TEMPLATE_NESTING + 1), *nested(50_000), *long):
        [finding] = findings(block(text, Envvars=True))
        assert (finding.code, finding.severity) == ("limit", "error")


def test_a_job_without_actions_loads_no_parser():
    program = (
        "import sys; from nomad_ci.checks import template_checks as checks;"
        "job = {'TaskGroups': [{'Name': 'g', 'Tasks': [{'Name': 't', 'Templates': [{'EmbeddedTmpl': 'a'}]}]}]};"
        "[*checks.syntax(job), *checks.env_lines(job), *checks.vault(job)]; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], cwd=PROJECT, capture_output=True, text=True, check=True)
    assert [name for name in loaded.stdout.split() if name == "lark" or "gotemplate" in name] == []
