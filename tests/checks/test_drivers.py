"""The checks of driver configs, `${…}`, port labels and a task's files, on a job's data."""

import pytest
from jsonschema import Draft202012Validator

from nomad_ci.checks import driver_config, interpolation, ports, task_files
from nomad_ci.checks.driver_schemas import DRIVERS, schema_of
from nomad_ci.render.public_data import Hidden

SECRET = Hidden("(hidden)")
REQUIRED = {"docker": "image", "podman": "image", "java": "class", "qemu": "image_path"}
HTTP = {"Networks": [{"DynamicPorts": [{"Label": "http"}]}]}
ANY_KEYS = {"EmbeddedTmpl": '{{ key "app/env" }}', "Envvars": True, "DestPath": "secrets/env"}
UPSTREAM = {"Connect": {"SidecarService": {"Proxy": {"Upstreams": [{"DestinationName": "my-db"}]}}}}


def findings(driver="docker", config=None, *, task=None, group=None, job=None, others=()):
    config = {REQUIRED.get(driver, "command"): "x"} | (config or {})
    tasks = [{"Name": "t", "Driver": driver, "Config": config} | (task or {}), *others]
    data = {"ID": "j", "TaskGroups": [{"Name": "g", "Tasks": tasks} | HTTP | (group or {})]} | (job or {})
    return [found for module in (driver_config, interpolation, ports, task_files) for found in module.check(data)]


def verdict(*arguments, **parts):
    return " ".join(finding.severity for finding in findings(*arguments, **parts))


@pytest.mark.parametrize("driver", DRIVERS)
def test_each_schema_is_well_formed_and_takes_the_least_config(driver):
    Draft202012Validator.check_schema(schema_of(driver))
    assert findings(driver) == []
    assert verdict(driver, task={"Config": None}) == "error"


@pytest.mark.parametrize(
    ("driver", "config", "severity", "words"),
    [
        ("docker", {"arg": []}, "error", "Did you mean `args`?"),
        ("docker", {"Ports": []}, "error", "Did you mean `ports`?"),
        ("docker", {"env": [{"A": "b"}]}, "error", "into the task"),
        ("docker", {"memory": 1}, "error", "`resources`"),
        ("docker", {"working_dir": "/"}, "error", "`work_dir`"),
        ("docker", {"mount": [{"read_only": True}]}, "error", "`readonly`"),
        ("docker", {"logging": [{"volumes": []}]}, "error", "directly into `config`"),
        ("docker", {"tmpfs": []}, "error", "a setting of podman"),
        ("docker", {"annotations": []}, "warning", "a newer Nomad"),
        ("exec", {"image": "a"}, "error", "a setting of docker"),
        ("podman", {"work_dir": "/"}, "error", "`working_dir`"),
        ("podman", {"pid_mode": "host"}, "warning", "a newer plugin"),
        ("exec2", {"work_dir": "/"}, "warning", "a newer plugin"),
        ("exec2", {"unviel": []}, "error", "`unveil`"),
        ("docker", {"args": "600"}, "error", "a list of strings"),
        ("docker", {"args": [["a"]]}, "error", "each item of `args`"),
        ("docker", {"command": ["a", "b"]}, "error", "the rest in `args`"),
        ("docker", {"shm_size": "64m"}, "error", "in bytes"),
        ("docker", {"labels": {"a": "b"}}, "error", "square brackets"),
        ("docker", {"labels": ["a=b"]}, "error", "`labels { key = value }`"),
        ("docker", {"auth": [{}, {}]}, "error", "only one `auth` block"),
        ("docker", {"auth": "me"}, "error", "must be a block"),
        ("docker", {"image": ""}, "error", "needs `image`"),
        ("java", {"class": None}, "error", "`jar_path` or `class`"),
    ],
)
def test_a_mistake_in_a_config(driver, config, severity, words):
    [found] = findings(driver, config)
    assert (found.code, found.severity) == ("driver-config", severity)
    assert words in f"{found.message} {found.hint}"


