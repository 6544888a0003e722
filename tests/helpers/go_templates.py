"""Go templates made at random, sound and broken, and what our checks and a real client say of them."""

import re
import secrets

from nomad_ci.checks import template_checks
from support.agent import eventually

DELIMITERS = [("{{", "}}")] * 6 + [("[[", "]]"), ("<%", "%>"), ("((", "))"), ("@@", "@@"), ("«", "»"), ("{{{", "=}")]
FUNCTIONS = ["env", "print", "printf", "toUpper", "eq", "and", "or", "not", "len", "index", "sprig_default"]
CONSTANTS = [
    '"a"', '""', '"a }} b"', r'"\n\t\"\\"', r'"\x41\101\u00e9\U0001F600"', "`raw\n\\q`", '"é"', "'a'", r"'\''", "'é'",
    r"'\xff'", "0", "-1", "+7", "1_000", "0x1F", "0o17", "017", "0b1", "1.5", ".5", "1.", "1e3", "1_0.5", "0x1p-2",
    "2i", "1+2i", "09.5", "18446744073709551615", "-9223372036854775808", "true", "false", "nil",
]  # fmt: skip
DEBRIS = [
    *"()|,.$:=-+\"'`\\ \n\r\t_0919exi#!*/[]{}é²\xa0", ":=", " -", "- ", "/*", "*/", " end ", " else ", " if ", " with ",
    " range ", " break ", " define ", " template ", " block ", " $a ", " $z ", " $a, ", " upper ", " nonesuch ", ".a",
    " 089 ", " 1e999 ", " 0x ", " 1__0 ", " 0x1.8 ", " 18446744073709551616 ", r' "\q" ', r' "\400" ', r' "\ud800" ',
    " 'ab' ", " '' ", r""" "\'" """, " 1+2 ", " 1e ", " 0b2 ", " 0o7.5 ", " 0x1i ", " 1_.5 ",
]  # fmt: skip
ACTIONS = ["end", "else", "else if 1", "else with 1", "if 1", "break", "continue", 'define "d0"', 'define ""', "$a", ""]


