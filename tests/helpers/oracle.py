"""What a deploy may and must do, for the property test.

The oracle knows what was committed, what the cluster did and what the user was told. It never reads the ledger.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from nomad_ci.core.address import Address
from nomad_ci.core.options import Options
from nomad_ci.ledger import claims
from nomad_ci.ledger.owner import Owner
from tests.helpers.memory_cluster import FAILING_COMMAND

US, RIVAL = Owner("acme/infra", "default"), Owner("acme/other", "default")
KINDS = ("web", "canary", "batch", "cron")  # one job of each; its ID is its kind, with or without a 2
BAD_SPEC = 3
STARTS = ("register", "launch")
SUCCESSES = ("deployed", "unchanged", "adopted")
SUBMITTING_EFFECTS = ("starts", "restarts", "runs_once", "future_runs")


class Version(NamedTuple):
    """All that is a reason to start a job."""

    spec: int
    trigger: int


@dataclass(frozen=True)
class Source:
    """One jobspec, with its trigger file and its settings."""

    kind: str
    suffix: str = ""
    spec: int = 0
    comment: int = 0
    trigger: int = 0
    is_excluded: bool = False

    @property
    def id(self):
        return self.kind + self.suffix

    @property
    def version(self):
        return Version(self.spec, self.trigger)

    @property
    def job(self):
        config = {"command": FAILING_COMMAND if self.spec == BAD_SPEC else "/bin/true", "args": [str(self.spec)]}
        group = {"Name": "g", "Count": 1, "Tasks": [{"Name": "t", "Driver": "raw_exec", "Config": config}]}
        job = {"ID": self.id, "Name": self.id, "Type": "batch", "TaskGroups": [group]}
        if self.kind == "cron":
            job["Periodic"] = {"Enabled": True, "Specs": ["@yearly"]}
        elif self.kind != "batch":
            job["Type"] = "service"
            group["Update"] = {"Canary": 1} if self.kind == "canary" else {"AutoRevert": True}
        return job


def spec_of(data):
    return int(data["TaskGroups"][0]["Tasks"][0]["Config"]["args"][0])


def address_of(job_id):
    return Address("global", "default", job_id)


class Live(NamedTuple):
    """A job as the cluster has it. The defaults are for one that is absent."""

    spec: int | None = None
    is_up: bool = False  # registered, and not stopped
    is_busy: bool = False
    is_rivals: bool = False
    outcome: str | None = None  # of its last start, even if Nomad has forgotten that


@dataclass
class Known:
    """What the oracle knows of one job, from the first deploy that has it until it is stopped or forgotten."""

    given: Version | None = None  # what it was last started with, or adopted as
    paths: set = field(default_factory=set)  # of its jobspec; more than one after a crash
    half_tried: set = field(default_factory=set)  # versions that deploys had in hand when they were cut short
    half_followed: set = field(default_factory=set)  # the specs of those, where the cluster already had them
    is_half_forced: bool = False
    is_confirmed: bool = False  # the user has been told that what it was given has succeeded
    is_down: bool = False  # someone stopped it, or it was not running when it was adopted
    was_touched: bool = False  # by a person or by garbage collection, since it was last started
    was_adopted: bool = False
    is_released: bool = False
    is_half_removed: bool = False  # a deploy that was to stop or release it was cut short

    def settle(self):
        self.half_tried, self.half_followed, self.is_half_forced = set(), set(), False


@dataclass
class Run:
    """One deploy: what it was asked, what it found, what the cluster did, and what the user was told."""

    sources: dict
    switches: Options
    named: list
    before: dict
    events: list
    results: dict
    is_complete: bool

    @property
    def selected(self):
        return {path: source for path, source in self.sources.items() if not source.is_excluded}

    def starts_of(self, job_id):
        return [event for event in self.events if event.job_id == job_id and event.kind in STARTS]

    def is_in_mid_run(self, job_id):
        return job_id.startswith("batch") and self.before[job_id].is_busy

    def may_touch(self, job_id):
        return self.switches.adopt or not self.before[job_id].is_rivals


class Oracle:
    def __init__(self, cluster):
        self.cluster, self.jobs = cluster, {}

    def look(self):
        return {kind + suffix: self.live(kind + suffix) for kind in KINDS for suffix in ("", "2")}

    def live(self, job_id):
        is_rivals = claims.read(self.cluster, address_of(job_id)).owner == RIVAL
        stored = self.cluster.jobs.get(job_id)
        outcomes = self.outcomes(job_id)
        outcome = outcomes[-1] if outcomes else None
        if not stored:
            return Live(is_rivals=is_rivals, outcome=outcome)
        return Live(spec_of(stored.data), not stored.data["Stop"], stored.is_busy, is_rivals, outcome)

    def outcomes(self, job_id):
        return [event.outcome for event in self.cluster.log if event.job_id == job_id and event.kind in STARTS]

    def has_worked(self, job_id):
        if job_id in self.jobs and self.jobs[job_id].was_adopted:
            return True
        return "succeeded" in self.outcomes(job_id)

    def judge(self, run):
        covered = {path: source for path, source in run.selected.items() if not run.named or path in run.named}
        for path, source in covered.items():
            self.judge_job(run, path, source)
        ids = {source.id for source in covered.values()}
        for event in run.events:
            assert run.may_touch(event.job_id), "a rival's job was touched"
            if event.kind == "stop":
                self.judge_stop(run, event.job_id)
            elif event.kind != "revert":
                assert event.job_id in ids, "a job was started that this deploy does not have"
        if not run.named:
            leaving = [job_id for job_id in self.jobs if job_id not in ids]
            for job_id in leaving:
                self.judge_removal(run, job_id, len(leaving))

    def judge_job(self, run, path, source):
        known, result = self.jobs.setdefault(source.id, Known()), run.results.get(source.id)
        if known.is_half_removed:  # it may count as a new job, or not
            known.half_tried.add(known.given)
            known.given, known.is_half_removed, known.is_confirmed = None, False, False
        starts = run.starts_of(source.id)
        assert max(Counter(event.kind for event in starts).values(), default=0) <= 1, "started twice in one deploy"
        for event in starts:
            assert event.kind == "launch" or spec_of(event.data) == source.spec, "another spec was registered"
            assert not known.is_down or not known.given or run.switches.force or run.switches.repair, (
                "an edit started a job that someone stopped"
            )
            assert self.has_reason(run, known, source, event), (
                "a one-shot job ran twice" if source.kind == "batch" else "a needless restart"
            )
        was_confirmed = known.is_confirmed
        self.note_starts(known, source, starts)
        known.is_released = False
        known.paths.add(path)
        if not run.is_complete or source.id == self.cluster.unreachable:
            known.half_tried.add(source.version)
            if self.live(source.id).spec == source.spec:
                known.half_followed.add(source.spec)
            known.is_half_forced |= run.switches.force
            known.is_confirmed = False
            return
        known.paths = {path}
        if not run.may_touch(source.id):
            known.is_confirmed &= result != "failed"
            return
        if was_confirmed and not run.before[source.id].is_busy:
            self.judge_switches(run, source, starts)
        self.judge_nothing_lost(run, known, source, result)

    def has_reason(self, run, known, source, event):
        before, switches = run.before[source.id], run.switches
        if switches.force:
            return True
        # A deploy that was cut short may have noted what it did not get to do.
        tried_another = bool(known.half_tried - {source.version}) or known.is_half_forced
        if known.given is None:
            is_already_there = before.is_up and before.spec == source.spec
            if event.kind == "register" and not is_already_there:
                return True
            return tried_another or (switches.retry and bool(known.half_tried))
        may_have_failed = before.outcome != "succeeded" or known.was_touched
        if switches.retry and not known.is_confirmed and may_have_failed:
            return True
        if event.kind == "launch":
            return known.given.trigger != source.trigger or tried_another
        if known.given.spec != source.spec or (known.given.trigger != source.trigger and source.kind != "cron"):
            return True
        is_as_given = before.is_up and before.spec == known.given.spec
        is_finished = source.kind == "batch" and (known.is_confirmed or not known.was_touched)
        return not is_as_given and (tried_another or (switches.repair and not is_finished))

    def note_starts(self, known, source, starts):
        for event in starts:
            if source.kind == "cron" and event.kind == "register" and known.given:
                known.given = known.given._replace(spec=source.spec)
            else:
                known.given = source.version
            known.is_confirmed = known.is_down = known.was_touched = False
            if source.kind != "cron":
                known.settle()

    def judge_switches(self, run, source, starts):
        if run.switches.force:
            assert starts, "--force did nothing"
        if run.switches.repair and source.kind != "batch" and not starts:
            assert self.live(source.id)[:2] == (source.spec, True), "--repair left a job as it was"

    def judge_nothing_lost(self, run, known, source, result):
        now = self.live(source.id)
        if known.is_down:
            known.is_confirmed &= result in (None, "unchanged")
            return
        if result == "timed_out" and run.is_in_mid_run(source.id) and not run.starts_of(source.id):
            return  # it waits for its last run to end
        if source.kind == "batch" and result == "held" and source.version in known.half_tried:
            return  # Nomad could not say whether it ran, and the user has been told so
        if known.given is None and (now.spec == source.spec or result == "adopted" or known.half_tried):
            known.given, known.was_adopted = source.version, True
        elif known.given and source.spec in (now.spec, *known.half_followed):  # someone else had put it there
            known.given = known.given._replace(spec=source.spec)
        assert known.given == source.version, "a change was lost"
        assert now.is_up or source.kind == "batch", "a job that should be running is not"
        if result == "deployed" and run.starts_of(source.id):
            assert now.outcome == "succeeded", "a failure was reported as a success"
        known.is_confirmed = result is None or result in SUCCESSES
        if source.spec == BAD_SPEC and source.kind != "cron" and not known.was_adopted:
            assert not known.is_confirmed, "a failure was forgotten"
        known.settle()

    def judge_stop(self, run, job_id):
        assert not run.named, "a deploy of named jobs stopped one"
        assert job_id in self.jobs, "a job was stopped that was never ours"
        assert job_id not in [source.id for source in run.selected.values()], "a wanted job was stopped"
        assert run.selected or run.switches.allow_removals, "the last job was stopped"
        assert not run.is_in_mid_run(job_id), "a run was killed"
        assert any(self.may_stop(run, path) for path in self.jobs[job_id].paths), (
            "stopped before its replacement worked"
        )

    def may_stop(self, run, path):
        successor = run.sources.get(path)
        if successor:
            has_failed = run.results.get(successor.id) in ("failed", "timed_out", "awaiting_promotion")
            is_ours = not run.before[successor.id].is_rivals and successor.id != self.cluster.unreachable
            return not successor.is_excluded and self.has_worked(successor.id) and not (has_failed and is_ours)
        return run.switches.allow_removals or all(self.has_worked(source.id) for source in run.selected.values())

    def judge_removal(self, run, job_id, leaving):
        known, result = self.jobs[job_id], run.results.get(job_id)
        if not run.is_complete or job_id == self.cluster.unreachable:
            known.is_half_removed = True
            return
        is_ours = known.given and not known.is_released and not known.is_half_removed and run.may_touch(job_id)
        if (
            is_ours
            and not run.is_in_mid_run(job_id)
            and all(self.must_stop(run, path, leaving) for path in known.paths)
        ):
            assert not self.live(job_id).is_up, "a deleted job was left running"
        is_remembered = job_id.startswith("batch") and known.is_confirmed and not known.is_half_removed
        if result == "released" and is_remembered and not known.is_released:
            known.is_released = True
        elif result == "released" and job_id.startswith("batch") and not known.is_released:
            known.is_half_removed = known.is_released = True
        elif result in ("stopped", "released"):
            del self.jobs[job_id]

    def must_stop(self, run, path, leaving):
        successor = run.sources.get(path)
        if successor and (successor.is_excluded or not self.is_sound(successor.id)):
            return False
        if run.switches.allow_removals:
            return True
        if not run.selected or leaving > 5:
            return False
        return successor is not None or all(self.is_sound(source.id) for source in run.selected.values())

    def is_sound(self, job_id):
        return self.jobs[job_id].is_confirmed and not self.jobs[job_id].is_down


def check_plan(effects, run):
    """A plan expects every rollout to succeed. Apart from that, the deploy must do as it said."""
    went_well = set(run.results.values()) <= {*SUCCESSES, "stopped", "released"}
    for job_id in run.before:
        effect, result, has_started = effects.get(job_id), run.results.get(job_id), run.starts_of(job_id)
        if effect in SUBMITTING_EFFECTS:
            is_ignored = effect == "future_runs" and run.switches.repair  # it was already mended by hand
            assert has_started or is_ignored or result in ("timed_out", "failed"), (
                f"the plan said that {job_id} {effect}"
            )
        elif effect != "resumes":
            assert not has_started, f"the plan did not say that {job_id} would start"
        if result == "stopped":
            assert effect == "stops", f"the plan did not say that {job_id} would stop"
        if effect == "stops" and went_well:
            assert result == "stopped"
