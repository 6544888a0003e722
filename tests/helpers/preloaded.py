"""What the fork server imports."""

import gc
import importlib
import pkgutil

import jsonschema  # noqa: F401

import nomad_ci
from nomad_ci.checks.gotemplate import parse as go_template
from nomad_ci.hcl import parse

for module in pkgutil.walk_packages(nomad_ci.__path__, "nomad_ci."):
    if module.name != "nomad_ci.__main__":
        importlib.import_module(module.name)
parse.load_parser()
go_template.parse("{{ 1 }}", "{{", "}}")  # builds its parser
gc.freeze()