class Writer:
    """Writes sound templates, with no function that reaches Consul, Vault or a file."""

    def __init__(self, random, left="{{", right="}}"):
        self.random, self.left, self.right, self.names = random, left, right, 0

    def action(self, inside):
        before = self.random.choice(["", " ", " ", "- ", "-\n ", "\t"])
        after = self.random.choice([" ", " ", " -", "\r\n", "  -", "" if self.right == "}}" else " "])
        return f"{self.left}{before}{inside}{after}{self.right}"

    def operand(self, variables, depth):
        forms = [self.random.choice(CONSTANTS), ".", ".a.B", self.random.choice(variables), "$.é_1", "timestamp"]
        if depth and self.random.random() < 0.25:
            return f"({self.pipeline(variables, depth - 1)} ){self.random.choice(['', '.a', '.a.b'])}"
        return self.random.choice(forms)

    def call(self, variables, depth):
        arguments = [self.operand(variables, depth) for _ in range(self.random.randrange(3))]
        return " ".join([self.random.choice(FUNCTIONS), *arguments])

    def pipeline(self, variables, depth=2):
        first = self.random.choice([self.operand, self.call])(variables, depth)
        others = [self.call(variables, depth) for _ in range(self.random.choice([0, 0, 0, 1, 2]))]
        return self.random.choice([" | ", "|"]).join([first, *others])

    def body(self, variables=("$",), depth=2, *, in_loop=False, is_top=False):
        variables = list(variables)
        count = self.random.randint(1, 3)
        return "".join(self.node(variables, depth, in_loop, is_top) for _ in range(count))

    def node(self, variables, depth, in_loop, is_top):
        kinds = ["text", "print", "print", "declare", "comment", *["jump"] * in_loop]
        kinds += ["if", "with", "range", "block", *["define"] * is_top] if depth else []
        kind, pipeline = self.random.choice(kinds), self.pipeline(variables)
        if kind == "text":
            return self.random.choice(["a ", "\n", " } x { y\n", "é\r\n"])
        if kind == "print":
            return self.action(pipeline)
        if kind == "declare":
            name = self.random.choice(["$a", "$b", "$1"])
            sign = self.random.choice([" := ", ":=", *[" = "] * (name in variables)])
            variables.append(name)
            return self.action(f"{name}{sign}{pipeline}")
        if kind == "comment":
            before, after = self.random.choice(["", "- "]), self.random.choice(["", " -"])
            return f"{self.left}{before}/* a\n{self.right} b */{after}{self.right}"
        if kind == "jump":
            return self.action(self.random.choice(["break", "continue"]))
        if kind in ("block", "define"):
            return self.named(kind, pipeline, depth)
        return self.control(kind, pipeline, variables, depth, in_loop)

    def named(self, kind, pipeline, depth):
        name, self.names = f'"d{self.names}"', self.names + 1
        opening = f"block {name} {pipeline}" if kind == "block" else f"define {name}"
        call = self.action(f"template {name} {self.random.choice(['', pipeline])}")
        return self.action(opening) + self.body(depth=depth - 1) + self.action("end") + call

    def control(self, kind, pipeline, variables, depth, in_loop):
        declared = self.random.choice([[], ["$a"], *[["$i", "$b"]] * (kind == "range")])
        inner = [*variables, *declared]
        text = self.action(f"{kind} {', '.join(declared)}{' := ' * bool(declared)}{pipeline}")
        text += self.body(inner, depth - 1, in_loop=in_loop or kind == "range")
        if kind != "range" and self.random.random() < 0.3:
            text += self.action(f"else {kind} {self.pipeline(inner)}") + self.body(inner, 0, in_loop=in_loop)
        if self.random.random() < 0.3:
            text += self.action("else") + self.body(inner, 0, in_loop=in_loop)
        return text + self.action("end")

    def damaged(self, text):
        start, way = self.random.randrange(len(text) + 1), self.random.randrange(5)
        actions = list(re.finditer(f"{re.escape(self.left)}.*?{re.escape(self.right)}", text, re.DOTALL))
        if way == 0:
            return text[:start] + text[start + self.random.randint(1, 3) :]
        if way == 1 and actions:
            action = self.random.choice(actions)
            other = self.random.choice(["", action[0] * 2, self.action(self.random.choice(ACTIONS)) + action[0]])
            return text[: action.start()] + other + text[action.end() :]
        if way == 2 and " " in text:
            start = self.random.choice([at for at, character in enumerate(text) if character == " "])
        return text[:start] + self.random.choice(DEBRIS) + text[start:]


def block(text, left="{{", right="}}", **more):
    return {"EmbeddedTmpl": text, "LeftDelim": left, "RightDelim": right, "DestPath": "local/out", **more}


def random_template(random, damage):
    writer = Writer(random, *random.choice(DELIMITERS))
    text = writer.body(depth=random.randrange(3), is_top=True)
    for _ in range(damage):
        text = writer.damaged(text)
    return block(text, writer.left, writer.right)


def never_run(template):
    """A client denies `plugin`, so it parses the whole text and runs none of the rest."""
    stop = f'{template["LeftDelim"]} plugin "x" {template["RightDelim"]}'
    return template | {"EmbeddedTmpl": stop + template["EmbeddedTmpl"]}


NAMES = ["A", "b_1", "_c", "a.b/c", "export D", " E ", "export"]
BAD_NAMES = ["", "1A", "a-b", "a b", "export  F", "é", "\x1cA", "G:", "export\tH", ".a"]
VALUES = [
    "", "1", "a b", " x ", "a=b", "é", '"a # b"', "'a \" \\q'", r'"\n\"\\\/\u00e9"', r'"\ud83d\ude00"', "a # it's",
    "a\\q", "\"a\"'b'c", "x\r", "\tx\t", "x\xa0", "a #\tb",
]  # fmt: skip
BAD_VALUES = ['"a', "it's", r'"\q"', '"a\\', r'"\u12"', r'"\ud83d"', "a\tb", "a\t# b", r'"\é"', "'\t'", "a\x1f"]
ENV_ACTIONS = [
    '{{ "v" }}', '{{ "" }}', '{{ "K=" }}', '{{ "\\"" }}', '{{ "\\nK=" }}', '{{ "#" }}', '{{- "" -}}', "{{/* c */}}",
    "{{ $v := 1 }}", "{{- /* c */ -}}",
]  # fmt: skip
ENV_BLOCKS = ["if true", "if false", "with 1", "range loop 0", "range loop 1", "range loop 2"]


