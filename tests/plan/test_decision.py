from nomad_ci.ledger.entry import Attempt, Entry, Record
from nomad_ci.plan import decide
from nomad_ci.plan.request import Switches
from nomad_ci.shape import Shape


def test_a_rerun_of_the_workflow_does_not_repeat_what_may_have_run():
    record = Record(fingerprint="same", shape=Shape("batch"))
    for state, action in (("failed", "submit"), ("unknown", "hold")):
        entry = Entry("global", "default", "a", "a", state, attempt=Attempt(record))
        situation = decide.Situation(record, record.shape, entry, None, Switches(is_rerun=True), True)
        assert decide.decide(situation).action == action
