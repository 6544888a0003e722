"""Our checks and a real client judge the same templates. TEMPLATE_ROUNDS=30 makes a long run."""

import os
from random import Random

import pytest

from nomad_ci.checks import templates
from nomad_ci.checks.gotemplate import functions
from tests.helpers.go_templates import block, findings, never_run, random_env_template, random_template, verdicts

ROUNDS = range(int(os.environ.get("TEMPLATE_ROUNDS", "1")))
# Where Go's parser is laxer or stricter than its manual suggests.
CORNERS = [
    "{{ 1 | print | }}", "{{ $x := $x }}", "{{ $x = 1 }}", "{{ $x=1 }}", "{{ $y := 1 }}{{ range $x, $y }}{{ end }}",
    "{{ range $x, 1 }}{{ end }}", '{{ define "a" }}{{ end }}{{ template "a". }}', "{{ if(1) }}{{ end }}",
    "{{ not(1) }}", "{{ if 1 }}{{ $x := 1 }}{{ else }}{{ $x }}{{ end }}", "{{ range . }}{{ else }}{{ break }}{{ end }}",
    '{{ range . }}{{ block "b" . }}{{ break }}{{ end }}{{ end }}', '{{ define "" }}a{{ end }}', "{{-3}}", "{{ 1-}}",
    '{{ define "a" }} {{ end }}{{ define "a" }}b{{ end }}', "{{ /* c */ }}", "{{ with 1 }}{{ else if 1 }}{{ end }}",
    "{{ 1 | (1) }}", "{{ 1 | .a }}", "{{ 1 | . }}", "{{ (1).a }}", "{{ print.a }}", "{{ ($x := 1) }}{{ $x }}",
]  # fmt: skip


def refuses_syntax(template):
    """Our own verdict. An unknown name counts even as a warning, and a mistake that only a run finds does not."""
    text = templates.parsed(template)
    has_unknown_name = any(use.function.value not in functions.KNOWN for use in text.uses)
    return has_unknown_name or any(mistake.stage == "parse" for mistake in text.mistakes)


def assert_same_syntax(site, cases):
    cases = [never_run(case) for case in cases]
    said = verdicts(site, cases)
    assert all("parse: " in verdict or "function is disabled" in verdict for verdict in said), said
    differences = [
        (case["EmbeddedTmpl"], verdict)
        for case, verdict in zip(cases, said, strict=True)
        if refuses_syntax(case) != ("parse: " in verdict)
    ]
    assert differences == []
    print(f"syntax: {len(said)} judged, {sum('parse: ' in verdict for verdict in said)} refused")


@pytest.mark.parametrize("seed", ROUNDS)
def test_syntax(site, seed):
    random = Random(seed)
    assert_same_syntax(site, [random_template(random, random.choice([0, 1, 1, 1, 2])) for _ in range(80)])


def test_corners_and_every_functions_name(site):
    local = [name for name in sorted(functions.KNOWN - templates.VAULT_FUNCTIONS) if not templates.uses_consul(name)]
    newest = {"byPort"}  # the tests' Nomad is older than our list
    every_name = "".join(f"{{{{ {name} }}}}" for name in local if name not in newest)
    assert_same_syntax(site, [block(text) for text in (*CORNERS, every_name)])


def test_mistakes_that_only_a_run_finds(site):
    cases = [block(text) for text in ("{{ $x = 1 }}", "{{ $x := $x }}", '{{ template "a" }}')]
    assert all(verdicts(site, cases))
    assert [[finding.severity for finding in findings(case)] for case in cases] == [["error"]] * 3


@pytest.mark.parametrize("seed", ROUNDS)
def test_env_lines(site, seed):
    random = Random(seed)
    cases = [random_env_template(random, random.choice([0, 0, 1, 2, 3])) for _ in range(60)]
    said = verdicts(site, cases)
    ours = [any(finding.severity == "error" for finding in findings(case)) for case in cases]
    judged = list(zip((case["EmbeddedTmpl"] for case in cases), ours, said, strict=True))
    assert [text for text, is_error, verdict in judged if is_error and not verdict] == []
    assert [
        (text, verdict) for text, is_error, verdict in judged if verdict and not is_error and "{{" not in text
    ] == []
    print(f"env: {len(said)} judged, {sum(map(bool, said))} refused, {sum(ours)} errors")
