"""What goes to Nomad with a job: its source for the UI."""

import json

import msgspec

from nomad_ci.ledger.entry import Attempt
from nomad_ci.nomad import labels
from nomad_ci.nomad.cluster import Submission
from nomad_ci.nomad.job import JobData
from nomad_ci.plan.recovery import ATTEMPT_MARK
from nomad_ci.render.renders import Render
from nomad_ci.review import showing

COMMIT_MARK = "nomad_ci_commit"

_LARGEST_SOURCE = 900_000  # past 1 MB Nomad drops it and shows the previous version's instead


def stored_source(sent: JobData, attempt: Attempt, *, is_public: bool) -> Submission:
    """The UI's Start submits this again as it is. So it is the very job that was sent, or else no job at all."""
    commit = attempt.record.commit
    marks = {ATTEMPT_MARK: attempt.id, COMMIT_MARK: commit}
    source = msgspec.json.format(json.dumps(sent))  # several times as fast as `indent`
    if len(source) > _LARGEST_SOURCE:
        why = "is too large to store"
    elif not is_public:
        why = "holds secrets, and so is not stored"
    else:
        return Submission(source, "json", marks)
    note = f"# Deployed by nomad-ci at commit {commit}. The job {why}.\n# To start it, deploy it with --repair.\n"
    return Submission(note, "hcl2", marks)


def is_whole_job(source: Submission) -> bool:
    """Whether a stored source is one that we wrote for a job without secrets."""
    return source.format == "json" and COMMIT_MARK in source.variable_flags


def may_hold_secret(render: Render) -> bool:
    if render.sources.has_hidden_values:
        redacted = render.redacted_if_possible
        if not redacted or not render.steady == redacted.first == redacted.second:
            return True
    return any(showing.is_masked(key, value) for key, value in labels.fields_of(render.real).items())
