"""`completion`: prints a script that completes commands, flags and paths in a shell."""

import argparse
import re
import sys

from nomad_ci.commands.arguments import build_parser
from nomad_ci.core.options import Options

_TAKE_A_PATH = ("PATH", "FILE", "JOB")  # a job can be named by its jobspec


def run(options: Options) -> None:
    import shtab  # the Action does not install it

    parser = build_parser()
    for argument in _arguments(parser):
        if argument.metavar in _TAKE_A_PATH:
            vars(argument)["complete"] = shtab.FILE
    script = shtab.complete(parser, options.shell)
    if options.shell == "zsh":  # as shtab words it, only the first of several paths is completed
        script = re.sub(r'"\(\*\)::?', '"*:', script)
    sys.stdout.write(script)


def _arguments(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    """Those of every command. argparse has no public way to list them."""
    commands = next(action.choices for action in parser._actions if isinstance(action.choices, dict))
    return [argument for command in commands.values() for argument in command._actions]