def test_a_misspelled_required_key_is_one_mistake():
    [found] = findings(task={"Config": {"imgae": "a"}})
    assert found.field == ("group", "g", "task", "t", "config", "imgae")


@pytest.mark.parametrize(
    ("driver", "config"),
    [
        ("podman", {"shm_size": "64m", "entrypoint": "/bin/sh", "devices": ["/dev/a"]}),
        ("docker", {"shm_size": "${NOMAD_MEMORY_LIMIT}", "auth": {"username": 1}, "init": "false", "args": None}),
        ("docker", {"args": SECRET, "shm_size": SECRET, "mount": [SECRET], "labels": [SECRET], "ports": [SECRET]}),
        ("docker", {"auth": [{SECRET: SECRET}], "args": [Hidden("${(hidden)")], "command": Hidden("/local/(hidden)")}),
        ("containerd-driver", {"anything": 1}),
        (SECRET, {"anything": 1}),
    ],
)
def test_what_is_sound_or_unknown_is_left_alone(driver, config):
    assert findings(driver, config) == []


def test_a_hidden_key_may_be_the_required_one():
    assert findings(task={"Config": {SECRET: SECRET}}) == []


def test_a_sidecars_config_needs_no_image_and_has_variables_of_its_own():
    def sidecar(**config):
        return {"Services": [{"Connect": {"SidecarTask": {"Config": config}}}]}

    assert findings(group=sidecar(image="envoy:v${NOMAD_envoy_version}")) == []
    assert findings("podman", group=sidecar(userns="auto")) == []
    [found] = findings(group=sidecar(arg=[]))
    assert found.field == ("group", "g", "service", 0, "connect", "sidecar_task", "config", "arg")


@pytest.mark.parametrize(
    ("driver", "text", "parts", "expected"),
    [
        ("docker", "${NOMAD_PORT_htp}", {}, "error"),
        ("raw_exec", "${NOMAD_PORT_htp} ${NOMAD_PORT_htp}", {}, "error"),
        ("docker", "${NOMAD_PORT_htp}", {"task": {"Templates": [ANY_KEYS]}}, "warning"),
        ("docker", "${NOMAD_PORT_htp}", {"group": {"Networks": [{"DynamicPorts": [{"Label": SECRET}]}]}}, ""),
        ("docker", "${NOMAD_PORT_connect_proxy_web}", {"group": {"Services": [UPSTREAM]}}, ""),
        ("docker", "${NOMAD_UPSTREAM_ADDR_my_db}", {"group": {"Services": [UPSTREAM]}}, ""),
        ("docker", "${NOMAD_UPSTREAM_ADDR_db}", {"group": {"Services": [UPSTREAM]}}, "error"),
        ("docker", "${NOMAD_META_A}", {"job": {"ParameterizedJob": {"MetaOptional": ["a"]}}}, ""),
        ("docker", "${NOMAD_META_a}", {"job": {"Multiregion": {"Regions": [{"Meta": {"a": "1"}}]}}}, ""),
        ("docker", "${NOMAD_META_a}", {"job": {"Meta": {SECRET: SECRET}}}, ""),
        ("docker", "${NOMAD_JOB_PARENT_ID}", {"job": {"Periodic": {}}}, ""),
        ("docker", "${NOMAD_TASKDIR}", {}, "error"),
        ("docker", "${NOMAD_SOMETHING_NEW}", {}, "warning"),
        ("docker", "${A}", {}, "error"),
        ("docker", "${A}", {"task": {"Env": {SECRET: SECRET}}}, ""),
        ("docker", "${A}", {"task": {"Templates": [ANY_KEYS]}}, ""),
        ("docker", "for f in *; do echo ${f}; done", {"task": {"Templates": [ANY_KEYS]}}, "warning"),
        ("docker", "${NVIDIA_VISIBLE_DEVICES}", {"task": {"Resources": {"Devices": [{"Name": "gpu"}]}}}, ""),
        ("docker", "${CSI_ENDPOINT}", {"task": {"CSIPluginConfig": {"ID": "a"}}}, ""),
        ("docker", "${VAULT_TOKEN}", {"group": {"Vault": {}}}, ""),
        ("docker", "${VAULT_TOKEN}", {"task": {"Vault": {"Env": False}}}, "error"),
        ("docker", "${NOMAD_TOKEN}", {"task": {"Identity": {"Env": True}}}, ""),
        ("docker", "${secret.db.password}", {"task": {"Secrets": [{"Name": "db"}]}}, ""),
        ("docker", "${secret.bd.password}", {"task": {"Secrets": [{"Name": "db"}]}}, "error"),
        ("docker", "${attr.any.thing} ${meta.rack} ${node.meta.rack}", {}, ""),
        ("docker", "${node.name}", {}, "error"),
        ("docker", '${env["a.b"]} ${env.NOMAD_DC} ${length(env)}', {"task": {"Env": {"a.b": "c"}}}, ""),
        ("docker", '${env["node.region"]}', {}, "error"),
        ("docker", "${trimspace(NOMAD_DC)}", {}, "warning"),
        ("exec", "${JAVA_HOME} ${http_proxy} ${NOMAD_ADDR}", {}, ""),
        ("exec", "N=1; echo ${N}", {}, "warning"),
        ("exec", "${count}", {}, "warning"),
        ("containerd-driver", "${A:-b}", {}, "error"),
        ("docker", "${" + "(" * 5000, {}, ""),
    ],
)
def test_a_name_in_a_config(driver, text, parts, expected):
    assert verdict(driver, {"args": [text]}, **parts) == expected


