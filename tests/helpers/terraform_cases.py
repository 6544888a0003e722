"""Random expressions and templates in Terraform's dialect, most of which are valid."""

import json
import re

VARIABLES = '{ s = "wéb", n = 8080, b = true, l = ["b", "a"], m = { y = 1, x = "2" }, none = null, empty = [] }'
FILES = {
    "data/a.txt": "plain é\r\n",
    "data/b.yml": "a: [1, two]\n",
    "data/deep/.c.txt": "e\u0301",
    "data/inner.tftpl": "%{ for x in items ~}\n<${x}>\n%{ endfor ~}\n",
    "data/outer.tftpl": '\ufeff${templatefile("data/inner.tftpl", { items = [v, v] })}!',
}

_TEXTS = [
    "", "a", "web-1", "Hello wide world", " pad\t", "a,b,,c", "l1\nl2\n", "l1\n  l2", "\nx\n\n", 'q"u\\o', "${x} %{y}",
    "é ß Ω ǆ", "e\u0301x", "🙂 ok", "<a&b>", "12", "1.50", "true", "a/b/../c.txt", "x \ny", "\x01\x7f", "a+b%20c",
    "word " * 25 + " end", "it's_a.b",
]  # fmt: skip
_YAML = [
    "a: 1\nb: [x, 'y', 1.5, ~]", "- yes\n- No\n- on\n- '1'\n- 010\n- 0x1F\n- 0o17\n- 1e3\n- 1_000\n- .5\n- +1",
    "t: |\n  a\n  b\nf: >-\n  c\n  d", "base: &b {x: 1}\nuse:\n  <<: *b\n  y: 2", "d: 2020-01-02\nv: 1.2.3\nt: 12:30",
    "s: !!str 1", "a: [", "{1: a, true: b}", "a:", "", "# nothing", "---\n", "a: 1\na: 2", "t: 2020-01-02T03:04:05Z",
]  # fmt: skip
YAML_SCALARS = [
    "2026-01-29", "2026-12-31", "2024-02-29", "2026-02-29", "2026-04-31", "2026-13-01", "2026-00-10", "2026-1-2",
    "0000-02-29", "20260-01-29", "2026-01-29x", "2026-01-29 release", "'2026-01-29'", "!!str 2026-01-29",
    "2026-01-29T03:04:05Z", "2026-01-29t3:4:5Z", "2026-01-29T03:04:05z", "2026-01-29T03:04:05", "2026-01-29T03:04Z",
    "2026-01-29T03:04:05.678+05:30", "2026-01-29T03:04:05,6-08:00", "2026-01-29T03:04:05-00:00",
    "2026-01-29T03:04:05+0530", "2026-01-29T03:04:05+24:60", "2026-01-29T03:04:05+25:00", "2026-01-29T24:00:00Z",
    "2026-01-29T23:59:60Z", "2026-01-29 03:04:05", "2026-01-29   3:04:05.5", "2026-01-29 03:04:05Z",
    "2026-01-29 21:59:43.10 -5", "12:30", "1:02:03", "0", "007", "08", "+1", "-1.50", "1.", ".5", "-.5", "1e3", "1E-2",
    "1e", "1_000", "1_0.5", "1,000", "0x1F", "0X1F", "-0x1F", "+0x1F", "0x_1F", "0o17", "-0o17", "0o8", "0b11",
    "0xFFFFFFFFFFFFFFFF", "0x1FFFFFFFFFFFFFFFF", "123456789012345678901234567890", ".nan", ".NaN", ".Nan", "-.nan",
    ".iNf", "inf", ".", ".5e", "1p2", "y", "N", "Yes", "yEs", "OFF", "True", "~", "Null", "nULL", "", "=",
    "'true'", '"1"', "|-\n  12", ">-\n  true", "|-\n  2026-01-29", "|\n  12", "|-\n", "{2026-01-29: a}", "{1.50: a}",
    "|-\n  yes", "|-\n  0x1F", "|-\n  null",
]  # fmt: skip
_PATTERNS = ["[a-z]+", "(\\w)(\\d)?", "(?P<first>.)(?P<rest>.*)", "^l|2$", "\\s*", "(?m)^.", "[[:upper:]]", "(?i)WEB"]

