"""What a deploy tells whoever is watching it."""

from typing import Protocol


class Progress(Protocol):
    """A display of a deploy as it goes."""

    def announce(self, text: str) -> None: ...
    def update(self, job: str, text: str) -> None: ...
    def finish(self, job: str, text: str) -> None: ...

    def task_log(self, job: str, task: str, lines: list[str]) -> None:
        """Logs can hold anything, so they go here and into no report."""
