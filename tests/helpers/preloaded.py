"""What the fork server imports."""

import gc
import importlib
import pkgutil

import jsonschema  # noqa: F401

import nomad_ci
from nomad_ci.hcl import parse

for module in pkgutil.walk_packages(nomad_ci.__path__, "nomad_ci."):
    if module.name != "nomad_ci.__main__":
        importlib.import_module(module.name)
parse.load_parser()
gc.freeze()