# Each `<X>` stands for an expression of that kind: string, number, whole number, bool, list, map or anything.
_FORMS = {
    "S": [
        "lower(<S>)", "upper(<S>)", "title(<S>)", "chomp(<S>)", "trimspace(<S>)", "trim(<S>, <S>)", "strrev(<S>)",
        "trimprefix(<S>, <S>)", "trimsuffix(<S>, <S>)", "indent(<I>, <S>)", "substr(<S>, <I>, <I>)", "basename(<S>)",
        "substr(<S>, -<I>, <I>)", "substr(<S>, <I>, -1)", "dirname(<S>)", "join(<S>, <L>)", "replace(<S>, <S>, <S>)",
        'replace(<S>, "/${<P>}/", "[$1]")', "jsonencode(<A>)", "yamlencode(<A>)", "yamlencode(<M>)", "urlencode(<S>)",
        "yamlencode({ k = [<M>, <L>] })", "urldecode(urlencode(<S>))", "base64encode(<S>)", "md5(<S>)", "sha1(<S>)",
        "base64decode(base64encode(<S>))", "sha256(<S>)", "sha512(<S>)", "base64sha256(<S>)", "base64sha512(<S>)",
        'uuidv5("dns", <S>)', 'format("%s|%q|%v", <S>, <S>, <A>)', 'format("%5s|%-7.2s|%%", <S>, <S>)',
        'format("%d %03d %+d %x %b", <I>, -<I>, <I>, <I>, <I>)', 'format("%f %.2f %08.1f", <N>, <N>, <N>)',
        'format("%v %#v %t %[1]v", <N>, <S>, <B>)', "tostring(<N>)", "coalesce(<S>, <S>, <N>)", '"a${<N>}${<B>}"',
        "(<B> ? <S> : <N>)", '"%{ if <B> } a %{~ else ~} b %{ endif }"', 'cidrhost("10.1.0.0/20", <I> - 2)',
        'cidrsubnet("10.1.2.3/16", <I>, <I>)', 'cidrsubnet("fd00:1::/48", 16, <I>)', 'cidrnetmask("10.0.0.0/1${<I>}")',
        "file(<F>)", "filebase64(<F>)", "filemd5(<F>)", "filesha1(<F>)", "filesha256(<F>)", "filesha512(<F>)",
        "filebase64sha256(<F>)", "filebase64sha512(<F>)", 'templatefile("data/inner.tftpl", { items = <L> })',
        'templatefile("data/outer.tftpl", { v = <S> })', 'try(<M>.x, <L>[1], "none")', "s",
        'templatestring(file("data/inner.tftpl"), { items = <L> })',
    ],
    "N": [
        "(<N> + <N>)", "(<N> - <N>)", "(<N> * <N>)", "(<N> / 3)", "(<N> / 8)", "(<I> % 3)", "(-<N>)", "abs(<N>)", "n",
        "ceil(<N>)", "floor(<N>)", "min(<N>, <N>)", "max([<N>, <N>]...)", "signum(<I> - 2)", "pow(2, <I>)", "(<N> % 2)",
        "length(<S>)", "length(<L>)", "length(<M>)", "sum([<N>, <N>])", 'parseint("ff", 16)', 'tonumber("1.50")',
        'index(<L>, "a")',
    ],
    "B": [
        "(<A> == <A>)", "(<L> == [])", '(<L> != ["b", "a"])', "(<M> == {})", "(<N> < <N>)", "(<B> && <B>)", "b",
        "(<B> || <B>)", "(!<B>)", "(none != null && none.x)", "startswith(<S>, <S>)", "endswith(<S>, <S>)",
        "strcontains(<S>, <S>)", "contains(<L>, <S>)", "alltrue([<B>, <B>])", "anytrue([<B>, <B>])", "can(<A>)",
        "tobool(<S>)", "fileexists(<F>)", "nonsensitive(sensitive(<B>))",
    ],
    "L": [
        "[<S>, <S>]", "[<S>, <N>, <B>]", "[<N>, <N>]", "l", "empty", "concat(<L>, <L>)", "compact(<L>)", "keys(<M>)",
        "distinct(<L>)", "flatten([<L>, [<L>]])", "values(<M>)", "reverse(<L>)", "sort(<L>)", "split(<S>, <S>)",
        "slice(<L>, 0, 1)", "range(<I>)", "range(<I>, 1)", "range(0, <I>, 0.5)", "tolist(<L>)", "toset(<L>)",
        "setunion(<L>, <L>)", "setintersection(<L>, <L>)", "setsubtract(<L>, <L>)", "coalescelist(<L>, <L>)",
        'formatlist("%s=%v", <L>, <S>)', "[for i, x in <L> : upper(x) if x != <S>]", "(<B> ? <L> : <L>)",
        "[{ a = <S> }, { a = <N> }][*].a", 'fileset("data", "**/*.txt")', 'cidrsubnets("10.0.0.0/8", 4, 8, 2)',
        'matchkeys([<S>, <S>], l, ["a"])',
    ],
    "M": [
        "m", "{ a = <A>, (<S>) = <A> }", "{ x = <S>, y = <N> }", "merge(<M>, <M>)", "tomap({ x = <S>, y = <N> })",
        "zipmap(l, [<A>, <A>])", "{ for k, v in <M> : upper(k) => v }", "{ for x in <L> : x => 1... }",
        "transpose({ p = l, q = [<S>] })", "(<B> ? { x = <N> } : { y = <S> })",
    ],
    "A": [
        "<S>", "<N>", "<B>", "<L>", "<M>", "null", "one(<L>)", "element(<L>, <I>)", "lookup(<M>, <S>, <N>)",
        'lookup(<M>, "x")', "chunklist(<L>, 2)", "setproduct(<L>, l)", "setproduct(toset(l), [1, 2])",
        "regex(<P>, <S>)", "regexall(<P>, <S>)", "yamldecode(<Y>)", "yamldecode(yamlencode(<A>))",
        "jsondecode(jsonencode(<A>))", 'csvdecode("a,b\\n1,\\"x,y\\"\\n")', "toset([{ a = <S> }, { a = <S> }])",
    ],
}  # fmt: skip
_TEMPLATE_TEXTS = [
    "a", " ", "  ", "\n", "\n\n", "\r\n", "\t", " x \n  y ", "$${s}", "%%{ if }", "$", "%", "$$", "$$${s}", "%%%{s}",
    "{}", '"\\n"', "é", "e\u0301", "# c\n", "<<EOT\n", "~", "$ {", "\u00a0",
]  # fmt: skip


