"""`init` in a repository whose jobs Terraform deploys."""

import json
import re
import shlex
import tomllib

import pytest

from support import tools
from tests.helpers.jobspecs import env, jobspec

SOURCE = ("--source", "acme/nomad-ci@v1")
CONFIG = "nomad-ci.toml"
TEMPLATE = jobspec("${name}", task=env(TEXT="${jsonencode(text)}"))
PLAIN = jobspec("site", top='variable "name" {}', job="id = var.name")


def resource(name, spec, more=""):
    return f'resource "nomad_job" "{name}" {{\n  jobspec = {spec}\n  {more}\n}}\n'


def filled(name, text='"hi"', more=""):
    return resource(name, f'templatefile("t.tftpl", {{ name = "{name}", text = {text} }})', more)


def init(repo, files=None, **options):
    return repo.write(files or {}).ask("init", *SOURCE, **options)


def config(repo):
    return tomllib.loads(repo.read(CONFIG))


def rendered(repo, name, **options):
    document = json.loads(repo.run("render", name, **options).out)
    return document.get("Job", document)


def environment(repo, name, **options):
    return rendered(repo, name, **options)["TaskGroups"][0]["Tasks"][0]["Env"]


def forgotten(run):
    return [shlex.split(note) for note in run.json["notes"] if note.lstrip().startswith("terraform ")]


def removed_blocks(run):
    """By the file and line of the block that each replaces."""
    return dict(re.findall(r"(?s)# In place of \S+, at (.*?)\n(.*?false }\s*})", "\n".join(run.json["notes"])))


def places(run):
    return {(problem["path"], problem["line"]): problem["message"] for problem in run.json["problems"]}


def test_modules_become_instances_that_follow_their_files(repo):
    module = 'variable "name" {}\nvariable "page" {}\n' + resource(
        "this",
        'templatefile("${path.module}/site.tftpl", { name = var.name, text = var.page })',
        'detach = false\npurge_on_destroy = var.name == "shop"\ntimeouts {\nupdate = "20m"\n}',
    )
    files = {
        "my infrä/main.tf": '\ufeffmodule "site" {\r\n  source = "../modules/site"\r\n'
        '  for_each = { blog = "a.txt", shop = "b é.txt" }\r\n  name = each.key\r\n  page = file(each.value)\r\n}\r\n',
        "my infrä/a.txt": "one",
        "my infrä/b é.txt": "two",
        "modules/site/main.tf": module,
        "modules/site/site.tftpl": TEMPLATE,
        ".gitignore": "*.tfvars\n",
    }
    run = init(repo, files)
    assert run.codes == []
    assert config(repo)["jobs"]["modules/site/site.tftpl"] == {
        "template": "terraform",
        "detach": False,
        "timeout": "20m",
        "instances": {
            "blog": {"purge_on_destroy": False, "var_files": ["my infrä/site-blog.vars.hcl"]},
            "shop": {"purge_on_destroy": True, "var_files": ["my infrä/site-shop.vars.hcl"]},
        },
    }
    addresses = [f'module.site["{name}"].nomad_job.this' for name in ("blog", "shop")]
    assert forgotten(run) == [["terraform", "-chdir=my infrä", "state", "rm", *addresses]]
    assert {name: repo.read(name) for name in files} == files
    repo.commit()
    repo.commit({"my infrä/b é.txt": "three"})
    assert list(repo.ask("diff", "--base", "HEAD~").jobs) == ["shop"]
    assert environment(repo, "shop") == {"TEXT": "three"}


def test_hcl2_vars_reach_nomad_as_the_provider_passes_them(repo):
    top = 'variable "text" {}\nvariable "zones" { type = list(string) }\nvariable "ports" { type = list(number) }'
    task = env(TEXT="var.text", ZONE="var.zones[1]", PORT="var.ports[0]", MOTD='file("motd.txt")')
    given = r"""hcl2 {
      vars = {
        text  = "a \"b\" $${c} \\ \u007f\n]]"
        zones = jsonencode(["x", "y"])
        ports = jsonencode(yamldecode(file("ports.yml")))
      }
    }"""
    files = {"tf/main.tf": resource("web", 'file("../jobs/web.spec")', given), "tf/ports.yml": "[81]"}
    decoy = {"jobs/motd.txt": "beside the jobspec", "tf/motd.txt": "where Terraform runs"}
    assert init(repo, files | decoy | {"jobs/web.spec": jobspec("web", top=top, task=task)}).codes == []
    assert environment(repo, "web") == {
        "TEXT": 'a "b" ${c} \\ \x7f\n]]',
        "ZONE": "y",
        "PORT": "81",
        "MOTD": "where Terraform runs",
    }


