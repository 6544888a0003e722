"""A plan names all that the deploy will change, and nothing else."""

import os
import random
import re

import pytest

from support.agent import eventually
from tests.helpers.jobspecs import IMPATIENT, NO_RETRIES, batch, env, periodic, service, template
from tests.helpers.repository import PROJECT

STAGE = {"NOMAD_VAR_stage": "prod"}
SCALING = "scaling {\nmin = 0\nmax = 5\n}"


def changes(job):
    return {field["name"]: (field["old"], field["new"]) for field in job["fields"]}


def idle(name="web", **parts):
    """A service with no allocations, which deploys at once."""
    return service(name, group="count = 0\n" + parts.pop("group", ""), **parts)


def with_image(image, **parts):
    """Nomad checks a driver's settings only on a client, and nothing is placed."""
    return idle(**parts).replace("config {", f'config {{\nimage = "{image}"')


def conditional(chosen, unused, other="1"):
    values = env(DB=f'var.stage == "prod" ? "{chosen}" : "{unused}"', OTHER=other)
    return periodic("web", top='variable "stage" {}', task=values)


def test_a_secret_that_picks_a_branch(site):
    base = site.commit({"web.nomad": conditional("db-1", "localhost")})
    site.deploy(env=STAGE)
    site.write({"web.nomad": conditional("db-2", "localhost", other="2")})
    for flags in ((), ("--offline", "--base", base)):
        expected = {"env.DB": ("(hidden)", "(hidden)"), "env.OTHER": ('"1"', '"2"')}
        assert changes(site.plan(*flags, env=STAGE).jobs["web"]) == expected

    site.write({"web.nomad": conditional("db-1", "elsewhere", other="2")})
    assert changes(site.plan(env=STAGE).jobs["web"]) == {"env.OTHER": ('"1"', '"2"')}
    without = site.plan()
    assert changes(without.jobs["web"]) == {"env.OTHER": ('"1"', '"2"')}
    assert "cannot tell what `env.DB` will be" in without.out
    assert [diff["title"] for diff in without.jobs["web"]["diffs"]] == ["web.nomad"]

    site.write({"web.nomad": conditional("db-1", "localhost")})
    rotated = site.plan(env={"NOMAD_VAR_stage": "dev"})
    assert changes(rotated.jobs["web"]) == {"env.DB": ("(hidden)", '"localhost"')}


TOP = 'variable "stage" {}\nvariable "key" {}\nlocals {\nis_prod = var.stage == "prod"\n}'
TEXTS = ('"a"', '"b"', "var.key", '"k=${var.key}"', "base64encode(var.key)", 'length(split("-", var.key))')
SETTINGS = {
    **{f"env.{name}": TEXTS for name in "ABC"},
    **{f"meta.{name}": TEXTS for name in "MN"},
    "kill_timeout": ('"5s"', '"7s"', '"9s"'),
    "resources.cpu": ("100", "20", "30"),
    "priority": ("50", "60", "70"),
    "data": ('"x\\ny\\n"', '"x\\nz\\n"', '"x\\n${var.key}\\n"'),
    "block": ("[]", '["one"]', '["one", "two"]'),
}


def random_setting(chance, name):
    first, second = chance.choice(SETTINGS[name]), chance.choice(SETTINGS[name])
    choices = [first, f"local.is_prod ? {first} : {second}", f"{{ prod = {first}, dev = {second} }}[var.stage]"]
    if chance.random() < 0.9:  # otherwise no placeholder renders at all
        choices[2] = f"lookup({{ prod = {first} }}, var.stage, {second})"
    return chance.choice(choices if name in ("data", "block") else [*choices, None])


def job_with(settings):
    def assigned(prefix):
        chosen = {name.removeprefix(prefix): value for name, value in settings.items() if name.startswith(prefix)}
        return "".join(f"{name} = {value}\n" for name, value in chosen.items() if value)

    extra = template('"x"', "local/${template.value}").replace("template {", "content {")
    task = f"env {{\n{assigned('env.')}}}\nmeta {{\n{assigned('meta.')}}}\n{template(settings['data'])}"
    task += f'dynamic "template" {{\nfor_each = {settings["block"]}\n{extra}}}\n'
    task += f"kill_timeout = {settings['kill_timeout']}" if settings["kill_timeout"] else ""
    job = f"priority = {settings['priority']}" if settings["priority"] else ""
    source = periodic("web", top=TOP, job=job, task=task)
    return source.replace("memory = 10", f"memory = 10\n{assigned('resources.')}")


