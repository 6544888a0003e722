"""Explaining a plan or a status to a person: diffs, effects and hazards."""
