"""The kinds of job that behave differently."""

from typing import NamedTuple


class Shape(NamedTuple):
    """A job's type, and whether it is periodic or parameterized. Nomad refuses to change these in an existing job."""

    type: str = "service"
    is_periodic: bool = False
    is_parameterized: bool = False

    @property
    def is_parent(self) -> bool:
        """Such a job runs nothing itself; its children do."""
        return self.is_periodic or self.is_parameterized

    @property
    def is_one_shot(self) -> bool:
        return self.type in ("batch", "sysbatch") and not self.is_parent

    @property
    def is_per_node(self) -> bool:
        return self.type in ("system", "sysbatch") and not self.is_parent

    def __str__(self) -> str:
        words = []
        if self.is_periodic:
            words.append("periodic")
        if self.is_parameterized:
            words.append("parameterized")
        return " ".join([*words, self.type])
