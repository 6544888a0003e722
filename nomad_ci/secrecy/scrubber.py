"""A filter that takes secrets out of text that we did not write, in whatever form that text has them."""

import base64
import itertools
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote_plus

from nomad_ci.core.results import HIDDEN

_WORD = re.compile(r"\(hidden\)|[^\W_]+")
_ESCAPED_RUN = re.compile(r"(?:[\w.~+%-]|\\\S)+")
_BASE64_RUN = re.compile(r"[A-Za-z0-9+/_-]{6,}=*")
_HEX_RUN = re.compile(r"[0-9A-Fa-f]{8,}")
_SHORTEST_SECRET = 4
_PIECE = 6  # this many characters of a word give it away


class Scrubber:
    """A filter for what Nomad or a task says about one job.

    `secrets` are known to be secret. `suspects` are all else that the job holds: whatever part of them is not in
    `public` may have come from a secret, and is hidden too. That needs no knowledge of the secret itself.

    A word is hidden if it holds such a word or a piece of one. A word that is short, or public, is hidden where it
    stands beside its neighbour in the job.
    """

    def __init__(self, secrets: Iterable[str], suspects: Iterable[str], public: Iterable[str]) -> None:
        values = sorted({text.strip() for text in secrets if text.strip()}, key=len, reverse=True)
        private = [_words(text) for text in (*values, *suspects)]
        known = [_words(text) for text in public]
        self._values = [text for text in values if len(text) >= _SHORTEST_SECRET]
        self._public_words = {word for words in known for word in words}
        self._words = {word for words in private for word in words if _is_telling(word)} - self._public_words
        self._pieces = {piece for word in self._words for piece in _pieces_of(word)}
        self._pairs = _pairs(private) - _pairs(known)

    def __call__(self, text: str) -> str:
        text = _ESCAPED_RUN.sub(lambda run: self._unless_encoded(run[0], _unescaped(run[0])), text)
        text = _HEX_RUN.sub(lambda run: self._unless_encoded(run[0], _from_hex(run[0])), text)
        text = _BASE64_RUN.sub(lambda run: self._unless_encoded(run[0], _from_base64(run[0])), text)
        return re.sub(r"\(hidden\)(?:[^\w\n]{1,3}\(hidden\)|_\(hidden\))+", HIDDEN, self._without_words(text))

    def _unless_encoded(self, run: str, readings: Iterable[str]) -> str:
        """A task may encode a secret by itself, as in a URL or an `Authorization` header."""
        for reading in readings:
            if reading != run and self._holds_private(reading):
                return HIDDEN
        return run

    def _holds_private(self, text: str) -> bool:
        """For decoded text, which is mostly noise: only what is too long to turn up by chance counts."""
        if any(value in text for value in self._values):
            return True
        words = _words(text)
        if any(len(word) >= _SHORTEST_SECRET and self._is_private(word) for word in words):
            return True
        return any(pair in self._pairs and len("".join(pair)) >= _SHORTEST_SECRET for pair in itertools.pairwise(words))

    def _without_words(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, HIDDEN)
        words = _words(text)
        hidden = [self._is_private(word) for word in words]
        for position, pair in enumerate(itertools.pairwise(words)):
            if pair in self._pairs:
                hidden[position] = hidden[position + 1] = True
        verdicts = iter(hidden)
        return _WORD.sub(lambda word: HIDDEN if next(verdicts) else word[0], text)

    def _is_private(self, word: str) -> bool:
        if word in self._words:
            return True
        if word in self._public_words:
            return False
        lengths = range(_SHORTEST_SECRET, _PIECE + 1)
        return any(word[start : start + length] in self._pieces for length in lengths for start in range(len(word)))


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


def _pairs(texts: Iterable[list[str]]) -> set[tuple[str, str]]:
    return {pair for words in texts for pair in itertools.pairwise(words)}


def _is_telling(word: str) -> bool:
    """A short word, or a small number, is as likely to be Nomad's own."""
    return len(word) >= _SHORTEST_SECRET or not (word.isalpha() or word.isdigit())


def _pieces_of(word: str) -> list[str]:
    if len(word) < _SHORTEST_SECRET:
        return []
    return [word[start : start + _PIECE] for start in range(max(len(word) - _PIECE, 0) + 1)]


def _unescaped(run: str) -> Iterator[str]:
    yield unquote_plus(run)
    text = re.sub(r"\\(?:u([0-9A-Fa-f]{4})|x([0-9A-Fa-f]{2}))", lambda code: chr(int(code[1] or code[2], 16)), run)
    yield re.sub(r"\\[nrt]|\\", " ", text)


def _from_hex(run: str) -> Iterator[str]:
    """From each place where the encoded part may begin."""
    for start in range(2):
        digits = run[start:]
        yield bytes.fromhex(digits[: len(digits) // 2 * 2]).decode(errors="replace")


def _from_base64(run: str) -> Iterator[str]:
    """From each place where the encoded part may begin, and in either alphabet."""
    for start in range(4):
        letters = run.rstrip("=")[start:]
        if len(letters) % 4 == 1:
            letters = letters[:-1]
        yield base64.urlsafe_b64decode(letters + "===").decode(errors="replace")