def test_template_file_serves_as_a_jobspec_and_as_a_value(repo):
    main = (
        'data "template_file" "page" {\ntemplate = file("page.tpl")\nvars = { n = 1 }\n}\n'
        'data "template_file" "job" {\ntemplate = file("t.tftpl")\n'
        'vars = { name = "web", text = data.template_file.page.rendered }\n}\n'
    ) + resource("web", "data.template_file.job.rendered")
    assert init(repo, {"main.tf": main, "t.tftpl": TEMPLATE, "page.tpl": "n is ${jsonencode(n)}"}).codes == []
    assert environment(repo, "web") == {"TEXT": 'n is "1"'}
    assert repo.ask("list").jobs["web"]["files"] == ["page.tpl"]


def test_a_data_file_lists_the_jobs_and_goes_on_giving_their_values(repo):
    main = 'locals { sites = { for site in yamldecode(file("sites.yml")) : site.name => site } }\n' + resource(
        "site",
        "templatefile(each.value.spec, { name = each.value.name, text = each.value.text })",
        "for_each = local.sites\nhcl2 { allow_fs = false }",
    )
    sites = "".join(f"- {{name: {name}, spec: t.tftpl, text: old {name}}}\n" for name in "ab")
    run = init(repo, {"main.tf": main, "t.tftpl": TEMPLATE, "sites.yml": sites})
    assert "only those that there are now" in places(run)["main.tf", 4]
    assert environment(repo.replace("sites.yml", "old b", "new"), "b") == {"TEXT": "new"}


def test_order_and_region_carry_over(repo):
    main = (
        'provider "nomad" { region = "eu" }\nprovider "nomad" {\nalias = "far"\nregion = "us"\n}\n'
        'module "db" {\nsource = "./db"\nproviders = {\nnomad.data = nomad.far\n}\n}\n'
        'resource "time_sleep" "settle" { depends_on = [module.db] }\n'
        + resource("site", 'file("site.nomad")', 'count = 2\nhcl2 { vars = { name = "s${count.index}" } }')
        + resource("web", 'file("web.nomad")', "depends_on = [time_sleep.settle, nomad_job.site]")
    )
    files = {
        "db/main.tf": resource("db", 'file("${path.module}/db.nomad")', "provider = nomad.data"),
        "db/db.nomad": jobspec("db"),
    }
    init(repo, files | {"main.tf": main, "site.nomad": PLAIN, "web.nomad": jobspec("web")})
    assert config(repo)["jobs"]["web.nomad"] == {"region": "eu", "depends_on": ["site.nomad", "db/db.nomad"]}
    assert config(repo)["jobs"]["db/db.nomad"] == {"region": "us"}
    assert sorted(repo.ask("lock", "--check").jobs) == ["db", "s0", "s1", "web"]


@pytest.mark.parametrize(
    ("text", "files"),
    [
        ("var.x", {"x.tf": 'variable "x" {\nsensitive = true\ndefault = "tr0ub4dor"\n}'}),
        ("var.x", {"x.tf": 'variable "x" { sensitive = true }', "terraform.tfvars": 'x = "tr0ub4dor"'}),
        ("var.x", {"x.tf": 'variable "x" {}', "terraform.tfvars": 'x = "tr0ub4dor"', ".gitignore": "*.tfvars"}),
        ("var.x", {"x.tf": 'variable "x" { default = "a" }', "terraform.tfvars": 'x = "" tr0ub4dor'}),
        ('"a${sensitive("tr0ub4dor")}"', {}),
        ('{ db_password = "tr0ub4dor" }', {}),
        ('"postgres://app:tr0ub4dor@${aws_db.main.address}/app"', {}),
        ('"postgres://app:tr0ub4dor@${file("host")}/app"', {"host": "db"}),
        ('{ db_password = format("%s%s", "tr0ub4dor", file("salt")) }', {"salt": "x"}),
        ('file(yamldecode(file("app.yml")).password)', {"app.yml": "password: tr0ub4dor"}),
    ],
)
def test_a_secret_is_neither_written_nor_printed(repo, text, files):
    files = files | {"main.tf": filled("web", text), "t.tftpl": TEMPLATE}
    run = init(repo, files)
    problem = run.problem("missing-input")
    assert (problem["path"], problem["line"]) == ("main.tf", 2)
    assert "NOMAD_VAR_text" in problem["hint"]
    written = [repo.read(name) for name in repo.git("ls-files", "--others").splitlines() if name not in files]
    assert len(written) == 5
    assert "tr0ub4dor" not in run.out + run.err + "".join(written)


