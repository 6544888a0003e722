"""Generated tasks, put to both our checks and a real client.

For a longer run, set DRIVER_CASES to the number of tasks in each test, and DRIVER_SEED to any text.
As root, DRIVERS=docker,raw_exec,qemu,exec,java adds the two drivers that need it.
"""

import os
import re
from random import Random

import pytest

from nomad_ci.checks import driver_config, interpolation, ports, task_files
from tests.helpers import driver_configs as generated
from tests.helpers.judging_client import batch_of, judging_client, stories

CASES = int(os.environ.get("DRIVER_CASES", "100"))
SEED = os.environ.get("DRIVER_SEED", "1")
DRIVERS = os.environ.get("DRIVERS", "docker,raw_exec,qemu").split(",")
REFUSED = r"Failed Validation|failed to decode driver config|jar_path or class must"
AT_ONCE = 100


@pytest.fixture(scope="module")
def client(nomad):
    with judging_client(nomad, DRIVERS) as agent:
        yield agent


def judged(client, groups, check, **settings):
    """Each group, with our findings on it and the client's story of it."""
    for start in range(0, len(groups), AT_ONCE):
        job = batch_of(groups[start : start + AT_ONCE], **settings)
        found = list(check(job))
        for group, story in zip(job["TaskGroups"], stories(client, job), strict=True):
            yield group, [finding for finding in found if finding.field[1] == group["Name"]], story


def assert_agreement(cases, refusal):
    """Whatever we find is refused, and whatever is refused we find."""
    cases = list(cases)
    wrong = [
        f"{group['Tasks'][0]['Config']} {group['Tasks'][0].get('Env', {}).get('X', '')}\n{found}\n{story}"
        for group, found, story in cases
        if bool(found) != bool(re.search(refusal, story))
    ]
    refused = sum(bool(found) for _, found, _ in cases)
    print(f"{len(cases)} tasks, {refused} refused, {len(wrong)} disagreements")
    assert not wrong, "\n\n".join(wrong)
    assert 0 < refused < len(cases)


def group_of(driver, config, **task):
    return generated.GROUP | {"Tasks": [generated.TASK | {"Driver": driver, "Config": config} | task]}


def test_the_shape_of_a_config(client):
    random = Random(SEED)
    drivers = random.choices(DRIVERS, [len(generated.places(driver)) for driver in DRIVERS], k=CASES)
    groups = [{"Tasks": [{"Driver": driver, "Config": generated.config(random, driver)}]} for driver in drivers]
    assert_agreement(judged(client, groups, driver_config.check), REFUSED)


def test_interpolation_in_a_config(client):
    random = Random(SEED)
    texts = [generated.text(random) for _ in range(CASES)]
    groups = [group_of("docker", generated.BASES["docker"] | {"args": [text]}) for text in texts]
    cases = judged(client, groups, interpolation.check, **generated.JOB)
    # We judge names and syntax, but not what an operator makes of a value.
    assert_agreement((case for case in cases if "Invalid operand" not in case[2]), REFUSED)


def test_a_driver_that_inherits_the_clients_environment(client):
    names = ("PATH", "COLOUR", "COLOR", "count", "NOMAD_PORT_htp", "NOMAD_PORT_http", "NOMAD_TASKDIR", "FROM_FILE")
    groups = [group_of("raw_exec", generated.BASES["raw_exec"] | {"args": [f"${{{name}}}"]}) for name in names]
    assert_agreement(judged(client, groups, interpolation.check, **generated.JOB), REFUSED)


def some_names():
    """These tasks really run, which costs more."""
    others = Random(SEED).sample(generated.NAMES, min(CASES // 16, len(generated.NAMES)))
    return ["NOMAD_PORT_my-ui", "NOMAD_PORT_my_ui", *others]


def test_interpolation_in_env(client):
    config = {"command": "/bin/sh", "args": ["-c", 'case "$X" in *{*) exit 7; esac']}
    groups = [group_of("raw_exec", config, Env={"X": f"${{{name}}}"}) for name in some_names()]
    assert_agreement(judged(client, groups, interpolation.check, **generated.JOB), "Exit Code: 7")


def test_env_in_a_template(client):
    config = {"command": "/bin/sh", "args": ["-c", "test -s local/out || exit 7"]}
    groups = [
        group_of("raw_exec", config, Templates=[{"EmbeddedTmpl": f'{{{{ env "{name}" }}}}', "DestPath": "local/out"}])
        for name in some_names()
        if name not in ("node.class", "FROM_FILE")  # the one is set but empty, and the other is not Nomad's
    ]
    assert_agreement(judged(client, groups, interpolation.check, **generated.JOB), "Exit Code: 7")


def test_port_labels(client):
    lists = (["http"], ["htp"], ["my-ui", "http"], ["my_ui"], [80], ["HTTP"], [])
    groups = [group_of("docker", generated.BASES["docker"] | {"ports": labels}) for labels in lists]
    groups.append(groups[0] | {"Networks": []})
    for mode in ("host", "container:other"):
        groups.append(group_of("docker", generated.BASES["docker"] | {"ports": ["htp"], "network_mode": mode}))
    for label in ("http", "htp", "8080"):
        service = {"Name": "web", "Provider": "nomad", "PortLabel": label}
        groups.append(groups[0] | {"Services": [service]})
    assert_agreement(judged(client, groups, ports.check), r'Port ".*" not found|port label not found')


def test_files_that_nothing_writes(client):
    def running(command, destination):
        script = {"EmbeddedTmpl": "#!/bin/sh\n", "DestPath": destination, "Perms": "755"}
        return group_of("raw_exec", {"command": command}, Templates=[script])

    groups = [
        running("local/run.sh", "${NOMAD_TASK_DIR}/run.sh"),
        running("local/run.sh", "/local/run.sh"),
        running("local/run.sh", "local/local/run.sh"),
        running("local/run.sh", "run.sh"),
        running("${NOMAD_TASK_DIR}/run.sh", "local/start.sh"),
        group_of("raw_exec", {"command": "true"}, Templates=[{"SourcePath": "conf/a.tpl", "DestPath": "local/a"}]),
    ]
    assert_agreement(judged(client, groups, task_files.check), "could not be found|failed to read template")
