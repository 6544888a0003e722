"""What becomes of a --var that is deployed, held, refused or fails, and of one whose job is renamed."""

import os

from tests.deploy.test_faults import deploy_with_fault
from tests.deploy.test_instances import FILES, instances
from tests.helpers.jobspecs import env, periodic
from tests.helpers.tags import TAG, codes, commands_in, cron, live, migration, stored, web


def test_a_value_that_acls_refuse_is_stored_nowhere(site):
    site.ship(cron(), "--var", "tag=1")
    reader = site.token("deploy", edit=lambda rules: rules.replace('"submit-job", ', "").replace(', "submit-job"', ""))
    assert codes(site.deploy("--var", "tag=9.9.9", env=reader, code=1)) == ["forbidden"]
    assert "9.9.9" not in str(stored(site))
    site.ship(cron(2))
    assert live(site) == ("1", "2")


def test_a_value_that_a_saved_plan_refuses_is_stored_nowhere(site, tmp_path):
    site.ship(cron(), "--var", "tag=1")
    site.plan("--var", "tag=2", "--out", tmp_path / "plan")
    refused = site.deploy("--var", "tag=9.9.9", "--plan", tmp_path / "plan", code=1)
    assert codes(refused) == ["not-reviewed", "values"]
    site.operate("pause", "--reason", "freeze")
    assert codes(site.deploy("--var", "tag=9.9.9", "--plan", tmp_path / "plan")) == ["paused", "values"]
    assert "9.9.9" not in str(stored(site))
    site.operate("resume")
    site.ship(cron(2))
    assert live(site) == ("1", "2")


def test_a_value_of_the_wrong_type_or_size_is_stored_nowhere(site):
    site.ship(cron(top='variable "tag" {\ntype = number\ndefault = 1\n}') | cron(name="other"))
    assert site.deploy("cron", "--var", "tag=nine", code=2).results == {"cron": "failed"}
    large = os.urandom(50_000).hex()
    assert codes(site.deploy("other", "--var", f"tag=x {large[:100]} " + " ".join(large[::2]), code=2)) == ["limit"]
    assert "nine" not in str(stored(site))
    site.ship(cron(2, top='variable "tag" {\ntype = number\ndefault = 1\n}') | cron(2, "other"))
    assert (live(site), live(site, "other")) == (("1", "2"), ("git", "2"))


def test_bytes_that_are_not_text_are_refused_before_anything_is_stored(site):
    site.ship(cron() | {"nomad-ci.toml": '[defaults]\npublic_vars = ["tag"]'})
    before, bad = stored(site), os.fsdecode(b"caf\xe9")
    assert codes(site.deploy("--var", f"tag={bad}", code=2)) == ["encoding"]
    assert codes(site.operate("pause", "--reason", bad, code=2)) == ["encoding"]
    assert stored(site) == before
    assert codes(site.deploy(env={"NOMAD_VAR_tag": bad}, code=2)) == ["encoding"]
    site.operate("pause", "--reason", "fine", env={"GITHUB_ACTOR": bad})
    assert site.status().jobs["cron"]["paused"]["actor"] == "caf?"


def test_a_value_waits_with_a_pause_and_is_shown(site):
    site.ship(cron(), "--var", "tag=1")
    site.operate("pause", "cron", "--reason", "incident")
    assert site.deploy("--var", "tag=2").results == {"cron": "held"}
    waits = [{"name": "tag", "old": "1", "new": "2", "source": None, "since": None}]
    assert (site.plan().jobs["cron"]["values"], site.status().jobs["cron"]["waiting"]) == (waits, waits)
    assert "tag 1 → 2 waits" in site.run("status", env=site.token("plan")).out
    site.operate("resume", "cron")
    assert (site.deploy().jobs["cron"]["values"], live(site)) == (waits, ("2", "1"))
    assert site.status().jobs["cron"]["waiting"] == []


