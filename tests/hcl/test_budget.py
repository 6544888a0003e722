"""What a function does is charged to the step limit. These count steps, and never time."""

from types import SimpleNamespace

import pytest

from nomad_ci.core import limits
from nomad_ci.hcl import budget, parse, values
from nomad_ci.hcl.evaluate import Evaluator
from nomad_ci.hcl.functions import yaml_reader
from nomad_ci.hcl.nodes import LimitError
from nomad_ci.terraform.evaluator import TerraformEvaluator


class Nothing:
    """Surroundings with no variables and no files."""


def nomad(expression, x):
    return Evaluator(Nothing()).evaluate(parse.parse_expression(expression), {"x": x})


def terraform(expression, x):
    return TerraformEvaluator(Nothing()).evaluate(parse.parse_expression(expression), {"x": x})


def lines(count):
    return "".join(f"key{number}: {number}\n" for number in range(count))


def doubled(value, times):
    for _ in range(times):
        value = [value, value]
    return value


BOTH = (nomad, terraform)
# Each is within a limit of 20,000 steps by the sizes of its arguments and its result alone.
COSTLY = [
    ("yamldecode(x)", BOTH, lines(3000)),
    ("yamldecode(x)", BOTH, "a" * 200_000),
    ("can(yamldecode(x))", BOTH, lines(3000) + "]"),
    ("jsondecode(x)", BOTH, "[[" + "1.5," * 30_000 + "1]]"),
    ("jsondecode(x)", BOTH, "[[" + "[]," * 50_000 + "1]]"),
    ("can(csvdecode(x))", BOTH, "a\n" * 30_000 + "a,b"),
    ("jsonencode(x)", BOTH, doubled([], 15)),
    ("flatten(x)", BOTH, doubled([], 17)),
    ("setproduct(x...)", BOTH, [list(range(70)), list(range(70)), *[[1]] * 50]),
    ("sort(x)", (nomad,), ["a" * 100_000] * 300),
    ("distinct(x)", (nomad,), ["a" * 100_000] * 300),
    ('contains(x, "b")', (nomad,), ["a" * 100_000] * 300),
    ('regex_replace(x, "a", "")', (nomad,), "a" * 30_000),
    ('replace(x, "/a/", "")', (terraform,), "a" * 30_000),
    ('regex_replace("aaaaaaaaaa", "a", x)', (nomad,), "$9" * 5000),
    ("substr(x, 0, 1)", BOTH, "a" * 300_000),
    ("strrev(x)", BOTH, "a" * 300_000),
    ("title(x)", BOTH, "a " * 150_000),
    ("upper(x)", BOTH, "я" * 300_000),
    ("urlencode(x)", BOTH, "a" * 300_000),
    ("urldecode(x)", (terraform,), "%20" * 30_000),
    ("format(x)", BOTH, "%%" * 30_000),
    ("formatlist(x[0], x[1])", BOTH, ["%%" * 100 + "%s", ["a"] * 300]),
    ("trim(x, x)", BOTH, "".join(map(chr, range(0x4E00, 0x6E00)))),
    ('indent(30000000, "a")', BOTH, None),
    ("yamlencode(x)", (terraform,), "a " * 30_000),
    ("sum(x)", (terraform,), [values.parse_number("0.1")] * 300),
    ("range(0, 1, 0.001)", (terraform,), None),
    ("distinct(x)", (terraform,), doubled([], 14)),
    ("contains(x[0], x[1])", (terraform,), [[1] * 1000, [1] * 1000]),
    ("pow(x, 1000)", (terraform,), 10**399),
    ("max(x...)", (nomad,), [10**399] * 8000),
    ("merge(x...)", BOTH, [{}] * 30_000),
    ("cidrsubnets(x...)", (terraform,), ["10.0.0.0/8", *[20] * 5000]),
    ("md5(x)", (terraform,), values.one_of(f"{number}" * 10_000 for number in range(200))),
]


@pytest.mark.parametrize(
    ("dialect", "expression", "x"),
    [
        pytest.param(dialect, expression, x, id=f"{dialect.__name__} {expression}")
        for expression, dialects, x in COSTLY
        for dialect in dialects
    ],
)
def test_the_work_inside_a_function_is_charged(monkeypatch, dialect, expression, x):
    monkeypatch.setattr(budget, "limits", SimpleNamespace(EVALUATION_STEPS=20_000))
    with pytest.raises(LimitError, match="20,000 steps"):
        dialect(expression, x)
    yaml_reader._reading.cache_clear()


@pytest.mark.parametrize("dialect", BOTH)
def test_a_document_is_paid_for_once_in_an_evaluation(dialect):
    assert dialect('[for n in range(200) : yamldecode(x)["key${n}"]]', lines(2000)) == list(range(200))


def test_a_document_costs_the_same_when_it_is_remembered():
    """Otherwise one job could be refused, or not, for the sake of another."""
    first, second = budget.Budget(), budget.Budget()
    for payer in (first, second):
        with payer.in_use():
            yaml_reader.read(lines(123))
    assert 0 < first.spent == second.spent < limits.EVALUATION_STEPS


def test_counts_inside_each_other_are_bounded_as_in_go():
    assert nomad('regex_replace(x, "((a{999}){999}){999}", "")', "a") is values.UNKNOWN
    assert nomad('regex_replace(x, "(a{2}[{]{3}){100}b{999}|[(]{2}", "")', "a((") == "a"
