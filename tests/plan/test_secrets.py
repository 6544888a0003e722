"""Marked secrets appear in no output, error, ledger entry or stored source."""

import base64
import hashlib
import json

import pytest

from nomad_ci.secrecy import looks_secret, mask_lines
from tests.helpers.jobspecs import IMPATIENT, NO_RETRIES, env, periodic, service, template

SOURCES = ("environment", "runtime", "filtered", "varfile", "live", "flag")
TOP = 'variable "a" {}\nvariable "b" {}\nvariable "api_token" {}'
READS = {
    "environment": "var.a",
    "runtime": 'file("runtime.txt")',
    "filtered": 'file("crypt.txt")',
    "varfile": "var.b",
    "flag": "var.api_token",
}
CONFIG = '[defaults]\nruntime_files = ["runtime.txt"]\nvar_files = ["crypt.hcl"]\ntimeout = "20s"'


def secret(source, age):
    return f"Zq{source}Marker{age}9"


def assert_clean(*texts):
    for marked in (secret(source, age) for source in SOURCES for age in ("old", "new")):
        encodings = (
            marked,
            marked.upper(),
            base64.b64encode(marked.encode()).decode().rstrip("="),
            hashlib.sha256(marked.encode()).hexdigest()[:16],
        )
        assert [text for text in texts for form in encodings if form in text] == []


def web(note, **parts):
    values = {
        f"{name.upper()}{at}": form.replace("@", read)
        for name, read in READS.items()
        for at, form in enumerate(("@", "base64encode(@)", "upper(@)", "sha256(@)"))
    }
    lines = "".join(f"{name}: ${{{read}}}\nencoded: ${{base64encode({read})}}\n" for name, read in READS.items())
    meta = "meta {\nnote = var.a\ncoded = base64encode(var.b)\n}"
    return service(
        "web",
        top=TOP,
        group=meta + "\n" + parts.pop("group", ""),
        task=env(**values) + template(f"<<E\nnote: {note}\n{lines}E") + parts.pop("task", ""),
        **parts,
    )


def supply(site, age):
    """Returns the arguments and environment of a run that has these secrets."""
    site.write(
        {
            "runtime.txt": secret("runtime", age),
            "crypt.txt": secret("filtered", age),
            "crypt.hcl": f'b = "{secret("varfile", age)}"\n',
        }
    )
    return ("--var", f"api_token={secret('flag', age)}"), {"NOMAD_VAR_a": secret("environment", age)}


@pytest.fixture
def vault(site):
    return site.encrypt("crypt.*").write({"nomad-ci.toml": CONFIG, ".gitignore": "runtime.txt"})


def everything_printed(site, *args, role="plan", env, code=0):
    runs = [
        site.run(*args, "--format", form, env=site.token(role) | env, code=code)
        for form in ("text", "markdown", "json")
    ]
    return [text for run in runs for text in (run.out, run.err)]


def test_old_and_new_values_never_show(vault, tmp_path):
    site = vault
    flags, values = supply(site, "old")
    base = site.commit({"web.nomad": web("one")})
    first = site.deploy(*flags, env=values)
    live = site.job("web")
    assert live["TaskGroups"][0]["Tasks"][0]["Env"]["FILTERED0"] == secret("filtered", "old")
    live["TaskGroups"][0]["Tasks"][0]["Env"]["HOTFIX"] = secret("live", "old")
    live["TaskGroups"][0]["Meta"]["hotfix"] = secret("live", "new")
    site.agent.call("POST", "jobs", {"Job": live})
    site.wait_until_stable("web")

    flags, values = supply(site, "new")
    site.commit({"web.nomad": web("two")})
    printed = [first.out, first.err]
    for command in (
        ("plan", *flags),
        ("plan", "--base", base, *flags),
        ("plan", "--offline", "--base", base),
        ("status",),
        ("validate", *flags),
    ):
        printed += everything_printed(site, *command, env=values)
    assert "+note: two" in printed[2]
    assert "+environment: (hidden)" in printed[2]
    assert "env.FILTERED1: (hidden) → (hidden)" in printed[2]

    locked = site.clone(tmp_path / "locked")
    locked.git("remote", "set-url", "origin", tmp_path / site.project)
    without_secrets = locked.ask("plan", "--base", base, env=site.token("plan"))
    assert "+note: two" in without_secrets.out
    assert "placeholders for" in without_secrets.problem("not-checked")["message"]

    printed += everything_printed(site, "deploy", *flags, role="deploy", env=values)
    stored = [site.get("job/web/submission", version=str(version)) for version in (0, 2)]
    assert all(item["Source"] for item in stored)
    assert_clean(*printed, without_secrets.out, json.dumps([site.ledger(), stored]))
    assert secret("environment", "new") in site.run("render", "web", *flags, env=values).out


