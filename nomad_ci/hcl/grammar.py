"""python-hcl2's grammar and lexer, as a parser.

Its own parser also notes where each rule lies, which takes a third of a parse, and importing its package brings in a
serializer, which takes a tenth of a hook's run. We need neither.
"""

import contextlib
import functools
import importlib.util
import os
from pathlib import Path
from typing import TYPE_CHECKING

from lark import Lark, Token, Tree

if TYPE_CHECKING:
    from hcl2.postlexer import PostLexer


def _package_folder() -> Path:
    found = importlib.util.find_spec("hcl2")
    if not found or not found.origin:
        raise ModuleNotFoundError("python-hcl2 is not installed")
    return Path(found.origin).parent


_FOLDER = _package_folder()
_cache_file = _FOLDER / ".nomad-ci-grammar.bin"


def keep_in(directory: str) -> None:
    """For where the compiled grammar cannot be kept beside python-hcl2. Compiling it takes seconds."""
    global _cache_file
    if not _cache_file.exists() and not os.access(_cache_file.parent, os.W_OK):
        with contextlib.suppress(OSError):
            os.makedirs(directory, exist_ok=True)
            _cache_file = Path(directory, "grammar")


@functools.cache
def load() -> Lark:
    return Lark.open(str(_FOLDER / "hcl2.lark"), parser="lalr", postlex=_post_lexer(), cache=str(_cache_file))


def _post_lexer() -> "PostLexer":
    spec = importlib.util.spec_from_file_location("hcl2.postlexer", _FOLDER / "postlexer.py")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    lexer: PostLexer = module.PostLexer()
    return lexer


def parse(text: str) -> Tree[Token]:
    return load().parse(f"{text}\n")  # the grammar needs the last line to end