def test_a_secret_file_names_no_instance(repo):
    main = filled("web", "each.key", 'for_each = toset(split(",", file("secrets/tokens")))')
    run = init(repo, {"main.tf": main, "t.tftpl": TEMPLATE, "secrets/tokens": "tr0ub4dor,other"})
    assert "looks secret" in places(run)["main.tf", 3]
    assert "tr0ub4dor" not in run.out + repo.read(CONFIG) + repo.read("nomad-ci.lock")


def test_a_second_template_with_a_secret_can_move_into_the_jobspec(repo):
    main = 'variable "key" { sensitive = true }\n' + filled("web", 'templatefile("app.tpl", { key = var.key })')
    run = init(repo, {"main.tf": main, "t.tftpl": TEMPLATE, "app.tpl": "key: ${key}"})
    assert "Edits to app.tpl will not reach the job" in run.problem("missing-input")["hint"]
    repo.replace("t.tftpl", "(text)", '(templatefile("app.tpl", { key = key }))')
    assert repo.ask("list").jobs["web"]["files"] == ["app.tpl"]
    assert environment(repo, "web", env={"NOMAD_VAR_key": "k"}) == {"TEXT": "key: k"}


def test_a_run_time_variable_fills_the_template(repo):
    run = init(repo, {"main.tf": filled("web", "data.consul_keys.web.var.motd"), "t.tftpl": TEMPLATE})
    assert "in place of `data.consul_keys.web.var.motd`" in run.problem("missing-input")["message"]
    assert environment(repo, "web", env={"NOMAD_VAR_text": "live"}) == {"TEXT": "live"}


@pytest.mark.parametrize("spec", ['file("new.nomad")', 'templatefile("t.tftpl", { name = "web", text = 1 })'])
def test_the_jobspec_that_terraform_deploys_keeps_its_id(repo, spec):
    files = {"main.tf": resource("web", spec), "old.nomad": jobspec("web")}
    run = init(repo, files | ({"new.nomad": jobspec("web")} if "new" in spec else {"t.tftpl": TEMPLATE}))
    assert config(repo)["exclude"] == ["old.nomad"]
    assert "the one that Terraform deploys" in run.problem("duplicate-job")["message"]
    assert list(repo.ask("lock", "--check").jobs) == ["web"]


def test_what_is_not_imported_is_named_and_stays_with_terraform(repo):
    main = (
        resource("off", 'file("off.nomad")', "count = 0")
        + resource("live", 'file("live.nomad")', "for_each = data.consul_keys.all.var")
        + resource("inline", '"job \\"x\\" {}"')
        + resource("spliced", 'replace(file("spliced.nomad"), "a", "b")')
        + resource("gone", 'file("gone.nomad")')
        + resource("fine", 'file("fine.nomad")', "depends_on = [nomad_job.nameless]")
        + resource("nameless", 'templatefile("t.tftpl", { name = random_pet.a.id, text = 1 })')
        + 'module "far" { source = "acme/far/nomad" }\n'
    )
    files = {f"{name}.nomad": jobspec(name) for name in ("off", "live", "spliced", "fine", "unused")}
    files |= {"modules/a/main.tf": resource("unused", 'file("../../unused.nomad")'), "broken.tf": "\nlocals {{"}
    run = init(repo, files | {"main.tf": main, "t.tftpl": TEMPLATE})
    said = places(run)
    expected = {3: "does not deploy", 7: "is not known", 10: "file of its own", 14: "not just", 18: "gone.nomad"}
    for line, words in (expected | {29: "`module.far`"}).items():
        assert words in said["main.tf", line]
    assert "nothing in this file" in said["broken.tf", 2]
    assert "nothing in this repository calls" in said["modules/a/main.tf", 1]
    assert "`nomad_job.nameless` is imported but switched off" in run.problem("unknown-identity")["message"]
    assert "`depends_on` of fine.nomad" in run.problem("unknown-identity")["hint"]
    assert forgotten(run) == [["terraform", "state", "rm", "nomad_job.fine", "nomad_job.nameless"]]
    check = repo.ask("lock", "--check")
    assert (list(check.jobs), check.codes) == (["fine"], [])


