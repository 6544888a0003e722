"""No error, warning, lock or config quotes an evaluated value that may be secret, and public ones are still told."""

import base64

import pytest

from tests.helpers.jobspecs import reading

MARK = "mArK1x9"
KEY = f"-----BEGIN PRIVATE KEY-----\n{MARK}\n-----END PRIVATE KEY-----\n"
FORMS = (MARK.lower(), base64.b64encode(MARK.encode()).decode()[:8].lower(), "83749201")
SOURCES = {
    "secrets/tls.key": KEY,
    "secrets/part": f"${{{MARK}}}",
    "app.yml": f"name: shop\npassword: {MARK}\n",
    "conf/a.yml": "a",
    "values.tfvars": f"""
key      = file("secrets/tls.key")
password = "{MARK}"
db       = {{ host = "db", password = "{MARK}" }}
url      = "postgres://app:{MARK}@db/app"
user_pin = 83749201
stage    = "prod"
""",
}
TOP = f'variable "db_password" {{ default = "{MARK}" }}\nlocals {{\ndb = {{ token = "{MARK}" }}\n}}'
IN_TEMPLATES = [
    "file(key)",
    "file(base64encode(password))",
    'file("/${upper(db.password)}")',
    'file(yamldecode(file("app.yml")).password)',
    "templatefile(url, {})",
    "lookup({ a = 1 }, password)",
    "[1][user_pin]",
    'join(",", fileset(".", password))',
    'join(",", fileset(".", "[z-a]${password}"))',
    'file("conf/${password}${late}")',
    'templatefile("secrets/part", {})',
    'templatestring("$${${password}}", {})',
]
IN_JOBSPECS = ["file(var.db_password)", "file({ a = 1 }[local.db.token])", 'file(file("secrets/tls.key"))']


def with_jobs(repo, templates, jobspecs=(), options=""):
    """Each job's expression is on the same line."""
    files = {f"t{at}.tftpl": reading(text, name=f"t{at}") for at, text in enumerate(templates)}
    files |= {f"j{at}.nomad": reading(text, name=f"j{at}", top=TOP) for at, text in enumerate(jobspecs)}
    config = f'[jobs."*.tftpl"]\ntemplate = "terraform"\nvar_files = ["values.tfvars"]\n{options}'
    repo.write(SOURCES | files | {"nomad-ci.toml": config})
    return set(files)


def assert_no_secret(*texts):
    assert [form for form in FORMS if form in "".join(texts).lower()] == []


def messages(run):
    return {problem["path"]: problem["message"] for problem in run.json["problems"]}


def test_no_command_quotes_a_committed_secret(repo):
    repo.commit()
    filled_in = ['file("${password}")', "file(local.${password})", "1 ${password}"]
    paths = with_jobs(repo, [*(f'"${{{text}}}"' for text in IN_TEMPLATES), *filled_in], IN_JOBSPECS)
    repo.git("add", "-A")
    runs = [repo.run("lock", "--hook", code=2), repo.ask("lock", code=2)]
    placed = {problem["path"] for problem in runs[1].json["problems"] if problem["line"]}
    assert placed == paths
    assert messages(runs[1])["t0.tftpl"].startswith("the job reads a file that does not exist")
    repo.commit()
    runs.append(repo.run("validate", code=2))
    runs.append(repo.run("plan", "--offline", "--base", "HEAD~", "--format", "markdown", code=2))
    assert "t0.tftpl" in runs[-1].out
    assert_no_secret(*(run.out + run.err for run in runs))


def test_a_mistake_in_public_parts_is_told_beside_secrets(repo):
    told = {
        '"${password}${file("conf/${stage}.yml")}"': "`conf/prod.yml`",
        '"%{ if password != "" }${file("${db.host}.yml")}%{ endif }"': "`db.yml`",
        '"${split("\\n", key)[1]}${file("${yamldecode(file("app.yml")).name}.txt")}"': "`shop.txt`",
        '"${lookup({ a = password }, stage)}"': "no key `prod`",
        '"${jsondecode(key)}"': "not valid JSON",
        '"${sensitive(stage)}"': "`sensitive`",
    }
    with_jobs(repo, told)
    said = messages(repo.ask("lock", code=2))
    assert [words for at, words in enumerate(told.values()) if words not in said[f"t{at}.tftpl"]] == []


def test_a_run_time_or_encrypted_secret_is_not_quoted(repo):
    late = ['"${lookup({ a = 1 }, late)}"', '"${lookup({ a = 1 }, file("locked.txt"))}"']
    late.append('"${lookup({ a = 1 }, file("late.txt"))}"')
    paths = with_jobs(repo.encrypt("locked.*"), late, options='runtime_files = ["late.txt"]')
    repo.commit({"locked.txt": MARK, "late.txt": MARK, ".gitignore": "late.txt"}, lock=True)
    run = repo.ask("validate", env={"NOMAD_VAR_late": MARK}, code=2)
    assert set(messages(run)) == paths
    assert_no_secret(run.out, run.err)


@pytest.mark.parametrize("value", [MARK, f'"a"{MARK}"', f'lower("A") == {MARK}'])
def test_a_secret_that_is_badly_quoted_is_not_shown(repo, value):
    with_jobs(repo, ['"${db_password}"'])
    run = repo.write({"values.tfvars": f"\ndb_password = {value}"}).ask("lock", code=2)
    assert [(problem["path"], problem["line"]) for problem in run.json["problems"]] == [("values.tfvars", 2)]
    assert_no_secret(run.out, run.err)


def test_neither_the_lock_nor_the_config_gets_a_secret(repo):
    repo.write(SOURCES | {"web.nomad": reading('file(file("secrets/tls.key"))')})
    repo.write({"named.nomad": reading('"a"', name="named").replace("{", '{\nid = file("secrets/tls.key")', 1)})
    run = repo.ask("init", "--source", "acme/nomad-ci@v1")
    assert set(messages(run)) == {"web.nomad", "named.nomad"}
    assert_no_secret(run.out, repo.read("nomad-ci.toml"), repo.read("nomad-ci.lock"))
