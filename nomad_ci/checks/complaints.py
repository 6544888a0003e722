"""Reads what `nomad job validate` prints: lists within lists, whose depth shows only in the counts that head them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

_HEADING = re.compile(r"(.*?)\s*(\d+) errors? occurred:")
_GROUP = re.compile(r"Task group (.+) validation failed:")
_TASK = re.compile(r"Task (?!group )(.+) validation failed:")


class Complaint(NamedTuple):
    """One thing that Nomad finds wrong. `scope` names the group and task that it is in, if any."""

    scope: dict[str, str]
    text: str


@dataclass
class _List:
    """A list that is being read, and the number of its items that are still to come."""

    scope: dict[str, str]
    remaining: int


def read(lines: list[str]) -> Iterator[Complaint]:
    lists: list[_List] = []
    for item in _items(lines):
        while lists and not lists[-1].remaining:
            lists.pop()
        scope = {}
        if lists:
            scope = lists[-1].scope
            lists[-1].remaining -= 1
        if heading := _HEADING.fullmatch(item):
            lists.append(_List(_narrowed(scope, heading[1], len(lists)), int(heading[2])))
        else:
            yield Complaint(scope, item)


def _items(lines: list[str]) -> list[str]:
    """An item that quotes a value may go on for several lines."""
    items: list[str] = []
    for line in lines:
        text = line.strip()
        if not text or text == "Job validation errors:" or text.startswith("Driver configuration not validated"):
            continue
        if line.startswith("\t* ") or not items:
            items.append(text.removeprefix("* "))
        else:
            items[-1] += f" {text}"
    return items


def _narrowed(scope: dict[str, str], heading: str, depth: int) -> dict[str, str]:
    """Deeper down, "Task group service validation failed" is about a group's services, not a group of that name."""
    if depth == 1 and (group := _GROUP.fullmatch(heading)):
        return {"group": group[1]}
    if depth == 2 and (task := _TASK.fullmatch(heading)):
        return scope | {"task": task[1]}
    return scope
