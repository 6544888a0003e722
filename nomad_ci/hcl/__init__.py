"""HCL: from text to a syntax tree, and evaluation with some values unknown."""
