from nomad_ci.core.options import Options
from nomad_ci.core.shape import Shape
from nomad_ci.ledger.entry import Attempt, Entry, Record
from nomad_ci.plan.jobs import decide


def test_a_rerun_of_the_workflow_does_not_repeat_what_may_have_run():
    record = Record(fingerprint="same", shape=Shape("batch"))
    for state, action in (("failed", "submit"), ("unknown", "hold")):
        entry = Entry("global", "default", "a", "a", state, attempt=Attempt(record))
        facts = decide.JobFacts(record, record.shape, entry, None, Options(is_rerun=True), True)
        assert decide.decide(facts).action == action