def stored_settings(job):
    """Read straight from Nomad's JSON, with none of the product's code."""
    task = job["TaskGroups"][0]["Tasks"][0]
    found = {
        "priority": job["Priority"],
        "kill_timeout": task["KillTimeout"],
        "resources.cpu": task["Resources"]["CPU"],
    }
    found |= {f"{kind.lower()}.{name}": text for kind in ("Env", "Meta") for name, text in (task[kind] or {}).items()}
    return found | {f'template "{item["DestPath"]}".data': item["EmbeddedTmpl"] for item in task["Templates"]}


def without_destination(name):
    return re.sub(r'"local/(one|two)"|\(hidden\)', "", name)


def named(planned):
    titles = [diff["title"] for diff in planned["diffs"] if diff["title"] != "web.nomad"]
    names = [field["name"] for field in planned["fields"]]
    return sorted(names + [title.removeprefix('group "g" task "t" ') for title in titles])


@pytest.mark.parametrize("seed", range(int(os.environ.get("PLAN_SEEDS", 2))))
def test_the_fields_that_a_plan_names_are_those_that_differ_after_the_deploy(site, seed):
    chance = random.Random(seed)
    settings = {name: random_setting(chance, name) for name in SETTINGS}
    secrets = {"NOMAD_VAR_stage": "prod", "NOMAD_VAR_key": "Zq8marked-0"}
    site.ship({"web.nomad": job_with(settings)}, env=secrets)
    for step in range(1, 11):
        settings |= {name: random_setting(chance, name) for name in chance.sample(sorted(SETTINGS), 3)}
        if chance.random() < 0.25:
            secrets["NOMAD_VAR_key"] = f"Zq8marked{'-x' * step}"
        if chance.random() < 0.25:
            secrets["NOMAD_VAR_stage"] = chance.choice(["prod", "dev"])
        if chance.random() < 0.2:
            live = site.job("web")
            live["TaskGroups"][0]["Tasks"][0]["Env"] = {"A": "Zq8marked-by-hand"}
            site.agent.call("POST", "jobs", {"Job": live})
        site.commit({"web.nomad": job_with(settings)})
        before, plan = stored_settings(site.job("web")), site.plan(env=secrets)
        site.deploy(env=secrets)
        after = stored_settings(site.job("web"))
        differing = sorted(name for name in before | after if before.get(name) != after.get(name))
        names = named(plan.jobs.get("web", {"fields": [], "diffs": []}))
        # A destination that only the secret's branch has is hidden, so the dynamic blocks go by their number.
        assert sorted(map(without_destination, names)) == sorted(map(without_destination, differing)), step
        assert "Zq8" not in plan.out + plan.err


def test_defaults_that_nobody_wrote_are_left_out(site):
    site.ship({"web.nomad": periodic("web", task=template('"a"'))})
    spelt_out = 'kill_timeout = "5s"\nvault {}\n' + template('"a"\nperms = "0600"') + template('"b"', "local/b")
    planned = site.write({"web.nomad": periodic("web", task=spelt_out)}).plan("--offline").jobs["web"]
    assert changes(planned) == {
        'template "local/config".perms': ('"0644" (default)', '"0600"'),
        "vault": (None, "{}"),
    }
    assert [diff["lines"] for diff in planned["diffs"]] == [["@@ line 1 @@", "+b"]]


def test_a_first_plan_names_what_only_the_live_job_has(site):
    site.run_by_hand(periodic("web", job="priority = 70", task=env(A=1) + template('"old"', "local/gone")))
    site.commit({"web.nomad": periodic("web", task=env(A=2))})
    planned = site.plan().jobs["web"]
    assert changes(planned) == {"env.A": ("(hidden)", '"2"'), "priority": ("70", "50 (default)")}
    assert [diff["title"] for diff in planned["diffs"]] == ['group "g" task "t" template "local/gone".data']


def test_a_change_that_still_waits_to_deploy_is_in_the_jobs_diff(site):
    site.ship({"web.nomad": periodic("web")})
    base = site.commit({"web.nomad": periodic("web", task=env(A=1))})
    site.commit({"web.nomad": periodic("web", task=env(A=1, B=2))})
    assert list(changes(site.plan("--base", base).jobs["web"])) == ["env.A", "env.B"]


