"""How processor time grows with the input. Ten times the input may take at most twelve times as long."""

import gc
import itertools
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from nomad_ci.checks import template_checks, templates

_RUNS = 5
_MOST_GROWTH = 12

_JOB = """variable "name" {}
variable "settings" {}
job "site" {
  id = var.name
  meta { port = var.settings[var.name] }
}
"""
_TEMPLATE = 'job "${name}" {\n  meta { port = "${settings[name]}" }\n}\n'

_GO_TEMPLATES: dict[str, Callable[[int], str]] = {
    "ordinary": lambda size: '{{ with nomadVar "p" }}A={{ .a | toJSON }}\n{{ end }}' * size,
    "variables": lambda size: "".join(f"{{{{ $v{n} := $v0 }}}}{{{{ $w{n} }}}}" for n in range(size)),
    "one line": lambda size: "A" + "{{ if . }}b{{ else }}c{{ end }}" * size,
    "else if": lambda size: "{{ if 1 }}" + "{{ else if 1 }}A=1" * size + "{{ end }}",
    "pipeline": lambda size: "{{ 1" + " | print 1 2" * size + " }}",
    "calls": lambda size: "".join(f'{{{{define "{n}"}}}}{{{{template "{n + 1}"}}}}{{{{end}}}}' for n in range(size)),
    "no end": lambda size: "{{ if 1 }}" + "{{ if 1 }}{{ end }}" * size,
}
_serial = itertools.count()


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _cold_lock(instances: int, *, is_template: bool) -> float:
    """Locks jobs whose one var file decodes ten lines of YAML for each of them."""
    config = '[jobs."site.nomad.hcl"]\nvar_files = ["shared.tfvars"]\n'
    if is_template:
        config += 'template = "terraform"\n'
    for number in range(instances):
        config += f'[jobs."site.nomad.hcl".instances.site{number}]\nvars = {{ name = "site{number}" }}\n'
    files = {
        "nomad-ci.toml": config,
        "site.nomad.hcl": _TEMPLATE if is_template else _JOB,
        "shared.tfvars": 'settings = yamldecode(file("settings.yml"))\n',
        "settings.yml": "".join(f"site{number}: {number}\n" for number in range(instances * 10)),
    }
    with tempfile.TemporaryDirectory(prefix="nomad-ci-bench-") as folder:
        env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        run = partial(subprocess.run, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
        for name, text in files.items():
            Path(folder, name).write_text(text)
        run(["git", "init", "-q"])
        run(["git", "add", "-A"])
        before = _children_seconds()
        run([sys.executable, "-m", "nomad_ci", "lock"])
        return _children_seconds() - before


def _template_checks(shape: Callable[[int], str], size: int) -> float:
    text = shape(size) + " " * next(_serial)  # a new text each time, since parses are remembered
    template = {"EmbeddedTmpl": text, "Envvars": True}
    job = {"TaskGroups": [{"Name": "group", "Tasks": [{"Name": "task", "Templates": [template]}]}]}
    gc.collect()
    gc.disable()
    try:
        began = time.process_time()
        for check in (template_checks.syntax, template_checks.env_lines, template_checks.vault):
            list(check(job))
        templates.reads(template)
        templates.environment_keys(template)
        return time.process_time() - began
    finally:
        gc.enable()


def _print_row(name: str, seconds_for: Callable[[int], float], size: int) -> None:
    """The sizes take turns, so that a change in the machine's load falls on both alike."""
    samples = [(seconds_for(size), seconds_for(size * 10)) for _ in range(_RUNS)]
    small, large = map(min, zip(*samples, strict=True))
    verdict = "Yes" if large <= _MOST_GROWTH * small else "No"
    print(f"| {name} | {size:,} | {small:.3f} s | {large:.3f} s | {large / small:.1f}x | {verdict} |", flush=True)


def print_table() -> None:
    print(f"| Work | Size | Time | At ten times the size | Growth | Within {_MOST_GROWTH}x |")
    print("|---|--:|--:|--:|--:|---|")
    _print_row("Cold lock of instances that share a var file", partial(_cold_lock, is_template=False), 20)
    _print_row("The same, of a Terraform template", partial(_cold_lock, is_template=True), 20)
    for name, shape in _GO_TEMPLATES.items():
        _print_row(f"Checks of a Go template: {name}", partial(_template_checks, shape), 150)