@pytest.mark.parametrize(
    ("parts", "code"),
    [
        ({"task": "kill_timeout = var.a"}, 2),
        ({"task": "kill_timeout = base64encode(var.b)"}, 2),
        ({"task": 'service {\nprovider = "nomad"\nname = "${base64encode(var.a)}_"\n}'}, 1),
        ({"job": 'constraint {\nattribute = "${node.class}"\nvalue = upper(file("runtime.txt"))\n}'}, 1),
        ({"script": "echo ${var.a} ${base64encode(var.b)} >&2; exit 1", "pace": IMPATIENT, "group": NO_RETRIES}, 1),
    ],
    ids=["render", "encoded", "refused", "placement", "log"],
)
def test_errors_quote_no_secret(vault, parts, code):
    flags, values = supply(vault, "new")
    vault.commit({"web.nomad": web("one", **parts)})
    vault.replace("nomad-ci.toml", "20s", "3s" if "job" in parts else "20s").commit()
    runs = [
        vault.execute(*vault.command, name, *flags, env=vault.token("deploy") | values) for name in ("validate", "plan")
    ]
    runs.append(vault.deploy(*flags, env=values, code=code))
    assert "hidden" in runs[-1].err
    assert_clean(*(text for run in runs for text in (run.out, run.err)))


def test_names_that_look_secret_are_hidden_even_when_committed(repo):
    def job(age):
        source = periodic(
            "web",
            top=f'variables {{\ndb_password = "{secret("flag", age)}"\n}}',
            task=env(DSN_1='"x://${var.db_password}"', A=f'"{age}"') + template('file("app.yml")'),
        )
        return source.replace(
            "config {", f'config {{\nauth {{\npassword = "{secret("live", age)}"\n}}' if age == "old" else "config {"
        )

    repo.commit({"web.nomad": job("old"), "app.yml": f"api_key: {secret('runtime', 'old')}\n"})
    run = repo.write({"web.nomad": job("new"), "app.yml": f"api_key: {secret('runtime', 'new')}\n"}).run(
        "plan", "--offline"
    )
    assert_clean(run.out)
    assert "- config.auth.password: (hidden)" in run.out
    assert '~ env.A: "old" → "new"' in run.out
    assert "+api_key: (hidden)" in run.out


def test_a_public_variable_is_shown(site):
    site.commit(
        {
            "web.nomad": periodic("web", top='variable "tag" {}', task=env(TAG="var.tag")),
            "nomad-ci.toml": '[defaults]\npublic_vars = ["tag"]',
        }
    )
    site.deploy(env={"NOMAD_VAR_tag": "v1"})
    [field] = site.plan(env={"NOMAD_VAR_tag": "v2"}).jobs["web"]["fields"]
    assert (field["old"], field["new"]) == ('"v1"', '"v2"')


