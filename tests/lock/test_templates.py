"""Terraform templates and computed var files, from the lock to the render."""

import json
import tomllib

import pytest

from tests.helpers.jobspecs import env, jobspec, periodic, reading, template
from tests.helpers.repository import Repo

SPEC = "jobs/wéb app.tftpl"
TABLE = f'[jobs."{SPEC}"]\ntemplate = "terraform"\n'


def templated(repo, text, options="", files=None):
    return repo.write({SPEC: text, "nomad-ci.toml": TABLE + options, **(files or {})})


def locked(repo):
    repo.run("lock")
    return tomllib.loads(repo.read("nomad-ci.lock"))["jobs"]["default"][SPEC]


def task_of(repo, *args, **options):
    return json.loads(repo.run("render", "web", *args, **options).out)["Job"]["TaskGroups"][0]["Tasks"][0]


def line_of(text, part):
    return text[: text.index(part)].count("\n") + 1


def test_each_source_fills_a_template_and_keeps_its_types(repo):
    settings = env(
        TYPES="${jsonencode(jsonencode([port, text, flag, hosts, limits]))}",
        LATE='"${tag} %{ for zone in zones }${zone};%{ endfor } ${count + 1} $${meta.rack}"',
        BOTH='"${text} $${var.text} $${var.own}"',
    )
    text = jobspec("${name}", top='variable "text" {}\nvariable "own" {}', task=settings + template('file("a.txt")'))
    options = 'var_files = ["v.tfvars"]\nvars = { name = "web", port = 80, text = "80", flag = true, count = 1 }'
    files = {"v.tfvars": 'port = 1\nhosts = ["a", 2]\nlimits = { cpu = 1.5 }\nown = "o"', "jobs/a.txt": "A"}
    templated(repo, "\ufeff" + text.replace("\n", "\r\n"), options, files)
    assert locked(repo)["files"] == ["jobs/a.txt"]
    task = task_of(repo, "--var", "count=4", env={"NOMAD_VAR_tag": "v1", "NOMAD_VAR_zones": '["x", "y"]'})
    assert task["Env"] == {
        "TYPES": '[80,"80",true,["a",2],{"cpu":1.5}]',
        "LATE": "v1 x;y; 5 ${meta.rack}",
        "BOTH": "80 80 o",
    }
    assert task["Templates"][0]["EmbeddedTmpl"] == "A"
    before = repo.read(SPEC)
    repo.run("fmt")
    assert repo.read(SPEC) == before


def test_a_change_of_type_alone_changes_the_job(repo):
    templated(repo, reading('"${port == 80}"'), "vars = { port = 80 }").commit(lock=True)
    repo.replace("nomad-ci.toml", "80", '"80"')
    assert list(repo.ask("diff", "--base", "HEAD").jobs) == ["web"]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('"${file("conf/a.yml")}"', ["conf/a.yml"]),
        ('"${filesha256("conf/${late}.yml")}"', ["conf/a.yml", "conf/b.yml"]),
        ('file("conf/${late}.yml")', ["conf/a.yml", "conf/b.yml"]),
        ('%{ if late }file("conf/a.yml")%{ else }file("conf/c.txt")%{ endif }', ["conf/a.yml", "conf/c.txt"]),
        ('%{ if late }file("absent")%{ else }"${file("conf/c.txt")}"%{ endif }', ["conf/c.txt"]),
        ('file("conf/${one ? "a" : "c"}.${two ? "txt" : "yml"}")', ["conf/a.yml", "conf/c.txt"]),
        ('file("conf/${ {x = "a", y = "b"}[late] }.yml")', ["conf/a.yml", "conf/b.yml"]),
        ('join("", [%{ for name in late }file("conf/${name}.txt"),%{ endfor }])', ["conf/c.txt"]),
        ('"${templatefile("inner.tpl", { late = late })}"', ["conf/b.yml", "inner.tpl"]),
        ('"${join(",", fileset("conf", "*.txt"))}"', ["conf/c.txt"]),
        ('${late} ? file("conf/a.yml") : ""\n${more}', ["conf/a.yml"]),
    ],
)
def test_the_lock_has_each_file_that_a_run_time_value_could_lead_to(repo, expression, expected):
    files = {"conf/a.yml": "a", "conf/b.yml": "b", "conf/c.txt": "c"}
    files["inner.tpl"] = '%{ if late }${file("conf/b.yml")}%{ endif }'
    templated(repo, reading(expression), files={f"jobs/{path}": text for path, text in files.items()})
    assert locked(repo)["files"] == [f"jobs/{path}" for path in expected]


