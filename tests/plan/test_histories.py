"""Plays untidy histories through the real plan, deploy and ledger, on a cluster in memory.

The invariants are in `tests/helpers/oracle.py`.
"""

import inspect
import itertools
import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace
from typing import get_args

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from nomad_ci.core import order
from nomad_ci.core.cache import Cache
from nomad_ci.core.hints import Commands
from nomad_ci.core.options import Options
from nomad_ci.deploy import deployer, submit, watch
from nomad_ci.explain.plan import explain
from nomad_ci.explain.receipt import Receipt
from nomad_ci.ledger import claims, transitions
from nomad_ci.ledger.entry import Entry, State
from nomad_ci.ledger.store import Ledger
from nomad_ci.plan.jobs import recovery
from nomad_ci.plan.origin import Origin
from nomad_ci.plan.run import Run as Request
from nomad_ci.plan.world import PreviewWorld
from nomad_ci.render.runtime import Runtime
from tests.helpers.memory_cluster import Crash, Cut, MemoryCluster
from tests.helpers.memory_repository import JsonBinary, MemoryRepository
from tests.helpers.oracle import BAD_SPEC, KINDS, RIVAL, US, Known, Oracle, Run, Source, Version, address_of, check_plan
from tests.helpers.repository import PROJECT

PATHS = [f"{number}.nomad.json" for number in range(5)]


def commit(repository, sources, detached=None):
    files, tables = {}, {}
    for path, source in sources.items():
        files[path] = json.dumps({"Job": source.job}) + "\n" * source.comment
        files[f"{source.kind}.trigger"] = str(source.trigger)
        tables[path] = {"trigger_files": [f"{source.kind}.trigger"], "detach": path == detached}
    excluded = [path for path, source in sources.items() if source.is_excluded]
    return repository.commit(files, {"defaults": {"timeout": "8s"}, "jobs": tables, "exclude": excluded})


class Silence:
    def announce(self, *_):
        pass

    update = finish = task_log = announce


A_KIND = st.sampled_from(KINDS)
AN_EDIT = st.tuples(A_KIND, st.sampled_from(["spec", "trigger", "comment"]), st.integers(1, 3))
A_CUT = st.one_of(
    st.builds(Cut, st.just("variable"), st.integers(0, 9), st.booleans()),
    st.builds(Cut, st.sampled_from(["register", "launch", "stop"]), st.just(0), st.booleans()),
)
A_SWITCH = st.sampled_from(["retry", "repair", "adopt", "allow_removals"])


