"""The commands, and the command line that is built from them and from the table of options."""

import argparse
from collections.abc import Sequence
from typing import Any, NamedTuple

from nomad_ci import __version__
from nomad_ci.core.options import Options, Spelling, spellings


class Command(NamedTuple):
    """A command: the module whose `run` it is, its line in the help, and its examples, each with what it is for."""

    module: str
    summary: str
    examples: dict[str, str]


COMMANDS = {
    "init": Command(
        "init",
        "set up the config, lock, pre-commit hook and workflow",
        {f"init --source OWNER/nomad-ci@v{__version__}": "Pin the hook and the workflow to one release"},
    ),
    "lock": Command(
        "lock",
        "rewrite nomad-ci.lock",
        {"lock": "Update the lock, or settle a merge conflict in it", "lock --check": "Fail if it is out of date"},
    ),
    "list": Command(
        "list",
        "show jobs and the files that they read",
        {"list shared/logging.yml": "See which jobs read a file"},
    ),
    "diff": Command(
        "diff",
        "show which jobs differ between two commits, and by which file",
        {"diff --base origin/main": "See which jobs differ from main"},
    ),
    "render": Command(
        "render",
        "print a job as JSON, secrets included",
        {"render web --var image_tag=1.4.2": "See the job with a given image tag"},
    ),
    "validate": Command(
        "validate",
        "check jobs with the nomad binary",
        {"validate": "Check every job", "validate shared/logging.yml": "Check the jobs that read a file"},
    ),
    "fmt": Command(
        "fmt",
        "format jobspecs with the nomad binary",
        {"fmt --check": "List the jobspecs that are not formatted"},
    ),
    "plan": Command(
        "plan",
        "show what deploying would do",
        {
            "plan --offline": "Preview your uncommitted edits, without a cluster",
            "plan --base origin/main --env prod": "Preview a branch that is up to date with main",
        },
    ),
    "deploy": Command(
        "deploy",
        "apply HEAD to the cluster",
        {
            "deploy --env prod": "Deploy whatever has changed",
            "deploy web --var image_tag=1.4.2 --vars-only": "Deploy a new image of one job, and nothing else",
            "deploy --env prod --from staging": "Give production what is healthy in staging",
            "deploy migrate --force": "Run a batch job again",
        },
    ),
    "status": Command(
        "operations",
        "show what each job is serving, its health and its drift",
        {"status --check": "Fail if a job was edited in the cluster"},
    ),
    "promote": Command(
        "operations",
        "promote a job's healthy canaries",
        {"promote web": "Finish a rollout that awaits promotion"},
    ),
    "history": Command(
        "operations",
        "show the timeline of deploys, rollbacks and pauses, or some jobs' attempts",
        {"history --since 12h": "See what has happened tonight", "history web": "Find a commit to roll back to"},
    ),
    "rollback": Command(
        "operations",
        "take jobs back to their last healthy version, and hold them there",
        {"rollback web": "Undo a bad deploy", "rollback web --to 3f2a9c1": "Go back to a commit in its history"},
    ),
    "reject": Command(
        "operations",
        "fail a rollout that is under way or awaits promotion, and roll it back",
        {"reject web": "Turn down a canary"},
    ),
    "pause": Command(
        "operations",
        "hold the deploys and stops of some jobs, or of the whole environment",
        {
            'pause --env prod --reason "Holiday freeze"': "Freeze production",
            'pause --env prod --reason "Freeze, but for a fix" --except web': "Let one job through",
        },
    ),
    "resume": Command(
        "operations",
        "lift a pause, or the hold that a rollback left",
        {"resume --env prod": "End a freeze", "resume web": "Let a job deploy again after a rollback"},
    ),
    "policy": Command(
        "policy",
        "print the least ACL policy for planning or deploying",
        {"policy deploy --env prod": "Print the policy, to pipe into `nomad acl policy apply NAME -`"},
    ),
    "completion": Command(
        "completion",
        "print a script that completes nomad-ci's commands and flags in a shell",
        {"completion bash": "Print the script, to save where your shell will load it"},
    ),
    "action": Command(
        "action",
        "run as the GitHub Action",
        {"action": "The Action runs this, with its inputs and the event in the environment"},
    ),
}


def parse_options(argv: Sequence[str]) -> Options:
    given = vars(build_parser().parse_args(argv))
    for name, value in given.items():
        if isinstance(value, list):
            given[name] = tuple(value)
    return Options(**given)


def build_parser() -> argparse.ArgumentParser:
    description = "Plan and deploy only the Nomad jobs that a commit changes, files and all."
    parser = argparse.ArgumentParser(prog="nomad-ci", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"nomad-ci {__version__}")
    _add_shared(parser, default_format="text", default_env=None)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (_, summary, examples) in COMMANDS.items():
        shown = "\n\n".join(f"  # {purpose}\n  nomad-ci {line}" for line, purpose in examples.items())
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"examples:\n{shown}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        _add_options(command, name)
        # A default here would overwrite what was given before the command.
        _add_shared(command, default_format=argparse.SUPPRESS, default_env=argparse.SUPPRESS)
    return parser


def _add_shared(parser: argparse.ArgumentParser, *, default_format: str, default_env: str | None) -> None:
    """These may stand before or after the command."""
    parser.add_argument("--format", choices=("text", "markdown", "json"), default=default_format, help="what to print")
    parser.add_argument("--env", metavar="NAME", default=default_env, help="the environment")


def _add_options(parser: argparse.ArgumentParser, command: str) -> None:
    taken = [option for option in spellings() if command in option.help]
    exclusive = [option for option in taken if command in option.exclusive_in]
    group = parser.add_mutually_exclusive_group() if exclusive else parser
    for option in taken:
        home = group if option in exclusive else parser
        if option.is_positional:
            home.add_argument(option.name, help=option.help[command], **_syntax(option, command))
        else:
            home.add_argument(option.flag, dest=option.name, help=option.help[command], **_syntax(option, command))


def _syntax(option: Spelling, command: str) -> dict[str, Any]:
    """An option's type, in argparse's terms."""
    is_required = command in option.required_by
    if isinstance(option.default, bool):
        return {"action": "store_true"}
    if isinstance(option.default, int):
        return {"type": _positive, "default": option.default, "metavar": option.metavar}
    if isinstance(option.default, tuple) and option.is_positional:
        return {"nargs": "+" if is_required else "*", "metavar": option.metavar}
    if option.takes_several:
        return {"action": "extend", "nargs": "+", "default": [], "metavar": option.metavar}
    if isinstance(option.default, tuple):
        return {"action": "append", "default": [], "metavar": option.metavar}
    if option.is_positional:
        return {"choices": option.choices, "metavar": option.metavar}
    return {"default": option.default, "required": is_required, "metavar": option.metavar}


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number above zero")
    return int(text)
