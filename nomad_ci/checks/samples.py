"""Values that fit where a variable is used, such as a schedule for `cron`, to validate a job that lacks its own."""

import re
from collections.abc import Mapping

from nomad_ci.hcl import nodes
from nomad_ci.hcl.nodes import Attribute, Block, Expression
from nomad_ci.lock.outline import Outline

# Some settings must be more or less than others, so they have a second value to try.
Sample = tuple[str, ...]

_NUMBER = ("1",)
_DURATION = ("5s", "1h")
_DURATION_NAME = re.compile(r"(.*_)?(timeout|delay|deadline|time|splay|stagger|grace|ttl|after|duration|disconnect)")
_FREE_FORM = ("env", "meta", "canary_meta", "config", "options", "headers", "header", "policy")
# By the setting's name, after that of its block where the name alone does not tell.
_BY_SETTING: dict[str, Sample] = {
    "cron": ("0 0 * * *",), "crons": ("0 0 * * *",), "time_zone": ("UTC",), "timezone": ("UTC",),
    "min_healthy_time": ("1ms",), "healthy_deadline": ("5m", "15s"), "progress_deadline": ("24h",),
    "max_delay": ("24h",), "interval": ("24h",), "check.timeout": ("2s",), "wait.min": ("1ms",), "wait.max": ("24h",),
    "job.type": ("service", "batch"), "check.type": ("tcp", "http"), "volume.type": ("host", "csi"),
    "csi_plugin.type": ("node",), "restart.mode": ("fail",), "network.mode": ("bridge", "host"),
    "artifact.mode": ("any",), "delay_function": ("constant",), "health_check": ("checks",), "hook": ("prestart",),
    "change_mode": ("restart",), "change_signal": ("SIGHUP",), "kill_signal": ("SIGTERM",), "perms": ("644",),
    "provider": ("consul", "nomad"), "address_mode": ("host",), "on_update": ("require_healthy",),
    "protocol": ("http",), "check.path": ("/",), "method": ("GET",), "initial_status": ("passing",),
    "operator": ("=",), "payload": ("optional",), "reconcile": ("best_score",), "propagation_mode": ("private",),
    "access_mode": ("single-node-writer",), "attachment_mode": ("file-system",),
    "checksum": ("sha256:" + "0" * 64,),
    "count": _NUMBER, "canary": _NUMBER, "max_parallel": _NUMBER, "attempts": _NUMBER, "max_files": _NUMBER,
    "max_file_size": _NUMBER, "percent": _NUMBER, "weight": ("50",), "priority": ("50",), "cpu": ("100",),
    "memory": ("10",), "memory_max": ("100000",), "scaling.min": ("0",), "scaling.max": ("10000",),
}  # fmt: skip
_NETWORK = ("10.0.0.0/8",)
_TIMESTAMP = ("2000-01-01T00:00:00Z",)
# By the function, and the argument's position.
_BY_ARGUMENT: dict[tuple[str, int], Sample] = {
    ("jsondecode", 0): ("{}", "[]"), ("yamldecode", 0): ("{}", "[]"), ("csvdecode", 0): ("a",),
    ("base64decode", 0): ("aGlkZGVu",), ("parseint", 0): _NUMBER, ("cidrhost", 0): _NETWORK,
    ("cidrnetmask", 0): _NETWORK, ("cidrsubnet", 0): _NETWORK, ("cidrsubnets", 0): _NETWORK,
    ("timeadd", 0): _TIMESTAMP, ("timeadd", 1): _DURATION, ("formatdate", 1): _TIMESTAMP,
}  # fmt: skip
_HAND_ON = ("try", "coalesce", "coalescelist", "concat", "compact", "trimspace", "chomp", "lower", "upper", "split")


def choices(outline: Outline) -> list[dict[str, str]]:
    """The sets of values to try, each by variable. A member of an object or a map is named as in `schedule.zone`."""
    file = outline.whole_file()
    uses = _Uses(outline.locals)
    uses.in_arguments(file)
    for job in file.blocks("job"):
        uses.in_settings(job, ())
    most = max(map(len, uses.samples.values()), default=0)
    return [{name: sample[turn % len(sample)] for name, sample in uses.samples.items()} for turn in range(most)]


class _Uses:
    """A search for the variables that give a formatted value. The first use of each counts."""

    def __init__(self, local: Mapping[str, Expression]) -> None:
        self.samples: dict[str, Sample] = {}
        self._locals = local
        self._followed: set[tuple[str, tuple[str, ...]]] = set()

    def in_arguments(self, file: Block) -> None:
        for call in nodes.calls(file, frozenset(name for name, _ in _BY_ARGUMENT)):
            for position, argument in enumerate(call.arguments):
                if sample := _BY_ARGUMENT.get((call.name, position)):
                    self._trace(argument, (), sample)

    def in_settings(self, block: Block, outer: tuple[str, ...]) -> None:
        kind = block.kind
        if kind == "dynamic" and block.labels:
            kind = block.labels[0]
        kinds = (kind, *outer)
        for item in block.body:
            if isinstance(item, Block):
                self.in_settings(item, kinds)
            elif sample := _sample_for(item, kinds):
                self._trace(item.value, (), sample)

    def _trace(self, expression: Expression, keys: tuple[str, ...], sample: Sample) -> None:
        """Follows a value back to its variables. `keys` lead to the part of it that is meant."""
        match expression:
            case nodes.Traversal():
                root, own_keys = nodes.reference(expression)
                self._reference(root, (*own_keys, *keys), sample)
            case nodes.Conditional():
                self._trace(expression.if_true, keys, sample)
                self._trace(expression.if_false, keys, sample)
            case nodes.Tuple(items) | nodes.Template((_,) as items):
                for item in items:
                    self._trace(item, keys, sample)
            case nodes.Object(items) if keys:
                for key, item in items:
                    if key == nodes.Literal(keys[0]):
                        self._trace(item, keys[1:], sample)
            case nodes.Call(name, arguments) if name in _HAND_ON:
                for argument in arguments:
                    self._trace(argument, keys, sample)
            case nodes.Template(parts) | nodes.Call("format", parts) | nodes.Operation(_, parts):
                for part in parts:
                    self._trace(part, (), _for_a_part(sample))

    def _reference(self, root: str, keys: tuple[str, ...], sample: Sample) -> None:
        if root == "var":
            self.samples.setdefault(".".join(keys), sample)
        elif root == "local" and keys and keys[0] in self._locals and (keys[0], keys[1:3]) not in self._followed:
            self._followed.add((keys[0], keys[1:3]))
            self._trace(self._locals[keys[0]], keys[1:], sample)


def _sample_for(setting: Attribute, kinds: tuple[str, ...]) -> Sample | None:
    """`kinds` are those of the blocks around it, innermost first."""
    if setting.name != "checksum" and any(kind in _FREE_FORM for kind in kinds):
        return None
    for name in (*(f"{kind}.{setting.name}" for kind in kinds), setting.name):
        if name in _BY_SETTING:
            return _BY_SETTING[name]
    if _DURATION_NAME.fullmatch(setting.name):
        return _DURATION
    return None


def _for_a_part(sample: Sample) -> Sample:
    """For a variable that gives just a piece, as in `"${var.seconds}s"`."""
    if sample == _BY_SETTING["checksum"]:
        return ("0" * 64, "0" * 32)
    return ("1", "20")
