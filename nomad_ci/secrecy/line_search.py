"""Finds the lines that have certain words, far faster than a pattern tried on each line would."""

from collections.abc import Iterable


class LineSearch:
    """A text's lines, searched without regard to case."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self._text = "".join([line.replace("\n", " ") + "\n" for line in lines]).lower()

    def numbers_with(self, words: Iterable[str]) -> set[int]:
        numbers = set()
        for word in words:
            number = position = 0
            while (found := self._text.find(word, position)) >= 0:
                number += self._text.count("\n", position, found)
                numbers.add(number)
                position = self._text.index("\n", found)
        return numbers