PARTS = {
    "jobs/conf/a.txt": "a",
    "jobs/part.tpl": 'file("conf/${late}.txt")',
    "jobs/loop.tpl": '%{ for x in late }file("conf/a.txt")%{ endfor }',
    "jobs/part.hcl": 'file("conf/b.txt")',
}
PART = 'templatefile("part.tpl", { late = late })'


@pytest.mark.parametrize(
    "expression",
    [
        f"trimspace({PART})",
        f'"(${{indent(2, chomp({PART}))}})"',
        'join(",", [for x in late : "file(\\"conf/a.txt\\")"])',
        'replace(file("part.hcl"), "b.txt", late)',
        'split(late, file("part.hcl"))[0]',
        'templatefile("loop.tpl", { late = late })',
    ],
)
def test_a_file_call_that_a_run_time_value_hides_needs_extra_files(repo, expression):
    text = reading(f"${{{expression}}}")
    problem = templated(repo, text, files=PARTS).ask("lock", code=2).problem("unbounded-path")
    assert (problem["path"], problem["line"]) == (SPEC, line_of(text, "X ="))


def test_a_file_call_that_still_shows_or_is_listed_is_locked(repo):
    templated(repo, reading(f'"${{md5({PART})}}${{trimspace(late)}}" == "" ? "" : ${{{PART}}}'), files=PARTS)
    assert "jobs/conf/a.txt" in locked(repo)["files"]
    templated(repo, reading(f"${{trimspace({PART})}}"), 'extra_files = ["jobs/conf/*"]')
    assert "jobs/conf/a.txt" in locked(repo)["files"]


def test_paths_start_at_the_root_if_only_that_resolves(repo):
    templated(repo, reading('"${file("a.txt")}$${file("b.txt")}"'), files={"a.txt": "A", "b.txt": "B"})
    assert (locked(repo)["workdir"], task_of(repo)["Env"]) == (".", {"X": "AB"})


MANY_CONDITIONS = "".join(f"%{{ if late{number} }}x%{{ endif }}" for number in range(8))
LOOPS = "%{ for a in range(999) }%{ for b in range(999) }%{ for c in range(999) }x" + "%{ endfor }" * 3


@pytest.mark.parametrize(
    ("expression", "command", "code", "words"),
    [
        ('"${timestamp()}"', "lock", "evaluation", "`timestamp`"),
        ('"${upperr("a")}"', "lock", "evaluation", "no function `upperr`"),
        ('"${attr.kernel.name}"', "lock", "evaluation", "no value for `attr`"),
        ('"${[1]}"', "lock", "evaluation", "a string is needed"),
        ('"${file("absent")}"', "lock", "missing-file", "jobs/absent"),
        ('file("absent")', "lock", "missing-file", "jobs/absent"),
        ('file("${late}")', "lock", "unbounded-path", "only at run time"),
        ('"${templatefile("${late}.tpl", {})}"', "lock", "unbounded-path", "could read any file"),
        (f'"{MANY_CONDITIONS}$${{file("self.tpl")}}"', "lock", "unbounded-path", "over 64 ways"),
        ('"${templatefile("self.tpl", {})}"', "lock", "limit", "more than 20 deep"),
        (f'"{LOOPS}"', "lock", "limit", "steps"),
        ("1 )", "lock", "syntax", "once the template is filled"),
        ('"${late}"', "render web", "missing-input", "`late`"),
        ("nosuch(1)", "render web", "render", "nosuch"),
    ],
)
def test_an_error_is_at_the_templates_own_line(repo, expression, command, code, words):
    text = reading(expression, top="%{ for n in range(5) ~}\n# ${n}\n%{ endfor ~}")
    templated(repo, text, files={"jobs/self.tpl": '${templatefile("self.tpl", {})}'})
    said = repo.run(*command.split(), code=2).err.splitlines()[0]
    assert said.startswith(f"error: {SPEC}:{line_of(text, 'X =')}: ")
    assert words in said
    assert said.endswith(f"[{code}]")


def test_an_id_that_a_run_time_value_gives_is_refused(repo):
    for name in ("${late}", "%{ if late }a%{ else }b%{ endif }"):
        assert templated(repo, jobspec(name)).ask("lock", code=2).codes == ["unknown-identity"]


