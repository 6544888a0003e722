"""Nomad: the binary that renders jobs, the cluster's API, and the ledger that lives in it."""
