"""Short stories, each of which once ended otherwise."""

import pytest

from nomad_ci.core.cache import Cache
from tests.releases.model import ROLES, Source
from tests.releases.stages import InMemory


class Team:
    """It edits and deploys `worker`, which depends on nothing."""

    def __init__(self, folder):
        self.stage = InMemory(Cache(str(folder)), folder)
        self.head = {role: Source(role, f"{role}.nomad", "e0") for role in ROLES}
        self.commit()
        self.run("deploy")

    def commit(self, **fields):
        self.head["worker"] = self.head["worker"]._replace(**fields)
        self.stage.commit(self.head)

    def run(self, *args, secret="a-secret", **options):
        """The edition and tag of each version that it started."""
        seen = self.stage.run([*args, "--env", "production"], secret=secret, **options)
        return [(start.edition, start.tag) for start in seen.starts]

    def ship(self, **fields):
        self.commit(**fields)
        return self.run("deploy")

    def tag(self, tag, **options):
        return self.run("deploy", "--var", f"{self.head['worker'].id}:tag={tag}", **options)

    def die_after_a_start(self, *args):
        assert any(self.run(*args, killed_at=write) for write in range(20))


@pytest.fixture
def team(tmp_path):
    return Team(tmp_path)


def test_a_rollback_takes_back_a_tag_that_was_kept_for_a_renamed_variable(team):
    team.tag("t1")
    team.ship(edition="e1-untagged")
    assert team.run("rollback", "worker") == [("e0", "t1")]
    assert team.run("rollback", "worker") == [("e0", "git")]
    assert team.ship(edition="e2") == [("e2", "git")]


def test_a_rollback_to_a_renamed_variable_keeps_the_tag_for_later(team):
    team.tag("t1")
    team.ship(edition="e1-untagged")
    team.ship(edition="e2")
    assert team.run("rollback", "worker") == [("e1-untagged", "git")]
    assert team.ship(edition="e3") == [("e3", "t1")]


def test_a_rollback_does_not_go_to_what_was_rolled_back_and_then_reverted(team):
    for edition in ("e1", "e2"):
        team.ship(edition=edition)
    assert team.run("rollback", "worker") == [("e1", "git")]
    assert team.ship(edition="e1") == []
    assert team.run("rollback", "worker") == [("e0", "git")]


def test_a_second_rollback_passes_over_an_earlier_copy_of_what_runs(team):
    team.tag("t1")
    team.tag("t2-bad")
    assert team.run("deploy") == [("e0", "t1")]
    team.tag("t3")
    assert team.run("rollback", "worker") == [("e0", "t1")]
    assert team.run("rollback", "worker") == [("e0", "git")]


def test_a_tag_that_failed_unwatched_under_a_new_id_is_not_used_again(team):
    team.tag("t1")
    team.commit(id="worker-2")
    team.die_after_a_start("deploy", "--var", "worker-2:tag=t2-bad")
    assert team.ship(edition="e1") == [("e1", "t1")]


def test_a_rotation_does_not_send_a_tag_that_failed_unwatched_again(team):
    team.die_after_a_start("deploy", "--var", "worker:tag=t1-bad")
    assert ("e0", "t1-bad") not in team.run("deploy", secret="another-secret")


def test_a_change_of_values_keeps_a_commit_that_went_out_unwatched(team):
    team.commit(edition="e1")
    team.die_after_a_start("deploy")
    assert team.run("deploy", "worker", "--vars-only") == []


def test_a_tag_that_waits_under_a_new_id_outlasts_the_revert_of_that(team):
    team.run("pause", "--reason", "a freeze")
    team.tag("t1")
    team.commit(id="worker-2")
    team.tag("t2")
    team.ship(id="worker")
    team.run("resume")
    assert team.run("deploy") == [("e0", "t2")]


def test_a_tag_that_is_refused_under_a_new_id_waits_under_neither(team):
    team.commit(id="worker-2")
    assert team.tag("t1", is_denied=True) == []
    assert team.ship(id="worker") == []
    assert team.ship(id="worker-2") == [("e0", "git")]
