"""What is secret, suspect and public in one job, for scrubbing what Nomad and its tasks say about it.

The job as Nomad has it holds every secret that it was given. So the scrubber is made from that, and a run that has
none of the secrets hides them as well as one that has them all.
"""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from nomad_ci.core import disk
from nomad_ci.core.problems import Code, Failure, Problem
from nomad_ci.nomad import defaults, edits, labels
from nomad_ci.nomad.fields import Fields
from nomad_ci.nomad.job import JobData
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.sources import JobSources
from nomad_ci.secrecy import is_secret_setting, looks_secret, mask_encoded, mask_line
from nomad_ci.secrecy.encoded import decoded_runs
from nomad_ci.secrecy.scrubber import Scrubber

_QUOTES_NOMAD: tuple[Code, ...] = (
    "unreachable",
    "forbidden",
    "nomad-refused",
    "nomad-warning",
    "placement",
    "missing-volume",
    "invalid-job",
)
# What the binary or a server writes into a job by itself.
_NOMADS_OWN = (
    "service", "batch", "system", "sysbatch", "default", "checks", "task_states", "exponential", "constant", "fail",
    "delay", "auto", "host", "bridge", "require_healthy", "private", "restart", "noop", "consul", "vault", "check",
    "nomadproject.io", "semver", "set_contains", "is_set", "true", "best_score", "SIGHUP", "${attr.nomad.version}",
    "${attr.nomad.service_discovery}", "${attr.consul.version}", "${attr.vault.version}", "${attr.os.signals}",
    "${attr.plugins.cni.version.bridge}", "firewall", "host-local", "loopback", "portmap", "connect-proxy", "envoy",
)  # fmt: skip
_PLACEHOLDER = re.compile(r"nomad-ci-hidden-[0-9a-f]{12}")


def scrubber(rendered: Rendered | None, jobs: Sequence[JobData], public_values: Iterable[str] = ()) -> Scrubber:
    """For what is said about any of `jobs`, which are versions of one job. `render` is that job in git, if it is."""
    secrets, suspects, public = list[str](), list[str](), [*_NOMADS_OWN, *public_values]
    redacted: Fields = {}
    if rendered:
        secrets += _known_secrets(rendered.sources)
        public += _public_sources(rendered.sources)
        if job_with_placeholders := rendered.safe.with_placeholders:
            redacted = labels.fields_of(job_with_placeholders.data)
            public += [mask_encoded(mask_line(text)) for text in _texts_in(redacted, with_secret_settings=False)]
    for job in filter(None, jobs):
        fields = labels.settings_of(edits.unplaced(job))
        public += [job.get(name) or "" for name in ("ID", "Namespace", "Region")]
        secrets += _secret_values(fields, redacted)
        for text in _texts_in(fields, with_secret_settings=True):
            suspects += [text, *(decoded for _, decoded in decoded_runs(text))]
    return Scrubber(secrets, suspects, public)


def scrubbed(rendered: Rendered, problems: Sequence[Problem], sent: JobData | None = None) -> list[Problem]:
    """For what is said about `sent`, or without one about the real job."""
    return scrubbed_with(lambda: scrubber(rendered, real_job(rendered) if sent is None else [sent]), problems)


def scrubbed_with(make_scrubber: Callable[[], Scrubber], problems: Sequence[Problem]) -> list[Problem]:
    if not any(problem.code in _QUOTES_NOMAD for problem in problems):
        return list(problems)
    scrub = make_scrubber()
    return [replace(item, message=scrub(item.message)) if item.code in _QUOTES_NOMAD else item for item in problems]


def real_job(rendered: Rendered | None) -> list[JobData]:
    """Empty if this run cannot make it."""
    with contextlib.suppress(Failure):
        if rendered:
            return [rendered.real]
    return []


def _texts_in(fields: Fields, *, with_secret_settings: bool) -> Iterator[str]:
    """All that a jobspec can have written: values, the labels of blocks, and the keys of maps."""
    for key, value in fields.items():
        yield from re.findall(r'"(.*)"', "\n".join(key))
        if labels.is_free_form(key):
            yield key[-1]
        if isinstance(value, bool) or labels.is_duration(key) or defaults.is_default(key, value):
            continue
        text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
        if with_secret_settings or not is_secret_setting(key[-1], text):
            yield text


def _secret_values(fields: Fields, redacted: Fields) -> Iterator[str]:
    """Those that are secret as a whole, even if each of their words is public."""
    for key, value in fields.items():
        is_a_placeholders = _PLACEHOLDER.fullmatch(str(redacted.get(key)))
        if isinstance(value, str) and (is_a_placeholders or is_secret_setting(key[-1], value)):
            yield value


def _known_secrets(sources: JobSources) -> list[str]:
    target = sources.target
    files = [*sources.unfiltered.values(), *target.private_files.values()]
    files += [sources.public.files[path] for path in sources.secret_files]
    overrides = [text for name, text in target.overrides.items() if name not in target.shown_overrides]
    secrets = [*target.secret_values.values(), *overrides, *map(disk.decode_leniently, files)]
    if sources.has_hidden_values:
        secrets += sources.secrets_under_keys
        for name in filter(looks_secret, target.resolved.variables):
            secrets += _texts_in_variable(sources, name)
    return secrets


def _public_sources(sources: JobSources) -> list[str]:
    public = sources.public
    files = [content for path, content in public.files.items() if path not in sources.secret_files]
    texts = map(disk.decode_leniently, [public.text, *files, *dict(public.var_files).values()])
    stored_secrets = sources.target.overrides.keys() - sources.target.shown_overrides.keys()
    values = [text for name, text in public.variables.items() if name not in stored_secrets and not looks_secret(name)]
    return [mask_line(text) for text in (*texts, *values, *public.environment.values())]


def _texts_in_variable(sources: JobSources, name: str) -> list[str]:
    from nomad_ci.hcl import nodes, values

    try:
        leaves = values.leaves(sources.analysis.value(name))
    except nodes.HclError:
        return []
    return [leaf for leaf in leaves if isinstance(leaf, str)]
