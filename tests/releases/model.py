"""What the user has asked for, and so what each command may, must and must not do.

The model knows what was committed, which commands were run, and what the cluster then started and stopped. It imports
nothing of nomad-ci and never reads the ledger. Where a kill or the design leaves a choice, it keeps each possibility.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

ENVS = ("staging", "production")
ROLES = ("migrate", "web", "worker")  # `migrate` is a one-shot job, and `web` depends on it
DEFAULT_TAG = "git"  # to ask for this one is to drop the value


class Source(NamedTuple):
    """A jobspec. An edition that says `bad` crashes, and one that says `untagged` has renamed the variable `tag`."""

    id: str
    path: str
    edition: str
    comment: int = 0


class Version(NamedTuple):
    """All that a job renders to. A tag that says `bad` crashes too."""

    id: str
    edition: str
    tag: str
    secret: str

    @property
    def is_good(self):
        return "bad" not in self.edition + self.tag


class Deploy(NamedTuple):
    """A deploy of one role's job, or of all."""

    env: str
    role: str | None = None
    tag: str | None = None
    vars_only: bool = False
    retry: bool = False
    from_staging: bool = False
    has_plan: bool = False
    is_denied: bool = False  # its token may not submit jobs


class Seen(NamedTuple):
    """What a command did."""

    code: int | None  # None if it was killed
    starts: list[Version]
    stops: list[str]
    has_written: bool  # anything but its lease


class Plan(NamedTuple):
    ask: Deploy
    head: dict[str, Source]
    changed: set[str]  # the roles whose edition it changes, for as long as only tags have been deployed since


@dataclass
class Hold:
    """What a rollback keeps away. It is firm until someone asks for something that may end it."""

    undone: Version
    editions: set[str]
    run: int | None = None
    is_firm: bool = True
    is_unfinished: bool = False
    may_be_unfinished: bool = False  # a later rollback was killed before it started anything


@dataclass
class Copy:
    """A job under one ID. `healthy` has the versions to go back through, each with the tags that it had."""

    last: Version
    path: str
    healthy: list[tuple[Version, set[str]]] = field(default_factory=list)
    hold: Hold | None = None
    proved: Source | None = None  # what a deploy that ran to its end has found healthy
    failed_editions: set[str] = field(default_factory=set)  # since git's edition was last healthy
    is_unwatched: bool = False  # the run that started it was killed

    @property
    def served(self):
        """A one-shot job goes by its last run, whatever became of that."""
        if self.last.id == "migrate":
            return self.last
        return self.healthy[-1][0] if self.healthy else None


@dataclass
class Job:
    """One role in one environment. While it is being renamed, it has several copies."""

    copies: dict[str, Copy] = field(default_factory=dict)
    tags: set[str] = field(default_factory=lambda: {DEFAULT_TAG})  # what a deploy that gives none may use
    good_tags: set[str] = field(default_factory=set)
    paused_as: str | None = None
    past: dict[str, list] = field(default_factory=dict)  # the healthy versions of each ID that has been stopped

    def may_be_lost(self, source):
        """Whether its ID and its file have both changed, so that nothing need show which job it was."""
        return any(job_id != source.id and copy.path != source.path for job_id, copy in self.copies.items())


class Verdict:
    """The reasons why a job must stay as it is, and why it may. With none, it must get what was asked for."""

    def __init__(self):
        self.bars, self.doubts = [], []

    def add(self, reason, applies, is_certain=True):
        if applies:
            (self.bars if is_certain else self.doubts).append(reason)


def takes_tag(edition):
    return "untagged" not in edition


def role_of(job_id):
    return job_id.partition("-")[0]