def test_random_values_are_named_when_the_job_is_sent_again(site):
    site.ship({"web.nomad": periodic("web", task=env(ID="uuidv4()"))})
    site.write({"web.nomad": periodic("web", job="priority = 60", task=env(ID="uuidv4()"))})
    assert changes(site.plan().jobs["web"])["env.ID"] == ("(random)", "(random)")


def test_an_edit_to_a_kept_size_says_how_to_apply_it(site):
    config = '[jobs."big.nomad"]\npreserve_resources = true'
    base = site.commit({"web.nomad": idle(group=SCALING), "big.nomad": idle("big"), "nomad-ci.toml": config})
    site.deploy()
    site.commit({"web.nomad": service("web", group=f"count = 3\n{SCALING}"), "big.nomad": idle("big", memory=20)})
    for run in (site.plan("--offline", "--base", base), site.plan()):
        assert [changes(job) for job in run.jobs.values()] == [{}, {}]
        assert "keeps its live count" in run.jobs["web"]["effect"]["summary"]
        assert "`preserve_resources` keeps the live ones" in run.jobs["big"]["effect"]["summary"]
    site.deploy()
    assert site.job("web")["TaskGroups"][0]["Count"] == 0
    [hint] = [problem["hint"] for problem in run.json["problems"] if "count" in problem["message"]]
    _, job, scale, *arguments = hint.split("`")[1].split()
    site.by_hand(job, scale, "-detach", *arguments)
    assert site.job("web")["TaskGroups"][0]["Count"] == 3


@pytest.mark.parametrize("edit", ["default", "vars"])
def test_a_stored_var_that_overrides_an_edit_is_named(site, edit):
    source = periodic("web", top='variable "tag" {\ndefault = "1.0"\n}', task=env(TAG="var.tag"))
    site.ship({"web.nomad": source, "nomad-ci.toml": ""}, "--var", "web:tag=2.1")
    files = {"web.nomad": source.replace("1.0", "3.0")}
    site.commit(files if edit == "default" else {"nomad-ci.toml": '[defaults]\nvars = { tag = "3.0" }'})
    run = site.plan("--base", "HEAD~")
    assert run.effects == {"web": "nothing"}
    assert "`--var tag=2.1` overrides it" in run.jobs["web"]["effect"]["summary"]
    site.operate(*run.problem("no-effect")["hint"].split("`")[1].split()[1:])
    assert site.job("web")["TaskGroups"][0]["Tasks"][0]["Env"] == {"TAG": "3.0"}


def test_adoption_says_what_it_adopts_what_differs_and_what_the_next_edit_overwrites(site):
    reads = {"task": template('file("web.yml")')}
    site.run_by_hand(with_image("app:9.9", task=template('"a: 1\\n"')))
    site.run_by_hand(periodic("same"))
    files = {"web.nomad": with_image("app:1.0", **reads), "web.yml": "a: 1\n", "same.nomad": periodic("same")}
    base = site.commit(files | {"down.nomad": idle("down"), "setup.nomad": batch("setup")})
    site.commit({"nomad-ci.toml": ""}, lock=True)
    run = site.plan("--base", base)
    assert run.jobs == {}
    assert "adopts 4 jobs" in run.json["notes"][0]
    assert '`group "g" task "t" config.image` (live: `"app:9.9"`)' in run.problem("drift")["message"]
    assert run.problem("not-running")["message"].endswith(": down")
    assert "`setup` is adopted as done" in run.problem("one-shot")["message"]
    assert "adopts 4 jobs" in site.plan("--offline", "--base", base).json["notes"][0]
    assert set(site.deploy("--base", base).results.values()) == {"adopted"}

    site.commit({"web.yml": "a: 2\n"})
    run = site.plan()
    assert changes(run.jobs["web"]) == {"config.image": ('"app:9.9"', '"app:1.0"')}
    assert "image `app:9.9` → `app:1.0`" in site.run("plan", "--format", "markdown", env=site.token("plan")).out
    assert "app:9.9" in run.problem("drift")["message"]
    assert "app:9.9" in site.deploy().problem("drift")["message"]