def test_the_present_value_takes_back_one_that_waits(site):
    site.ship(cron(), "--var", "tag=1")
    site.operate("pause", "--reason", "freeze")
    site.deploy("--var", "tag=2")
    site.deploy("--var", "tag=1")
    site.operate("resume")
    assert (site.deploy().jobs, live(site)) == ({}, ("1", "1"))


def test_a_value_outlasts_a_rename_of_its_variable_that_is_reverted(site):
    site.ship(cron(), "--var", "tag=2.1")
    site.operate("pause", "--reason", "freeze")
    site.ship({"cron.nomad": site.read("cron.nomad").replace('"tag"', '"image"').replace("var.tag", "var.image")})
    site.ship(cron())
    site.operate("resume")
    site.ship(cron(2))
    assert live(site) == ("2.1", "2")


def test_a_failed_value_belongs_to_its_attempt(site):
    site.ship(web(), "--var", "tag=1")
    site.deploy("--var", "tag=bad", code=1)
    assert site.deploy("--var", "tag=bad", "--vars-only", code=1).results == {"web": "held"}
    assert (site.deploy("--retry", code=1).results, live(site, "web")) == ({"web": "failed"}, ("bad", "1"))
    site.commit(web(2))
    merged = site.deploy()
    assert (merged.results, live(site, "web")) == ({"web": "deployed"}, ("1", "2"))
    assert "failed with `tag=bad`, so this deploy has the last good values" in merged.problem("values")["message"]


def test_a_one_shot_job_keeps_a_failed_value_so_that_no_old_migration_runs(site):
    def migrate(edition):
        task = env(TAG="var.tag", EDITION=edition)
        return {"migrate.nomad": site.counted("migrate", "[ $TAG$EDITION != 21 ]", top=TAG, task=task)}

    site.ship(migrate(1), "--var", "tag=1")
    site.deploy("--var", "tag=2", code=1)
    assert (site.deploy().results, site.runs("migrate")) == ({"migrate": "held"}, 2)
    site.ship(migrate(2))
    assert live(site, "migrate") == ("2", "2")


def test_a_run_that_dies_after_the_migration_leaves_the_value_for_the_service(site):
    site.ship(cron() | migration(site))

    def is_the_service(_, request):
        return request.path.startswith("/v1/job/cron") or b'"ID": "cron"' in request.body

    assert deploy_with_fault(site, is_the_service, "cut", False, ("deploy", "--var", "tag=2"))
    site.deploy()
    assert (live(site), site.runs("migrate")) == (("2", "1"), 2)


def test_a_value_for_a_job_and_not_for_its_migration_is_refused_with_the_command_for_both(site):
    site.ship(cron() | migration(site))
    before = stored(site)
    for flags in ((), ("--vars-only",)):
        hint = site.deploy("cron", "--var", "tag=2", *flags, code=2).problem("usage")["hint"]
        assert commands_in(hint) == [["deploy", "migrate", "cron", "--var", "tag=2", *flags]]
    assert (stored(site), site.deploy().jobs) == (before, {})
    assert site.operate(*commands_in(hint)[0]).results == {"migrate": "deployed", "cron": "deployed"}


def test_such_a_command_names_the_secret_that_it_leaves_out(site):
    top = 'variable "password" {\ndefault = "dev"\n}'
    site.commit({"cron.nomad": periodic("cron", top=top, task=env(PASSWORD="var.password"))})
    run = site.deploy("cron", "--var", "password=zq-marked-secret", "--vars-only", code=2)
    assert "`nomad-ci deploy cron`, and give it `password` again" in run.problem("usage")["hint"]
    assert "zq-marked" not in run.out + run.err


def test_values_and_a_pause_go_along_with_an_id_or_a_file(site):
    site.ship(cron(), "--var", "tag=2")
    source = site.read("cron.nomad")
    site.ship({"cron.nomad": None, "moved.nomad": source})
    assert site.ship({"moved.nomad": source.replace('"cron"', '"timer"')}) == {"timer": "deployed", "cron": "stopped"}
    assert live(site, "timer") == ("2", "1")