class History(RuleBasedStateMachine):
    def __init__(self, cache, calendar):
        super().__init__()
        self.calendar = calendar
        self.repository, self.cluster = MemoryRepository(cache), MemoryCluster()
        self.oracle = Oracle(self.cluster)
        self.sources = {path: Source(kind) for path, kind in zip(PATHS, KINDS, strict=False)}
        self.commits, self.detached = [self.sources], None

    @initialize(
        found=st.just({}) | st.dictionaries(A_KIND, st.sampled_from(["same", "different", "stopped"])),
        has_base=st.booleans(),
        cut=st.none() | A_CUT,
    )
    def first_deploy(self, found, has_base, cut):
        """`found` are the jobs that were there before it."""
        has_base = has_base and bool(found)
        for kind, state in found.items():
            self.cluster.run(Source(kind, spec=int(state == "different")).job)
            if state == "stopped":
                self.cluster.stop(address_of(kind))
        for kind in KINDS:
            is_up = self.oracle.live(kind).is_up
            is_left_as_it_is = has_base or kind == "batch" or not is_up
            if found and is_left_as_it_is:
                is_down = not is_up and (kind in found or kind != "batch")
                self.oracle.jobs[kind] = Known(Version(0, 0), is_down=is_down, was_adopted=True)
        base = commit(self.repository, self.sources) if has_base else None
        if cut:
            self.run_deploy(base=base, cut=cut)
        self.run_deploy(base=base)

    # Commits

    def path_of(self, kind):
        return next((path for path, source in self.sources.items() if source.kind == kind), None)

    def set_sources(self, sources):
        self.sources = sources
        self.commits.append(sources)

    def change(self, kind, **fields):
        if path := self.path_of(kind):
            self.set_sources(self.sources | {path: replace(self.sources[path], **fields)})

    @rule(edit=AN_EDIT)
    def edit(self, edit):
        """Each part of a job has only four values, so that it often comes back to an earlier one."""
        kind, name, step = edit
        if path := self.path_of(kind):
            self.change(kind, **{name: (getattr(self.sources[path], name) + step) % 4})

    @rule(kind=A_KIND, suffix=st.sampled_from(["2", ""]))
    def rename(self, kind, suffix):
        self.change(kind, suffix=suffix)

    @rule(kind=A_KIND, is_excluded=st.booleans())
    def exclude(self, kind, is_excluded):
        self.change(kind, is_excluded=is_excluded)

    @rule(kind=A_KIND, to=st.sampled_from(PATHS))
    def move(self, kind, to):
        if to not in self.sources:
            self.set_sources({to if source.kind == kind else path: source for path, source in self.sources.items()})

    @rule(kinds=st.sets(A_KIND, min_size=1))
    def delete(self, kinds):
        self.set_sources({path: source for path, source in self.sources.items() if source.kind not in kinds})

    @rule(steps=st.integers(1, 10))
    def revert(self, steps):
        self.set_sources(self.commits[max(len(self.commits) - 1 - steps, 0)])

    # What else happens to the cluster

    def ours(self, kind):
        """The jobs of that kind that a deploy has been given."""
        return [job_id for job_id, known in self.oracle.jobs.items() if job_id.startswith(kind) and known.given]

    @rule()
    def finish_runs(self):
        self.cluster.finish_runs()

    @rule()
    def collect_garbage(self):
        """As Nomad does it by itself. docs/deploys.md says how a forced collection can let a job run twice."""
        self.calendar.now += 4 * 3600
        self.cluster.collect_garbage()
        for job_id, known in self.oracle.jobs.items():
            known.was_touched = True
            if job_id.startswith("batch"):  # nothing says any longer that it was stopped
                known.is_down = False

    @rule(kind=A_KIND)
    def stop_by_hand(self, kind):
        for job_id in self.ours(kind):
            if self.oracle.live(job_id).is_up:
                self.cluster.stop(address_of(job_id))
                self.oracle.jobs[job_id].is_down = self.oracle.jobs[job_id].was_touched = True

    @rule(kind=st.sampled_from(["web", "cron"]), spec=st.integers(0, 2))
    def edit_by_hand(self, kind, spec):
        for job_id in self.ours(kind):
            if self.oracle.live(job_id).is_up:
                self.cluster.run(Source(kind, job_id.removeprefix(kind), spec).job)
                self.oracle.jobs[job_id].was_touched = True

    @rule(kind=A_KIND)
    def lose_to_a_rival(self, kind):
        for job_id in self.ours(kind):
            claims.take(self.cluster, claims.read(self.cluster, address_of(job_id)), RIVAL, Commands())

    # Deploys

    @rule(is_slow=st.booleans())
    def deploy(self, is_slow):
        self.run_deploy(is_slow=is_slow)

    @rule(edit=AN_EDIT, cut=st.none() | A_CUT, is_slow=st.booleans())
    def edit_and_deploy(self, edit, cut, is_slow):
        self.edit(edit)
        self.run_deploy(cut=cut, is_slow=is_slow)

    @rule(kind=st.sampled_from(["cron", "batch"]), is_after=st.booleans(), is_collected=st.booleans())
    def trigger_a_run_and_crash(self, kind, is_after, is_collected):
        """The moments at which a run is most easily lost or repeated, which chance alone would seldom find."""
        self.edit((kind, "trigger", 1))
        self.run_deploy(cut=Cut("launch" if kind == "cron" else "register", 0, is_after))
        if is_collected:
            self.collect_garbage()

    @rule(kind=A_KIND, spec=st.sampled_from([BAD_SPEC, 0]), is_slow=st.booleans())
    def deploy_a_replacement(self, kind, spec, is_slow):
        if path := self.path_of(kind):
            self.change(kind, suffix="" if self.sources[path].suffix else "2", spec=spec)
        self.run_deploy(is_slow=is_slow)

    @rule(kind=st.just("batch") | A_KIND)
    def release_and_take_back(self, kind):
        for is_excluded in (True, False):
            self.exclude(kind, is_excluded)
            self.run_deploy()

    @rule()
    def launch_without_watching(self):
        path = self.path_of("cron")
        if path and self.sources[path].spec != BAD_SPEC:
            self.edit(("cron", "trigger", 1))
            self.detached = path
            self.run_deploy()
            self.detached = None

    @rule(cut=A_CUT)
    def deploy_and_crash(self, cut):
        self.run_deploy(cut=cut)

    @rule(kind=A_KIND)
    def deploy_with_a_job_out_of_reach(self, kind):
        self.run_deploy(unreachable=kind)

    @rule(switch=A_SWITCH, cut=st.none() | A_CUT)
    def deploy_with_a_switch(self, switch, cut):
        self.run_deploy(Options(**{switch: True}), cut=cut)

    @rule(kind=A_KIND, cut=st.none() | A_CUT)
    def force(self, kind, cut):
        if named := self.named(kind):
            self.run_deploy(Options(force=True), named, cut=cut)

    @rule(cut=st.none() | st.builds(Cut, st.just("promote"), st.just(0), st.booleans()))
    def promote(self, cut):
        if named := self.named("canary"):
            self.cluster.cut = cut
            _, events = self.attempt(deployer.promote, self.request(Options(), named))
            self.cluster.heal()
            assert events == [], "a promotion started or stopped a job"

    def named(self, kind):
        return [path for path, source in self.sources.items() if source.kind == kind and not source.is_excluded]

    def request(self, switches, named, base=None):
        head = commit(self.repository, self.sources, self.detached)
        origin = Origin(self.repository, head.tree.commit)
        options = replace(switches, max_parallel=1)
        return Request(self.repository, head, base, "default", options, Runtime("global"), origin, JsonBinary(), named)

    def attempt(self, command, request):
        """Returns its report, or None if it crashed, and what the cluster did meanwhile."""
        earlier = len(self.cluster.log)
        try:
            receipt = Receipt()
            command(request, Ledger(self.cluster, "default", US), Silence(), receipt)
            report = receipt.report()
        except Crash:
            report = None
        return report, self.cluster.log[earlier:]

    def planned_effects(self, request):
        ledger, index = Ledger(self.cluster, "default", US), self.cluster.index
        ledger.load()
        report = explain(PreviewWorld(request, ledger))
        assert self.cluster.index == index, "a plan wrote to the cluster"
        return {job.id: job.effect.kind for job in report.jobs}

    def run_deploy(self, switches=None, named=(), *, base=None, cut=None, is_slow=False, unreachable=None):
        request, cluster = self.request(switches or Options(), named, base), self.cluster
        before = self.oracle.look()
        effects = None if cut or unreachable else self.planned_effects(request)
        cluster.cut, cluster.is_slow, cluster.unreachable = cut and replace(cut), is_slow, unreachable
        report, events = self.attempt(deployer.deploy, request)
        results = {job.id: job.result for job in report.jobs} if report else {}
        is_complete = report is not None and all(problem.severity != "error" for problem in report.general)
        assert is_complete or cut or unreachable, report.general
        run = Run(self.sources, request.options, named, before, events, results, is_complete)
        self.oracle.judge(run)
        cluster.heal()
        if effects is not None:
            check_plan(effects, run)