def test_a_finding_points_inside_the_value():
    [name, syntax] = findings(config={"args": ["a\n${NOMAD_PORT_htp}", "${NOMAD_DC} $${a} -w %{http_code} ${b}"]})
    assert name.text[name.offset :] == "NOMAD_PORT_htp}"
    assert "Did you mean `NOMAD_PORT_http`?" in name.hint
    assert syntax.text[syntax.offset :].startswith("%{http_code}")
    assert "`%{http_code}`" in syntax.message


def test_a_labels_key_is_a_template():
    assert verdict(config={"labels": [{"routers.${NOMAD_JOB_NAME}": "a", "routers.${name}": "b"}]}) == "error"


@pytest.mark.parametrize(
    ("driver", "env", "words"),
    [
        ("docker", {"A": "${level} ${A:-b} ${NOMAD_PORT_http} ${attr.a}"}, ""),
        ("docker", {"A": "${NOMAD_PORT_htp}"}, "no such port"),
        ("docker", {"A": "1", "B": "${A}"}, "no fixed order"),
        ("docker", {"PATH": "${PATH}:/opt"}, "in the image"),
        ("exec", {"PATH": "${PATH}:/opt", "A": "${A}", "B": "${PATH}"}, ""),
    ],
)
def test_a_name_in_env(driver, env, words):
    found = findings(driver, task={"Env": env})
    assert [(each.severity, words in each.message) for each in found] == [("warning", True)] * bool(words)


def test_a_groups_service_has_no_tasks_meta():
    service = {"Services": [{"Tags": ["${1} ${NOMAD_META_own}"]}]}
    assert verdict(task={"Meta": {"own": "1"}} | service) == ""
    assert verdict(task={"Meta": {"own": "1"}}, group=service) == "warning"
    script = {"Checks": [{"Type": "script", "Args": ["${NOMAD_META_own}"]}]}
    assert verdict(task={"Meta": {"own": "1"}}, group={"Services": [script]}) == ""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{{ env "NOMAD_PORT_htp" }}', "warning"),
        ('{{ env "NOMAD_PORT_http" }} {{ env "VAULT_TOKEN" }}{{ env "A" }} {{ env "node.unique.name" }}', ""),
        ('{{ or (env "NOMAD_META_a") "b" }} {{ if env "NOMAD_META_a" }}{{ env "NOMAD_META_a" }}{{ end }}', ""),
    ],
)
def test_a_name_in_a_template(text, expected):
    assert verdict(task={"Templates": [{"EmbeddedTmpl": text, "DestPath": "local/a"}]}) == expected


