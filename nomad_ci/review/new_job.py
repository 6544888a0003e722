"""What a new job is, in a few of its fields: what it runs, how many, how large, and with which ports and volumes."""

import re

from nomad_ci.nomad import defaults, labels
from nomad_ci.nomad.fields import Key
from nomad_ci.results import FieldDiff
from nomad_ci.review.compare import Differences
from nomad_ci.review.sides import Side

_TELLING = re.compile(
    r"type|periodic\.crons?|parameterized|count|scaling\.(min|max)|volume\.(type|source|read_only)"
    r"|(resources\.)?network\.port(\.static|\.to)?|driver|user|lifecycle\.\w+|volume_mount\.(volume|destination)"
    r"|config\.(image|image_path|jar_path|command|args|privileged|network_mode|volumes|mount\.(source|target))"
    r"|resources\.(cpu|cores|memory|memory_max|device(\.count)?)"
)
_FIRST = ("count", "driver", "config.image", "config.command", "config.args", "resources.cpu", "resources.memory")


def outline(job: Side) -> Differences:
    keys = [key for key in job.fields if _TELLING.fullmatch(defaults.bare_name(key))]
    blocks = list(dict.fromkeys([(), *(key[:depth] for key in job.fields for depth in (1, 2))]))
    fields = []
    for block in filter(_is_job_group_or_task, blocks):
        own = [key for key in keys if labels.split(key)[0] == " ".join(block)]
        for key in sorted(dict.fromkeys([*own, *_always_shown(block, job)]), key=_rank):
            value = job.show(key)
            if value == labels.NAMING.empty_block and key[-1].startswith("port "):
                value = "dynamic"
            fields.append(FieldDiff(*job.name(key), None, value))
    return Differences(tuple(field for field in fields if field.new is not None))


def _rank(key: Key) -> int:
    name = defaults.bare_name(key)
    return _FIRST.index(name) if name in _FIRST else len(_FIRST)


def _is_job_group_or_task(block: Key) -> bool:
    return all(part.startswith(('group "', 'task "')) for part in block)


def _always_shown(block: Key, job: Side) -> list[Key]:
    """Its size, even where that is left to the defaults."""
    if len(block) == 1 and (*block, "scaling", "min") not in job.fields:
        return [(*block, "count")]
    if len(block) == 2:
        processor = "cores" if (*block, "resources", "cores") in job.fields else "cpu"
        return [(*block, "resources", processor), (*block, "resources", "memory")]
    return []
