"""A resource's settings as they may be shown."""

import json
from collections.abc import Collection, Iterable
from dataclasses import replace

from nomad_ci import secrecy
from nomad_ci.core.problems import Problem
from nomad_ci.core.results import HIDDEN, DriftedField, FieldDiff, TextDiff
from nomad_ci.plan.resources.decide import ResourceFacts
from nomad_ci.plan.resources.targets import ResourceTarget
from nomad_ci.render import line_diff
from nomad_ci.resources import settings
from nomad_ci.resources.fields import Data
from nomad_ci.secrecy.scrubber import Scrubber

_RULES = "rules"
_IDENTITY = ("id", "name", "namespace")


def shown(target: ResourceTarget, data: Data, edited: Collection[str] = ()) -> dict[str, str]:
    """`edited` are the settings whose values are not from git. Those that are free text could be anything."""
    fields, values = target.driver.FIELDS, {}
    for label, text in settings.public(data, fields).items():
        key, _, member = label.partition(".")
        is_free_text = fields[key].form == "map" or key == "description"
        if (is_free_text and label in edited) or (member and secrecy.is_secret_setting(member, text)):
            values[label] = HIDDEN
        elif fields[key].form in ("text", "map"):
            values[label] = json.dumps(secrecy.mask_line(text), ensure_ascii=False)
        else:
            values[label] = text
    return values


def outline(target: ResourceTarget) -> tuple[tuple[FieldDiff, ...], tuple[TextDiff, ...]]:
    """All that a new resource has, beyond its name."""
    values = shown(target, target.spec.data) | dict.fromkeys(target.secrets, HIDDEN)
    labels = [label for label in values if label not in (*_IDENTITY, _RULES)]
    return tuple(FieldDiff("", label, None, values[label]) for label in labels), _rules_diff(target, {})


def differences(
    target: ResourceTarget, before: Data, labels: Collection[str], edited: Collection[str]
) -> tuple[tuple[FieldDiff, ...], tuple[TextDiff, ...]]:
    old, new = shown(target, before, edited), shown(target, target.spec.data)
    for label in labels:
        if label not in old and label not in new:  # a secret
            old[label] = HIDDEN
    new |= dict.fromkeys(target.secrets, HIDDEN)
    fields = tuple(FieldDiff("", label, old.get(label), new.get(label)) for label in labels if label != _RULES)
    return fields, _rules_diff(target, before)


def _rules_diff(target: ResourceTarget, before: Data) -> tuple[TextDiff, ...]:
    old, new = before.get("Rules", ""), target.spec.data.get("Rules", "")
    if old == new:
        return ()
    return (line_diff.file_diff(target.key, old.encode(), new.encode()),)


def drifted(facts: ResourceFacts, labels: Collection[str]) -> tuple[DriftedField, ...]:
    assert facts.live
    target = facts.target
    git, live = shown(target, target.spec.data), shown(target, facts.live.data, labels)
    git[_RULES], live[_RULES] = f"those in {target.key}", "other rules"
    return tuple(DriftedField("", label, git.get(label), live.get(label)) for label in labels)


def scrubbed(target: ResourceTarget, problems: Iterable[Problem]) -> tuple[Problem, ...]:
    """Nomad and its plugins may quote what they were sent."""
    listed = tuple(problems)
    if not listed or target.resource.problems:
        return listed
    masked, public = shown(target, target.spec.data), settings.public(target.spec.data, target.driver.FIELDS)
    secrets = [*target.secrets.values(), *(text for label, text in public.items() if masked[label] == HIDDEN)]
    scrub = Scrubber(secrets, (), [*masked, *target.secrets, *masked.values()])
    return tuple(replace(problem, message=secrecy.mask_line(scrub(problem.message))) for problem in listed)
