"""Where a story is played: in memory, or on a real agent through the command line.

Both take commits and command lines, and say what the cluster did. `killed_at` is the number of the first write that
never arrives, which is also the moment after the write before it.
"""

import contextlib
import functools
import io
import itertools
import os
import re
import threading
from concurrent.futures import Executor, Future
from unittest import mock

from nomad_ci.commands import arguments, deploy, operations, plan, runs
from nomad_ci.core import order
from nomad_ci.core.problems import Failure, Problem, exit_code
from nomad_ci.hcl import parse
from nomad_ci.ledger.owner import Owner
from nomad_ci.nomad.api import ClusterError
from support.agent import eventually
from tests.helpers import jobspecs
from tests.helpers.memory_cluster import FAILING_COMMAND, Crash, MemoryCluster
from tests.helpers.memory_repository import MemoryRepository
from tests.helpers.repository import finish
from tests.helpers.servers import Proxy, is_write, serving
from tests.releases.model import DEFAULT_TAG, ENVS, Seen, Version, takes_tag

# With no deadline for progress, a rollout fails as soon as its task does.
PACE = 'health_check = "task_states"\nmin_healthy_time = "1s"\nhealthy_deadline = "60s"\nprogress_deadline = "0s"'
CRASH_IF_BAD = "case $EDITION$TAG in *bad*) exit 1 ;; esac"


def jobspec(source):
    name = "tag" if takes_tag(source.edition) else "image"
    top = f'# {source.comment}\nvariable "{name}" {{\ndefault = "{DEFAULT_TAG}"\n}}\nvariable "password" {{}}'
    task = jobspecs.env(EDITION=f'"{source.edition}"', TAG=f"var.{name}", PASSWORD="var.password")
    if source.id == "migrate":
        return jobspecs.batch(source.id, top=top, task=task, script=CRASH_IF_BAD)
    script = f"{CRASH_IF_BAD}; exec sleep 3600"
    return jobspecs.service(source.id, top=top, task=task, script=script, pace=PACE, group=jobspecs.NO_RETRIES)


def version_of(job):
    env = job["TaskGroups"][0]["Tasks"][0]["Env"]
    return Version(job["ID"], env["EDITION"], env["TAG"], env["PASSWORD"])


def variables(secret, ci_run):
    github = {"GITHUB_RUN_ID": str(ci_run), "GITHUB_REPOSITORY": "acme/infra"} if ci_run else {}
    return {"NOMAD_VAR_password": secret, "GITHUB_ACTOR": "sam", **github}


