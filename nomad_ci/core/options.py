"""The one table of options. The command line and the Action's inputs are both built from it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

CHANGING_THE_CLUSTER = ("deploy", "promote", "rollback", "reject", "pause", "resume")

_DECIDING = ("plan", "deploy")


class Spelling(NamedTuple):
    """How one option is given. Its default says its type: a switch, a number, a text, or a list of texts."""

    name: str
    default: Any
    help: Mapping[str, str]  # for each command that takes it
    metavar: str | None = None
    choices: tuple[str, ...] | None = None
    is_positional: bool = False
    takes_several: bool = False  # names after one flag, where a list otherwise repeats its flag
    required_by: Collection[str] = ()
    exclusive_in: Collection[str] = ()  # the commands that take only one of the options that are marked so
    input: str | None = None  # the Action's name for it, if the Action has it

    @property
    def flag(self) -> str:
        return "--" + self.name.removesuffix("_").replace("_", "-")


def _option(default: Any, help_texts: Mapping[str, str], **spelling: Any) -> Any:
    return field(default=default, metadata={"help": help_texts, **spelling})


def _for(commands: Collection[str], text: str) -> dict[str, str]:
    return dict.fromkeys(commands, text)


@dataclass(frozen=True, kw_only=True)
class Options:
    """What a run was asked for. An option that its command does not take has its default."""

    command: str = ""
    format: str = "text"
    env: str | None = None  # every command takes this and `format`
    is_rerun: bool = False  # of a workflow: it retries what failed, but not what may have succeeded

    source: str | None = _option(
        None, {"init": "nomad-ci's own repository (default: as it was installed)"}, metavar="URL[@REF]"
    )
    shell: str = _option(
        "",
        {"completion": "the shell to complete in"},
        choices=("bash", "zsh", "fish", "tcsh"),
        is_positional=True,
    )
    job: str = _option("", {"render": "an ID or a jobspec path"}, metavar="JOB", is_positional=True)
    jobs: tuple[str, ...] = _option(
        (),
        {
            **_for((*_DECIDING, "history", "pause", "resume"), "only these jobs, by ID or jobspec path"),
            **_for(("promote", "rollback", "reject"), "an ID or a jobspec path"),
            "validate": "only these jobs, or those made from these files",
            "status": "only these jobs",
        },
        metavar="JOB",
        is_positional=True,
        required_by=("promote", "rollback", "reject"),
        input="jobs",
    )
    paths: tuple[str, ...] = _option(
        (),
        {"list": "only the jobs made from these files or folders", "fmt": "only these jobspecs"},
        metavar="PATH",
        is_positional=True,
    )
    base: str | None = _option(
        None,
        {
            "diff": "the commit to compare with",
            "plan": "show the changes since this commit (default: since the last deploy)",
            "deploy": "on the first deploy, the commit that the cluster already runs",
        },
        metavar="REV",
        required_by=("diff",),
    )
    head: str | None = _option(None, {"diff": "default: the working copy"}, metavar="REV")
    var: tuple[str, ...] = _option(
        (),
        _for((*_DECIDING, "render", "validate"), "set a public run-time variable, such as an image tag"),
        metavar="[JOB:]NAME=VALUE",
        input="vars",
    )
    drop_var: tuple[str, ...] = _option(
        (),
        _for(_DECIDING, "go without an earlier --var, NOMAD_VAR_* or run-time file"),
        metavar="[JOB:]NAME",
        input="drop-vars",
    )
    vars_only: bool = _option(
        False, _for(_DECIDING, "change only values, and keep each job at the commit that it serves"), input="vars-only"
    )
    from_: str | None = _option(
        None,
        _for(_DECIDING, "only what is healthy in this environment, or in this status file, with its --var values"),
        metavar="ENV|FILE",
        input="from",
    )
    force: bool = _option(
        False, _for(_DECIDING, "run, start or restart the named jobs, even if nothing changed"), input="force"
    )
    retry: bool = _option(False, _for(_DECIDING, "try failed jobs again"), input="retry")
    repair: bool = _option(False, _for(_DECIDING, "also restore missing, stopped and drifted jobs"), input="repair")
    adopt: bool = _option(
        False, _for(_DECIDING, "take over jobs that another project or environment owns"), input="adopt"
    )
    allow_removals: bool = _option(
        False,
        _for(_DECIDING, "carry out stops that are held as suspicious, or that free a static port"),
        input="allow-removals",
    )
    offline: bool = _option(False, {"plan": "use no cluster and no secrets"})
    out: str | None = _option(None, {"plan": "save the plan, for deploy --plan"}, metavar="FILE", input="out")
    max_parallel: int = _option(10, {"deploy": "jobs at a time (default: 10)"}, metavar="N", input="max-parallel")
    fail_fast: bool = _option(False, {"deploy": "start nothing more after a failure"}, input="fail-fast")
    allow_rollback: bool = _option(
        False, {"deploy": "deploy a commit older than the last one deployed"}, input="allow-rollback"
    )
    plan: str | None = _option(
        None, {"deploy": "hold each job that differs from this saved plan"}, metavar="FILE", input="plan"
    )
    check: bool = _option(
        False,
        {"lock": "write nothing; exit 1 if the lock is stale", "fmt": "write nothing", "status": "exit 1 on drift"},
        exclusive_in=("lock",),
    )
    hook: bool = _option(
        False, {"lock": "lock what is being committed; exit 1 if it must be staged"}, exclusive_in=("lock",)
    )
    stage: bool = _option(False, {"lock": "with --hook, stage the lock so that the commit passes"})
    strict: bool = _option(
        False,
        {
            "deploy": "exit 1 unless every job is deployed as HEAD has it",
            "status": "exit 1 unless every job is as HEAD has it, and healthy",
        },
        input="strict",
    )
    to: str | None = _option(
        None, {"rollback": "the commit to go back to, from the job's history"}, metavar="COMMIT", input="to"
    )
    reason: str = _option(
        "",
        _for(("pause", "rollback", "reject"), "why, for the history and for whoever finds something held"),
        metavar="TEXT",
        required_by=("pause",),
        input="reason",
    )
    except_: tuple[str, ...] = _option(
        (),
        {"pause": "the jobs to let through the environment's pause"},
        metavar="JOB",
        takes_several=True,
        input="except",
    )
    since: str | None = _option(
        None, {"history": "only from this date, or for this long, such as 12h or 7d"}, metavar="WHEN", input="since"
    )
    role: str = _option("", {"policy": "what the token is for"}, choices=("plan", "deploy"), is_positional=True)


def spellings() -> Iterator[Spelling]:
    for option in fields(Options):
        if option.metadata:
            yield Spelling(option.name, option.default, **option.metadata)
