"""The steps that one evaluation may take. A step is about as much work as one operator.

Whatever does more than that charges for it, beforehand where it can, to the budget of the evaluation under way.
"""

import contextlib
from collections.abc import Hashable, Iterator
from contextvars import ContextVar

from nomad_ci.core import limits
from nomad_ci.hcl.nodes import LimitError

# How much of each kind of work makes a step.
COPIED_CHARACTERS = 100  # copied, searched or hashed as a whole
COMPARED_CHARACTERS = 1000
SCANNED_CHARACTERS = 10  # looked at one by one
VISITED_ITEMS = 8

_current: ContextVar["Budget | None"] = ContextVar("budget", default=None)


class Budget:
    """The steps that one evaluation has taken, and in `paid_for` the results that it may use again for nothing."""

    def __init__(self) -> None:
        self.spent = 0
        self.paid_for: dict[Hashable, object] = {}

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self.spent > limits.EVALUATION_STEPS:
            raise LimitError(f"evaluation takes more than {limits.EVALUATION_STEPS:,} steps")

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


def current() -> Budget | None:
    return _current.get()


def charge(amount: int, *, per_step: int = 1) -> None:
    """Charges for an amount of work, if an evaluation is under way."""
    if amount >= per_step and (budget := _current.get()):
        budget.spend(amount // per_step)
