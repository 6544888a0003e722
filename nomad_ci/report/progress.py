"""A deploy's progress: lines that redraw in a terminal, plain lines anywhere else."""

import os
import shutil
import threading
import time
from typing import TextIO

from nomad_ci.report.escaping import inert, printable

_MOST_LIVE_LINES = 15


class ProgressLines:
    """The progress of every job in a deploy, written to one stream from any thread."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._is_live = stream.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("CI")
        self._states: dict[str, str] = {}
        self._began: dict[str, float] = {}
        self._drawn = 0
        self._guard = threading.Lock()

    def announce(self, text: str) -> None:
        with self._guard:
            self._write([text])

    def update(self, job: str, text: str) -> None:
        with self._guard:
            is_new = self._states.get(job) != text
            self._states[job] = text
            self._began.setdefault(job, time.monotonic())
            self._write_state(job, text, is_news=is_new)

    def finish(self, job: str, text: str) -> None:
        with self._guard:
            was_watched = self._states.pop(job, None) is not None
            self._write_state(job, text, is_news=was_watched)

    def task_log(self, job: str, task: str, lines: list[str]) -> None:
        with self._guard:
            self._write([f"{job}: the last lines of stderr from task {task}:", *(f"  | {line}" for line in lines)])

    def _write_state(self, job: str, text: str, *, is_news: bool) -> None:
        """A log gets a line for each piece of news. A terminal is only redrawn."""
        if is_news and not self._is_live:
            self._write([f"{job}: {text}"])
        else:
            self._write([])

    def _write(self, lines: list[str]) -> None:
        text = inert("".join(f"{printable(line)}\n" for line in lines))
        if self._is_live:
            width = shutil.get_terminal_size().columns - 1
            now = time.monotonic()
            live = [f"{job}: {state} ({now - self._began[job]:.0f}s)" for job, state in self._states.items()]
            rows = [printable(line)[:width] for line in live[:_MOST_LIVE_LINES]]
            if self._drawn:
                text = f"\x1b[{self._drawn}F\x1b[J{text}"  # erases the rows that were drawn last time
            text += "".join(f"{row}\n" for row in rows)
            self._drawn = len(rows)
        self._stream.write(text)
        self._stream.flush()