def random_env_line(random):
    if random.random() < 0.15:
        return random.choice(["", "  ", "# it's", " #", "PORT: 1", "word", "\xa0", "[a]"])
    name = random.choice(BAD_NAMES if random.random() < 0.08 else NAMES)
    value = random.choice(BAD_VALUES if random.random() < 0.12 else VALUES)
    return f"{name}={value}"


def random_env_template(random, actions):
    pieces = list("\n".join(random_env_line(random) for _ in range(random.randint(1, 3))) + random.choice([" ", "\n"]))
    for _ in range(actions):
        breaks = [at + after for at, piece in enumerate(pieces) if piece in ("\n", "=") for after in (0, 1)]
        start, end = sorted(random.choice([0, len(pieces), random.randrange(len(pieces)), *breaks]) for _ in range(2))
        if random.random() < 0.5:
            pieces.insert(start, random.choice(ENV_ACTIONS))
            continue
        opening, trim = random.choice(ENV_BLOCKS), random.choice(["", "", "-"])
        jump = random.choice(["", "", "{{ break }}X", "{{ continue }}\n"]) if "range" in opening else ""
        otherwise = random.choice(["", "", "{{ else }}Z=1"])
        pieces[start:end] = [f"{{{{{trim} {opening} }}}}{''.join(pieces[start:end])}{jump}{otherwise}{{{{ end }}}}"]
    return block("".join(pieces), Envvars=True)


def job_with(template, **task):
    return {"TaskGroups": [{"Name": "g", "Tasks": [{"Name": "t", "Templates": [template], **task}]}]}


def findings(template, **task):
    job = job_with(template, **task)
    return [*template_checks.syntax(job), *template_checks.env_lines(job), *template_checks.vault(job)]


def verdicts(site, templates):
    """What a client says of each: "" if it wrote the file and read it. No task starts, since none has a config."""
    name = f"verdicts-{secrets.token_hex(4)}"
    task = {"Name": "t", "Driver": "raw_exec", "Resources": {"CPU": 1, "MemoryMB": 10}}
    task["LogConfig"] = {"Disabled": True, "MaxFiles": 1, "MaxFileSizeMB": 1}
    group = {"RestartPolicy": {"Attempts": 0, "Mode": "fail"}, "EphemeralDisk": {"SizeMB": 10}}
    group["ReschedulePolicy"] = {"Attempts": 0, "Unlimited": False}
    groups = [
        group | {"Name": str(number), "Tasks": [task | {"Templates": [template]}]}
        for number, template in enumerate(templates)
    ]
    job = {"ID": name, "Type": "batch", "Namespace": site.namespace, "TaskGroups": groups}
    site.agent.call("POST", "jobs", {"Job": job})

    def ended():
        allocations = site.get(f"job/{name}/allocations")
        failed = {int(each["TaskGroup"]): each for each in allocations if each["ClientStatus"] == "failed"}
        return len(failed) == len(templates) and [_verdict(failed[number]) for number in range(len(templates))]

    said = eventually(ended, "the client's verdicts")
    site.agent.call("DELETE", f"job/{name}", namespace=site.namespace, purge="true")
    return said


def _verdict(allocation):
    messages = [event["DisplayMessage"] for event in allocation["TaskStates"]["t"]["Events"]]
    refusals = [message for message in messages if message.startswith("Template failed")]
    assert refusals or any("failed to parse config" in message for message in messages), messages
    return refusals[0] if refusals else ""
