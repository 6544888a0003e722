"""Drives the pure decision through untidy histories, against a model of Nomad."""

from dataclasses import dataclass, replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from nomad_ci.ledger.entry import Entry
from nomad_ci.plan import decide, removals
from nomad_ci.plan.decide import Flags, Live, Want

PATHS = st.sampled_from(["a", "b", "c"])
BAD_SPEC = 3
OPTIONS = {"deregister_on_destroy": True, "deregister_on_id_change": True}


@dataclass(frozen=True)
class Source:
    id: str
    shape: str
    spec: int = 0
    comment: int = 0
    trigger: int = 0


@dataclass
class Running:
    spec: int
    is_stopped: bool = False


class History(RuleBasedStateMachine):
    @initialize()
    def begin(self):
        self.files = {"a": Source("a", "service"), "b": Source("b", "batch"), "c": Source("c", "service")}
        self.commits = [dict(self.files)]
        self.cluster, self.ledger = {}, {}
        self.last_started = {}  # the oracle: what each job was last started with, whatever the ledger says
        self.stopped_by_hand = set()
        self.deploy(interrupted=False, unreachable=None, retry=False, reverts=False)

    def change(self, path, **fields):
        if path in self.files:
            self.files[path] = replace(self.files[path], **fields)
            self.commits.append(dict(self.files))

    @rule(path=PATHS, field=st.sampled_from(["spec", "comment", "trigger"]), value=st.integers(0, 3))
    def edit(self, path, field, value):
        self.change(path, **{field: value})

    @rule(path=PATHS, suffix=st.sampled_from(["", "2"]))
    def change_id(self, path, suffix):
        if path in self.files:
            self.change(path, id=self.files[path].id[0] + suffix)

    @rule(path=PATHS, other=PATHS)
    def move(self, path, other):
        if path in self.files and other not in self.files:
            self.files[other] = self.files.pop(path)

    @rule(path=PATHS)
    def delete(self, path):
        self.files.pop(path, None)

    @rule(data=st.data())
    def revert(self, data):
        self.files = dict(data.draw(st.sampled_from(self.commits)))

    @rule()
    def collect_garbage(self):
        self.cluster = {name: job for name, job in self.cluster.items() if not job.is_stopped and name[0] != "b"}

    @rule(name=st.sampled_from(["a", "c"]))
    def stop_by_hand(self, name):
        if name in self.cluster and name in self.ledger:
            self.cluster[name].is_stopped = True
            self.stopped_by_hand.add(name)

    @rule(interrupted=st.booleans(), unreachable=st.none() | PATHS, retry=st.booleans(), reverts=st.booleans())
    def deploy(self, interrupted, unreachable, retry, reverts):
        for path, source in self.files.items():
            if path != unreachable:
                self.apply(path, source, Flags(retry=retry), interrupted, reverts)
        if not interrupted:
            self.remove()
        for path, source in self.files.items():
            if path != unreachable and source.id not in self.stopped_by_hand:
                assert self.last_started[source.id] == (source.spec, source.trigger), "a change was lost"
                assert source.shape == "batch" or not self.cluster[source.id].is_stopped

    def apply(self, path, source, flags, interrupted, reverts):
        want = Want(
            f"{path} {source}", {}, {"trigger_files": str(source.trigger)}, f"{source.spec}:v:", "", source.shape
        )
        entry, job = self.ledger.get(source.id), self.cluster.get(source.id)
        if not decide.is_selected(want, entry, flags):
            return
        matches = bool(job) and job.spec == source.spec and decide.needs_comparison(entry, is_drifted=False)
        live = job and Live(source.shape, job.is_stopped, source.shape == "batch", matches=matches)
        decision = decide.decide(want, entry, live, None, flags)
        assert decision.action != "refuse"
        if decision.action == "hold":
            return
        state, wanted = entry.state if entry else "deployed", (source.spec, source.trigger)
        if decision.registers:
            is_retry = flags.retry and decide.has_failed(entry)
            assert source.id not in self.stopped_by_hand, "an edit started a job that someone stopped"
            assert self.last_started.get(source.id) != wanted or is_retry, "a needless restart"
            assert decision.restamps or not job or job.is_stopped or job.spec != source.spec, "Nomad would ignore it"
            previous, self.cluster[source.id] = job, Running(source.spec)
            self.last_started[source.id] = wanted
            if source.spec == BAD_SPEC and reverts and previous and source.shape == "service":
                self.cluster[source.id] = Running(previous.spec)
        elif decision.action == "follow":
            assert (job.spec, self.last_started[source.id][1]) == wanted
            self.last_started[source.id] = wanted
        if decision.action in ("submit", "follow", "resume"):
            state = "watching" if interrupted else "failed" if source.spec == BAD_SPEC else "deployed"
        fields = {name: getattr(want, name) for name in ("fingerprint", "run_key", "spec", "shape")}
        self.ledger[source.id] = Entry("global", "default", source.id, path, state, repository="r@", **fields)

    def remove(self):
        defined = {source.id for source in self.files.values()}
        orphans = [
            removals.Orphan(entry, "renamed" if entry.jobspec in self.files else "deleted", OPTIONS)
            for name, entry in self.ledger.items()
            if name not in defined
        ]
        for removal in removals.decide_removals(orphans, removals.Circumstances("r@", len(self.files))):
            name, successor = removal.orphan.entry.id, self.files.get(removal.orphan.entry.jobspec)
            replacement = successor and self.ledger.get(successor.id)
            is_replaced = bool(replacement) and replacement.state == "deployed"
            removal = removals.after_rollouts(removal, [], is_replaced=is_replaced, allowed=False)
            if removal.action == "stop":
                assert self.files, "the last job was stopped"
                assert not successor or self.last_started[successor.id][0] != BAD_SPEC, (
                    "stopped before its replacement worked"
                )
                if name in self.cluster:
                    self.cluster[name].is_stopped = True
                del self.ledger[name], self.last_started[name]
                self.stopped_by_hand.discard(name)
            else:
                assert not self.files or successor, "a deleted job was left running"


TestHistory = History.TestCase
TestHistory.settings = settings(max_examples=400, stateful_step_count=40)


def test_a_rerun_of_the_workflow_does_not_repeat_what_may_have_run():
    want = Want("same", spec="1:v:", shape="batch")
    for state, action in (("failed", "submit"), ("unknown", "hold")):
        entry = Entry("global", "default", "a", "a", state, fingerprint="same", spec="1:v:", shape="batch")
        assert decide.decide(want, entry, None, None, Flags(is_rerun=True)).action == action
