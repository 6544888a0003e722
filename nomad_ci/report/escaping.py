"""Keeps users' text as text, in terminals, workflow logs and Markdown."""

import re

PLAIN_URL = re.compile(r"https?://[\w.:/%~@?=\[\]-]+", re.ASCII)

# Control characters, marks that reorder text, and bytes that were not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufeff]")
_LEADING_COMMAND = re.compile(r"(?m)^([^\S\n]*)::")
_MARKDOWN_PUNCTUATION = re.compile(r"[\\`*_\[\]<>|~&$!]")
_AUTOLINKED = re.compile(r"[@#](?=\w)|:(?=//|(?!\d\d:)\w+:)|(?<=www)\.")
_NAMED = {"\n": "\\n", "\r": "\\r"}


def printable(text: str) -> str:
    """One line, with anything that a terminal would act on written out."""
    return _UNPRINTABLE.sub(lambda found: _NAMED.get(found[0]) or ascii(found[0])[1:-1], text)


def inert(output: str) -> str:
    """An Actions runner obeys `::` at the start of a line, and `##[` anywhere."""
    return _LEADING_COMMAND.sub(r"\1\\::", output).replace("##[", "##\\[")


def _fence(text: str, least: int) -> str:
    """A run of backticks longer than any in the text."""
    longest = max(map(len, re.findall(r"`+", text)), default=0)
    return "`" * max(least, longest + 1)


def code(text: str) -> str:
    shown = printable(text) or " "
    fence = _fence(shown, 1)
    if "`" in shown:
        return f"{fence} {shown} {fence}"
    return f"{fence}{shown}{fence}"


def prose(text: str) -> str:
    """A message, in which backticks mark code and nothing else is markup."""
    pieces = re.split(r"(?<!`)`([^`]+)`(?!`)", printable(text))
    pieces[0::2] = map(_literal, pieces[0::2])
    pieces[1::2] = map(code, pieces[1::2])
    return "".join(pieces)


def _literal(text: str) -> str:
    # A backslash does not stop a mention or a link, but a zero-width space does.
    return _AUTOLINKED.sub("\\g<0>\u200b", _MARKDOWN_PUNCTUATION.sub(r"\\\g<0>", text))


def cell(markdown: str) -> str:
    """A table splits at a pipe even inside code."""
    return re.sub(r"(\\*)\|", _escaped_pipe, markdown)


def _escaped_pipe(found: re.Match[str]) -> str:
    backslashes = found[1]
    if len(backslashes) % 2:  # escaped already
        return found[0]
    return f"{backslashes}\\|"


def html_code(text: str) -> str:
    import html

    return f"<code>{html.escape(printable(text), quote=False)}</code>"


def diff_block(lines: list[str]) -> str:
    body = "\n".join(map(printable, lines))
    fence = _fence(body, 3)
    return f"{fence}diff\n{body}\n{fence}"