TRANSITIONS = {
    name: function
    for name, function in inspect.getmembers(transitions, inspect.isfunction)
    if function.__module__ == transitions.__name__ and not name.startswith("_")
}


def drawn_arrows():
    """Each as (old state, new state, label)."""
    settled = [state for state in get_args(State) if state not in ("submitting", "launching")]
    manual = (PROJECT / "docs/architecture.md").read_text()
    arrows = set()
    for old, new, labels in re.findall(r"^ +(\S+) --> ([^\s:]+): (.*)$", manual, re.MULTILINE):
        ends = [settled if end == "settled" else [end] for end in (old, new)]
        arrows.update(itertools.product(*ends, labels.split(", ")))
    return arrows


@pytest.fixture
def seen(monkeypatch):
    """Counts the calls of each transition as an arrow, and the states that are stored."""
    seen = SimpleNamespace(arrows=Counter(), states=Counter())
    record, forget = Ledger.record, Ledger.forget

    def watched(name, transition):
        def call(first, *arguments, **options):
            entry = transition(first, *arguments, **options)
            seen.arrows[first.state if isinstance(first, Entry) else "[*]", entry.state, name] += 1
            return entry

        return call

    def watched_record(ledger, *entries):
        record(ledger, *entries)
        seen.states.update(entry.state for entry in entries)

    def watched_forget(ledger, address):
        seen.arrows[ledger.entries[address].state, "[*]", "forgotten"] += 1
        forget(ledger, address)

    for name, transition in TRANSITIONS.items():
        monkeypatch.setattr(transitions, name, watched(name, transition))
    monkeypatch.setattr(Ledger, "record", watched_record)
    monkeypatch.setattr(Ledger, "forget", watched_forget)
    return seen


@pytest.fixture
def calendar(monkeypatch):
    """The time of day, which moves only when a history says so."""
    calendar = SimpleNamespace(now=0, time=lambda: calendar.now)
    monkeypatch.setattr(submit, "time", calendar)
    monkeypatch.setattr(recovery, "time", calendar)
    return calendar


@pytest.fixture
def repeatable(monkeypatch):
    """One job at a time, and a watch whose clock moves on by a second each time that it is read."""
    monkeypatch.setattr(order, "ThreadPoolExecutor", lambda workers: ThreadPoolExecutor(1))
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    monkeypatch.setattr(watch, "_FIRST_PAUSE", 0)


def test_no_history_loses_a_change_or_repeats_one(tmp_path, seen, calendar, repeatable):
    cache = Cache(str(tmp_path))
    run_state_machine_as_test(
        lambda: History(cache, calendar), settings=settings(max_examples=110, stateful_step_count=50)
    )
    assert seen.states.keys() == set(get_args(State))
    assert {label for _, _, label in seen.arrows} == {*TRANSITIONS, "forgotten"}
    changes = {(old, new, label) for old, new, label in seen.arrows if old != new}
    assert changes - drawn_arrows() == set()
