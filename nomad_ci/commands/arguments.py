"""The command line's grammar."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from nomad_ci import __version__

_SWITCHES = {
    "--force": "run, start or restart the named jobs, even if nothing changed",
    "--retry": "try failed jobs again",
    "--repair": "also restore missing, stopped and drifted jobs",
    "--adopt": "take over jobs that another project or environment owns",
    "--allow-removals": "carry out stops that are held as suspicious",
}


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number above zero")
    return int(text)


def _shared(parser: argparse.ArgumentParser, *, default_format: str, default_env: str | None) -> None:
    """These may stand before or after the command."""
    parser.add_argument("--format", choices=("text", "markdown", "json"), default=default_format, help="what to print")
    parser.add_argument("--env", metavar="NAME", default=default_env, help="the environment")


def _variables(parser: argparse.ArgumentParser) -> None:
    help_text = "set a public run-time variable, such as an image tag"
    parser.add_argument("--var", action="append", default=[], metavar="[JOB:]NAME=VALUE", help=help_text)


def _decision(parser: argparse.ArgumentParser, base_help: str) -> None:
    _any_jobs(parser)
    parser.add_argument("--base", metavar="REV", help=base_help)
    _variables(parser)
    help_text = "go without an earlier --var, NOMAD_VAR_* or run-time file"
    parser.add_argument("--drop-var", action="append", default=[], metavar="[JOB:]NAME", help=help_text)
    for flag, help_text in _SWITCHES.items():
        parser.add_argument(flag, action="store_true", help=help_text)


def _init(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--source", metavar="URL[@REF]", help="nomad-ci's own repository (default: as it was installed)"
    )


def _lock(parser: argparse.ArgumentParser) -> None:
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="write nothing; exit 1 if the lock is stale")
    mode.add_argument("--hook", action="store_true", help="lock what is being committed; exit 1 if it must be staged")
    parser.add_argument("--stage", action="store_true", help="with --hook, stage the lock so that the commit passes")


def _list(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="only the jobs made from these files or folders")


def _diff(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--base", metavar="REV", required=True, help="the commit to compare with")
    parser.add_argument("--head", metavar="REV", help="default: the working copy")


def _render(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="an ID or a jobspec path")
    _variables(parser)


def _validate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="only these jobs, or those made from these files")
    _variables(parser)


def _fmt(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="only these jobspecs")
    parser.add_argument("--check", action="store_true", help="write nothing")


def _plan(parser: argparse.ArgumentParser) -> None:
    _decision(parser, "show the changes since this commit (default: since the last deploy)")
    parser.add_argument("--offline", action="store_true", help="use no cluster and no secrets")
    parser.add_argument("--out", metavar="FILE", help="save the plan, for deploy --plan")


def _deploy(parser: argparse.ArgumentParser) -> None:
    _decision(parser, "on the first deploy, the commit that the cluster already runs")
    parser.add_argument("--max-parallel", type=_positive, default=10, metavar="N", help="jobs at a time (default: 10)")
    parser.add_argument("--fail-fast", action="store_true", help="start nothing more after a failure")
    parser.add_argument(
        "--allow-rollback", action="store_true", help="deploy a commit older than the last one deployed"
    )
    parser.add_argument("--plan", metavar="FILE", help="hold each job that differs from this saved plan")
    parser.add_argument("--strict", action="store_true", help="exit 1 unless every job is deployed as HEAD has it")


def _status(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="only these jobs")
    parser.add_argument("--check", action="store_true", help="exit 1 on drift")
    parser.add_argument("--strict", action="store_true", help="exit 1 unless every job is as HEAD has it, and healthy")


def _named_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("jobs", nargs="+", metavar="JOB", help="an ID or a jobspec path")


def _any_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="only these jobs, by ID or jobspec path")


def _rollback(parser: argparse.ArgumentParser) -> None:
    _named_jobs(parser)
    parser.add_argument("--to", metavar="COMMIT", help="the commit to go back to, from the job's history")


def _pause(parser: argparse.ArgumentParser) -> None:
    _any_jobs(parser)
    parser.add_argument("--reason", metavar="TEXT", required=True, help="shown wherever something is held")


def _completion(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish", "tcsh"), help="the shell to complete in")


class Command(NamedTuple):
    """A command's line in the help, its own arguments, and its examples, each with what it is for."""

    summary: str
    add_arguments: Callable[[argparse.ArgumentParser], None] | None
    examples: dict[str, str]