class Model:
    def __init__(self, head):
        self.head, self.secret = head, "first-secret"
        self.jobs = {(env, role): Job() for env in ENVS for role in ROLES}
        self.frozen, self.plans, self.tally = set(), {}, Counter()

    def merge(self, head):
        for (_, role), job in self.jobs.items():
            for copy in job.copies.values():
                if copy.hold and (head[role].id, head[role].edition) != (self.head[role].id, self.head[role].edition):
                    copy.hold.is_firm = False
        self.head = head

    def pause(self, env, role):
        if role:
            self.jobs[env, role].paused_as = self.head[role].id
        else:
            self.frozen.add(env)

    def resume(self, env, job_id):
        """Naming a job lifts a rollback's hold too."""
        if not job_id:
            self.frozen.discard(env)
            return
        job = self.jobs[env, role_of(job_id)]
        job.paused_as = None
        if (copy := job.copies.get(job_id)) and copy.hold:
            copy.hold.is_firm, copy.hold.editions = False, set()

    def plan(self, ask, seen):
        assert not seen.has_written, "a plan wrote to the cluster"
        changed = set()
        for role, source in self.head.items():
            job = self.jobs[ask.env, role]
            copy = job.copies.get(source.id)
            is_at_rest = copy and copy.proved and not copy.hold and job.tags == {copy.last.tag}
            if is_at_rest and copy.last.edition != source.edition and not self.is_paused(ask.env, role):
                changed.add(role)
        if seen.code != 2:
            self.plans[ask.env] = Plan(ask, self.head, changed if seen.code == 0 else set())

    def refused(self, seen):
        assert seen.code, "it should have been refused"
        assert not seen.has_written, "a refused command changed something"
        self.tally["refused"] += 1

    def is_paused(self, env, role):
        return env in self.frozen or bool(self.jobs[env, role].paused_as)

    # Deploys

    def deploy(self, ask, seen):
        if seen.code == 2:
            assert self._may_be_refused(ask), "it was refused for no reason"
            self.refused(seen)
            return
        starts = {role_of(start.id): start for start in seen.starts}
        assert len(starts) == len(seen.starts), "a job was started twice"
        migration = Verdict() if ask.role != "web" else self._unnamed_migration(ask)
        for role in ROLES:
            if ask.role in (None, role):
                verdict = self._deploy_job(ask, role, starts.pop(role, None), seen, migration)
                if role == "migrate":
                    migration = verdict
        assert not starts, "a job that was not named was started"
        for job_id in seen.stops:
            self._stop(ask, job_id)
        is_a_good_tag = ask.vars_only and seen.code == 0 and all(start.is_good for start in seen.starts)
        if ask.env in self.plans and not (is_a_good_tag and not self.plans[ask.env].ask.tag):
            self.plans[ask.env].changed.clear()

    def _may_be_refused(self, ask):
        for role in [ask.role] if ask.role else ROLES:
            copy = self.jobs[ask.env, role].copies.get(self.head[role].id)
            if ask.vars_only and not (copy and copy.served):
                return True
        if ask.role == "web" and ask.from_staging:  # which may have a tag for the migration too
            return True
        if not ask.role or not ask.tag:
            return False
        edition = self._served(ask.env, ask.role).edition if ask.vars_only else self.head[ask.role].edition
        return not takes_tag(edition)

    def _served(self, env, role):
        job, source = self.jobs[env, role], self.head[role]
        if source.id in job.copies:
            return job.copies[source.id].served
        if len(job.copies) != 1 or job.may_be_lost(source):
            return None
        return next(iter(job.copies.values())).served

    def _deploy_job(self, ask, role, start, seen, migration):
        """Returns what it leaves in the way of a job that depends on it."""
        job, source = self.jobs[ask.env, role], self.head[role]
        base = self._served(ask.env, role) if ask.vars_only else source
        if not base:
            assert not start, f"{start}: it has served no commit"
            return Verdict()
        copy = job.copies.get(base.id)
        given = self._given_tag(ask, role, base.edition)
        tags = {given} if given else job.tags
        if ask.retry and not given and copy and not copy.last.is_good and tags & job.good_tags:
            tags = tags - job.good_tags | {copy.last.tag} if takes_tag(base.edition) else tags
        wanted = {
            Version(base.id, base.edition, tag if takes_tag(base.edition) else DEFAULT_TAG, self.secret) for tag in tags
        }
        news = {version for version in wanted if self._is_news(ask, copy, version)}

        refusal, wait = Verdict(), Verdict()
        self._add_refusals(refusal, ask, role, copy, base, given, wanted)
        wait.add("paused", self.is_paused(ask.env, role))
        wait.add("killed", seen.code is None, is_certain=False)
        wait.add("not covered", ask.vars_only and not (ask.role or ask.from_staging or given), is_certain=False)
        if role == "web":
            wait.bars += migration.bars
            wait.doubts += migration.doubts
        bars, doubts = refusal.bars + wait.bars, refusal.doubts + wait.doubts

        if start:
            assert not bars, f"{start} was started, though: {bars}"
            assert start in wanted, f"{start} was not asked for; these were: {wanted}"
            assert start in news, f"{start} was started again for no reason"
            self._note_start(job, source, start, tags)
            job.copies[start.id].is_unwatched = seen.code is None
            self.tally[_kind_of(ask) if not doubts else "started in doubt"] += 1
        else:
            assert bars or doubts or news != wanted, f"{wanted} was asked for, and nothing started"
            self.tally.update(bars if news else ())
            if given:
                self._note_unsent(job, copy, given, ask, seen, refusal, wait, is_there=not news)
        copy = job.copies.get(base.id)
        if copy and copy.hold and given and not ask.vars_only and given != copy.hold.undone.tag and not refusal.bars:
            copy.hold.is_firm = False
        if copy and not ask.vars_only and not bars and not doubts and copy.last.is_good:
            copy.proved, copy.path = source, source.path

        left = Verdict()
        is_through = copy is not None and copy.last.is_good and (start or not news)
        left.add("behind the migration", not is_through, is_certain=bool(start) or (news == wanted and not doubts))
        left.add("behind the migration", not start and (refusal.bars or refusal.doubts), is_certain=False)
        return left

    def _given_tag(self, ask, role, edition):
        if not takes_tag(edition):
            return None
        if ask.from_staging:
            copy = self.jobs["staging", role].copies.get(self.head[role].id)
            return copy.last.tag if copy and copy.last.tag != DEFAULT_TAG else None
        is_covered = ask.role or takes_tag(self.head[role].edition)
        return ask.tag if is_covered else None

    def _is_news(self, ask, copy, version):
        """A rotation is no reason to run a finished one-shot job again."""
        if not copy or (ask.retry and not copy.last.is_good):
            return True
        if version.id == "migrate" and copy.last.is_good:
            return version._replace(secret="") != copy.last._replace(secret="")
        return version != copy.last

    def _unnamed_migration(self, ask):
        job, verdict = self.jobs[ask.env, "migrate"], Verdict()
        copy = job.copies.get("migrate")
        if not copy or not copy.last.is_good:
            verdict.add("behind the migration", True)
        else:
            verdict.add("behind the migration", copy.last.tag not in job.tags)
            is_at_rest = copy.proved == self.head["migrate"] and job.tags == {copy.last.tag}
            verdict.add("behind the migration", not is_at_rest or copy.last.secret != self.secret, is_certain=False)
        return verdict

    def _add_refusals(self, verdict, ask, role, copy, base, given, wanted):
        """The reasons that keep a job as it is, and its new tag from being stored."""
        job, source = self.jobs[ask.env, role], self.head[role]
        verdict.add("denied", ask.is_denied)
        verdict.add("maybe renamed", job.may_be_lost(source), is_certain=False)
        if ask.from_staging:
            there = self.jobs["staging", role].copies.get(source.id)
            is_healthy = there and there.last.is_good and there.last.edition in (source.edition, base.edition)
            verdict.add("not proved", not is_healthy)
            verdict.add("not proved", not there or there.proved != source, is_certain=False)
        if ask.has_plan:
            plan = self.plans[ask.env]
            is_a_rotation = copy and any(version._replace(secret=copy.last.secret) == copy.last for version in wanted)
            is_other = (plan.head[role].id, plan.head[role].edition) != (base.id, base.edition)
            verdict.add("not reviewed", not is_a_rotation and (is_other or (given and given != plan.ask.tag)))
            is_the_plan = role in plan.changed and plan.head == self.head and plan.ask.tag == ask.tag
            verdict.add("not reviewed", not is_the_plan, is_certain=False)
        if not copy:
            return
        last, served, hold = copy.last, copy.served, copy.hold
        if not last.is_good and last.edition == base.edition and not ask.retry and not given and role != "migrate":
            is_as_it_failed = job.tags == job.good_tags and last.secret == self.secret
            verdict.add("failed", not served or served.edition != base.edition, bool(served) and is_as_it_failed)
        is_as_it_failed = not last.is_good and last._replace(secret=self.secret) in wanted
        verdict.add("failed", is_as_it_failed and role == "migrate" and not ask.retry, is_certain=False)
        has_failed_before = base.edition in copy.failed_editions and served and served.edition != base.edition
        verdict.add("failed", has_failed_before and not (given or (ask.retry and not last.is_good)), is_certain=False)
        verdict.add("failed", not last.is_good and copy.is_unwatched and not given, is_certain=False)
        if hold:
            undone = hold.undone
            brings_tag_back = given == undone.tag != served.tag
            verdict.add("rolled back", brings_tag_back, hold.is_firm and ask.from_staging)
            verdict.add("rolled back", undone in wanted, hold.is_firm and not given and len(wanted) == 1)
            if (
                not ask.vars_only
                and base.edition in hold.editions
                and given in (None, undone.tag, served.tag, DEFAULT_TAG)
            ):
                may_be_the_secret = undone.secret != served.secret
                is_certain = hold.is_firm and base.edition != served.edition and not may_be_the_secret
                verdict.add("rolled back", True, is_certain and given != DEFAULT_TAG)

    def _note_start(self, job, source, start, tags):
        copy = job.copies.setdefault(start.id, Copy(start, source.path))
        copy.last, copy.proved = start, None
        if takes_tag(start.edition):
            tags = {start.tag}
        elif job.may_be_lost(source):  # it loses nothing yet, and so is not held
            tags = tags | {DEFAULT_TAG}
        if copy.hold:
            copy.hold.is_unfinished, copy.hold.run = False, None
            copy.hold.is_firm &= start.edition == copy.served.edition != source.edition
        if not start.is_good:
            copy.failed_editions.add(start.edition)
        elif start.edition == source.edition:
            copy.failed_editions.clear()
        if start.is_good:
            copy.healthy.append((start, tags))
        if start.is_good or start.id == "migrate":
            job.good_tags = tags
        job.tags = job.good_tags or tags
        if not takes_tag(start.edition) or (job.may_be_lost(source) and len(copy.healthy) == 0):
            job.tags = job.tags | tags

    def _note_unsent(self, job, copy, tag, ask, seen, refusal, wait, *, is_there):
        """A new tag waits with a change that is held, and is gone with one that is refused."""
        is_sure_to_wait = wait.bars and not (ask.is_denied or ask.has_plan or ask.from_staging)
        if seen.code is None:  # it is stored before any job is touched
            is_sure_to_wait = seen.starts and not ask.from_staging
        if set(refusal.bars) - {"denied"} or (refusal.bars and not wait.bars and not wait.doubts and not is_there):
            return
        has_just_failed = is_there and not copy.last.is_good  # so it still belongs to that attempt
        if not (refusal.doubts or has_just_failed) and (
            is_sure_to_wait or (is_there and not wait.doubts and not refusal.bars)
        ):
            job.tags = {tag}
        else:
            job.tags = job.tags | {tag}

    def _stop(self, ask, job_id):
        role = role_of(job_id)
        job, source = self.jobs[ask.env, role], self.head[role]
        assert job_id != source.id, f"{job_id} was stopped, though git has it"
        assert not ask.vars_only, f"{job_id} was stopped by a change of values"
        assert not self.is_paused(ask.env, role), f"{job_id} was stopped, though paused"
        assert source.id in job.copies and job.copies[source.id].healthy, f"nothing healthy has replaced {job_id}"
        job.past[job_id] = job.past.get(job_id, []) + job.copies.pop(job_id).healthy
        self.tally["stop"] += 1

    # Rollbacks

    def roll_back(self, env, role, run, seen):
        """It is for the job under the ID that git has. A pause does not stand in its way."""
        job, source = self.jobs[env, role], self.head[role]
        copy = job.copies[source.id]
        hold, last = copy.hold, copy.last
        if env in self.plans:
            self.plans[env].changed.clear()
        assert not seen.stops and len(seen.starts) <= 1, "a rollback did more than it was asked to"
        earlier = job.past.get(source.id, []) + copy.healthy
        while earlier and earlier[-1][0] == last:
            earlier.pop()
        is_a_repeat = hold and (hold.is_unfinished or hold.run == run)
        if role == "migrate":
            assert not seen.starts, "a rollback ran a one-shot job again"
        elif seen.starts:
            [start] = seen.starts
            assert not (is_a_repeat and hold.is_firm), f"a repeated rollback went further back, to {start}"
            assert earlier, f"{start}: there was nothing to go back to"
            target, tags = earlier[-1]
            assert start in (target, target._replace(secret=self.secret)), f"it went back to {start}, not {target}"
            copy.last, copy.healthy, copy.proved = start, [*earlier[:-1], (start, tags)], None
            job.good_tags = job.tags = tags
            job.past.pop(source.id, None)
            was_rolled_back = hold and hold.undone != last and hold.editions
            editions = {last.edition, source.edition, *(hold.editions if hold else ())}
            copy.hold = Hold(last, editions, run, is_firm=not was_rolled_back or hold.is_firm)
            copy.hold.is_unfinished = seen.code is None
            self.tally["rollback"] += 1
        elif seen.code is None:  # it may have set its hold, and dropped the values that waited
            job.tags = job.tags | job.good_tags
            copy.proved = None
            if not hold:
                copy.hold = Hold(last, set(), is_firm=False)
            copy.hold.editions |= {last.edition, source.edition}
            copy.hold.is_firm &= bool(is_a_repeat)
            copy.hold.may_be_unfinished = True
        elif is_a_repeat or (hold and (hold.may_be_unfinished or not earlier)):
            hold.is_unfinished = hold.may_be_unfinished = False
            hold.run = run
            hold.editions |= {source.edition}
            job.tags = job.tags | job.good_tags
            self.tally["repeated rollback"] += 1
        else:
            assert not earlier, f"it should have gone back to {earlier[-1][0]}"
            self.refused(seen)


def _kind_of(ask):
    flags = [name for name in ("tag", "vars_only", "retry", "from_staging", "has_plan") if getattr(ask, name)]
    return " ".join(["deploy", *flags])
