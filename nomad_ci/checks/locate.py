"""From a finding's field to the file and line that the mistake was written on."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nomad_ci.checks import api_json_places
from nomad_ci.checks.model import Field, Finding
from nomad_ci.core import disk
from nomad_ci.core.problems import line_at
from nomad_ci.hcl.nodes import Attribute, Block
from nomad_ci.render.sources import JobSources

_SHORTEST_CLUE = 4  # outside the setting itself, anything shorter could be a coincidence
_WORD = re.compile(r"[$%]?\{*[^\s{}\"'\\]+|\S")
_LOCAL = re.compile(r"\blocal\.([\w-]+)")
# What stands before a value's own text, where a short clue could match by chance.
_OPENING = re.compile(r"[\w-]+\s*=\s*(?:<<-?[\w-]+|local\.[\w-]+)?")


class _Span(NamedTuple):
    """A part of one file."""

    path: str
    source: str
    start: int
    end: int


class _Clue(NamedTuple):
    """A text to search for, and how many times it comes before the mistake."""

    text: str
    earlier: int

    def offset_in(self, span: _Span) -> int | None:
        # An HCL string doubles the `$` of `${`, and escapes quotes and backslashes.
        pattern = "".join(rf"\\?{re.escape(sign)}" if sign in '"\\' else re.escape(sign) for sign in self.text)
        pattern = re.sub(r"(\\\$|%)(?=\\\{)", r"\1{1,2}", pattern)
        offsets = [found.start() for found in re.compile(pattern).finditer(span.source, span.start, span.end)]
        return offsets[min(self.earlier, len(offsets) - 1)] if offsets else None


class Locator:
    """The places in one job's files."""

    def __init__(self, sources: JobSources) -> None:
        self._analysis, public = sources.analysis, sources.public
        self._jobspec, self._source = public.jobspec, self._analysis.outline.source
        self._file = self._analysis.outline.whole_file()
        self._other_files = []
        for path, content in (*public.files.items(), *public.var_files):
            text = disk.decode_leniently(content)
            self._other_files.append(_Span(path, text, 0, len(text)))

    def place_of(self, finding: Finding) -> tuple[str, int]:
        setting = self._span_of(finding.field)
        for span, clue in self._searches(finding, setting):
            offset = clue.offset_in(span)
            if offset is not None:
                return self._place(span, offset)
        return self._place(setting, setting.start)

    def _searches(self, finding: Finding, setting: _Span) -> Iterator[tuple[_Span, _Clue]]:
        """Where the text can have come from, likeliest first: the setting, a `file()`, and a local or a var file."""
        text = finding.text
        if not text:
            return
        offset = min(finding.offset, len(text.rstrip()) - 1)
        start = text.rfind("\n", 0, offset) + 1
        line = text[start:].partition("\n")[0].strip()
        word = _WORD.match(text, offset)
        clues = [_Clue(line, text.count(line, 0, start))] if line else []
        if word:
            clues.append(_Clue(word[0], text.count(word[0], 0, offset)))
        for span in self._other_files:
            if span.source.strip() == text.strip():
                yield from ((span, clue) for clue in clues)
        values = self._values(setting)
        yield from ((value, clue) for clue in clues for value in values)
        for clue in clues:
            if len(clue.text) >= _SHORTEST_CLUE:
                for span in (*self._other_files, setting._replace(start=0, end=len(self._source))):
                    yield span, clue

    def _values(self, setting: _Span) -> list[_Span]:
        """The text of a setting's value, and of each local that it is made from."""
        unseen = {
            item.name: setting._replace(start=item.offset, end=_end_of(item, block) or block.end or len(self._source))
            for block in self._file.blocks("locals")
            for item in block.body
            if isinstance(item, Attribute)
        }
        spans, values = [setting], []
        for span in spans:
            names = _LOCAL.findall(span.source, span.start, span.end)
            spans += [unseen.pop(name) for name in dict.fromkeys(names) if name in unseen]
            opening = _OPENING.match(span.source, span.start, span.end)
            values.append(span._replace(start=opening.end()) if opening else span)
        return values

    def _place(self, span: _Span, offset: int) -> tuple[str, int]:
        line = line_at(span.source, offset)
        filling = self._analysis.filling
        if span.source is self._source and filling and filling.variant.lines:
            lines = filling.variant.lines
            line = lines[min(line, len(lines)) - 1]
        return span.path, line

    def _span_of(self, field: Field) -> _Span:
        """As far in as the jobspec writes the field out. Beyond that, as in a map, its names are searched for."""
        steps = list(field)
        span = _Span(self._jobspec, self._source, 0, len(self._source))
        if self._analysis.outline.syntax == "api-json":
            return _Span(self._jobspec, self._source, *api_json_places.span_of(self._source, field))
        block = next(iter(self._file.blocks("job")), None)
        while block:
            span = span._replace(start=block.offset, end=block.end or span.end)
            if not steps:
                break
            if attribute := block.attribute(str(steps[0])):
                span = span._replace(start=attribute.offset, end=_end_of(attribute, block) or span.end)
                del steps[0]
                break
            block = _inner_block(block, steps)
        for name in (step for step in steps if isinstance(step, str)):
            key = re.compile(rf'(?<![\w.-])"?{re.escape(name)}"?\s*[=:{{]', re.IGNORECASE)
            if found := key.search(span.source, span.start, span.end):
                span = span._replace(start=found.start())
        return span


def _inner_block(block: Block, steps: list[str | int]) -> Block | None:
    """The block that the first steps name, which are then taken off the list."""
    kind, choice = str(steps[0]), steps[1] if len(steps) > 1 else None
    written = block.blocks(kind)
    dynamic = [
        inner for outer in block.blocks("dynamic") if outer.labels == (kind,) for inner in outer.blocks("content")
    ]
    labelled = [inner for inner in written if inner.labels == (choice,)]
    if labelled or isinstance(choice, int) or kind in ("group", "task"):
        if isinstance(choice, int):
            labelled = written[choice : choice + 1]
        found = next(iter([*labelled, *dynamic]), None)
        if found or kind == "group":  # a task can stand directly in the job
            del steps[:2]
            return found or block
        return None
    if found := next(iter([*written, *dynamic]), None):
        del steps[0]
    return found


def _end_of(attribute: Attribute, block: Block) -> int | None:
    return min((item.offset for item in block.body if item.offset > attribute.offset), default=None)