def test_the_binary_sees_nothing_of_our_environment_or_checkout(repo, oldest_nomad):
    repo.write(
        {
            "web.nomad": periodic("web", task=env(A='jsonencode(fileset(".", "*.txt"))')),
            "ignored.txt": "",
            "a.txt": "",
            ".gitignore": "ignored.txt",
        }
    )
    old_path = {"PATH": f"{oldest_nomad.parent}:{repo.env['PATH']}", "NOMAD_CACERT": "/nonexistent"}
    out = repo.run(
        "render",
        "web",
        env=old_path | {"VAULT_TOKEN": secret("live", "old"), "CONSUL_HTTP_TOKEN": secret("live", "new")},
    ).out
    assert_clean(out)
    assert json.loads(out)["Job"]["TaskGroups"][0]["Tasks"][0]["Env"]["A"] == '["a.txt"]'


@pytest.mark.parametrize("how", ["runtime", "computed"])
def test_a_file_outside_the_repository_never_reaches_a_plan(repo, tmp_path, how):
    outside = tmp_path / "credentials"
    outside.write_text(secret("runtime", "new"))
    repo.commit({"web.nomad": periodic("web"), "a.txt": ""})
    path = f'"{outside}"' if how == "runtime" else f'replace(cidrhost("127.0.0.0/8", 1), "127.0.0.1", "{outside}")'
    config = f'[defaults]\nruntime_files = ["{outside}"]' if how == "runtime" else '[defaults]\nextra_files = ["a.txt"]'
    run = repo.write({"web.nomad": periodic("web", task=env(A=f"file({path})")), "nomad-ci.toml": config}).run(
        "plan", "--offline"
    )
    assert "its files are compared instead" in run.out
    assert_clean(run.out)


@pytest.mark.parametrize(
    "name", ["DB_PASSWORD", "apiKey", "secret_key", "x-auth-token", "MYSQL_PWD", "Authorization", "ssh_key"]
)
def test_secret_names(name):
    assert looks_secret(name)


@pytest.mark.parametrize("name", ["PASSWORD_FILE", "token_ttl", "key", "keyboard", "passenger", "author", "public_key"])
def test_harmless_names(name):
    assert not looks_secret(name)


@pytest.mark.parametrize(
    "text",
    [
        'password = "S3CRET"',
        '{"user": "a", "token": "S3CRET"}',
        "export API_KEY=S3CRET",
        "requirepass_password S3CRET",
        "run --password S3CRET",
        "postgres://app:S3CRET@db/app",
        "<password>S3CRET</password>",
        'variable "db_password" { default = "S3CRET" }',
        "secret: |\n  S3CRET\nnext: 1",
        'variable "db_password" {\n  default = "S3CRET"\n}',
        "-----BEGIN RSA PRIVATE KEY-----\nS3CRET\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_masking(text):
    assert "S3CRET" not in "\n".join(mask_lines(text.split("\n")))


def test_references_to_secrets_stay_readable():
    lines = ["password: {{ .Data.password }}", 'token = "${NOMAD_TOKEN}"', "workers: 4"]
    assert mask_lines(lines) == lines


def test_a_label_made_from_a_secret_is_not_named_as_drift(site):
    def source(text):
        return periodic("a", top='variable "a" {}', task=template(f'"{text}"', "local/${var.a}"))

    site.ship({"a.nomad": source("one")}, env={"NOMAD_VAR_a": secret("environment", "old")})
    site.by_hand("job", "run", "-var", f"a={secret('environment', 'old')}", "-", input=source("two").encode())
    assert site.status().jobs["a"]["drift"] == 'was edited: group "g" task "t" template (hidden).data'


def test_a_secret_flag_that_outranks_a_var_file_may_not_go_missing(site):
    files = {
        "a.nomad": periodic("a", top='variable "api_token" {}', task=env(A="var.api_token")),
        "v.hcl": 'api_token = "x"',
    }
    site.ship(files | {"nomad-ci.toml": '[defaults]\nvar_files = ["v.hcl"]'}, "--var", "api_token=real")
    assert site.deploy(code=2).results == {"a": "failed"}
