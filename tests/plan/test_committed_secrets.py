"""Secrets that only their name or their form gives away, wherever they flow."""

import base64
import json

import pytest

from nomad_ci.secrecy.scrubber import Scrubber
from tests.helpers.jobspecs import env, periodic, service, template

URL = "postgres://app:Zq8/marked@db/app"


def assert_clean(text, *secrets):
    assert "Zq8" not in text
    assert not [secret for secret in secrets if base64.b64encode(secret.encode()).decode()[:8] in text]


@pytest.mark.parametrize(
    ("top", "expression", "files"),
    [
        ('locals {\ndb_password = "@"\n}', "local.db_password", {}),
        ('locals {\ndb = { user = "app", password = "@" }\n}', 'local.db["password"]', {}),
        ('locals {\napi_tokens = ["@", "x"]\n}', 'join(",", local.api_tokens)', {}),
        ('variable "db" {\ndefault = { password = "@" }\n}', 'lookup(var.db, "password", "")', {}),
        ('locals {\nall = [{ token = "@" }]\n}', "[for one in local.all : one.token][0]", {}),
        ("", 'file("db_password")', {"db_password": "@"}),
        ("", 'yamldecode(file("db.yml")).password', {"db.yml": 'password: "@"'}),
    ],
)
def test_a_secret_name_hides_its_value_in_any_form(repo, top, expression, files):
    def version(value, workers):
        uses = env(A=expression, B=f"base64encode({expression})") + template(f'"n={workers}\\nx=${{{expression}}}\\n"')
        source = periodic("web", top=top.replace("@", value), task=uses)
        return {"web.nomad": source} | {name: text.replace("@", value) for name, text in files.items()}

    repo.commit(version("Zq8old", 1))
    run = repo.write(version("Zq8new", 2)).ask("plan", "--offline")
    assert_clean(run.out, "Zq8old", "Zq8new")
    assert [field["name"] for field in run.jobs["web"]["fields"]] == ["env.A", "env.B"]
    assert "+n=2" in run.jobs["web"]["diffs"][0]["lines"]
    assert [line[:3] for line in run.jobs["web"]["diffs"][0]["lines"] if "(hidden)" in line] == ["-x=", "+x="]


@pytest.mark.parametrize(
    ("value", "expression"),
    [
        ('{ password = "Zq8@" }', "base64encode(jsonencode(local.db))"),
        ('"postgres://app:Zq8long@@db/app"', "urlencode(local.db)"),
        ("{ password = 8123456@ }", "local.db.password"),
    ],
)
def test_an_encoded_or_numeric_password_is_hidden(repo, value, expression):
    def version(digit):
        top = f"locals {{\ndb = {value.replace('@', digit, 1)}\n}}"
        return {"web.nomad": periodic("web", top=top, task=env(X=expression) + template(expression))}

    repo.commit(version("1"))
    planned = repo.write(version("2")).ask("plan", "--offline").jobs["web"]
    assert [(field["old"].strip('"'), field["new"].strip('"')) for field in planned["fields"]] == [("(hidden)",) * 2]
    assert planned["diffs"][0]["lines"][1:] == ["-(hidden)", "+(hidden)"]


def test_the_live_job_gives_away_no_secret_as_an_image_or_a_key(site):
    source = periodic("web", top='variable "stage" {}\nvariable "key" {}', task='env = { (var.key) = "admin" }')
    site.commit({"web.nomad": source.replace("config {", 'config {\nimage = var.stage == "prod" ? var.key : "app"')})
    site.deploy(env={"NOMAD_VAR_stage": "prod", "NOMAD_VAR_key": "Zq8old"})
    live = site.job("web")
    live["TaskGroups"][0]["Tasks"][0]["Env"]["Zq8old"] = "edited"
    site.agent.call("POST", "jobs", {"Job": live})
    rotated = {"NOMAD_VAR_stage": "prod", "NOMAD_VAR_key": "Zq8new"}
    runs = [site.status("web"), site.plan(env=rotated), site.deploy(env=rotated)]
    assert all("env.(hidden)" in run.problem("drift")["message"] for run in runs)
    assert_clean("".join(run.out for run in runs))


def test_a_secret_local_in_a_json_jobspec(repo):
    def version(value):
        task = {"driver": "raw_exec", "config": {"command": "${local.db_password}"}}
        return json.dumps({"locals": {"db_password": value}, "job": {"web": {"group": {"g": {"task": {"t": task}}}}}})

    repo.commit({"web.nomad.json": version("Zq8old")})
    [field] = repo.write({"web.nomad.json": version("Zq8new")}).ask("plan", "--offline").jobs["web"]["fields"]
    assert (field["name"], field["old"], field["new"]) == ("config.command", "(hidden)", "(hidden)")


