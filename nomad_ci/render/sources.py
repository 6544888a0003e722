"""The files and variables that the nomad binary is given for one job."""

import os
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from nomad_ci.core import disk, globs
from nomad_ci.core.once import computed_once
from nomad_ci.core.problems import Failure, failure, line_at, some_of
from nomad_ci.ledger.supplied import ENV_PREFIX
from nomad_ci.lock.supplied import Supplied
from nomad_ci.nomad.binary import Sources
from nomad_ci.render.target import JobTarget, analyse_privately
from nomad_ci.secrecy import is_secret_file, looks_secret

if TYPE_CHECKING:
    from nomad_ci.lock.analysis import Analysis

_KEY = re.compile(r'(?:\.|[\[,]\s*\\?")([\w-]+)')  # as in `a.key`, `a["key"]` and `lookup(a, "key")`


class JobSources:
    """One job's sources, with and without what is private. Each part is read on first use."""

    def __init__(self, target: JobTarget) -> None:
        self.target = target
        self._job, self._tree = target.resolved, target.snapshot.tree

    @computed_once
    def filtered(self) -> list[str]:
        return [path for path in (*self._job.committed_var_files, *self._job.files) if self._tree.is_filtered(path)]

    @computed_once
    def unfiltered(self) -> dict[str, bytes]:
        """The filtered files that this checkout has in the clear."""
        contents = {path: self._tree.read_unfiltered(path) for path in self.filtered}
        return {path: content for path, content in contents.items() if content is not None}

    @property
    def _locked(self) -> list[str]:
        return [path for path in self.filtered if path not in self.unfiltered]

    @computed_once
    def secret_files(self) -> list[str]:
        """Plain committed files that are secrets as a whole, such as `db_password`."""
        return [path for path, content in self.public.files.items() if is_secret_file(path, content)]

    @computed_once
    def has_hidden_values(self) -> bool:
        """Whether the real render could hold something that must not be shown."""
        target, job = self.target, self._job
        private_inputs = (target.secret_values, target.absent, target.unset_variables, job.runtime_files, self.filtered)
        if any(private_inputs) or job.is_widened or target.shown_overrides != target.public_overrides:
            return True
        return any(map(looks_secret, job.variables)) or bool(self.secret_files) or self._has_secret_references()

    @computed_once
    def secrets_under_keys(self) -> list[str]:
        """Texts that fill a template from under a key that looks secret, as `db.password` does."""
        if not self._job.template:
            return []
        from nomad_ci.render.template_secrets import texts_under_secret_keys

        filling = self.analysis.filling
        assert filling
        return texts_under_secret_keys([filling.variables.value(name) for name in filling.variables.declared])

    def _has_secret_references(self) -> bool:
        if self.secrets_under_keys:
            return True
        text = self.analysis.outline.source if self._job.template else disk.decode_leniently(self.public.text)
        keys = _KEY.findall(text)
        if not any(map(looks_secret, keys)):  # most jobs are spared the parser
            return False
        from nomad_ci.render import secret_references

        return bool(secret_references.find(self.analysis.outline.whole_file()))

    @computed_once
    def lacking(self) -> list[str]:
        """What a real render would need, or had last time, and this run does not have."""
        named = [path for path in self._job.runtime_files if not globs.is_glob(path)]
        absent_files = [path for path in named if path not in self.target.private_files]
        variables = [ENV_PREFIX + name for name in self.target.unset_variables]
        return list(dict.fromkeys([*self.target.absent, *absent_files, *self._locked, *variables]))

    @computed_once
    def public(self) -> Sources:
        """As committed: a template is not filled, and a var file's functions are not worked out."""
        job, tree, target = self._job, self._tree, self.target
        var_files = [path for path in job.committed_var_files if path not in self.filtered]
        variables = {**job.vars, **target.overrides}
        return Sources(
            jobspec=job.jobspec,
            text=as_nomad_reads(tree.read(job.spec_file), job.jobspec),
            is_api_json=job.syntax == "api-json",
            workdir=job.workdir,
            files={path: tree.read(path) for path in job.files if path not in self.filtered},
            links={path: os.fsdecode(tree.read(path)) for path in job.links},
            var_files=[(path, as_nomad_reads(tree.read(path), path)) for path in var_files],
            variables={name: text for name, text in variables.items() if name not in target.secret_values},
            environment=target.public_environment,
            home=job.home,
        )

    @computed_once
    def public_text(self) -> bytes:
        """All of its plain committed files, less those that are secrets as a whole."""
        files = [content for path, content in self.public.files.items() if path not in self.secret_files]
        return b"\n".join([self.public.text, *dict(self.public.var_files).values(), *files])

    @computed_once
    def real(self) -> Sources:
        self._require_inputs()
        files, var_files = dict(self.public.files), dict(self.public.var_files)
        for path, content in {**self.unfiltered, **self.target.private_files}.items():
            if path in self._job.var_files:
                var_files[path] = as_nomad_reads(content, path)
            if path in self._job.files or path not in self._job.var_files:
                files[path] = content
        sources = replace(
            self.public,
            files=files,
            var_files=[(path, var_files[path]) for path in self._job.var_files],
            secrets=self.target.secret_overrides,
            secret_expressions=tuple(filter(self._is_expression, self.target.secret_overrides)),
            environment=self.target.environment,
        )
        if not self._job.is_computed:
            return sources
        from nomad_ci.render import computed

        analysis = self.final_analysis
        return computed.as_plain(
            sources, analysis, as_nomad_reads(disk.encode(analysis.outline.source), sources.jobspec)
        )

    def _is_expression(self, name: str) -> bool:
        from nomad_ci.lock import variables

        declaration = self.analysis.outline.variables.get(name)
        if not declaration:  # it only fills a template
            return False
        return variables.is_expression(name, self.target.secret_overrides[name], declaration, self._job.jobspec)

    def _require_inputs(self) -> None:
        jobspec = self._job.jobspec
        if self._locked:
            message = f"`{self._locked[0]}` is still as git stores it: ciphertext, or an LFS pointer"
            raise failure("filtered-file", message, "Unlock the repository, or run `git lfs pull`, first.", jobspec)
        if absent := [path for path in self._job.var_files if path in self.lacking]:
            message = f"the run-time var file `{absent[0]}` does not exist"
            raise failure("missing-input", message, "Create it first.", jobspec)
        if unset := self.target.unset_variables:
            raise self._unset(unset)

    def _unset(self, names: list[str]) -> Failure:
        filling = self.analysis.filling if self._job.template else None
        placeholders = filling.variables.declared if filling else {}
        names = sorted(names, key=lambda name: name not in placeholders)
        shown = some_of(f"`{name}`" if name in placeholders else f"`var.{name}`" for name in names)
        hint = f"Set {ENV_PREFIX}{names[0]}, pass `--var {names[0]}=…`, or add it to `vars` or `var_files`."
        line = None
        if filling and names[0] in placeholders:
            hint += " If it is not for the template to fill, write `$${` in place of `${`."
            line = line_at(filling.template.source, placeholders[names[0]].offset)
        return failure("missing-input", f"no value was given for {shown}", hint, self._job.jobspec, line)

    @computed_once
    def analysis(self) -> "Analysis":
        """Most jobs never need this, nor the parser that it imports."""
        return self._analyse(has_every_file=False)

    @computed_once
    def final_analysis(self) -> "Analysis":
        """For the real job, to which a run-time file that is not here is missing rather than unknown."""
        if not self._job.is_computed or not self._job.runtime_files:
            return self.analysis
        try:
            return self._analyse(has_every_file=True)
        except Failure:
            if not self.lacking:
                raise
            message = f"the run-time file `{self.lacking[0]}` does not exist"
            raise failure("missing-input", message, "Create it first.", self._job.jobspec) from None

    def _analyse(self, *, has_every_file: bool) -> "Analysis":
        from nomad_ci.lock.analysis import analyse_one

        target = self.target
        if not self._job.is_computed:
            supplied = Supplied(target.overrides, target.environment, target.private_files)
            return analyse_one(self._tree, target.job, target.options, supplied)
        files = {**self.unfiltered, **target.private_files}
        supplied = Supplied(target.overrides, target.environment, files, has_every_file=has_every_file)
        return analyse_privately(target.snapshot, target.job, target.options, supplied)


def as_nomad_reads(content: bytes, path: str) -> bytes:
    """Nomad takes a file for JSON only if `{` comes first, with no byte-order mark or blank line before it."""
    text = disk.decode(content, path)
    if text.lstrip().startswith("{"):
        blank, _, rest = text.partition("{")
        text = "{" + blank + rest
    return disk.encode(text)
