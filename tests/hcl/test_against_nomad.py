"""Random expressions, with the real binary as the judge. We may say "unknown"; we may never say something else."""

import json
import random

import pytest

from nomad_ci.hcl import parse, values
from nomad_ci.hcl.evaluate import Evaluator

FAILS = "(fails)"
GRAMMAR = {
    "S": [
        '"a"', '""', '"conf/app.yml"', '" x y "', '"Ab-cd_e"', '"é.b/"', '"a,b,,c"', '"10"', '"l1\\nl2\\n"', '"$${x}"',
        '"${@S}/${@N}"', '"%{ if @B }${@S}%{ else }n%{ endif }"', '"%{ for i, v in @L ~} ${i}=${v} %{~ endfor }"',
        "upper(@S)", "lower(@S)", "title(@S)", "trimspace(@S)", "chomp(@S)", "strrev(@S)", "reverse(@S)",
        "basename(@S)", "dirname(@S)", "trim(@S, @S)", "trimprefix(@S, @S)", "trimsuffix(@S, @S)",
        "replace(@S, @S, @S)", "substr(@S, @N, @N)", "indent(2, @S)", "join(@S, @L)", "element(@L, @N)", "@L[@N]",
        "index(@L, @N)", "@M[@S]", "@M.a", "lookup(@M, @S, @S)", "coalesce(null, @S, @S)", "(@B ? @S : @S)",
        "(@B ? @N : @S)", "try(@S, @S)", 'format("%s-%03d|%v%%", @S, @N, @S)', 'format("%[2]s %[1]q", @S, @S)',
        "base64encode(@S)", "md5(@S)", "sha256(@S)", "base64decode(base64encode(@S))", "urlencode(@S)",
        "jsonencode(@L)", "jsonencode(@M)", 'regex_replace(@S, "([a-c]*)(b|$)", "<$2$${1}>")',
        'regex_replace(@S, "[[:upper:]]|\\\\.\\\\w+$", @S)', 'csvdecode("k,v\\n1,x\\n")[0].v',
        "(<<-E\n    a ${@S}\n\n     %{ if @B ~}\n      b\n    %{ endif }\n    E\n)",
    ],
    "N": [
        "0", "1", "2", "-1", "3", "1.5", "(@N + @N)", "(@N - @N * @N)", "(@N / 2)", "(@N % 2)", "(- -@N)", "length(@L)",
        "length(@M)", "strlen(@S)", "abs(@N)", "ceil(@N)", "floor(@N)", "max(@N, @N)", "min(@N, @N)", "signum(@N)",
        "pow(@N, 2)", "parseint(@S, 16)", "(@S + 1)",
    ],
    "B": [
        "true", "false", "(@S == @S)", "(@N != @S)", "(@N < @N)", "(@B && @B || !@B)", "contains(@L, @S)", "can(@S)",
        "(@L == @L)",
    ],
    "L": [
        "[]", '["b", "a", "b"]', "[@S, @S]", "split(@S, @S)", "concat(@L, @L)", "compact(@L)", "distinct(@L)",
        "sort(@L)", "flatten([@L, [@L]])", "slice(@L, @N, @N)", "keys(@M)", "values(@M)", "coalescelist(@L, @L)",
        "range(@N)", "range(@N, @N)", "range(@N, @N, @N)", "[for v in @L : upper(v) if v != @S]",
        '[for k, v in @M : "${k}${v}"]', 'formatlist("%s/%s", @S, @L)', "[@M, @M][*].a", "[@M].*.a",
        "[for k, v in setunion(@L, @L) : k]", "[for v in setintersection(@L, @L) : v]",
        '[for p in setproduct(@L, @L) : join("-", p)]', "chunklist(@L, 2)[0]",
        "[for v in convert(@L, set(string)) : v]", "jsondecode(jsonencode(@L))", "(@B ? @L : @L)",
        'yamldecode("- a.yml\\n- \'no\'\\n- b c\\n")',
    ],
    "M": [
        '{ b = "x", a = "y" }', "{ a = @S, (@S) = @S }", "merge(@M, null, @M)", "zipmap(@L, @L)",
        "{ for v in @L : v => @S }", "{ for k, v in { for v in @L : v => v... } : k => join(@S, v) }",
        'yamldecode("a: b\\nk: v\\n")', 'yamldecode("a: |-\\n  yes\\nk: !!str 1\\nt: 2026-01-29T03:04:05,6-08:00")',
    ],
}  # fmt: skip


class NoSurroundings:
    pass


def expand(random_source, kind, depth):
    forms = [form for form in GRAMMAR[kind] if depth or "@" not in form]
    head, *rest = random_source.choice(forms).split("@")
    return head + "".join(expand(random_source, piece[0], depth - 1) + piece[1:] for piece in rest)


def our_value(expression):
    value = Evaluator(NoSurroundings()).evaluate(parse.parse_expression(f'try({expression}, "{FAILS}")'), {})
    return None if any(map(values.is_open, values.leaves(value))) else json.loads(json.dumps(value, default=float))


@pytest.mark.parametrize("seed", range(8))
def test_known_values_are_nomads(repo, seed):
    source = random.Random(seed)
    expressions = [expand(source, source.choice("SSLMNB"), source.randint(1, 3)) for _ in range(500)]
    meta = "".join(f'e{at} = try(jsonencode({text}), "\\"{FAILS}\\"")\n' for at, text in enumerate(expressions))
    run = repo.execute("nomad", "job", "run", "-output", "-", input=f'job "j" {{\nmeta {{\n{meta}}}\n}}\n'.encode())
    assert run.code == 0, run.err
    theirs = json.loads(run.out)["Job"]["Meta"]
    pairs = [(text, our_value(text), json.loads(theirs[f"e{at}"])) for at, text in enumerate(expressions)]
    assert "\n".join(str(pair) for pair in pairs if pair[1] not in (None, pair[2])) == ""
    assert sum(ours not in (None, FAILS) for _, ours, _ in pairs) > 300