class InMemory:
    """Runs each command's own function, with stand-ins for git, the nomad binary and the cluster."""

    def __init__(self, cache, folder):
        self.plan_file = str(folder / "plan.json")
        self.repository, self.cluster = MemoryRepository(cache), _Namespaces()

    def commit(self, head):
        files = {source.path: jobspec(source) for source in head.values()}
        envs = {env: {"namespace": env} for env in ENVS}
        settings = {"envs": envs, "jobs": {"web*.nomad": {"depends_on": ["migrate"]}}}
        self.head = self.repository.commit(files, settings)

    def run(self, args, *, secret, ci_run=None, killed_at=None, is_denied=False):
        cluster = self.cluster
        cluster.begin(killed_at, is_denied)
        with (
            mock.patch.object(os, "environ", variables(secret, ci_run)),
            mock.patch.object(runs, "Binary", _Binary),
            mock.patch.object(order, "ThreadPoolExecutor", _OneAtATime),
            mock.patch.object(arguments, "build_parser", _parser),
            mock.patch.object(parse, "_parse", _parse),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            try:
                self.problems = self._problems(args)
                code = exit_code(self.problems)
            except Crash:
                code = None
        events = [event for namespace in cluster.namespaces.values() for event in namespace.log]
        starts = [version_of(event.data) for event in events if event.kind == "register"]
        stops = [event.job_id for event in events if event.kind == "stop"]
        assert {event.data["Namespace"] for event in events} <= {args[args.index("--env") + 1]}
        return Seen(code, starts, stops, cluster.has_written)

    def _problems(self, args):
        options = arguments.parse_options(args)
        command = {"deploy": deploy.deploy, "plan": lambda *given: plan.plans(*given)[0], **operations.OPERATIONS}
        try:
            return command[options.command](self.repository, self.head, options, self.cluster).problems
        except Failure as error:
            return error.problems


# Parsing would take most of the time, and stories share most of their jobspecs.
_parser, _parsed = functools.cache(arguments.build_parser), {}


def _parse(source, scan, really_parse=parse._parse):
    key = (source, *scan.pieces)
    if key not in _parsed:
        _parsed[key] = really_parse(source, scan)
    return _parsed[key]


class _OneAtATime(Executor):
    """Does each piece of work at once, so that a seed always tells the same story."""

    def __init__(self, workers):
        pass

    def submit(self, work, *arguments):
        future = Future()
        future.set_result(work(*arguments))
        return future


class _Binary:
    """Renders what `jobspec` writes, and nothing else."""

    version = "1.11.3"

    def __init__(self, cache=None):
        pass

    def require(self):
        pass

    ask_version = require

    def render(self, sources):
        fields = r'(?s)job "(.*?)".*EDITION = "(.*?)".*TAG = var\.(\w+)'
        job_id, edition, name = re.search(fields, sources.text.decode()).groups()
        values = {name: DEFAULT_TAG, **sources.environment, **sources.variables, **sources.secrets}
        env = {"EDITION": edition, "TAG": values[name], "PASSWORD": values["password"]}
        config = {"command": FAILING_COMMAND if "bad" in edition + values[name] else "/bin/true"}
        task = {"Name": "t", "Driver": "raw_exec", "Config": config, "Env": env}
        group = {"Name": "g", "Count": 1, "Tasks": [task], "Update": {}}
        kind = "batch" if job_id == "migrate" else "service"
        return {"ID": job_id, "Name": job_id, "Type": kind, "Meta": {}, "TaskGroups": [group]}


class _Namespaces:
    """One cluster out of a `MemoryCluster` for each namespace."""

    WRITES = ("put_variable", "delete_variable", "register", "stop")

    def __init__(self):
        self.namespaces = {name: MemoryCluster(name) for name in ("default", *ENVS)}

    def begin(self, killed_at, is_denied):
        self.writes_left = float("inf") if killed_at is None else killed_at
        self.is_denied, self.has_written = is_denied, False
        for namespace in self.namespaces.values():
            namespace.log.clear()

    def for_one_environment(self):
        return self

    def __getattr__(self, name):
        found = getattr(self.namespaces["default"], name)
        return functools.partial(self._call, name) if callable(found) else found

    def _call(self, name, first, *rest, **options):
        if name in self.WRITES:
            if self.writes_left <= 0:
                raise Crash
            self.writes_left -= 1
            if self.is_denied and name in ("register", "stop"):
                raise ClusterError(Problem("forbidden", "Permission denied", "Use another token."), is_refusal=True)
            self.has_written |= not (name.endswith("variable") and rest[0].endswith("/lease"))
        namespace = getattr(first, "namespace", "default")
        return getattr(self.namespaces[namespace], name)(first, *rest, **options)


class OnAgent:
    """Runs each command as a process, through a proxy that can kill it. It then waits until Nomad is at rest."""

    def __init__(self, site):
        self.site, self.plan_file = site, str(site.root.parent / "plan.json")
        self.namespaces = {env: site.add_namespace() for env in ENVS}
        self.paths, self.known = [], set()
        envs = "".join(f'[envs.{env}]\nnamespace = "{name}"\n' for env, name in self.namespaces.items())
        site.write({"nomad-ci.toml": f'{envs}[jobs."web*.nomad"]\ndepends_on = ["migrate"]\n'})

    def commit(self, head):
        files = {source.path: jobspec(source) for source in head.values()}
        self.site.commit(dict.fromkeys(self.paths) | files)
        self.paths = list(files)

    def run(self, args, *, secret, ci_run=None, killed_at=None, is_denied=False):
        site, env = self.site, args[args.index("--env") + 1]
        numbers, written, is_dead = itertools.count(), [], threading.Event()

        def interfere(request, forward):
            if is_write(request) and next(numbers) == killed_at:
                is_dead.set()
                process.kill()
            if is_dead.is_set():
                return None
            if is_write(request) and not request.path.partition("?")[0].endswith("/lease"):
                written.append(request.path)
            return forward()

        token = site.token(
            "deploy", edit=lambda rules: rules.replace('"submit-job"', '"plan-job"') if is_denied else rules
        )
        with serving(Proxy(site.agent.address, interfere)) as address:
            process = site.fork(*args, env=token | variables(secret, ci_run) | {"NOMAD_ADDR": address})
            run = finish(process)
        assert "Traceback" not in run.err, run.err
        if is_dead.is_set():
            site.agent.call("DELETE", f"var/{Owner(site.project, env).folder}/lease")
        jobs = [job for namespace in self.namespaces.values() for job in self._new_versions(namespace)]
        assert {job["Namespace"] for job in jobs} <= {self.namespaces[env]}
        for job in jobs:
            if not job["Stop"]:
                self._wait_for(job)
        starts = [version_of(job) for job in jobs if not job["Stop"]]
        stops = [job["ID"] for job in jobs if job["Stop"]]
        return Seen(None if is_dead.is_set() else run.code, starts, stops, bool(written))

    def _new_versions(self, namespace):
        for stub in self.site.get("jobs", namespace=namespace):
            for job in reversed(self.site.get(f"job/{stub['ID']}/versions", namespace=namespace)["Versions"]):
                key = (namespace, job["ID"], job["Version"])
                if key not in self.known:
                    self.known.add(key)
                    yield job

    def _wait_for(self, job):
        """It must end as the model takes it to, and a one-shot job must have run just once."""
        is_good, is_one_shot = version_of(job).is_good, job["Type"] == "batch"

        def endings():
            found = self.site.get(
                f"job/{job['ID']}/{'allocations' if is_one_shot else 'deployments'}", namespace=job["Namespace"]
            )
            return [
                item["ClientStatus" if is_one_shot else "Status"]
                for item in found
                if item["JobVersion"] == job["Version"]
            ]

        expected = ["failed" if not is_good else "complete" if is_one_shot else "successful"]
        eventually(lambda: endings() == expected, f"{version_of(job)} to be {expected}")
