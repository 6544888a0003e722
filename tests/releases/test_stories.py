"""Plays stories of merges, reverts, renames, tags, rotations, pauses, rollbacks, saved plans, promotions, refusals
and kills in two environments. `model.py` says what each command may and must do.

STORY_SEED, STORY_STEPS and STORIES choose others, longer ones or more. Run it with `-n 0 -s` to see the tallies.
"""

import dataclasses
import os
from collections import Counter

import pytest
from msgspec.structs import replace

from nomad_ci.commands import runs
from nomad_ci.core.cache import Cache
from nomad_ci.deploy import rollback, waiting
from nomad_ci.ledger.entry import Record
from nomad_ci.ledger.owner import Actor
from nomad_ci.plan import inventory, releases
from nomad_ci.plan.jobs import pins
from tests.releases.stages import InMemory, OnAgent
from tests.releases.story import Story

# What the model must have demanded, and not merely allowed, for the stories to prove anything.
DEMANDED = {
    "deploy",
    "deploy retry",
    "deploy tag",
    "deploy tag vars_only",
    "deploy has_plan",
    "deploy tag has_plan",
    "deploy from_staging",
    "deploy vars_only from_staging",
    "rollback",
}
FORBIDDEN = {
    "behind the migration",
    "denied",
    "failed",
    "not proved",
    "not reviewed",
    "paused",
    "refused",
    "rolled back",
}


def setting(name, default):
    return int(os.environ.get(name, default))


def stories(folder):
    """Plays one after another in memory, and yields the tally of each."""
    cache, first = Cache(str(folder)), setting("STORY_SEED", 0)
    for seed in range(first, first + setting("STORIES", 150)):
        yield Story(InMemory(cache, folder), seed).play(setting("STORY_STEPS", 14))


def test_stories_in_memory(tmp_path):
    tally = sum(stories(tmp_path), Counter())
    print(dict(sorted(tally.items())))
    assert tally.keys() >= DEMANDED | FORBIDDEN


def test_a_story_on_a_real_agent(site):
    tally = Story(OnAgent(site), setting("STORY_SEED", 58)).play(setting("STORY_STEPS", 5))
    print(dict(sorted(tally.items())))


def without_vars_only(workspace, head, options, cluster, *, needs_binary, real=runs.runs_for):
    return real(workspace, head, dataclasses.replace(options, vars_only=False), cluster, needs_binary=needs_binary)


def with_the_present_values(version, entry, sent, real=rollback._record_of):
    return replace(real(version, entry, sent), release=replace(version.release, vars=entry.latest.release.vars))


# Each puts a fault back: the object, its attribute, and what takes its place.
FAULTS = {
    "a tag takes git's waiting change along": (runs, "runs_for", without_vars_only),
    "a refused tag is stored": (waiting, "take_back", lambda *_: None),
    "a rolled-back tag comes back": (rollback, "_record_of", with_the_present_values),
    "a renamed variable loses its tag for good": (Record, "vars", property(lambda record: dict(record.release.vars))),
    "a renamed job loses its tag": (inventory, "_holder_of_values", lambda own, former: own),
    "what git had at a rollback passes for its fix": (pins, "is_as_git_had_it", lambda *_: False),
    "a rollback that is run again goes back twice": (runs, "actor_of", lambda head: Actor("sam")),
    "a tag for web alone skips its migration": (releases, "refuse_partial_values", lambda *_: None),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_stories_find(fault, monkeypatch, tmp_path):
    monkeypatch.setattr(*FAULTS[fault])
    with pytest.raises(AssertionError) as caught:
        list(stories(tmp_path))
    print(f"{fault}: {caught.value.__notes__[0].splitlines()[0]} {caught.value}")
    assert caught.traceback[-1].path.name == "model.py"
