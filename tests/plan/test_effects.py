"""The effect that a plan predicts is what a real agent then does to the allocations."""

import pytest

from support.agent import eventually
from tests.helpers.jobspecs import QUICK, env, jobspec, periodic, service, template

TEMPLATES = template('"one"', "local/a"), template('"two"', "local/b")
NOMAD_SERVICE = 'service {{\nprovider = "nomad"\nname = "web"\ntags = [{}]\n}}'
SPREAD = 'spread {\nattribute = "${node.datacenter}"\n}'
SIDECAR = 'task "side" {\ndriver = "raw_exec"\nconfig {\ncommand = "/bin/sleep"\nargs = ["3600"]\n}\n}'
SCALING = "scaling {\nmin = 1\nmax = 5\n}"


def web(count=2, group="", **parts):
    return service("web", group=f"count = {count}\n{group}", **parts)


def system(**parts):
    return jobspec("web", job='type = "system"', group=f"update {{\n{QUICK}\n}}", **parts)


EDITS = {
    "comment": (web(), web(top="# why"), "nothing"),
    "unused variable": (web(), web(top='variables {\nunused = "x"\n}'), "nothing"),
    "env": (web(task=env(A=1)), web(task=env(A=2)), "restarts"),
    "empty env": (web(task=env(A=1)), web(task=env(A=1, B='""')), "restarts"),
    "job meta": (web(), web(job="meta {\na = 1\n}"), "restarts"),
    "empty job meta": (web(job="meta {\na = 1\n}"), web(job='meta {\na = 1\nb = ""\n}'), "restarts"),
    "group meta": (web(), web(group="meta {\na = 1\n}"), "restarts"),
    "arguments": (web(), web(script="exec sleep 3601"), "restarts"),
    "memory": (web(), web(memory=11), "restarts"),
    "noop template": (*(web(task=template(f'"{text}"\nchange_mode = "noop"')) for text in "ab"), "restarts"),
    "template order": (web(task="".join(TEMPLATES)), web(task="".join(reversed(TEMPLATES))), "restarts"),
    "new task": (web(), web(group=SIDECAR), "restarts"),
    "port": (web(), web(group='network {\nport "http" {}\n}'), "restarts"),
    "one at a time": (web(3), web(3, task=env(A=1)), "restarts"),
    "canaries": (
        *(web(3, update="canary = 2\nauto_promote = true", task=env(A=value)) for value in (1, 2)),
        "restarts",
    ),
    "no deployments": (*(web(update="max_parallel = 0", task=env(A=value)) for value in (1, 2)), "restarts"),
    "restart and grow": (web(), web(3, task=env(A=1)), "restarts"),
    "restart and shrink": (web(3), web(1, task=env(A=1)), "restarts"),
    "system env": (system(), system(task=env(A=1)), "restarts"),
    "system kill_timeout": (system(), system(task='kill_timeout = "7s"'), "in_place"),
    "kill_timeout": (web(), web(task='kill_timeout = "7s"'), "in_place"),
    "kill_signal": (web(), web(task='kill_signal = "SIGTERM"'), "in_place"),
    "priority": (web(), web(job="priority = 60"), "in_place"),
    "service tags": (*(web(group=NOMAD_SERVICE.format(tags)) for tags in ('"a"', '"b"')), "in_place"),
    "restart policy": (web(), web(group="restart {\nattempts = 0\n}"), "in_place"),
    "update policy": (web(), web(update="max_parallel = 2"), "in_place"),
    "logs": (web(), web(task="logs {\nmax_files = 3\n}"), "in_place"),
    "job spread": (web(), web(job=SPREAD), "in_place"),
    "grow and in place": (web(), web(3, task='kill_timeout = "7s"'), "scales"),
    "grow": (web(), web(4), "scales"),
    "shrink": (web(3), web(1), "scales"),
    "to zero": (web(), web(0), "scales"),
}


@pytest.mark.parametrize("name", EDITS)
def test_prediction_comes_true(site, name):
    before, after, kind = EDITS[name]
    site.ship({"web.nomad": before})
    old = site.running("web")
    site.commit({"web.nomad": after})
    planned = site.plan().jobs["web"]
    effect = planned["effect"]
    assert effect["kind"] == kind
    assert bool(planned["fields"] or planned["diffs"]) == (kind != "nothing")
    assert site.deploy().results == {"web": "unchanged" if kind == "nothing" else "deployed"}
    eventually(
        lambda: len(site.running("web")) == len(old) + effect["starts"] - effect["stops"], "the allocations to settle"
    )
    new = site.running("web")
    assert (len(old - new), len(new - old)) == (
        effect["restarts"] + effect["stops"],
        effect["restarts"] + effect["starts"],
    )
    assert site.job("web")["Version"] == (kind != "nothing")
    if kind == "in_place":
        assert effect["in_place"] == len(new)
    deployment = site.get("job/web/deployment") or {"TaskGroups": {"g": {"DesiredCanaries": 0}}}
    assert effect["canaries"] == deployment["TaskGroups"]["g"]["DesiredCanaries"]


UNCHANGED = {
    "system": jobspec("system", job='type = "system"', group=f"update {{\n{QUICK}\n}}"),
    "periodic": periodic("periodic"),
    "scaled": service("scaled", group=SCALING),
    "random": service(
        "random",
        job="meta {\nrun = uuidv4()\nshort = substr(uuidv4(), 0, 8)\n}",
        task=template('"${bcrypt("pw", 4)} ${uuidv4()}"'),
    ),
}


@pytest.mark.parametrize("by_hand", [False, True], ids=["deployed", "adopted"])
def test_unchanged_jobs_show_no_change_and_no_drift(any_site, by_hand):
    site = any_site
    for source in UNCHANGED.values() if by_hand else ():
        site.run_by_hand(source)
    assert set(site.ship({f"{name}.nomad": text for name, text in UNCHANGED.items()}).values()) == {
        "adopted" if by_hand else "deployed"
    }
    site.wait_until_stable("scaled")
    site.by_hand("job", "scale", "-detach", "scaled", "3")
    versions = site.versions()
    assert site.plan().jobs == {}
    assert site.status("--check").codes == []
    site.commit({f"{name}.nomad": f"# a comment\n{text}" for name, text in UNCHANGED.items()})
    assert site.plan().effects == dict.fromkeys(UNCHANGED, "nothing")
    site.deploy("--repair")
    assert site.versions() == versions


def test_text_beside_a_random_value_still_counts(site):
    site.ship({"web.nomad": service("web", task=template('"id=${uuidv4()}\\nport=1\\n"'))})
    site.replace("web.nomad", "port=1", "port=2")
    assert site.plan().jobs["web"]["diffs"][0]["lines"] == ["@@ line 1 @@", " id=(random)", "-port=1", "+port=2"]
    assert site.ship() == {"web": "deployed"}


def test_a_file_that_is_also_used_in_another_form_shows_both_changes(site):
    site.ship({"a.nomad": periodic("a", task=template('file("a.txt")') + env(A='upper(file("a.txt"))')), "a.txt": "x"})
    planned = site.write({"a.txt": "y"}).plan().jobs["a"]
    assert (planned["fields"][0]["old"], planned["diffs"][0]["lines"][1]) == ('"X"', "-x")
