import json
import os

import pytest

from nomad_ci.core.cache import Cache
from nomad_ci.nomad.binary import Binary
from tests.helpers.jobspecs import batch, env, jobspec, service

BRIDGE = 'network {\nmode = "bridge"\nport "http" {}\n}\n'
SECOND_TASK = 'task "u" {\ndriver = "raw_exec"\n}\n'
INGRESS = 'gateway {\ningress {\nlistener {\nport = 80\nprotocol = "tcp"\nservice {\nname = "a"\n}\n}\n}\n}'
TERMINATING = 'gateway {\nterminating {\nservice {\nname = "a"\n}\n}\n}'
SIDECAR = "sidecar_service {}"


def connect(body, more="", port='port = "http"', name="s"):
    return f'service {{\nname = "{name}"\n{port}\nconnect {{\n{body}\n}}\n{more}\n}}\n'


def check(kind, more=""):
    return f'check {{\ntype = "{kind}"\ninterval = "10s"\ntimeout = "2s"\n{more}\n}}\n'


def script_in(task):
    return check("script", f'command = "/bin/true"\ntask = "{task}"')


def taskless(group):
    return f'job "web" {{\ngroup "g" {{\n{group}\n}}\n}}\n'


def meshed(*args, **options):
    return jobspec("web", group=BRIDGE + connect(*args, **options))


CONNECT_JOBS = {
    "native": (meshed("native = true"), True),
    "native, two tasks": (jobspec("web", group=BRIDGE + connect("native = true") + SECOND_TASK), False),
    "native, no network": (jobspec("web", group=connect("native = true", port='port = "80"')), False),
    "ingress": (taskless(BRIDGE + connect(INGRESS)), True),
    "ingress, no network": (taskless(connect(INGRESS, port="")), False),
    "ingress, small disk": (taskless(BRIDGE + "ephemeral_disk {\nsize = 20\n}\n" + connect(INGRESS)), True),
    "ingress, bad task": (
        taskless(BRIDGE + connect(INGRESS + "\nsidecar_task {\nresources {\nmemory = 2\n}\n}")),
        False,
    ),
    "terminating": (taskless(BRIDGE + connect(TERMINATING, check("tcp"), port="")), True),
    "mesh": (taskless(BRIDGE + connect("gateway {\nmesh {}\n}")), True),
    "check in the sidecar": (meshed(SIDECAR, script_in("connect-proxy-s")), True),
    "check in a renamed sidecar": (meshed(SIDECAR + '\nsidecar_task {\nname = "e"\n}', script_in("e")), True),
    "interpolated name": (meshed(SIDECAR, script_in("connect-proxy-web"), name="${NOMAD_JOB_NAME}"), True),
    "check in no task": (meshed(SIDECAR, script_in("nope")), False),
    "exposed check": (meshed(SIDECAR, check("http", 'path = "/"\nexpose = true'), port='port = "80"'), True),
    "the sidecar's port": (
        jobspec("web", group=BRIDGE + connect(SIDECAR), task='service {\nname = "m"\nport = "connect-proxy-s"\n}'),
        True,
    ),
}


@pytest.mark.parametrize("name", CONNECT_JOBS)
def test_validate_agrees_with_a_server(any_site, name):
    source, is_valid = CONNECT_JOBS[name]
    any_site.write({"web.nomad": source})
    by_server = any_site.execute("nomad", "job", "validate", "web.nomad", env=any_site.token("deploy"))
    is_valid_to_server = by_server.code == 0 and "not validated" not in by_server.out
    run = any_site.ask("validate", code=0 if is_valid else 2)
    assert (is_valid_to_server, not run.codes) == (is_valid, is_valid)


@pytest.mark.parametrize("group", ["api", "service", "two words"])
def test_complaints_name_their_own_group(repo, group):
    fine = f'group "{group}-old" {{\n{SECOND_TASK}}}'
    wrong = 'network {\nport "a" {\nto = 70000\n}\n}\nservice {\nname = "a_b"\n}\nscaling {\nmin = 2\nmax = 1\n}'
    source = batch("web", job=f'periodic {{\ncron = "x"\n}}\n{fine}', group=wrong, memory=2).replace(
        '"g"', f'"{group}"'
    )
    run = repo.write({"web.nomad": source}).ask("validate", code=2)
    problems = [problem for problem in run.json["problems"] if problem["code"] != "driver-config"]
    [of_job] = [problem for problem in problems if "cron" in problem["message"]]
    [of_task] = [problem for problem in problems if "MemoryMB" in problem["message"]]
    assert not of_job["message"].startswith("web: group")
    assert of_task["message"].startswith(f'web: group "{group}" task "t": ')
    of_group = [problem for problem in problems if problem not in (of_job, of_task)]
    assert len(of_group) >= 3
    for problem in of_group:
        assert problem["message"].startswith(f'web: group "{group}": ')
        assert problem["line"] >= source[: source.index(f'group "{group}"')].count("\n") + 1


