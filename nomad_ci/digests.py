"""Short, stable digests of JSON values."""

import hashlib
import json


def digest(value: object, length: int = 24) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:length]
