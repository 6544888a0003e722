"""NOMAD_CI_WEBHOOK: one POST from each run that changed the cluster, or failed to."""

import json
import os
import threading
import time
from collections.abc import Callable
from dataclasses import replace

import requests

from nomad_ci.commands import runs
from nomad_ci.core.options import CHANGING_THE_CLUSTER
from nomad_ci.core.problems import warning
from nomad_ci.core.results import Report
from nomad_ci.report import chat, json_output

_TRY_SECONDS, _PAUSE_SECONDS, _MOST_SECONDS = 4, 1, 9
_INTERRUPTED = "It was interrupted, and may have done a part of its work."


def announcing(command: str, env: str | None, perform: Callable[[], Report]) -> Report:
    """The report of a command, with a warning if the webhook could not be told of it."""
    url = os.environ.get("NOMAD_CI_WEBHOOK", "").strip()
    if not url or command not in CHANGING_THE_CLUSTER:
        return perform()
    try:
        report = perform()
    except KeyboardInterrupt:
        _post(url, _body(command, Report("error", notes=(_INTERRUPTED,), env=env)))
        raise
    if not _is_news(report):
        return report
    why_not = _post(url, _body(command, replace(report, env=report.env or env)))
    if not why_not:
        return report
    problem = warning(
        "webhook", f"the webhook was not told: {why_not}", "Check NOMAD_CI_WEBHOOK. The run is not affected."
    )
    return replace(report, general=(*report.general, problem))


def _is_news(report: Report) -> bool:
    """A job that goes on being held is not, nor is a mistyped command."""
    if report.timeline or any(row.result not in ("unchanged", "held") for row in report.jobs):
        return True
    if report.kind in ("rollback", "reject") and report.jobs:
        return True
    return any(problem.severity == "error" and problem.code != "usage" for problem in report.problems)


def _body(command: str, report: Report) -> bytes:
    actor = runs.actor_of(None)
    report = replace(report, actor=report.actor or actor.name, run_url=actor.run_url)
    about = {"command": command, "env": report.env, "commit": report.commit, "actor": report.actor}
    document = json_output.document(report) | about | {"run_url": report.run_url or None}
    return json.dumps({"text": chat.render(command, report), **document}).encode()


def _post(url: str, body: bytes) -> str | None:
    """Returns what went wrong. A timeout is for each read, so only a thread can bound an answer that trickles."""
    faults: list[str | None] = []
    sender = threading.Thread(target=lambda: faults.append(_send(url, body)), daemon=True)
    sender.start()
    sender.join(_MOST_SECONDS)
    return faults[0] if faults else "it did not answer in time"


def _send(url: str, body: bytes) -> str | None:
    """A timeout is not tried again, as the message may be shown. No error is quoted, since each holds the URL."""
    fault = None
    for pause in (0, _PAUSE_SECONDS):
        time.sleep(pause)
        try:
            status = _status_of_post(url, body)
        except requests.ConnectionError as error:
            fault = f"it cannot be reached ({type(error).__name__})"
            continue
        except (OSError, ValueError) as error:
            return f"the request failed ({type(error).__name__})"
        fault = None if status < 300 else f"it answered {status}"
        if status < 500 and status != 429:
            break
    return fault


def _status_of_post(url: str, body: bytes) -> int:
    verify: str | bool = os.environ.get("SSL_CERT_FILE") or True
    headers = {"Content-Type": "application/json"}
    with requests.post(
        url, body, headers=headers, timeout=_TRY_SECONDS, allow_redirects=False, verify=verify, stream=True
    ) as reply:
        return reply.status_code
