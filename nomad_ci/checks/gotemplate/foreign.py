"""Tells when a mistake is really a part of another tool's template, which Nomad was never meant to fill."""

import re

_PROMETHEUS = (
    r"\$(?:labels|value|externalLabels|externalURL)\b|\bhumanize(?:1024|Duration|Percentage|Timestamp)?\b"
    r"|\b(?:reReplaceAll|graphLink|tableLink)\b"
)
# What stands in the action that has the mistake, and the tool that this is typical of.
_SIGNS = (
    (r"\.(?:CommonLabels|CommonAnnotations|GroupLabels|Alerts)\b|template \"(?:__|\w+\.default\.)", "Alertmanager"),
    (r"\.(?:Values|Release|Chart)\.|^\W*include \"", "Helm"),
    (r"^[#/>^{!&]\s*\w", "Mustache or Handlebars"),
    (r"^\s*json \.", "Docker"),
)
_REACH = 300  # characters either side of the mistake


def owner(text: str, offset: int, left: str, right: str) -> str | None:
    """The tool whose action has a mistake at this offset, if that is evident."""
    start = text.rfind(left, max(0, offset - _REACH), offset + len(left))
    if start < 0:
        return None
    if start and text.startswith(left, start - 1):
        start -= 1
    before = text[max(0, start - _REACH) : start].rpartition("\n")[2]
    action = text[start + len(left) : offset + _REACH].partition(right)[0]
    if re.match(_PROMETHEUS, text[offset : offset + _REACH]) and not _declares(text, offset):
        return "Prometheus"
    for sign, tool in _SIGNS:
        if re.search(sign, action):
            return tool
    if "legendFormat" in before:
        return "Grafana"
    if before.endswith("$") and re.match(r"\s*[a-z]+\.\w", action):
        return "GitHub Actions"
    if re.search(r"\{%-? *(?:if|for|set|block|include|raw) ", text) or re.match(r"\s*(?:states|is_state)\(", action):
        return "Jinja"
    return None


def _declares(text: str, offset: int) -> bool:
    """`$value` is also a common name for a loop's variable, and without Prometheus's own words is taken for one."""
    if not text.startswith("$value", offset):
        return False
    return ":=" in text and not re.search(r"\balert\"?:|\$labels\b", text)


def is_placeholder(text: str, name: str, offset: int, left: str, right: str) -> bool:
    """Whether the name stands alone in its action, as a value does in Jinja, Mustache and many others."""
    before = text[max(0, offset - _REACH) : offset].rstrip(" -")
    after = text[offset + len(name) : offset + len(name) + _REACH]
    return before.endswith(left) and re.match(rf"(?:\.\w+)* *-?{re.escape(right)}", after) is not None


def delimiters_hint(text: str, left: str) -> str:
    pairs = (("[[", "]]"), ("<%", "%>"), ("[%", "%]"), ("{{{{", "}}}}"))
    new_left, new_right = next((pair for pair in pairs if pair[0] not in text), pairs[-1])
    return (
        f'set `left_delimiter = "{new_left}"` and `right_delimiter = "{new_right}"` in the `template` block, and use '
        f"those for Nomad's own actions. Nomad then leaves `{left}` alone."
    )
