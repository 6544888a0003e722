"""The values that fill a template from under a key that looks secret, as `db.password` does."""

from collections.abc import Callable

from nomad_ci.hcl.values import Value
from nomad_ci.secrecy import looks_secret


def under_secret_keys(value: Value, change: Callable[[str], str], *, is_secret: bool = False) -> Value:
    """The value, with a change to each text that stands under a key such as `password`."""
    if isinstance(value, dict):
        members = {
            key: under_secret_keys(item, change, is_secret=is_secret or looks_secret(key))
            for key, item in value.items()
        }
        return type(value)(members)
    if isinstance(value, list):
        return type(value)(under_secret_keys(item, change, is_secret=is_secret) for item in value)
    return change(value) if is_secret and isinstance(value, str) and value else value


def texts_under_secret_keys(value: Value) -> list[str]:
    found: list[str] = []

    def note(text: str) -> str:
        found.append(text)
        return text

    under_secret_keys(value, note)
    return found
