"""What the import makes of Terraform's expressions. These run in process, on a tree that is read once."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nomad_ci.git.repository import Repository
from nomad_ci.git.working_copy import WorkingCopy
from nomad_ci.hcl import nodes, parse
from nomad_ci.hcl.evaluate import Evaluator
from nomad_ci.init.importer import printing
from nomad_ci.init.importer.calculator import RootFiles
from nomad_ci.init.importer.search import search
from nomad_ci.terraform.evaluator import TerraformEvaluator

SURROUNDINGS = """
variable "unset" {}
variable "hush" {
  default   = "marked-value"
  sensitive = true
}
variable "port" {
  type    = string
  default = 80
}
variable "db" {
  type    = object({ host = string, port = optional(number, 5432), tags = optional(set(string)) })
  default = { host = "db" }
}
variable "passwords" { default = { alice = "marked-value", team = { database = ["marked-value"] } } }
variable "db_password" { default = 83749201 }
variable "auth" { default = { port = 19091, admin = "marked-value" } }
variable "nothing" { default = null }
locals {
  sites = yamldecode(file("${path.module}/sites.yml"))
  mixed = { known = "yes", live = aws_instance.web.id }
  loop  = local.loop
  token = try(file("motd.txt"), "marked-value")
  secrets = { db = trimspace(file("motd.txt")) }
  broken = var.db.absent
}
resource "aws_instance" "web" {}
resource "nomad_namespace" "shop" { name = "shop-${var.port}" }
resource "nomad_csi_volume" "data" {
  count     = 2
  volume_id = "data-${count.index}"
  namespace = nomad_namespace.shop.id
}
module "off" {
  source = "./names"
  lifecycle { enabled = false }
}
data "aws_ami" "each" { for_each = toset(["x", "y"]) }
data "local_file" "motd" { filename = "motd.txt" }
data "template_file" "greeting" {
  template = file("motd.txt")
  vars     = { n = 1 }
}
data "template_file" "inline" {
  count    = 2
  template = "n=$${n}"
  vars     = { n = count.index }
}
module "names" {
  source = "./names"
  sites  = local.sites
  size   = null
}
module "remote" { source = "acme/remote/aws" }
"""
NAMES = """
variable "sites" { type = map(object({ port = string, tls = optional(bool, true) })) }
variable "size" {
  default  = 3
  nullable = false
}
output "size" { value = var.size }
output "sites" { value = var.sites }
output "here" { value = file("${path.module}/main.tf") }
output "hidden" {
  value     = "marked-value"
  sensitive = true
}
"""
SITES = 'yamldecode(file("sites.yml"))'
WRITTEN = {
    "var.port": '"80"',
    "var.db": '{ host = "db", port = 5432, tags = null }',
    'toset(["b", "a"])': 'toset(["a", "b"])',
    "var.auth.port": "19091",
    "local.secrets.db": 'trimspace(file("motd.txt"))',
    "local.mixed.known": '"yes"',
    'lookup(local.mixed, "known", var.unset)': '"yes"',
    "keys(merge(local.mixed, local.sites))": '["blog", "known", "live"]',
    "[for name, _ in data.aws_ami.each : upper(name)]": '["X", "Y"]',
    "false ? var.unset : 1": "1",
    'true ? 1 : "a"': '"1"',
    "var.nothing != null && var.nothing.size > 0": "false",
    'try(var.db.absent, "fallback")': '"fallback"',
    "can(var.db.absent)": "false",
    '"%{ for n in [1, 2] }${n},%{ endfor }"': '"1,2,"',
    "max([1, 2]...)": "2",
    'core::try(var.db.absent, core::upper("a"))': '"A"',
    "data.template_file.inline[*].rendered": '["n=0", "n=1"]',
    "module.names.size": "3",
    "module.off == null": "true",
    "nomad_namespace.shop.name": '"shop-80"',
    "nomad_csi_volume.data[*].volume_id": '["data-0", "data-1"]',
    "nomad_csi_volume.data[1].namespace": '"shop-80"',
    '"postgres://app:${file("motd.txt")}@db"': '"postgres://app:${file("motd.txt")}@db"',
    '{ token = split(":", file("motd.txt"))[1] }': '{ token = split(":", file("motd.txt"))[1] }',
    "module.names.here": 'file("names/main.tf")',
    'file("${path.cwd}/motd.txt")': 'file("motd.txt")',
    'filemd5(abspath("${path.root}/motd.txt"))': 'filemd5("motd.txt")',
    "data.local_file.motd.content": 'file("motd.txt")',
    "data.template_file.greeting.rendered": 'templatefile("motd.txt", tomap({ n = "1" }))',
    '"${var.port}: ${trimspace(file("motd.txt"))}"': '"80: ${trimspace(file("motd.txt"))}"',
    "local.sites.blog.port + length(var.port)": f"{SITES}.blog.port + 2",
    "try(local.sites.shop, var.port)": f'try({SITES}.shop, "80")',
    '{ for k, v in local.sites : k => "${v.port}:${var.port}" }': f'{{ for k, v in {SITES} : k => "${{v.port}}:80" }}',
    'fileexists("absent") ? 1 : 2': 'fileexists("absent") ? 1 : 2',
}
RUN_TIME = {
    "var.unset": "`var.unset` has no value",
    "upper(var.hush)": "`var.hush` is sensitive",
    "nonsensitive(var.hush)": "`var.hush` is sensitive",
    'sensitive("marked-value")': "marked sensitive",
    "var.passwords.alice": "`passwords.alice` looks like a secret",
    "var.passwords.team.database": "looks like a secret",
    "var.auth.admin": "looks like a secret",
    "var.db_password": "looks like a secret",
    "local.token": "looks like a secret",
    "nomad_csi_volume.data[0].capacity": "`nomad_csi_volume.data` needs live data",
    "module.names.hidden": "is sensitive",
    "local.mixed": "`aws_instance.web` needs live data",
    'try(aws_instance.web.id, "guess")': "needs live data",
    'try(timestamp(), "guess")': "`timestamp`",
    'coalesce(var.unset, "guess")': "has no value",
    "var.unset ? 1 : 2": "has no value",
    "module.remote.name": "is not in the repository",
    "terraform.workspace": "workspace",
    "path.cwd": "absolute path",
    "basename(path.cwd)": "absolute path",
    'file("~/.ssh/id.pub")': "not a file in the repository",
    "local.latin": "not UTF-8 at latin.tf:1",
    "local.loop": "depends on itself",
    "local.broken": "there is no key `absent` at main.tf:",
}


def imported(repo):
    with WorkingCopy(Repository(str(repo.root))) as tree:
        findings = search(tree, lambda _: False)
    assert [item.problem.message for item in findings.skipped] == []
    assert [problem.message for problem in findings.problems if problem.code != "setup"] == []
    return findings.imported


def with_values(repo, expressions):
    items = "".join(f"    v{number} = {text}\n" for number, text in enumerate(expressions))
    resource = f'resource "nomad_job" "web" {{\n  jobspec = templatefile("web.tftpl", {{\n{items}  }})\n}}\n'
    template = "".join(f"${{jsonencode(v{number})}}" for number in range(len(expressions)))
    files = {"web.tftpl": template, "sites.yml": "blog: {port: 80}\n", "motd.txt": "hi\n", "names/main.tf": NAMES}
    files["latin.tf"] = 'locals { latin = "café" }'.encode("latin-1")
    [job] = imported(repo.write(files | {"main.tf": resource + SURROUNDINGS}))
    return job


def test_values_are_worked_out_and_calls_that_read_files_stay(repo):
    job = with_values(repo, list(WRITTEN))
    assert [variable.missing.reason for variable in job.run_time] == []
    assert dict(zip(WRITTEN, map(printing.one_line, job.var_file.values()), strict=True)) == WRITTEN


def test_nothing_is_guessed(repo):
    job = with_values(repo, list(RUN_TIME))
    assert job.var_file == {}
    for number, (variable, (text, reason)) in enumerate(zip(job.run_time, RUN_TIME.items(), strict=True)):
        assert reason in variable.missing.reason
        assert variable.written.line == number + 3
        assert variable.expression == text.replace('"marked-value"', "(hidden)")


def test_a_type_applies_to_what_a_file_gives_later_too(repo):
    job = with_values(repo, ["module.names.sites"])
    text = printing.var_file(job.var_file)
    repo.write({"sites.yml": "a: {port: 1, tls: null}\nb: {port: 2, tls: false}\nc: {port: 3}\n"})
    with WorkingCopy(Repository(str(repo.root))) as tree:
        evaluator = TerraformEvaluator(RootFiles(tree, ""))
        assert evaluator.evaluate(parse.parse(text).attributes()[0].value, {}) == {
            "a": {"port": "1", "tls": True},
            "b": {"port": "2", "tls": False},
            "c": {"port": "3", "tls": True},
        }


def test_which_tfvars_win(repo):
    names = ("default", "first", "auto", "json", "ignored", "chosen", "overridden")
    declared = "".join(f'variable "{name}" {{ default = "default" }}\n' for name in names)
    given = ", ".join(f"{name} = var.{name}" for name in names)
    resource = f'resource "nomad_job" "a" {{\njobspec = file("a.nomad")\nhcl2 {{ vars = {{ {given} }} }}\n}}'
    files = {
        "a.nomad": 'job "a" {}',
        "main.tf": declared + resource,
        "a_override.tf": 'variable "overridden" { default = "override" }',
        "terraform.tfvars": 'first = "first"\nauto = "first"\nignored = "first"',
        "a.auto.tfvars": 'auto = "auto"\njson = "auto"',
        "b.auto.tfvars.json": '{"json": "${json}"}',
        "private.auto.tfvars": 'ignored = "private"',
        "envs/prod.tfvars": 'chosen = "prod"\nfirst = "first"',
        ".gitignore": "private.*",
    }
    [job] = imported(repo.write(files))
    assert job.vars == {
        "default": "default",
        "first": "first",
        "auto": "auto",
        "json": "${json}",
        "overridden": "override",
    }
    assert [variable.name for variable in job.run_time] == ["ignored", "chosen"]


def deploying(value, folder="infra"):
    main = 'variable "image" { default = "dev" }\nlocals { tag = "dev" }\nresource "nomad_job" "web" {\n'
    main += f'jobspec = templatefile("${{path.module}}/web.tftpl", {{ v = {value} }})\n}}\n'
    return {f"{folder}/main.tf": main, f"{folder}/web.tftpl": "${v}", ".gitignore": "private*\n"}


def found_in(repo, files):
    with WorkingCopy(Repository(str(repo.write(files).root))) as tree:
        return search(tree, lambda _: False)


PROD = 'image = "marked-value"'


@pytest.mark.parametrize(
    ("value", "files"),
    [
        ("var.image", {"envs/prod.tfvars": PROD}),
        ("var.image", {"dns/prod.tfvars": PROD, "dns/main.tf": ""}),
        ("var.image", {"infra/web/prod.tfvars": PROD, "infra/web/main.tf": ""}),
        ("var.image", {"infra/private/prod.tfvars": PROD}),
        ("var.image", {"infra/example-com.tfvars": PROD}),
        ("var.image", {"infra/prod.tfvars": PROD, "infra/terraform.tfvars": 'image = "base"'}),
        ("var.image", {"infra/private_override.tf": 'variable "image" { default = "marked-value" }'}),
        ("var.image", {"infra/a_override.tf.json": '{"variable": {"image": {"default": "marked-value"}}}'}),
        ("local.tag", {"infra/private_override.tf": 'locals { tag = "marked-value" }'}),
        ('fileexists("private.conf")', {"infra/private.conf": ""}),
        ('fileset(".", "*.conf")', {"infra/private.conf": ""}),
    ],
)
def test_a_file_that_terraform_may_see_leaves_the_value_to_run_time(repo, value, files):
    findings = found_in(repo, deploying(value) | files)
    [job] = findings.imported
    assert job.var_file == {}
    assert next(iter(files)) in job.run_time[0].missing.reason
    assert "marked-value" not in f"{findings.problems} {job.run_time[0].missing.reason}"


def test_files_that_have_no_say_leave_the_value_alone(repo):
    files = dict.fromkeys(["infra/example.tfvars", "dns/terraform.tfvars", "infra/.terraform/m/a.tfvars"], PROD)
    files |= {"dns/main.tf": "", "infra/private_override.tf": 'locals { tag = "x" }', "infra/private.conf": ""}
    findings = found_in(repo, deploying('[var.image, fileset(".", "*.txt")]') | files)
    [job] = findings.imported
    assert printing.one_line(job.var_file["v"]) == '["dev", fileset(".", "*.txt")]'
    assert [problem.path for problem in findings.problems] == ["infra/private_override.tf"]


@pytest.mark.parametrize(
    "sign", [{"infra/terraform.tfvars": ""}, {"infra/state.tf": 'terraform {\nbackend "s3" {}\n}'}]
)
def test_an_example_does_not_displace_the_root_module(repo, sign):
    example = {"examples/basic/main.tf": 'module "x" {\nsource = "../../infra"\nimage = "example"\n}'}
    findings = found_in(repo, deploying("var.image") | example | sign)
    assert [(job.origin.root, job.origin.address) for job in findings.imported] == [("infra", "nomad_job.web")]
    assert [item.problem.path for item in findings.skipped] == list(example)


def test_marked_and_broken_text_is_not_quoted(repo):
    findings = found_in(repo, deploying('core::sensitive("marked-value")') | {"infra/b.tf": 'a = "" "marked-value"'})
    [variable] = findings.imported[0].run_time
    assert variable.missing.reason == "it is marked sensitive"
    assert [(problem.path, problem.line) for problem in findings.problems] == [("infra/b.tf", 1)]
    assert "marked-value" not in f"{findings.problems} {variable.expression}"


@pytest.mark.parametrize(
    "source",
    [
        "(a + b) * (-c)",
        "(a ? b : c) ? (d || e) : (!f)",
        'a[*].b[0]["c d"].*.e',
        "[for k, v in a : v if k != null]",
        "{ for v in a : v.k => v... }",
        'f(a, { "b c" = 1, (d) = [] }...)',
        '"a$${b}${c}%{ for d in e }${d},%{ endfor }"',
    ],
)
def test_an_expression_reads_as_it_was_written(source):
    assert printing.one_line(parse.parse_expression(source)) == source


@given(st.lists(st.text('$%{}"\\\n\r~é\x1b\u2028a', max_size=6), min_size=1, max_size=3))
def test_text_stays_text(pieces):
    parts = [part for piece in pieces for part in (nodes.Literal(piece), nodes.Name("x", 0))]
    key = nodes.Literal(pieces[0])
    text = printing.var_file({"v": nodes.Object(((key, nodes.Template(tuple(parts))),))})
    value = Evaluator().evaluate(parse.parse(text).attributes()[0].value, {"x": "X"})
    assert value == {pieces[0]: "X".join(pieces) + "X"}
