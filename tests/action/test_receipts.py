"""How a later run changes the rows of a receipt."""

import pytest

from nomad_ci.core.problems import warning
from nomad_ci.core.results import JobReport, Report
from nomad_ci.github import receipts

NOTICE = warning("drift", "adopted as they run", "See.")


def report(result, fingerprint="a", **fields):
    rows = (JobReport("web", "default", "prod", "web.nomad", result=result, fingerprint=fingerprint),) if result else ()
    return Report("deploy", rows, env="prod", commit="1234567890", **fields)


@pytest.mark.parametrize(
    ("earlier", "later", "expected"),
    [
        ("failed", report("deployed"), ("deployed", "")),
        ("failed", report("held"), None),
        ("failed", report("deployed", "fixed"), None),
        ("failed", report(None, succeeded={"web": "a"}), ("deployed", "by a later run")),
        ("awaiting_promotion", report("deployed", "next"), ("held", "superseded by 1234567")),
        ("deployed", report("failed"), None),
    ],
)
def test_the_receipt_of_an_earlier_commit(earlier, later, expected):
    amended = receipts.after_later_run(receipts.write(report(earlier, general=(NOTICE,))), "abc", later)
    assert (amended and (amended.jobs[0].result, amended.jobs[0].detail)) == expected
    assert not amended or amended.general == (NOTICE,)


def test_a_second_run_of_the_same_commit_that_fails():
    assert receipts.after_another_run(receipts.write(report("deployed")), report("failed")).jobs[0].result == "failed"


def test_a_receipt_that_carries_no_rows_is_replaced_only_by_news():
    assert receipts.after_another_run("", report(None)) is None
    assert receipts.after_another_run("", report("deployed")) == report("deployed")
