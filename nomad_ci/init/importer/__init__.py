"""Reads `nomad_job` resources from Terraform files, for `init` alone."""