def test_validate_says_what_only_a_plan_can_check(repo):
    repo.write({"web.nomad": service("web"), "nomad-ci.toml": "[envs.prod]\n[envs.test]"})
    valid, rest = repo.ask("validate", "--env", "prod").json["notes"]
    assert valid == "1 job valid."
    assert "`nomad-ci plan --env prod`" in rest
    assert "placement" in rest


UNSET = 'variable "a" {}\nvariable "b" {}\nvariable "c" {}\n'


def scheduled(settings, top=UNSET, **parts):
    return batch("web", top=top, job=f"periodic {{\n{settings}\n}}", **parts)


@pytest.mark.parametrize(
    "source",
    [
        scheduled("cron = var.a"),
        scheduled('crons = [var.a, "@daily"]\ntime_zone = var.b', task="kill_timeout = var.c"),
        scheduled('cron = "${var.a} ${var.b} * * *"', task='kill_timeout = "${var.c}s"'),
        scheduled("crons = var.a", 'variable "a" {\ntype = list(string)\n}'),
        scheduled(
            "cron = var.a.at\ntime_zone = var.a.zone", 'variable "a" {\ntype = object({at=string,zone=string})\n}'
        ),
        scheduled('cron = var.a["at"]', 'variable "a" {\ntype = map(string)\n}'),
        scheduled("cron = local.s.at", UNSET + 'locals {\ns = { at = var.b == "" ? "@daily" : var.a }\n}'),
        jobspec(
            "web",
            top=UNSET,
            group="update {\nmin_healthy_time = var.a\nhealthy_deadline = var.b\nprogress_deadline = var.c\n}",
        ),
        service("web", top=UNSET, group="count = var.a\nrestart {\nmode = var.b\ninterval = var.c\n}"),
        service("web", top=UNSET, job='type = var.a\nspread {\nattribute = "${node.class}"\nweight = var.b\n}'),
        service("web", top=UNSET, task=env(A="base64decode(var.a)", B="cidrhost(var.b, 5)")),
        json.dumps(
            {
                "variable": {"a": {}},
                "job": {
                    "web": {
                        "type": "batch",
                        "periodic": {"cron": "${var.a}"},
                        "group": {"g": {"task": {"t": {"driver": "raw_exec", "config": {"command": "true"}}}}},
                    }
                },
            }
        ),
    ],
    ids=range(12),
)
def test_placeholders_fit_formatted_values(repo, source):
    run = repo.write({"web.nomad": source}).ask("validate")
    assert (run.codes, run.json["notes"][0]) == ([], "1 job valid.")


def test_a_fault_beside_a_formatted_value_is_found(repo):
    repo.write({"web.nomad": scheduled("cron = var.a", task="kill_timeout = var.b", memory=2)})
    [problem] = repo.ask("validate").json["problems"]
    assert "MemoryMB" in problem["message"]


def test_a_job_in_only_some_environments_is_looked_at_there(site):
    config = '[envs.prod]\n[envs.test]\n[jobs."web.nomad"]\nenvs = ["test"]\n[jobs."db.nomad"]\nenvs = ["prod"]'
    site.commit({"web.nomad": service("web"), "db.nomad": service("db"), "nomad-ci.toml": config})
    for command in ("plan", "status", "validate"):
        for names, expected in ((["web"], {"web": "test"}), (["web.nomad", "db"], {"web": "test", "db": "prod"})):
            run = site.ask(command, *names, env=site.token("plan"))
            assert {name: job["env"] for name, job in run.jobs.items()} == expected
    assert "in `prod`" in site.plan("web", "--env", "prod", code=2).problem("usage")["message"]
    assert "`nope`" in site.plan("web", "nope", code=2).problem("usage")["message"]


def test_the_binarys_version_is_remembered_only_where_it_cannot_change_unseen(
    nomad, oldest_nomad, tmp_path, monkeypatch
):
    def version_on(folder):
        monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{path}")
        return Binary(cache).version

    cache, path, shim = Cache(str(tmp_path)), os.environ["PATH"], tmp_path / "nomad"
    newest, oldest, again = (version_on(binary.parent) for binary in (nomad, oldest_nomad, nomad))
    assert (oldest, again) == ("1.6.3", newest)
    assert newest != oldest
    shim.write_text(f'#!/bin/sh\nexec {tmp_path}/chosen "$@"\n')
    shim.chmod(0o755)
    for binary in (nomad, oldest_nomad):
        (tmp_path / "chosen").unlink(missing_ok=True)
        (tmp_path / "chosen").symlink_to(binary)
        assert version_on(tmp_path) == version_on(binary.parent)
