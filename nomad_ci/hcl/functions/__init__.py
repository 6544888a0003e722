"""The one library of HCL functions.

`collections`, `strings` and `encoding` hold those that Nomad and Terraform share. A dialect adds its own and overrides
those that differ: Nomad's is `nomad_dialect.py`, and Terraform's is `terraform/functions.py`.
"""