def test_a_live_edit_that_git_now_has_too_is_not_called_overwritten(site):
    site.ship({"web.nomad": periodic("web")})
    site.run_by_hand(periodic("web", task=env(HOTFIX=1)))
    site.commit({"web.nomad": periodic("web", task=env(HOTFIX=1, B=2))}, lock=True)
    run = site.plan()
    assert (run.codes, list(changes(run.jobs["web"])), site.deploy().codes) == ([], ["env.B"], [])


def test_after_a_failure_the_receipt_says_what_serves_and_the_plan_starts_from_that(site):
    def jobs(script, **values):
        parts = {"script": script, "pace": IMPATIENT, "group": NO_RETRIES, "task": env(**values)}
        return {"web.nomad": service("web", update="auto_revert = true\ncanary = 1", **parts)}

    good = site.commit(jobs("exec sleep 3600", A=1))
    site.deploy()
    site.commit(jobs("exit 1", A=2) | {"new.nomad": service("new", script="exit 1", pace=IMPATIENT, group=NO_RETRIES)})
    failed = site.deploy(code=1).jobs
    assert failed["web"]["detail"].startswith(f"serving {good[:7]}, ")
    assert failed["new"]["detail"] == "nothing is serving"
    eventually(lambda: site.job("web")["Version"] == 2 and site.job("web")["Stable"], "Nomad's revert")
    site.commit(jobs("exec sleep 3600", A=2))
    run = site.plan("web")
    assert changes(run.jobs["web"]) == {"env.A": ('"1"', '"2"')}
    assert "drift" not in run.codes
    assert run.jobs["web"]["effect"]["summary"] == "replaces 1 allocation, after 1 canary that someone must promote"


def test_the_words_of_an_effect(site):
    def jobs(task):
        return {
            f"{name}.nomad": service(name, group=f"count = {count}", update=update, task=task)
            for name, count, update in (("both", 2, "max_parallel = 2"), ("paced", 3, "max_parallel = 2"))
        }

    base = site.commit(jobs(""))
    site.deploy()

    def summaries(files, *flags):
        return {name: job["effect"]["summary"] for name, job in site.write(files).plan(*flags).jobs.items()}

    assert summaries(jobs(env(A=1))) == {
        "both": "replaces 2 allocations, both at once: it will be down",
        "paced": "replaces 3 allocations, 2 at a time",
    }
    assert summaries(jobs("restart {\nattempts = 9\n}"))["both"] == (
        "updates 2 allocations in place; "
        "the edit to `restart` takes effect only as allocations are replaced; running tasks keep the old"
    )
    files = {name: source.replace("count = ", "count = 0 * ") for name, source in jobs("").items()}
    assert summaries(files)["both"] == "scales from 2 to 0 allocations: it will be down"
    for run in (site.plan(), site.plan("--offline", "--base", base)):
        assert run.codes.count("stop") == 2
    assert summaries({"huge.nomad": service("huge", memory=10**6)})["huge"] == (
        "group `g` cannot be placed: memory is exhausted on 1 node"
    )
    assert "1 that cannot be placed" in site.run("plan", env=site.token("plan")).out


def test_a_new_job_shows_what_it_is(repo):
    group = 'count = 2\nnetwork {\nport "http" {\nstatic = 80\n}\nport "admin" {}\n}\n'
    group += 'volume "data" {\ntype = "host"\nsource = "pg"\n}'
    repo.commit({"other.nomad": periodic("other")})
    source = service("web", group=group, task=env(A=1)).replace("config {", 'config {\nimage = "app:1"')
    source = source.replace('"raw_exec"', '"docker"')
    assert {
        name: new
        for name, (_, new) in changes(repo.write({"web.nomad": source}).ask("plan", "--offline").jobs["web"]).items()
    } == {
        "count": "2",
        'volume "data".type': '"host"',
        'volume "data".source': '"pg"',
        'network.port "http".static': "80",
        'network.port "admin"': "dynamic",
        "driver": '"docker"',
        "config.image": '"app:1"',
        "config.command": '"/bin/sh"',
        "config.args": '["-c", "exec sleep 3600"]',
        "resources.cpu": "100 (default)",
        "resources.memory": "10",
    }