def test_two_roots_that_deploy_one_id_are_both_switched_off(repo):
    files = {f"{name}/main.tf": resource("web", 'file("../web.nomad")', "detach = true") for name in ("prod", "test")}
    files["prod/main.tf"] += resource("only", 'file("../only.nomad")')
    run = init(repo, files | {"web.nomad": jobspec("web"), "only.nomad": jobspec("only")})
    assert "[envs.NAME]" in run.problem("duplicate-job")["hint"]
    assert config(repo)["jobs"]["web.nomad"] == {"detach": True, "envs": [], "instances": {"prod": {}, "test": {}}}
    assert repo.ask("lock", "--check").codes == []
    assert list(removed_blocks(run)) == ["prod/main.tf:1", "prod/main.tf:5", "test/main.tf:1"]
    assert forgotten(run) == [
        ["terraform", "-chdir=prod", "state", "rm", "nomad_job.web", "nomad_job.only"],
        ["terraform", "-chdir=test", "state", "rm", "nomad_job.web"],
    ]
    assert "Do not just delete a `nomad_job` block" in run.out


def test_the_steps_destroy_no_job_in_any_workspace(repo, tmp_path):
    """Nomad's provider would have to be downloaded, so OpenTofu's own `terraform_data` stands in for `nomad_job`."""
    root = 'module "site" {\nsource = "./site"\nfor_each = toset(["a", "b"])\nname = each.key\n}\n'
    block = resource("web", 'templatefile("t.tftpl", { name = var.name, text = terraform.workspace })')
    files = {"main.tf": root, "site/name.tf": 'variable "name" {}', "site/main.tf": block, "t.tftpl": TEMPLATE}
    [(place, removed)] = removed_blocks(init(repo, files)).items()
    assert place == "site/main.tf:1"

    def tofu(*args):
        settings = {"CHECKPOINT_DISABLE": "1", "HOME": str(tmp_path)}
        run = repo.execute(tools.pinned("tofu", tools.OPENTOFU), *args, env=settings)
        assert run.code == 0, run.err
        return run.out

    def apply_everywhere(text):
        repo.write({"site/main.tf": text.replace("nomad_job", "terraform_data").replace("jobspec", "input")})
        for workspace in ("default", "production"):
            tofu("workspace", "select", "-or-create", workspace)
            yield tofu("apply", "-auto-approve", "-no-color")

    tofu("get")
    assert all("2 added" in said for said in apply_everywhere(block))
    assert all("0 destroyed, 2 forgotten" in said for said in apply_everywhere(removed))


def test_the_steps_name_a_job_that_shares_a_block_and_is_not_imported(repo):
    main = resource("site", 'file("${each.key}.nomad")', 'for_each = toset(["here", "gone"])')
    run = init(repo, {"main.tf": main, "here.nomad": jobspec("here")})
    assert 'First import nomad_job.site["gone"] by hand' in removed_blocks(run)["main.tf:1"]


def test_lifecycle_carries_over(repo):
    main = (
        'variable "on" { default = false }\n'
        + resource("off", 'file("off.nomad")', "lifecycle { enabled = var.on }")
        + resource("unsure", 'file("unsure.nomad")', 'lifecycle { enabled = terraform.workspace == "prod" }')
        + resource("db", 'file("db.nomad")', "lifecycle {\nenabled = !var.on\nprevent_destroy = true\n}")
        + 'module "extra" {\nsource = "./extra"\nlifecycle { enabled = false }\n}\n'
    )
    files = {f"{name}.nomad": jobspec(name) for name in ("off", "unsure", "db", "extra")}
    files["extra/main.tf"] = resource("extra", 'file("extra.nomad")')
    files["override.tf"] = 'resource "nomad_job" "db" {\nlifecycle { ignore_changes = [jobspec] }\n}'
    said = places(init(repo, files | {"main.tf": main}))
    assert "does not deploy" in said["main.tf", 4]
    assert "is not known" in said["main.tf", 8]
    assert "`prevent_destroy`" in said["main.tf", 14]
    assert "`ignore_changes`" in said["override.tf", 2]
    assert config(repo)["jobs"] == {"db.nomad": {"deregister_on_destroy": False, "deregister_on_id_change": False}}
    assert list(repo.ask("lock", "--check").jobs) == ["db"]


def test_each_instance_of_a_provider_gives_its_region(repo):
    main = (
        'locals { regions = { a = "eu", b = "us" } }\n'
        'provider "nomad" {\nalias = "each"\nfor_each = local.regions\nregion = each.value\n}\n'
        'module "db" {\nsource = "./db"\nfor_each = local.regions\n'
        "providers = {\nnomad.data = nomad.each[each.key]\n}\n}\n"
        + resource("web", 'file("web.nomad")', 'provider = nomad.each["b"]')
    )
    files = {"db/main.tf": resource("db", 'file("db.nomad")', "provider = nomad.data"), "db.nomad": jobspec("db")}
    init(repo, files | {"main.tf": main, "web.nomad": jobspec("web")})
    assert config(repo)["jobs"] == {
        "web.nomad": {"region": "us"},
        "db.nomad": {"instances": {"a": {"region": "eu"}, "b": {"region": "us"}}},
    }


