"""What differs between two versions of a job, as fields and line diffs."""

import re
import unicodedata
from dataclasses import dataclass

from nomad_ci.core.results import FieldDiff, TextDiff
from nomad_ci.nomad import defaults, labels
from nomad_ci.nomad.fields import Key
from nomad_ci.plan.jobs.sides import Sides
from nomad_ci.render import line_diff
from nomad_ci.render.safe_job import SafeJob
from nomad_ci.render.showing import RANDOM

# What a new job is: what it runs, how many, how large, and with which ports and volumes.
_TELLING = re.compile(
    r"type|periodic\.crons?|parameterized|count|scaling\.(min|max)|volume\.(type|source|read_only)"
    r"|(resources\.)?network\.port(\.static|\.to)?|driver|user|lifecycle\.\w+|volume_mount\.(volume|destination)"
    r"|config\.(image|image_path|jar_path|command|args|privileged|network_mode|volumes|mount\.(source|target))"
    r"|resources\.(cpu|cores|memory|memory_max|device(\.count)?)"
)
_FIRST = ("count", "driver", "config.image", "config.command", "config.args", "resources.cpu", "resources.memory")


@dataclass(frozen=True)
class Differences:
    """The fields and texts of one job that differ."""

    fields: tuple[FieldDiff, ...] = ()
    texts: tuple[TextDiff, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not self.fields and not self.texts


def describe(sides: Sides) -> Differences:
    if sides.new and not sides.old:
        return Differences(_outline(sides.new, sides.keys))
    fields, texts = list[FieldDiff](), list[TextDiff]()
    if sides.old and sides.new:
        fields, texts = _between(sides, sides.old, sides.new)
        fields += [FieldDiff(*sides.new.name(key), RANDOM, RANDOM) for key in sides.random_keys]
    if sides.shows_files:
        shown = {text.title for text in texts}
        for path in sorted((sides.old_files.keys() | sides.new_files.keys()) - shown):
            before, after = sides.old_files.get(path), sides.new_files.get(path)
            if before != after:
                texts.append(line_diff.file_diff(path, before or b"", after or b""))
    return Differences(tuple(fields), tuple(texts))


def _between(sides: Sides, old: SafeJob, new: SafeJob) -> tuple[list[FieldDiff], list[TextDiff]]:
    files = {**sides.old_files, **sides.new_files}
    fields: dict[Key, FieldDiff] = {}
    texts: list[TextDiff] = []
    for key in sides.keys:
        job = new if key in new.keys else old
        if removed := _removed_block(key, new):
            fields[removed] = FieldDiff(*old.name(removed), "{…}", None)
        elif not old.is_text(key) and not new.is_text(key):
            fields[key] = FieldDiff(*job.name(key), old.show(key), new.show(key))
        elif lines := line_diff.hunks(old.lines(key), new.lines(key)):
            text = TextDiff(_title(key, job, files), lines)
            if text.title not in files or text not in texts:  # one file can be several templates
                texts.append(text)
    # Each block is headed once, so its fields must come together.
    blocks = list(dict.fromkeys(["", *(field.block for field in fields.values())]))
    return sorted(fields.values(), key=lambda field: blocks.index(field.block)), texts


def _removed_block(key: Key, new: SafeJob) -> Key | None:
    """The group or task around a field, if that has gone as a whole."""
    for depth in (1, 2):
        if len(key) > depth and _is_job_group_or_task(key[depth - 1 : depth]) and key[:depth] not in new.blocks:
            return key[:depth]
    return None


def _title(key: Key, job: SafeJob, files: dict[str, bytes]) -> str:
    """The path of the file that a text is, or else the field's name."""
    for path, content in files.items():
        if job.is_the_file(key, unicodedata.normalize("NFC", content.decode(errors="replace"))):
            return path
    return " ".join(filter(None, job.name(key)))


def _outline(job: SafeJob, keys: tuple[Key, ...]) -> tuple[FieldDiff, ...]:
    """A new job, in a few of its fields."""
    telling = [key for key in keys if _TELLING.fullmatch(defaults.bare_name(key))]
    blocks = list(dict.fromkeys([(), *(key[:depth] for key in keys for depth in (1, 2))]))
    fields = []
    for block in filter(_is_job_group_or_task, blocks):
        own = [key for key in telling if labels.split(key)[0] == " ".join(block)]
        sizes = [key for key in _sizes_of(block, keys) if key in keys or key not in job.keys]
        for key in sorted(dict.fromkeys([*own, *sizes]), key=_rank):
            value = job.show(key)
            if value == labels.NAMING.empty_block and key[-1].startswith("port "):
                value = "dynamic"
            if value is not None:
                fields.append(FieldDiff(*job.name(key), None, value))
    return tuple(fields)


def _rank(key: Key) -> int:
    name = defaults.bare_name(key)
    return _FIRST.index(name) if name in _FIRST else len(_FIRST)


def _is_job_group_or_task(block: Key) -> bool:
    return all(part.startswith(('group "', 'task "')) for part in block)


def _sizes_of(block: Key, keys: tuple[Key, ...]) -> list[Key]:
    """They are shown even where they are left to the defaults."""
    if len(block) == 1 and (*block, "scaling", "min") not in keys:
        return [(*block, "count")]
    if len(block) == 2:
        processor = "cores" if (*block, "resources", "cores") in keys else "cpu"
        return [(*block, "resources", processor), (*block, "resources", "memory")]
    return []
