from tests.helpers.jobspecs import env, periodic, service
from tests.helpers.servers import Proxy, serving


def test_with_a_base_only_what_changed_is_touched(any_site):
    site = any_site
    files = {f"{name}.nomad": service(name) for name in ("same", "edited", "drifted", "absent", "deleted")}
    base = site.commit(files | {"setup.nomad": site.counted("setup")})
    for name in ("same", "edited", "deleted"):
        site.run_by_hand(service(name))
    site.run_by_hand(service("drifted", task=env(HOTFIX=1)))
    site.wait_until_stable("edited")
    site.commit(
        {
            "edited.nomad": service("edited", task=env(A=1)),
            "new.nomad": service("new"),
            "deleted.nomad": None,
            "nomad-ci.toml": "",
        }
    )
    assert site.plan("--base", base).effects == {"edited": "restarts", "new": "starts", "deleted": "held"}
    adopted = dict.fromkeys(("same", "drifted", "absent", "setup"), "adopted")
    assert site.deploy("--base", base).results == adopted | {"edited": "deployed", "new": "deployed", "deleted": "held"}
    assert site.versions() == {"same": 0, "drifted": 0, "deleted": 0, "edited": 1, "new": 0}
    assert [name for name, job in site.status().jobs.items() if job["drift"]] == ["drifted"]
    comments = {name: f"# a comment\n{site.read(name)}" for name in ("same.nomad", "setup.nomad")}
    results = site.ship(comments | {"absent.nomad": service("absent", task=env(A=1))}, "--allow-removals")
    assert results == {"same": "unchanged", "setup": "unchanged", "absent": "held", "deleted": "stopped"}
    assert site.runs("setup") == 0


def test_without_a_base_running_jobs_are_brought_in_line(any_site):
    site = any_site
    spread = 'spread {\nattribute = "${node.datacenter}"\n}'
    site.run_by_hand(service("same"))
    site.run_by_hand(service("behind", task=env(A=1)))
    site.run_by_hand(service("spread", job=spread))
    site.run_by_hand(site.counted("done"))
    site.wait_until_dead("done")
    files = {f"{name}.nomad": service(name) for name in ("same", "behind", "spread", "absent")}
    results = site.ship(files | {f"{name}.nomad": site.counted(name) for name in ("done", "forgotten")})
    assert results == dict.fromkeys(("same", "absent", "done", "forgotten"), "adopted") | {
        "behind": "deployed",
        "spread": "deployed",
    }
    assert site.versions() == {"same": 0, "behind": 1, "spread": 1, "done": 0}
    assert (site.runs("done"), site.runs("forgotten")) == (1, 0)


def test_a_job_that_was_unreadable_is_adopted_when_it_is_mended(site):
    site.run_by_hand(periodic("a"))
    site.ship({"a.nomad": periodic("a"), "setup.nomad": 'job "setup" {'}, code=2)
    assert site.ship({"setup.nomad": site.counted("setup")}) == {"setup": "adopted"}
    assert site.runs("setup") == 0


def test_a_var_on_the_first_deploy_is_applied(site):
    source = periodic("a", top='variables {\ntag = "1"\n}', task=env(TAG="var.tag"))
    site.run_by_hand(source)
    base = site.commit({"a.nomad": source})
    assert site.plan("--base", base, "--var", "tag=2").effects == {"a": "future_runs"}
    assert site.deploy("--base", base, "--var", "tag=2").results == {"a": "deployed"}


def test_adoption_names_what_it_leaves_idle(site):
    setup = site.counted("setup", top='variables {\ntag = "1"\n}', task=env(TAG="var.tag"))
    site.run_by_hand(periodic("used"))
    files = {"absent.nomad": service("absent"), "setup.nomad": setup, "used.nomad": periodic("used")}
    base = site.commit(files, lock=True)
    run = site.deploy("--base", base, "--var", "setup:tag=2")
    assert [problem["message"] for problem in run.json["problems"] if problem["code"] == "not-running"] == [
        "adopted as done, and so not run with this run's --var: setup",
        "adopted, but not running: absent",
    ]
    assert site.versions() == {"used": 0}


def test_only_a_404_means_first(site):
    site.ship({"setup.nomad": site.counted("setup")})
    site.collect("setup")
    for status in (403, 500):
        proxy = Proxy(
            site.agent.address,
            lambda request, forward, status=status: (status, {}, b"no") if "/header" in request.path else forward(),
        )
        with serving(proxy) as address:
            assert site.deploy(env={"NOMAD_ADDR": address}, code=1).jobs == {}
    assert site.runs("setup") == 1


def test_a_job_has_one_owner(any_site):
    site = any_site
    site.ship({"a.nomad": periodic("a"), "b.nomad": periodic("b")})
    site.commit(
        {"a.nomad": periodic("a", task=env(A=1)), "b.nomad": None, "nomad-ci.toml": f'project = "{site.project}-rival"'}
    )
    assert site.project in site.plan(code=1).problem("owned-elsewhere")["message"]
    assert site.deploy(code=1).results == {"a": "failed"}
    assert site.deploy("--adopt").results == {"a": "deployed"}
    assert site.ship({"a.nomad": None, "b.nomad": periodic("b"), "nomad-ci.toml": ""}) == {"a": "released"}
    assert not site.job("a")["Stop"]


def test_a_var_that_is_already_live_fires_no_trigger(site):
    source = periodic("a", top='variables {\ntag = "1"\n}', task=env(TAG="var.tag"))
    site.run_by_hand(source)
    files = {"a.nomad": source, "b.nomad": site.counted("b"), "nomad-ci.toml": '[jobs."b.nomad"]\ntrigger_jobs = ["a"]'}
    assert site.ship(files, "--var", "tag=1") == {"a": "adopted", "b": "adopted"}


def test_a_job_that_another_project_took_and_let_go_is_not_stopped(site):
    site.ship({"a.nomad": periodic("a"), "keep.nomad": periodic("keep")})
    rival = f'project = "{site.project}-rival"\n'
    site.ship({"nomad-ci.toml": rival}, "a", "--adopt")
    site.ship({"nomad-ci.toml": rival + 'exclude = ["*.nomad"]'})
    assert site.ship({"nomad-ci.toml": "", "a.nomad": None}) == {"a": "released"}