def test_a_job_whose_id_and_file_are_both_renamed_is_held_until_someone_says_which_it_is(site):
    site.ship(cron() | {"other.nomad": periodic("other")}, "--var", "tag=2")
    site.commit({"cron.nomad": None} | cron(name="timer"))
    run = site.deploy()
    assert (run.results, site.job("timer")) == ({"cron": "held", "timer": "held"}, None)
    [hint] = [problem["hint"] for problem in run.json["problems"] if "under a new name" in problem["message"]]
    keep, drop = commands_in(hint)
    assert drop == ["deploy", "timer", "--drop-var", "tag"]
    site.operate(*keep)
    assert (site.deploy().results, live(site, "timer")) == ({"cron": "stopped"}, ("2", "1"))


def test_a_renamed_environment_brings_its_values_its_freeze_and_its_history(site):
    site.ship(cron() | {"nomad-ci.toml": "[envs.prod]"}, "--var", "tag=2")
    site.deploy("--var", "tag=3")
    site.operate("pause", "--reason", "freeze")
    site.commit(cron(2) | {"nomad-ci.toml": "[envs.production]"})
    [adopt] = commands_in(site.deploy(code=1).problem("owned-elsewhere")["hint"])
    assert (codes(site.operate(*adopt)), live(site)) == (["paused"], ("3", "1"))
    site.operate("resume")
    assert (site.deploy().results, live(site)) == ({"cron": "deployed"}, ("3", "2"))
    assert [event["vars"]["tag"] for event in site.operate("history").jobs["cron"]["history"]] == ["3", "3", "2"]


def test_two_instances_that_swap_names_keep_their_own_pauses(site):
    site.ship(FILES | instances("blog", "shop"))
    site.operate("pause", "blog", "shop", "--reason", "incident")
    swapped = site.read("nomad-ci.toml").replace("s.blog", "s.x").replace("s.shop", "s.blog").replace("s.x", "s.shop")
    site.ship({"nomad-ci.toml": swapped, "blog.yml": "new", "shop.yml": "new"})
    site.operate("resume", "blog")
    assert site.deploy().results == {"blog": "deployed", "shop": "held"}


def test_a_repair_with_nothing_to_do_leaves_the_history_as_it_is(site):
    site.run_by_hand(cron()["cron.nomad"])
    adopted_at = site.commit(cron())
    site.deploy()
    site.ship({"README.md": "later"}, "--repair")
    [event] = site.operate("history").jobs["cron"]["history"]
    assert (event["result"], event["commit"]) == ("adopted", adopted_at)


def test_vars_only_leaves_what_git_has_waiting(site):
    served = site.commit(cron() | cron(name="other"))
    site.deploy()
    site.commit(cron(2) | {"other.nomad": None, "new.nomad": periodic("new")})
    planned = site.plan("--var", "cron:tag=2", "--vars-only")
    assert [(change["name"], change["new"]) for change in planned.jobs["cron"]["fields"]] == [("env.TAG", '"2"')]
    assert site.deploy("--var", "tag=2", "--vars-only").results == {"cron": "deployed"}
    assert (live(site), site.status().jobs["cron"]["serving_commit"]) == (("2", "1"), served)
    assert site.deploy().results == {"cron": "deployed", "new": "deployed", "other": "stopped"}
    assert live(site) == ("2", "2")


def test_vars_only_needs_nothing_of_head_and_can_come_from_an_older_commit(site):
    older = site.commit(cron())
    site.ship(cron(2))
    site.commit({"cron.nomad": site.read("cron.nomad").replace("var.tag", 'file("missing")')})
    assert site.deploy("cron", "--var", "tag=2", "--vars-only").results == {"cron": "deployed"}
    site.git("switch", "-q", "--detach", older)
    site.deploy("cron", "--var", "tag=3", "--vars-only")
    assert live(site) == ("3", "2")


