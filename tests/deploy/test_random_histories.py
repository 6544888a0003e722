"""Plays a random history on a real agent, and holds each claim of success against what the tasks themselves wrote.

HISTORY_SEED and HISTORY_STEPS choose another, or a longer one. Run it with `-n 0 -s` to see its tally.
"""

import contextlib
import os
import random
import signal
import time
from collections import Counter

from tests.helpers.jobspecs import NO_RETRIES, jobspec
from tests.helpers.repository import finish

SEED, STEPS = int(os.environ.get("HISTORY_SEED", 1)), int(os.environ.get("HISTORY_STEPS", 12))

PACE = 'health_check = "task_states"\nmin_healthy_time = "1s"\nhealthy_deadline = "8s"\nprogress_deadline = "9s"'
NO_RESTARTS = NO_RETRIES.split("reschedule")[0]
ONE_SHOT = ("batch", "sysbatch")
JOBS = {  # name: type, count, and the rest of its group
    "rolling": ("service", 2, f"update {{\n{PACE}\nmax_parallel = 2\n}}\n{NO_RETRIES}"),
    "abrupt": ("service", 1, "update {\nmax_parallel = 0\n}"),
    "daemon": ("system", 1, f"update {{\n{PACE}\n}}\n{NO_RESTARTS}"),
    "migrate": ("batch", 2, NO_RETRIES),
    "prepare": ("sysbatch", 1, NO_RESTARTS),
}
TASKS = ("t", "second")
HEARTBEAT_SLACK = 1.0

# A task that is told to stop exits with 0, as a polite one does. Only one that reaches its end says `done`.
SCRIPT = """
trap 'exit 0' INT TERM
note="$(dirname "$0")/notes/$NOMAD_JOB_NAME $1 $NOMAD_TASK_NAME $NOMAD_ALLOC_INDEX $NOMAD_ALLOC_ID"
case $2 in
  crash) exit 1 ;;
  run) sleep 2 & wait; touch "$note done" ;;
  serve) echo $$ > "$note began"; while touch "$note alive"; do sleep 0.3 & wait; done ;;
esac
"""


class History:
    def __init__(self, site, folder):
        self.site, self.script, self.notes = site, folder / "task.sh", folder / "notes"
        self.random, self.editions, self.tally = random.Random(SEED), Counter(), Counter()
        self.script.write_text(SCRIPT)
        self.notes.mkdir()
        site.write({"nomad-ci.toml": '[defaults]\ntimeout = "12s"'})
        for name in JOBS:
            self.edit(name, is_faulty=False)

    def edit(self, name, is_faulty):
        """A faulty job has one task that works, and one that crashes."""
        kind, count, rest = JOBS[name]
        self.editions[name] += 1
        work = "run" if kind in ONE_SHOT else "serve"
        first, second = (
            f"exec /bin/sh {self.script} {self.editions[name]} {mode}"
            for mode in (work, "crash" if is_faulty else work)
        )
        task = (
            f'task "second" {{\ndriver = "raw_exec"\nconfig {{\ncommand = "/bin/sh"\nargs = ["-c", "{second}"]\n}}\n}}'
        )
        group = f"count = {count}\n{rest}\n{task}"
        self.site.commit({f"{name}.nomad": jobspec(name, job=f'type = "{kind}"', group=group, script=first)})

    # Faults

    def kill_a_task(self):
        beating = [note for note in sorted(self.notes.glob("* alive")) if note.stat().st_mtime > time.time() - 0.6]
        if beating:
            began = self.notes / (self.random.choice(beating).name.removesuffix("alive") + "began")
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                pid = int(began.read_text())
                with open(f"/proc/{pid}/cmdline") as command:
                    if str(self.script) in command.read():  # it is still that task, and so ours
                        os.kill(pid, signal.SIGKILL)

    def drain(self):
        with self.site.drained(self.site.node_id()):
            time.sleep(1.5)

    def collect(self):
        self.site.agent.call("PUT", "system/gc")

    # Claims

    def deploy(self, fault=None):
        flags = self.random.choice([(), (), ("--retry",), ("--repair",)])
        began, process = time.time(), self.site.start_deploy(*flags)
        if fault:
            time.sleep(self.random.uniform(2, 4))
            if fault == "crash":
                process.kill()
                finish(process)
                self.site.let_lease_lapse()
                return
            fault()
        for name, result in finish(process).results.items():
            self.tally[result] += 1
            if result == "deployed":
                assert self.was_all_there(name, began, time.time()), f"{name} was said to be deployed"

    def status(self):
        time.sleep(2)  # Nomad itself takes a moment to learn of a death
        began, jobs = time.time(), self.site.status().jobs
        for name, job in jobs.items():
            word = job["health"].partition(" ")[0]
            self.tally[f"status {word}"] += 1
            if word in ("healthy", "succeeded") and not job["pending"]:
                assert self.was_all_there(name, began, time.time()), f"{name} was said to be {word}"

    def was_all_there(self, name, since, until):
        """Whether each task of each allocation ran to its end, or all were alive at one moment of that time."""
        kind, count, _ = JOBS[name]
        places = [f"{name} {self.editions[name]} {task} {index}" for task in TASKS for index in range(count)]
        if kind in ONE_SHOT:
            return all(any(self.notes.glob(f"{place} * done")) for place in places)
        lives = [self.lives(place) for place in places]
        moments = [since, *(start for spans in lives for start, _ in spans if since <= start <= until)]
        return any(all(any(start <= moment <= end for start, end in spans) for spans in lives) for moment in moments)

    def lives(self, place):
        spans = []
        for alive in self.notes.glob(f"{place} * alive"):
            began = self.notes / (alive.name.removesuffix("alive") + "began")
            spans.append((began.stat().st_mtime, alive.stat().st_mtime + HEARTBEAT_SLACK))
        return spans

    def step(self):
        faults = [self.kill_a_task, self.drain, self.collect]
        if self.random.random() < 0.3:
            self.random.choice(faults)()
        else:
            for name in self.random.sample(sorted(JOBS), 2):
                self.edit(name, is_faulty=self.random.random() < 0.25)
            self.deploy(self.random.choice([None, None, "crash", *faults]))
        self.status()


def test_random_histories_earn_no_false_success(site, tmp_path):
    history = History(site, tmp_path)
    history.deploy()
    for _ in range(STEPS):
        history.step()
    print(dict(sorted(history.tally.items())))
    assert history.tally.keys() >= {"deployed", "failed", "status healthy", "status succeeded", "status degraded"}