def test_names_that_a_secret_gives_are_hidden(repo):
    def version(extra):
        values = 'env = { for name in split(",", var.names) : name => "' + extra + '" }\n'
        return periodic("web", top='variable "names" {}', task=values + template(f'"{extra}"', "local/${var.names}"))

    repo.commit({"web.nomad": version("1")})
    run = repo.write({"web.nomad": version("2")}).ask("plan", "--offline", env={"NOMAD_VAR_names": "Zq8a,Zq8b"})
    assert_clean(run.out)
    assert [field["name"] for field in run.jobs["web"]["fields"]] == ["env.(hidden)"] * 2


def test_a_var_with_a_password_in_it_is_stored_nowhere(site):
    site.commit({"web.nomad": periodic("web", top='variable "database_url" {}', task=env(DB="var.database_url"))})
    runs = [site.plan("--var", f"database_url={URL}"), site.deploy("--var", f"database_url={URL}")]
    assert site.job("web")["TaskGroups"][0]["Tasks"][0]["Env"] == {"DB": URL}
    runs += [site.status(), site.operate("history")]
    stored = [site.ledger(), site.get("job/web/submission", version="0")]
    assert_clean(json.dumps([stored, *(run.out + run.err for run in runs)]))


@pytest.mark.parametrize("given_as", ["flag", "environment"])
def test_a_password_that_the_first_release_stored_is_kept_once_until_it_is_given_again(
    site, old_code, previous_code, given_as
):
    def version(number):
        values = env(DB="base64encode(var.database_url)", N=number)
        return {"web.nomad": periodic("web", top='variable "database_url" {}', task=values)}

    def copies():
        paths = [item["Path"] for item in site.get("vars", prefix="nomad-ci/", namespace="default")]
        ours = [path for path in paths if site.namespace in path]
        return json.dumps([site.get(f"var/{path}", namespace="default") for path in ours]).count(URL)

    site.commit(version(1))
    site.deploy("--var", f"database_url={URL}", env=old_code)
    if given_as == "flag":  # 0.2.0 copied it into the entry's records, the history and a rollback's hold
        site.ship(version(0), env=previous_code)
        site.operate("rollback", "web", env=previous_code)
        assert copies() > 3
    site.deploy()
    assert copies() == 1
    site.commit(version(2))
    runs = [site.plan(), site.deploy(), site.status(), site.operate("history")]
    assert base64.b64decode(site.job("web")["TaskGroups"][0]["Tasks"][0]["Env"]["DB"]).decode() == URL
    assert_clean("".join(run.out for run in runs), URL)
    assert copies() == 1
    if given_as == "flag":
        again = site.deploy("--var", f"database_url={URL}")
    else:
        again = site.deploy(env={"NOMAD_VAR_database_url": URL})
    assert (again.results, copies()) == ({"web": "unchanged"}, 0)


def test_no_piece_of_a_secret_is_in_a_placement_message(site):
    constraint = 'constraint {\nattribute = "${node.class}"\nvalue = lower(var.a)\n}'
    site.commit({"web.nomad": service("web", top='variable "a" {}', job=constraint)})
    run = site.plan(env={"NOMAD_VAR_a": "Zq8-Marked-xy-7-web"})
    assert run.problem("placement")["message"].endswith("`${node.class} = (hidden)` rules out 1 node")
    assert "zq8" not in run.out.lower()


@pytest.mark.parametrize(
    "quoted", ["Zq8-long1secret-ab", "ZQ8-LONG1SECRET-AB", "Zq8-long1secret", "long1secret_ab", "Zq8"]
)
def test_short_pieces_of_a_secret_are_scrubbed(quoted):
    scrub = Scrubber(["Zq8-long1secret-ab"], [], ["job web"])
    assert scrub(f"no node has {quoted}, for web") == "no node has (hidden), for web"


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("dsn?pw%3Dhunter2xyz&a=1", "dsn?(hidden)&a=1"),
        (r"line\nhunter2xyz", "(hidden)"),
        ("cut off: nter2xyz", "cut off: (hidden)"),
        ("Basic dXNlcjpodW50ZXIyeHl6", "Basic (hidden)"),
        ("0x68756e7465723278797a", "0x(hidden)"),
        ("p%40ss%20w0rd", "(hidden)"),
        ("web: connection refused on port 8080", "web: connection refused on port 8080"),
    ],
)
def test_what_only_the_live_job_holds_is_scrubbed_in_any_form(said, shown):
    scrub = Scrubber([], ["hunter2xyz", "p@ss w0rd", "port 8080"], ["job web, port 8080"])
    assert scrub(said) == shown