def test_a_job_goes_to_its_providers_region_or_nowhere(repo):
    main = 'provider "nomad" { region = "eu" }\n' + resource("a", 'file("a.nomad")') + resource("b", 'file("b.nomad")')
    files = {"a.nomad": jobspec("a", job='region = "eu"'), "b.nomad": jobspec("b", job='region = "us"')}
    run = init(repo, files | {"main.tf": main})
    assert "Delete `region` from the jobspec" in run.problem("setup")["hint"]
    assert list(repo.ask("lock", "--check").jobs) == ["a"]
    repo.replace("b.nomad", 'region = "us"', "").replace(CONFIG, "envs = []\n", "").run("lock")
    assert tomllib.loads(repo.read("nomad-ci.lock"))["jobs"]["default"]["b.nomad"]["region"] == "eu"


def test_a_job_that_would_differ_from_terraforms_is_switched_off(repo):
    main = (
        filled("inner", 'templatefile("inner.tpl", {})')
        + resource("listing", 'file("listing.nomad")')
        + resource("default", 'file("default.nomad")', "hcl2 { vars = { pw = data.vault_kv.a.pw } }")
        + filled("fine", 'templatefile("fine.tpl", {})')
    )
    files = {"inner.tpl": '${fileexists("private.conf")}', "fine.tpl": '${fileexists("absent.conf")}'}
    files["listing.nomad"] = jobspec("listing", task=env(X='join(",", fileset(".", "*.conf"))'))
    files["default.nomad"] = jobspec("default", top='variable "pw" { default = "dev" }')
    run = init(repo, files | {"main.tf": main, "t.tftpl": TEMPLATE, "private.conf": "", ".gitignore": "private.*"})
    assert "`private.conf`" in places(run)["t.tftpl", None]
    assert "`private.conf`" in places(run)["listing.nomad", None]
    assert "NOMAD_VAR_pw" in places(run)["default.nomad", None]
    assert list(repo.ask("lock", "--check").jobs) == ["fine"]


def test_with_a_config_it_prints_what_to_add(repo):
    mine = {CONFIG: "# mine\n", "t.vars.hcl": "# mine too\n"}
    repo.write(mine | {"main.tf": filled("web"), "t.tftpl": TEMPLATE})
    printed = repo.run("init", *SOURCE).out
    assert repo.run("init", *SOURCE).out.partition("Add this")[2] == printed.partition("Add this")[2]
    assert {name: repo.read(name) for name in mine} == mine
    assert sorted(path.name for path in repo.root.glob("*.vars.hcl")) == ["t-2.vars.hcl", "t.vars.hcl"]
    addition = printed.partition(f"Add this to the end of {CONFIG}:")[2].partition("Found 1 job")[0]
    repo.write({CONFIG: addition})
    assert environment(repo, "web") == {"TEXT": "hi"}
    assert "Add this" not in repo.run("init", *SOURCE).out


JOB = resource("web", 'file("${path.root}/web.nomad")')
DOUBLING = "".join(f"l{level + 1} = [local.l{level}, local.l{level}]\n" for level in range(60))
RUNAWAYS = {
    "cycle": ({"main.tf": 'module "a" { source = "./a" }', "a/main.tf": 'module "b" { source = "../" }\n' + JOB}, "→"),
    "count": ({"main.tf": resource("web", 'file("web.nomad")', "count = 1e12")}, "10,000"),
    "nested counts": (
        {
            "main.tf": 'module "a" {\nsource = "./a"\ncount = 5000\n}',
            "a/main.tf": resource("web", 'file("web.nomad")', "count = 5000"),
        },
        "10,000",
    ),
    "doubling": ({"main.tf": f"locals {{\nl0 = 1\n{DOUBLING}}}\n" + filled("web", "local.l60")}, "1,000,000"),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_meets_a_limit(repo, name):
    files, words = RUNAWAYS[name]
    run = init(repo, files | {"web.nomad": jobspec("web"), "t.tftpl": TEMPLATE})
    problem = run.problem("limit")
    assert words in problem["message"]
    assert problem["path"].endswith(".tf")
    assert problem["line"]
    assert forgotten(run) == []