def quoted(text):
    return json.dumps(text, ensure_ascii=False).replace("${", "$${").replace("%{", "%%{")


_LEAVES = {
    "S": list(map(quoted, _TEXTS)),
    "N": ["0", "1", "7", "2.5", "0.1", "0.2", "1e6", "1234567.125", "0.00001"],
    "I": ["0", "1", "2", "3", "9"],
    "B": ["true", "false"],
    "L": ["[]", '["b", "a"]', '["a", "", "a"]', "[10, 9]"],
    "M": ["{}", '{ x = "a" }'],
    "A": ['"a"', "1", "[]"],
    "P": list(map(quoted, _PATTERNS)),
    "Y": list(map(quoted, _YAML)),
    "F": list(map(quoted, [*FILES, "data/absent"])),
}


def expression(chance, kind="A", depth=3):
    if kind not in _FORMS or depth == 0 or chance.random() < 0.2:
        return chance.choice(_LEAVES[kind])
    return _filled(chance, chance.choice(_FORMS[kind]), depth - 1)


def _filled(chance, form, depth):
    return re.sub(r"<([A-Z])>", lambda slot: expression(chance, slot[1], depth), form)


def each_form(chance):
    return [_filled(chance, form, chance.randrange(3)) for forms in _FORMS.values() for form in forms]


def template(chance, depth=2):
    def tag(opener, code):
        return opener + chance.choice(["", " ", "~ "]) + code + chance.choice(["", " ", " ~", "\n"]) + "}"

    parts = []
    for _ in range(chance.randint(1, 5)):
        kind = chance.randrange(6 if depth else 4)
        if kind < 3:
            parts.append(chance.choice(_TEMPLATE_TEXTS))
        elif kind == 3:
            parts.append(tag("${", expression(chance, chance.choice("SNB"), 1)))
        elif kind == 4:
            parts += [tag("%{", f"if {expression(chance, 'B', 1)}"), template(chance, depth - 1)]
            if chance.random() < 0.5:
                parts += [tag("%{", "else"), template(chance, depth - 1)]
            parts.append(tag("%{", "endif"))
        else:
            parts += [tag("%{", f"for k, s in {chance.choice(['l', 'm', 'empty', 'toset(l)'])}"), tag("${", "k")]
            parts += [template(chance, depth - 1), tag("%{", "endfor")]
    return "".join(parts)
