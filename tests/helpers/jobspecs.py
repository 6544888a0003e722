"""Small jobspecs that run on raw_exec and download nothing."""

QUICK = 'health_check = "task_states"\nmin_healthy_time = "100ms"\nhealthy_deadline = "60s"\nprogress_deadline = "61s"'
IMPATIENT = 'health_check = "task_states"\nmin_healthy_time = "1s"\nhealthy_deadline = "5s"\nprogress_deadline = "6s"'
NO_RETRIES = 'restart {\nattempts = 0\nmode = "fail"\n}\nreschedule {\nattempts = 0\nunlimited = false\n}'


def jobspec(name, *, top="", job="", group="", task="", script="exec sleep 3600", memory=10):
    return f"""{top}
job "{name}" {{
  {job}
  group "g" {{
    {group}
    task "t" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args    = ["-c", "{script}"]
      }}
      resources {{
        memory = {memory}
      }}
      {task}
    }}
  }}
}}
"""


def service(name, *, update="", pace=QUICK, group="", **parts):
    return jobspec(name, group=f"update {{\n{pace}\n{update}\n}}\n{group}", **parts)


def batch(name, *, kind="batch", job="", group="", script="true", **parts):
    retries = NO_RETRIES if kind == "batch" else NO_RETRIES.split("reschedule")[0]
    return jobspec(name, job=f'type = "{kind}"\n{job}', group=f"{retries}\n{group}", script=script, **parts)


def periodic(name, *, job="", **parts):
    """Registers at once and runs nothing, which suits tests that need no allocation."""
    return batch(name, job=f'periodic {{\ncrons = ["0 0 1 1 *"]\n}}\n{job}', **parts)


def template(expression, destination="local/config"):
    return f'template {{\ndata = {expression}\ndestination = "{destination}"\n}}\n'


def env(**values):
    return "env {\n" + "".join(f"{name} = {value}\n" for name, value in values.items()) + "}\n"


def reading(expression, *, top="", name="web"):
    """A job that does nothing but use the expression."""
    return jobspec(name, top=top, task=env(X=expression))
