"""A seeded story: what a team does to three jobs in two environments. The model judges each command."""

import itertools
import random

from tests.releases.model import DEFAULT_TAG, ENVS, ROLES, Deploy, Model, Source

SERVICES = ROLES[1:]
NOT_UTF_8 = "\udcff"
MEAN_KILL = {"deploy": 9, "rollback": 4}  # any write can be struck, and most runs make only a few

WEIGHTS = {
    "merge": 6,
    "touch": 1,
    "revert": 2,
    "rename": 2,
    "rotate": 1,
    "deploy": 5,
    "tag": 7,
    "pause": 2,
    "resume": 3,
    "roll_back": 5,
    "review": 2,
    "promote": 4,
    "blunder": 1,
}


class Story:
    """`stage` is where it is played: see `stages.py`."""

    def __init__(self, stage, seed):
        self.stage, self.seed, self.random = stage, seed, random.Random(seed)
        self.numbers, self.lines, self.commits = itertools.count(1), [], []
        self.model = Model({role: Source(role, f"{role}.nomad", "e0") for role in ROLES})
        self.env, self.role, self.last_tag = "production", "web", "t0"

    def play(self, steps):
        """Returns a count of what happened."""
        try:
            self.commit(self.model.head)
            for env in ENVS:
                self.send(Deploy(env), kill_odds=0)
            for _ in range(steps):
                self.step()
            self.settle()
        except Exception as error:
            error.add_note("\n".join([f"The story with seed {self.seed}:", *self.lines]))
            raise
        return self.model.tally

    def step(self):
        """Most steps stay with one job in one environment, since faults lie where several things meet."""
        if self.chance(0.2):
            self.env = self.random.choice(ENVS)
        if self.chance(0.2):
            self.role = self.random.choice(ROLES)
        [name] = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
        getattr(self, name)()

    def settle(self):
        """With every pause lifted and every job mended, each value that was kept has to show."""
        self.commit({role: source._replace(edition=self.fresh("e")) for role, source in self.model.head.items()})
        for self.env in ENVS:
            self.resume()
            self.send(Deploy(self.env), kill_odds=0)

    def chance(self, odds):
        return self.random.random() < odds

    def fresh(self, prefix, *, bad=0.0):
        return f"{prefix}{next(self.numbers)}{'-bad' if self.chance(bad) else ''}"

    def run(self, *args, kill_odds=0.0, **options):
        if self.chance(kill_odds):
            options["killed_at"] = int(self.random.expovariate(1 / MEAN_KILL[args[0]]))
        self.lines.append(f"{' '.join(args)!a} {options or ''}")
        seen = self.stage.run(args, secret=self.model.secret, **options)
        self.lines[-1] += f" -> exit {seen.code} {[tuple(start) for start in seen.starts]} {seen.stops or ''}"
        return seen

    # Git

    def commit(self, head):
        changed = [tuple(source) for role, source in head.items() if source != self.model.head[role]]
        self.lines.append(f"commit {changed}")
        self.stage.commit(head)
        self.model.merge(head)
        self.commits.append(head)

    def change(self, **fields):
        self.commit(self.model.head | {self.role: self.model.head[self.role]._replace(**fields)})

    def edit(self):
        renames_variable = self.role in SERVICES and self.chance(0.15)
        self.change(edition=self.fresh("e", bad=0.2) + "-untagged" * renames_variable)

    def deploy_mostly(self):
        if self.chance(0.7):
            self.send(Deploy(self.env))

    def merge(self):
        self.edit()
        self.deploy_mostly()

    def touch(self):
        self.change(comment=next(self.numbers))
        self.deploy_mostly()

    def revert(self):
        self.commit(self.random.choice(self.commits[-3:-1] or self.commits))
        self.deploy_mostly()

    def rename(self):
        """A one-shot job keeps its ID, since under another it is a new job, which runs."""
        name = self.fresh(f"{self.role}-")
        choices = [{"path": f"{name}.nomad"}, {"id": name}, {"id": name}, {"id": name, "path": f"{name}.nomad"}]
        self.change(**self.random.choice(choices if self.role in SERVICES else choices[:1]))
        self.deploy_mostly()

    def rotate(self):
        self.model.secret = self.fresh("secret-")
        self.lines.append(f"rotate to {self.model.secret}")
        self.deploy_mostly()

    # Deploys

    def flags(self, ask):
        args = ["--env", ask.env]
        name = self.model.head[ask.role].id if ask.role else None
        variable = f"{name}:tag" if name else "tag"
        if name:
            args.append(name)
        if ask.tag:
            args += ["--drop-var", variable] if ask.tag == DEFAULT_TAG else ["--var", f"{variable}={ask.tag}"]
        args += ["--vars-only"] * ask.vars_only + ["--retry"] * ask.retry + ["--from", "staging"] * ask.from_staging
        return args + ["--plan", self.stage.plan_file] * ask.has_plan

    def send(self, ask, kill_odds=0.15):
        options = {"is_denied": True} if ask.is_denied else {"kill_odds": kill_odds}
        self.model.deploy(ask, self.run("deploy", *self.flags(ask), **options))

    def one_or_all(self):
        return self.random.choice([self.role, None])

    def deploy(self):
        self.send(Deploy(self.env, self.role if self.chance(0.2) else None, retry=self.chance(0.25)))

    def tag(self):
        """Now and then it is the last one again, as when a workflow is run a second time."""
        if not self.chance(0.1):
            self.last_tag = self.fresh("t", bad=0.2)
        tag = DEFAULT_TAG if self.chance(0.08) else self.last_tag
        self.send(Deploy(self.env, self.one_or_all(), tag, vars_only=self.chance(0.6), is_denied=self.chance(0.1)))

    def promote(self):
        if self.chance(0.6):
            self.send(Deploy("staging", tag=self.fresh("t", bad=0.1) if self.chance(0.5) else None))
        self.send(Deploy("production", self.one_or_all(), vars_only=self.chance(0.4), from_staging=True))

    def review(self):
        """A plan is saved, something may come between, and the plan is deployed, perhaps with another tag."""
        self.edit()
        ask = Deploy(self.env, tag=self.fresh("t") if self.chance(0.3) else None)
        self.model.plan(ask, self.run("plan", *self.flags(ask), "--out", self.stage.plan_file))
        if self.chance(0.4):
            self.send(Deploy(self.env, self.role, self.fresh("t"), vars_only=True))
        elif self.chance(0.4):
            self.random.choice([self.merge, self.rotate, self.tag, self.roll_back, self.pause])()
        self.send(ask._replace(has_plan=True, tag=self.fresh("t") if self.chance(0.25) else ask.tag))

    def blunder(self):
        """Commands that must be refused."""
        web, tag = self.model.head["web"].id, self.fresh("t")
        args = self.random.choice(
            [
                ["deploy", "--var", f"tag={tag}{NOT_UTF_8}"],
                ["deploy", "--var", f"tag={tag}", "--var", "undeclared=1"],
                ["deploy", web, "--var", f"tag={tag}"],  # the migration takes that tag too
                ["pause", "--reason", NOT_UTF_8],
            ]
        )
        self.model.refused(self.run(*args, "--env", self.env))

    # Holds

    def pause(self):
        role = self.one_or_all()
        job = self.model.jobs[self.env, self.role]
        if not role or not (job.paused_as or job.may_be_lost(self.model.head[role])):
            names = [self.model.head[role].id] if role else []
            assert self.run("pause", *names, "--reason", "an incident", "--env", self.env).code == 0
            self.model.pause(self.env, role)

    def resume(self):
        """Lifts every pause. If there is none, it may lift a rollback's hold."""
        names = [job.paused_as for (env, _), job in self.model.jobs.items() if env == self.env and job.paused_as]
        if self.env in self.model.frozen:
            names.append(None)
        if not names and self.chance(0.3):
            names.append(self.model.head[self.role].id)
        for name in names:
            assert self.run("resume", *filter(None, [name]), "--env", self.env).code == 0
            self.model.resume(self.env, name)

    def roll_back(self):
        """One that was killed is mostly run again, and so is one that was not, now and then, as the same CI run."""
        if self.chance(0.4):
            self.merge()
        if self.chance(0.3):
            self.edit()  # which is in git at the rollback, and has not been deployed
        job_id, run = self.model.head[self.role].id, next(self.numbers)
        while job_id in self.model.jobs[self.env, self.role].copies:
            seen = self.run("rollback", job_id, "--env", self.env, ci_run=run, kill_odds=0.25)
            self.model.roll_back(self.env, self.role, run, seen)
            if not self.chance(0.7 if seen.code is None else 0.15):
                break
            if seen.code is None and self.chance(0.5):
                run = next(self.numbers)
        if self.chance(0.4):
            self.send(Deploy(self.env))
