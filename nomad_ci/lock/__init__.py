"""From a tree to its lock: which files are jobspecs, and all that each job is made from."""
