"""What a command found or did, as values that the text, Markdown and JSON reports all draw on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from nomad_ci.core.address import NOUNS, Kind, display_name, key_of
from nomad_ci.core.problems import Code, Problem

Delta = Literal["added", "changed", "removed", "none"]
Result = Literal[
    "deployed",
    "unchanged",
    "adopted",
    "stopped",
    "released",
    "awaiting_promotion",
    "held",
    "failed",
    "timed_out",
    "blocked",
]
EffectKind = Literal[
    "nothing",
    "starts",
    "creates",
    "restarts",
    "in_place",
    "scales",
    "runs_once",
    "future_runs",
    "updates",
    "resumes",
    "adopted",
    "stops",
    "released",
    "held",
    "fails",
]

ReportKind = Literal[
    "init", "lock", "list", "diff", "render", "validate", "fmt", "plan", "deploy", "status", "action", "error",
    "history", "rollback", "reject", "pause", "resume",
]  # fmt: skip

FAILURES: tuple[Result, ...] = ("failed", "timed_out", "blocked")
_LEAVING_THE_CLUSTER_ALONE: tuple[EffectKind, ...] = ("resumes", "adopted", "released", "held", "fails")
UNPLACED: tuple[Code, ...] = ("placement", "missing-volume")  # the warnings of a job that Nomad has no room for
HIDDEN = "(hidden)"


class Effect(NamedTuple):
    """What a change will do to a job. The numbers count allocations, over the whole rollout."""

    kind: EffectKind
    summary: str
    starts: int = 0
    restarts: int = 0
    in_place: int = 0
    stops: int = 0
    canaries: int = 0


class FieldDiff(NamedTuple):
    """One field that differs. `old` and `new` are ready to print; None means that the field is absent."""

    block: str
    name: str
    old: str | None
    new: str | None


class TextDiff(NamedTuple):
    """Unified-diff lines, under a path in the repository or the name of a field."""

    title: str
    lines: tuple[str, ...]


class DriftedField(NamedTuple):
    """One field that was edited in the cluster. The values are ready to print; None means that it is absent."""

    block: str
    name: str
    git: str | None
    live: str | None

    @property
    def label(self) -> str:
        return f"{self.block} {self.name}".strip()


class ValueChange(NamedTuple):
    """One --var that a change gives, replaces or drops. None means that the job has none, and goes by git."""

    name: str
    old: str | None
    new: str | None
    source: str | None = None  # the environment that it is taken from
    since: str | None = None  # when it was deployed there


class Standing(NamedTuple):
    """One job's row in a status."""

    commit: str | None
    health: str
    drift: str | None
    pending: bool
    last_state: str | None = None  # of the last attempt, which `commit` belongs to
    serving_commit: str | None = None
    vars: Mapping[str, str] = {}
    since: str | None = None
    paused: Mapping[str, str] | None = None
    drifted: tuple[DriftedField, ...] = ()
    waiting: tuple[ValueChange, ...] = ()
    release: Mapping[str, Any] | None = None  # of the last attempt; this and `fingerprint` are for --from
    fingerprint: str | None = None


@dataclass(frozen=True)
class JobReport:
    """One job's or resource's part of a report. Each command fills in what it knows."""

    id: str
    namespace: str
    env: str
    jobspec: str
    files: tuple[str, ...] = ()
    change: Delta | None = None
    because: tuple[str, ...] = ()
    values: tuple[ValueChange, ...] = ()
    effect: Effect | None = None
    fields: tuple[FieldDiff, ...] = ()
    diffs: tuple[TextDiff, ...] = ()
    backlog: bool = False
    result: Result | None = None
    detail: str = ""
    standing: Standing | None = None
    attributes: Mapping[str, Any] | None = None  # of the live job
    history: tuple[Mapping[str, Any], ...] | None = None
    problems: tuple[Problem, ...] = ()
    instance: str = ""
    kind: Kind = "job"  # for a resource, `id` is its name and `jobspec` the path of its spec

    # For the text and the comment, and not in the JSON.
    turn: int = 0  # jobs with a lower one deploy first
    fingerprint: str = ""  # of the version that the row is about
    url: str = ""  # in Nomad's UI
    cause_urls: Mapping[str, str] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return key_of(self.jobspec, self.instance)

    @property
    def name(self) -> str:
        return display_name(self.namespace, self.id, self.kind)

    @property
    def is_resource(self) -> bool:
        return NOUNS[self.kind] != "job"

    @property
    def is_touched(self) -> bool:
        """Whether the change under review has changed it, or deploying would change the cluster for another reason."""
        if self.backlog:
            return self.effect is not None and self.effect.kind not in _LEAVING_THE_CLUSTER_ALONE
        return self.change not in (None, "none")

    def with_problems(self, *problems: Problem) -> "JobReport":
        own = (replace(problem, job=self.name, path=problem.path or self.jobspec) for problem in problems)
        return replace(self, problems=(*self.problems, *own))


@dataclass(frozen=True)
class Report:
    """All that one command has to say."""

    kind: ReportKind
    jobs: tuple[JobReport, ...] = ()
    general: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()
    env: str | None = None
    commit: str | None = None
    project: str | None = None  # this and `time` are of a status, and --from checks them
    time: str | None = None
    saved_plan: str = ""  # as `plan --out` writes it
    adopted: tuple[str, ...] = ()  # the jobs that a plan would adopt, which have no rows
    run_url: str = ""
    # A deploy can settle what the receipts of earlier commits left open. The last deployed one comes first.
    earlier_commits: tuple[str, ...] = ()
    succeeded: Mapping[str, str] = field(default_factory=dict)  # each such job's fingerprint, by name

    @property
    def problems(self) -> list[Problem]:
        everything = dict.fromkeys([*self.general, *(problem for job in self.jobs for problem in job.problems)])
        return sorted(everything, key=lambda problem: problem.severity != "error")


def combine(reports: list[Report]) -> Report:
    """One report from those of several environments."""
    if len(reports) == 1:
        return reports[0]
    return replace(
        reports[0],
        jobs=tuple(job for report in reports for job in report.jobs),
        general=tuple(problem for report in reports for problem in report.general),
        notes=tuple(dict.fromkeys(note for report in reports for note in report.notes)),
        adopted=tuple(name for report in reports for name in report.adopted),
        env=None,
    )
