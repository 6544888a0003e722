"""The variables that are in scope at one point of a walk through a template."""

from typing import Generic, TypeVar

T = TypeVar("T")


class Variables(Generic[T]):
    """What is known of each. A look-up costs the same however many there are."""

    def __init__(self) -> None:
        self._declared: list[str] = []
        self._values: dict[str, list[T]] = {}

    def declare(self, name: str, value: T) -> None:
        self._declared.append(name)
        self._values.setdefault(name, []).append(value)

    def assign(self, name: str, value: T) -> None:
        if values := self._values.get(name):
            values[-1] = value

    def get(self, name: str) -> T | None:
        values = self._values.get(name)
        return values[-1] if values else None

    def mark(self) -> int:
        return len(self._declared)

    def forget_since(self, mark: int) -> None:
        while len(self._declared) > mark:
            self._values[self._declared.pop()].pop()

    def was_ever_declared(self, name: str) -> bool:
        return name in self._values

    def latest(self, count: int) -> list[str]:
        return self._declared[-count:]
