"""The repository that is being set up, and what there is to tell the user so far."""

import os
from dataclasses import dataclass, field

from nomad_ci import disk
from nomad_ci.problems import Problem


@dataclass
class Setup:
    """One run of `init`."""

    root: str
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def create(self, path: str, text: str) -> bool:
        full_path = os.path.join(self.root, path)
        if os.path.lexists(full_path):
            self.notes.append(f"Kept {path} as it is.")
            return False
        disk.replace_file(full_path, disk.encode(text))
        self.notes.append(f"Wrote {path}.")
        return True