COMMANDS = {
    "init": Command(
        "set up the config, lock, pre-commit hook and workflow",
        _init,
        {f"init --source OWNER/nomad-ci@v{__version__}": "Pin the hook and the workflow to one release"},
    ),
    "lock": Command(
        "rewrite nomad-ci.lock",
        _lock,
        {"lock": "Update the lock, or settle a merge conflict in it", "lock --check": "Fail if it is out of date"},
    ),
    "list": Command(
        "show jobs and the files that they read",
        _list,
        {"list shared/logging.yml": "See which jobs read a file"},
    ),
    "diff": Command(
        "show which jobs differ between two commits, and by which file",
        _diff,
        {"diff --base origin/main": "See which jobs differ from main"},
    ),
    "render": Command(
        "print a job as JSON, secrets included",
        _render,
        {"render web --var image_tag=1.4.2": "See the job with a given image tag"},
    ),
    "validate": Command(
        "check jobs with the nomad binary",
        _validate,
        {"validate": "Check every job", "validate shared/logging.yml": "Check the jobs that read a file"},
    ),
    "fmt": Command(
        "format jobspecs with the nomad binary",
        _fmt,
        {"fmt --check": "List the jobspecs that are not formatted"},
    ),
    "plan": Command(
        "show what deploying would do",
        _plan,
        {
            "plan --offline": "Preview your uncommitted edits, without a cluster",
            "plan --base origin/main --env prod": "Preview a branch that is up to date with main",
        },
    ),
    "deploy": Command(
        "apply HEAD to the cluster",
        _deploy,
        {
            "deploy --env prod": "Deploy whatever has changed",
            "deploy web --var image_tag=1.4.2": "Deploy a new image of one job",
            "deploy migrate --force": "Run a batch job again",
        },
    ),
    "status": Command(
        "show what each job is serving, its health and its drift",
        _status,
        {"status --check": "Fail if a job was edited in the cluster"},
    ),
    "promote": Command(
        "promote a job's healthy canaries",
        _named_jobs,
        {"promote web": "Finish a rollout that awaits promotion"},
    ),
    "history": Command(
        "show each job's recent attempts, newest first",
        _any_jobs,
        {"history web": "Find a commit to roll back to"},
    ),
    "rollback": Command(
        "take jobs back to their last healthy version, and hold them there",
        _rollback,
        {"rollback web": "Undo a bad deploy", "rollback web --to 3f2a9c1": "Go back to a commit in its history"},
    ),
    "reject": Command(
        "fail a rollout that is under way or awaits promotion, and roll it back",
        _named_jobs,
        {"reject web": "Turn down a canary"},
    ),
    "pause": Command(
        "hold the deploys and stops of some jobs, or of the whole environment",
        _pause,
        {'pause --env prod --reason "Holiday freeze"': "Freeze production"},
    ),
    "resume": Command(
        "lift a pause, or the hold that a rollback left",
        _any_jobs,
        {"resume --env prod": "End a freeze", "resume web": "Let a job deploy again after a rollback"},
    ),
    "completion": Command(
        "print a script that completes nomad-ci's commands and flags in a shell",
        _completion,
        {"completion bash": "Print the script, to save where your shell will load it"},
    ),
    "action": Command(
        "run as the GitHub Action",
        None,
        {"action": "The Action runs this, with its inputs and the event in the environment"},
    ),
}


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    # The hook runs on every commit, and building the other commands' parsers would take it milliseconds.
    if argv and argv[0] in COMMANDS:
        return build_parser(argv[:1]).parse_args(argv)
    return build_parser().parse_args(argv)


def build_parser(names: Iterable[str] = COMMANDS) -> argparse.ArgumentParser:
    description = "Plan and deploy only the Nomad jobs that a commit changes, files and all."
    parser = argparse.ArgumentParser(prog="nomad-ci", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"nomad-ci {__version__}")
    _shared(parser, default_format="text", default_env=None)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in names:
        summary, add_arguments, examples = COMMANDS[name]
        sentence = f"{summary[0].upper()}{summary[1:]}."
        shown = "\n\n".join(f"  # {purpose}\n  nomad-ci {line}" for line, purpose in examples.items())
        command = commands.add_parser(
            name,
            help=summary,
            description=sentence,
            epilog=f"examples:\n{shown}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if add_arguments:
            add_arguments(command)
        # A default here would overwrite what was given before the command.
        _shared(command, default_format=argparse.SUPPRESS, default_env=argparse.SUPPRESS)
    return parser
