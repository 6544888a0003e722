"""A real Nomad client that says whether it accepts a task, with inert stand-ins for Docker, Java and QEMU."""

import contextlib
import http.server
import json
import os
import shutil
import socketserver
import threading
import uuid
from unittest import mock

from support.agent import eventually, running_agent, scratch_folder

SETTINGS = """
client {{
  options = {{ "driver.allowlist" = "{drivers}" }}
  gc_max_allocs = 100000
  chroot_env {{ "{folder}/bin" = "/unused" }}
  meta {{ rack = "r1" }}
}}
plugin "docker" {{
  config {{
    endpoint = "unix://{folder}/docker.sock"
    gc {{
      image = false
      dangling_containers {{ enabled = false }}
    }}
  }}
}}
"""
PROGRAMS = {
    "java": "echo 'openjdk version \"17.0.1\"\nOpenJDK Runtime Environment\nOpenJDK VM' >&2",
    "qemu-system-x86_64": "echo 'QEMU emulator version 8.0.0'",
}
# Every image is there, so that none is pulled, and no container can be made.
DOCKER_ANSWERS = {
    "/_ping": "OK",
    "/version": {"Version": "27.0.0", "ApiVersion": "1.46"},
    "/info": {"OSType": "linux"},
    "/networks": [],
    "/containers/json": [],
    "/json": {"Id": "sha256:" + "0" * 64, "Config": {}},
}


class _Docker(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length") or 0))
        path = self.path.partition("?")[0]
        answers = [answer for end, answer in DOCKER_ANSWERS.items() if path.endswith(end)]
        body = json.dumps(answers[0] if answers else {"message": "only a stand-in"}).encode()
        self.send_response(200 if answers else 404)
        self.send_header("Content-Type", "application/json")
        self.send_header("Api-Version", "1.46")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 512


@contextlib.contextmanager
def judging_client(binary, drivers):
    with contextlib.ExitStack() as stack:
        folder = scratch_folder()
        stack.callback(shutil.rmtree, folder)
        (folder / "bin").mkdir()
        for name, script in PROGRAMS.items():
            (folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / "bin" / name).chmod(0o755)
        docker = stack.enter_context(_Server(str(folder / "docker.sock"), _Docker))
        threading.Thread(target=docker.serve_forever, daemon=True).start()
        stack.callback(docker.shutdown)
        settings = SETTINGS.format(folder=folder, drivers=",".join({"raw_exec", *drivers}))
        with mock.patch.dict(os.environ, PATH=f"{folder}/bin{os.pathsep}{os.environ['PATH']}"):
            agent = stack.enter_context(running_agent(binary, settings))

        def has_drivers():
            found = agent.call("GET", "nodes")[0]["Drivers"]
            return all(found.get(driver, {}).get("Healthy") for driver in drivers)

        eventually(has_drivers, "the drivers", 30)
        yield agent


def batch_of(groups, **job):
    """A job whose groups each have one task, which is tried once."""
    groups = json.loads(json.dumps(groups))
    for number, group in enumerate(groups):
        group |= {
            "Name": f"g{number}",
            "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
            "ReschedulePolicy": {"Attempts": 0, "Unlimited": False},
            "EphemeralDisk": {"SizeMB": 10},
        }
        task = group["Tasks"][0]
        task |= {"Name": "t", "LogConfig": {"Disabled": True, "MaxFiles": 1, "MaxFileSizeMB": 1}}
        task["Resources"] = {"CPU": 1, "MemoryMB": 10} | task.get("Resources", {})
    return {"ID": f"j{uuid.uuid4().hex[:8]}", "Type": "batch", "TaskGroups": groups, **job}


def stories(agent, job):
    """For each group, its task's events in one text."""
    agent.call("POST", "jobs", {"Job": job})

    def ended():
        allocations = agent.call("GET", f"job/{job['ID']}/allocations")
        done = {each["TaskGroup"]: each for each in allocations if each["ClientStatus"] in ("complete", "failed")}
        return done if len(done) == len(job["TaskGroups"]) else None

    done = eventually(ended, "the tasks to end")
    events = [done[group["Name"]]["TaskStates"]["t"]["Events"] for group in job["TaskGroups"]]
    return ["\n".join(f"{event['Type']}: {event['DisplayMessage']}" for event in told) for told in events]
