"""What the rules of an ACL policy grant, and the mistakes in them that Nomad would refuse."""

import difflib
import re
from collections.abc import Collection, Iterator

from nomad_ci.hcl.nodes import HclError
from nomad_ci.resources import syntax
from nomad_ci.resources.hcl1 import Body, Item

_LEVELS = ("deny", "read", "list", "scale", "write")
_OF_VARIABLES = ("deny", "read", "list", "write", "destroy")
_CAPABILITIES = {
    "namespace": (
        "deny", "list-jobs", "parse-job", "read-job", "submit-job", "plan-job", "register-job", "deregister-job",
        "purge-job", "revert-job", "evaluate-job", "tag-job-version", "stable-job", "force-periodic-job",
        "dispatch-job", "scale-job", "read-job-scaling", "list-scaling-policies", "read-scaling-policy",
        "fail-deployment", "pause-deployment", "promote-deployment", "unblock-deployment", "cancel-deployment",
        "set-alloc-health-deployment", "read-logs", "read-fs", "alloc-exec", "alloc-node-exec", "alloc-lifecycle",
        "gc-allocation", "pause-allocation", "delete-service-registration", "sentinel-override",
        "submit-recommendation", "csi-register-plugin", "csi-write-volume", "csi-read-volume", "csi-list-volume",
        "csi-mount-volume", "host-volume-create", "host-volume-register", "host-volume-read", "host-volume-write",
        "host-volume-delete",
    ),
    "host_volume": ("deny", "mount-readonly", "mount-readwrite"),
    "node_pool": ("deny", "read", "write", "delete"),
}  # fmt: skip
_A_SLIP = 0.88  # how like a known name one must be, not to be taken for a newer Nomad's


def check(body: Body) -> None:
    """Raises `HclError` for the first mistake."""
    for rule, inner in _blocks(body):
        for level, offset in _texts(inner, "policy"):
            _require_among(level, _LEVELS, "`policy`", offset)
        for name, offset in _unknown_in(rule, inner):
            if close := difflib.get_close_matches(name, _CAPABILITIES[rule.keys[0]], n=1, cutoff=_A_SLIP):
                raise HclError(f"there is no capability `{name}`", offset, f"Did you mean `{close[0]}`?")
        for path, granted in _variable_rules(inner):
            if path.keys[-1].startswith("/"):
                hint = f"Write `{path.keys[-1].lstrip('/')}`."
                raise HclError("the path of a Variable cannot begin with `/`", path.offset, hint)
            for name, offset in _texts(granted, "capabilities"):
                _require_among(name, _OF_VARIABLES, "capability for Variables", offset)


def unknown_capabilities(source: str) -> list[str]:
    """Those that only a newer Nomad could have."""
    if syntax.is_json(source):
        return []
    return [name for rule, inner in _blocks(syntax.hcl1(source)) for name, _ in _unknown_in(rule, inner)]


def may_read_variable(source: str, namespace: str, path: str) -> bool:
    """False only if it is certain that these rules do not grant it."""
    try:
        if syntax.is_json(source):  # there, a label cannot be told from a key
            return True
        body = syntax.hcl1(source)
    except HclError:
        return True
    for rule, inner in _blocks(body, "namespace"):
        if not _matches(rule.keys[1] if len(rule.keys) > 1 else "default", namespace):
            continue
        for pattern, granted in _variable_rules(inner):
            if _matches(pattern.keys[-1], path) and any(name == "read" for name, _ in _texts(granted, "capabilities")):
                return True
    return False


def surely_lists_variable(sources: Collection[str], namespace: str, path: str) -> bool:
    """Whether a token with these policies is shown the path. Every rule that could decide must allow it."""
    if any(map(syntax.is_json, sources)):
        return False
    try:
        rules = [pair for source in sources for pair in _blocks(syntax.hcl1(source), "namespace")]
    except HclError:
        return False
    is_granted = False
    for rule, inner in rules:
        label = rule.keys[1] if len(rule.keys) > 1 else "default"
        if not _matches(label, namespace):
            continue
        is_denied = any(name == "deny" for key in ("policy", "capabilities") for name, _ in _texts(inner, key))
        if is_denied and label == namespace:
            return False
        # Nomad matches the namespace and the path as one text, so a rule under a glob can be the closest.
        for pattern, granted in _variable_rules(inner):
            if not _matches(pattern.keys[-1], path):
                continue
            names = {name for name, _ in _texts(granted, "capabilities")}
            if "deny" in names or names.isdisjoint(("list", "read")):
                return False
            is_granted |= label == namespace
    return is_granted


def _require_among(name: str, known: Collection[str], noun: str, offset: int) -> None:
    if name and name not in known:
        raise HclError(f"`{name}` is no {noun}", offset, f"Use one of: {', '.join(known)}.")


def _unknown_in(rule: Item, inner: Body) -> list[tuple[str, int]]:
    known = _CAPABILITIES.get(rule.keys[0])
    return [(name, offset) for name, offset in _texts(inner, "capabilities") if known and name not in known]


def _variable_rules(namespace: Body) -> Iterator[tuple[Item, Body]]:
    for _, variables in _blocks(namespace, "variables"):
        yield from _blocks(variables, "path")


def _blocks(body: Body, kind: str | None = None) -> Iterator[tuple[Item, Body]]:
    for item in body:
        if kind in (None, item.keys[0]):
            values = item.value if isinstance(item.value, tuple) else (item.value,)
            yield from ((item, value) for value in values if isinstance(value, Body))


def _texts(body: Body, key: str) -> Iterator[tuple[str, int]]:
    for item in body:
        if item.keys[0] == key:
            values = item.value if isinstance(item.value, tuple) else (item.value,)
            yield from ((value, item.offset) for value in values if isinstance(value, str))


def _matches(pattern: str, name: str) -> bool:
    return re.fullmatch(".*".join(map(re.escape, re.split(r"\*+", pattern))), name) is not None
