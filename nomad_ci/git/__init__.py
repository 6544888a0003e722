"""Git: the repository, and a commit or the working copy as a tree to read."""