def test_port_labels():
    bridge = {"Networks": [{"Mode": "bridge"}]}
    assert verdict(config={"ports": ["htp"]}) == "error"
    assert verdict(config={"ports": ["htp"]}, group=bridge) == ""
    assert verdict("podman", {"ports": ["htp"]}, group=bridge) == "error"
    assert verdict(config={"ports": ["${meta.port}"]}) == ""
    checks = [{"Type": "http", "PortLabel": "htp"}, {"Type": "script", "PortLabel": "htp"}, {"Type": "tcp"}]
    [found] = findings(group={"Services": [{"PortLabel": "http", "Checks": checks}]})
    assert found.field == ("group", "g", "service", 0, "check", 0, "port")
    assert verdict(task={"Services": [{"PortLabel": "htp"}]}) == ""  # Nomad's validation says it


@pytest.mark.parametrize(
    ("driver", "command", "parts", "expected"),
    [
        ("exec", "local/run.sh", {}, "error"),
        ("exec", "/local/run.sh", {}, "error"),
        ("raw_exec", "/local/run.sh", {}, ""),
        ("exec", "alloc/run.sh", {}, ""),
        ("exec", "local/bin/run", {"task": {"Artifacts": [{}]}}, ""),
        ("exec", "local/run", {"task": {"Artifacts": [{"RelativeDest": "local/bin"}]}}, "error"),
        ("exec", "local/run", {"task": {"Artifacts": [{"RelativeDest": SECRET}]}}, ""),
        ("exec", "local/run", {"task": {"Templates": [{"DestPath": "local/${attr.a}"}]}}, ""),
        ("raw_exec", "local/run", {"task": {"Templates": [{"DestPath": "local\\Run.bat"}]}}, ""),
        ("exec", "local/run", {"task": {"DispatchPayload": {"File": "run"}}}, ""),
        ("exec", "local/bin/run", {"task": {"VolumeMounts": [{"Destination": "/local/bin"}]}}, ""),
        ("exec", "local/run", {"group": {"EphemeralDisk": {"Sticky": True}}}, "warning"),
        ("exec", "local/run", {"others": [{"Name": "o", "Driver": "raw_exec", "Config": {"command": "a"}}]}, "warning"),
        ("docker", "local/run", {}, ""),
        ("docker", "${NOMAD_TASK_DIR}/run", {}, "warning"),
        (
            "docker",
            "/local/run",
            {"task": {"Config": {"image": "a", "command": "/local/a", "volumes": ["b:/local"]}}},
            "",
        ),
    ],
)
def test_a_command_in_local(driver, command, parts, expected):
    assert verdict(driver, {"command": command}, **parts) == expected


@pytest.mark.parametrize(
    ("driver", "source", "expected"),
    [
        ("docker", "conf/a.tpl", "error"),
        ("exec", "etc/hosts", "warning"),
        ("docker", "/etc/a.tpl", ""),
        ("docker", "${NOMAD_ALLOC_DIR}/a.tpl", ""),
        ("docker", "../alloc/a.tpl", ""),
        ("docker", SECRET, ""),
    ],
)
def test_a_templates_source(driver, source, expected):
    assert verdict(driver, task={"Templates": [{"SourcePath": source, "DestPath": "local/a"}]}) == expected


def test_a_template_does_not_write_its_own_source():
    assert verdict(task={"Templates": [{"SourcePath": "local/a", "DestPath": "local/a"}]}) == "error"