def test_vars_only_says_what_it_lacks_and_changes_nothing(site, tmp_path):
    site.write({"nomad-ci.toml": f'project = "{site.project}"'})
    site.commit(cron(0))
    site.ship(cron())
    site.git("reset", "-q", "--hard", "HEAD~1")
    site.commit(cron(2) | cron(name="new"))
    clone, before = site.clone(tmp_path / "clone"), (stored(site), site.versions())
    for flags, code, words in (
        (("new", "--var", "tag=2"), 2, "it has served none"),
        (("--var", "tag=2"), 2, "it has served none"),
        (("cron", "--var", "tagg=2"), 2, "declares `tagg`"),
        ((), 2, "no values to change"),
    ):
        assert words in site.deploy(*flags, "--vars-only", code=code).err, flags
    site.git("reflog", "expire", "--expire=now", "--all")
    site.git("gc", "-q", "--prune=now")
    lost = site.deploy("cron", "--var", "tag=2", "--vars-only", at=clone, code=2).problem("git")
    assert "cannot be fetched" in lost["message"]
    assert site.plan("--offline", "--var", "tag=2", "--vars-only", code=2).codes == ["usage"]
    assert (stored(site), site.versions()) == before


def test_a_saved_plan_pins_the_namespace(site, tmp_path):
    elsewhere = site.add_namespace()
    site.commit(cron())
    site.plan("--out", tmp_path / "plan")
    run = site.deploy("--plan", tmp_path / "plan", env={"NOMAD_NAMESPACE": elsewhere}, code=1)
    assert "another namespace" in run.problem("not-reviewed")["message"]
    assert site.job("cron", namespace=elsewhere) is None


def test_a_saved_plan_does_not_let_a_first_secret_run_a_migration(site, tmp_path):
    site.ship({"migrate.nomad": site.counted("migrate", top=TAG, task=env(TAG="var.tag"))})
    site.plan("--out", tmp_path / "plan")
    run = site.deploy("--plan", tmp_path / "plan", env={"NOMAD_VAR_tag": "given at last"}, code=1)
    assert (run.results, site.runs("migrate")) == ({"migrate": "held"}, 1)


def test_a_tag_between_a_plan_and_its_deploy_is_no_difference(site, tmp_path):
    base = site.commit(cron())
    site.deploy("--var", "tag=1")
    site.commit(cron(2))
    site.plan("--out", tmp_path / "online")
    site.plan("--offline", "--base", base, "--out", tmp_path / "offline")
    for name in ("online", "offline"):
        site.deploy("--var", f"tag={name}", "--vars-only")
        assert (codes(site.deploy("--plan", tmp_path / name)), live(site)) == ([], (name, "2"))
        site.git("switch", "-q", "--detach", base)
        site.deploy("--allow-rollback")
        site.git("switch", "-q", "main")


def test_a_commit_that_failed_stays_away_after_a_tag_has_gone_around_it(site):
    site.ship(web(1))
    site.ship(web("bad"), code=1)
    assert site.deploy("--var", "tag=3", "--vars-only").jobs["web"]["because"] == ["vars.tag"]
    assert (site.ship({"README.md": "words"}), live(site, "web")) == ({"web": "held"}, ("3", "1"))
    assert site.plan("--retry").effects == {"web": "restarts"}
    assert (site.ship(web(2)), live(site, "web")) == ({"web": "deployed"}, ("3", "2"))


def test_a_hint_does_not_repeat_a_value_that_was_taken_for_a_secret_before(site):
    declared = f'{TAG}\nvariable "dsn" {{\ndefault = ""\n}}'
    site.ship(cron(top=declared) | migration(site), "--var", "dsn=postgres://app:zq-first@db/app")
    run = site.deploy("cron", "--var", "tag=2", "--var", "dsn=zq-second", code=2)
    assert ("--var tag=2" in run.problem("usage")["hint"], "zq-" in run.out + run.err) == (True, False)
