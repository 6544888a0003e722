import fcntl
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from support import tools
from support.agent import isolated_environment, running_agent
from tests.helpers import hooks, releases
from tests.helpers.repository import Repo
from tests.helpers.site import Site

LONGEST = (
    "test_every_write",
    "in_1000_jobs",
    "test_pull_request_to_deploy",
    "test_story.py",
    "never_show",
    "test_federation.py",
    "test_foreign",
    "test_random",
    "test_an_upgrade",
    "test_histories.py",
    "test_stories_in_memory",
)
QUICK = (
    "test_config.py",
    "test_decision.py",
    "test_discovery.py",
    "test_docs.py",
    "test_masking.py",
    "test_hints.py",
    "test_line_diff.py",
    "test_paths.py",
    "test_specs.py",
    "test_structure.py",
)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and so would the runs that tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The longest go first, spaced out so that no worker is handed two at once."""
    for item in items:
        needs_agent = not {"agent", "any_site"}.isdisjoint(item.fixturenames)
        if (item.path.parent.name in ("hcl", "ledger") or item.path.name in QUICK) and not needs_agent:
            item.add_marker("quick")
    longest = [item for item in items if any(name in item.nodeid for name in LONGEST)]
    others = [item for item in items if item not in longest]
    spacers = [[others.pop()] if others else [] for _ in longest]
    items[:] = [item for first, spacer in zip(longest, spacers, strict=True) for item in (first, *spacer)] + others


@pytest.fixture(scope="session")
def nomad():
    return tools.program("nomad")


@pytest.fixture(scope="session")
def oldest_nomad():
    return tools.pinned("nomad", tools.OLDEST_NOMAD)


@pytest.fixture
def repo(tmp_path, nomad):
    return Repo.create(tmp_path / "my infrä", isolated_environment(nomad, tmp_path))


@pytest.fixture(scope="session")
def published(tmp_path_factory, nomad):
    """This project in a git repository, made once for all workers so that its hooks are installed once."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "published"
    folder.mkdir(exist_ok=True)
    with (folder / "publishing").open("w") as guard:
        fcntl.flock(guard, fcntl.LOCK_EX)
        root, env = folder / "nomad-ci", isolated_environment(nomad, folder)
        return Repo(root, env) if root.exists() else hooks.publish(root, env)


@pytest.fixture(scope="session")
def old_code(tmp_path_factory):
    """As the `env` of a run, this has the first release's code do it."""
    return releases.unpack(tmp_path_factory.mktemp("first-release"), releases.FIRST)


@pytest.fixture(scope="session")
def previous_code(tmp_path_factory):
    """Likewise for 0.2.0."""
    return releases.unpack(tmp_path_factory.mktemp("previous-release"), releases.PREVIOUS)


@pytest.fixture(scope="session")
def agent(nomad):
    with running_agent(nomad, acls=True) as running:
        yield running


@pytest.fixture(scope="session")
def oldest_agent(oldest_nomad):
    with running_agent(oldest_nomad, acls=True) as running:
        yield running


@pytest.fixture
def site(tmp_path, agent):
    with Site.open(tmp_path, agent) as opened:
        yield opened


@pytest.fixture(params=["agent", "oldest_agent"])
def any_site(request, tmp_path):
    """Runs a test on the newest and the oldest Nomad that we support."""
    with Site.open(tmp_path, request.getfixturevalue(request.param)) as opened:
        yield opened
