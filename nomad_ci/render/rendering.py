"""The renders of one job: the real one, a steady one to digest, and ones with placeholders to show."""

import contextlib
import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nomad_ci import disk, globs
from nomad_ci.nomad import fields, specs
from nomad_ci.nomad.binary import Binary, JobData, Sources
from nomad_ci.once import computed_once
from nomad_ci.problems import Failure, Problem, failure, some_of
from nomad_ci.render.secrecy import Scrubber, looks_secret
from nomad_ci.render.target import ENV_PREFIX, Target

if TYPE_CHECKING:
    from nomad_ci.lock.analysis import Analysis


_QUOTES_NOMAD = (
    "nomad-refused",
    "nomad-warning",
    "rollout-failed",
    "timed-out",
    "placement",
    "missing-volume",
    "invalid-job",
)


class Unshowable(Exception):
    """The job cannot be rendered without a secret. `problems` are those of a render with placeholders, if any."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems


class Rendering:
    """Each render is made on first use. `supplied` stands in for the digests of run-time inputs."""

    def __init__(self, target: Target, binary: Binary, supplied: Mapping[str, str] | None = None) -> None:
        self.target, self.binary = target, binary
        self.supplied = target.supplied if supplied is None else supplied
        self._job, self._tree = target.resolved, target.snapshot.tree

    @computed_once
    def filtered(self) -> list[str]:
        return [path for path in (*self._job.committed_var_files, *self._job.files) if self._tree.is_filtered(path)]

    @property
    def has_private_inputs(self) -> bool:
        target = self.target
        return bool(
            target.secret_values or target.absent or target.unset_variables or self._job.runtime_files or self.filtered
        )

    @property
    def has_hidden_values(self) -> bool:
        return self.has_private_inputs or self._job.is_widened or any(map(looks_secret, self._job.variables))

    @computed_once
    def lacking(self) -> list[str]:
        """What a real render would need, or had last time, and this run does not have."""
        named = [path for path in self._job.runtime_files if not globs.is_glob(path)]
        absent_files = [path for path in named if path not in self.target.private_files]
        locked = [path for path in self.filtered if path not in self._unfiltered]
        variables = [ENV_PREFIX + name for name in self.target.unset_variables]
        return list(dict.fromkeys([*self.target.absent, *absent_files, *locked, *variables]))

    @computed_once
    def _unfiltered(self) -> dict[str, bytes]:
        contents = {path: self._tree.read_unfiltered(path) for path in self.filtered}
        return {path: content for path, content in contents.items() if content is not None}

    @computed_once
    def public_sources(self) -> Sources:
        job, tree, target = self._job, self._tree, self.target
        return Sources(
            jobspec=job.jobspec,
            text=_as_nomad_reads(tree.read(job.spec_file), job.jobspec),
            is_api_json=job.syntax == "api-json",
            workdir=job.workdir,
            files={path: tree.read(path) for path in job.files if path not in self.filtered},
            links={path: os.fsdecode(tree.read(path)) for path in job.links},
            var_files=[
                (path, _as_nomad_reads(tree.read(path), path))
                for path in job.committed_var_files
                if path not in self.filtered
            ],
            flags={
                name: text for name, text in {**job.vars, **target.flags}.items() if name not in target.secret_values
            },
            environment={name: text for name, text in target.environment.items() if name not in target.secret_values},
            home=job.home,
        )

    @computed_once
    def real_sources(self) -> Sources:
        self._require_inputs()
        public, private = self.public_sources, {**self._unfiltered, **self.target.private_files}
        var_files = dict(public.var_files) | {
            path: _as_nomad_reads(private[path], path) for path in self._job.var_files if path in private
        }
        return replace(
            public,
            files={
                **public.files,
                **{
                    path: content
                    for path, content in private.items()
                    if path in self._job.files or path not in var_files
                },
            },
            var_files=[(path, var_files[path]) for path in self._job.var_files],
            secrets={name: text for name, text in self.target.flags.items() if name in self.target.secret_values},
            environment=self.target.environment,
        )

    def _require_inputs(self) -> None:
        jobspec = self._job.jobspec
        if locked := [path for path in self.filtered if path not in self._unfiltered]:
            message = f"`{locked[0]}` is still as git stores it: ciphertext, or an LFS pointer"
            raise failure("filtered-file", message, "Unlock the repository, or run `git lfs pull`, first.", jobspec)
        if absent := [path for path in self._job.var_files if path in self.lacking]:
            raise failure(
                "missing-input", f"the run-time var file `{absent[0]}` does not exist", "Create it first.", jobspec
            )
        if unset := self.target.unset_variables:
            message = f"no value was given for {some_of(f'`var.{name}`' for name in unset)}"
            hint = f"Set {ENV_PREFIX}{unset[0]}, pass `--var {unset[0]}=…`, or add it to `vars` or `var_files`."
            raise failure("missing-input", message, hint, jobspec)

    @computed_once
    def real(self) -> JobData:
        return self._render_privately(self.real_sources)

    @computed_once
    def steady(self) -> JobData:
        """The real job, the same every time."""
        if not self._job.is_random:
            return self.real
        from nomad_ci.render import rewriting

        text = disk.encode(rewriting.steady(self._analysis.outline, keeps_validation=True))
        return self._render_privately(replace(self.real_sources, text=text))

    @computed_once
    def spec(self) -> str:
        return specs.spec_digest(self.steady, self.binary.version)

    @computed_once
    def public_spec(self) -> str:
        """The same whatever the run-time secrets are, so that rotating one reruns nothing."""
        return self.essence if self.target.supplied and specs.is_one_shot(specs.shape_of(self.real)) else ""

    @computed_once
    def essence(self) -> str:
        from nomad_ci.render.essence import essence

        return essence(self.target, self.public_sources)

    @computed_once
    def shown(self) -> tuple[JobData, JobData]:
        """Two renders that hold no secret, and that differ wherever one would be."""
        if self._job.is_widened:  # Nomad could be led to read any file on this machine
            raise Unshowable
        if not self.has_hidden_values:
            return self.steady, self.steady
        try:
            return self._with_placeholders(is_numeric=False)
        except Failure as error:
            try:
                return self._with_placeholders(is_numeric=True)
            except Failure:
                raise Unshowable(*error.problems) from None

    def disguised_sources(self, variant: int, *, is_numeric: bool) -> Sources:
        from nomad_ci.render import placeholders

        hidden = placeholders.hidden_variables(self.target, self._analysis, self.supplied)
        is_steered = not hidden.keys().isdisjoint(self._job.path_variables) or (
            self.target.job.is_widened and self.target.private_files
        )
        if is_steered or self._job.is_widened or any(map(posixpath.isabs, self._job.runtime_files)):
            raise Unshowable
        style = placeholders.Style(variant, is_numeric)
        supplied = self.supplied if variant else {}
        return placeholders.disguise(self.public_sources, self.target, self._analysis, supplied, style)

    def _with_placeholders(self, *, is_numeric: bool) -> tuple[JobData, JobData]:
        first, second = (
            self.binary.render(self.disguised_sources(variant, is_numeric=is_numeric)) for variant in (0, 1)
        )
        return first, second

    @computed_once
    def _analysis(self) -> "Analysis":
        from nomad_ci.lock.analysis import Supplied, analyse_one

        target = self.target
        return analyse_one(
            self._tree, target.job, target.options, Supplied(target.flags, target.environment, target.private_files)
        )

    def _render_privately(self, sources: Sources) -> JobData:
        try:
            return self.binary.render(sources)
        except Failure as error:
            if not self.has_hidden_values:
                raise
            raise Failure(*self._without_secrets(error.problems)) from None

    def _without_secrets(self, problems: tuple[Problem, ...]) -> list[Problem]:
        """An error's details are kept only if placeholders give the very same error."""
        try:
            self.binary.render(self.disguised_sources(0, is_numeric=False))
            harmless: tuple[Problem, ...] = ()
        except (Failure, Unshowable) as error:
            harmless = error.problems
        return [
            problem
            if problem in harmless
            else replace(
                problem, message=f"{_summary(problem.message)} (the details could hold a secret, and are hidden)"
            )
            for problem in problems
        ]

    def scrubber(self, sent: JobData | None = None) -> Scrubber:
        """For what Nomad says about the real job, or about `sent`."""
        if sent is None:
            with contextlib.suppress(Failure):
                sent = self.real
        public = self.public_sources
        private = [*self._unfiltered.values(), *self.target.private_files.values()]
        secrets = [*self.target.secret_values.values(), *map(disk.decode_leniently, private)]
        rendered = fields.flatten(sent or {})
        secrets += [value for key, value in rendered.items() if isinstance(value, str) and looks_secret(key[-1])]
        if self.has_hidden_values:
            secrets += [text for name in self._job.variables if looks_secret(name) for text in self._texts_of(name)]
        texts = [public.text, *public.files.values(), *dict(public.var_files).values()]
        derived = map(str, rendered.values()) if self.has_hidden_values else ()
        return Scrubber(
            secrets, derived, [*map(disk.decode_leniently, texts), *public.flags.values(), *public.environment.values()]
        )

    def _texts_of(self, variable: str) -> list[str]:
        from nomad_ci.hcl import nodes, values

        try:
            found: list[Any] = values.leaves(self._analysis.variables.value(variable))
        except nodes.HclError:
            return []
        return [leaf for leaf in found if isinstance(leaf, str)]

    def scrubbed(self, problems: Sequence[Problem], sent: JobData | None = None) -> list[Problem]:
        if not any(problem.code in _QUOTES_NOMAD for problem in problems):
            return list(problems)
        scrub = self.scrubber(sent)
        return [replace(item, message=scrub(item.message)) if item.code in _QUOTES_NOMAD else item for item in problems]


def _summary(message: str) -> str:
    """Nomad writes `Summary; details`, and only the details quote values."""
    summary, separator, _ = message.partition(";")
    return summary if separator and '"' not in summary else "Nomad cannot render the job"


def _as_nomad_reads(content: bytes, path: str) -> bytes:
    """Nomad takes a file for JSON only if `{` comes first, with no byte-order mark or blank line before it."""
    text = disk.decode(content, path)
    stripped = text.lstrip()
    return disk.encode("{" + text[: len(text) - len(stripped)] + stripped[1:] if stripped.startswith("{") else text)