def test_runs_that_outlive_their_parent_are_named(any_site):
    site = any_site
    parent = batch("work", job="parameterized {}", script="exec sleep 3600")
    site.ship({"work.nomad": parent, "worker.nomad": periodic("worker"), "stays.nomad": periodic("stays")})
    child = site.agent.call("POST", "job/work/dispatch", {}, namespace=site.namespace)["DispatchedJobID"]
    eventually(lambda: site.running(child), "the run to start")
    site.commit({"work.nomad": None, "worker.nomad": None})
    for run in (site.plan(), site.deploy()):
        [problem] = [problem for problem in run.json["problems"] if "going" in problem["message"]]
        assert problem["message"].endswith(f"work: its stop leaves 1 run going: `{child}`")
    _, job, stop, *arguments = problem["hint"].split("`")[1].split()
    site.by_hand(job, stop, "-detach", *arguments)
    assert site.job(child)["Stop"]


def test_a_part_that_cannot_be_placed_does_not_hide_the_rest(site):
    def source(value, other=""):
        return service("web", task=env(A=value)).replace('group "g"', f'{other}\ngroup "g"')

    big = batch("x", memory=10**6).partition('"batch"')[2].strip().removesuffix("}").replace('"g"', '"big"')
    site.ship({"web.nomad": source(1)})
    summary = site.write({"web.nomad": source(2, big)}).plan().jobs["web"]["effect"]["summary"]
    assert re.match("group `big` cannot be placed.*; in group `g`, replaces 1 allocation: it will be down", summary)
    assert "no-effect" not in site.write({"web.nomad": source(1, big)}).plan().codes


def test_without_the_secret_only_what_it_decides_is_unknown(repo):
    def source(length, note):
        task = env(H=f'format("%.{length}s", var.key)') + f'meta {{\nH = "{note}"\n}}'
        return {"web.nomad": periodic("web", top='variable "key" {}', task=task)}

    repo.commit(source(3, "a"))
    assert changes(repo.write(source(5, "b")).ask("plan", "--offline").jobs["web"]) == {"meta.H": ('"a"', '"b"')}


def test_rows_are_in_the_order_of_deploying_and_those_without_effect_fold(repo):
    names = ("api", "gone", "migrate", "quiet", "still")
    config = '[jobs."api.nomad"]\ndepends_on = ["migrate"]'
    repo.commit({f"{name}.nomad": periodic(name) for name in names} | {"nomad-ci.toml": config})
    repo.write({f"{name}.nomad": periodic(name, task=env(A=1)) for name in ("api", "migrate")} | {"gone.nomad": None})
    repo.write({f"{name}.nomad": periodic(name, top="# why") for name in ("quiet", "still")})
    lines = repo.run("plan", "--offline", "--format", "markdown").out.splitlines()
    assert [line.split("`")[1] for line in lines if line.startswith("| `")] == ["migrate", "api", "gone"]
    assert "No effect on `quiet`, `still`." in lines
    assert list(repo.ask("plan", "--offline").jobs) == list(names)


def test_a_job_with_many_kinds_of_block_raises_no_false_alarm_against_the_live_one(site):
    """After a rotation the old job cannot be rendered again, so Nomad's own copy is compared, defaults and all."""
    rich = (PROJECT / "tests/data/rich-job/rich.nomad").read_text()
    source = 'variable "key" {}\n' + re.sub(r"(?m)^(\s*)env \{", r"\1env {\nKEY = var.key", rich, count=1)
    may_mount = {"NOMAD_TOKEN": site.agent.session.headers["X-Nomad-Token"]}
    site.ship({"rich.nomad": source}, env=may_mount | {"NOMAD_VAR_key": "one"})
    [planned] = site.plan(env={"NOMAD_VAR_key": "two"}).jobs.values()
    assert (list(changes(planned)), planned["diffs"]) == (["env.KEY"], [])


def test_a_first_plan_without_a_base_says_that_the_action_would_update_nothing(site):
    for name in ("same", "behind"):
        site.run_by_hand(service(name))
    files = {"same.nomad": service("same"), "behind.nomad": service("behind", task=env(A=1))}
    base = site.commit(files | {"setup.nomad": batch("setup")})
    adopts, without_base = site.plan().json["notes"]
    assert "adopts 1 more job," in adopts
    assert "has no `--base`" in without_base
    [adopts] = site.plan("--base", base).json["notes"]
    assert "adopts 3 jobs," in adopts
