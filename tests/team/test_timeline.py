"""`history` without a job, `pause --except`, and the names of jobs that are gone."""

import pytest

from nomad_ci.core.results import Happening
from nomad_ci.explain import timeline
from nomad_ci.ledger.event import HoldEvent
from nomad_ci.ledger.history import MOST_HOLD_EVENTS
from nomad_ci.ledger.holds import HoldList
from nomad_ci.plan.holding import moment
from tests.deploy.test_ledger import open_ledger
from tests.helpers.tags import commands_in, cron, live


def rows(site, *flags):
    found = site.operate("history", *flags).json["timeline"]
    return [
        (row["event"], [name.rpartition("/")[2] for name in row["jobs"]], row["actor"], row["why"]) for row in found
    ]


def by(name):
    return {"NOMAD_CI_ACTOR": name}


def test_it_has_all_that_happened_with_who_and_why(site):
    site.ship(cron(1) | cron(name="old"), env=by("ci"))
    site.ship(cron(2) | {"old.nomad": None}, env=by("ci"))
    site.operate("rollback", "cron", "--reason", "it loops", env=by("ana"))
    site.operate("pause", "--reason", "freeze | *now*", env=by("bo"))
    site.operate("resume", env=by("cy"))
    found = rows(site)
    assert found.index(("resumed", [], "cy", None)) < found.index(("paused", [], "bo", "freeze | *now*"))
    assert {(event, name, actor, why) for event, names, actor, why in found for name in names} == {
        ("deployed", "cron", "ci", None),
        ("deployed", "old", "ci", None),
        ("stopped", "old", "ci", None),
        ("rolled back", "cron", "ana", "it loops"),
    }
    assert "(it loops)" in site.deploy().problem("held")["message"]
    assert "rolled back" in site.run("history", env=site.token("plan")).out
    assert "freeze \\| \\*now\\*" in site.run("history", "--format", "markdown", env=site.token("plan")).out
    assert (rows(site, "--since", "1h"), rows(site, "--since", "2999-01-01")) == (found, [])
    assert site.operate("history", "--since", "lately", code=2).codes == ["usage"]


def test_what_the_previous_release_recorded_is_in_it_and_stays(site, previous_code):
    site.commit(cron())
    for command in (("deploy",), ("pause", "--reason", "freeze")):
        site.operate(*command, env=previous_code | {"GITHUB_ACTOR": "old"})
    assert sorted(rows(site)) == [("deployed", ["cron"], "old", None), ("paused", [], "old", "freeze")]
    site.operate("resume", env=by("new"))
    assert sorted(row[0] for row in rows(site)) == ["deployed", "paused", "resumed"]


def test_what_is_stored_and_shown_is_bounded(site):
    site.ship(cron())
    history = open_ledger(site).history
    for number in range(MOST_HOLD_EVENTS + 5):
        history.note_hold(HoldEvent(2_000_000_000 + number, "paused", "someone", reason="é" * 500), HoldList())
    assert len(history.of_holds(HoldList())) == MOST_HOLD_EVENTS
    shown = site.operate("history").json
    assert (len(shown["timeline"]), "51 earlier rows" in shown["notes"][0]) == (timeline.MOST_ROWS, True)


def test_one_run_that_did_the_same_to_many_jobs_is_one_row():
    wide = [Happening(moment(number), "prod", "deployed", (f"j{number}",), "ci", commit="c") for number in range(200)]
    [row], left_out = timeline.merged(wide, 50)
    assert (len(row.jobs), row.time, left_out) == (200, moment(199), 0)


def test_what_someone_did_alike_on_two_days_is_two_rows():
    days = [Happening(moment(day * 86_400), "prod", "resumed", (f"j{day}",), "ana") for day in (2, 1)]
    assert timeline.merged(days, 50) == (days, 0)


def test_a_job_that_was_removed_has_its_history_and_a_way_back(site):
    site.write({"nomad-ci.toml": f'[defaults]\nnamespace = "{site.add_namespace()}"'})
    site.ship(cron() | cron(name="worker"))
    site.ship({"worker.nomad": None})
    events = site.operate("history", "worker").jobs["worker"]["history"]
    assert [event["result"] for event in events] == ["stopped", "deployed"]
    assert "`git revert`" in site.operate("rollback", "worker", code=1).problem("no-rollback")["hint"]


@pytest.mark.parametrize("command", ["plan", "deploy", "status"])
def test_a_job_can_be_named_as_a_plan_prints_it(site, command):
    site.commit(cron() | cron(name="other"))
    name = f"{site.namespace}/cron"
    flags = () if command == "status" else ("--var", f"{name}:tag=2")
    assert list(site.operate(command, name, *flags).jobs) == ["cron"]


def test_a_fix_can_be_let_through_a_freeze(site):
    site.ship(cron() | cron(name="other"))
    site.operate("pause", "--reason", "freeze")
    site.commit(cron(2) | cron(2, "other"))
    [let_through] = commands_in(site.operate("resume", "cron").json["notes"][-1])
    site.operate(*let_through)
    assert (site.deploy().results, live(site)[1]) == ({"cron": "deployed", "other": "held"}, "2")
    assert "except for" in site.status().json["notes"][0]
    site.operate("pause", "--reason", "freeze again")
    assert site.ship(cron(3)) == {"cron": "held", "other": "held"}
    for flags in (("cron", "--except", "other"), ("--except", "crno")):
        assert site.operate("pause", *flags, "--reason", "why", code=2).codes == ["usage"]


def test_the_hint_keeps_the_freezes_reason_and_its_exceptions(site):
    site.ship(cron() | cron(name="other"))
    site.operate("pause", "--reason=-50%, it's a sale", "--except", "other")
    assert "through" not in site.operate("resume", "other").json["notes"][-1]
    [let_through] = commands_in(site.operate("resume", "cron").json["notes"][-1])
    note = site.operate(*let_through).json["notes"][0]
    assert ("/other`" in note, "/cron`" in note, note.endswith(": -50%, it's a sale")) == (True, True, True)


def test_the_author_of_a_change_is_told_who_froze_and_not_how_to_lift_it(site):
    base = site.commit(cron())
    site.deploy()
    site.operate("pause", "--reason", "sale", env=by("ana"))
    site.commit(cron(2))
    problem = site.plan("--base", base).problem("paused")
    assert ("by ana at 20" in problem["message"], "resume" in problem["hint"]) == (True, False)
