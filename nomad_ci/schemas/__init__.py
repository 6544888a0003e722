"""The JSON Schemas that ship with the package, and checking data against them."""

import json
import os
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from jsonschema import ValidationError

Name = Literal["config", "lock", "output"]


def load(name: Name) -> dict[str, Any]:
    return _read(f"{name}.schema.json")


def load_driver(driver: str) -> dict[str, Any]:
    return _read("drivers", f"{driver}.schema.json")


def _read(*path: str) -> dict[str, Any]:
    with open(os.path.join(os.path.dirname(__file__), *path), encoding="utf-8") as file:
        schema: dict[str, Any] = json.load(file)
    return schema


def violations(name: Name, data: Any) -> list["ValidationError"]:
    # Importing jsonschema takes longer than a whole warm run of the hook.
    from jsonschema import Draft202012Validator

    return list(Draft202012Validator(load(name)).iter_errors(data))
