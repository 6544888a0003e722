"""python-hcl2's grammar as a parser. Its own parser also notes where each rule lies, which takes a third of a parse."""

import contextlib
import functools
import os
from pathlib import Path

import hcl2.parser
from hcl2.postlexer import PostLexer
from lark import Lark, Token, Tree

_cache_file = hcl2.parser.PARSER_FILE.with_name(".nomad-ci-grammar.bin")


def keep_in(directory: str) -> None:
    """For where the compiled grammar cannot be kept beside python-hcl2. Compiling it takes seconds."""
    global _cache_file
    if not _cache_file.exists() and not os.access(_cache_file.parent, os.W_OK):
        with contextlib.suppress(OSError):
            os.makedirs(directory, exist_ok=True)
            _cache_file = Path(directory, "grammar")


@functools.cache
def load() -> Lark:
    return Lark.open(
        "hcl2.lark", rel_to=hcl2.parser.__file__, parser="lalr", postlex=PostLexer(), cache=str(_cache_file)
    )


def parse(text: str) -> Tree[Token]:
    return load().parse(f"{text}\n")  # the grammar needs the last line to end