def test_a_var_file_calls_functions_from_its_own_folder(repo):
    computed = (
        'text = templatefile("t.tpl", { n = 1 })\nports = yamldecode(file("../p.yml")).ports\nother = file("other")'
    )
    top = 'variable "text" {}\nvariable "ports" {\ntype = list(number)\n}'
    repo.write({"web.nomad": reading('"${var.text} ${var.ports[1] + 1}"', top=top), "p.yml": "ports: [1, 2]"})
    repo.write({"vars/v.tfvars": computed, "vars/t.tpl": '"${n}" $${x}', "vars/other": ""})
    repo.commit({"nomad-ci.toml": '[defaults]\nvar_files = ["vars/v.tfvars"]'}, lock=True)
    assert tomllib.loads(repo.read("nomad-ci.lock"))["jobs"]["default"]["web.nomad"]["files"] == ["p.yml", "vars/t.tpl"]
    assert task_of(repo)["Env"] == {"X": '"1" ${x} 3'}
    problem = repo.write({"p.yml": None}).ask("lock", code=2).problem("missing-file")
    assert (problem["path"], problem["line"]) == ("vars/v.tfvars", 2)


def test_templates_that_are_filled_on_every_core_each_get_their_own_values(repo):
    names = [f"job{number}" for number in range(200)]
    instances = "".join(f'instances.{name}.var_files = ["{name}.tfvars"]\n' for name in names)
    files = {f"{name}.tfvars": f'name = "{name}"' for name in names} | {"job7.tfvars": 'name = lower("JOB7")'}
    templated(repo, jobspec("${name}"), instances, files)
    assert {name: job["id"] for name, job in locked(repo)["instances"].items()} == {name: name for name in names}


MARKS = ("mArK1", "mArK2")
SECRETS = ["mArK1-mArK2", 'mArK1"mArK2', "mArK1${mArK2", "mArK1${var.mArK2}", "mArK1\\mArK2\n"]


def assert_no_mark(*runs):
    said = "".join(run.out + run.err for run in runs)
    assert [mark for mark in MARKS if mark.lower() in said.lower()] == []


@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_that_breaks_the_text_is_not_quoted(repo, secret):
    templated(repo, reading('"${db_password}"')).commit()
    code = 0 if secret == SECRETS[0] else 2
    runs = [repo.run("validate", env={"NOMAD_VAR_db_password": secret}, code=code)]
    repo.write({"nomad-ci.toml": TABLE + f"vars.db_password = {json.dumps(secret)}"})
    runs.append(repo.run("validate", code=code))
    assert_no_mark(*runs)


@pytest.mark.parametrize("has_secrets", [True, False])
def test_a_plan_shows_an_edit_and_no_secret(repo, has_secrets):
    settings = env(
        A='"${late}"',
        B='"${db.password}"',
        C='"${base64encode(from_file)}"',
        D='"${chomp(file("locked.txt"))}"',
        E='"%{ for user in users }${user.name}%{ endfor }"',
        F='"${from_late_file}"',
        SHOWN='"${db.host}"',
    )
    values = 'db = { host = "old", password = "mArK1" }\nfrom_file = yamldecode(file("locked.yml")).a\n'
    values += 'from_late_file = file("late.txt")'
    files = {"v.tfvars": values, "locked.yml": "a: mArK2", "jobs/locked.txt": "mArK1", ".gitignore": "late.txt"}
    options = 'var_files = ["v.tfvars"]\nruntime_files = ["late.txt"]'
    templated(repo.encrypt("locked.*"), periodic("web", task=settings), options, files).commit(lock=True)
    repo.replace("v.tfvars", '"old"', '"new"').replace("v.tfvars", "mArK1", "mArK2")
    repo.replace(SPEC, ' = "${', ' = "+${').replace(SPEC, ' = "%{', ' = "+%{').commit({"locked.yml": "a: mArK1"})
    secrets = {}
    if has_secrets:
        secrets = {"NOMAD_VAR_late": "mArK1", "NOMAD_VAR_users": '[{ name = "mArK2" }]'}
        assert task_of(repo.write({"late.txt": "mArK2"}), env=secrets)["Env"]["F"] == "+mArK2"
    plan = repo.run("plan", "--offline", "--base", "HEAD~", env=secrets)
    assert "+new" in plan.out
    assert "bUFyS" not in plan.out  # in Base64
    assert_no_mark(plan, repo.run("validate", env=secrets))


def test_a_submodule_that_is_not_checked_out_does_not_decide_the_working_directory(repo, tmp_path):
    shared = Repo.create(tmp_path / "shared", repo.env)
    shared.commit({"a.txt": "1"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", shared.root, "lib")
    templated(repo, reading('"${fileexists("lib/a.txt")}"')).commit({}, lock=True)
    assert (locked(repo)["workdir"], locked(repo)["files"]) == (".", ["lib/a.txt"])
    assert "git submodule update" in repo.clone(tmp_path / "bare").run("lock", code=2).err
