"""Nomad: the binary that renders jobs, the cluster's API, and typed views of what they return."""
