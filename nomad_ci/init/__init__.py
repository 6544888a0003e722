"""`init`: sets a repository up. `steps.py` is the whole of it, and `importer/` reads jobs from Terraform."""
