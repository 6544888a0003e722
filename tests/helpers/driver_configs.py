"""Generated driver configs and `${…}` forms, sound and broken."""

from nomad_ci.checks.driver_schemas import schema_of

# Where a driver would run something, one setting makes it give up just after it has read its config.
BASES = {
    "docker": {"image": "stand-in:1"},
    "raw_exec": {"command": "/no/such/program", "work_dir": "relative"},
    "exec": {"command": "/no/such/program", "pid_mode": "neither", "ipc_mode": "neither"},
    "java": {"class": "Main", "pid_mode": "neither", "ipc_mode": "neither"},
    "qemu": {"image_path": "/no/such/image"},
}
VALUES = (
    None, "text", "64", "64m", "-1", "1e2", "0x10", " 1", "true", "True", "1", "0", "yes", True, False, 0, 7, 1.5,
    "${NOMAD_CPU_LIMIT}", '${jsondecode("null")}', [], ["a"], ["a", 1, True], [None], [["a"]], {}, {"a": "b"},
    [{}], [{}, {}], [{"a": "b"}], [{"a": 1}], [{"a": None}], [{"a": ["b"]}], [{"a": [{"b": "c"}]}],
    [{"a": 1}, {"b": 2}], [{"//": "a comment"}],
)  # fmt: skip
STRAY_KEYS = ("env", "user", "resources", "image", "command", "jar_path", "unveil", "something_new", "//")


def places(driver):
    """The path of each setting, with `None` for the step into a block."""

    def within(body):
        if "$ref" in body:
            body = schema_of(driver)["$defs"][body["$ref"].rpartition("/")[2]]
        for name, schema in body.get("properties", {}).items():
            yield (name,)
            for inner in within(schema.get("block") or schema.get("blocks") or {}):
                yield (name, None, *inner)

    return list(within(schema_of(driver)))


def config_with(random, driver, path, value):
    for step in reversed(path[1:]):
        if step:
            value = {step: value}
        elif random.random() < 0.7:  # a block is an object, or a list of them
            value = [value]
    return BASES[driver] | {path[0]: value}


def config(random, driver):
    path, kind = random.choice(places(driver)), random.random()
    if kind < 0.03:
        return {"args": []}
    if kind < 0.1:
        return config_with(random, driver, (*path[:-1], random.choice(STRAY_KEYS)), "text")
    if kind < 0.2:
        cut = random.randrange(len(path[-1]))
        return config_with(random, driver, (*path[:-1], path[-1][:cut] + path[-1][cut + 1 :]), "text")
    value = random.choice(VALUES)
    if path == (next(iter(BASES[driver])),) and (value is None or "null" in str(value)):
        value = "text"  # with nothing to run, a driver fails in words of its own
    return config_with(random, driver, path, value)


JOB = {"Meta": {"tier": "gold"}}
GROUP = {
    "Networks": [{"DynamicPorts": [{"Label": "http"}, {"Label": "my-ui", "To": 80}]}],
    "Meta": {"my-key": "1", "dotted.key": "2"},
}
TASK = {
    "Meta": {"Own": "3"},
    "Env": {"COLOUR": "red", "app.mode": "x", "with-dash": "y"},
    "Templates": [{"EmbeddedTmpl": "FROM_FILE=1\n", "DestPath": "local/env", "Envvars": True}],
}
NAMES = (
    *(f"NOMAD_{kind}_{label}"
      for kind in ("PORT", "IP", "ADDR", "HOST_PORT", "HOST_IP", "HOST_ADDR", "ALLOC_PORT")
      for label in ("http", "HTTP", "htp", "my-ui", "my_ui")),
    *(f"NOMAD_META_{key}"
      for key in ("tier", "TIER", "Tier", "teir", "my-key", "my_key", "MY_KEY",
                  "dotted.key", "dotted_key", "Own", "own")),
    "NOMAD_ALLOC_DIR", "NOMAD_ALLOC_ID", "NOMAD_ALLOC_INDEX", "NOMAD_ALLOC_NAME", "NOMAD_CPU_LIMIT", "NOMAD_DC",
    "NOMAD_GROUP_NAME", "NOMAD_JOB_ID", "NOMAD_JOB_NAME", "NOMAD_MEMORY_LIMIT", "NOMAD_NAMESPACE", "NOMAD_REGION",
    "NOMAD_SECRETS_DIR", "NOMAD_SHORT_ALLOC_ID", "NOMAD_TASK_DIR", "NOMAD_TASK_NAME", "NOMAD_TASKDIR",
    "NOMAD_SECRET_DIR",
    "NOMAD_CPU_CORES", "NOMAD_MEMORY_MAX_LIMIT", "NOMAD_JOB_PARENT_ID", "NOMAD_TOKEN", "NOMAD_VAR_tag",
    "NOMAD_UPSTREAM_ADDR_db", "node.unique.id", "node.unique.name", "node.datacenter", "node.region", "node.class",
    "node.pool", "node.name", "node.datacentre", "attr.kernel.name", "meta.rack", "secret.db.password", "FROM_FILE",
)  # fmt: skip
OTHER_NAMES = ("COLOUR", "COLOR", "app.mode", "app.mood", "with-dash", "count", "PATH", "VAULT_TOKEN", "var.tag")
FORMS = (
    "${X}", "a ${X} b", "${ X }", "${~X~}", '${env["X"]}', "${upper(X)}", "${X}${X}", "$${X}", "$$${X}", "$X",
    '${true ? "a" : X}', '%{ if X == "" }a%{ endif }', "%{ for v in [X] }${v}%{ endfor }",
    "${X:-b}", "${X%.*}", "${#X}", "${X[@]}", "${X", "${X,,}", "${!X}:", "%{X}", "%%{X}", "${}", "${1}", "${@}",
    "${trimspace(X)}", "{{ X }}", "$ {X}", "100% {X}", "${X}\n${X:?}", '"${X}"', "\\${X}", "$$${X:-b}", "$${a${X}}",
    "${env.COLOUR}", "%{ for v in [] }${X}%{ endfor }",
)  # fmt: skip


def text(random):
    form = "${X}" if random.random() < 0.4 else random.choice(FORMS)
    return form.replace("X", random.choice((*NAMES, *OTHER_NAMES)))
